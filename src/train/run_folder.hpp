#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "transom/tensor_files.hpp"
#include "transom/train.hpp"

namespace transom::training {

/// The files of one run. While it lives, no other run can use the folder.
class RunFolder {
 public:
  /// Makes the folder, and deals with a run that it holds as `existing` says. One that is to be
  /// overwritten stays until the first `save`.
  RunFolder(const std::filesystem::path& path, ExistingRun existing);

  std::filesystem::path model() const { return path_ / "model.safetensors"; }
  std::filesystem::path state() const { return path_ / "state.safetensors"; }
  std::filesystem::path logs() const { return path_ / "logs"; }

  /// Whether the next `save` would replace the model of an earlier run.
  bool holds_earlier_model() const { return holds_earlier_model_; }

  /// Nothing unless a saved run is being resumed.
  std::optional<NamedTensors> read_state() const;
  /// The state holds all that resuming needs, and is written first: a run that is killed between
  /// the two files loses nothing.
  void save(const NamedTensors& state, const NamedTensors& checkpoint);

 private:
  class Lock {
   public:
    explicit Lock(const std::filesystem::path& folder);
    ~Lock();
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;

   private:
    int descriptor_;
  };

  std::filesystem::path path_;
  Lock lock_;
  bool resumes_;
  bool holds_earlier_model_ = false;
  std::vector<std::filesystem::path> overwritten_logs_;
};

}  // namespace transom::training
