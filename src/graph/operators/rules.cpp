#include "graph/operators/rules.hpp"

#include "transom/one_shot.hpp"

namespace transom::graph {
namespace {

// Far beyond what exporters write. It bounds the room for a pass's steps.
constexpr size_t kMaxSteps = 24;
// Of an operator's own, before its post-ops.
constexpr size_t kMaxOwnSteps = 4;

}  // namespace

Shape order_of_largest_input(NodeRef node, int rank) {
  const auto weight = [&](ValueId id) {
    const Value& value = node.graph.values[id];
    return std::tuple(value.shape.rank() == rank, !value.data.defined(), value.shape.elements());
  };
  const Value& largest =
      node.graph
          .values[*std::max_element(node.node.inputs.begin(), node.node.inputs.end(),
                                    [&](ValueId a, ValueId b) { return weight(a) < weight(b); })];
  return largest.shape.rank() == rank ? order_of(largest) : all_axes(rank);
}

LayoutNeeds window_layout(NodeRef node, Layout layout, const KernelOptions& options) {
  const Value& x = node.input();
  const int rank = x.shape.rank();
  double unread = 0;
  const bool keeps_planes =
      options.single_call &&
      memory_order_of(Tensor::wrap(&unread, x.dtype, x.shape, x.strides), layout) == Layout::nchw;
  const int channels = rank - (layout == Layout::nchw ? 3 : 1);
  Shape planes = rank == 4 ? Shape{0, channels} : Shape{channels};
  for (int axis = rank - 3; axis < rank; ++axis) {
    if (axis != channels) planes.push_back(axis);
  }
  return {.order = keeps_planes ? planes : channels_last(rank, layout),
          .takes_strided_output = true};
}

Layout window_memory_order(NodeRef node, Layout layout) {
  const Shape& order = node.node.order;
  return order == channels_last(order.rank(), layout) ? Layout::nhwc : Layout::nchw;
}

std::string describe_window(const Axis& height, const Axis& width) {
  std::string text = fmt::format("{}x{}", height.kernel, width.kernel);
  if (height.stride > 1 || width.stride > 1)
    text += fmt::format(", stride {}x{}", height.stride, width.stride);
  if (height.dilation > 1 || width.dilation > 1)
    text += fmt::format(", dilation {}x{}", height.dilation, width.dilation);
  const std::array padding{height.pad_before, height.pad_after, width.pad_before, width.pad_after};
  return padding == std::array<int64_t, 4>{}
             ? text
             : text + fmt::format(", padding {}", fmt::join(padding, " "));
}

bool fits_one_pass(const Node& node, size_t own_operands) {
  return node.post_ops.size() + kMaxOwnSteps <= kMaxSteps &&
         node.post_ops.back().kind != PostOp::Kind::max_pool_2x2 &&
         own_operands + count_operands(node.post_ops) <= kMaxPostOperands;
}

void run_with_post_ops(const LayerKernels& kernels, const Tensor& from, const PostOps& own,
                       const PostOps& post_ops, const Tensor& to) {
  std::array<PostOp, kMaxSteps> steps;
  std::array<Tensor, kMaxPostOperands> operands;
  const auto join = [](auto first, auto second, auto& both) {
    const auto middle = std::copy(first.begin(), first.end(), both.begin());
    return std::span(both.begin(), std::copy(second.begin(), second.end(), middle));
  };
  kernels.elementwise(
      from,
      {join(own.steps, post_ops.steps, steps), join(own.operands, post_ops.operands, operands)},
      to);
}

}  // namespace transom::graph
