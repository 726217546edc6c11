#include "train/board.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "train/pair_objectives.hpp"
#include "transom/image.hpp"
#include "transom/picture_results.hpp"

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

/// ONNX convolves with the channels first, whatever the model's input is.
Layout inner_layout(const Model& model) {
  return model.text().empty() ? Layout::nchw : model.layout();
}

Tensor picture_of(const Tensor& values, const ModelCard& normalisation) {
  const Shape& shape = values.shape();
  Tensor picture = empty_picture({shape[0], shape[1]}, shape[2]);
  write_pixels(values, normalisation.mean, normalisation.deviation, picture);
  return picture;
}

/// Ignored pixels get the colour that PASCAL VOC has for them.
Tensor label_map_of(const Tensor& masks, int64_t index) {
  constexpr uint16_t kVoid = 255;
  Tensor map = masks.slice(0, index, index + 1).permute({1, 2, 0}).to(DType::uint16).contiguous();
  std::ranges::replace(std::span(map.data<uint16_t>(), map.elements()), kIgnoredPixel, kVoid);
  return map;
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
  if (metrics.iou) writer_.add_scalar(fmt::format("iou/{}", split), *metrics.iou, epoch);
  if (metrics.psnr) writer_.add_scalar(fmt::format("psnr/{}", split), *metrics.psnr, epoch);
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

/// Masks and a segmenter's results are laid over their images.
void Board::add_pairs(int64_t epoch, Model& model, const Batch& batch) {
  const Layout layout = model.layout();
  const Tensor output = model.forward(batch.images);
  const int64_t count = output.shape()[0];
  std::map<std::string, Tensor> rows;
  for (int64_t index = 0; index < count; ++index) {
    const auto add = [&](const std::string& tag, const Tensor& picture) {
      const Shape& shape = picture.shape();
      Tensor& row = rows[tag];
      if (!row.defined()) row = Tensor::empty({count, shape[0], shape[1], shape[2]}, DType::uint8);
      image_of(row, index, Layout::nhwc).copy_from(picture);
    };
    const Tensor input = picture_of(image_of(batch.images, index, layout), model.card);
    const Tensor result = image_of(output, index, layout);
    add("images/input", input);
    if (model.card.gives_pictures) {
      add("images/output", picture_of(result, {}));
      add("images/target", picture_of(image_of(batch.targets, index, layout), {}));
    } else {
      const Tensor labels = label_map(result, model.final_activation(), model.card.image_size);
      add("images/output", overlay_labels(input, labels));
      add("images/target", overlay_labels(input, label_map_of(batch.targets, index)));
    }
  }
  for (const auto& [tag, row] : rows) writer_.add_images(tag, row, epoch, Layout::nhwc);
}

void Board::add_maps(int64_t epoch, Model& model, const Tensor& images) {
  const Layout layout = model.layout();
  const Layout inner = inner_layout(model);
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
}

void Board::add_pictures(int64_t epoch, Model& model, const Batch& batch) {
  // The feature maps of pairs are as large as the pictures, and would take more memory than a step.
  batch.targets.defined() ? add_pairs(epoch, model, batch) : add_maps(epoch, model, batch.images);
  const size_t layers = std::ranges::count_if(model.variables(), &Variable::penalised);
  for (size_t layer = 0; const Variable& variable : model.variables()) {
    if (!variable.penalised || !is_drawn(layer++, layers)) continue;
    const int64_t count = variable.value.elements();
    // An odd step meets every column of a matrix whose width is a power of two.
    const Tensor sample = Tensor::borrow(variable.value.data<const float>(), {count})
                              .slice(0, 0, count, count / kMaxHistogramValues | 1);
    writer_.add_histogram("weights/" + variable.name, sample, epoch);
    if (variable.value.rank() == 4) add_filters(variable, inner_layout(model), epoch);
  }
}

}  // namespace transom::training
