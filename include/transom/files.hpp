#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace transom {

/// Every byte of a file or pipe.
std::string read_file(const std::filesystem::path& path);

/// Writes the whole file or, if that fails, leaves the path as it was. A file that is replaced
/// keeps its permissions, and a symbolic link keeps pointing at it.
void write_file(const std::filesystem::path& path, std::string_view bytes);

/// `write_file` in steps. The bytes go to a temporary file beside the path, which `commit` renames
/// and the destructor otherwise removes. A device or a pipe is written directly.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::string_view bytes);
  /// Waits until the bytes are on the disk, which may only then turn out to be full. Of files that
  /// belong together, sync all before committing any.
  void sync();
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_;
  int descriptor_ = -1;
  bool direct_ = false;
};

}  // namespace transom
