#include "kernels/cpu/simd/depthwise.hpp"

#include "geometry/windows.hpp"
#include "kernels/cpu/simd/targets.hpp"
#include "runtime/integer_math.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/codes-inl.hpp"
#include "kernels/cpu/simd/halves-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace transom::cpu::HWY_NAMESPACE {
namespace {

// Neighbouring outputs in a tile. Seven sums nearly hide the latency, leave registers for a filter
// row of seven, and divide the widths of most networks (7, 14, 28, 56, 112).
constexpr int kPixels = 7;
// In place of a filter width: any width, in pieces of `kTapsAtOnce` taps and then single ones.
constexpr int kAnyWidth = 0;
constexpr int kTapsAtOnce = 4;
// In place of a stride: any stride and dilation, without sharing loads between taps.
constexpr int kAnyStride = 0;

/// How much of a vector one group of channels takes.
enum class Group : uint8_t { lane, part, vector };

/// Reads and writes a tensor of floats of any width.
template <class T>
struct FloatElements {
  HWY_INLINE explicit FloatElements(const DepthwiseProduct& /*product*/) {}

  template <class D>
  HWY_INLINE auto load(D d, const std::byte* from) const {
    return load_widened(d, reinterpret_cast<const T*>(from));
  }
  template <class D, class V>
  HWY_INLINE void store(D d, V sums, int64_t /*channel*/, std::byte* to) const {
    store_narrowed(sums, d, reinterpret_cast<T*>(to));
  }
  static constexpr int64_t kBytes = sizeof(T);
};

struct CodeElements {
  HWY_INLINE explicit CodeElements(const DepthwiseProduct& p)
      : zero_point(p.zero_point), factors(p.factors), codes(p.range) {}

  HWY_INLINE Vector load(Floats d, const std::byte* from) const {
    return load_centred(d, reinterpret_cast<const uint8_t*>(from), zero_point);
  }
  HWY_INLINE void store(Floats d, Vector sums, int64_t channel, std::byte* to) const {
    codes.store(d, hn::Mul(sums, hn::LoadU(d, factors + channel)), reinterpret_cast<uint8_t*>(to));
  }
  [[maybe_unused]] static constexpr int64_t kBytes = 1;

  int32_t zero_point;
  const float* factors;
  CodeMaker codes;
};

/// One row of outputs, or with a dilation one phase of it, as a layer without any. Its inputs and
/// outputs are counted in bytes.
struct Row {
  const std::byte* input;  ///< Column 0 of the first filter row that lies inside the input.
  int64_t input_columns;
  int64_t column_stride;
  int64_t first_column;  ///< Of the input; negative in the padding.
  const float* weights;
  int64_t filter_rows;
  int64_t filter_planes;
  /// From the end of those rows to their start in the next plane.
  int64_t input_skip;
  int64_t weight_skip;
  std::byte* output;
  int64_t output_columns;
  int64_t output_stride;
};

HWY_INLINE const float* floats(const std::byte* bytes) {
  return reinterpret_cast<const float*>(bytes);
}

/// Returns a function that loads a vector, and gives each lane input `member` of its own group.
template <Group kGroup, class D>
HWY_INLINE auto group_loader(D d, int64_t channel, int group_channels, int member) {
  if constexpr (kGroup == Group::vector) {
    return [=](const std::byte* input)
               TRANSOM_VECTOR_LAMBDA { return hn::Set(d, floats(input)[member]); };
  } else if constexpr (hn::MaxLanes(D()) == 1) {
    return [=](const std::byte* input) TRANSOM_VECTOR_LAMBDA {
      return hn::LoadU(d, floats(input) - channel % group_channels + member);
    };
  } else {
    const hn::RebindToSigned<D> integers;
    const auto firsts = hn::And(hn::Iota(integers, 0), hn::Set(integers, -group_channels));
    const auto lanes = hn::IndicesFromVec(d, hn::Add(firsts, hn::Set(integers, member)));
    return [=](const std::byte* input) TRANSOM_VECTOR_LAMBDA {
      return hn::TableLookupLanes(hn::LoadU(d, floats(input)), lanes);
    };
  }
}

/// The outputs from `first` on. A tile at the border checks each column that it reads or writes.
template <class Elements, int kWidth, int kStride, Group kGroup, bool kBorder>
HWY_NOINLINE void depthwise_tile(const DepthwiseProduct& p, const Row& row, int64_t first) {
  const Row r = row;  // A copy, which the stores below cannot alias.
  const int64_t row_stride = p.input.row_stride * p.height.dilation;
  const int64_t tap_stride = p.tap_stride;
  const int64_t first_column = r.first_column + first * p.width.stride;
  const int64_t pixels = r.output_columns - first;
  // A bit for each of 32 columns from this one on that lies inside the input.
  const auto inside_from = [&](int64_t column) {
    const auto below = [](int64_t count) {
      return (uint64_t{1} << std::clamp<int64_t>(count, 0, 32)) - 1;
    };
    return static_cast<uint32_t>(below(r.input_columns - column) & ~below(-column));
  };
  const uint32_t inside_at_start = inside_from(first_column);

  const Elements elements(p);
  const auto sum_vector = [&](auto d, int64_t channel) TRANSOM_VECTOR_LAMBDA {
    using V = hn::Vec<decltype(d)>;
    V sums[kPixels];
    TRANSOM_UNROLL for (V& sum : sums) sum = hn::Zero(d);
    const float* weights = r.weights + channel;
    const auto plainly = [&](const std::byte* input)
                             TRANSOM_VECTOR_LAMBDA { return elements.load(d, input); };
    const auto add_taps = [&](auto count, const std::byte* input, uint32_t inside,
                              const auto& load) TRANSOM_VECTOR_LAMBDA {
      constexpr int kTaps = decltype(count)::value;
      V filter[kTaps];
      TRANSOM_UNROLL for (V& weight : filter) {
        weight = hn::LoadU(d, weights);
        weights += tap_stride;
        keep_pointer(weights);
      }
      // The compiler would otherwise test each bit beforehand, and keep the results on the stack.
      if (kBorder) asm volatile("" : "+r"(inside));
      TRANSOM_UNROLL for (int column = 0; column < (kPixels - 1) * kStride + kTaps; ++column) {
        if (!kBorder || (inside >> column & 1) != 0) {
          const V value = kept_in_register(load(input));
          TRANSOM_UNROLL for (int i = 0; i < kPixels; ++i) {
            const int tap = column - i * kStride;
            if (tap >= 0 && tap < kTaps) sums[i] = hn::MulAdd(value, filter[tap], sums[i]);
          }
        }
        input += r.column_stride;
        keep_pointer(input);
      }
    };

    const auto add_row = [&](const std::byte* input) TRANSOM_VECTOR_LAMBDA {
      if constexpr (kGroup != Group::lane) {
        for (int member = 0; member < p.group_channels; ++member) {
          add_taps(std::integral_constant<int, kWidth>(), input, inside_at_start,
                   group_loader<kGroup>(d, channel, p.group_channels, member));
        }
        return;
      } else if constexpr (kWidth != kAnyWidth) {
        add_taps(std::integral_constant<int, kWidth>(), input, inside_at_start, plainly);
        return;
      }
      int64_t tap = 0;
      if constexpr (kWidth == kAnyWidth && kStride != kAnyStride) {
        for (; tap + kTapsAtOnce <= p.width.kernel; tap += kTapsAtOnce) {
          add_taps(std::integral_constant<int, kTapsAtOnce>(), input + tap * r.column_stride,
                   inside_from(first_column + tap), plainly);
        }
      }
      for (; tap < p.width.kernel; ++tap, weights += tap_stride) {
        const V weight = hn::LoadU(d, weights);
        TRANSOM_UNROLL for (int i = 0; i < kPixels; ++i) {
          const int64_t column =
              i * p.width.stride + (kStride == kAnyStride ? tap * p.width.dilation : tap);
          if (kBorder && (first_column + column < 0 || first_column + column >= r.input_columns))
            continue;
          sums[i] = hn::MulAdd(plainly(input + column * r.column_stride), weight, sums[i]);
        }
      }
    };

    const std::byte* input = r.input + first_column * r.column_stride + channel * Elements::kBytes;
    for (int64_t planes = r.filter_planes;; input += row.input_skip, weights += row.weight_skip) {
      for (int64_t left = r.filter_rows; left > 0; --left, input += row_stride) add_row(input);
      if (HWY_LIKELY(--planes <= 0)) break;
    }
    const V bias = hn::LoadU(d, p.bias + channel);
    TRANSOM_UNROLL for (V& sum : sums) sum = hn::Add(sum, bias);
    if (p.bounds != nullptr) {
      TRANSOM_UNROLL for (V& sum : sums) sum = clamp(d, sum, p.bounds->min, p.bounds->max);
    }
    std::byte* output = r.output + first * r.output_stride + channel * Elements::kBytes;
    TRANSOM_UNROLL for (int i = 0; i < kPixels; ++i, output += r.output_stride) {
      if (kBorder && i >= pixels) break;
      elements.store(d, sums[i], channel, output);
    }
  };
  if constexpr (Elements::kBytes == sizeof(float)) {
    for_each_vector(p.output.channels, sum_vector);
  } else {
    for_each_whole_vector(p.output.channels, sum_vector);
  }
}

template <int kWidth, int kStride, Group kGroup = Group::lane,
          class Elements = FloatElements<float>>
void depthwise_rows(const DepthwiseProduct& p) {
  // Outputs that lie a dilation apart share their inputs as neighbours do without one.
  const int64_t phases = kStride == 1 ? p.width.dilation : 1;
  const int64_t span = (kPixels - 1) * p.width.stride + (p.width.extent() - 1) / phases + 1;
  const int64_t weight_row = p.group_channels * p.width.kernel * p.tap_stride;
  for (int64_t phase = 0; phase < std::min(phases, p.output.columns); ++phase) {
    const int64_t position = p.width.position(phase, 0);
    const int64_t first_column = floor_div(position, phases);
    const int64_t input_phase = position - first_column * phases;
    Row row{.input_columns = ceil_div(std::max<int64_t>(p.input.columns - input_phase, 0), phases),
            .column_stride = p.input.column_stride * phases,
            .first_column = first_column,
            .output_columns = ceil_div(p.output.columns - phase, phases),
            .output_stride = p.output.column_stride * phases};
    for (int64_t image = 0; image < p.output.images; ++image) {
      const Window planes = taps_within(p.depth, image, 0, p.input.images);
      const int64_t first_plane = first_tap_of(p.depth, image, planes);
      row.filter_planes = planes.count;
      for (int64_t y = 0; y < p.output.rows; ++y) {
        const Window rows = taps_within(p.height, y, 0, p.input.rows);
        const int64_t first_row = first_plane * p.height.kernel + first_tap_of(p.height, y, rows);
        row.input = p.input.at(planes.first, rows.first, input_phase);
        row.weights = p.weights + first_row * weight_row;
        row.filter_rows = planes.count > 0 ? rows.count : 0;
        row.input_skip =
            planes.step * p.input.image_stride - rows.count * rows.step * p.input.row_stride;
        row.weight_skip = (p.height.kernel - rows.count) * weight_row;
        row.output = p.output.at(image, y, phase);
        for (int64_t x = 0; x < row.output_columns; x += kPixels) {
          const int64_t column = first_column + x * p.width.stride;
          if (column >= 0 && column + span <= row.input_columns &&
              x + kPixels <= row.output_columns) {
            depthwise_tile<Elements, kWidth, kStride, kGroup, false>(p, row, x);
          } else {
            depthwise_tile<Elements, kWidth, kStride, kGroup, true>(p, row, x);
          }
        }
      }
    }
  }
}

template <class Elements>
void narrow_rows(const DepthwiseProduct& p) {
  const bool is_strided = p.width.stride > 1;
  if (p.width.kernel == 3) {
    return is_strided ? depthwise_rows<3, 2, Group::lane, Elements>(p)
                      : depthwise_rows<3, 1, Group::lane, Elements>(p);
  }
  is_strided ? depthwise_rows<kAnyWidth, 2, Group::lane, Elements>(p)
             : depthwise_rows<kAnyWidth, 1, Group::lane, Elements>(p);
}

}  // namespace

void multiply_depthwise(const DepthwiseProduct& p) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if (p.dtype == DType::uint8) return narrow_rows<CodeElements>(p);
  if (p.dtype == DType::float16) return narrow_rows<FloatElements<Float16>>(p);
  if (p.dtype == DType::bfloat16) return narrow_rows<FloatElements<BFloat16>>(p);
#endif
  const int64_t width = p.width.kernel;
  if (p.group_channels > 1) {
    const bool is_strided = p.width.stride > 1;
    if (p.group_channels < kLanes)
      return is_strided ? depthwise_rows<3, 2, Group::part>(p)
                        : depthwise_rows<3, 1, Group::part>(p);
    return is_strided ? depthwise_rows<3, 2, Group::vector>(p)
                      : depthwise_rows<3, 1, Group::vector>(p);
  }
  // A phase of less than half a tile would leave most of it idle.
  if (p.width.stride == 1 &&
      (p.width.dilation == 1 || 2 * p.output.columns > kPixels * p.width.dilation)) {
    if (width == 3) return depthwise_rows<3, 1>(p);
    if (width == 5) return depthwise_rows<5, 1>(p);
    if (width == 7) return depthwise_rows<7, 1>(p);
    return depthwise_rows<kAnyWidth, 1>(p);
  }
  if (p.width.stride == 2 && p.width.dilation == 1) {
    if (width == 3) return depthwise_rows<3, 2>(p);
    if (width == 5) return depthwise_rows<5, 2>(p);
    return depthwise_rows<kAnyWidth, 2>(p);
  }
  depthwise_rows<kAnyWidth, kAnyStride>(p);
}

}  // namespace transom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
transom::cpu::DepthwiseKernel transom::cpu::depthwise_kernel(int64_t target) {
  return TRANSOM_FOR_TARGET(target, multiply_depthwise);
}
#endif
