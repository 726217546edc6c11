#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "transom/call.hpp"
#include "transom/checkpoint.hpp"
#include "transom/network.hpp"

// What a call or a network does to an input, read from the geometry that the kernels run.

namespace transom {

/// A tensor, or only its shape, which may be of any size. Where values are shown, a shape of
/// weights is filled with seeded whole numbers. A shape of inputs counts from 1, or for a network's
/// page holds a test pattern.
struct Operand {
  Operand() = default;
  Operand(const Shape& size) : shape(size) {}
  Operand(std::initializer_list<int64_t> size) : shape(size) {}
  Operand(const Tensor& tensor) : shape(tensor.shape()), values(tensor) {}

  Shape shape;
  Tensor values;
};

/// One output of the first sample, counted from 0. A signal has only columns.
struct OutputCell {
  int64_t row = 0;
  int64_t column = 0;
  /// By default, the first few.
  std::optional<int64_t> channel;
  /// Along the depth of a volume.
  int64_t plane = 0;
};

/// From a number for each spatial axis of the call, outermost first, and perhaps a channel.
OutputCell output_cell(const Call& call, const Shape& input, const Shape& numbers);

/// For a call. A network brings its own weights and settings.
struct ExplainOptions {
  Operand weights;
  Tensor bias;
  /// The positions that unpooling takes.
  Tensor indices;
  /// Mark this output's window and show its arithmetic.
  std::optional<OutputCell> at;
  /// Direct sums only, as in `ConvPlanOptions`.
  bool exact = false;
  uint64_t seed = 0;
};

struct NetworkExplainOptions {
  /// Runs the network for a moment, and adds each layer's time and kernel. A page always has them.
  bool timed = false;
  /// How pictures became the input, so that a page can show them again. By default, the network's.
  std::optional<ModelCard> card;
  /// One for each output, in place of the card's.
  std::vector<std::string> class_names;
  /// The network's inputs after the first. By default they are zeros.
  std::vector<Tensor> further_inputs;
  /// Of the page, such as the name of the model's file.
  std::string title;
};

class Explanation {
 public:
  virtual ~Explanation() = default;

  /// For a terminal; `colour` adds ANSI codes.
  virtual std::string text(bool colour) const = 0;
  std::string text() const { return text(false); }
  /// The figures, as docs/explain.md lists them.
  virtual std::string json() const = 0;
  /// One interactive page that needs no network. Making it runs the call or the network.
  virtual std::string html() const = 0;
};

/// An input with two axes is one image with one channel. For a call that is refused, the `Error`
/// says why and lists the nearest arguments that work.
std::unique_ptr<Explanation> explain(const Call& call, const Operand& input,
                                     const ExplainOptions& options = {});

/// Where a layer does not fit, the `Error` holds the rows of those that do and names the line.
/// A trained classifier with class names is run, if the input has values, for its prediction.
std::unique_ptr<Explanation> explain(const Network& network, const Operand& input,
                                     const NetworkExplainOptions& options);
inline std::unique_ptr<Explanation> explain(const Network& network, const Operand& input,
                                            bool timed = false) {
  return explain(network, input, NetworkExplainOptions{.timed = timed});
}

/// The shape of one input, from the card and what the network declares. Nothing if a size is open.
std::optional<Shape> known_input_shape(const Network& network, const ModelCard& card);

}  // namespace transom
