// PyTorch's tensors, through the parts of its DLPack support that are written in C: the method
// `__dlpack__` alone takes longer than a whole small call may.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <memory>

#include "bindings.hpp"
#include "exchange.hpp"
#include "transom/error.hpp"

namespace transom::python {
namespace {

/// The start of DLPack's DLPackExchangeAPI, which recent versions of PyTorch offer.
struct ExchangeApi {
  uint32_t major_version;
  uint32_t minor_version;
  void* older_api;
  void* unused_functions[3];
  int (*view_of)(void* tensor, nb::dlpack::dltensor* view);
};

/// What is needed of PyTorch. The references are kept for the life of the process.
struct Torch {
  nb::handle tensor_type, to_dlpack, from_dlpack, is_grad_enabled, forward_ad;
  /// Each says whether a mode is on that concerns every call.
  std::array<nb::handle, 4> modes;
  /// Names of attributes.
  nb::handle requires_grad, is_neg, dual_level;
  const ExchangeApi* exchange;
};

const ExchangeApi* find_exchange_api(nb::handle tensor_type) {
  constexpr const char* kName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(tensor_type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  return api->major_version == 1 && api->view_of != nullptr ? api : nullptr;
}

/// Null until the program itself has imported PyTorch.
const Torch* find_torch() {
  // Guarded by the interpreter lock. A static's own guard could deadlock with that.
  static const Torch* found = nullptr;
  if (found != nullptr) return found;
  if (PyDict_GetItemString(PyImport_GetModuleDict(), "torch.utils.dlpack") == nullptr) return found;
  const auto keep = [](const char* module, const char* name) {
    return nb::getattr(nb::module_::import_(module), name).release();
  };
  const nb::handle tensor_type = keep("torch", "Tensor");
  found = new Torch{
      tensor_type,
      keep("torch.utils.dlpack", "to_dlpack"),
      keep("torch.utils.dlpack", "from_dlpack"),
      keep("torch", "is_grad_enabled"),
      keep("torch.autograd", "forward_ad"),
      {keep("torch._C", "_is_any_autocast_enabled"), keep("torch._C", "_get_tracing_state"),
       keep("torch._C", "_len_torch_dispatch_stack"),
       keep("torch._C", "_are_functorch_transforms_active")},
      PyUnicode_InternFromString("requires_grad"),
      PyUnicode_InternFromString("is_neg"),
      PyUnicode_InternFromString("_current_level"),
      find_exchange_api(tensor_type)};
  share_pytorch_workers();
  return found;
}

bool needs_gradient(const Torch& torch, nb::handle tensor) {
  return nb::getattr(tensor, torch.requires_grad).is(Py_True) &&
         torch.is_grad_enabled().is(Py_True);
}

bool has_tangent(const Torch& torch, nb::handle tensor) {
  // The level is -1 outside forward-mode differentiation, and spares the slow question then.
  PyObject* level =
      PyDict_GetItem(PyModule_GetDict(torch.forward_ad.ptr()), torch.dual_level.ptr());
  if (level != nullptr && PyLong_AsLong(level) < 0) return false;
  return !torch.forward_ad.attr("unpack_dual")(tensor).attr("tangent").is_none();
}

[[noreturn]] void refuse_storage(const Source& source) {
  nb::python_error cause;
  nb::raise_from(cause, PyExc_TypeError, "%s: %s must be a dense tensor with memory of its own",
                 source.op, source.name);
}

/// Some versions of PyTorch export every axis of size 1 with stride 1, which would make any grey
/// image look like channels_last. The channels are the first axis or the second.
Tensor with_true_channel_stride(Tensor images, nb::handle torch_tensor) {
  Strides strides = images.strides();
  for (int axis = 0; axis < std::min(images.rank() - 1, 2); ++axis) {
    if (images.shape()[axis] == 1 && strides[axis] == 1)
      strides[axis] = nb::cast<int64_t>(torch_tensor.attr("stride")(axis));
  }
  if (strides == images.strides()) return images;
  auto owner = std::make_shared<Tensor>(std::move(images));
  return Tensor::wrap(owner->raw_data(), owner->dtype(), owner->shape(), strides, owner->device(),
                      owner);
}

}  // namespace

bool is_torch(nb::handle value) {
  const Torch* torch = find_torch();
  return torch != nullptr &&
         PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(torch->tensor_type.ptr()));
}

bool torch_follows(std::initializer_list<nb::handle> values) {
  const Torch& torch = *find_torch();
  const auto is_on = [](nb::handle mode) {
    return PyObject_IsTrue(checked(PyObject_CallNoArgs(mode.ptr())).ptr()) != 0;
  };
  const auto is_differentiated = [&](nb::handle value) {
    return is_torch(value) && (needs_gradient(torch, value) || has_tangent(torch, value));
  };
  return std::ranges::any_of(torch.modes, is_on) || std::ranges::any_of(values, is_differentiated);
}

void refuse_gradient(const Source& source) {
  const Torch& torch = *find_torch();
  if (needs_gradient(torch, source.value)) {
    throw Error(fmt::format(
        "{}: {} requires a gradient, but Transom's result would have none; call it under "
        "torch.no_grad(), or pass {}.detach()",
        source.op, source.name, source.name));
  }
  if (has_tangent(torch, source.value)) {
    throw Error(fmt::format(
        "{}: {} has a forward-mode gradient, but Transom's result would have none; pass "
        "{}.detach()",
        source.op, source.name, source.name));
  }
}

Tensor from_torch(const Source& source, nb::object& owner) {
  const Torch& torch = *find_torch();
  // A negated view leaves its sign out of the memory, and DLPack cannot express that.
  const bool negated =
      checked(PyObject_CallMethodNoArgs(source.value.ptr(), torch.is_neg.ptr())).is(Py_True);
  owner = negated ? source.value.attr("resolve_neg")() : nb::borrow(source.value);
  if (torch.exchange != nullptr) {
    nb::dlpack::dltensor view;
    if (torch.exchange->view_of(owner.ptr(), &view) != 0) refuse_storage(source);
    return from_dlpack(source, view);
  }
  owner = nb::steal(PyObject_CallOneArg(torch.to_dlpack.ptr(), owner.ptr()));
  if (!owner.is_valid()) refuse_storage(source);
  return with_true_channel_stride(from_capsule(source, owner), source.value);
}

nb::object to_torch(Tensor tensor) {
  return find_torch()->from_dlpack(to_capsule(std::move(tensor)));
}

}  // namespace transom::python
