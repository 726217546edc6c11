#pragma once

#include "transom/context.hpp"

// What decides the default number of threads, and whose workers run them.

namespace transom {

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
