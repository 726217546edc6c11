#include "kernels/cpu/simd/passes.hpp"

#include <bit>
#include <utility>

#include "kernels/cpu/simd/targets.hpp"
#include "tensor/loop_nest.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/passes.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/layers/runs-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace transom::cpu::HWY_NAMESPACE {
namespace {

using CopyNest = LoopNest<2>;
constexpr size_t kTo = 0;
constexpr size_t kFrom = 1;

/// Calls `body(offsets)` for each step of the loops from `kFirstLoop` outwards.
template <int kFirstLoop, size_t kViews, class Body>
HWY_INLINE void for_each_step(const LoopNest<kViews>& nest, const Body& body) {
  const auto inner = nest.loops[1];
  for (int64_t outer = 0; outer < nest.loops[3].size; ++outer) {
    for (int64_t middle = 0; middle < nest.loops[2].size; ++middle) {
      auto offsets = nest.offsets(outer, middle);
      for (int64_t i = kFirstLoop == 1 ? inner.size : 1; i > 0; --i) {
        body(offsets);
        TRANSOM_UNROLL for (size_t view = 0; view < kViews; ++view) {
          offsets[view] += inner.strides[view];
        }
      }
    }
  }
}

/// Calls `body(tag, offsets)` on vectors if every view is dense along the innermost loop, else on
/// single elements. No element is visited twice.
template <size_t kViews, class Body>
HWY_INLINE void for_each_element(const LoopNest<kViews>& nest, const Body& body) {
  const auto inner = nest.loops[0];
  const bool dense = nest.innermost_is_dense();
  for_each_step<1>(nest, [&](const auto& start) TRANSOM_VECTOR_LAMBDA {
    const auto visit = [&](auto d, int64_t i, bool unit_strides) TRANSOM_VECTOR_LAMBDA {
      auto offsets = start;
      TRANSOM_UNROLL for (size_t view = 0; view < kViews; ++view) {
        offsets[view] += unit_strides ? i : i * inner.strides[view];
      }
      body(d, offsets);
    };
    if (dense) {
      for_each_vector_once(inner.size,
                           [&](auto d, int64_t i) TRANSOM_VECTOR_LAMBDA { visit(d, i, true); });
    } else {
      for (int64_t i = 0; i < inner.size; ++i) visit(hn::CappedTag<float, 1>(), i, false);
    }
  });
}

#if HWY_TARGET != HWY_SCALAR

constexpr int kQuad = 4;
// Pixels transposed before the next planes get their turn: their lines fit the first-level cache.
constexpr int64_t kStretch = 128;

/// Four floats from each of `from`, `from + stride`, ... in the 128-bit blocks of one vector.
template <class D>
HWY_INLINE hn::Vec<D> load_quads(D d, const float* from, int64_t stride) {
  if constexpr (hn::MaxLanes(D()) == kQuad) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, hn::LoadU(half, from + stride), hn::LoadU(half, from));
  }
}

/// Transposes a vector's worth of source rows, four floats of each, into four destination rows.
template <class D>
HWY_INLINE void transpose_strip(D d, const float* from, int64_t from_stride, float* to,
                                int64_t to_stride) {
  const hn::Repartition<uint64_t, D> pairs;
  hn::Vec<D> rows[kQuad];
  TRANSOM_UNROLL for (int i = 0; i < kQuad; ++i) {
    rows[i] = load_quads(d, from + i * from_stride, kQuad * from_stride);
  }
  const auto store_two = [&](auto top, auto bottom, float* first) TRANSOM_VECTOR_LAMBDA {
    const auto a = hn::BitCast(pairs, top);
    const auto b = hn::BitCast(pairs, bottom);
    hn::StoreU(hn::BitCast(d, hn::InterleaveLower(pairs, a, b)), d, first);
    hn::StoreU(hn::BitCast(d, hn::InterleaveUpper(pairs, a, b)), d, first + to_stride);
  };
  store_two(hn::InterleaveLower(d, rows[0], rows[1]), hn::InterleaveLower(d, rows[2], rows[3]), to);
  store_two(hn::InterleaveUpper(d, rows[0], rows[1]), hn::InterleaveUpper(d, rows[2], rows[3]),
            to + 2 * to_stride);
}

/// For a nest whose loop 0 is dense in the destination and whose loop 1 is dense in the source.
template <class D>
void transpose(D d, const CopyNest& nest, const float* source, float* destination) {
  constexpr int64_t kStrip = hn::MaxLanes(D());
  const int64_t rows = nest.loops[0].size;
  const int64_t columns = nest.loops[1].size;
  const int64_t from_stride = nest.loops[0].strides[kFrom];
  const int64_t to_stride = nest.loops[1].strides[kTo];
  for_each_step<2>(nest, [&](const CopyNest::Offsets& at) TRANSOM_VECTOR_LAMBDA {
    const auto strip = [&](int64_t row, int64_t column) TRANSOM_VECTOR_LAMBDA {
      row = std::min(row, rows - kStrip);
      column = std::min(column, columns - kQuad);
      transpose_strip(d, source + at[kFrom] + row * from_stride + column, from_stride,
                      destination + at[kTo] + column * to_stride + row, to_stride);
    };
    // The side with the wider stride is the caller's planes. Walking a line's worth of them at a
    // time reads or writes them in order, and uses the other side's cache lines whole.
    if (std::abs(from_stride) >= std::abs(to_stride)) {
      for (int64_t first = 0; first < rows; first += kLineFloats) {
        const int64_t end = std::min(first + kLineFloats, rows);
        for (int64_t start = 0; start < columns; start += kStretch) {
          for (int64_t row = first; row < end; row += kStrip) {
            for (int64_t column = start; column < std::min(start + kStretch, columns);
                 column += kQuad)
              strip(row, column);
          }
        }
      }
    } else {
      for (int64_t first = 0; first < columns; first += kLineFloats) {
        const int64_t end = std::min(first + kLineFloats, columns);
        for (int64_t start = 0; start < rows; start += kStretch) {
          for (int64_t column = first; column < end; column += kQuad) {
            for (int64_t row = start; row < std::min(start + kStretch, rows); row += kStrip)
              strip(row, column);
          }
        }
      }
    }
  });
}

bool try_transpose(CopyNest nest, const float* source, float* destination) {
  if (nest.loops[0].strides[kTo] != 1 || nest.loops[0].size < kQuad) return false;
  for (size_t i = 1; i < nest.loops.size(); ++i) {
    if (nest.loops[i].strides[kFrom] != 1 || nest.loops[i].size < kQuad) continue;
    std::swap(nest.loops[1], nest.loops[i]);
    if (nest.loops[0].size >= 2 * kQuad) {
      transpose(hn::CappedTag<float, 2 * kQuad>(), nest, source, destination);
    } else {
      transpose(hn::CappedTag<float, kQuad>(), nest, source, destination);
    }
    return true;
  }
  return false;
}

#else

bool try_transpose(const CopyNest& /*nest*/, const float* /*source*/, float* /*destination*/) {
  return false;
}

#endif

/// Copies dense runs of at least one vector of `d`; `kFill` repeats one value along each.
template <bool kFill, class D>
void copy_runs(D d, const CopyNest& nest, const float* source, float* destination) {
  const int64_t last = nest.loops[0].size - static_cast<int64_t>(hn::Lanes(d));
  for_each_step<1>(nest, [&](const CopyNest::Offsets& at) TRANSOM_VECTOR_LAMBDA {
    const float* from = source + at[kFrom];
    float* to = destination + at[kTo];
    const auto move = [&](int64_t i) TRANSOM_VECTOR_LAMBDA {
      hn::StoreU(kFill ? hn::Set(d, *from) : hn::LoadU(d, from + i), d, to + i);
    };
    for (int64_t i = 0; i < last; i += hn::Lanes(d)) move(i);
    move(last);
  });
}

template <bool kFill>
bool try_runs(const CopyNest& nest, const float* source, float* destination) {
  const CopyNest::Loop& run = nest.loops[0];
  if (run.strides != CopyNest::Offsets{1, kFill ? 0 : 1} || run.size < 4) return false;
  if (run.size >= kLanes) {
    copy_runs<kFill>(Floats(), nest, source, destination);
  } else {
    copy_runs<kFill>(hn::CappedTag<float, 4>(), nest, source, destination);
  }
  return true;
}

/// Weaves `kPlanes` dense runs together: the colours of a picture, or the groups of a channel
/// shuffle.
template <int kPlanes>
bool try_interleave(const CopyNest& nest, const float* source, float* destination) {
  const CopyNest::Loop& planes = nest.loops[0];
  const CopyNest::Loop& run = nest.loops[1];
  if (planes.size != kPlanes || planes.strides[kTo] != 1 ||
      run.strides != CopyNest::Offsets{kPlanes, 1} || run.size < kLanes)
    return false;
  const int64_t stride = planes.strides[kFrom];
  const int64_t last = run.size - kLanes;
  for_each_step<2>(nest, [&](const CopyNest::Offsets& at) TRANSOM_VECTOR_LAMBDA {
    const Floats d;
    for (int64_t i = 0; i < last + kLanes; i += kLanes) {
      const float* from = source + at[kFrom] + std::min(i, last);
      float* to = destination + at[kTo] + kPlanes * std::min(i, last);
      if constexpr (kPlanes == 2) {
        hn::StoreInterleaved2(hn::LoadU(d, from), hn::LoadU(d, from + stride), d, to);
      } else {
        hn::StoreInterleaved3(hn::LoadU(d, from), hn::LoadU(d, from + stride),
                              hn::LoadU(d, from + 2 * stride), d, to);
      }
    }
  });
  return true;
}

void copy(const ImageView<const float>& source, const ImageView<float>& destination) {
  CopyNest nest(destination, source);
  const float* from = source.data;
  float* to = destination.data;
  if (try_runs<false>(nest, from, to) || try_runs<true>(nest, from, to) ||
      try_transpose(nest, from, to) || try_interleave<2>(nest, from, to) ||
      try_interleave<3>(nest, from, to)) {
    return;
  }
  // Element by element, along the loop that steps least on both sides; but not along a short one,
  // such as the three channels of a picture.
  const auto price = [](const CopyNest::Loop& loop) {
    constexpr int64_t kShort = 8;
    return std::pair(-std::min(loop.size, kShort),
                     std::abs(loop.strides[kTo]) + std::abs(loop.strides[kFrom]));
  };
  std::swap(nest.loops[0],
            *std::min_element(nest.loops.begin(), nest.loops.end(),
                              [&](const auto& a, const auto& b) { return price(a) < price(b); }));
  const CopyNest::Loop run = nest.loops[0];
  for_each_step<1>(nest, [&](const CopyNest::Offsets& at) TRANSOM_VECTOR_LAMBDA {
    const float* run_from = from + at[kFrom];
    float* run_to = to + at[kTo];
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < run.size; ++i) {
      run_to[i * run.strides[kTo]] = run_from[i * run.strides[kFrom]];
    }
  });
}

void add_and_clamp(const ImageView<const float>& source, const ImageView<const float>& residual,
                   float min, float max, const ImageView<float>& destination) {
  const float* from = source.data;
  const float* addend = residual.data;
  float* to = destination.data;
  for_each_element(LoopNest<3>(destination, source, addend != nullptr ? residual : source),
                   [=](auto d, const LoopNest<3>::Offsets& at) TRANSOM_VECTOR_LAMBDA {
                     auto value = hn::LoadU(d, from + at[1]);
                     if (addend != nullptr) value = hn::Add(value, hn::LoadU(d, addend + at[2]));
                     hn::StoreU(clamp(d, value, min, max), d, to + at[0]);
                   });
}

void pool_and_clamp(const ImageView<const float>& source, float min, float max,
                    const ImageView<float>& destination) {
  ImageView<const float> corners = source;
  corners.row_stride *= 2;
  corners.column_stride *= 2;
  const float* from = source.data;
  const int64_t right = source.column_stride;
  const int64_t down = source.row_stride;
  float* to = destination.data;
  for_each_element(LoopNest<2>(destination, corners),
                   [=](auto d, const LoopNest<2>::Offsets& at) TRANSOM_VECTOR_LAMBDA {
                     const float* corner = from + at[1];
                     auto best = hn::LoadU(d, corner);
                     best = max_keeping_first(d, best, hn::LoadU(d, corner + right));
                     best = max_keeping_first(d, best, hn::LoadU(d, corner + down));
                     best = max_keeping_first(d, best, hn::LoadU(d, corner + down + right));
                     hn::StoreU(clamp(d, best, min, max), d, to + at[0]);
                   });
}

void add_scaled(const ImageView<const float>& source, float factor,
                const ImageView<float>& destination) {
  const float* from = source.data;
  float* to = destination.data;
  for_each_element(LoopNest<2>(destination, source),
                   [=](auto d, const LoopNest<2>::Offsets& at) TRANSOM_VECTOR_LAMBDA {
                     const auto scaled = hn::Mul(hn::LoadU(d, from + at[1]), hn::Set(d, factor));
                     hn::StoreU(hn::Add(hn::LoadU(d, to + at[0]), scaled), d, to + at[0]);
                   });
}

void add_channel_products(const ImageView<const float>& a, const ImageView<const float>& b,
                          float* sums) {
  for_each_part(b.channels, [&](auto part) TRANSOM_VECTOR_LAMBDA {
    Vector total = part.load(sums);
    for (int64_t image = 0; image < b.images; ++image) {
      // A sum for each row: the core overlaps their chains of multiply-adds.
      for (int64_t row = 0; row < b.rows; ++row) {
        const float* from_a = a.at(image, row, 0);
        const float* from_b = b.at(image, row, 0);
        Vector sum = hn::Zero(Floats());
        for (int64_t i = 0; i < b.columns; ++i) {
          sum = hn::MulAdd(part.load(from_a + i * a.column_stride),
                           part.load(from_b + i * b.column_stride), sum);
        }
        total = hn::Add(total, sum);
      }
    }
    part.store(total, sums);
  });
}

/// Magnitudes are compared as integers, among which a NaN is the largest.
float peak(const ImageView<const float>& source) {
  const hn::RebindToSigned<Floats> bits;
  auto vector_peak = hn::Zero(bits);
  int32_t single_peak = 0;
  for_each_element(
      LoopNest<1>(source), [&](auto d, const LoopNest<1>::Offsets& at) TRANSOM_VECTOR_LAMBDA {
        const auto magnitude = hn::Abs(hn::LoadU(d, source.data + at[0]));
        if constexpr (std::is_same_v<decltype(d), Floats>) {
          vector_peak = hn::Max(vector_peak, hn::BitCast(bits, magnitude));
        } else {
          single_peak = std::max(single_peak, std::bit_cast<int32_t>(hn::GetLane(magnitude)));
        }
      });
  return std::bit_cast<float>(
      std::max(single_peak, hn::GetLane(hn::MaxOfLanes(bits, vector_peak))));
}

}  // namespace

PassKernels compiled_pass_kernels() {
  return {&copy, &add_and_clamp, &pool_and_clamp, &add_scaled, &add_channel_products, &peak};
}

}  // namespace transom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
transom::cpu::PassKernels transom::cpu::pass_kernels(int64_t target) {
  return TRANSOM_FOR_TARGET(target, compiled_pass_kernels)();
}
#endif
