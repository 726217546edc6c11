#include "runtime/memory_limit.hpp"

#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <fstream>
#include <limits>

#include "runtime/fail.hpp"

namespace transom {
namespace {

constexpr double kMiB = 1 << 20;
constexpr double kGiB = 1 << 30;

/// The least number in the file `name` of a control group and of those above it. A container sees
/// only the top of its path.
double least_up_to_root(const std::string& root, std::string group, const char* name) {
  double least = std::numeric_limits<double>::infinity();
  for (group += '/'; !group.empty();) {
    group.erase(group.rfind('/'));
    double bytes = 0;
    if (std::ifstream(root + group + name) >> bytes) least = std::min(least, bytes);
    if (group.find('/') == std::string::npos) break;
  }
  return least;
}

/// Lines are "0::PATH" in version 2 of control groups, and "N:memory:PATH" in version 1.
double control_group_limit() {
  double least = std::numeric_limits<double>::infinity();
  std::ifstream groups("/proc/self/cgroup");
  for (std::string number, controller, path; std::getline(groups, number, ':') &&
                                             std::getline(groups, controller, ':') &&
                                             std::getline(groups, path);) {
    if (controller.empty()) {
      least = std::min(least, least_up_to_root("/sys/fs/cgroup", path, "/memory.max"));
    } else if (controller == "memory") {
      least = std::min(least,
                       least_up_to_root("/sys/fs/cgroup/memory", path, "/memory.limit_in_bytes"));
    }
  }
  return least;
}

/// Linux grants more than this, and then kills the process that touches it.
MemoryLimit physical_limit() {
  struct sysinfo machine {};
  sysinfo(&machine);
  const double installed = static_cast<double>(machine.totalram) * machine.mem_unit;
  const double swap = static_cast<double>(machine.totalswap) * machine.mem_unit;
  const double share = control_group_limit();
  if (share < installed) return {share + swap, "its control group"};
  return {installed + swap, "this machine"};
}

}  // namespace

MemoryLimit memory_limit() {
  static const MemoryLimit physical = physical_limit();
  rlimit addresses{};
  getrlimit(RLIMIT_AS, &addresses);
  const auto capped = static_cast<double>(addresses.rlim_cur);
  return capped < physical.bytes ? MemoryLimit{capped, "ulimit -v"} : physical;
}

void refuse_memory(std::string_view what, double bytes) {
  const MemoryLimit limit = memory_limit();
  fail("out of memory: {} needs {}{}, but the process has a limit of {}, set by {}", what,
       memory_in_words(bytes), bytes > limit.bytes ? "" : " beside what is in use",
       memory_in_words(limit.bytes), limit.name);
}

void check_memory(std::string_view what, double bytes) {
  if (bytes > kMiB && bytes > memory_limit().bytes) refuse_memory(what, bytes);
}

std::string memory_in_words(double bytes) {
  return bytes < kGiB ? fmt::format("{:.0f} MiB", bytes / kMiB)
                      : fmt::format("{:.1f} GiB", bytes / kGiB);
}

}  // namespace transom
