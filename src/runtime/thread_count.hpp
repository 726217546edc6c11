#pragma once

#include <string_view>

#include "transom/threads.hpp"

namespace transom {

/// The most threads of one call. It bounds tables on the stack, and catches a count that is really
/// something else.
constexpr int kMaxThreads = 256;

/// Throws unless `count` is from 1 to `kMaxThreads`. `what` is the subject of the message.
int checked_thread_count(std::string_view what, int count);

/// The logical CPUs in the process's affinity mask, up to `kMaxThreads`.
int usable_cpus();

}  // namespace transom
