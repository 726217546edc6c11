#include "explain/page/maps.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "explain/page/html.hpp"
#include "geometry/layout.hpp"
#include "runtime/integer_math.hpp"
#include "transom/image.hpp"

namespace transom::explaining {
namespace {

// About the pixels that a page gives to one map, to a row of bars and to a photo.
constexpr int64_t kLargestMapSide = 128;
constexpr int64_t kLongestRow = 1024;
constexpr int64_t kLargestPictureSide = 448;
// About as many planes of a volume as fit one line of a page, and the pixels that each then has.
constexpr int64_t kMostPlanes = 8;
constexpr int64_t kLargestPlaneSide = 64;
// More maps than this are no longer taken in at a glance.
constexpr int64_t kMostMapChannels = 64;
// Maps are made coarser until there is room for this many.
constexpr int64_t kFewestChannels = 8;

// A cell is a signed byte: a share of its map's largest magnitude, or the mark of NaN and infinity.
constexpr double kLargestLevel = 127;
constexpr char kNotFinite = '\x80';

ImageAxes sizes_in(const Shape& maps) {
  return name_axes(maps, Layout::nchw, maps.rank() - 1);
}

std::vector<double> block_means(const Tensor& map, const MapPlan& plan) {
  const Tensor dense = map.contiguous();
  const int64_t height = sizes_in(map.shape()).height;
  const int64_t width = sizes_in(map.shape()).width;
  std::vector<double> means(plan.cells());
  for (size_t i = 0; i < plan.planes.size(); ++i) {
    const float* value = dense.data<const float>() + plan.planes[i] * height * width;
    for (int64_t row = 0; row < height; ++row) {
      double* mean = &means[(i * plan.rows + row / plan.row_step) * plan.columns];
      const int64_t rows = std::min(plan.row_step, height - row / plan.row_step * plan.row_step);
      for (int64_t first = 0; first < width; first += plan.column_step) {
        const int64_t columns = std::min(plan.column_step, width - first);
        *mean++ += std::accumulate(value, value + columns, 0.0) / (rows * columns);
        value += columns;
      }
    }
  }
  return means;
}

/// Returns the magnitude that the largest level stands for.
double append_levels(const std::vector<double>& values, std::string& levels) {
  double largest = 0;
  for (const double value : values) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  const double scale = largest > 0 ? kLargestLevel / largest : 0;
  for (const double value : values)
    levels += std::isfinite(value) ? static_cast<char>(std::lround(value * scale)) : kNotFinite;
  return largest;
}

}  // namespace

MapPlan plan_maps(const Shape& shape, int64_t bytes, int64_t extra_bytes) {
  const auto [batch, height, width, channels, depth] = sizes_in(shape);
  std::vector<int64_t> planes(std::min(depth, kMostPlanes));
  for (int64_t i = 0; i < std::ssize(planes); ++i)
    planes[i] = (2 * i + 1) * depth / (2 * std::ssize(planes));
  for (int64_t side = depth > 1     ? kLargestPlaneSide
                      : height == 1 ? kLongestRow
                                    : kLargestMapSide;
       ; side = side * 7 / 8) {
    const int64_t step = ceil_div(std::max(height, width), side);
    // A long thin matrix keeps its rows, where a picture keeps its proportions.
    const bool is_thin = std::max(height, width) > 8 * std::min(height, width);
    MapPlan plan{.row_step = is_thin ? ceil_div(height, side) : step,
                 .column_step = is_thin ? ceil_div(width, side) : step,
                 .planes = planes};
    plan.rows = ceil_div(height, plan.row_step);
    plan.columns = ceil_div(width, plan.column_step);
    const int64_t fitting = bytes / (plan.cells() + extra_bytes);
    plan.channels = std::min({shape[0], kMostMapChannels, std::max<int64_t>(fitting, 1)});
    constexpr int64_t kSmallestSide = 16;  // Coarser maps show nothing, so fewer are shown instead.
    if (fitting >= std::min(shape[0], kFewestChannels) || side <= kSmallestSide) return plan;
  }
}

std::vector<int64_t> rank_channels(const Tensor& maps) {
  std::vector<int64_t> channels(maps.shape()[0]);
  std::iota(channels.begin(), channels.end(), 0);
  const Tensor dense = maps.contiguous();
  const float* value = dense.data<const float>();
  const int64_t cells = maps.elements() / std::max<int64_t>(maps.shape()[0], 1);
  std::vector<double> spreads(channels.size());
  for (double& spread : spreads) {
    const double mean = std::accumulate(value, value + cells, 0.0) / cells;
    for (const float x : std::span(value, cells)) spread += (x - mean) * (x - mean);
    if (std::isnan(spread)) spread = HUGE_VAL;
    value += cells;
  }
  std::sort(channels.begin(), channels.end(), [&](int64_t a, int64_t b) {
    return spreads[a] != spreads[b] ? spreads[a] > spreads[b] : a < b;
  });
  return channels;
}

std::vector<int64_t> first_channels(std::vector<int64_t> ranking, int64_t count) {
  if (count >= std::ssize(ranking)) std::sort(ranking.begin(), ranking.end());
  ranking.resize(std::min(count, std::ssize(ranking)));
  return ranking;
}

std::string maps_json(const Tensor& maps, const MapPlan& plan,
                      const std::vector<int64_t>& channels) {
  if (channels.empty()) return "";
  std::string levels;
  std::vector<std::string> scales;
  for (const int64_t channel : channels) {
    const std::vector<double> means = block_means(maps.slice(0, channel, channel + 1), plan);
    scales.push_back(fmt::format("{:.4g}", append_levels(means, levels)));
  }
  return json_object({{"size", json_list(maps.shape())},
                      {"planes", maps.rank() == 4 ? json_list(plan.planes) : ""},
                      {"steps", json_list(std::array{plan.row_step, plan.column_step})},
                      {"channels", json_list(channels)},
                      {"scales", json_list(scales)},
                      {"levels", '"' + base64(levels) + '"'}});
}

std::string maps_json(const Tensor& maps, int64_t bytes) {
  const MapPlan plan = plan_maps(maps.shape(), bytes);
  // Each channel of a volume takes a line of the page.
  constexpr int64_t kMostLines = 6;
  const int64_t count = maps.rank() == 4 ? std::min(plan.channels, kMostLines) : plan.channels;
  return maps_json(maps, plan, first_channels(rank_channels(maps), count));
}

std::string tiles_json(const Tensor& tiles) {
  const Shape& shape = tiles.shape();
  return maps_json(tiles, {.rows = shape[1], .columns = shape[2]},
                   first_channels(rank_channels(tiles), shape[0]));
}

std::string picture_html(const Tensor& picture, std::string_view id, std::string_view caption) {
  const int64_t height = picture.shape()[1];
  const int64_t width = picture.shape()[2];
  const int64_t side = std::max(height, width);
  // Every few pixels of a huge picture are plenty to average from.
  const int64_t step = ceil_div(side, 4 * kLargestPictureSide);
  Tensor pixels =
      picture_grid(picture.slice(1, 0, height, step).slice(2, 0, width, step), {.gap = 0});
  if (side > kLargestPictureSide) {
    pixels = resize_picture(pixels, {ceil_div(height * kLargestPictureSide, side),
                                     ceil_div(width * kLargestPictureSide, side)});
  }
  return fmt::format(
      R"(<figure id="{0}"><div class="frame"><img src="data:image/png;base64,{1}" alt="{2}"></div><figcaption>{2}</figcaption></figure>)",
      id, base64(encode_png(pixels)), escaped(caption));
}

Tensor largest_channels(const Tensor& maps) {
  const int64_t cells = maps.shape()[1] * maps.shape()[2];
  const Tensor dense = maps.contiguous();
  const float* values = dense.data<const float>();
  const Tensor picture = Tensor::empty({3, maps.shape()[1], maps.shape()[2]});
  float* pixels = picture.data<float>();
  for (int64_t cell = 0; cell < cells; ++cell) {
    int64_t best = 0;
    for (int64_t channel = 1; channel < maps.shape()[0]; ++channel) {
      if (values[channel * cells + cell] > values[best * cells + cell]) best = channel;
    }
    // Hues a golden angle apart stay distinct, however many there are.
    constexpr double kGoldenAngle = 2.39996;
    constexpr double kThirdOfATurn = 2.0944;
    for (int64_t colour = 0; colour < 3; ++colour) {
      pixels[colour * cells + cell] =
          0.55 + 0.35 * std::cos(kGoldenAngle * best + kThirdOfATurn * (colour + 1));
    }
  }
  return picture;
}

}  // namespace transom::explaining
