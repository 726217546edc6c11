#pragma once

#include <string>
#include <string_view>
#include <vector>

// The setters here change the defaults of the whole process. The getters also heed a `Context`
// that is in force on the calling thread.

namespace transom {

std::string_view version();

/// The most threads that one call uses. Results have the same bits for every count.
/// Defaults to `OMP_NUM_THREADS`, else to the least of the physical cores, the affinity mask and
/// the control group's CPU quota.
int num_threads();
void set_num_threads(int count);

/// The instruction set that new plans use, such as "AVX-512", "AVX2" or "NEON".
std::string instruction_set();

/// Every instruction set that both this build and this CPU have, best first.
std::vector<std::string> instruction_sets();

/// Makes new plans use one of `instruction_sets()`. The environment variable `TRANSOM_ISA` does
/// the same at start-up. Existing plans keep theirs.
void set_instruction_set(std::string_view name);

}  // namespace transom
