#include "transom/operation.hpp"

#include "geometry/layout.hpp"

namespace transom {
namespace {

/// The shape of the windows' input or output.
template <class Operation>
Shape shape_of(const Operation& operation, int64_t Axis::*side, int64_t batch, int64_t channels) {
  const auto& g = operation.geometry;
  return order_axes({batch, g.height.*side, g.width.*side, channels, g.depth.*side},
                    operation.layout, g.spatial_axes, operation.batched);
}

Shape forward_input(const Convolution& convolution) {
  const ConvGeometry& g = convolution.geometry;
  return shape_of(convolution, &Axis::input, g.batch, g.in_channels);
}

Shape forward_output(const Convolution& convolution) {
  const ConvGeometry& g = convolution.geometry;
  return shape_of(convolution, &Axis::output, g.batch, g.out_channels);
}

/// A hand-made geometry may be asked for its shapes before anything has checked its divisors.
int64_t share(int64_t total, int64_t parts) {
  return parts > 1 ? total / parts : total;
}

}  // namespace

Shape Convolution::input_shape() const {
  return transposed ? forward_output(*this) : forward_input(*this);
}

Shape Convolution::output_shape() const {
  return transposed ? forward_input(*this) : forward_output(*this);
}

Shape Convolution::weight_shape() const {
  const ConvGeometry& g = geometry;
  const int64_t group_inputs = share(g.in_channels, g.groups);
  Shape shape;
  if (weight_layout == WeightLayout::oihw) shape = {g.out_channels, group_inputs};
  for (const Axis& axis : axes_of(g)) shape.push_back(axis.kernel);
  if (weight_layout == WeightLayout::oihw) return shape;
  const bool depthwise = weight_layout == WeightLayout::hwcm;
  shape.push_back(depthwise ? g.in_channels : group_inputs);
  shape.push_back(depthwise ? share(g.out_channels, g.in_channels) : g.out_channels);
  return shape;
}

Shape Pooling::input_shape() const {
  return shape_of(*this, &Axis::input, geometry.batch, geometry.channels);
}

Shape Pooling::output_shape() const {
  return shape_of(*this, &Axis::output, share(geometry.batch, geometry.batch_window),
                  share(geometry.channels, geometry.channel_window));
}

}  // namespace transom
