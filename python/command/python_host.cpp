// The command inside Python, whose own modules download. With libcurl, a wheel would have to carry
// 8 MB of libraries for protocols that it never uses.

#include <nanobind/stl/string.h>

#include <vector>

#include "../../cli/host.hpp"
#include "../src/bindings.hpp"
#include "transom/error.hpp"

namespace nb = nanobind;

namespace transom::cli {
namespace {

/// Calls `work` with the module transom._download, and turns its exceptions into the command's.
template <class Work>
auto with_download_module(const Work& work) {
  try {
    return work(nb::module_::import_("transom._download"));
  } catch (const nb::python_error& error) {
    throw Error(nb::str(error.value()).c_str());
  }
}

int run_from_python(const nb::list& arguments) {
  std::vector<char*> pointers;
  for (const nb::handle argument : arguments) {
    pointers.push_back(const_cast<char*>(nb::cast<nb::bytes>(argument).c_str()));
  }
  pointers.push_back(nullptr);
  return run_command_line(static_cast<int>(arguments.size()), pointers.data());
}

}  // namespace

void fetch(const std::string& address, const Receiver& receive) {
  with_download_module([&](const nb::module_& download) {
    for (const nb::handle step : download.attr("pieces")(address, kPatienceSeconds)) {
      const auto piece = nb::cast<nb::bytes>(step[0]);
      receive({piece.c_str(), piece.size()}, nb::cast<int64_t>(step[1]));
    }
  });
}

std::string md5_of(std::string_view bytes) {
  return with_download_module([&](const nb::module_& download) {
    return nb::cast<std::string>(download.attr("md5_of")(nb::bytes(bytes.data(), bytes.size())));
  });
}

}  // namespace transom::cli

void transom::python::bind_command(nb::module_& module) {
  module.def("run_command_line", cli::run_from_python);
}
