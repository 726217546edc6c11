#include "train/stage.hpp"

namespace transom::training {

Variable ModelLayer::variable(std::string_view parameter) const {
  const Parameter* found = layer.parameter(parameter);
  return found != nullptr ? variables[found - layer.parameters.data()] : Variable();
}

Tensor zeros_like(const Tensor& tensor) {
  const auto memory = std::make_shared<Tensor>(Tensor::zeros({tensor.elements()}));
  return Tensor::wrap(memory->raw_data(), DType::float32, tensor.shape(), tensor.strides(), {},
                      memory);
}

}  // namespace transom::training
