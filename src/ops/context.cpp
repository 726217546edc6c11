#include "transom/context.hpp"

#include "kernels/cpu/instruction_set.hpp"
#include "runtime/settings.hpp"
#include "runtime/thread_count.hpp"

namespace transom {
namespace {

detail::Settings override_with(const Context& context, detail::Settings settings) {
  if (context.threads)
    settings.threads = checked_thread_count("Context: threads", *context.threads);
  if (!context.instruction_set.empty()) {
    settings.simd_target = cpu::target_named(context.instruction_set);
  }
  if (context.memory_limit) settings.memory_limit = context.memory_limit;
  if (context.executor) settings.executor = context.executor;
  return settings;
}

}  // namespace

ContextScope::ContextScope(const Context& context)
    : settings_(override_with(context, current_settings())),
      outer_(exchange_settings(&settings_)) {}

ContextScope::~ContextScope() {
  exchange_settings(outer_);
}

}  // namespace transom
