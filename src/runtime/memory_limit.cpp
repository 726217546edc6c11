#include "runtime/memory_limit.hpp"

#include <sys/resource.h>
#include <sys/sysinfo.h>

#include "runtime/fail.hpp"
#include "runtime/machine.hpp"
#include "runtime/out_of_memory.hpp"
#include "runtime/settings.hpp"

namespace transom {
namespace {

constexpr double kKiB = 1 << 10;
constexpr double kMiB = 1 << 20;
constexpr double kGiB = 1 << 30;

// Smaller blocks are not counted against the process's limit: asking for it is a system call.
constexpr int64_t kCountedBytes = 1 << 20;
std::atomic<int64_t> counted_bytes{0};

/// Linux grants more than this, and then kills the process that touches it.
MemoryLimit physical_limit() {
  struct sysinfo machine {};
  sysinfo(&machine);
  const double installed = static_cast<double>(machine.totalram) * machine.mem_unit;
  const double swap = static_cast<double>(machine.totalswap) * machine.mem_unit;
  const double share = control_group_bytes();
  if (share < installed) return {share + swap, "its control group"};
  return {installed + swap, "this machine"};
}

MemoryLimit process_limit() {
  static const MemoryLimit physical = physical_limit();
  rlimit addresses{};
  getrlimit(RLIMIT_AS, &addresses);
  const auto capped = static_cast<double>(addresses.rlim_cur);
  return capped < physical.bytes ? MemoryLimit{capped, "ulimit -v"} : physical;
}

/// Adds `bytes` to `count`, unless that would pass `limit`.
bool try_add(std::atomic<int64_t>& count, int64_t bytes, double limit) {
  for (int64_t before = count; static_cast<double>(before) + bytes <= limit;) {
    if (count.compare_exchange_weak(before, before + bytes)) return true;
  }
  return false;
}

}  // namespace

MemoryBudget::MemoryBudget(int64_t bytes)
    : bytes_(bytes), used_(std::make_shared<std::atomic<int64_t>>(0)) {
  if (bytes < 1) fail("Context: memory_limit must be at least 1 byte, but is {}", bytes);
}

std::optional<MemoryCharge> MemoryCharge::make(int64_t bytes) {
  MemoryCharge charge;
  charge.bytes_ = bytes;
  if (bytes >= kCountedBytes && !try_add(counted_bytes, bytes, process_limit().bytes)) return {};
  if (const std::optional<MemoryBudget>& budget = current_settings().memory_limit) {
    if (!try_add(*budget->used_, bytes, static_cast<double>(budget->bytes()))) {
      charge.refund();
      return {};
    }
    charge.budget_used_ = budget->used_;
  }
  return charge;
}

void MemoryCharge::refund() const {
  if (bytes_ >= kCountedBytes) counted_bytes -= bytes_;
  if (budget_used_) *budget_used_ -= bytes_;
}

MemoryLimit memory_limit() {
  const MemoryLimit limit = process_limit();
  const std::optional<MemoryBudget>& budget = current_settings().memory_limit;
  if (!budget || static_cast<double>(budget->bytes()) >= limit.bytes) return limit;
  return {static_cast<double>(budget->bytes()), "its context"};
}

void refuse_memory(std::string_view what, double bytes) {
  const std::optional<MemoryBudget>& budget = current_settings().memory_limit;
  if (budget && bytes > static_cast<double>(budget->bytes() - budget->used())) {
    fail<OutOfMemory>(
        "out of memory: {} needs {}, but its context has a memory_limit of {}, with {} in use",
        what, memory_in_words(bytes), memory_in_words(static_cast<double>(budget->bytes())),
        memory_in_words(static_cast<double>(budget->used())));
  }
  const MemoryLimit limit = process_limit();
  fail<OutOfMemory>("out of memory: {} needs {}{}, but the process has a limit of {}, set by {}",
                    what, memory_in_words(bytes),
                    bytes > limit.bytes ? "" : " beside what is in use",
                    memory_in_words(limit.bytes), limit.name);
}

void check_memory(std::string_view what, double bytes) {
  if (bytes > kMiB && bytes > memory_limit().bytes) refuse_memory(what, bytes);
}

std::string memory_in_words(double bytes) {
  if (bytes < kKiB) return fmt::format("{:.0f} bytes", bytes);
  if (bytes < kMiB) return fmt::format("{:.0f} KiB", bytes / kKiB);
  return bytes < kGiB ? fmt::format("{:.0f} MiB", bytes / kMiB)
                      : fmt::format("{:.1f} GiB", bytes / kGiB);
}

}  // namespace transom
