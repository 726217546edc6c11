#pragma once

#include <string_view>

#include "transom/context.hpp"

namespace transom {

/// The most threads of one call. It bounds tables on the stack, and catches a count that is really
/// something else.
constexpr int kMaxThreads = 256;

/// Throws unless `count` is from 1 to `kMaxThreads`. `what` is the subject of the message.
int checked_thread_count(std::string_view what, int count);

/// Aligned so that it can be an atomic without a lock.
struct alignas(8) ThreadCount {
  enum class Source {
    physical_cores,
    affinity_mask,
    cpu_quota,
    environment,
    framework,
    set_num_threads,
    context
  };

  int count;
  Source source;
};

/// `num_threads()`, and what decided it.
ThreadCount thread_count();

/// The logical CPUs in the process's affinity mask, up to `kMaxThreads`.
int usable_cpus();

/// A framework in this process, such as PyTorch, whose workers would compete with ours. Its count
/// of threads, when a process first asks for ours, caps the default and a count that was set before
/// a fork.
class Framework : public Executor {
 public:
  /// Whether `run` can be called now for that many threads. If not, our own workers do the work.
  virtual bool has_workers_for(int count) const = 0;
};

/// The framework must live until the process ends.
void set_framework(Framework* framework);
Framework* framework();

}  // namespace transom
