#include "kernels/cpu/convert.hpp"

#include "runtime/integer_math.hpp"
#include "runtime/parallel.hpp"
#include "tensor/memory.hpp"
#include "tensor/strides.hpp"

namespace transom::cpu {
namespace {

// Floats that change their order as well as their type pass through the first-level cache.
constexpr int64_t kBufferFloats = 4096;

/// Calls `body(buffer, part)` on boxes that fit the buffer, which lies in the order of `like`.
/// `part(view)` crops a view to the box.
template <class T, class Body>
void for_each_box(const ImageView<T>& like, const Body& body) {
  alignas(kCacheLineBytes) float floats[kBufferFloats];
  const bool planar = like.channel_stride != 1;
  // A cache line of channels on the side that has them side by side, or more for few pixels.
  const int64_t line = planar ? 16 : 32;
  const int64_t channels = std::min(
      like.channels, std::max(line, kBufferFloats / (like.rows * like.columns) / line * line));
  const int64_t columns = std::min(like.columns, kBufferFloats / channels);
  const int64_t rows = std::min(like.rows, kBufferFloats / channels / columns);
  for (int64_t image = 0; image < like.images; ++image) {
    for (int64_t c = 0; c < like.channels; c += channels) {
      for (int64_t y = 0; y < like.rows; y += rows) {
        for (int64_t x = 0; x < like.columns; x += columns) {
          const auto part = [&](const auto& view) {
            return crop(view, {image, image + 1}, {y, std::min(y + rows, like.rows)},
                        {x, std::min(x + columns, like.columns)},
                        {c, std::min(c + channels, like.channels)});
          };
          const ImageView<T> box = part(like);
          const int64_t column = planar ? 1 : box.channels;
          body(ImageView<float>{floats, 1, box.rows, box.columns, box.channels, 0,
                                box.columns * column, column, planar ? box.rows * box.columns : 1},
               part);
        }
      }
    }
  }
}

template <class To, class From>
bool lie_alike(const ImageView<To>& to, const ImageView<From>& from) {
  return LoopNest<2>(to, from).innermost_is_dense();
}

/// For a kernel that writes floats.
template <class T, class Kernel>
void to_floats(const Simd& simd, ImageView<const T> from, const ImageView<float>& to,
               const Kernel& kernel) {
  if (lie_alike(to, from)) return for_each_runs(to, from, from, kernel);
  from = crop(from, {0, to.images}, {0, to.rows}, {0, to.columns}, {0, to.channels});
  for_each_box(from, [&](const ImageView<float>& buffer, const auto& part) {
    for_each_runs(buffer, part(from), part(from), kernel);
    simd.passes.copy(buffer, part(to));
  });
}

/// For a kernel that reads floats.
template <class T, class Kernel>
void from_floats(const Simd& simd, const ImageView<const float>& from, const ImageView<T>& to,
                 const Kernel& kernel) {
  if (lie_alike(to, from)) return for_each_runs(to, from, from, kernel);
  for_each_box(to, [&](const ImageView<float>& buffer, const auto& part) {
    simd.passes.copy(part(from), buffer);
    for_each_runs<T, float>(part(to), buffer, buffer, kernel);
  });
}

using Nest = LoopNest<3, Shape::kMaxRank>;

/// Two loops as one row of pixels, with the first as its channels.
template <class T>
ImageView<T> as_pixels(const void* data, const Runs& runs, size_t view) {
  return {static_cast<T*>(const_cast<void*>(data)),
          1,
          1,
          runs.outer.size,
          runs.inner.size,
          0,
          0,
          runs.outer.strides[view],
          runs.inner.strides[view]};
}

}  // namespace

void for_each_runs(const Simd& simd, const Tensor& to, const Tensor& from, const Tensor& operand,
                   const std::function<void(const Runs&)>& kernel) {
  const Nest nest(to.shape(), std::array{to.strides(), from.strides(), operand.strides()});
  const bool reorders = !nest.innermost_is_dense() && to.dtype() != from.dtype() &&
                        std::min(size_of(to.dtype()), size_of(from.dtype())) == 1;
  const auto run = [&](const Runs& runs) {
    if (!reorders) return kernel(runs);
    if (to.dtype() == DType::float32) {
      return to_floats(simd, as_pixels<const uint8_t>(runs.from, runs, 1),
                       as_pixels<float>(runs.to, runs, 0), kernel);
    }
    from_floats(simd, as_pixels<const float>(runs.from, runs, 1),
                as_pixels<uint8_t>(runs.to, runs, 0), kernel);
  };

  // Threads share out the longer of the two innermost loops as well, in pieces of this many values.
  constexpr int64_t kPiece = 16 << 10;
  constexpr double kCyclesPerValue = 0.5;
  const Nest::Loop& inner = nest.loops[0];
  const Nest::Loop& outer = nest.loops[1];
  const bool cuts_inner = inner.size > outer.size;
  const Nest::Loop& cut = cuts_inner ? inner : outer;
  const int64_t pieces = std::min(cut.size, ceil_div(inner.size * outer.size, kPiece));
  const double cycles = kCyclesPerValue * inner.size * outer.size / pieces;
  parallel_ranges(nest.steps_from(2) * pieces, cycles, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const Range own = piece_of(cut.size, cuts_inner ? kCacheLineBytes : 1, pieces, i % pieces);
      if (own.size() == 0) continue;
      const Nest::Offsets at = nest.offsets_from(2, i / pieces);
      const auto start = [&](const Tensor& tensor, size_t view) {
        return static_cast<std::byte*>(tensor.raw_data()) +
               (at[view] + own.begin * cut.strides[view]) * size_of(tensor.dtype());
      };
      run({start(to, 0),
           start(from, 1),
           start(operand, 2),
           {cuts_inner ? own.size() : inner.size, inner.strides},
           {cuts_inner ? outer.size : own.size(), outer.strides}});
    }
  });
}

void widen(const Simd& simd, const Source& from, const ImageView<float>& to) {
  if (from.dtype == DType::float32) return simd.passes.copy(view_as<const float>(from.bytes), to);
  const ConversionKernels& kernels = simd.conversions;
  to_floats(simd, view_as<const uint16_t>(from.bytes), to,
            from.dtype == DType::float16 ? kernels.widen_float16 : kernels.widen_bfloat16);
}

void narrow(const Simd& simd, const ImageView<const float>& from, const Destination& to) {
  if (to.dtype == DType::float32) return simd.passes.copy(from, view_as<float>(to.bytes));
  const ConversionKernels& kernels = simd.conversions;
  from_floats(simd, from, view_as<uint16_t>(to.bytes),
              to.dtype == DType::float16 ? kernels.narrow_to_float16 : kernels.narrow_to_bfloat16);
}

Tensor widened(const Simd& simd, const Tensor& tensor) {
  if (!tensor.defined() || !is_16_bit_float(tensor.dtype())) return tensor;
  const Shape order = memory_order(tensor.shape(), tensor.strides());
  Tensor floats = Tensor::empty(permuted(tensor.shape(), order)).permute(inverse(order));
  const ConversionKernels& kernels = simd.conversions;
  for_each_runs(simd, floats, tensor, tensor,
                tensor.dtype() == DType::float16 ? kernels.widen_float16 : kernels.widen_bfloat16);
  return floats;
}

}  // namespace transom::cpu
