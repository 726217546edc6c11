#include "commands.hpp"
#include "io/strings.hpp"
#include "output.hpp"
#include "transom/runtime.hpp"

namespace transom::cli {

void info_command(bool json) {
  const std::vector<std::string> available = instruction_sets();
  if (json) {
    print_result(R"({{"version": "{}", "instruction_set": "{}", "instruction_sets": ["{}"], )"
                 R"("threads": {}, "gpus": {}}})"
                 "\n",
                 version(), instruction_set(), strings::join(available, R"(", ")"), num_threads(),
                 cuda_device_count());
    return;
  }
  print_result("version          {}\n", version());
  print_result("instruction set  {} (available: {})\n", instruction_set(),
               strings::join(available));
  print_result("threads          {}\n", num_threads());
  print_result("CUDA GPUs        {}\n", cuda_device_count());
}

}  // namespace transom::cli
