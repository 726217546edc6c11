// Bilinear resizing: along the rows and then down the columns, with whole numbers after each pass,
// as in Pillow.

#include "io/resample.hpp"

#include <cmath>
#include <cstring>
#include <vector>

#include "io/picture.hpp"
#include "runtime/parallel.hpp"

namespace transom {
namespace {

/// Every CPU has vectors of four floats, and one of them holds a pixel.
constexpr int kLanes = 4;
using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));
using Integers = int32_t __attribute__((vector_size(kLanes * sizeof(int32_t))));

/// Sums that advance together, so that none waits for its own last addition.
constexpr int kSums = 4;
constexpr int kBlock = kSums * kLanes;

Floats load(const float* from) {
  Floats values;
  std::memcpy(&values, from, sizeof values);
  return values;
}

/// A sum that starts here is rounded when its fraction is dropped.
constexpr Floats kHalf{0.5F, 0.5F, 0.5F, 0.5F};

/// The weights with which a run of `taps` old pixels makes each new pixel of one axis.
struct Blends {
  int64_t taps = 0;
  std::vector<int64_t> first;
  std::vector<float> weights;
};

/// A triangle about each new pixel's centre, which antialiasing widens so that every pixel counts.
/// Zeros give all runs one length, and make their number a multiple of `kSums`.
Blends blends_for(int64_t old_size, int64_t new_size, int64_t begin, int64_t count,
                  bool antialias) {
  const double scale = static_cast<double>(old_size) / static_cast<double>(new_size);
  const double reach = antialias ? std::max(scale, 1.0) : 1;
  Blends blends{std::min(static_cast<int64_t>(std::ceil(2 * reach)), old_size)};
  const int64_t padded = ceil_div(count, kSums) * kSums;
  blends.first.reserve(padded);
  blends.weights.resize(padded * blends.taps);
  for (int64_t index = 0; index < count; ++index) {
    const double centre = (static_cast<double>(begin + index) + 0.5) * scale;
    const int64_t first = blends.first.emplace_back(
        std::clamp<int64_t>(std::llround(centre - reach), 0, old_size - blends.taps));
    const std::span weights(&blends.weights[index * blends.taps], blends.taps);
    double total = 0;
    for (int64_t old = first; float& weight : weights) {
      const double distance = std::abs(static_cast<double>(old++) + 0.5 - centre) / reach;
      total += weight = static_cast<float>(std::max(1 - distance, 0.0));
    }
    for (float& weight : weights) weight = static_cast<float>(weight / total);
  }
  blends.first.resize(padded, blends.first.back());
  return blends;
}

/// Blocks of a fixed length are what GCC vectorises at -O2.
template <class From, class To>
[[gnu::noinline]] void convert(const From* __restrict from, To* __restrict to, int64_t count) {
  int64_t at = 0;
  for (; at + kBlock <= count; at += kBlock) {
    for (int lane = 0; lane < kBlock; ++lane) to[at + lane] = static_cast<To>(from[at + lane]);
  }
  for (; at < count; ++at) to[at] = static_cast<To>(from[at]);
}

/// `from` starts at the first pixel that is blended. The lanes past a pixel's channels hold values
/// of no use, which the next pixel overwrites.
void blend_along_row(const float* from, const Blends& blends, int64_t channels, float* to) {
  const int64_t taps = blends.taps;
  const int64_t origin = blends.first.front();
  for (size_t column = 0; column < blends.first.size(); column += kSums) {
    const float* weights = &blends.weights[column * taps];
    const float* runs[kSums];
    Floats sums[kSums];
#pragma GCC unroll 4
    for (int i = 0; i < kSums; ++i) {
      runs[i] = from + (blends.first[column + i] - origin) * channels;
      sums[i] = kHalf;
    }
    for (int64_t tap = 0; tap < taps; ++tap) {
#pragma GCC unroll 4
      for (int i = 0; i < kSums; ++i) {
        sums[i] += weights[i * taps + tap] * load(runs[i] + tap * channels);
      }
    }
#pragma GCC unroll 4
    for (const Floats& sum : sums) {
      const Floats whole = __builtin_convertvector(__builtin_convertvector(sum, Integers), Floats);
      std::memcpy(to, &whole, sizeof whole);
      to += channels;
    }
  }
}

/// `count` is a multiple of `kBlock`.
void blend_rows(std::span<const float* const> rows, const float* weights, float white, float* to,
                int64_t count) {
  const Floats most{white, white, white, white};
  for (int64_t at = 0; at < count; at += kBlock) {
    Floats sums[kSums] = {kHalf, kHalf, kHalf, kHalf};
    for (size_t tap = 0; tap < rows.size(); ++tap) {
#pragma GCC unroll 4
      for (int i = 0; i < kSums; ++i) sums[i] += weights[tap] * load(rows[tap] + at + i * kLanes);
    }
#pragma GCC unroll 4
    for (int i = 0; i < kSums; ++i) {
      const Floats clipped = sums[i] < most ? sums[i] : most;
      std::memcpy(to + at + i * kLanes, &clipped, sizeof clipped);
    }
  }
}

/// Makes the rows from `begin` to `end`. Only the old rows that the current one blends are held.
template <class T>
void resample_band(ImageView<const T> from, const Blends& across, const Blends& down,
                   ImageView<T> to, int64_t begin, int64_t end) {
  const int64_t channels = from.channels;
  const int64_t old_values = (across.first.back() + across.taps - across.first.front()) * channels;
  const int64_t pitch = ceil_div(std::ssize(across.first) * channels + kLanes, kBlock) * kBlock;
  const Tensor scratch = Tensor::zeros({(down.taps + 1) * pitch + old_values + kLanes});
  float* ring = scratch.data<float>();
  float* new_row = ring + down.taps * pitch;
  float* old_row = new_row + pitch;
  std::vector<const float*> rows(down.taps);
  for (int64_t row = begin, next_old = 0; row < end; ++row) {
    for (int64_t tap = 0; tap < down.taps; ++tap) {
      const int64_t old = down.first[row] + tap;
      float* slot = ring + old % down.taps * pitch;
      rows[tap] = slot;
      if (old < next_old) continue;
      convert(from.at(0, old, across.first.front()), old_row, old_values);
      blend_along_row(old_row, across, channels, slot);
      next_old = old + 1;
    }
    blend_rows(rows, &down.weights[row * down.taps], std::numeric_limits<T>::max(), new_row, pitch);
    convert(new_row, to.at(0, row, 0), to.columns * channels);
  }
}

template <class T>
void resample_into(const Tensor& picture, const Cutout& cutout, bool antialias,
                   const Tensor& result) {
  const ImageView<const T> from = picture_view<const T>(picture);
  const ImageView<T> to = picture_view<T>(result);
  const Blends across =
      blends_for(from.columns, cutout.scaled.width, cutout.left, to.columns, antialias);
  const Blends down = blends_for(from.rows, cutout.scaled.height, cutout.top, to.rows, antialias);
  // A tap takes about a cycle. Neighbouring bands repeat some rows, so each thread gets only one.
  const double cycles = static_cast<double>(to.columns) *
                        static_cast<double>(from.rows * across.taps + to.rows * down.taps);
  const int bands = std::min<int64_t>(threads_for(cycles), to.rows);
  parallel_for(bands, bands, [&](int64_t band, int /*worker*/) {
    resample_band(from, across, down, to, band * to.rows / bands, (band + 1) * to.rows / bands);
  });
}

}  // namespace

Cutout middle_cutout(ImageSize picture, ImageSize size, double share) {
  const bool height_is_tight = size.height * picture.width >= size.width * picture.height;
  const double wanted = std::round((height_is_tight ? size.height : size.width) / share);
  const int64_t tight_side = height_is_tight ? picture.height : picture.width;
  const auto scale = [&](int64_t side, int64_t least) {
    // Far above what `resample` accepts, and safe to convert.
    constexpr double kBeyondAnyPicture = 1 << 30;
    return std::max(least,
                    static_cast<int64_t>(std::min(wanted * side / tight_side, kBeyondAnyPicture)));
  };
  const ImageSize scaled{scale(picture.height, size.height), scale(picture.width, size.width)};
  return {scaled, size, std::llrint((scaled.height - size.height) / 2.0),
          std::llrint((scaled.width - size.width) / 2.0)};
}

Tensor resample(const Tensor& picture, const Cutout& cutout, bool antialias) {
  check_picture_size(cutout.scaled.height, cutout.scaled.width);
  const Shape& shape = picture.shape();
  const auto [height, width] = cutout.size;
  if (cutout.scaled == ImageSize{shape[0], shape[1]}) {
    return picture.slice(0, cutout.top, cutout.top + height)
        .slice(1, cutout.left, cutout.left + width);
  }
  const bool has_dense_rows =
      picture.strides()[1] == shape[2] && (picture.strides()[2] == 1 || shape[2] == 1);
  Tensor result = Tensor::empty({height, width, shape[2]}, picture.dtype());
  (picture.dtype() == DType::uint8
       ? resample_into<uint8_t>
       : resample_into<uint16_t>)(has_dense_rows ? picture : picture.contiguous(), cutout,
                                  antialias, result);
  return result;
}

}  // namespace transom
