#include "network/layer_traits.hpp"

namespace transom::network {

int height_axis(const Layer& layer) {
  return layer.input.rank() - (layer.layout == Layout::nchw ? 2 : 3);
}

bool is_halving(const Layer& layer) {
  const auto halves = [](const Axis& axis) {
    return axis.kernel == 2 && axis.stride == 2 && axis.dilation == 1 && axis.pad_before == 0 &&
           axis.output == axis.input / 2;
  };
  const auto* pooling = layer.as<Pooling>();
  return pooling && pooling->kind == Pooling::Kind::max && !pooling->geometry.adaptive &&
         halves(pooling->geometry.height) && halves(pooling->geometry.width);
}

double work_of(const Layer& layer) {
  const auto outputs = static_cast<double>(layer.output.elements());
  if (const auto* convolution = layer.as<Convolution>()) {
    const ConvGeometry& g = convolution->geometry;
    return static_cast<double>(convolution->weight_shape().elements()) * g.batch * g.height.output *
           g.width.output;
  }
  if (const auto* pooling = layer.as<Pooling>(); pooling && !pooling->geometry.adaptive) {
    return outputs * pooling->geometry.height.kernel * pooling->geometry.width.kernel;
  }
  const bool multiplies = layer.as<layers::Dense>() || layer.as<layers::MatrixProduct>();
  return multiplies ? outputs * layer.input[layer.input.rank() - 1] : 0;
}

}  // namespace transom::network
