#pragma once

#include <array>
#include <optional>

#include "graph/builder.hpp"
#include "network/source/object.hpp"

// The steps that the source takes with tensors, whether or not they belong to its model.

namespace transom::source {

constexpr size_t kNone = static_cast<size_t>(-1);

struct Step {
  /// For an input: the `Input(...)` that made it, if one did.
  call::Syntax syntax;
  std::vector<size_t> inputs;
  /// Null for an input.
  Module* layer = nullptr;
  /// The innermost module around it, if any.
  Module* scope = nullptr;
  int line = 0;
  size_t application = kNone;
  /// The likely number of its axes. Whatever relies on it is checked once the shapes are known.
  int rank = 0;
  /// Of an input: its name, and its sizes if the source gives them, with -1 for a free one.
  std::string name;
  std::vector<int64_t> sizes;

  bool is_input() const { return layer == nullptr; }
  /// An input that `Input` or `placeholder` makes.
  bool is_declared() const {
    return is_input() &&
           call::is_among(call::last_part(syntax.name), "Input InputLayer placeholder");
  }
  /// One that `torch.randn` or the like makes. Its arguments are those of `operator.weights`.
  bool is_sample() const { return is_input() && !syntax.name.empty() && !is_declared(); }
};

/// A use of a layer, a model or a function that lies within no other.
struct Application {
  Module* module = nullptr;
  std::vector<size_t> inputs;
  /// It is a line of a list that names no input.
  bool is_bare = false;
  bool reads_placeholder = false;
  /// A constructor makes it, to learn a size.
  bool is_trial = false;
  /// The variable that takes its result.
  std::string_view target;
};

class Trace {
 public:
  std::vector<Step> steps;
  std::vector<Application> applications;

  /// Gives inputs whose sizes are not known the rank that the layers in this source take.
  void expect_inputs_of(std::string_view source);
  /// Works out its `rank`.
  size_t add(Step step);

  /// The steps that these need, themselves included, in order. It looks no further than `ends`.
  std::vector<size_t> needed_by(std::span<const size_t> outputs,
                                std::span<const size_t> ends = {}) const;
  /// The applications among `needed`, in the order in which Keras lists a model's layers.
  std::vector<size_t> in_keras_order(std::span<const size_t> outputs,
                                     std::span<const size_t> needed) const;

  /// The sizes of a step's result, with -1 for those that depend on a free size of the input.
  /// Nothing if the source does not give the input's shape, or a step does not fit it.
  std::optional<Shape> shape_of(size_t step, std::optional<Dialect> dialect);

 private:
  /// A step's result for each of two inputs that differ in every free size.
  using Probes = std::array<graph::Symbol, 2>;

  std::optional<Probes> probe(const Step& step, std::optional<Dialect> dialect);
  Probes probe_input(const std::vector<int64_t>& sizes);

  int input_rank_ = 4;
  graph::Builder builder_{{}, graph::Budget(0)};
  std::vector<std::unique_ptr<Probes>> probes_;
};

}  // namespace transom::source
