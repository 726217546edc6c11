#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "transom/messages.hpp"
#include "transom/tensor.hpp"

namespace transom {

/// Picture files of any sizes, which are decoded when they are asked for. It is immutable: copies
/// share the list, and any number of threads may read it.
class PictureList {
 public:
  /// The given files, and the pictures at any depth of the given folders and archives. Of a folder
  /// with splits it takes `split`, or without that its test split, if it has one. What is passed
  /// over goes to `on_note`. Nothing if a lone path is no picture, or another kind of data set.
  static std::optional<PictureList> find(const std::vector<std::string>& paths,
                                         const std::string& split = {},
                                         const NoteHandler& on_note = {});

  int64_t size() const;
  std::string path(int64_t index) const;
  /// Its path from the folder that was given, or the last part of a file that was given.
  std::string name(int64_t index) const;
  /// As `read_image` gives it. An error names the file.
  Tensor read(int64_t index) const;

 private:
  struct State;
  explicit PictureList(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace transom
