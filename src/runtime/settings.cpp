#include "runtime/settings.hpp"

#include <utility>

namespace transom {
namespace {

constinit const detail::Settings kNothingSet;
constinit thread_local const detail::Settings* in_force = &kNothingSet;

}  // namespace

const detail::Settings& current_settings() {
  return *in_force;
}

const detail::Settings* exchange_settings(const detail::Settings* settings) {
  return std::exchange(in_force, settings);
}

}  // namespace transom
