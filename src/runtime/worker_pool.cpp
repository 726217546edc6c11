#include "runtime/worker_pool.hpp"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <memory>
#include <span>
#include <thread>

#include "runtime/thread_count.hpp"

namespace transom {
namespace {

// Spinning bridges the gap between two layers. On a busy machine it uses up the thread's turn on
// the core: from 50 to 200 microseconds did equally well there, and 20 or 1,000 did worse.
constexpr std::chrono::microseconds kSpinTime{100};

/// Tells the CPU that this is a waiting loop, which leaves the core to its other thread.
void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

template <class Condition>
bool spin_until(const Condition& holds) {
  if (holds()) return true;
  const auto end = std::chrono::steady_clock::now() + kSpinTime;
  while (!holds()) {
    if (std::chrono::steady_clock::now() > end) return false;
    relax();
  }
  return true;
}

/// Unlike a condition variable, a semaphore never holds up the thread that signals it.
void sleep_on(sem_t& semaphore) {
  while (sem_wait(&semaphore) != 0) {  // A signal handler has interrupted it.
  }
}

/// A thread and its mailbox, which one caller at a time holds.
class alignas(64) Worker {
 public:
  bool try_hold() { return !held_.load(std::memory_order_relaxed) && !held_.exchange(true); }

  void offer(const std::function<void(int)>& work, int index) {
    if (!started_) start();
    work_ = &work;
    index_ = index;
    state_ = State::offered;
    if (asleep_ && asleep_.exchange(false)) sem_post(&offered_);
  }

  void withdraw_offer() { move(State::offered, State::idle); }

  void wait_and_release() {
    if (!spin_until([&] { return state_ == State::idle; }) &&
        move(State::running, State::awaited)) {
      sleep_on(finished_);
    }
    held_.store(false, std::memory_order_release);
  }

 private:
  /// `awaited` is running while the caller sleeps.
  enum class State { idle, offered, running, awaited };

  bool move(State from, State to) { return state_.compare_exchange_strong(from, to); }

  void start() {
    started_ = true;
    sem_init(&offered_, 0, 0);
    sem_init(&finished_, 0, 0);
    try {
      std::thread(&Worker::serve, this).detach();
    } catch (const std::exception&) {
      // The system allows no more threads. Nobody takes this worker's offers, which does no harm.
    }
  }

  [[noreturn]] void serve() {
    pthread_setname_np(pthread_self(), "transom");
    // The caller that started this thread may be pinned to one core.
    if (cpu_set_t mask; sched_getaffinity(getpid(), sizeof mask, &mask) == 0) {
      sched_setaffinity(0, sizeof mask, &mask);
    }
    for (;;) {
      if (!spin_until([&] { return state_ == State::offered; })) {
        asleep_ = true;
        // A caller that clears the flag posts the semaphore, and each post needs its wait.
        if (state_ != State::offered || !asleep_.exchange(false)) sleep_on(offered_);
      }
      if (!move(State::offered, State::running)) continue;
      (*work_)(index_);
      if (state_.exchange(State::idle) == State::awaited) sem_post(&finished_);
    }
  }

  std::atomic<bool> held_{false};
  std::atomic<bool> asleep_{false};
  std::atomic<State> state_{State::idle};
  bool started_ = false;
  const std::function<void(int)>* work_ = nullptr;
  int index_ = 0;
  sem_t offered_{};
  sem_t finished_{};
};

// There is no lock that a fork could find taken, and no destructor that could run at exit while a
// worker still looks at its mailbox.
constinit std::array<Worker, kMaxThreads - 1> workers;

[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  for (Worker& worker : workers) std::construct_at(&worker);
});

}  // namespace

void run_with_workers(int threads, int pool_size, const std::function<void(int)>& work) {
  // A lone caller gives each index to the same worker every time, which finds its data in cache.
  std::array<Worker*, kMaxThreads> held;
  int count = 0;
  for (Worker& worker : std::span(workers).first(pool_size)) {
    if (count + 1 >= threads) break;
    if (!worker.try_hold()) continue;
    held[count++] = &worker;
    worker.offer(work, count);
  }
  work(0);
  for (Worker* worker : std::span(held).first(count)) worker->withdraw_offer();
  for (Worker* worker : std::span(held).first(count)) worker->wait_and_release();
}

}  // namespace transom
