#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transom/layer.hpp"

namespace transom {

namespace call {
struct Bound;
}

enum class Dialect : uint8_t { torch, tf, keras };

/// A function or layer as users write it in Python, such as "MaxPool2d(3, ceil_mode=True)". The
/// text is parsed, never evaluated; docs/calls.md has the syntax. `CallPlan` runs a call.
class Call {
 public:
  /// Throws for bad syntax, for a name or an argument that the framework does not have, and for
  /// text that would be left out. A name that two frameworks share, such as `Flatten`, is
  /// `likely`'s unless the text shows otherwise.
  static Call parse(std::string_view text, std::optional<Dialect> likely = {});
  explicit Call(std::shared_ptr<const call::Bound> bound) : bound_(std::move(bound)) {}

  /// With the usual prefix, such as "nn.MaxPool2d".
  std::string name() const;
  /// The call with that prefix, on one line, without assignment or comment.
  std::string text() const;
  Dialect dialect() const;
  /// The order of the axes of its input and result.
  Layout layout() const;

  /// True for a layer, which makes its own weights, and false for a function.
  bool is_layer() const;
  /// False where a matrix is samples and features, as for a dense layer, and not one image.
  bool takes_images() const;
  bool is_max_pooling() const;
  /// Set for a convolution or a dense layer.
  std::optional<WeightLayout> weight_layout() const;
  /// True for a function that was written with a bias, as in "F.conv2d(x, w, b)".
  bool names_bias() const;
  /// The channels that the arguments or the weights ask for, if they do.
  std::optional<int64_t> input_channels(const Shape& weights = {}) const;

  /// The arguments that were left out, as in "ceil_mode=False".
  std::vector<std::string> defaults() const;
  /// What was assumed in reading the text, a sentence each.
  const std::vector<std::string>& notes() const;

  /// Throws if training would not obey an argument, such as `kernel_regularizer`.
  void check_trainable() const;
  /// Throws if the ranges of its `Parameter`s do not stand for the initialiser that it names.
  void check_seedable() const;

  /// Makes the framework's checks on shapes alone. A function that convolves needs `weights`; for
  /// a layer they are checked if given. The first result is the operation itself, and any others
  /// follow it, such as the activation of a Keras layer.
  std::vector<Layer> resolve(const Shape& input, const Shape& weights = {}) const;

  /// For shapes that `resolve` refuses: the smallest changes to the arguments or to the shapes
  /// that it accepts, a line each and the nearest first. May be empty.
  std::vector<std::string> nearest_working(const Shape& input, const Shape& weights = {}) const;

  const call::Bound& bound() const { return *bound_; }

 private:
  std::shared_ptr<const call::Bound> bound_;
};

}  // namespace transom
