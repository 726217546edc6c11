#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace transom {

/// A host program's own threads, which Transom then uses instead of starting any.
class Executor {
 public:
  virtual ~Executor() = default;

  /// How many calls of `work` it can run at once, counting the thread that calls `run`.
  virtual int threads() const = 0;

  /// Calls `work(0)` to `work(count - 1)`, on any threads and in any order, and waits for them.
  /// Each call takes tasks until none is left. So once one has returned, those that have not begun
  /// may be dropped. `work` never throws. Several threads may call `run` at once.
  virtual void run(int count, const std::function<void(int)>& work) = 0;
};

/// A limit on the memory for tensors, packed weights and workspaces. Copies share one count.
class MemoryBudget {
 public:
  MemoryBudget(int64_t bytes);

  int64_t bytes() const { return bytes_; }
  /// What was allocated under this budget and is not yet freed.
  int64_t used() const { return *used_; }

 private:
  friend class MemoryCharge;

  int64_t bytes_;
  std::shared_ptr<std::atomic<int64_t>> used_;
};

/// What a plan or a model may use of the machine. A field that is not set follows the enclosing
/// `ContextScope`, or else the process-wide default of runtime.hpp.
struct Context {
  /// The most threads that one call uses. With an `executor`, the default is that one's count.
  std::optional<int> threads;
  /// One of `instruction_sets()`. A plan keeps the one that it was made with.
  std::string instruction_set;
  /// In bytes. An allocation on the CPU that would pass it throws an `Error`.
  std::optional<MemoryBudget> memory_limit;
  std::shared_ptr<Executor> executor;
};

namespace detail {

/// The checked fields of all the contexts in force. Zero means not set.
struct Settings {
  int threads = 0;
  int64_t simd_target = 0;
  std::optional<MemoryBudget> memory_limit;
  std::shared_ptr<Executor> executor;
};

}  // namespace detail

/// While it lives, puts a copy of a context in force on this thread and in the tasks that this
/// thread starts. Scopes nest, and must be local variables.
class ContextScope {
 public:
  /// Throws an `Error` for a count or an instruction set that cannot be used.
  explicit ContextScope(const Context& context);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  detail::Settings settings_;
  const detail::Settings* outer_;
};

}  // namespace transom
