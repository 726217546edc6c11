#include "transom/tensor.hpp"

#include <cmath>
#include <optional>

#include "runtime/integer_math.hpp"
#include "runtime/parallel.hpp"
#include "runtime/random.hpp"
#include "tensor/memory.hpp"
#include "tensor/strides.hpp"

namespace transom {
namespace {

/// `wanted` with its -1, if any, replaced by the size that keeps the number of elements.
Shape infer_size(const Shape& current, const Shape& wanted) {
  Shape shape = wanted;
  std::optional<int> free_axis;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != -1) continue;
    if (free_axis) fail("reshape: only one size may be -1, but got {}", to_string(wanted));
    free_axis = axis;
    shape[axis] = 1;
  }
  if (free_axis) {
    if (shape.elements() == 0) {
      fail("reshape: the -1 in {} could be any size, as another size is 0", to_string(wanted));
    }
    shape[*free_axis] = current.elements() / shape.elements();
  }
  if (shape.elements() != current.elements()) {
    fail("reshape: the {} elements of {} do not fill the shape {}", current.elements(),
         to_string(current), to_string(wanted));
  }
  return shape;
}

}  // namespace

// Each run of old axes that is evenly spaced in memory must be cut exactly by new axes.
std::optional<Strides> view_strides(const Shape& from, const Strides& from_strides,
                                    const Shape& shape) {
  Strides strides = shape;
  int old_axis = from.rank() - 1;
  int64_t step = 1;
  int64_t left_in_run = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    while (left_in_run % shape[axis] != 0) {
      const int64_t size = from[old_axis];
      const int64_t stride = from_strides[old_axis--];
      if (left_in_run == 1) step = stride;
      if (size != 1 && stride != step * left_in_run) return std::nullopt;
      left_in_run *= size;
    }
    strides[axis] = step;
    step *= shape[axis];
    left_in_run /= shape[axis];
  }
  return strides;
}

Tensor Tensor::wrap(void* data, DType dtype, const Shape& shape, const Strides& strides,
                    Device device, std::shared_ptr<void> owner) {
  if (strides.rank() != shape.rank()) {
    fail("a tensor of shape {} needs {} strides, but got {}", to_string(shape), shape.rank(),
         strides.rank());
  }
  if (shape.elements() > 0 && data == nullptr) {
    fail("a tensor of shape {} needs memory, but the pointer is null", to_string(shape));
  }
  if (reinterpret_cast<uintptr_t>(data) % size_of(dtype) != 0) {
    fail("{} elements must be aligned to {} bytes", name_of(dtype), size_of(dtype));
  }
  Tensor tensor;
  tensor.owner_ = std::move(owner);
  tensor.data_ = data;
  tensor.shape_ = shape;
  tensor.strides_ = strides;
  tensor.device_ = device;
  tensor.dtype_ = dtype;
  tensor.defined_ = true;
  return tensor;
}

Tensor Tensor::empty(const Shape& shape, DType dtype, Device device) {
  std::shared_ptr<void> memory = allocate(shape, dtype, device);
  void* data = memory.get();
  return wrap(data, dtype, shape, contiguous_strides(shape), device, std::move(memory));
}

Tensor Tensor::zeros(const Shape& shape, DType dtype) {
  return full(shape, 0, dtype);
}

Tensor Tensor::full(const Shape& shape, double value, DType dtype) {
  Strides repeat;
  while (repeat.rank() < shape.rank()) repeat.push_back(0);
  Tensor tensor = empty(shape, dtype);
  tensor.copy_from(borrow(&value, shape, repeat));
  return tensor;
}

Tensor Tensor::random(const Shape& shape, uint64_t seed, double low, double high, DType dtype) {
  Tensor tensor = empty(shape, dtype);
  const Tensor flat = tensor.reshape({tensor.elements()});
  constexpr double kCyclesPerValue = 6;
  parallel_ranges(flat.elements(), kCyclesPerValue, [&](int64_t begin, int64_t end) {
    constexpr int64_t kChunk = 1024;  // Drawn as float64 on the stack, then converted.
    double values[kChunk];
    for (int64_t first = begin; first < end; first += kChunk) {
      const int64_t count = std::min(kChunk, end - first);
      for (int64_t i = 0; i < count; ++i) {
        const double value = low + (high - low) * random_unit(seed, first + i);
        values[i] = is_floating(dtype) ? value : std::floor(value);
      }
      flat.slice(0, first, first + count).copy_from(borrow(values, {count}));
    }
  });
  return tensor;
}

bool Tensor::is_contiguous() const {
  int64_t expected = 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (shape_[axis] != 1 && strides_[axis] != expected) return elements() == 0;
    expected *= shape_[axis];
  }
  return true;
}

void Tensor::check_access(DType dtype, bool writing) const {
  if (!defined_) fail("the tensor is undefined");
  if (!device_.is_cpu()) {
    fail("the tensor is on {}: copy it with to(Device::cpu()) first", to_string(device_));
  }
  if (dtype != dtype_) {
    fail<TypeError>("the tensor holds {}, not {}", name_of(dtype_), name_of(dtype));
  }
  if (writing && read_only_) fail("the tensor borrows const memory, so it cannot be written");
}

int64_t Tensor::offset_of(const Shape& index) const {
  bool inside = index.rank() == rank();
  int64_t offset = 0;
  for (int axis = 0; inside && axis < rank(); ++axis) {
    inside = index[axis] >= 0 && index[axis] < shape_[axis];
    if (inside) offset += index[axis] * strides_[axis];
  }
  if (!inside) fail("at: {} is no index into the shape {}", to_string(index), to_string(shape_));
  return offset;
}

Tensor Tensor::reshape(const Shape& shape) const {
  if (!defined_) fail("reshape: the tensor is undefined");
  const Shape inferred = infer_size(shape_, shape);
  const std::optional<Strides> strides =
      is_contiguous() ? contiguous_strides(inferred) : view_strides(shape_, strides_, inferred);
  if (!strides) return clone().reshape(inferred);
  Tensor view = *this;
  view.shape_ = inferred;
  view.strides_ = *strides;
  return view;
}

Tensor Tensor::permute(const Shape& axes) const {
  Tensor view = *this;
  unsigned seen = 0;
  for (int i = 0; i < axes.rank() && axes[i] >= 0 && axes[i] < rank(); ++i) {
    seen |= 1U << axes[i];
    view.shape_[i] = shape_[static_cast<int>(axes[i])];
    view.strides_[i] = strides_[static_cast<int>(axes[i])];
  }
  if (axes.rank() != rank() || seen != (1U << rank()) - 1) {
    fail("permute: name each of the {} axes of {} once, counting from 0", rank(),
         to_string(shape_));
  }
  return view;
}

Tensor Tensor::slice(int axis, int64_t begin, int64_t end, int64_t step) const {
  if (axis < 0 || axis >= rank() || begin < 0 || end < begin || end > shape_[axis] || step < 1) {
    fail("slice: {}:{}:{} on axis {} is no range inside the shape {}", begin, end, step, axis,
         to_string(shape_));
  }
  Tensor view = *this;
  view.shape_[axis] = ceil_div(end - begin, step);
  if (view.shape_[axis] > 1) view.strides_[axis] *= step;
  if (view.elements() > 0) {
    view.data_ = static_cast<std::byte*>(data_) + begin * strides_[axis] * size_of(dtype_);
  }
  return view;
}

Tensor Tensor::contiguous() const {
  return is_contiguous() ? *this : clone();
}

Tensor Tensor::clone() const {
  Tensor copy = empty(shape_, dtype_, device_);
  copy.copy_from(*this);
  return copy;
}

}  // namespace transom
