#include <fmt/format.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "arguments.hpp"
#include "bindings.hpp"
#include "transom/error.hpp"
#include "transom/files.hpp"
#include "transom/runtime.hpp"

namespace transom::python {
namespace {

void raise_as(PyObject* type, const Error& error) {
  // A message may quote a file's bytes, which need not be UTF-8.
  const char* message = error.what();
  const nb::object text =
      nb::steal(PyUnicode_DecodeUTF8(message, std::strlen(message), "backslashreplace"));
  PyErr_SetObject(type, text.ptr());
}

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const MissingFile& error) {
    errno = ENOENT;
    PyErr_SetFromErrnoWithFilename(PyExc_FileNotFoundError, error.path.c_str());
  } catch (const TypeError& error) {
    raise_as(PyExc_TypeError, error);
  } catch (const Error& error) {
    raise_as(PyExc_ValueError, error);
  }
}

void set_threads(nb::handle count) {
  const Reader read{"set_num_threads"};
  const int64_t threads = read.integer("the count", count);
  if (!std::in_range<int>(threads)) {
    throw Error(fmt::format("{}: {} is far outside the range of thread counts", read.op, threads));
  }
  set_num_threads(static_cast<int>(threads));
}

void bind(nb::module_& module) {
  // A model that a program still holds when it exits is no leak worth a warning.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_error);
  share_pytorch_workers();
  module.def("version", version);
  module.def("instruction_set", instruction_set);
  module.def("cuda_device_count", cuda_device_count);
  module.def("get_num_threads", num_threads);
  define(module, "set_num_threads", set_threads);
  bind_operators(module);
  bind_gradients(module);
  bind_networks(module);
  bind_pixels(module);
#ifdef TRANSOM_WITH_COMMAND
  bind_command(module);
#endif
  bind_training(module);
}

}  // namespace
}  // namespace transom::python

NB_MODULE(_core, module) {
  transom::python::bind(module);
}
