#include "graph/budget.hpp"

#include "runtime/fail.hpp"
#include "runtime/memory_limit.hpp"

namespace transom::graph {
namespace {

// A tenth of a second's work, and far more than any arithmetic on shapes.
constexpr double kFreeValues = 1 << 23;
// Standardising weights takes about ten times their number, and a grid of positions a few times an
// image's pixels.
constexpr double kValuesPerGiven = 64;
// Below what a core multiplies and adds in the time that fresh memory takes to fill.
constexpr double kMultiplyAddsPerValue = 16;

}  // namespace

Budget::Budget(double given) : limit_(kFreeValues + kValuesPerGiven * given) {}

void Budget::spend(double values) {
  spend_work(values * kMultiplyAddsPerValue);
  kept_ += values;
  check_memory("working out the model's constants and tables", kept_ * sizeof(float));
}

void Budget::spend_work(double multiply_adds) {
  spent_ += multiply_adds / kMultiplyAddsPerValue;
  if (spent_ <= limit_) return;
  fail(
      "working out the model's constants and tables would take {:.0f} values, but the limit is "
      "{:.0f}: {:.0f}, and {:.0f} for each value of its weights and inputs",
      spent_, limit_, kFreeValues, kValuesPerGiven);
}

}  // namespace transom::graph
