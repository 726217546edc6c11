#pragma once

#include <span>
#include <string>
#include <string_view>

#include "network/onnx/lowering.hpp"

// The operators that a model may use. To add one, write its lowering in the file of its kind and
// give it a row in that file's table.

namespace transom::onnx {

/// What is known about a node's input when the model is loaded.
struct StaticInfo {
  /// Its elements are known by the time that a plan is made.
  bool is_known = false;
  /// Defined for an initializer or a Constant.
  Tensor constant;
  std::optional<int> rank;
};

struct Operator {
  /// Which inputs must be known when a plan is made.
  enum class Needs : uint8_t {
    nothing,
    /// None, but an input of the graph that is read after the first is taken for a weight.
    weights,
    /// All but the first: sizes, axes and the like.
    settings,
    /// The first, which chooses among the others.
    condition,
    /// All: it serves the arithmetic on shapes, and has no kernel.
    everything,
    /// None, and its result is known nevertheless.
    shape_alone,
  };
  static constexpr size_t kAny = 1 << 16;

  std::string_view name;
  Symbols (*lower)(const Lowering& node);
  /// In any opset, with a space between them.
  std::string_view attributes;
  /// The first `least` may not be left out.
  struct {
    size_t least = 1;
    size_t most = 1;
  } inputs;
  Needs needs = Needs::nothing;
  size_t most_outputs = 1;
  /// Names a use of the operator that we do not run, such as "in training mode"; else it is empty.
  std::string (*reason_unsupported)(const NodeProto& node,
                                    std::span<const StaticInfo> inputs) = nullptr;
};

std::span<const Operator> window_operators();
std::span<const Operator> math_operators();
std::span<const Operator> reduce_operators();
std::span<const Operator> logic_operators();
std::span<const Operator> index_operators();
std::span<const Operator> shape_operators();
std::span<const Operator> resize_operators();
std::span<const Operator> constant_operators();
std::span<const Operator> quantise_operators();

/// Null for an operator that we do not run.
const Operator* find_operator(std::string_view name);

/// In a branch that is not taken, the results are not given.
Symbols lower_node(const NodeProto& node, const Symbols& inputs, graph::Builder& builder,
                   bool training);

}  // namespace transom::onnx
