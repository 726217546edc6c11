#include "ops/checks.hpp"

#include <algorithm>
#include <cstdlib>

#include "runtime/integer_math.hpp"

namespace transom {
namespace {

[[noreturn]] void refuse_dtype(std::string_view op, DType dtype, std::string_view accepted) {
  fail<TypeError>("{}: {} is not supported; convert the tensors to {}", op, name_of(dtype),
                  accepted);
}

void check_place(std::string_view op, std::string_view name, const Tensor& tensor,
                 const Shape& shape, std::string_view owner, Device device) {
  if (tensor.device() != device) {
    fail("{}: {} is on {}, but {} is on {}; move them to one device", op, name,
         to_string(tensor.device()), owner, to_string(device));
  }
  if (tensor.shape() != shape) {
    fail("{}: {} must have the shape {}, but has {}", op, name, to_string(shape),
         to_string(tensor.shape()));
  }
}

struct ByteRange {
  int64_t begin;
  int64_t end;
};

/// The addresses that a tensor spans, leaving out the axes that step by multiples of `period`
/// bytes. A period of 0 leaves out none.
ByteRange span_of(const Tensor& tensor, int64_t period) {
  const auto start = static_cast<int64_t>(reinterpret_cast<intptr_t>(tensor.raw_data()));
  const int64_t element = size_of(tensor.dtype());
  ByteRange range{start, start + element};
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape()[axis] == 1) continue;
    const int64_t step = tensor.strides()[axis] * element;
    if (period != 0 && step % period == 0) continue;
    (step < 0 ? range.begin : range.end) += step * (tensor.shape()[axis] - 1);
  }
  return range;
}

/// Whether two tensors take turns in memory, as different channels of one NHWC buffer do: within
/// some repeating period, each keeps to its own stretch.
bool interleaved(const Tensor& a, const Tensor& b) {
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape()[axis] == 1 || a.strides()[axis] == 0) continue;
    const int64_t period = std::abs(a.strides()[axis]) * size_of(a.dtype());
    const ByteRange first = span_of(a, period);
    const ByteRange second = span_of(b, period);
    const int64_t shift = floor_div(second.begin - first.begin, period) * period;
    if (second.begin - shift >= first.end && second.end - shift <= first.begin + period)
      return true;
  }
  return false;
}

/// Unless each axis steps over everything that the narrower ones span.
bool may_overlap_itself(const Tensor& tensor) {
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape()[axis] == 1) continue;
    const int64_t step = std::abs(tensor.strides()[axis]);
    int64_t narrower_span = 0;
    for (int other = 0; other < tensor.rank(); ++other) {
      const int64_t other_step = std::abs(tensor.strides()[other]);
      if (other != axis && other_step <= step) {
        narrower_span += other_step * (tensor.shape()[other] - 1);
      }
    }
    if (step <= narrower_span) return true;
  }
  return false;
}

}  // namespace

void check_defined(std::string_view op, std::string_view name, const Tensor& tensor) {
  if (!tensor.defined()) fail("{}: {} is required, but the tensor is undefined", op, name);
}

void check_tensor(std::string_view op, std::string_view name, const Tensor& tensor,
                  const Shape& shape, const Expected& expected) {
  check_defined(op, name, tensor);
  if (tensor.dtype() != expected.dtype) {
    fail<TypeError>("{}: {} is {}, but {} is {}; convert them to one type", op, name,
                    name_of(tensor.dtype()), expected.owner, name_of(expected.dtype));
  }
  check_place(op, name, tensor, shape, expected.owner, expected.device);
}

void check_indices(std::string_view op, const Tensor& indices, const Shape& shape, Device device) {
  check_defined(op, "indices", indices);
  if (indices.dtype() != DType::int64) {
    fail<TypeError>("{}: indices must be int64, but is {}", op, name_of(indices.dtype()));
  }
  check_place(op, "indices", indices, shape, "input", device);
}

void check_bias(std::string_view op, const Convolution& convolution, const Tensor& bias,
                const Expected& expected) {
  if (!bias.defined()) return;
  const ConvGeometry& geometry = convolution.geometry;
  const int64_t channels = convolution.transposed ? geometry.in_channels : geometry.out_channels;
  if (bias.rank() != 1 || bias.shape()[0] != channels) {
    fail(
        "{}: bias must be a vector of {} values, one for each output channel, but has the shape {}",
        op, channels, to_string(bias.shape()));
  }
  check_tensor(op, "bias", bias, bias.shape(), expected);
}

void check_writable(std::string_view op, std::string_view name, const Tensor& tensor) {
  if (tensor.read_only()) fail("{}: {} is read-only; give memory that can be written", op, name);
  if (tensor.elements() > 0 && may_overlap_itself(tensor)) {
    fail("{}: elements of {} share memory, as in a broadcast view; give each its own", op, name);
  }
}

bool may_overlap(const Tensor& tensor, const Tensor& other) {
  if (tensor.elements() == 0 || other.elements() == 0) return false;
  const ByteRange a = span_of(tensor, 0);
  const ByteRange b = span_of(other, 0);
  return a.end > b.begin && b.end > a.begin && !interleaved(tensor, other);
}

void check_disjoint(std::string_view op, std::string_view name, const Tensor& tensor,
                    std::string_view other_name, const Tensor& other) {
  if (!may_overlap(tensor, other)) return;
  fail("{}: {} overlaps {} in memory; give it memory of its own", op, name, other_name);
}

void check_on_cpu(std::string_view op, const Tensor& input) {
  if (!input.device().is_cpu()) {
    fail("{}: this operator has no GPU kernel, but the input is on {}; move it to the CPU", op,
         to_string(input.device()));
  }
}

void check_floating(std::string_view op, DType dtype) {
  if (!is_floating(dtype)) refuse_dtype(op, dtype, "float32 or another floating-point type");
}

void check_axes(std::string_view op, int spatial_axes, Device device) {
  if (spatial_axes > 2 && !device.is_cpu())
    fail("{}: 3-D operators run only on the CPU; move the tensors there", op);
}

void check_dtype(std::string_view op, const Convolution& convolution, DType dtype) {
  if (is_floating(dtype) || dtype == DType::int32 || dtype == DType::int64) return;
  if (convolution.transposed || dtype == DType::uint16 || dtype == DType::uint32) {
    refuse_dtype(op, dtype, "a floating-point type, int32 or int64");
  }
}

void check_dtype(std::string_view op, const Pooling& pooling, DType dtype) {
  if (pooling.kind == Pooling::Kind::average && !is_floating(dtype) && dtype != DType::int64) {
    refuse_dtype(op, dtype, "a floating-point type, or to int64 for a truncated average");
  }
}

}  // namespace transom
