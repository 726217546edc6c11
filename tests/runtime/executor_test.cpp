// The executor by itself. scripts/test-races also runs these tests under ThreadSanitizer, for which
// they share plain variables wherever the executor promises an order.

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <ctime>
#include <filesystem>
#include <numeric>
#include <set>
#include <thread>
#include <vector>

#include "runtime/parallel.hpp"
#include "runtime/thread_count.hpp"
#include "runtime/worker_pool.hpp"
#include "transom/error.hpp"
#include "transom/runtime.hpp"

namespace transom::test {
namespace {

using namespace std::chrono_literals;

// Longer than any thread spins before it sleeps.
constexpr auto kLongPause = 3ms;

class Workers : public testing::Test {
 protected:
  void SetUp() override { set_num_threads(4); }
  void TearDown() override { set_num_threads(usual_); }

 private:
  int usual_ = num_threads();
};

template <class Condition>
bool eventually(const Condition& holds) {
  const auto end = std::chrono::steady_clock::now() + 20s;
  while (!holds() && std::chrono::steady_clock::now() < end) std::this_thread::sleep_for(100us);
  return holds();
}

/// Runs `body` on that many threads, which have all begun before any does so.
template <class Body>
bool on_threads_at_once(int threads, const Body& body) {
  std::atomic<int> arrived = 0;
  run_with_workers(threads, threads - 1, [&](int index) {
    ++arrived;
    if (eventually([&] { return arrived == threads; })) body(index);
  });
  return arrived == threads;
}

bool sums_right(int64_t tasks, int threads) {
  std::vector<int> runs(tasks);
  std::vector<int64_t> sums(threads);
  parallel_for(tasks, threads, [&](int64_t task, int worker) {
    ++runs[task];
    sums.at(worker) += task;
  });
  return runs == std::vector(tasks, 1) &&
         std::reduce(sums.begin(), sums.end()) == tasks * (tasks - 1) / 2;
}

template <class Check>
int status_of_child(const Check& check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);  // The fault that this looks for is a hang.
    _exit(check() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

std::set<std::filesystem::path> threads_of_process() {
  return {std::filesystem::directory_iterator("/proc/self/task"), {}};
}

TEST_F(Workers, EveryTaskRunsOnce) {
  for (const int64_t tasks : {0, 1, 2, 3, 5, 64, 10'000}) {
    for (const int threads : {1, 2, 3, 4, 9}) EXPECT_TRUE(sums_right(tasks, threads));
  }
}

TEST_F(Workers, AnErrorComesBackAndTheWorkersGoOn) {
  const auto fail_all = [](int64_t /*task*/, int /*worker*/) { throw Error("from a task"); };
  const auto fail_last = [](int64_t task, int /*worker*/) {
    if (task == 999) throw Error("from the last task");
  };
  for (int round = 0; round < 50; ++round) {
    EXPECT_THROW(parallel_for(1000, 4, fail_all), Error);
    EXPECT_THROW(parallel_for(1000, 4, fail_last), Error);
    EXPECT_TRUE(sums_right(100, 4));
  }
}

TEST_F(Workers, ACallFromInsideATaskRunsToo) {
  std::vector<int> right(16);
  parallel_for(16, 4, [&](int64_t task, int /*worker*/) { right[task] = sums_right(50, 4); });
  EXPECT_EQ(right, std::vector(16, 1));
}

TEST_F(Workers, SeveralCallersShareThem) {
  std::vector<std::jthread> callers;
  callers.reserve(4);
  for (int caller = 0; caller < 4; ++caller) {
    callers.emplace_back([caller] {
      for (int round = 0; round < 400; ++round) {
        EXPECT_TRUE(sums_right(1 + round, 4));
        std::vector<int> calls(2 + caller);
        run_with_workers(2 + caller, /*pool_size=*/5, [&](int index) {
          ++calls.at(index);
          std::this_thread::yield();
        });
        EXPECT_EQ(calls[0], 1);
        EXPECT_EQ(*std::max_element(calls.begin(), calls.end()), 1);
      }
    });
  }
}

TEST_F(Workers, NoWakeUpIsLostWhileTheyFallAsleep) {
  // The pauses sweep across the moments at which a worker, and then a caller, stops spinning.
  for (auto pause = 0us; pause < kLongPause; pause += 10us + pause / 16) {
    std::this_thread::sleep_for(pause);
    std::vector<int> done(3);
    ASSERT_TRUE(on_threads_at_once(3, [&](int index) {
      std::this_thread::sleep_for(index * pause);
      done[index] = 1;
    }));
    EXPECT_EQ(done, std::vector(3, 1));
  }
}

std::atomic<bool> is_stalled = false;

TEST_F(Workers, OneThatCannotRunDelaysNothing) {
  pthread_t worker{};
  ASSERT_TRUE(on_threads_at_once(2, [&](int index) {
    if (index == 1) worker = pthread_self();
  }));
  std::this_thread::sleep_for(kLongPause);
  const auto usual = std::signal(SIGUSR1, [](int /*signal*/) {
    for (is_stalled = true; is_stalled;) usleep(1000);
  });
  pthread_kill(worker, SIGUSR1);
  ASSERT_TRUE(eventually([] { return is_stalled.load(); }));
  for (int round = 0; round < 100; ++round) EXPECT_TRUE(sums_right(100, 2));
  is_stalled = false;
  EXPECT_TRUE(on_threads_at_once(2, [](int /*index*/) {}));
  std::signal(SIGUSR1, usual);
}

TEST_F(Workers, NoThreadIsMadeAfterTheFirstCall) {
  set_num_threads(16);
  ASSERT_TRUE(sums_right(100, 16));
  const auto before = threads_of_process();
  for (int round = 0; round < 100; ++round) ASSERT_TRUE(sums_right(100, 2 + round % 15));
  for (const auto& thread : threads_of_process()) EXPECT_TRUE(before.contains(thread));
}

TEST_F(Workers, TheySleepSoonAfterTheLastCall) {
  ASSERT_TRUE(on_threads_at_once(4, [](int /*index*/) {}));
  std::this_thread::sleep_for(50ms);
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(100ms);
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 100);
}

TEST_F(Workers, AChildHasItsOwnThoughTheParentsWereBusy) {
  const std::jthread busy([](const std::stop_token& stop) {
    while (!stop.stop_requested()) parallel_for(100, 4, [](int64_t /*task*/, int /*worker*/) {});
  });
  const auto has_workers = [] {
    return num_threads() == 4 && sums_right(100, 4) && on_threads_at_once(3, [](int /*index*/) {});
  };
  for (int round = 0; round < 10; ++round) EXPECT_EQ(status_of_child(has_workers), 0);
}

TEST_F(Workers, AProcessMayExitWhileTheyWork) {
  EXPECT_EQ(status_of_child([]() -> bool {
              static std::atomic<int> tasks = 0;
              std::thread([] {
                for (;;) parallel_for(100, 4, [](int64_t /*task*/, int /*worker*/) { ++tasks; });
              }).detach();
              std::exit(eventually([] { return tasks > 10'000; }) ? 0 : 1);
            }),
            0);
}

}  // namespace
}  // namespace transom::test
