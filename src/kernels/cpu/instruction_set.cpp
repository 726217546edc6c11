#include "kernels/cpu/instruction_set.hpp"

#include "kernels/cpu/simd/targets.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <hwy/highway.h>
#include <hwy/targets.h>

#include <atomic>
#include <cctype>
#include <cstdlib>

#include "runtime/fail.hpp"
#include "runtime/settings.hpp"
#include "transom/runtime.hpp"

namespace transom {
namespace {

std::string name_of_target(int64_t target) {
  if (target == HWY_AVX3) return "AVX-512";
  if (target == HWY_EMU128 || target == HWY_SCALAR) return "portable";
  return hwy::TargetName(target);
}

/// Lets "avx512" stand for "AVX-512".
std::string letters_and_digits(std::string_view name) {
  std::string plain;
  for (const unsigned char letter : name) {
    if (std::isalnum(letter) != 0) plain += static_cast<char>(std::tolower(letter));
  }
  return plain;
}

std::atomic<int64_t>& choice() {
  static std::atomic<int64_t> target = [] {
    const char* name = std::getenv("TRANSOM_ISA");
    return name != nullptr && *name != '\0' ? cpu::target_named(name)
                                            : cpu::usable_targets().front();
  }();
  return target;
}

}  // namespace

const std::vector<int64_t>& cpu::usable_targets() {
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

int64_t cpu::target_named(std::string_view name) {
  for (const int64_t target : usable_targets()) {
    if (letters_and_digits(name_of_target(target)) == letters_and_digits(name)) return target;
  }
  fail("the instruction set '{}' is not available; this CPU and build have {}", name,
       fmt::join(instruction_sets(), ", "));
}

int64_t cpu::chosen_target() {
  const int64_t of_context = current_settings().simd_target;
  return of_context != 0 ? of_context : choice().load(std::memory_order_relaxed);
}

std::string instruction_set() {
  return name_of_target(cpu::chosen_target());
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const int64_t target : cpu::usable_targets()) names.push_back(name_of_target(target));
  return names;
}

void set_instruction_set(std::string_view name) {
  choice() = cpu::target_named(name);
}

}  // namespace transom
