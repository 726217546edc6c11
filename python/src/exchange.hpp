#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "transom/tensor.hpp"

// Other libraries' arrays as tensors and back, without copies. A tensor that is read borrows its
// memory from `owner`.

namespace transom::python {

namespace nb = nanobind;

/// An argument while it is converted.
struct Source {
  const char* op;
  const char* name;
  nb::handle value;

  [[noreturn]] void refuse_type() const;
};

/// A function of transom/_arrays.py.
nb::object helper(const char* name);

/// Takes over the result of a call into Python's C API, or throws its error.
inline nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// False for subclasses, which may mean more than their memory says.
bool is_numpy(nb::handle value);
/// Copies only what is unaligned or in the other byte order.
Tensor from_numpy(const Source& source, nb::object& owner);
/// Takes a CPU tensor that owns its memory.
nb::object to_numpy(Tensor tensor);

Tensor from_dlpack(const Source& source, const nb::dlpack::dltensor& view);
/// Leaves the capsule unused, so that it goes on owning the memory.
Tensor from_capsule(const Source& source, nb::handle capsule);
/// The memory will be freed in the order of the stream that is current now.
nb::object to_capsule(Tensor tensor);

/// Never imports PyTorch.
bool is_torch(nb::handle value);
/// Whether PyTorch must see a call on these values: for a gradient, or because autocast, a trace, a
/// dispatch mode or one of torch.func's transforms is on. PyTorch must have been imported.
bool torch_follows(std::initializer_list<nb::handle> values);
/// Throws if autograd is now following the tensor.
void refuse_gradient(const Source& source);
Tensor from_torch(const Source& source, nb::object& owner);
nb::object to_torch(Tensor tensor);

}  // namespace transom::python
