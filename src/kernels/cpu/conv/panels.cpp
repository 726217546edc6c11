#include "kernels/cpu/conv/panels.hpp"

#include <algorithm>

#include "kernels/cpu/conv/costs.hpp"

namespace transom::cpu {
namespace {

// A panel is read again for each tile of pixels, so a piece of it has to stay in the second-level
// cache. Summing in pieces also keeps the rounding error of very deep sums small.
constexpr int64_t kMostPanelFloats = 48 << 10;

// Weights that need reordering pass through this many floats of the first-level cache.
constexpr int64_t kReorderFloats = 4096;

}  // namespace

Panels::Panels(const Task& task, int64_t depth, int64_t matrices)
    : simd_(task.simd),
      units_(units_of(task)),
      depth_(depth),
      matrices_(matrices),
      phases_(task.phases),
      padded_group_(round_up(task.correlation.group_outputs(), simd_->tiles.lanes)),
      matrix_floats_(checked_mul(task.correlation.geometry.groups * padded_group_, depth)),
      most_depth_(kMostPanelFloats / std::max(simd_->tiles.panel_width, 16)) {}

ChannelUnits Panels::units_of(const Task& task) {
  // A last panel of one vector would wait for its loads, so wider panels are used if they avoid it.
  const TileKernels& tiles = task.simd->tiles;
  const int64_t outputs = task.correlation.group_outputs();
  const auto leaves_one_vector = [&](int64_t width) {
    return round_up(outputs, tiles.lanes) % width == tiles.lanes;
  };
  const int64_t wider = tiles.panel_width + tiles.lanes;
  const bool widen = leaves_one_vector(tiles.panel_width) && !leaves_one_vector(wider);
  return {task.correlation.geometry.groups, outputs, widen ? wider : tiles.panel_width};
}

void Panels::allocate() {
  memory_ = transom::allocate(checked_mul(matrix_floats_, matrices_ * int64_t{sizeof(float)}));
}

float* Panels::panel(int64_t unit, int64_t matrix) const {
  return static_cast<float*>(memory_.get()) + matrix * matrix_floats_ +
         (units_.group_of(unit) * padded_group_ + units_.within_group(unit).begin) * depth_;
}

int64_t Panels::width(int64_t unit) const {
  return round_up(units_.within_group(unit).size(), simd_->tiles.lanes);
}

void Panels::pack_filters(const Correlation& correlation, int64_t unit) const {
  const ImageView<const float> filters =
      correlation.filters(units_.group_of(unit), units_.within_group(unit));
  const int64_t row = width(unit);
  const int64_t inputs = filters.channels;
  if (row != filters.images) std::fill_n(panel(unit), row * depth_, 0.0F);
  const ImageView<float> packed{panel(unit),
                                filters.images,
                                filters.rows,
                                filters.columns,
                                inputs,
                                1,
                                filters.columns * inputs * row,
                                inputs * row,
                                row};

  const int64_t taps = correlation.taps();
  const int64_t step = kReorderFloats / (taps * filters.images);
  if (filters.image_stride == 1 || filters.channel_stride == 1 || taps == 1 || inputs == 1 ||
      step == 0) {
    simd_->passes.copy(filters, packed);
    return;
  }
  // PyTorch's filters have their taps innermost, so a few inputs at a time are in cache for all
  // taps. Transposing them in that order keeps the runs long; the rows are then sorted by tap.
  alignas(kCacheLineBytes) float buffer[kReorderFloats];
  for (int64_t first = 0; first < inputs; first += step) {
    const auto part = [&](const auto& view) {
      return crop(view, {0, view.images}, {0, view.rows}, {0, view.columns},
                  {first, std::min(first + step, inputs)});
    };
    if (filters.column_stride != 1) {
      simd_->passes.copy(part(filters), part(packed));
      continue;
    }
    ImageView<float> transposed = part(packed);
    transposed.data = buffer;
    transposed.column_stride = filters.images;
    transposed.row_stride = filters.columns * filters.images;
    transposed.channel_stride = taps * filters.images;
    simd_->passes.copy(part(filters), transposed);
    simd_->passes.copy(transposed, part(packed));
  }
}

void Panels::multiply(PixelProduct product, int64_t unit) const {
  product.weights = panel(unit);
  product.channels = static_cast<int>(units_.within_group(unit).size());
  multiply_in_pieces(product);
}

void Panels::multiply_padded(PixelProduct product, int64_t unit, int64_t matrix) const {
  product.weights = panel(unit, matrix);
  product.channels = static_cast<int>(width(unit));
  multiply_in_pieces(product);
}

void Panels::multiply_in_pieces(PixelProduct& product) const {
  if (!is_deep()) return simd_->tiles.multiply_panel(product);

  const PixelProduct whole = product;
  const int64_t runs_at_once = std::max<int64_t>(most_depth_ / whole.run_length, 1);
  for (int64_t run = 0; run < whole.runs; run += runs_at_once) {
    for (int64_t start = 0; start < whole.run_length; start += most_depth_) {
      product.input = whole.input + start;
      product.run_offsets = whole.run_offsets + run;
      product.runs = std::min(runs_at_once, whole.runs - run);
      product.run_length = std::min(most_depth_, whole.run_length - start);
      simd_->tiles.multiply_panel(product);
      product.weights +=
          product.runs * product.run_length * round_up(product.channels, simd_->tiles.lanes);
      product.bias = nullptr;
      product.addend = product.output;
    }
  }
}

double Panels::cycles(int64_t pixels, int64_t runs, int64_t units) const {
  const int lanes = simd_->tiles.lanes;
  const double vectors = static_cast<double>(padded_group_) / lanes / units_.per_group();
  const auto tiles = static_cast<double>(
      ceil_div(pixels, std::min<int64_t>(simd_->tiles.sums / ceil_div(units_.width(), lanes), 8)));
  const double height = pixels / tiles;
  const double step = std::max({height * vectors * cost::multiply_add(lanes),
                                (height + vectors + 1) * cost::kLoad, cost::kLatency});
  // Clearing and storing the sums, by single floats where a vector is partial.
  const double partial = static_cast<double>(std::min<int64_t>(units_.width() % lanes, 4));
  const double tile = depth_ * step + 2.0 * runs + height * (2 * vectors + 2 * partial) + 8;
  const double stream = depth_ * vectors * lanes * cost::weight_stream(layer_bytes());
  return (tiles * tile + stream + cost::kCall) * units * matrices_;
}

}  // namespace transom::cpu
