#pragma once

#include "transom/pixels.hpp"

namespace transom {

/// How many channels `prepare_pixels` makes of pixels that have `given`.
int64_t prepared_channels(int64_t given, const InputRules& rules, const PictureOptions& options);

}  // namespace transom
