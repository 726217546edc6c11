#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "output.hpp"
#include "transom/runtime.hpp"
#include "transom/threads.hpp"

namespace transom::cli {
namespace {

std::string_view name_of(ThreadCount::Source source) {
  switch (source) {
    case ThreadCount::Source::physical_cores:
      return "physical cores";
    case ThreadCount::Source::affinity_mask:
      return "affinity mask";
    case ThreadCount::Source::cpu_quota:
      return "control group's CPU quota";
    case ThreadCount::Source::environment:
      return "OMP_NUM_THREADS";
    default:
      return "--threads";  // The command has neither a framework nor a context.
  }
}

}  // namespace

void info_command(bool json) {
  const std::vector<std::string> available = instruction_sets();
  const ThreadCount threads = thread_count();
  if (json) {
    const nlohmann::ordered_json info{{"version", version()},
                                      {"instruction_set", instruction_set()},
                                      {"instruction_sets", available},
                                      {"threads", threads.count},
                                      {"threads_set_by", name_of(threads.source)},
                                      {"gpus", cuda_device_count()}};
    print_result("{}\n", info.dump());
    return;
  }
  print_result("version          {}\n", version());
  print_result("instruction set  {} (available: {})\n", instruction_set(),
               fmt::to_string(fmt::join(available, ", ")));
  print_result("threads          {} ({})\n", threads.count, name_of(threads.source));
  print_result("CUDA GPUs        {}\n", cuda_device_count());
}

}  // namespace transom::cli
