// The text of a .net file, with the shape of its input in the last comment. Its fused plan, its
// training model and its ONNX export must all agree with its layers run one by one.

#include <cmath>

#include "fuzz/graphs.hpp"
#include "transom/error.hpp"
#include "transom/model.hpp"

namespace transom::fuzz {
namespace {

/// Larger values could blow up rounding errors.
bool is_tame(const Tensor& tensor) {
  const std::vector<float> values = tensor.to_vector();
  return std::all_of(values.begin(), values.end(), [](float x) { return std::abs(x) < 100; });
}

void require_alike(const Tensor& result, const std::vector<Tensor>& traced,
                   std::string_view claim) {
  require(result.shape() == traced.back().shape(), claim);
  if (!std::all_of(traced.begin(), traced.end(), is_tame)) return;
  const std::vector<float> a = result.to_vector();
  const std::vector<float> b = traced.back().to_vector();
  require(std::equal(a.begin(), a.end(), b.begin(),
                     [](float x, float y) { return std::abs(x - y) < 0.01F; }),
          claim);
}

void try_training(const Network& network, const Tensor& input, const std::vector<Tensor>& traced) {
  Model model(network);
  require_alike(model.forward(input), traced, "the model agrees");
  const Tensor output = model.forward(input, {.training = true});
  model.backward(Tensor::random(output.shape(), 2), Tensor::empty(input.shape()));
}

void try_export(const Network& network, const Tensor& input, const std::vector<Tensor>& traced) {
  const std::filesystem::path file = as_file(to_onnx(network, input.shape()), "exported.onnx");
  try {
    require_alike(load(file)(input), traced, "the export agrees");
  } catch (const Error& error) {
    require(false, error.what());
  }
}

}  // namespace

void try_input(std::string_view bytes) {
  const Network network = Network::parse(bytes);
  const Shape shape = shapes_in_comment(bytes)[0];
  const bool small = is_small(lower(network.definition(), shape));
  if (shape.rank() != 2 || !network.takes_images()) try_views(*explain(network, shape), small);
  if (!small) return;
  const Tensor input = Tensor::random(shape, 1);
  const std::vector<Tensor> traced = network.trace(input);
  require_alike(network(input), traced, "the plan agrees");
  if (shape[0] == 1) try_export(network, input, traced);
  try_training(network, input, traced);
}

}  // namespace transom::fuzz
