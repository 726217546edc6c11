#pragma once

#include <fmt/format.h>

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "transom/error.hpp"

// Results, messages and refusals.

namespace transom::cli {

/// Makes a closed pipe, a closed standard stream and the limit on file sizes fail a write, as a
/// full disk does.
void make_writes_report_failure();

/// Writes to standard output at once. Throws if that fails, as on a full disk.
void print_result(std::string_view text);
template <class First, class... Rest>
void print_result(fmt::format_string<const First&, const Rest&...> format, const First& first,
                  const Rest&... rest) {
  print_result(fmt::format(format, first, rest...));
}

/// Writes to standard error. A message that cannot be shown is no reason to lose the work.
void print_message(std::string_view text);
template <class First, class... Rest>
void print_message(fmt::format_string<const First&, const Rest&...> format, const First& first,
                   const Rest&... rest) {
  print_message(fmt::format(format, first, rest...));
}

/// The flags of the command that runs, without their dashes.
void set_flags(std::set<std::string> flags);

/// A line on standard error for a note or an error of the library, with flags for its options.
void print_note(const std::string& note);
void print_notes(const std::vector<std::string>& notes);

/// An argument is missing, which only shows once the others have been read.
struct UsageError : Error {
  using Error::Error;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

std::string lower_case(std::string text);

/// Such as "1 row" or "3 rows".
inline std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace transom::cli
