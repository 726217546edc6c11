#include "train/run_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <utility>

#include "io/descriptor.hpp"
#include "runtime/fail.hpp"

namespace transom::training {
namespace {

namespace fs = std::filesystem;

/// A run that is killed while it saves may leave an `AtomicFile`'s temporary file behind.
void remove_abandoned_files(const fs::path& folder) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    int writer = 0;
    if (std::sscanf(entry.path().filename().c_str(), ".transom-%9d-", &writer) != 1 ||
        entry.path().extension() != ".tmp" || writer <= 0) {
      continue;
    }
    // In a container, each run may get the same number as the one before.
    if (writer == getpid() || (kill(writer, 0) != 0 && errno == ESRCH)) {
      fs::remove(entry.path(), ignored);
    }
  }
}

}  // namespace

RunFolder::Lock::Lock(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail("cannot make the folder {}: {}", folder.string(), error.message());
  descriptor_ = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor_ < 0) fail_with_errno("open", folder);
  // A file system without locks gives another error, and the run goes ahead without one.
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(descriptor_);
    fail("another run is training in {} now", folder.string());
  }
}

RunFolder::Lock::~Lock() {
  close(descriptor_);
}

RunFolder::RunFolder(const fs::path& path, ExistingRun existing)
    : path_(path), lock_(path), resumes_(existing == ExistingRun::resume) {
  const bool has_model = fs::exists(model());
  const bool has_state = fs::exists(state());
  if (existing == ExistingRun::refuse && (has_model || has_state)) {
    fail(
        "{} holds a run already: continue it with `resume`, replace it with `overwrite`, or name "
        "another folder",
        path.string());
  }
  if (resumes_ && has_model && !has_state) {
    fail(
        "cannot resume: {} is missing. To train on from the model, name it as the network, with "
        "another folder",
        state().string());
  }
  remove_abandoned_files(path);
  if (existing != ExistingRun::overwrite) return;
  holds_earlier_model_ = has_model;
  std::error_code no_logs;
  for (const fs::directory_entry& entry : fs::directory_iterator(logs(), no_logs)) {
    if (entry.path().filename().string().starts_with("events.out.tfevents.")) {
      overwritten_logs_.push_back(entry.path());
    }
  }
}

std::optional<NamedTensors> RunFolder::read_state() const {
  if (!resumes_ || !fs::exists(state())) return std::nullopt;
  return read_safetensors(state());
}

void RunFolder::save(const NamedTensors& state, const NamedTensors& checkpoint) {
  write_safetensors(this->state(), state);
  write_safetensors(model(), checkpoint);
  holds_earlier_model_ = false;
  for (const fs::path& log : std::exchange(overwritten_logs_, {})) {
    if (unlink(log.c_str()) != 0 && errno != ENOENT) fail_with_errno("remove", log);
  }
}

}  // namespace transom::training
