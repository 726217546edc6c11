#include "runtime/parallel.hpp"

#include <omp.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <exception>
#include <fstream>
#include <string>

#include "runtime/denormals.hpp"
#include "transom/runtime.hpp"

namespace transom {
namespace {

// Bounds the table of shares on the stack, and catches a count that is really something else.
constexpr int kMaxThreads = 256;

// Starting and joining a team that is still spinning takes about 2 microseconds, and one that has
// gone to sleep ten times that. A thread must get about 10 microseconds of work to pay.
constexpr double kCyclesPerThread = 30'000;

std::atomic<int> chosen_threads{0};

/// Linux marks a process that has forked and not yet run another program: PF_FORKNOEXEC among the
/// flags, the ninth field of its status line. The second field is a name in brackets.
bool loaded_in_forked_child() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status);
  unsigned flags = 0;
  const char* after_name = status.c_str() + (status.rfind(')') + 1);
  return std::sscanf(after_name, "%*s %*s %*s %*s %*s %*s %u", &flags) == 1 &&
         (flags & kForkedWithoutExec) != 0;
}

// libgomp's workers do not survive fork, and the child would wait for them for ever. The handler is
// registered on loading, as the team may have been started by another library, such as PyTorch.
std::atomic<bool> in_forked_child{loaded_in_forked_child()};
[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { in_forked_child = true; });

/// The consecutive tasks that one thread starts with, on a cache line of their own.
struct alignas(64) Share {
  int64_t next;
  int64_t end;

  int64_t take() { return std::atomic_ref(next).fetch_add(1, std::memory_order_relaxed); }
};

}  // namespace

int num_threads() {
  if (in_forked_child) return 1;
  static const int default_threads = std::min(omp_get_max_threads(), kMaxThreads);
  const int chosen = chosen_threads.load(std::memory_order_relaxed);
  return chosen > 0 ? chosen : default_threads;
}

void set_num_threads(int count) {
  if (count < 1 || count > kMaxThreads) {
    fail("set_num_threads: the count must be from 1 to {}, but is {}", kMaxThreads, count);
  }
  chosen_threads = count;
}

int threads_for(double cycles) {
  return static_cast<int>(std::clamp<double>(cycles / kCyclesPerThread, 1, num_threads()));
}

void run_tasks(int64_t tasks, int threads, TaskFunction function, const void* context) {
  threads = static_cast<int>(std::min<int64_t>({threads, tasks, num_threads()}));
  if (threads <= 1 || omp_in_parallel() != 0) {
    const DenormalMode mode(/*flush=*/false);
    for (int64_t task = 0; task < tasks; ++task) function(context, task, 0);
    return;
  }

  // Each thread walks its own stretch of memory, which suits the prefetcher and finds the same
  // cache on the next run, and then helps the others.
  std::array<Share, kMaxThreads> shares;
  for (int i = 0; i < threads; ++i) shares[i] = {tasks * i / threads, tasks * (i + 1) / threads};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;

#pragma omp parallel num_threads(threads)
  {
    const DenormalMode mode(/*flush=*/false);
    const int worker = omp_get_thread_num();
    try {
      for (int i = 0; i < threads; ++i) {
        Share& share = shares[(worker + i) % threads];
        for (int64_t task = share.take(); task < share.end && !failed; task = share.take()) {
          function(context, task, worker);
        }
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace transom
