// An ONNX file, beside 256 bytes of external data in "weights.data".

#include "fuzz/graphs.hpp"
#include "network/onnx/model.hpp"
#include "transom/checkpoint.hpp"
#include "transom/error.hpp"

namespace transom::fuzz {
namespace {

Shape shape_for(const std::optional<Shape>& declared) {
  Shape shape = declared.value_or(Shape{1, 2, 5, 6});
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] < 0) shape[axis] = 2 + axis;
  }
  return shape;
}

}  // namespace

void try_input(std::string_view bytes) {
  [[maybe_unused]] static const auto data = as_file(std::string(256, '\x3C'), "onnx/weights.data");
  const std::filesystem::path path = as_file(bytes, "onnx/model.onnx");
  // What a model may compute as it is opened grows with the inputs that it declares.
  for (const onnx::ValueInfo& input : onnx::parse_model(bytes, path).inputs) {
    if (!is_small(shape_for(input.shape))) return;
  }
  const Network network = load(path);
  std::vector<Tensor> inputs;
  for (const Port& port : network.inputs()) {
    require_plain(port.name);
    inputs.push_back(Tensor::random(shape_for(port.shape), inputs.size(), 0, 3, port.dtype));
  }
  card_of(network);
  const network::Lowered lowered = try_lower(network.definition(), inputs);
  attempt("shapes", [&] {
    if (!lowered.mismatch) return;
    require_plain(lowered.mismatch->message);
    throw Error(lowered.mismatch->message);
  });
  const bool small = is_small(lowered);
  if (small) {
    const std::vector<Tensor> outputs = network.run(inputs);
    require(outputs.at(0).shape() == lowered.output().shape,
            "the result has the shape that was announced");
  }
  const Shape& first = inputs[0].shape();
  const bool same_steps = inputs.size() == 1 && (first.rank() != 4 || first[0] <= 1);
  try_views(*explain(network, first), small && same_steps);
}

}  // namespace transom::fuzz
