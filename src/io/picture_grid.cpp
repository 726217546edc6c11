#include <cmath>

#include "io/picture.hpp"
#include "runtime/integer_math.hpp"

namespace transom {
namespace {

constexpr uint8_t kBackground = 96;  // Sets off both black and white tiles.

uint8_t shade(double value, ValueRange range) {
  // Halving first keeps the differences of huge values finite.
  const double level = (value / 2 - range.black / 2) / (range.white / 2 - range.black / 2);
  return level > 0 ? static_cast<uint8_t>(std::lround(std::min(level, 1.0) * 255)) : 0;
}

ValueRange finite_range(std::span<const double> values) {
  ValueRange range{HUGE_VAL, -HUGE_VAL};
  for (const double value : values) {
    if (std::isfinite(value)) range = {std::min(range.black, value), std::max(range.white, value)};
  }
  return range;
}

ValueRange common_range(std::span<const double> values, DType dtype, Shading shading) {
  const ValueRange found = finite_range(values);
  const ValueRange natural{0, is_floating(dtype) ? 1.0 : 255.0};
  // The rounding of an average or a blur may step outside 0..1, by less than half a grey level.
  constexpr double kSlack = 0.5 / 255;
  const bool fits = found.black >= -kSlack && found.white <= natural.white + kSlack;
  return shading == Shading::clipped || (shading == Shading::natural && fits) ? natural : found;
}

/// Near to a square, and where that allows it, whole images in a row, so that channels line up.
int64_t choose_columns(int64_t tiles, int64_t tiles_per_image) {
  const auto square = static_cast<int64_t>(std::ceil(std::sqrt(static_cast<double>(tiles))));
  return tiles_per_image <= 2 * square ? round_up(square, tiles_per_image) : square;
}

/// Draws planes of values into a view of the picture that is `zoom` times their size.
void draw_tile(std::span<const double> planes, ValueRange range, int64_t zoom,
               const Tensor& place) {
  const ImageView<uint8_t> to = picture_view<uint8_t>(place);
  const int64_t height = to.rows / zoom;
  const int64_t width = to.columns / zoom;
  for (int64_t channel = 0; channel < to.channels; ++channel) {
    for (int64_t row = 0; row < to.rows; ++row) {
      const double* values = &planes[(channel * height + row / zoom) * width];
      for (int64_t column = 0; column < to.columns; ++column) {
        *to.at(0, row, column, channel) = shade(values[column / zoom], range);
      }
    }
  }
}

}  // namespace

ValueRange shading_range(const Tensor& maps, Shading shading) {
  return common_range(maps.to_vector<double>(), maps.dtype(), shading);
}

Tensor picture_grid(const Tensor& maps, const GridOptions& options) {
  if (options.columns < 0 || options.gap < 0 || options.zoom < 1) {
    fail("picture_grid: columns and gap must be 0 or more and zoom 1 or more, but are {}, {}, {}",
         options.columns, options.gap, options.zoom);
  }
  const Tensor batch = as_nchw(maps, options.layout);
  if (batch.elements() == 0) fail("an empty tensor ({}) makes no picture", to_string(maps.shape()));
  const Shape& shape = batch.shape();
  const int64_t channels = options.colour && shape[1] == 3 ? 3 : 1;
  const int64_t tiles = shape[0] * shape[1] / channels;
  const int64_t columns = std::min(
      tiles, options.columns > 0 ? options.columns : choose_columns(tiles, shape[1] / channels));
  const int64_t row_step = checked_add(checked_mul(shape[2], options.zoom), options.gap);
  const int64_t column_step = checked_add(checked_mul(shape[3], options.zoom), options.gap);
  const int64_t height = checked_mul(ceil_div(tiles, columns), row_step) - options.gap;
  const int64_t width = checked_mul(columns, column_step) - options.gap;
  check_picture_size(height, width);

  const std::vector<double> values = batch.to_vector<double>();
  const ValueRange common = common_range(values, maps.dtype(), options.shading);
  Tensor picture = Tensor::full({height, width, channels}, kBackground, DType::uint8);
  const int64_t tile_values = std::ssize(values) / tiles;
  for (int64_t tile = 0; tile < tiles; ++tile) {
    const std::span planes(&values[tile * tile_values], tile_values);
    const int64_t top = tile / columns * row_step;
    const int64_t left = tile % columns * column_step;
    draw_tile(planes, options.shading == Shading::per_tile ? finite_range(planes) : common,
              options.zoom,
              picture.slice(0, top, top + row_step - options.gap)
                  .slice(1, left, left + column_step - options.gap));
  }
  return picture;
}

}  // namespace transom
