#pragma once

#include <nanobind/nanobind.h>

// The extension is private. The modules of the package give it names, defaults and documentation,
// and pass every argument by position.

namespace transom::python {

namespace nb = nanobind;

void bind_operators(nb::module_& module);
void bind_gradients(nb::module_& module);
void bind_networks(nb::module_& module);
void bind_pixels(nb::module_& module);
void bind_command(nb::module_& module);
void bind_training(nb::module_& module);

/// From now on, runs tasks on PyTorch's workers if the process has loaded PyTorch.
void share_pytorch_workers();

/// Binds a function whose arguments may all be None.
template <class Result, class... Args>
void define(nb::module_& module, const char* name, Result (*function)(Args...)) {
  module.def(name, function, (static_cast<void>(sizeof(Args)), nb::arg().none())...);
}

}  // namespace transom::python
