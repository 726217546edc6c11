#pragma once

#include <cstdint>

namespace transom::training {

/// Of steps or images. No run counts this far, and what is added to it stays within 64 bits.
constexpr int64_t kMaxSteps = int64_t{1} << 53;

}  // namespace transom::training
