#include <algorithm>
#include <chrono>
#include <vector>

#include "commands.hpp"
#include "output.hpp"
#include "transom/runtime.hpp"

namespace transom::cli {
namespace {

using Clock = std::chrono::steady_clock;

// A best and a median need a few runs, however slow; more than this many add nothing.
constexpr size_t kFewestRuns = 3;
constexpr size_t kMostRuns = 100'000;

}  // namespace

void bench_command(const CommandOptions& options, double seconds) {
  Subject subject(options.subject);
  InputRules rules = subject.input_rules();
  rules.random = true;
  rules.keep_whole_numbers = false;
  const Tensor input = load_input(options.input, rules).to(subject.device());

  ValuesAndIndices result;
  const auto time_one_run = [&] {
    const Clock::time_point start = Clock::now();
    subject.run(input, result);
    synchronize(subject.device());
    return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
  };
  const double first_ms = time_one_run();
  std::vector<double> times;
  for (double total_ms = 0;
       times.size() < kFewestRuns || (total_ms < 1000 * seconds && times.size() < kMostRuns);) {
    total_ms += times.emplace_back(time_one_run());
  }
  std::sort(times.begin(), times.end());
  const double median_ms = times[times.size() / 2];

  const std::string from = to_string(input.shape());
  const std::string to = to_string(result.values.shape());
  if (options.json) {
    print_result(
        R"({{"best_ms": {}, "median_ms": {}, "first_ms": {}, "runs": {}, "algorithm": "{}", )"
        R"("input": "{}", "output": "{}", "dtype": "{}", "device": "{}", "threads": {}, )"
        R"("instruction_set": "{}"}})"
        "\n",
        times[0], median_ms, first_ms, times.size(), subject.algorithm(), from, to,
        name_of(result.values.dtype()), to_string(subject.device()), num_threads(),
        instruction_set());
    return;
  }
  print_result("{} -> {}, {}\n", from, to, name_of(result.values.dtype()));
  print_result("algorithm  {}\n", subject.algorithm());
  print_result("device     {}\n", subject.device().is_cpu()
                                      ? fmt::format("cpu, {}, {} thread{}", instruction_set(),
                                                    num_threads(), num_threads() == 1 ? "" : "s")
                                      : to_string(subject.device()));
  print_result("best       {:.4g} ms of {} runs\n", times[0], times.size());
  print_result("median     {:.4g} ms\n", median_ms);
  print_result("first      {:.4g} ms, with making the plan\n", first_ms);
}

}  // namespace transom::cli
