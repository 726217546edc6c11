#pragma once

#include "transom/context.hpp"

namespace transom {

/// What the contexts in force on this thread have set.
const detail::Settings& current_settings();

/// Puts `settings` in force on this thread, and returns those that must be put back afterwards.
const detail::Settings* exchange_settings(const detail::Settings* settings);

}  // namespace transom
