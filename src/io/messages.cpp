#include "io/messages.hpp"

#include <fmt/ranges.h>

#include "runtime/memory_limit.hpp"
#include "transom/messages.hpp"

namespace transom {

std::string printable(std::string_view text) {
  return strings::printable(text);
}

std::string out_of_memory_message() {
  const MemoryLimit limit = memory_limit();
  return fmt::format("out of memory: the process has a limit of {}, set by {}",
                     memory_in_words(limit.bytes), limit.name);
}

std::string excerpt_list(const std::vector<std::string>& names, size_t most) {
  std::vector<std::string> shown;
  for (size_t i = 0; i < std::min(names.size(), most); ++i) shown.push_back(excerpt(names[i]));
  if (names.size() > most) shown.push_back(fmt::format("and {} more", names.size() - most));
  return fmt::format("{}", fmt::join(shown, ", "));
}

std::string count_in_words(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : noun.ends_with('s') ? "es" : "s");
}

}  // namespace transom
