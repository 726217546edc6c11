#include "arguments.hpp"

#include <fmt/format.h>

#include <vector>

#include "exchange.hpp"
#include "transom/error.hpp"

namespace transom::python {
namespace {

// Longer than any option's name, and short enough for a dialect's message to quote it whole.
constexpr size_t kMaxOptionBytes = 40;

std::string shown(nb::handle value) {
  return nb::str(helper("shown")(value)).c_str();
}

[[noreturn]] void refuse(const char* op, const char* name, std::string_view wanted,
                         nb::handle value) {
  PyErr_Clear();
  throw TypeError(fmt::format("{}: {} must be {}, but is {}", op, name, wanted, shown(value)));
}

/// Empty unless `item`, a part of the argument `whole`, is an integer.
std::optional<int64_t> as_integer(const char* op, const char* name, nb::handle item,
                                  nb::handle whole) {
  if (PyIndex_Check(item.ptr()) == 0) return std::nullopt;
  int overflow = 0;
  const int64_t number = PyLong_AsLongLongAndOverflow(item.ptr(), &overflow);
  if (overflow != 0)
    throw Error(fmt::format("{}: {} must fit in 64 bits, but is {}", op, name, shown(whole)));
  if (number != -1 || PyErr_Occurred() == nullptr) return number;
  PyErr_Clear();
  return std::nullopt;
}

/// The items of a sequence that is not text, else an invalid object.
nb::tuple items_of(const char* op, const char* name, nb::handle value) {
  const bool is_text = PyUnicode_Check(value.ptr()) || PyBytes_Check(value.ptr());
  const Py_ssize_t size = is_text ? -1 : PySequence_Size(value.ptr());
  if (size > Shape::kMaxRank) {
    throw Error(
        fmt::format("{}: {} has {} items, which is too many: {}", op, name, size, shown(value)));
  }
  PyObject* items = size < 0 ? nullptr : PySequence_Tuple(value.ptr());
  if (items == nullptr) PyErr_Clear();
  return nb::steal<nb::tuple>(items);
}

}  // namespace

int64_t Reader::integer(const char* name, nb::handle value) const {
  const std::optional<int64_t> number = as_integer(op, name, value, value);
  if (!number) refuse(op, name, "an integer", value);
  return *number;
}

std::optional<int64_t> Reader::optional_integer(const char* name, nb::handle value) const {
  return value.is_none() ? std::nullopt : std::optional(integer(name, value));
}

Ints Reader::ints(const char* name, nb::handle value) const {
  constexpr std::string_view kWanted = "an integer or a sequence of integers";
  if (value.is_none()) return {};
  if (const std::optional<int64_t> number = as_integer(op, name, value, value)) return *number;
  const nb::tuple items = items_of(op, name, value);
  if (!items.is_valid()) refuse(op, name, kWanted, value);
  Ints list;
  for (const nb::handle item : items) {
    const std::optional<int64_t> number = as_integer(op, name, item, value);
    if (!number) refuse(op, name, kWanted, value);
    list.push_back(*number);
  }
  return list;
}

double Reader::number(const char* name, nb::handle value) const {
  const double number = PyFloat_AsDouble(value.ptr());
  if (number == -1 && PyErr_Occurred() != nullptr) refuse(op, name, "a number", value);
  return number;
}

bool Reader::flag(const char* name, nb::handle value) const {
  // Numbers pass, as NumPy's booleans are no `bool`. Text does not, as "False" would be true.
  const int truth = PyNumber_Check(value.ptr()) != 0 ? PyObject_IsTrue(value.ptr()) : -1;
  if (truth < 0) refuse(op, name, "True or False", value);
  return truth != 0;
}

std::string Reader::text(const char* name, nb::handle value) const {
  Py_ssize_t size = 0;
  const char* characters = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  if (characters == nullptr) refuse(op, name, "a string", value);
  return {characters, static_cast<size_t>(size)};
}

std::string Reader::option(const char* name, nb::handle value) const {
  std::string word = text(name, value);
  if (word.size() > kMaxOptionBytes || word.find('\n') != std::string::npos) {
    throw Error(fmt::format("{}: {} must be one short word, but is {}", op, name, shown(value)));
  }
  return word;
}

std::optional<uint64_t> Reader::seed(nb::handle value) const {
  if (value.is_none()) return std::nullopt;
  const uint64_t bits = PyLong_AsUnsignedLongLongMask(value.ptr());
  if (PyErr_Occurred() != nullptr) refuse(op, "seed", "an integer or None", value);
  return bits;
}

Ints Reader::tf_ints(const char* name, nb::handle value) const {
  return value.is_none() ? Ints(1) : ints(name, value);
}

std::optional<std::string> Reader::tf_data_format(nb::handle value) const {
  return value.is_none() ? std::nullopt : std::optional(option("data_format", value));
}

tf::Padding Reader::tf_padding(nb::handle value) const {
  if (PyUnicode_Check(value.ptr())) return option("padding", value);
  constexpr std::string_view kWanted =
      "'SAME', 'VALID' or a pair for each axis, such as [[0, 0], [1, 1], [1, 1], [0, 0]]";
  const nb::tuple items = items_of(op, "padding", value);
  if (!items.is_valid()) refuse(op, "padding", kWanted, value);
  constexpr size_t kSignalRank = 3;
  std::vector<tf::Padding::Pair> pairs;
  for (const nb::handle item : items) {
    const Ints pair = ints("each pair of padding", item);
    if (pair.size() == 2) pairs.push_back({pair[0], pair[1]});
  }
  if (pairs.size() != items.size() || pairs.size() < kSignalRank) {
    throw Error(fmt::format("{}: padding must be {}, but is {}", op, kWanted, shown(value)));
  }
  return tf::Padding(pairs);
}

torch::Padding Reader::torch_padding(nb::handle value) const {
  if (PyUnicode_Check(value.ptr())) return option("padding", value);
  return ints("padding", value);
}

torch::OutputSize Reader::adaptive_size(nb::handle value) const {
  constexpr const char* kName = "output_size";
  if (const std::optional<int64_t> size = as_integer(op, kName, value, value)) return *size;
  const nb::tuple items = items_of(op, kName, value);
  const auto accepted = [&](std::string_view one) {
    constexpr Names kLists{"", " or (height, width)", " or (depth, height, width)"};
    return fmt::format("{}{}", one, kLists.at(spatial_axes - 1));
  };
  if (!items.is_valid()) refuse(op, kName, accepted("an integer"), value);
  if (static_cast<int>(items.size()) != spatial_axes) {
    throw Error(fmt::format("{}: {} must be {}, but is {}", op, kName, accepted("one number"),
                            shown(value)));
  }
  torch::OutputSize size;
  size.count = spatial_axes;
  for (int i = 0; i < spatial_axes; ++i) size.sizes.at(i) = optional_integer(kName, items[i]);
  return size;
}

}  // namespace transom::python
