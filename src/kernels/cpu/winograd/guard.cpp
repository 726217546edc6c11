#include "kernels/cpu/winograd/guard.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>

namespace transom::cpu::winograd {
namespace {

// How much more energy than a window its tile may have. Even data gives 4 to 9. At this limit one
// pixel is about 200 times its neighbours, and moves other outputs by about 5e-5 of the largest: a
// quarter of what is promised.
constexpr float kMostEnergyRatio = 4096;

// Terms of one sign add up to sqrt(channels) times their root sum of squares, as when a blur meets
// a no-data marker. While the energy ratio times the channels is below this, even that moves other
// outputs by at most 1e-4 of the largest.
constexpr float kMostEvenRatio = 4096;

/// A pixel's outputs are kept if one reaches this share of what its tile has summed. The rounding
/// errors of those sums grow with the root of their length, and stay under 1e-4 of that share.
float least_output_share(const Task& task, const Pass& pass) {
  const int64_t length = task.correlation.group_inputs() * pass.depth.kernel * pass.across.segments;
  return relative_noise(pass.across) *
         std::sqrt(static_cast<float>(std::max<int64_t>(length, 64))) / 192;
}

// The largest of a tile's products is about this many times their usual size even where no terms
// line up. Taking it at face value would send the corners of small, deep maps the direct way.
constexpr float kUsualPeak = 4;

// A selective filter's output is held against the largest of its own products, which is no
// estimate, so it needs only this part of the share above.
constexpr float kSelectiveShare = 1.0F / 12;

// Outputs are recomputed this many at a time: a tile of the direct kernel.
constexpr int kRecomputedAtOnce = 6;

// Of a 4x4 tile; long ones have fewer. A verdict has a bit for each.
constexpr int kMostTileOutputs = 16;

/// The energies of a tile, from its first pixel on.
struct TileEnergies {
  const float* pixels;
  const float* column_sums;
  const float* column_minima;
};

Verdict judge(const TileEnergies& energies, const Pass& pass, int64_t channels) {
  const TiledAxis& down = pass.down;
  const TiledAxis& across = pass.across;
  const int64_t row_step = pass.down.dilation * pass.pixel_columns;
  const int64_t column_step = pass.across.dilation;
  const auto energy = [&](int row, int column) {
    return energies.pixels[row * row_step + column * column_step];
  };
  float total = 0;
  float least = std::numeric_limits<float>::infinity();
  for (int column = 0, reach = across.reach(); column < reach; ++column) {
    total += energies.column_sums[column * column_step];
    least = std::min(least, energies.column_minima[column * column_step]);
  }
  Verdict verdict{.magnitude = std::sqrt(total)};
  if (total == 0) return verdict;

  // Faint energies are not measurements, so a window needs more than all its pixels being faint.
  const auto taps = static_cast<float>(down.filter_taps * across.filter_taps);
  const float noise = total * relative_noise(across) * relative_noise(across);
  const float faint = 2 * taps * static_cast<float>(pass.depth.kernel) * kFaintEnergy;
  const float enough = std::isfinite(noise) ? std::max(noise / kMostEnergyRatio, faint)
                                            : std::numeric_limits<float>::quiet_NaN();
  const float even = noise / kMostEvenRatio * channels;
  if (least * taps >= std::max(enough, even)) return verdict;

  float row_sums[kMostPoints][kMostOutputs];
  for (int row = 0; row < down.inputs(); ++row) {
    for (int x = 0; x < across.outputs; ++x) {
      float sum = 0;
      for (int tap = 0; tap < across.filter_taps; ++tap)
        sum += energy(row, x * across.stride + tap);
      row_sums[row][x] = sum;
    }
  }
  pass.for_each_output([&](int index, int y, int x) {
    float window = 0;
    for (int tap = 0; tap < down.taps; ++tap) window += row_sums[y * down.stride + tap][x];
    if (window >= enough) {
      verdict.uneven |= window < even;
    } else {
      (window == 0 ? verdict.bias_only : verdict.drowned) |= 1 << index;
    }
  });
  return verdict;
}

/// Collects outputs, and computes some units of their channels by direct sums.
class Recomputation {
 public:
  Recomputation(const Task& task, const Weights& weights, const Pass& pass, Range units,
                float* windows)
      : correlation_(task.correlation),
        weights_(weights),
        pass_(pass),
        units_(units),
        windows_(windows) {}

  void add(const Tile& tile, int y, int x) {
    float* window = windows_ + waiting_ * correlation_.terms();
    pass_.for_each_tap(pass_.first_pixel(tile, y, x), [&](const float* pixel) {
      window = std::copy_n(pixel, correlation_.group_inputs(), window);
      return true;
    });
    window_offsets_[waiting_] = waiting_ * correlation_.terms();
    output_offsets_[waiting_++] = pass_.output(tile, y, x) - pass_.result.data;
    if (waiting_ == kRecomputedAtOnce) finish();
  }

  void finish() {
    static constexpr int64_t kOneRun = 0;
    if (waiting_ > 0) {
      const int64_t channel = (units_.begin - pass_.units.begin) * weights_.direct.units().width();
      weights_.direct.multiply({.pixels = waiting_,
                                .input = windows_,
                                .input_offsets = window_offsets_,
                                .run_offsets = &kOneRun,
                                .runs = 1,
                                .run_length = correlation_.terms(),
                                .bias = pass_.bias + channel,
                                .output = pass_.result.data + channel,
                                .output_offsets = output_offsets_},
                               units_);
    }
    waiting_ = 0;
  }

 private:
  const Correlation& correlation_;
  const Weights& weights_;
  const Pass& pass_;
  Range units_;
  float* windows_;
  int64_t window_offsets_[kRecomputedAtOnce];
  int64_t output_offsets_[kRecomputedAtOnce];
  int waiting_ = 0;
};

}  // namespace

Guard::Guard(const Task& task, const Weights& weights, int64_t tiles, int64_t pixels,
             int64_t pixel_columns, int64_t channels, Arena& arena)
    : task_(task),
      weights_(weights),
      energies_(arena.take<float>(round_up(pixels, task.simd->tiles.lanes))),
      columns_(arena.take<float>(2 * pixel_columns)),
      verdicts_(arena.take<Verdict>(tiles)),
      windows_(arena.take<float>(kRecomputedAtOnce * task.correlation.terms())),
      faint_(arena.take<Faint>(weights.selective.empty() ? 0 : kMostTileOutputs * channels)),
      drowned_(arena.take<uint16_t>(
          weights.selective.empty() ? 0
                                    : tiles * ceil_div(channels, weights.direct.units().width()))) {
}

/// A column through the planes of a window then counts as one pixel with all their channels.
void Guard::sum_planes(const Pass& pass) const {
  const int64_t pixels = pass.image_pixels();
  for (int64_t image = 0; image < pass.depth.output; ++image) {
    float* sums = energies_ + pass.depth.position(image, 0) * pixels;
    for (int64_t tap = 1; tap < pass.depth.kernel; ++tap) {
      task_.simd->passes.add_scaled(
          {energies_ + pass.depth.position(image, tap) * pixels, 1, 1, 1, pixels, 0, 0, 0, 1}, 1,
          {sums, 1, 1, 1, pixels, 0, 0, 0, 1});
    }
  }
}

void Guard::measure(const Pass& pass) const {
  const int64_t pixels = pass.depth.input * pass.image_pixels();
  const int64_t inputs = task_.correlation.group_inputs();
  task_.simd->surveys.energies(pass.pixels, pixels, &weights_.scales[pass.group * inputs], inputs,
                               energies_);
  if (pass.depth.kernel > 1) sum_planes(pass);
  float* sums = columns_;
  float* minima = columns_ + pass.pixel_columns;
  const float* row = nullptr;
  for (size_t i = 0; i < pass.tiles.size(); ++i) {
    const Tile& tile = pass.tiles[i];
    const float* first = energies_ + tile.first_pixel;
    if (tile.column == 0) {
      row = first;
      task_.simd->surveys.fold_rows(row, pass.down.inputs(),
                                    pass.down.dilation * pass.pixel_columns, pass.pixel_columns,
                                    sums, minima);
    }
    verdicts_[i] = judge({first, sums + (first - row), minima + (first - row)}, pass,
                         inputs * pass.depth.kernel);
  }
}

void Guard::repair(const Pass& pass) const {
  repair_drowned(pass);
  // Unit by unit, as no output's bits may depend on which other channels share its block.
  for (int64_t unit = pass.units.begin; unit < pass.units.end; ++unit) repair_cancelled(pass, unit);
  if (!weights_.selective.empty()) repair_selective(pass);
}

void Guard::repair_drowned(const Pass& pass) const {
  Recomputation recomputation(task_, weights_, pass, pass.units, windows_);
  for (size_t i = 0; i < pass.tiles.size(); ++i) {
    const Verdict verdict = verdicts_[i];
    if ((verdict.bias_only | verdict.drowned) == 0) continue;
    pass.for_each_output([&](int index, int y, int x) {
      float* output = pass.output(pass.tiles[i], y, x);
      if (output == nullptr) return;
      if ((verdict.bias_only >> index & 1) != 0)
        std::copy_n(pass.bias, pass.result.channels, output);
      if ((verdict.drowned >> index & 1) != 0) recomputation.add(pass.tiles[i], y, x);
    });
  }
  recomputation.finish();
}

void Guard::repair_cancelled(const Pass& pass, int64_t unit) const {
  const ChannelUnits& units = weights_.direct.units();
  const int64_t first = (unit - pass.units.begin) * units.width();
  const Range channels{first, first + units.within_group(unit).size()};
  const float share = least_output_share(task_, pass);
  // A bias that cancels the sums tells how large they were.
  float largest_bias = 0;
  for (int64_t i = channels.begin; i < channels.end; ++i) {
    largest_bias = std::max(largest_bias, std::abs(pass.bias[i]));
  }
  const int last_y = pass.down.outputs - 1;
  const int last_x = pass.across.outputs - 1;
  Recomputation recomputation(task_, weights_, pass, {unit, unit + 1}, windows_);
  for (size_t i = 0; i < pass.tiles.size(); ++i) {
    const Tile& tile = pass.tiles[i];
    const Verdict verdict = verdicts_[i];
    float summed = std::max(weights_.gains[unit] * verdict.magnitude, largest_bias);
    if (verdict.uneven) summed = std::max(summed, largest_product(pass, i, channels) / kUsualPeak);
    const float least = share * summed;
    const auto stands_out = [&](const float* output) {
      return std::any_of(output + channels.begin, output + channels.end,
                         [&](float value) { return std::abs(value) >= least; });
    };
    // An outlier that misses any window of a tile misses that of a corner, whose output then
    // dwarfs the errors of all. This spares most tiles a look at the rest.
    if (const float* last = pass.output(tile, last_y, last_x)) {
      const int64_t up = last_y * pass.down.dilation * pass.result.row_stride;
      const int64_t left = last_x * pass.across.dilation * pass.result.column_stride;
      if (stands_out(last) && stands_out(last - left) && stands_out(last - up) &&
          stands_out(last - up - left)) {
        continue;
      }
    }
    pass.for_each_output([&](int index, int y, int x) {
      const float* output = pass.output(tile, y, x);
      const bool repaired = ((verdict.bias_only | verdict.drowned) >> index & 1) != 0;
      if (output != nullptr && !repaired && !stands_out(output)) recomputation.add(tile, y, x);
    });
  }
  recomputation.finish();
}

void Guard::repair_selective(const Pass& pass) const {
  const int64_t tiles = std::ssize(pass.tiles);
  std::fill_n(drowned_, pass.units.size() * tiles, 0);
  const WatchedProducts watched(*pass.down.watched, *pass.across.watched, pass.across.points());
  for (int64_t tile = 0; tile < tiles; ++tile) judge_selective(pass, watched, tile);
  for (int64_t unit = pass.units.begin; unit < pass.units.end; ++unit) {
    const uint16_t* drowned = drowned_ + (unit - pass.units.begin) * tiles;
    Recomputation recomputation(task_, weights_, pass, {unit, unit + 1}, windows_);
    for (int64_t tile = 0; tile < tiles; ++tile) {
      if (drowned[tile] == 0) continue;
      pass.for_each_output([&](int index, int y, int x) {
        if ((drowned[tile] >> index & 1) != 0) recomputation.add(pass.tiles[tile], y, x);
      });
    }
    recomputation.finish();
  }
}

void Guard::judge_selective(const Pass& pass, const WatchedProducts& watched, int64_t tile) const {
  struct Place {
    int index, y, x;
  };
  const float* outputs[kMostTileOutputs];
  Place places[kMostTileOutputs];
  int count = 0;
  const int repaired = verdicts_[tile].bias_only | verdicts_[tile].drowned;
  pass.for_each_output([&](int index, int y, int x) {
    outputs[count] = pass.output(pass.tiles[tile], y, x);
    places[count] = {index, y, x};
    if (outputs[count] != nullptr && (repaired >> index & 1) == 0) ++count;
  });
  const ChannelUnits& units = weights_.direct.units();
  const int64_t found = task_.simd->surveys.find_faint(
      {pass.products.at(0, static_cast<int>(tile)), pass.products.line_stride, watched.points,
       watched.count, pass.result.channels},
      outputs, count, &weights_.selective[units.channels(pass.units).begin],
      kSelectiveShare * least_output_share(task_, pass), faint_);
  for (const Faint& faint : std::span(faint_, found)) {
    const int64_t unit = faint.channel / units.width();
    const auto [index, y, x] = places[faint.output];
    uint16_t& drowned = drowned_[unit * std::ssize(pass.tiles) + tile];
    if ((drowned >> index & 1) == 0 &&
        !terms_reach(pass, pass.first_pixel(pass.tiles[tile], y, x), pass.units.begin + unit,
                     faint.channel % units.width(), faint.least)) {
      drowned |= 1 << index;
    }
  }
}

/// Whether the root sum of squares of an output's terms reaches `least`. Then the output is small
/// by chance, as one in a hundred is, and its first few terms show it.
bool Guard::terms_reach(const Pass& pass, int64_t first_pixel, int64_t unit, int64_t lane,
                        float least) const {
  const int64_t inputs = task_.correlation.group_inputs();
  const int64_t width = weights_.direct.width(unit);
  const float* weights = weights_.direct.panel(unit) + lane;
  // Terms are taken in pieces, as a branch on each would be mispredicted, and in several sums,
  // which the core overlaps. Leaving out the last few errs on the safe side.
  constexpr int64_t kPiece = 32;
  constexpr int kSums = 4;
  const float inverse = 1 / least;
  float squares[kSums] = {};
  return !pass.for_each_tap(first_pixel, [&](const float* pixel) {
    for (int64_t first = 0; first < inputs; first += kPiece) {
      for (int64_t i = first; i + kSums <= std::min(first + kPiece, inputs); i += kSums) {
#pragma GCC unroll 4
        for (int k = 0; k < kSums; ++k) {
          const float term = pixel[i + k] * weights[(i + k) * width] * inverse;
          squares[k] += term * term;
        }
      }
      if (std::accumulate(squares, squares + kSums, 0.0F) >= 1) return false;
    }
    weights += inputs * width;
    return true;
  });
}

float Guard::largest_product(const Pass& pass, int64_t tile, Range channels) const {
  return task_.simd->passes.peak(
      {.data = pass.products.data + tile * pass.products.element_stride + channels.begin,
       .images = 1,
       .rows = 1,
       .columns = pass.down.points() * pass.across.points(),
       .channels = channels.size(),
       .column_stride = pass.products.line_stride,
       .channel_stride = 1});
}

}  // namespace transom::cpu::winograd
