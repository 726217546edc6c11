#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <optional>
#include <string>

#include "transom/tf.hpp"
#include "transom/torch.hpp"

namespace transom::python {

namespace nb = nanobind;

/// Reads the arguments of operator `op` that are not arrays. A wrong type raises `TypeError`;
/// whether a value makes sense is for the dialects to say.
struct Reader {
  /// What an operator is called for signals, images and volumes.
  using Names = std::array<const char*, kMaxSpatialAxes>;
  static Reader of(const Names& names, nb::handle spatial_axes) {
    const int axes = nb::cast<int>(spatial_axes);
    return {names.at(axes - 1), axes};
  }

  const char* op;
  int spatial_axes = 2;

  int64_t integer(const char* name, nb::handle value) const;
  std::optional<int64_t> optional_integer(const char* name, nb::handle value) const;
  /// An integer or a sequence of them, such as a tuple, a `torch.Size` or an array. None is empty.
  Ints ints(const char* name, nb::handle value) const;
  double number(const char* name, nb::handle value) const;
  bool flag(const char* name, nb::handle value) const;
  std::string text(const char* name, nb::handle value) const;
  /// Text that names one of a few choices, such as "SAME".
  std::string option(const char* name, nb::handle value) const;
  /// Any integer, of which the low 64 bits count, or None.
  std::optional<uint64_t> seed(nb::handle value) const;

  /// As `ints`, but None is 1.
  Ints tf_ints(const char* name, nb::handle value) const;
  std::optional<std::string> tf_data_format(nb::handle value) const;
  tf::Padding tf_padding(nb::handle value) const;
  torch::Padding torch_padding(nb::handle value) const;
  torch::OutputSize adaptive_size(nb::handle value) const;
};

}  // namespace transom::python
