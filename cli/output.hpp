#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "transom/files.hpp"
#include "transom/operation.hpp"
#include "transom/tensor.hpp"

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

/// Throws if a file that is to be written is one of those that it is made from.
void check_is_no_source(const std::string& file, std::initializer_list<std::string_view> sources);

/// A tensor on its way to a file whose extension gives the format. A path that will not do is
/// refused before any work is done, and nothing appears there before `commit`.
class OutputFile {
 public:
  OutputFile(const std::string& path, Layout layout, int64_t batches = 1);

  /// Batches are copied, and joined along their first axis. A lone one is kept as it is, and must
  /// stay unchanged until `write`.
  void add(const Tensor& batch);
  /// Apart from `commit`, so that all of a command's files are written before any is in place.
  void write();
  /// Says on standard error what was written.
  void commit();

 private:
  void append(const Tensor& batch);

  std::string path_;
  std::string extension_;
  Layout layout_;
  int64_t batches_;
  AtomicFile file_;
  /// With room for all batches, of which `filled_` is the part so far.
  Tensor whole_;
  int64_t filled_ = 0;
  std::string remark_;
};

}  // namespace transom::cli
