#pragma once

#include <deque>
#include <future>

#include "commands.hpp"
#include "transom/runtime.hpp"

// The runs of `transom run` that treat each picture on its own, whatever its size.

namespace transom::cli {

struct PhotoJob {
  const InputOptions& input;
  const RunOptions& options;
  Subject& subject;
  const InputRules& rules;
  const std::vector<std::string>& class_names;
  const PictureList& pictures;
  /// False for one file that was named by itself.
  bool are_several;
};

/// Prints or saves each picture's likeliest classes.
void classify_photos(const PhotoJob& job);

struct ResultPlan;
/// Writes a picture for each one: into a folder or, for a lone picture, to a file.
void convert_photos(const PhotoJob& job, const ResultPlan& plan, bool into_folder);

/// Work beside the network's goes to another thread, unless the user allows only one.
inline std::launch launch_policy() {
  return num_threads() > 1 ? std::launch::async : std::launch::deferred;
}

/// Calls `use(index, make(index))` in order, while up to `ahead` further items are being made.
template <class Make, class Use>
void with_reading_ahead(int64_t count, int64_t ahead, const Make& make, const Use& use) {
  const auto make_alone = [&](int64_t index) {
    const ContextScope scope({.threads = 1});
    return make(index);
  };
  std::deque<std::future<decltype(make(0))>> pending;
  for (int64_t index = 0, next = 0; index < count; ++index) {
    for (; next < std::min(count, index + 1 + ahead); ++next)
      pending.push_back(std::async(launch_policy(), make_alone, next));
    use(index, pending.front().get());
    pending.pop_front();
  }
}

inline ImageSize size_of_picture(const Tensor& picture) {
  return {picture.shape()[0], picture.shape()[1]};
}

}  // namespace transom::cli
