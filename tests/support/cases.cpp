#include "support/cases.hpp"

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <cstring>

#include "geometry/layout.hpp"
#include "runtime/integer_math.hpp"
#include "runtime/poison.hpp"
#include "transom/size_rules.hpp"

namespace transom::test {
namespace {

Tensor fenced_block(const Shape& shape, DType dtype, bool at_end) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t bytes = shape.elements() * size_of(dtype);
  const int64_t usable = round_up(bytes, page);
  auto* mapping = static_cast<std::byte*>(
      mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(mapping + page, usable, PROT_READ | PROT_WRITE);
  // AddressSanitizer watches the rest of the pages, on the side that has no fence.
  poison(mapping + page + (at_end ? 0 : bytes), usable - bytes);
  return Tensor::wrap(mapping + page + (at_end ? usable - bytes : 0), dtype, shape,
                      contiguous_strides(shape), {}, {mapping, [=](void* start) {
                                                        unpoison(start, usable + 2 * page);
                                                        munmap(start, usable + 2 * page);
                                                      }});
}

}  // namespace

int case_count(int usual) {
  const char* factor = std::getenv("TRANSOM_TEST_CASES");
  return factor == nullptr ? usual : static_cast<int>(std::ceil(usual * std::stod(factor)));
}

Axis fitted(Axis axis, bool ceil_mode) {
  axis.input = std::max(axis.input, axis.extent() - axis.pad_before - axis.pad_after);
  axis.output = output_size(axis, ceil_mode);
  return axis;
}

Axis random_axis(Dice& dice, int64_t most_input, int64_t most_kernel, bool ceil_mode) {
  return fitted({.input = dice.between(1, most_input),
                 .kernel = dice.between(1, most_kernel),
                 .stride = dice.one_of({1, 1, 1, 2, 2, 3, 5}),
                 .dilation = dice.one_of({1, 1, 1, 1, 2, 3, 6}),
                 .pad_before = dice.one_of({0, 0, 1, 2, 4}),
                 .pad_after = dice.one_of({0, 0, 1, 2, 4})},
                ceil_mode);
}

Convolution square_layer(int64_t batch, int64_t size, int64_t inputs, int64_t outputs,
                         int64_t kernel, int64_t stride, int64_t dilation) {
  const int64_t pad = (kernel - 1) * dilation / 2;
  const Axis axis = fitted({size, kernel, stride, dilation, pad, pad});
  return {.geometry = {batch, inputs, outputs, 1, axis, axis}, .layout = Layout::nhwc};
}

Convolution with_axes(Convolution layer, int spatial_axes) {
  Axes axes;
  for (int i = 0; i < spatial_axes; ++i) axes.push_back(layer.geometry.width);
  set_axes(layer.geometry, axes);
  return layer;
}

Memory random_memory(Dice& dice) {
  return dice.one_of({Memory::nhwc, Memory::nhwc, Memory::nhwc, Memory::nchw, Memory::nchw,
                      Memory::strided, Memory::reversed});
}

Tensor fenced(const Tensor& values, Memory memory, Dice& dice) {
  const Shape& shape = values.shape();
  const auto block = [&](const Shape& size) {
    return fenced_block(size, values.dtype(), dice.one_in(2));
  };
  const int last = shape.rank() - 1;
  Tensor tensor;
  if (memory == Memory::nchw) {
    const int spatial_axes = last - 1;
    const auto reordered = [&](const Shape& of, Layout from, Layout to) {
      return order_axes(name_axes(of, from, spatial_axes), to, spatial_axes);
    };
    Shape axes;
    for (int axis = 0; axis <= last; ++axis) axes.push_back(axis);
    tensor = block(reordered(shape, Layout::nhwc, Layout::nchw))
                 .permute(reordered(axes, Layout::nchw, Layout::nhwc));
  } else if (memory == Memory::strided) {
    const int axis = static_cast<int>(dice.between(1, last));
    const int64_t step = dice.between(1, 2);
    Shape larger = shape;
    larger[axis] = shape[axis] * step + 1;
    tensor = block(larger).slice(axis, 1, larger[axis], step);
  } else {
    tensor = block(shape);
  }
  if (memory == Memory::reversed) {
    const int axis = static_cast<int>(dice.between(0, last));
    Strides strides = tensor.strides();
    strides[axis] = -strides[axis];
    tensor = Tensor::wrap(tensor.slice(axis, shape[axis] - 1, shape[axis]).raw_data(),
                          values.dtype(), shape, strides, {}, std::make_shared<Tensor>(tensor));
  }
  tensor.copy_from(values);
  return tensor;
}

Tensor fenced(const Tensor& values, bool at_end) {
  Tensor tensor = fenced_block(values.shape(), values.dtype(), at_end);
  tensor.copy_from(values);
  return tensor;
}

Tensor small_integers(const Shape& shape, Dice& dice, DType dtype) {
  return Tensor::random(shape, dice.seed(), -4, 5, DType::int8).to(dtype);
}

Tensor bell_curve(const Shape& shape, uint64_t seed) {
  Tensor tensor = Tensor::empty(shape);
  auto* values = tensor.data<float>();
  for (int64_t i = 0, count = shape.elements(); i < count; ++i) {
    const uint64_t bits = random_bits(seed, i);
    const uint64_t sum =
        (bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48);
    values[i] = static_cast<float>((static_cast<double>(sum) / 0x10000 - 2) * 1.7320508);
  }
  return tensor;
}

double largest_of(const Tensor& tensor) {
  double largest = 0;
  for (const double value : tensor.to_vector<double>())
    largest = std::max(largest, std::abs(value));
  return largest;
}

testing::AssertionResult same_bits(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() != expected.shape()) {
    return testing::AssertionFailure() << actual.shape() << " is not " << expected.shape();
  }
  const std::vector<double> got = actual.to_vector<double>();
  const std::vector<double> wanted = expected.to_vector<double>();
  if (std::memcmp(got.data(), wanted.data(), got.size() * sizeof(double)) == 0) {
    return testing::AssertionSuccess();
  }
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::isnan(got[i]) && std::isnan(wanted[i])) continue;
    if (got[i] != wanted[i] || std::signbit(got[i]) != std::signbit(wanted[i])) {
      return testing::AssertionFailure() << fmt::format(
                 "element {} of {} is {}, not {}", i, to_string(actual.shape()), got[i], wanted[i]);
    }
  }
  return testing::AssertionSuccess();
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  const std::vector<double> got = actual.to_vector<double>();
  const std::vector<double> wanted = expected.to_vector<double>();
  double error = 0;
  double largest = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (!std::isfinite(got[i])) return INFINITY;
    error = std::max(error, std::abs(got[i] - wanted[i]));
    largest = std::max(largest, std::abs(wanted[i]));
  }
  return error == 0 ? 0 : error / largest;
}

std::string test_name(std::string instruction_set) {
  std::erase(instruction_set, '-');
  return instruction_set;
}

}  // namespace transom::test
