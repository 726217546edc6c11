#include <fmt/format.h>

#include <memory>
#include <tuple>

#include "exchange.hpp"
#include "transom/error.hpp"

namespace transom::python {
namespace {

nb::dlpack::dtype dlpack_type(DType dtype) {
  if (dtype == DType::float16 || dtype == DType::bfloat16) {
    using Code = nb::dlpack::dtype_code;
    return {static_cast<uint8_t>(dtype == DType::float16 ? Code::Float : Code::Bfloat), 16, 1};
  }
  return visit_dtype(dtype, []<class T>(std::type_identity<T>) {
    return nb::dtype<std::conditional_t<std::is_class_v<T>, float, T>>();
  });
}

DType dlpack_dtype(const Source& source, nb::dlpack::dtype type) {
  for (int code = 0; code <= static_cast<int>(DType::int64); ++code) {
    if (dlpack_type(static_cast<DType>(code)) == type) return static_cast<DType>(code);
  }
  source.refuse_type();
}

Device dlpack_device(const Source& source, int type, int index) {
  if (type == nb::device::cpu::value || type == nb::device::cuda_host::value) return Device::cpu();
  if (type == nb::device::cuda::value || type == nb::device::cuda_managed::value) {
    return Device::cuda(index);
  }
  throw Error(
      fmt::format("{}: {} is on a device other than the CPU or a CUDA GPU; move it to one of those",
                  source.op, source.name));
}

/// A copy, made byte by byte, of elements that lie between the addresses of their type.
Tensor realigned(void* data, DType dtype, const Shape& shape, Strides strides, Device device) {
  Shape byte_shape = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) strides[axis] *= size_of(dtype);
  byte_shape.push_back(size_of(dtype));
  strides.push_back(1);
  auto bytes = std::make_shared<Tensor>(
      Tensor::wrap(data, DType::uint8, byte_shape, strides, device).clone());
  return Tensor::wrap(bytes->raw_data(), dtype, shape, contiguous_strides(shape), device, bytes);
}

/// DLPack's DLManagedTensor with what it manages. Its deleter needs no interpreter lock.
struct Exported {
  /// Freeing GPU memory under any stream but its own would wait for the whole GPU.
  ~Exported() {
    if (stream == nullptr) return;
    const CudaStreamScope scope(stream);
    tensor = {};
  }

  nb::dlpack::dltensor view;
  void* context = nullptr;
  void (*deleter)(Exported*) = [](Exported* self) { delete self; };
  Tensor tensor;
  void* stream = CudaStreamScope::current();
};

}  // namespace

Tensor from_dlpack(const Source& source, const nb::dlpack::dltensor& view) {
  const DType dtype = dlpack_dtype(source, view.dtype);
  const Device device = dlpack_device(source, view.device.device_type, view.device.device_id);
  const Shape shape(std::span<const int64_t>(view.shape, view.ndim));
  const Strides strides = view.strides != nullptr
                              ? Strides(std::span<const int64_t>(view.strides, view.ndim))
                              : contiguous_strides(shape);
  if (view.data == nullptr && shape.elements() > 0) {
    throw TypeError(fmt::format("{}: {} has a shape but no memory", source.op, source.name));
  }
  void* data = static_cast<std::byte*>(view.data) + view.byte_offset;
  if (reinterpret_cast<uintptr_t>(data) % size_of(dtype) != 0) {
    return realigned(data, dtype, shape, strides, device);
  }
  return Tensor::wrap(data, dtype, shape, strides, device);
}

Tensor from_capsule(const Source& source, nb::handle capsule) {
  // A versioned capsule has a version, a context, a deleter and flags in front of the tensor.
  constexpr size_t kVersionedHeaderBytes = 16 + 2 * sizeof(void*);
  const bool versioned = PyCapsule_IsValid(capsule.ptr(), "dltensor") == 0;
  const auto* managed = static_cast<const std::byte*>(
      PyCapsule_GetPointer(capsule.ptr(), versioned ? "dltensor_versioned" : "dltensor"));
  if (managed == nullptr) throw nb::python_error();
  if (versioned) managed += kVersionedHeaderBytes;
  return from_dlpack(source, *reinterpret_cast<const nb::dlpack::dltensor*>(managed));
}

nb::object to_capsule(Tensor tensor) {
  auto exported = std::make_unique<Exported>();
  const Tensor& kept = exported->tensor = std::move(tensor);
  const Device device = kept.device();
  exported->view = {
      .data = kept.raw_data(),
      .device = {device.is_cpu() ? nb::device::cpu::value : nb::device::cuda::value, device.index},
      .ndim = kept.rank(),
      .dtype = dlpack_type(kept.dtype()),
      .shape = const_cast<int64_t*>(kept.shape().begin()),
      .strides = const_cast<int64_t*>(kept.strides().begin())};
  nb::object capsule = checked(PyCapsule_New(exported.get(), "dltensor", [](PyObject* self) {
    // A consumer renames the capsule, and then calls the deleter itself.
    if (PyCapsule_IsValid(self, "dltensor") != 0) {
      delete static_cast<Exported*>(PyCapsule_GetPointer(self, "dltensor"));
    }
  }));
  std::ignore = exported.release();  // The capsule owns it now.
  return capsule;
}

}  // namespace transom::python
