#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>
#include <vector>

#include "commands.hpp"
#include "output.hpp"
#include "transom/runtime.hpp"

namespace transom::cli {
namespace {

using Clock = std::chrono::steady_clock;

// A best and a median need a few runs, however slow; more than this many add nothing.
constexpr size_t kMinRuns = 3;
constexpr size_t kMaxRuns = 100'000;

}  // namespace

void bench_command(const CommandOptions& options, double seconds) {
  Subject subject(options.subject);
  InputRules rules = subject.input_rules();
  rules.random = true;
  rules.keep_whole_numbers = false;
  const Tensor input =
      read_input(options.input.located(), rules, options.input.options).to(subject.device());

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
       times.size() < kMinRuns || (total_ms < 1000 * seconds && times.size() < kMaxRuns);) {
    total_ms += times.emplace_back(time_one_run());
  }
  std::sort(times.begin(), times.end());
  const double median_ms = times[times.size() / 2];

  const std::string from = to_string(input.shape());
  const std::string to = to_string(result.values.shape());
  if (options.json) {
    const nlohmann::ordered_json json{{"best_ms", times[0]},
                                      {"median_ms", median_ms},
                                      {"first_ms", first_ms},
                                      {"runs", times.size()},
                                      {"algorithm", subject.algorithm()},
                                      {"input", from},
                                      {"output", to},
                                      {"dtype", name_of(result.values.dtype())},
                                      {"device", to_string(subject.device())},
                                      {"threads", num_threads()},
                                      {"instruction_set", instruction_set()}};
    print_result(json.dump() + "\n");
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
