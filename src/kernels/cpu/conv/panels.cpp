#include "kernels/cpu/conv/panels.hpp"

#include <algorithm>

#include "kernels/cpu/conv/costs.hpp"
#include "kernels/cpu/conv/spare_memory.hpp"

namespace transom::cpu {
namespace {

// A panel is read again for each tile of pixels, so a piece of it has to stay in the second-level
// cache. Summing in pieces also keeps the rounding error of very deep sums small.
constexpr int64_t kMostPanelFloats = 48 << 10;

// Fetching so few weights ahead costs the tiles more than it saves them.
constexpr double kCachedBytes = 64 << 10;

// Weights that need reordering pass through this many floats of the first-level cache.
constexpr int64_t kReorderFloats = 4096;

}  // namespace

Panels::Panels(const Task& task, const ChannelUnits& units, int64_t depth, int64_t matrices)
    : simd_(task.simd),
      units_(units),
      depth_(depth),
      matrices_(matrices),
      phases_(task.phases),
      network_bytes_(task.surroundings.weight_bytes),
      spare_memory_(task.surroundings.spare_memory),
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

ChannelUnits Panels::even_units_of(const Task& task) {
  // A tile of fewer vectors waits for its loads.
  constexpr int64_t kLeastVectors = 3;
  const ChannelUnits usual = units_of(task);
  const TileKernels& tiles = task.simd->tiles;
  const int64_t outputs = task.correlation.group_outputs();
  const int64_t vectors = ceil_div(outputs, tiles.lanes);
  const int64_t count = usual.per_group();
  for (const int64_t panels : {count + count % 2, count - count % 2}) {
    if (count == 1) break;
    const int64_t width = ceil_div(vectors, panels);
    if (width >= kLeastVectors && width <= tiles.panel_width / tiles.lanes + 1 &&
        vectors - (panels - 1) * width >= kLeastVectors)
      return {task.correlation.geometry.groups, outputs, width * tiles.lanes};
  }
  return usual;
}

void Panels::allocate() {
  const int64_t bytes = checked_mul(matrix_floats_, matrices_ * int64_t{sizeof(float)});
  memory_ = spare_memory_ != nullptr ? spare_memory_->take(bytes) : transom::allocate(bytes);
}

float* Panels::panel(int64_t unit, int64_t matrix) const {
  return static_cast<float*>(memory_.get()) + matrix * matrix_floats_ +
         (units_.group_of(unit) * padded_group_ + units_.within_group(unit).begin) * depth_;
}

int64_t Panels::width(int64_t unit) const {
  return round_up(units_.within_group(unit).size(), simd_->tiles.lanes);
}

void Panels::pack_filters(const Correlation& correlation, int64_t unit) const {
  const Range outputs = units_.within_group(unit);
  const int64_t row = width(unit);
  if (row != outputs.size()) std::fill_n(panel(unit), row * depth_, 0.0F);
  const int64_t planes = correlation.geometry.depth.kernel;
  for (int64_t plane = 0; plane < planes; ++plane) {
    pack_plane(correlation.filters(units_.group_of(unit), outputs, plane),
               panel(unit) + plane * (depth_ / planes) * row, row);
  }
}

void Panels::pack_plane(const ImageView<const float>& filters, float* rows, int64_t row) const {
  const int64_t inputs = filters.channels;
  const ImageView<float> packed{rows,
                                filters.images,
                                filters.rows,
                                filters.columns,
                                inputs,
                                1,
                                filters.columns * inputs * row,
                                inputs * row,
                                row};

  const int64_t taps = filters.rows * filters.columns;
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

void Panels::multiply(PixelProduct product, Range units, bool is_first_use) const {
  product.weights = panel(units.begin);
  for (int64_t left = units_.channels(units).size(); left > 0; left -= product.channels) {
    product.channels = static_cast<int>(std::min(left, units_.width()));
    const float* next = product.weights + round_up(product.channels, simd_->tiles.lanes) * depth_;
    product.next_weights = is_first_use && layer_bytes() > kCachedBytes ? next : nullptr;
    multiply_in_pieces(product);
    product.weights = next;
    product.output += product.channels;
    if (product.bias != nullptr) product.bias += product.channels;
    if (product.addend != nullptr) product.addend += product.channels;
  }
}

void Panels::multiply_each(PixelProduct product, Range units, int64_t input_stride,
                           int64_t output_stride, int64_t last_runs) const {
  const int64_t channels = round_up(units_.channels(units).size(), simd_->tiles.lanes);
  const int64_t full_width = round_up(units_.width(), simd_->tiles.lanes);
  const bool fetches_ahead = layer_bytes() > kCachedBytes;
  const float* weights = panel(units.begin);
  const float* input = product.input;
  float* output = product.output;
  for (int64_t matrix = 0; matrix < matrices_; ++matrix) {
    const float* own = weights + matrix * matrix_floats_;
    product.input = input + matrix * input_stride;
    if (matrix + 1 == matrices_) product.runs = last_runs;
    for (int64_t first = 0; first < channels; first += full_width) {
      product.channels = static_cast<int>(std::min(channels - first, full_width));
      product.weights = own + first * depth_;
      product.output = output + matrix * output_stride + first;
      if (fetches_ahead) {
        product.next_weights = first + full_width < channels ? product.weights + full_width * depth_
                               : matrix + 1 < matrices_      ? own + matrix_floats_
                                                             : nullptr;
      }
      multiply_in_pieces(product);
    }
  }
}

void Panels::multiply_in_pieces(const PixelProduct& product) const {
  if (!is_deep()) return simd_->tiles.multiply_panel(product);
  const float* weights = product.weights;
  for_each_piece(product, most_depth_, [&](PixelProduct piece) {
    piece.weights = weights;
    weights += piece.runs * piece.run_length * round_up(piece.channels, simd_->tiles.lanes);
    if (product.next_weights != nullptr) piece.next_weights = weights;
    simd_->tiles.multiply_panel(piece);
  });
}

double Panels::tile_cycles(int64_t pixels, int64_t runs, int64_t units) const {
  const int lanes = simd_->tiles.lanes;
  // A group's last panel may be narrower, but some block has none of those.
  const double vectors = units < units_.per_group()
                             ? static_cast<double>(ceil_div(units_.width(), lanes))
                             : static_cast<double>(padded_group_) / lanes / units_.per_group();
  const auto tiles = static_cast<double>(
      ceil_div(pixels, std::min<int64_t>(simd_->tiles.sums / ceil_div(units_.width(), lanes), 8)));
  const double height = pixels / tiles;
  const double step = std::max({height * vectors * cost::multiply_add(lanes),
                                (height + vectors + 1) * cost::load(lanes), cost::kLatency});
  // Clearing and storing the sums, by single floats where a vector is partial and has no mask.
  const double partial =
      lanes > 8 ? 0 : static_cast<double>(std::min<int64_t>(units_.width() % lanes, 4));
  const double tile = depth_ * step + 2.0 * runs + height * (2 * vectors + 2 * partial) + 8;
  return (tiles * tile + cost::kCall) * units * matrices_;
}

double Panels::fetch_cycles(int64_t units) const {
  return floats() * units / units_.count() * cost::weight_stream(layer_bytes(), network_bytes_);
}

}  // namespace transom::cpu
