#include "network/onnx/tensor_reader.hpp"

#include <array>

#include "io/messages.hpp"
#include "io/strings.hpp"
#include "network/onnx/fields.hpp"
#include "network/onnx/wire.hpp"
#include "runtime/integer_math.hpp"

namespace transom::onnx {
namespace {

namespace fs = std::filesystem;

struct ElementType {
  std::string_view name;
  std::optional<DType> dtype;
};

// By their numbers.
constexpr std::array<ElementType, 17> kElementTypes{{
    {"UNDEFINED"},
    {"FLOAT", DType::float32},
    {"UINT8", DType::uint8},
    {"INT8", DType::int8},
    {"UINT16", DType::uint16},
    {"INT16", DType::int16},
    {"INT32", DType::int32},
    {"INT64", DType::int64},
    {"STRING"},
    {"BOOL", DType::uint8},
    {"FLOAT16", DType::float16},
    {"DOUBLE", DType::float64},
    {"UINT32", DType::uint32},
    {"UINT64"},
    {"COMPLEX64"},
    {"COMPLEX128"},
    {"BFLOAT16", DType::bfloat16},
}};

struct TensorProto {
  std::string name;
  std::vector<int64_t> dims;
  int64_t element_type = 0;
  std::optional<std::string_view> raw;
  std::vector<float> floats;
  std::vector<double> doubles;
  std::vector<int64_t> integers;
  bool is_external = false;
  std::map<std::string, std::string> external;
};

TensorProto parse_tensor(std::string_view message) {
  namespace field = tensor_field;
  TensorProto proto;
  for (Fields fields(message); fields.next();) {
    // clang-format off
    switch (fields.number()) {
      case field::kName:         proto.name = fields.text(); break;
      case field::kDims:         fields.append_to(proto.dims); break;
      case field::kDataType:     proto.element_type = fields.integer(); break;
      case field::kRawData:      proto.raw = fields.bytes(); break;
      case field::kFloatData:    fields.append_to(proto.floats); break;
      case field::kDoubleData:   fields.append_to(proto.doubles); break;
      case field::kInt32Data:
      case field::kInt64Data:
      case field::kUint64Data:   fields.append_to(proto.integers); break;
      case field::kDataLocation: proto.is_external = fields.integer() == 1; break;
      case field::kExternalData: fields.append_to(proto.external); break;
      default:                   fields.skip();
    }
    // clang-format on
  }
  return proto;
}

void check_length(DType dtype, const Shape& shape, int64_t bytes) {
  const int64_t needed = checked_mul(shape.elements(), size_of(dtype));
  if (bytes == needed) return;
  fail("{} {} takes {} bytes, but it has {}", to_string(shape), name_of(dtype), needed, bytes);
}

Tensor from_raw(std::string_view bytes, DType dtype, const Shape& shape) {
  check_length(dtype, shape, std::ssize(bytes));
  Tensor tensor = Tensor::empty(shape, dtype);
  const Shape length{std::ssize(bytes)};
  Tensor::borrow(static_cast<uint8_t*>(tensor.raw_data()), length)
      .copy_from(Tensor::borrow(reinterpret_cast<const uint8_t*>(bytes.data()), length));
  return tensor;
}

template <class T>
Tensor from_list(const std::vector<T>& values, const Shape& shape) {
  if (std::ssize(values) != shape.elements()) {
    fail("{} takes {} values, but it has {}", to_string(shape), shape.elements(), values.size());
  }
  return Tensor::from(shape, values);
}

Tensor from_lists(const TensorProto& proto, DType dtype, const Shape& shape) {
  if (dtype == DType::float32) return from_list(proto.floats, shape);
  if (dtype == DType::float64) return from_list(proto.doubles, shape);
  const Tensor integers = from_list(proto.integers, shape);
  // 16-bit floats are listed by their bits.
  return is_floating(dtype) ? from_raw(bytes_of(integers.to(DType::uint16)), dtype, shape)
                            : integers.to(dtype);
}

bool is_inside(const fs::path& file, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first ==
         folder.end();
}

}  // namespace

std::optional<DType> dtype_from(int64_t element_type) {
  if (element_type < 0 || element_type >= std::ssize(kElementTypes)) return std::nullopt;
  return kElementTypes[element_type].dtype;
}

std::string_view type_name(int64_t element_type) {
  if (element_type >= std::ssize(kElementTypes)) return "low-precision";
  return kElementTypes[std::max<int64_t>(element_type, 0)].name;
}

std::pair<std::string, Tensor> TensorReader::read(std::string_view message) {
  const TensorProto proto = parse_tensor(message);
  const std::optional<DType> dtype = dtype_from(proto.element_type);
  if (!dtype) {
    unsupported_.insert(fmt::format("{} tensors", type_name(proto.element_type)));
    return {proto.name, {}};
  }
  return {proto.name, naming_file(fmt::format("the tensor '{}'", excerpt(proto.name)), [&] {
                        const Shape shape(proto.dims);
                        if (proto.is_external) return read_external(proto.external, *dtype, shape);
                        return proto.raw ? from_raw(*proto.raw, *dtype, shape)
                                         : from_lists(proto, *dtype, shape);
                      }).to(computed_type(*dtype))};
}

Tensor TensorReader::read_external(std::map<std::string, std::string> entries, DType dtype,
                                   const Shape& shape) {
  const fs::path path = locate(entries["location"]);
  if (!files_.contains(path)) files_[path] = read_bytes(path);
  const Bytes& file = files_[path];
  const auto number = [&](const std::string& key, int64_t fallback) {
    const auto value = entries.contains(key) ? strings::to_number<int64_t>(entries[key]) : fallback;
    if (!value || *value < 0) fail("its {} '{}' is no count of bytes", key, excerpt(entries[key]));
    return *value;
  };
  const int64_t offset = number("offset", 0);
  const int64_t length = number("length", checked_mul(shape.elements(), size_of(dtype)));
  check_length(dtype, shape, length);
  if (length > file.size() - offset) {
    fail("{} is cut short: it has {} bytes, but {} should begin at {}",
         excerpt(entries["location"]), file.size(), length, offset);
  }
  return file.tensor(offset, dtype, shape);
}

/// A model from elsewhere must not be able to read the user's other files, also not through a link.
fs::path TensorReader::locate(const std::string& location) const {
  if (model_.empty())
    fail("its data are in '{}', so the model must be loaded from its path", excerpt(location));
  const fs::path relative = fs::path(location).lexically_normal();
  const auto refuse = [&] {
    fail("its data are in '{}', but must be in a file inside the model's own folder",
         excerpt(location));
  };
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      location.find('\0') != std::string::npos) {
    refuse();
  }
  std::error_code error;
  const fs::path folder = fs::weakly_canonical(fs::absolute(model_).parent_path(), error);
  fs::path path = fs::canonical(folder / relative, error);
  if (error) {
    fail("its data are in '{}', which must be kept beside the model: {}", excerpt(location),
         error.message());
  }
  // In a download cache, the model and its data are both links into one other folder.
  const fs::path real_folder = fs::canonical(model_, error).parent_path();
  const bool is_beside = is_inside(path, folder) || (!error && path.parent_path() == real_folder);
  if (!is_beside || !fs::is_regular_file(path, error)) refuse();
  return path;
}

}  // namespace transom::onnx
