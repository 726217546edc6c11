#include "transom/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <utility>

#include "io/bytes.hpp"
#include "io/descriptor.hpp"
#include "io/messages.hpp"

namespace transom {
namespace {

namespace fs = std::filesystem;

// A pipe or a device such as /dev/zero may never end. Larger inputs belong in a file.
constexpr int64_t kMaxStreamBytes = int64_t{256} << 20;

class InputFile {
 public:
  explicit InputFile(const fs::path& path)
      : path_(path), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) fail_with_errno("read", path);
  }
  ~InputFile() { close(descriptor_); }
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  /// 0 for a pipe or a device.
  int64_t size() const {
    struct stat status {};
    return fstat(descriptor_, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
  }

  int64_t read_some(char* destination, int64_t room) const {
    while (true) {
      const int64_t count = read(descriptor_, destination, room);
      if (count >= 0) return count;
      if (errno != EINTR) fail_with_errno("read", path_);
    }
  }

 private:
  const fs::path& path_;
  int descriptor_;
};

fs::path follow_links(fs::path path) {
  std::error_code not_a_link;
  constexpr int kMaxLinks = 40;  // Linux's own limit.
  for (int links = 0; links < kMaxLinks; ++links) {
    const fs::path target = fs::read_symlink(path, not_a_link);
    if (not_a_link) break;
    path = path.parent_path() / target;
  }
  return path;
}

constexpr const char* kOpenFiles = "/proc/self/fd";

/// A file that gets its name later, so that even a killed process leaves nothing behind. -1 where
/// the system or the file system has none.
int open_nameless([[maybe_unused]] const fs::path& folder, [[maybe_unused]] mode_t mode) {
#ifdef O_TMPFILE
  if (access(kOpenFiles, X_OK) == 0) {
    return open((folder / ".").c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  }
#endif
  return -1;
}

/// Tries names beside `path` until `create(name)` finds one free.
template <class Create>
fs::path claim_temporary_name(const fs::path& path, const Create& create) {
  for (int attempt = 0;; ++attempt) {
    fs::path name = path.parent_path() / fmt::format(".transom-{}-{}.tmp", getpid(), attempt);
    if (create(name.c_str()) >= 0) return name;
    if (errno != EEXIST) fail_with_errno("write", path);
  }
}

}  // namespace

void fail_with_errno(std::string_view action, const fs::path& path) {
  const std::string reason = std::generic_category().message(errno);
  fail("cannot {} {}: {}", action, path.string(), reason);
}

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const int64_t count = write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

Bytes read_bytes(const fs::path& path) {
  const InputFile file(path);
  const int64_t size = file.size();
  const int64_t limit = std::max(size, kMaxStreamBytes);
  Bytes bytes;
  // The spare byte is for the read that finds the end.
  naming_file(path.native(), [&] { bytes.reserve(size + 1); });
  bytes.fill(limit, [&](char* to, int64_t room) { return file.read_some(to, room); });
  if (bytes.size() > limit) {
    fail("cannot read {}: it is past the limit of {} MiB for a pipe or device; save it to a file",
         path.string(), kMaxStreamBytes >> 20);
  }
  return bytes;
}

std::string read_start(const fs::path& path, size_t count) {
  std::error_code left_to_reading;
  if (fs::is_other(path, left_to_reading)) return {};
  std::string start(count, '\0');
  start.resize(InputFile(path).read_some(start.data(), static_cast<int64_t>(count)));
  return start;
}

std::string read_file(const fs::path& path) {
  return std::string(read_bytes(path).view());
}

void write_file(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

AtomicFile::AtomicFile(const fs::path& path) : path_(path) {
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) fail_with_errno("write", path);
  direct_ = exists && !S_ISREG(old.st_mode);
  if (direct_) {
    descriptor_ = open(path.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor_ < 0) fail_with_errno("write", path);
    return;
  }
  // Renaming would get round a file's write protection.
  if (exists && access(path.c_str(), W_OK) != 0) fail_with_errno("write", path);

  path_ = follow_links(path);
  const mode_t mode = exists ? old.st_mode & 0777 : 0666;
  descriptor_ = open_nameless(path_.parent_path(), mode);
  if (descriptor_ < 0) {
    temporary_ = claim_temporary_name(path_, [&](const char* name) {
      return descriptor_ = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    });
  }
  if (exists) fchmod(descriptor_, mode);  // Undoes the umask.
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  if (!write_all(descriptor_, bytes)) fail_with_errno("write", path_);
}

void AtomicFile::sync() {
  if (!direct_ && fsync(descriptor_) != 0) fail_with_errno("write", path_);
}

void AtomicFile::commit() {
  if (direct_) return;
  sync();  // Without it, a power cut could leave the new name on an empty file.
  if (temporary_.empty()) {
    const std::string nameless = fmt::format("{}/{}", kOpenFiles, descriptor_);
    temporary_ = claim_temporary_name(path_, [&](const char* name) {
      return linkat(AT_FDCWD, nameless.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW);
    });
  }
  if (std::rename(temporary_.c_str(), path_.c_str()) != 0) fail_with_errno("write", path_);
  temporary_.clear();
  close(std::exchange(descriptor_, -1));
}

}  // namespace transom
