#include "download.hpp"

#include <unistd.h>

#include <algorithm>

#include "host.hpp"
#include "output.hpp"
#include "output_file.hpp"

namespace transom::cli {
namespace {

// The largest data set has 171 MB. A server that sends far more would fill the disk.
constexpr int64_t kMaxBytes = int64_t{1} << 30;

/// Redrawn in place on a terminal. A log gets only its last state.
class DownloadProgress {
 public:
  explicit DownloadProgress(std::string name) : name_(std::move(name)) {}

  void update(int64_t bytes, int64_t total) {
    constexpr int64_t kWidth = 30;
    const int64_t filled = total > 0 ? std::min(bytes * kWidth / total, kWidth) : 0;
    std::string line = fmt::format("{} [{:<{}}] {:.1f} MB", name_, std::string(filled, '#'), kWidth,
                                   static_cast<double>(bytes) / 1e6);
    if (on_terminal_ && line != line_) print_message("\r" + line);
    line_ = std::move(line);
  }

  void finish() const {
    if (!line_.empty()) print_message(on_terminal_ ? "\n" : line_ + "\n");
  }

 private:
  std::string name_;
  std::string line_;
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
};

}  // namespace

void download_file(const std::string& address, std::string_view md5,
                   const std::filesystem::path& path) {
  if (!address.starts_with("http://") && !address.starts_with("https://")) {
    fail("cannot download {}: the address must start with http:// or https://", address);
  }
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  if (error) fail("cannot make the folder {}: {}", path.parent_path().string(), error.message());

  PendingFile file(path);
  DownloadProgress progress(path.filename().string());
  int64_t bytes = 0;
  try {
    fetch(address, [&](std::string_view piece, int64_t total) {
      bytes += std::ssize(piece);
      if (bytes > kMaxBytes) fail("the server sent more than the limit of {} GiB", kMaxBytes >> 30);
      file.open().write(piece);
      progress.update(bytes, total);
    });
  } catch (const Error& failure) {
    progress.finish();
    fail("cannot download {}: {}", address, failure.what());
  }
  progress.finish();

  const std::string found = md5_of(bytes > 0 ? read_file(file.open().temporary()) : "");
  if (found != md5) {
    fail("{} has the MD5 checksum {}, not {}, so it was not kept", address, found, md5);
  }
  file.open().commit();
}

bool has_checksum(const std::filesystem::path& path, std::string_view md5) {
  return md5_of(read_file(path)) == md5;
}

}  // namespace transom::cli
