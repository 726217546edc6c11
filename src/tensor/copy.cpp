// Copies and conversions between strided tensors.

#include <array>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "runtime/integer_math.hpp"
#include "runtime/parallel.hpp"
#include "tensor/loop_nest.hpp"
#include "tensor/memory.hpp"
#include "tensor/strides.hpp"
#include "transom/tensor.hpp"

namespace transom {
namespace {

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>) {
    using Limits = std::numeric_limits<To>;
    const auto real = static_cast<double>(value);
    if (std::isnan(real)) return 0;
    if (real >= static_cast<double>(Limits::max())) return Limits::max();
    return real <= static_cast<double>(Limits::min()) ? Limits::min() : static_cast<To>(real);
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number here.
  }
}

struct Run {
  int64_t size = 1;
  int64_t source_stride = 0;
  int64_t destination_stride = 0;
};

template <class To, class From>
void copy_run(const void* source, void* destination, Run run) {
  const auto* from = static_cast<const From*>(source);
  auto* to = static_cast<To*>(destination);
  if constexpr (std::is_same_v<To, From>) {
    if (run.source_stride == 1 && run.destination_stride == 1) {
      std::copy_n(from, run.size, to);
      return;
    }
  }
  int64_t i = 0;
  if constexpr (std::is_same_v<To, float> && std::is_same_v<From, uint8_t>) {
    // A network's pixels. Compilers make vectors of a block of fixed length that nothing aliases.
    std::array<From, 16> block;
    const bool is_dense = run.source_stride == 1 && run.destination_stride == 1;
    for (; is_dense && i + std::ssize(block) <= run.size; i += std::ssize(block)) {
      std::copy_n(from + i, block.size(), block.begin());
      std::copy(block.begin(), block.end(), to + i);
    }
  }
  for (; i < run.size; ++i) {
    to[i * run.destination_stride] = convert<To>(from[i * run.source_stride]);
  }
}

/// A new tensor of the same shape, without gaps, whose axes lie in the same order in memory.
Tensor empty_like(const Tensor& tensor, DType dtype, Device device) {
  const Shape order = memory_order(tensor.shape(), tensor.strides());
  return Tensor::empty(permuted(tensor.shape(), order), dtype, device).permute(inverse(order));
}

void copy_on_cpu(const Tensor& source, const Tensor& destination) {
  const std::array strides{destination.strides(), source.strides()};
  LoopNest<2, Shape::kMaxRank> nest(destination.shape(), strides);
  auto& loops = nest.loops;
  // A transposition takes short runs along its longer side, so that the next runs find the cache
  // lines of this one.
  const auto dense_in_source =
      std::ranges::find_if(loops, [](const auto& loop) { return loop.strides[1] == 1; });
  const bool transposes = dense_in_source != loops.begin() && dense_in_source != loops.end();
  if (transposes) {
    std::rotate(loops.begin() + 1, dense_in_source, dense_in_source + 1);
    if (loops[1].size > loops[0].size) std::swap(loops[0], loops[1]);
  }
  const auto& inner = loops[0];
  const auto& outer = loops[1];
  const int64_t length = std::min<int64_t>(inner.size, transposes ? 256 : 16 << 10);
  const int64_t pieces = ceil_div(inner.size, length);
  const auto copy = visit_dtype(destination.dtype(), [&]<class To>(std::type_identity<To>) {
    return visit_dtype(source.dtype(),
                       []<class From>(std::type_identity<From>) { return &copy_run<To, From>; });
  });
  const auto* from = static_cast<const std::byte*>(source.raw_data());
  auto* to = static_cast<std::byte*>(destination.raw_data());
  const int64_t from_size = size_of(source.dtype());
  const int64_t to_size = size_of(destination.dtype());
  const int64_t runs = nest.steps_from(1) * pieces;
  parallel_ranges(runs, static_cast<double>(length), [&](int64_t begin, int64_t end) {
    for (int64_t run = begin; run < end;) {
      const int64_t first = run / outer.size % pieces * length;
      const auto start = nest.offsets_from(2, run / outer.size / pieces);
      for (int64_t row = run % outer.size; row < outer.size && run < end; ++row, ++run) {
        const auto offset = [&](size_t side) {
          return start[side] + row * outer.strides[side] + first * inner.strides[side];
        };
        copy(from + offset(1) * from_size, to + offset(0) * to_size,
             {std::min(length, inner.size - first), inner.strides[1], inner.strides[0]});
      }
    }
  });
}

}  // namespace

void Tensor::copy_from(const Tensor& source) const {
  if (!defined_ || !source.defined_) fail("copy: the tensor is undefined");
  if (read_only_) fail("copy: the destination borrows const memory, so it cannot be written");
  if (source.shape_ != shape_) {
    fail("copy: the source is {} but the destination is {}", to_string(source.shape_),
         to_string(shape_));
  }
  if (elements() == 0) return;
  if (device_.is_cpu() && source.device_.is_cpu()) {
    copy_on_cpu(source, *this);
  } else if (source.dtype_ == dtype_) {
    cuda::copy(source, *this);
  } else {
    copy_from(source.to(Device::cpu()).to(dtype_));
  }
}

Tensor Tensor::to(DType dtype) const {
  if (dtype == dtype_) return *this;
  Tensor copy = empty_like(*this, dtype, device_);
  copy.copy_from(*this);
  return copy;
}

Tensor Tensor::to(Device device) const {
  if (device == device_ || !defined_) return *this;
  Tensor copy = empty_like(*this, dtype_, device);
  copy.copy_from(*this);
  return copy;
}

}  // namespace transom
