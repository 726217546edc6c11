// Otherwise GCC 12 keeps two copies of each sum that goes through inline assembly, and the tiles
// run at half their speed for want of registers.
#if !defined(__clang__) && !defined(HWY_TARGET_INCLUDE)
#pragma GCC optimize("no-tree-coalesce-vars")
#endif

#include "kernels/cpu/simd/integer_tiles.hpp"

#include <hwy/cache_control.h>

#include <algorithm>
#include <utility>

#include "kernels/cpu/instruction_set.hpp"
#include "kernels/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/integer_tiles.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/codes-inl.hpp"
#include "kernels/cpu/simd/dot_products-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace transom::cpu::HWY_NAMESPACE {
namespace {

// As in the float tile: three quarters of the registers hold sums, each pixel needs a general
// register, and weights are fetched this many words ahead.
constexpr int tile_pixels(int vectors) {
  return std::min(8, kRegisters * 3 / 4 / vectors);
}
constexpr int kPrefetchWords = 512;

using Codes = hn::Rebind<uint8_t, Words>;

/// The first `count` lanes, or all.
template <class V, class D, class T>
HWY_INLINE void store_some(V values, D d, int64_t count, T* to) {
  if constexpr (HWY_TARGET == HWY_AVX3) {
    hn::BlendedStore(values, hn::FirstN(d, std::min<int64_t>(count, kLanes)), d, to);
  } else if (HWY_LIKELY(count >= kLanes)) {
    hn::StoreU(values, d, to);
  } else {
    // A picture's three channels are not worth a call of memcpy.
    T lanes[kLanes];
    hn::StoreU(values, d, lanes);
    TRANSOM_UNROLL for (int i = 0; i + 1 < kLanes; ++i) {
      if (i < count) to[i] = lanes[i];
    }
  }
}

/// Turns vectors of sums into results.
class Finisher {
 public:
  HWY_INLINE explicit Finisher(const Requantisation& requantisation)
      : r_(requantisation), codes_(requantisation.range) {}

  /// For the vector that begins at `channel`, of which `left` lanes or all are results.
  HWY_INLINE void store(WordVector sums, int64_t channel, int64_t left, std::byte* pixel) const {
    sums = hn::Add(sums, hn::LoadU(Words(), r_.bias + channel));
    const Vector scaled =
        hn::Mul(hn::ConvertTo(Floats(), sums), hn::LoadU(Floats(), r_.factors + channel));
    if (HWY_LIKELY(r_.result == DType::uint8)) {
      store_some(codes_(Floats(), scaled), Codes(), left,
                 reinterpret_cast<uint8_t*>(pixel) + channel);
    } else {
      store_some(r_.result == DType::int32 ? hn::BitCast(Floats(), sums) : scaled, Floats(), left,
                 reinterpret_cast<float*>(pixel) + channel);
    }
  }

 private:
  Requantisation r_;
  CodeMaker codes_;
};

template <class Sum>
HWY_NOINLINE void finish_sums(const SumRows<Sum>& all, const Requantisation& requantisation) {
  const SumRows<Sum> r = all;  // A copy, which the stores below cannot alias.
  const Finisher finisher(requantisation);
  for (int64_t row = 0; row < r.rows; ++row) {
    for (int64_t i = 0; i < r.channels; i += kLanes) {
      const auto sums = hn::LoadU(hn::ScalableTag<Sum>(), r.sums + row * r.sum_stride + i);
      std::byte* pixel = r.results + row * r.result_stride;
      if constexpr (std::is_same_v<Sum, float>) {
        finisher.store(hn::ConvertTo(Words(), sums), i, r.channels - i, pixel);
      } else {
        finisher.store(sums, i, r.channels - i, pixel);
      }
    }
  }
}

/// The way out of a tile for results that are not codes.
HWY_NOINLINE void finish_spilled(const int32_t* sums, const IntegerProduct& p, int64_t pixel) {
  finish_sums<int32_t>({sums, 0, 1, p.channels, p.output + p.output_offsets[pixel], 0},
                       p.requantisation);
}

/// `tiles` tiles from pixel `first` on. One that passes the last pixel repeats that.
template <class Product, int kVectors, int kPixels>
void integer_tiles(const IntegerProduct& product, int64_t first, int64_t tiles) {
  const Words d;
  const IntegerProduct p = product;  // A copy, which the stores below cannot alias.
  const Requantisation& r = p.requantisation;
  const CodeMaker codes(r.range);
  const int in_last_vector = p.channels - (kVectors - 1) * kLanes;
  // Each tile fetches its share of the next panel.
  constexpr int64_t kRowBytes = sizeof(WordVector) * kVectors;
  const int64_t share = p.next_weights != nullptr ? (kRowBytes << 8) / p.pixels : 0;
  const int64_t ahead_step = std::min<int64_t>((share * kPixels + 255) >> 8, 64);
  const char* ahead = reinterpret_cast<const char*>(p.next_weights);
  if (ahead != nullptr) ahead += first * share * p.runs * p.run_words >> 8;
  for (; tiles > 0; --tiles, first += kPixels) {
    const auto pixel = [&](int i) { return std::min(first + i, p.pixels - 1); };
    WordVector sums[kPixels][kVectors];
    const std::byte* inputs[kPixels];
    TRANSOM_UNROLL for (int i = 0; i < kPixels; ++i) {
      inputs[i] = p.input + p.input_offsets[pixel(i)];
      TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[i][v] = r.bias != nullptr ? hn::LoadU(d, r.bias + v * kLanes) : hn::Zero(d);
      }
    }

    const int32_t* weights = p.weights;
    const int64_t* run = p.run_offsets;
    do {
      int64_t k = *run;
      const int64_t end = k + p.run_words * int64_t{sizeof(int32_t)};
      do {
        WordVector column[kVectors];
        TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v) {
          column[v] = kept_in_register(hn::Load(d, weights + v * kLanes));
          if (v * kLanes % kLineFloats == 0) hwy::Prefetch(weights + v * kLanes + kPrefetchWords);
        }
        TRANSOM_UNROLL for (int i = 0; i < kPixels; ++i) {
          int32_t word = 0;
          std::memcpy(&word, inputs[i] + k, sizeof word);
          const WordVector words = hn::Set(d, word);
          TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v) {
            sums[i][v] = Product::add(sums[i][v], words, column[v]);
          }
        }
        if (ahead_step != 0) prefetch_outer(std::exchange(ahead, ahead + ahead_step));
        weights += kVectors * kLanes;
        k += sizeof(int32_t);
      } while (k != end);
    } while (++run != p.run_offsets + p.runs);

    if (r.bias == nullptr) {
      TRANSOM_UNROLL for (int i = 0; i < kPixels; ++i) {
        auto* output = reinterpret_cast<int32_t*>(p.output + p.output_offsets[pixel(i)]);
        TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v)
            hn::StoreU(sums[i][v], d, output + v * kLanes);
      }
    } else if (HWY_LIKELY(r.result == DType::uint8)) {
      TRANSOM_UNROLL for (int i = 0; i < kPixels; ++i) {
        auto* output = reinterpret_cast<uint8_t*>(p.output + p.output_offsets[pixel(i)]);
        TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v) {
          const Vector factors = hn::LoadU(Floats(), r.factors + v * kLanes);
          const auto results =
              codes(Floats(), hn::Mul(hn::ConvertTo(Floats(), sums[i][v]), factors));
          if (v == kVectors - 1) {
            store_some(results, Codes(), in_last_vector, output + v * kLanes);
          } else {
            hn::StoreU(results, Codes(), output + v * kLanes);
          }
        }
      }
    } else {
      HWY_ALIGN int32_t spilled[kPixels][kVectors * kLanes];
      TRANSOM_UNROLL for (int i = 0; i < kPixels; ++i) {
        TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v) {
          // The finisher adds the bias.
          hn::Store(hn::Sub(sums[i][v], hn::LoadU(d, r.bias + v * kLanes)), d,
                    spilled[i] + v * kLanes);
        }
      }
      for (int i = 0; i < kPixels; ++i) finish_spilled(spilled[i], product, pixel(i));
    }
  }
}

/// Tiles of two heights cover all but a few small numbers of pixels exactly.
template <class Product, int kVectors = kPanelVectors>
void multiply(const IntegerProduct& product) {
  if constexpr (kVectors > 1) {
    if (product.channels <= (kVectors - 1) * kLanes)
      return multiply<Product, kVectors - 1>(product);
  }
  constexpr int kTall = tile_pixels(kVectors);
  const int64_t tiles = (product.pixels + kTall - 1) / kTall;
  const int64_t tall = std::max<int64_t>(product.pixels - tiles * (kTall - 1), 0);
  if (tall > 0) integer_tiles<Product, kVectors, kTall>(product, 0, tall);
  if (tall < tiles)
    integer_tiles<Product, kVectors, kTall - 1>(product, tall * kTall, tiles - tall);
}

/// F(2,3) at the points 0, 1, -1 and infinity. Its filters are doubled along each axis.
struct SmallTile {
  static constexpr int kOutputs = 2;

  template <class V>
  static HWY_INLINE void inputs(const V (&x)[4], V (&points)[4]) {
    points[0] = hn::Sub(x[0], x[2]);
    points[1] = hn::Add(x[1], x[2]);
    points[2] = hn::Sub(x[2], x[1]);
    points[3] = hn::Sub(x[1], x[3]);
  }
  static HWY_INLINE void outputs(const WordVector (&m)[4], WordVector (&y)[2]) {
    y[0] = hn::Add(m[0], hn::Add(m[1], m[2]));
    y[1] = hn::Sub(hn::Sub(m[1], m[2]), m[3]);
  }
  static HWY_INLINE WordVector unscaled(WordVector sums) { return hn::ShiftRight<2>(sums); }
};

/// F(4,3) at those points and at 2 and -2. Its filters are 24 times too large along each axis, but
/// only 6 times at infinity, so that they fit 16 bits.
struct LargeTile {
  static constexpr int kOutputs = 4;

  template <class V>
  static HWY_INLINE void inputs(const V (&x)[6], V (&points)[6]) {
    const V even_at_1 = hn::Sub(x[4], hn::ShiftLeft<2>(x[2]));
    const V odd_at_1 = hn::Sub(x[3], hn::ShiftLeft<2>(x[1]));
    const V even_at_2 = hn::Sub(x[4], x[2]);
    const V half_odd_at_2 = hn::Sub(x[3], x[1]);
    const V odd_at_2 = hn::Add(half_odd_at_2, half_odd_at_2);
    points[0] = hn::Add(hn::ShiftLeft<2>(hn::Sub(x[0], x[2])), even_at_2);
    points[1] = hn::Add(even_at_1, odd_at_1);
    points[2] = hn::Sub(even_at_1, odd_at_1);
    points[3] = hn::Add(even_at_2, odd_at_2);
    points[4] = hn::Sub(even_at_2, odd_at_2);
    points[5] = hn::Sub(hn::Sub(x[5], x[3]), hn::Add(odd_at_2, odd_at_2));
  }
  static HWY_INLINE void outputs(const WordVector (&m)[6], WordVector (&y)[4]) {
    const WordVector even_at_1 = hn::Add(m[1], m[2]);
    const WordVector odd_at_1 = hn::Sub(m[1], m[2]);
    const WordVector even_at_2 = hn::Add(m[3], m[4]);
    const WordVector odd_at_2 = hn::ShiftLeft<1>(hn::Sub(m[3], m[4]));
    y[0] = hn::Add(m[0], hn::Add(even_at_1, even_at_2));
    y[1] = hn::Add(odd_at_1, odd_at_2);
    y[2] = hn::Add(even_at_1, hn::ShiftLeft<2>(even_at_2));
    y[3] = hn::Add(odd_at_1, hn::ShiftLeft<2>(hn::Add(odd_at_2, m[5])));
  }
  /// The sums are 9 * 64 times too large, and have wrapped around. An odd factor can be undone all
  /// the same, by its inverse modulo 2^32.
  static HWY_INLINE WordVector unscaled(WordVector sums) {
    constexpr int32_t kInverseOf9 = 0x38E38E39;
    static_assert(9 * static_cast<uint32_t>(kInverseOf9) == 1);
    return hn::ShiftRight<6>(hn::Mul(sums, hn::Set(Words(), kInverseOf9)));
  }
};

template <class Tile>
void transform_inputs(const IntegerTileRow& row, const std::byte* inputs, int16_t* points) {
  constexpr int kPoints = Tile::kOutputs + 2;
  const IntegerTileRow r = row;  // A copy, which the stores below cannot alias.
  const hn::ScalableTag<int16_t> d;
  using V = hn::Vec<decltype(d)>;
  for (int64_t tile = 0; tile < r.tiles; ++tile) {
    const std::byte* corner = inputs + tile * Tile::kOutputs * r.column_stride;
    for (int64_t channel = 0; channel < r.channels; channel += hn::Lanes(d)) {
      V across[kPoints][kPoints];
      TRANSOM_UNROLL for (int y = 0; y < kPoints; ++y) {
        V pixels[kPoints];
        TRANSOM_UNROLL for (int x = 0; x < kPoints; ++x) {
          const std::byte* pixel = corner + y * r.row_stride + x * r.column_stride;
          pixels[x] = hn::LoadU(d, reinterpret_cast<const int16_t*>(pixel) + channel);
        }
        Tile::inputs(pixels, across[y]);
      }
      int16_t* to = points + tile * r.tile_stride + channel;
      TRANSOM_UNROLL for (int x = 0; x < kPoints; ++x) {
        V column[kPoints];
        V down[kPoints];
        TRANSOM_UNROLL for (int y = 0; y < kPoints; ++y) column[y] = across[y][x];
        Tile::inputs(column, down);
        TRANSOM_UNROLL for (int y = 0; y < kPoints; ++y, to += r.point_stride)
            hn::StoreU(down[y], d, to);
      }
    }
  }
}

template <class Tile>
void transform_outputs(const IntegerTileRow& row, const int32_t* products,
                       const Requantisation& requantisation, std::byte* results) {
  constexpr int kOutputs = Tile::kOutputs;
  constexpr int kPoints = kOutputs + 2;
  const IntegerTileRow r = row;  // A copy, which the stores below cannot alias.
  const CodeMaker codes(requantisation.range);
  for (int64_t tile = 0; tile < r.tiles; ++tile) {
    const int64_t columns = r.columns - tile * kOutputs;
    for (int64_t channel = 0; channel < r.channels; channel += kLanes) {
      const int32_t* from = products + tile * r.tile_stride + channel;
      WordVector down[kPoints][kOutputs];
      TRANSOM_UNROLL for (int x = 0; x < kPoints; ++x) {
        WordVector column[kPoints];
        TRANSOM_UNROLL for (int y = 0; y < kPoints; ++y, from += r.point_stride) column[y] =
            hn::LoadU(Words(), from);
        Tile::outputs(column, down[x]);
      }
      const bool is_usual = requantisation.result == DType::uint8 && channel + kLanes <= r.channels;
      const WordVector bias = hn::LoadU(Words(), requantisation.bias + channel);
      const Vector factors = hn::LoadU(Floats(), requantisation.factors + channel);
      for (int64_t y = 0; y < r.rows; ++y) {
        WordVector line[kPoints];
        WordVector sums[kOutputs];
        TRANSOM_UNROLL for (int x = 0; x < kPoints; ++x) line[x] = down[x][y];
        Tile::outputs(line, sums);
        std::byte* pixel = results + y * r.row_stride + tile * kOutputs * r.column_stride;
        if (HWY_LIKELY(is_usual)) {
          TRANSOM_UNROLL for (int x = 0; x < kOutputs; ++x, pixel += r.column_stride) {
            if (HWY_UNLIKELY(x >= columns)) break;
            const Vector sum = hn::ConvertTo(Floats(), hn::Add(Tile::unscaled(sums[x]), bias));
            codes.store(Floats(), hn::Mul(sum, factors),
                        reinterpret_cast<uint8_t*>(pixel) + channel);
          }
          continue;
        }
        HWY_ALIGN int32_t spilled[kOutputs][kLanes];
        TRANSOM_UNROLL for (int x = 0; x < kOutputs; ++x)
            hn::Store(Tile::unscaled(sums[x]), Words(), spilled[x]);
        finish_sums<int32_t>({spilled[0], kLanes, std::min<int64_t>(columns, kOutputs),
                              std::min<int64_t>(r.channels - channel, kLanes),
                              pixel + channel * size_of(requantisation.result), r.column_stride},
                             requantisation.from(channel));
      }
    }
  }
}

}  // namespace

IntegerTileKernels compiled_integer_tile_kernels([[maybe_unused]] bool with_dot_product) {
  IntegerTileKernels kernels{
      .panel_width = kPanelVectors * kLanes,
      .multiply_pairs = &multiply<PairProduct>,
      .small_tiles = {&transform_inputs<SmallTile>, &transform_outputs<SmallTile>},
      .large_tiles = {&transform_inputs<LargeTile>, &transform_outputs<LargeTile>},
      .finish_sums = &finish_sums<int32_t>,
      .finish_float_sums = &finish_sums<float>};
#ifdef TRANSOM_DOT_PRODUCT
  if (with_dot_product && has_dot_product()) {
    kernels.fuses_pairs = HWY_ARCH_X86;
    kernels.multiply_pairs = &multiply<PairDotProduct>;
    kernels.multiply_bytes = &multiply<ByteDotProduct>;
    kernels.byte_offset = ByteDotProduct::kOffset;
  }
#endif
  return kernels;
}

}  // namespace transom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
transom::cpu::IntegerTileKernels transom::cpu::integer_tile_kernels(int64_t target) {
  // A set below the CPU's best is chosen to stand for an older CPU, which has no dot product.
  const bool is_best = target == usable_targets().front();
  return TRANSOM_FOR_TARGET(target, compiled_integer_tile_kernels)(is_best);
}
#endif
