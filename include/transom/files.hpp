#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "transom/error.hpp"

namespace transom {

/// The file that was to be read does not exist.
class MissingFile : public Error {
 public:
  MissingFile(const std::string& message, std::filesystem::path missing)
      : Error(message), path(std::move(missing)) {}

  std::filesystem::path path;
};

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

  /// Empty before the first write and after `commit`. For a signal handler to remove.
  const std::filesystem::path& temporary() const { return temporary_; }

 private:
  void create();
  void discard();

  std::filesystem::path path_;
  std::filesystem::path temporary_;
  /// Those of the file that is replaced.
  std::optional<unsigned> permissions_;
  int descriptor_ = -1;
  bool direct_ = false;
  bool committed_ = false;
};

/// Keeps a program from replacing its own sources. While it lives, it notes each file that the
/// library reads on this thread, and each picture of a data set that is opened there. Files are
/// compared by identity, so no link or other spelling of a path gets past it.
class OutputGuard {
 public:
  OutputGuard();
  ~OutputGuard();
  OutputGuard(const OutputGuard&) = delete;
  OutputGuard& operator=(const OutputGuard&) = delete;

  /// Throws if the file has been read. Open all inputs first.
  void check_unread(const std::filesystem::path& path) const;
  /// Also throws if the path was claimed before, or if the file there holds a model's weights.
  void claim(const std::filesystem::path& path);
  /// The same for many, which looks at each file that has been read only once.
  void claim_all(const std::vector<std::string>& paths);

 private:
  void claim_unread(const std::filesystem::path& path);

  std::set<std::string> read_;
  std::set<std::string> claimed_;
  std::set<std::string>* outer_;
};

}  // namespace transom
