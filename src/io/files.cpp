#include "transom/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <utility>

#include "io/bytes.hpp"
#include "io/descriptor.hpp"
#include "io/formats.hpp"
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
    if (descriptor_ < 0 && errno == ENOENT) {
      throw MissingFile(
          fmt::format("cannot read {}: {}", path.string(), std::generic_category().message(ENOENT)),
          path);
    }
    if (descriptor_ < 0) fail_with_errno("read", path);
    count_as_read(path.native());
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

/// The list of this thread's newest `OutputGuard`.
thread_local std::set<std::string>* files_read = nullptr;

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

void count_as_read(const std::string& path) {
  if (files_read != nullptr) files_read->insert(path);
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
  if (exists) permissions_ = old.st_mode & 0777;
  // Shows now whether the folder can be written. The file itself is made as late as can be, so that
  // a process which is killed meanwhile leaves nothing behind.
  create();
  discard();
}

AtomicFile::~AtomicFile() {
  discard();
}

void AtomicFile::create() {
  for (int attempt = 0; descriptor_ < 0; ++attempt) {
    const fs::path name =
        path_.parent_path() / fmt::format(".transom-{}-{}.tmp", getpid(), attempt);
    descriptor_ =
        open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions_.value_or(0666));
    if (descriptor_ < 0 && errno != EEXIST) fail_with_errno("write", path_);
    if (descriptor_ < 0) continue;
    temporary_ = name;
    if (permissions_) fchmod(descriptor_, *permissions_);  // Undoes the umask.
  }
}

void AtomicFile::discard() {
  if (descriptor_ >= 0) close(std::exchange(descriptor_, -1));
  if (!temporary_.empty()) unlink(std::exchange(temporary_, {}).c_str());
}

void AtomicFile::write(std::string_view bytes) {
  if (committed_) fail("cannot write {}: it is finished already", path_.string());
  create();
  if (!write_all(descriptor_, bytes)) fail_with_errno("write", path_);
}

void AtomicFile::sync() {
  write({});
  if (!direct_ && fsync(descriptor_) != 0) fail_with_errno("write", path_);
}

void AtomicFile::commit() {
  if (direct_) return;
  sync();  // Without it, a power cut could leave the new name on an empty file.
  if (std::rename(temporary_.c_str(), path_.c_str()) != 0) fail_with_errno("write", path_);
  temporary_.clear();
  discard();
  committed_ = true;
}

OutputGuard::OutputGuard() : outer_(std::exchange(files_read, &read_)) {}

OutputGuard::~OutputGuard() {
  files_read = outer_;
  if (outer_ != nullptr) outer_->merge(read_);
}

void OutputGuard::check_unread(const fs::path& path) const {
  std::error_code absent;
  if (!fs::is_regular_file(path, absent)) return;
  for (const std::string& source : read_) {
    if (fs::equivalent(source, path, absent)) {
      fail("the output {} would overwrite {}, which it is made from: choose another place",
           path.string(), source);
    }
  }
}

void OutputGuard::claim(const fs::path& path) {
  check_unread(path);
  claim_unread(path);
}

void OutputGuard::claim_all(const std::vector<std::string>& paths) {
  std::set<std::pair<dev_t, ino_t>> sources;
  struct stat file {};
  for (const std::string& source : read_) {
    if (stat(source.c_str(), &file) == 0) sources.emplace(file.st_dev, file.st_ino);
  }
  for (const std::string& path : paths) {
    if (stat(path.c_str(), &file) == 0 && sources.contains({file.st_dev, file.st_ino}))
      check_unread(path);
    claim_unread(path);
  }
}

void OutputGuard::claim_unread(const fs::path& path) {
  std::error_code left_to_writing;
  if (fs::is_other(path, left_to_writing)) return;
  if (fs::is_regular_file(path, left_to_writing) && access(path.c_str(), R_OK) == 0) {
    constexpr size_t kFirstMemberBytes = 512;
    const std::string start = read_start(path, kFirstMemberBytes);
    read_.erase(path.native());
    if (format_of(start) == Format::safetensors || is_pytorch_file(start)) {
      fail("the output would overwrite {}, which holds a model's weights: choose another place",
           path.string());
    }
  }
  const fs::path place = fs::weakly_canonical(fs::absolute(follow_links(path)), left_to_writing);
  if (!left_to_writing && !claimed_.insert(place.native()).second) {
    fail("{} is named for two outputs", path.string());
  }
}

}  // namespace transom
