#include "train/board.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "transom/image.hpp"

namespace transom::training {
namespace {

// Bounds on what is drawn, which keep a log small and its pictures legible.
constexpr int64_t kMaxTiles = 64;
constexpr int64_t kMaxHistogramValues = 1 << 16;
constexpr size_t kMaxLayers = 24;
constexpr int64_t kFilterPixels = 40;

Tensor first_of(const Tensor& tensor, int axis, int64_t most) {
  return tensor.slice(axis, 0, std::min(tensor.shape()[axis], most));
}

/// Of a deep network's layers, only some are drawn, at even steps from the first.
bool is_drawn(size_t layer, size_t layers) {
  return layer % ((layers + kMaxLayers - 1) / kMaxLayers) == 0;
}

}  // namespace

void Board::add_step(int64_t step, double loss, double learning_rate) {
  writer_.add_scalar("batch/loss", loss, step);
  writer_.add_scalar("batch/learning_rate", learning_rate, step);
}

void Board::add_metrics(std::string_view split, const Metrics& metrics, int64_t epoch) {
  writer_.add_scalar(fmt::format("loss/{}", split), metrics.loss, epoch);
  if (metrics.accuracy)
    writer_.add_scalar(fmt::format("accuracy/{}", split), *metrics.accuracy, epoch);
}

void Board::add_epoch(const EpochReport& report) {
  add_metrics("train", report.training, report.epoch);
  if (report.validation) add_metrics("validation", *report.validation, report.epoch);
}

/// A tile for each filter: in colour if it has three channels, else its first.
void Board::add_filters(const Variable& weights, Layout layout, int64_t epoch) {
  // A .net file's channels come first in PyTorch's layers and last in Keras's, whose filters are
  // hwio.
  Tensor filters = layout == Layout::nchw ? weights.value : weights.value.permute({3, 2, 0, 1});
  if (filters.shape()[1] != 3) filters = first_of(filters, 1, 1);
  const int64_t side = std::max(filters.shape()[2], filters.shape()[3]);
  if (side == 1) return;
  const Tensor picture = picture_grid(first_of(filters, 0, kMaxTiles),
                                      {.shading = Shading::per_tile,
                                       .columns = 8,
                                       .gap = kFilterPixels / 4,
                                       .zoom = std::max<int64_t>(kFilterPixels / side, 1)});
  writer_.add_images("filters/" + weights.name, picture, epoch, Layout::nhwc);
}

void Board::add_pictures(int64_t epoch, Model& model, const Tensor& images) {
  const Layout layout = model.layout();
  // ONNX convolves with the channels first, whatever the model's input is.
  const Layout inner = model.text().empty() ? Layout::nchw : layout;
  const auto add_grid = [&](const std::string& tag, const Tensor& maps, GridOptions options) {
    options.layout = tag.starts_with("images/") ? layout : inner;
    options.columns = 8;
    writer_.add_images(tag, picture_grid(maps, options), epoch, Layout::nhwc);
  };
  const Tensor output = model.forward(images);
  add_grid("images/input", images, {});
  if (output.shape() == images.shape()) {
    // Shaded as the input is, so that a few values past white do not turn the rest grey.
    const bool is_plain = shading_range(images, Shading::natural) == ValueRange{0, 1};
    add_grid("images/output", output, {.shading = is_plain ? Shading::clipped : Shading::natural});
  }
  const auto feature_maps = model.feature_maps();
  for (size_t layer = 0; const auto& [name, maps] : feature_maps) {
    if (!is_drawn(layer++, feature_maps.size())) continue;
    const int channels = inner == Layout::nchw ? 1 : 3;
    add_grid("feature_maps/" + name, first_of(first_of(maps, 0, 1), channels, kMaxTiles),
             {.shading = Shading::per_tile, .colour = false});
  }
  const size_t layers = std::ranges::count_if(model.variables(), &Variable::penalised);
  for (size_t layer = 0; const Variable& variable : model.variables()) {
    if (!variable.penalised || !is_drawn(layer++, layers)) continue;
    const int64_t count = variable.value.elements();
    // An odd step meets every column of a matrix whose width is a power of two.
    const Tensor sample = Tensor::borrow(variable.value.data<const float>(), {count})
                              .slice(0, 0, count, count / kMaxHistogramValues | 1);
    writer_.add_histogram("weights/" + variable.name, sample, epoch);
    if (variable.value.rank() == 4) add_filters(variable, inner, epoch);
  }
}

}  // namespace transom::training
