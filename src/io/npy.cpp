// NumPy's .npy: a mark, a version, the header's length, a Python dict and the elements.

#include <array>

#include "io/formats.hpp"
#include "io/messages.hpp"
#include "io/strings.hpp"
#include "runtime/integer_math.hpp"
#include "transom/files.hpp"
#include "transom/tensor_files.hpp"

namespace transom {
namespace {

using strings::trim;

struct TypeCode {
  std::string_view code;
  DType dtype;
};

constexpr std::array<TypeCode, 10> kTypeCodes{{
    {"f2", DType::float16},
    {"f4", DType::float32},
    {"f8", DType::float64},
    {"i1", DType::int8},
    {"u1", DType::uint8},
    {"i2", DType::int16},
    {"u2", DType::uint16},
    {"i4", DType::int32},
    {"u4", DType::uint32},
    {"i8", DType::int64},
}};

/// NumPy's word for a type that tensors cannot hold.
std::string foreign_type_name(std::string_view code) {
  const int bits = 8 * strings::to_number<uint8_t>(code.substr(code.empty() ? 0 : 1)).value_or(0);
  // clang-format off
  switch (code.empty() ? '?' : code.front()) {
    case 'b':           return "bool";
    case 'c':           return fmt::format("complex{}", bits);
    case 'f':           return fmt::format("float{}", bits);
    case 'u':           return fmt::format("uint{}", bits);
    case 'O':           return "object";
    case 'S': case 'U': return "string";
    case 'M': case 'm': return "date or time";
    default:            return fmt::format("'{}'", excerpt(code));
  }
  // clang-format on
}

/// The header from the start of a key's value on.
std::string_view value_of(std::string_view header, std::string_view key) {
  for (const char quote : {'\'', '"'}) {
    const size_t colon = header.find(':', header.find(fmt::format("{0}{1}{0}", quote, key)));
    if (colon != std::string_view::npos) return trim(header.substr(colon + 1));
  }
  fail("the header has no '{}'", key);
}

/// Such as "<f4".
std::string_view type_description(std::string_view header) {
  const std::string_view value = value_of(header, "descr");
  if (value.starts_with('[')) fail("structured arrays are not supported: save one field alone");
  const size_t end = value.empty() ? 0 : value.find(value.front(), 1);
  if (end < 2 || end == std::string_view::npos) fail("the header's 'descr' is not a type");
  return value.substr(1, end - 1);
}

Shape shape_of(std::string_view header) {
  const std::string_view value = value_of(header, "shape");
  const size_t end = value.find(')');
  if (!value.starts_with('(') || end == std::string_view::npos) {
    fail("the header's 'shape' is not a tuple");
  }
  Shape shape;
  const std::string_view sizes = trim(value.substr(1, end - 1), " ,");
  if (sizes.empty()) return shape;
  for (const std::string_view text : strings::split(sizes, ",")) {
    const auto size = strings::to_number<int64_t>(trim(text, " L"));  // Python 2 wrote 2L.
    if (!size) fail("the header's 'shape' has the size '{}'", excerpt(trim(text)));
    shape.push_back(*size);
  }
  return shape;
}

bool is_column_major(std::string_view header) {
  const std::string_view value = value_of(header, "fortran_order");
  if (!value.starts_with("True") && !value.starts_with("False")) {
    fail("the header's 'fortran_order' is neither True nor False");
  }
  return value.starts_with("True");
}

Shape reversed(Shape shape) {
  std::reverse(&shape[0], &shape[0] + shape.rank());
  return shape;
}

std::string_view header_of(std::string_view file) {
  if (file.empty()) fail("the file is empty");
  if (format_of(file) != Format::npy) fail("this is not a .npy file: NumPy's mark is missing");
  constexpr size_t kVersionAt = 6;
  constexpr size_t kLengthAt = 8;
  if (file.size() < kLengthAt + 4) fail("the file is cut short inside its header");
  const int version = static_cast<uint8_t>(file[kVersionAt]);
  if (version < 1 || version > 3) fail("version {} of .npy is not supported, only 1 to 3", version);
  const size_t start = kLengthAt + (version == 1 ? 2 : 4);
  const size_t length = version == 1 ? little_endian<uint16_t>(file.substr(kLengthAt))
                                     : little_endian<uint32_t>(file.substr(kLengthAt));
  if (length > file.size() - start) fail("the file is cut short inside its header");
  constexpr size_t kMaxHeaderBytes = 10'000;  // NumPy's own limit.
  if (length > kMaxHeaderBytes) fail("the header is past the limit of {} bytes", kMaxHeaderBytes);
  return file.substr(start, length);
}

}  // namespace

DType numpy_dtype(std::string_view code) {
  for (const TypeCode& type : kTypeCodes) {
    if (type.code == code) return type.dtype;
  }
  fail("{} arrays are not supported: convert with astype('float32') before saving",
       foreign_type_name(code));
}

Tensor parse_npy(const Bytes& bytes) {
  const std::string_view header = header_of(bytes.view());
  const std::string_view type = type_description(header);
  const DType dtype = numpy_dtype(trim(type, "<>|="));
  const std::endian order = type.starts_with('>') ? std::endian::big : std::endian::little;
  const Shape shape = shape_of(header);
  const int64_t offset = header.data() + header.size() - bytes.view().data();
  check_data_size(dtype, shape, bytes.size() - offset);
  const Tensor stored = bytes.tensor(offset, dtype, shape, order);
  return is_column_major(header) ? from_column_major(stored) : stored;
}

Tensor from_column_major(const Tensor& stored) {
  Shape axes;
  while (axes.rank() < stored.rank()) axes.push_back(axes.rank());
  return stored.reshape(reversed(stored.shape())).permute(reversed(axes)).contiguous();
}

std::string npy_header(DType dtype, const Shape& shape) {
  const auto* type = std::find_if(kTypeCodes.begin(), kTypeCodes.end(),
                                  [&](const TypeCode& each) { return each.dtype == dtype; });
  if (type == kTypeCodes.end()) {
    fail<TypeError>("NumPy has no {}: convert to float32, or write safetensors", name_of(dtype));
  }
  std::vector<std::string> sizes;
  for (const int64_t size : shape) sizes.push_back(std::to_string(size));
  std::string dict = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 size_of(dtype) == 1 ? '|' : '<', type->code, strings::join(sizes),
                                 shape.rank() == 1 ? "," : "");
  constexpr int64_t kPrefixBytes = 10;
  constexpr int64_t kAlignment = 64;
  dict.resize(round_up(kPrefixBytes + std::ssize(dict) + 1, kAlignment) - kPrefixBytes, ' ');
  dict.back() = '\n';
  return std::string("\x93NUMPY\x01") + '\0' + static_cast<char>(dict.size() & 0xFF) +
         static_cast<char>(dict.size() >> 8) + dict;
}

Tensor read_npy(const std::filesystem::path& path) {
  const Bytes bytes = read_bytes(path);
  return naming_file(path.native(), [&] { return parse_npy(bytes); });
}

void write_npy(AtomicFile& file, const Tensor& tensor) {
  if (!tensor.defined()) fail("write_npy: the tensor is undefined");
  file.write(npy_header(tensor.dtype(), tensor.shape()));
  file.write(bytes_of(tensor.to(Device::cpu()).contiguous()));
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  AtomicFile file(path);
  write_npy(file, tensor);
  file.commit();
}

}  // namespace transom
