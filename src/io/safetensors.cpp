// safetensors: the header's length, a JSON header, and the tensors' elements without gaps.

#include <array>
#include <nlohmann/json.hpp>
#include <set>

#include "io/formats.hpp"
#include "io/messages.hpp"
#include "runtime/integer_math.hpp"
#include "transom/files.hpp"
#include "transom/tensor_files.hpp"

namespace transom {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kMetadataKey = "__metadata__";
constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The reference reader's limit.

/// In the order of `DType`.
constexpr std::array<std::string_view, 11> kTypeNames{"F16", "BF16", "F32", "F64", "I8", "U8",
                                                      "I16", "U16",  "I32", "U32", "I64"};

Shape sizes_at(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) fail("its '{}' is missing or no list", key);
  Shape sizes;
  for (const Json& size : *list) {
    if (!size.is_number_unsigned() || size.get<int64_t>() < 0) {
      fail("its '{}' holds something other than sizes", key);
    }
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

DType type_of(const Json& entry) {
  const auto type = entry.find("dtype");
  if (type == entry.end() || !type->is_string()) fail("its 'dtype' is missing");
  const auto& name = type->get_ref<const std::string&>();
  const auto* known = std::find(kTypeNames.begin(), kTypeNames.end(), name);
  if (known == kTypeNames.end()) fail("the type {} is not supported", excerpt(name));
  return static_cast<DType>(known - kTypeNames.begin());
}

struct Entry {
  std::string name;
  DType dtype;
  Shape shape;
  int64_t begin;
  int64_t end;
};

Entry parse_entry(const std::string& name, const Json& entry) {
  const DType dtype = type_of(entry);
  const Shape shape = sizes_at(entry, "shape");
  const Shape range = sizes_at(entry, "data_offsets");
  if (range.rank() != 2 || range[1] - range[0] != checked_mul(shape.elements(), size_of(dtype))) {
    fail("its 'data_offsets' do not span {} {}", to_string(shape), name_of(dtype));
  }
  return {name, dtype, shape, range[0], range[1]};
}

/// Takes the header's members from the JSON parser one by one, and has it discard each. Left to
/// itself, the parser would keep the last of two equal keys, nest as deep as it is told to, and
/// search all the members so far after each.
class HeaderReader {
 public:
  explicit HeaderReader(std::string_view text) {
    const auto on_event = [this](int depth, Event event, const Json& parsed) {
      if (depth == 1) return take_member(event, parsed);
      if (depth > 1) check_part(depth, event, parsed);
      return true;
    };
    if (!Json::parse(text.begin(), text.end(), on_event, /*allow_exceptions=*/false).is_object()) {
      fail("the header is not valid JSON");
    }
  }

  std::vector<Entry> entries;
  std::map<std::string, std::string> metadata;

 private:
  using Event = Json::parse_event_t;

  /// Returns whether the parser should keep it.
  bool take_member(Event event, const Json& parsed) {
    if (event == Event::object_start || event == Event::array_start) return true;
    if (event == Event::key) {
      name_ = parsed.get<std::string>();
      parts_ = 0;
      if (!names_.insert(name_).second) fail("the header names '{}' twice", excerpt(name_));
      return true;
    }
    if (name_ != kMetadataKey) {
      entries.push_back(naming_file(fmt::format("tensor '{}'", excerpt(name_)),
                                    [&] { return parse_entry(name_, parsed); }));
    } else if (parsed.is_object()) {
      parsed.get_to(metadata);
    } else if (!parsed.is_null()) {
      fail_for_metadata();
    }
    return false;
  }

  void check_part(int depth, Event event, const Json& parsed) {
    constexpr int kDepthOfSizes = 3;
    constexpr int kMaxParts = 100;  // A tensor with eight axes takes 18.
    if (depth > kDepthOfSizes) fail("the header is nested deeper than the format allows");
    if (name_ == kMetadataKey) {
      if (event != Event::key && !parsed.is_string()) fail_for_metadata();
    } else if (++parts_ > kMaxParts) {
      fail("tensor '{}' is past the limit of {} JSON values", excerpt(name_), kMaxParts);
    }
  }

  [[noreturn]] static void fail_for_metadata() {
    fail("the header's {} must map strings to strings", kMetadataKey);
  }

  std::set<std::string> names_;
  std::string name_;
  int parts_ = 0;
};

void check_coverage(const std::vector<Entry>& entries, int64_t data_bytes) {
  std::vector<std::pair<int64_t, int64_t>> ranges;
  ranges.reserve(entries.size());
  for (const Entry& entry : entries) ranges.emplace_back(entry.begin, entry.end);
  std::sort(ranges.begin(), ranges.end());
  int64_t covered = 0;
  for (const auto& [begin, end] : ranges) {
    if (begin != covered) fail("the tensors overlap or leave a gap at byte {} of the data", begin);
    covered = end;
  }
  if (covered != data_bytes) {
    fail("the file is {}: its header promises {} bytes of data, but {} follow",
         covered > data_bytes ? "cut short" : "too long", covered, data_bytes);
  }
}

using NamedTensor = std::pair<const std::string, Tensor>;

std::string header_for(const std::vector<const NamedTensor*>& tensors,
                       const std::map<std::string, std::string>& metadata) {
  Json header = Json::object();
  for (const auto& [key, value] : metadata) header[std::string(kMetadataKey)][key] = value;
  int64_t offset = 0;
  for (const NamedTensor* each : tensors) {
    const auto& [name, tensor] = *each;
    if (name == kMetadataKey) fail("write_safetensors: no tensor may be called {}", name);
    if (!tensor.defined()) fail("write_safetensors: the tensor '{}' is undefined", name);
    const int64_t end = offset + tensor.elements() * size_of(tensor.dtype());
    Json& entry = header[name];
    entry["dtype"] = std::string(kTypeNames.at(static_cast<size_t>(tensor.dtype())));
    entry["shape"] = std::vector<int64_t>(tensor.shape().begin(), tensor.shape().end());
    entry["data_offsets"] = std::vector<int64_t>{offset, end};
    offset = end;
  }
  try {
    std::string text = header.dump();
    text.resize(round_up(std::ssize(text), kLengthBytes), ' ');
    return text;
  } catch (const Json::type_error&) {
    fail("write_safetensors: names and metadata must be UTF-8 text");
  }
}

}  // namespace

NamedTensors parse_safetensors(const Bytes& bytes) {
  const std::string_view file = bytes.view();
  if (file.empty()) fail("the file is empty");
  if (format_of(file) != Format::safetensors) fail("this is not a safetensors file");
  const auto length = little_endian<uint64_t>(file);
  if (length > kMaxHeaderBytes) fail("the header is past the limit of {} bytes", kMaxHeaderBytes);
  if (length > file.size() - kLengthBytes) fail("the file is cut short inside its header");

  HeaderReader header(file.substr(kLengthBytes, length));
  const int64_t data = kLengthBytes + static_cast<int64_t>(length);
  check_coverage(header.entries, bytes.size() - data);
  NamedTensors named{.metadata = std::move(header.metadata)};
  for (const Entry& entry : header.entries) {
    named.tensors[entry.name] = bytes.tensor(data + entry.begin, entry.dtype, entry.shape);
  }
  return named;
}

NamedTensors read_safetensors(const std::filesystem::path& path) {
  const Bytes bytes = read_bytes(path);
  return naming_file(path.native(), [&] { return parse_safetensors(bytes); });
}

void write_safetensors(const std::filesystem::path& path, const NamedTensors& named) {
  // The widest elements come first, which aligns every tensor without gaps.
  std::vector<const NamedTensor*> tensors;
  for (const int64_t width : {8, 4, 2, 1}) {
    for (const NamedTensor& each : named.tensors) {
      if (size_of(each.second.dtype()) == width) tensors.push_back(&each);
    }
  }
  const std::string header = header_for(tensors, named.metadata);
  const uint64_t length = header.size();
  AtomicFile file(path);
  file.write({reinterpret_cast<const char*>(&length), kLengthBytes});
  file.write(header);
  for (const NamedTensor* each : tensors) {
    file.write(bytes_of(each->second.to(Device::cpu()).contiguous()));
  }
  file.commit();
}

}  // namespace transom
