#pragma once

#include <fmt/ranges.h>

#include "graph/backprop.hpp"
#include "graph/operator.hpp"
#include "runtime/fail.hpp"
#include "tensor/broadcast.hpp"

namespace transom::graph {

/// All that there is to know about an operator. Its file specialises this with the static functions
/// below, and then instantiates `definition`. Each takes the operator's attributes first.
///
/// | Required        | Gives |
/// |-----------------|-------|
/// | `describe`      | Its name and attributes, for printing |
/// | `infer`         | The shapes and types of its results. It throws if the inputs do not fit |
/// | `cost`          | Its weights and its work |
/// | `layout`        | How its tensors must lie in memory |
/// | `kernel`        | What runs, from `options.kernels()` so that it has a plain twin |
/// | `differentiate` | The nodes of its gradient, or a refusal by name |
///
/// | Optional         | Gives |
/// |------------------|-------|
/// | `view`           | Its result as a view of its input, if there is one for these strides |
/// | `takes_post_ops` | Whether its kernel can apply the node's post-ops |
/// | `backward`       | The kernel that `Backprop::add_backward` asks for |
template <class T>
struct Rules;

template <class T>
class OperatorFromRules final : public Operator {
 public:
  std::string describe(NodeRef node) const override { return R::describe(op(node), node); }
  ResultTypes infer(NodeRef node) const override { return R::infer(op(node), node); }
  Cost cost(NodeRef node) const override { return R::cost(op(node), node); }
  LayoutNeeds layout(NodeRef node, const KernelOptions& options) const override {
    return R::layout(op(node), node, options);
  }
  Kernel kernel(NodeRef node, const KernelOptions& options) const override {
    return R::kernel(op(node), node, options);
  }
  void differentiate(const Op& any, Backprop& backprop) const override {
    R::differentiate(std::get<T>(any), backprop);
  }

  std::optional<View> view(const Op& any, const Shape& input,
                           const Strides& strides) const override {
    if constexpr (requires(T x) { R::view(x, input, strides); })
      return R::view(std::get<T>(any), input, strides);
    return std::nullopt;
  }
  bool takes_post_ops(NodeRef node) const override {
    if constexpr (requires { R::takes_post_ops(op(node), node); })
      return R::takes_post_ops(op(node), node);
    return false;
  }
  Kernel backward(NodeRef node, const KernelOptions& options) const override {
    if constexpr (requires { R::backward(op(node), node, options); })
      return R::backward(op(node), node, options);
    fail("{} has no backward kernel", describe(node));
  }

 private:
  using R = Rules<T>;
  static const T& op(NodeRef node) { return std::get<T>(node.node.op); }
};

template <class T>
const Operator& definition() {
  static const OperatorFromRules<T> instance;
  return instance;
}

// What several operators' rules share.

/// For an operator whose work follows the sizes of its tensors.
struct WithoutWeights {
  static Cost cost(const auto& /*op*/, NodeRef /*node*/) { return {}; }
};

constexpr uint32_t kFirstInput = 1;

inline ResultType like(const Value& value, const Shape& shape) {
  return {shape, value.dtype, value.device};
}

inline Shape order_of(const Value& value) {
  return memory_order(value.shape, value.strides);
}

/// A dense tensor in that order as a row-major one of three axes, of which `axis` is the middle.
inline Shape lines_along(int axis, const Shape& shape, const Shape& order) {
  const Shape stored = permuted(shape, order);
  const auto place = static_cast<int>(inverse(order)[axis]);
  return {elements_between(stored, 0, place), stored[place],
          elements_between(stored, place + 1, stored.rank())};
}

/// The order in memory of the input that matters most to a result of this rank.
Shape order_of_largest_input(NodeRef node, int rank);

/// The order that puts the channels of one signal, image or volume, or of a batch, last.
inline Shape channels_last(int rank, Layout layout, int spatial_axes) {
  return order_with_innermost(rank, rank - 1 - (layout == Layout::nchw ? spatial_axes : 0));
}

/// For a kernel with windows: channels last, except that a single call follows its input.
LayoutNeeds window_layout(NodeRef node, Layout layout, int spatial_axes,
                          const KernelOptions& options);
/// What `window_layout` chose.
Layout window_memory_order(NodeRef node, Layout layout, int spatial_axes);
/// Such as "3x3, stride 2x2, padding 1 1 1 1".
std::string describe_window(const Axes& axes);

inline bool has_only_relu(const Node& node) {
  return node.post_ops.size() == 1 && node.post_ops[0].is_relu();
}

/// Whether one elementwise pass can apply the node's post-ops after this many operands of its own.
bool fits_one_pass(const Node& node, size_t own_operands);

/// Runs `steps`, with their `operands`, and then the node's post-ops in one pass.
void run_with_post_ops(const LayerKernels& kernels, const Tensor& from, const PostOps& own,
                       const PostOps& post_ops, const Tensor& to);

inline float* floats_or_null(const Tensor& tensor) {
  return tensor.defined() ? tensor.data<float>() : nullptr;
}

}  // namespace transom::graph
