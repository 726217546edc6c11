// A checkpoint, which is run and saved again, or the state of a run, which is resumed.

#include <numeric>

#include "fuzz/graphs.hpp"
#include "geometry/layout.hpp"
#include "transom/error.hpp"
#include "transom/train.hpp"

namespace transom::fuzz {
namespace {

/// Six images of 4x4 whose pixels count from 0, in two classes by turns.
Dataset six_images() {
  std::vector<uint8_t> pixels(6 * 4 * 4);
  std::iota(pixels.begin(), pixels.end(), 0);
  return Dataset(Tensor::from({6, 4, 4, 1}, pixels), {0, 1, 0, 1, 0, 1});
}

/// The run that the states among the inputs were saved by.
void resume(const std::filesystem::path& folder) {
  std::filesystem::remove_all(folder / "logs");
  Model model{"Conv2d(2, 3)\nBatchNorm2d(2)\nFlatten()\nLinear(2)"};
  train(model, six_images(),
        {.epochs = 2,
         .batch_size = 2,
         .patience = 3,
         .out = folder,
         .existing = ExistingRun::resume});
  try {
    load(folder / "model.safetensors").plan({1, 1, 4, 4});
  } catch (const Error& error) {
    require(false, error.what());
  }
}

void use(const Network& network, const std::filesystem::path& copy) {
  const ModelCard card = card_of(network);
  const ImageSize size = card.image_size.value_or(ImageSize{4, 4});
  const Shape shape = order_axes({1, size.height, size.width, card.channels}, network.layout(), 2);
  network.input_channels();
  if (!is_small(lower(network.definition(), shape))) return;
  try_views(*explain(network, shape), /*page=*/true);
  Model model(network);
  model.build(shape);
  model.save(copy);
  require(load(copy).definition().graph.nodes.size() == network.definition().graph.nodes.size(),
          "a checkpoint reads back with its layers");
  attempt("six images", [&] {
    if (!is_small(lower(network.definition(), order_axes({6, 4, 4, 1}, network.layout(), 2))))
      return;
    evaluate(network, six_images(), {.confusion = false});
  });
}

}  // namespace

void try_input(std::string_view bytes) {
  const std::filesystem::path path = as_file(bytes, "run/state.safetensors");
  if (read_safetensors(path).metadata.contains("transom.state_version")) {
    return resume(path.parent_path());
  }
  use(load(path), path);
}

}  // namespace transom::fuzz
