#include "graph/operators/rules.hpp"

#include "geometry/layout.hpp"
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

LayoutNeeds window_layout(NodeRef node, Layout layout, int spatial_axes,
                          const KernelOptions& options) {
  const Value& x = node.input();
  const int rank = x.shape.rank();
  double unread = 0;
  const bool keeps_planes =
      options.single_call && memory_order_of(Tensor::wrap(&unread, x.dtype, x.shape, x.strides),
                                             layout, spatial_axes) == Layout::nchw;
  const int after_batch = rank - 1 - spatial_axes;
  const int channels = layout == Layout::nchw ? after_batch : rank - 1;
  Shape planes = after_batch == 1 ? Shape{0, channels} : Shape{channels};
  for (int axis = after_batch; axis < rank; ++axis) {
    if (axis != channels) planes.push_back(axis);
  }
  return {.order = keeps_planes ? planes : channels_last(rank, layout, spatial_axes),
          .takes_strided_output = true};
}

Layout window_memory_order(NodeRef node, Layout layout, int spatial_axes) {
  const Shape& order = node.node.order;
  return order == channels_last(order.rank(), layout, spatial_axes) ? Layout::nhwc : Layout::nchw;
}

std::string describe_window(const Axes& axes) {
  std::string text = fmt::format("{}", fmt::join(sizes_of(axes, &Axis::kernel), "x"));
  const auto add_unless = [&](int64_t usual, const char* name, const Shape& numbers,
                              const char* separator) {
    if (std::count(numbers.begin(), numbers.end(), usual) < numbers.rank())
      text += fmt::format(", {} {}", name, fmt::join(numbers, separator));
  };
  add_unless(1, "stride", sizes_of(axes, &Axis::stride), "x");
  add_unless(1, "dilation", sizes_of(axes, &Axis::dilation), "x");
  Shape padding;
  for (const Axis& axis : axes) {
    padding.push_back(axis.pad_before);
    padding.push_back(axis.pad_after);
  }
  add_unless(0, "padding", padding, " ");
  return text;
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
