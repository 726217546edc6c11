#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "transom/files.hpp"
#include "transom/image.hpp"

// The files that commands write.

namespace transom::cli {

/// It knows every file that the process has read since the first call.
OutputGuard& output_guard();

/// The path, once it is sure to have one of the endings and to be no source, model or other output
/// of the command. Every file that a user names for a result goes through this, after the inputs
/// have been opened. An empty ending lets a device such as /dev/stdout pass.
std::string claim_output(const std::string& path, const std::vector<std::string_view>& endings);

/// In lower case, with its dot.
std::string ending_of(const std::string& path);
inline bool is_jpeg_name(const std::string& path) {
  return ending_of(path) == ".jpg" || ending_of(path) == ".jpeg";
}

/// A picture of a tensor's channels, and a remark on its size and shading. `clips` is for a
/// network's result: with 1 or 3 channels, that is meant to lie between black and white.
std::pair<Tensor, std::string> as_picture(const Tensor& maps, Layout layout, bool clips);

/// An `AtomicFile` whose temporary file is also removed if Ctrl-C or `kill` ends the process.
class PendingFile {
 public:
  explicit PendingFile(const std::filesystem::path& path) : file_(path) {}

  /// To write to and to commit.
  AtomicFile& open();

 private:
  AtomicFile file_;
  bool is_open_ = false;
};

/// A tensor on its way to a file whose extension gives the format. A path that will not do is
/// refused before any work is done, and nothing appears there before `commit`.
class OutputFile {
 public:
  /// `clips` is as in `as_picture`.
  OutputFile(const std::string& path, Layout layout, int64_t batches, bool clips);

  /// Batches are copied, and joined along their first axis. A lone one is kept as it is, and must
  /// stay unchanged until `write`.
  void add(const Tensor& batch);
  /// Apart from `commit`, so that all of a command's files are written before any is in place.
  void write();
  /// Says on standard error what was written.
  void commit();

 private:
  void append(const Tensor& batch);
  std::string as_picture_file();
  std::string as_text() const;

  std::string path_;
  Layout layout_;
  int64_t batches_;
  bool clips_;
  PendingFile file_;
  /// With room for all batches, of which `filled_` is the part so far.
  Tensor whole_;
  int64_t filled_ = 0;
  std::string remark_;
};

}  // namespace transom::cli
