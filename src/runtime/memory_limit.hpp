#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace transom {

/// The most memory that this process can have, and what sets that.
struct MemoryLimit {
  double bytes;
  std::string_view name;
};

/// The least of the machine's memory, the control group's share of it, `ulimit -v` and the
/// context's limit.
MemoryLimit memory_limit();

/// A block's part of the limits of the process and of the context in force.
class MemoryCharge {
 public:
  /// Nothing if the block does not fit beside the others.
  static std::optional<MemoryCharge> make(int64_t bytes);

  /// To be called once, from any thread, when the block is freed.
  void refund() const;

 private:
  int64_t bytes_ = 0;
  std::shared_ptr<std::atomic<int64_t>> budget_used_;
};

/// Throws an `Error` that names the limit, for a need that could not be met. `what` is the subject
/// of its sentence, such as "the picture".
[[noreturn]] void refuse_memory(std::string_view what, double bytes);

/// Refuses a need that is beyond the limit on its own. For sizes that come from users, before any
/// container grows to them.
void check_memory(std::string_view what, double bytes);

/// Such as "640 MiB" or "14.9 GiB".
std::string memory_in_words(double bytes);

}  // namespace transom
