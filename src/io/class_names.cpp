#include "io/class_names.hpp"

#include "io/bytes.hpp"
#include "io/messages.hpp"
#include "io/strings.hpp"
#include "transom/classes.hpp"

namespace transom {
namespace {

// The 21,841 classes of the full ImageNet, with all their synonyms, take under 1 MiB.
constexpr size_t kMaxBytes = size_t{16} << 20;

/// A spreadsheet may put separators about a name, and quotes where the name has one in it.
std::string_view name_in(std::string_view line) {
  line = strings::trim(line, " \t");
  // Punctuation alone is a class of a model that reads characters.
  if (line.size() == 1) return line;
  line = strings::trim(line, " \t,;");
  const bool quoted = line.size() > 2 && line.starts_with('"') && line.ends_with('"');
  return quoted ? line.substr(1, line.size() - 2) : line;
}

}  // namespace

ClassName split_class_name(std::string_view name) {
  constexpr size_t kLength = 9;
  const bool has_id = name.size() >= kLength && name[0] == 'n' &&
                      std::min(name.find_first_not_of("0123456789", 1), name.size()) == kLength;
  if (!has_id) return {{}, name};
  const std::string_view words = strings::trim(name.substr(kLength), " \t,;:-_\"");
  return {name.substr(0, kLength), words.empty() ? name : words};
}

std::vector<std::string> parse_class_names(std::string_view text) {
  if (text.size() > kMaxBytes) fail("the names are past the limit of {} MiB", kMaxBytes >> 20);
  if (text.find('\0') != std::string_view::npos) {
    fail("this is binary or UTF-16, but class names are UTF-8 text with one on each line");
  }
  constexpr std::string_view kByteOrderMark = "\uFEFF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::vector<std::string> names;
  for (const std::string_view line : strings::words(text, "\r\n")) {
    if (const std::string_view name = name_in(line); !name.empty()) names.emplace_back(name);
  }
  if (names.empty()) fail("the file is empty, but should have a class name on each line");
  return names;
}

std::vector<std::string> read_class_names(const std::filesystem::path& path) {
  const Bytes bytes = read_bytes(path);
  return naming_file(path.native(), [&] { return parse_class_names(bytes.view()); });
}

}  // namespace transom
