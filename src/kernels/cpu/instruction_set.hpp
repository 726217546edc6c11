#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace transom::cpu {

/// The Highway targets (HWY_AVX2 and so on) that this CPU and build have, best first.
const std::vector<int64_t>& usable_targets();

/// Throws unless `name` is one of `instruction_sets()`, in any case and with any punctuation.
int64_t target_named(std::string_view name);

/// The target that new plans use: the context's, or else the process's.
int64_t chosen_target();

}  // namespace transom::cpu
