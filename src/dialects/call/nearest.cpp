#include <algorithm>
#include <cmath>
#include <set>

#include "dialects/call/constants.hpp"
#include "dialects/call/signature.hpp"
#include "geometry/samples.hpp"
#include "runtime/fail.hpp"
#include "tensor/strides.hpp"

// Finds arguments that work by trying neighbours on the dialect itself, so that no rule is stated
// twice and every suggestion is known to pass.

namespace transom {
namespace {

using call::Bound;
using call::integer_value;
using call::Value;

// Enough to show the ways out, and few enough to read.
constexpr size_t kMaxSuggestions = 5;
// Bounds the search for two changes at once, which takes about 10 microseconds a try.
constexpr size_t kMaxTries = 20'000;
// Every try copies the call. Real ones have a few hundred characters.
constexpr size_t kLongestSearchedCall = 1000;
// The most that any argument holds: TensorFlow's four pairs of padding, with their five lists.
constexpr size_t kMostVariedValues = 13;

struct Change {
  std::string parameter;
  Value value;
  double distance = 0;
};

/// Every small size, and those that an argument could be meant to match.
std::set<int64_t> likely_sizes(int64_t current, const Shape& input, const Shape& weights) {
  // Windows and paddings are rarely larger, and an output size is rarely further off.
  constexpr int64_t kReach = 12;
  // Leaves room for the arithmetic below; no argument may be this large.
  const auto bounded = [](int64_t size) { return std::clamp<int64_t>(size, 0, int64_t{1} << 50); };
  std::set<int64_t> sizes;
  for (int64_t step = 0; step <= kReach; ++step) {
    sizes.insert({step, bounded(current) + step, bounded(bounded(current) - step)});
  }
  for (const int64_t size : weights) sizes.insert(bounded(size));
  for (const int64_t size : input) {
    for (const int64_t stride : {1, 2, 3, 4}) {
      for (int64_t step = -1; step <= 4; ++step)
        sizes.insert(bounded(bounded(size) * stride + step));
    }
  }
  return sizes;
}

/// Changes of one whole number within `value`, and of neighbours alike, as a height and a width
/// are.
void add_number_changes(const std::string& parameter, const Value& value, const Shape& input,
                        const Shape& weights, std::vector<Change>& changes) {
  if (value.kind == Value::Kind::integer) {
    for (const int64_t size : likely_sizes(value.integer, input, weights)) {
      changes.push_back({parameter, integer_value(size), std::abs(size - value.real)});
    }
  }
  for (size_t i = 0; i < value.items.size() && value.items.size() <= 2 + kMaxSpatialAxes; ++i) {
    std::vector<Change> inner;
    add_number_changes(parameter, value.items[i], input, weights, inner);
    for (const Change& change : inner) {
      Value list = value;
      list.items[i] = change.value;
      changes.push_back({parameter, list, change.distance});
      if (i + 1 == value.items.size()) continue;
      list.items[i + 1] = change.value;
      changes.push_back({parameter, list, 2 * change.distance + 1});
      if (value.items.size() % 2 == 0 || i + 2 == value.items.size()) continue;
      list.items[i + 2] = change.value;
      changes.push_back({parameter, list, 3 * change.distance + 2});
    }
  }
}

std::vector<Change> changes_of(const Bound& call, const Shape& input, const Shape& weights) {
  std::vector<Change> changes;
  for (const Bound::Slot& slot : call.slots) {
    if (call::is_inert(slot.name) || call::is_tensor(call, slot.name)) continue;
    const Value& value = call.value(slot.name);
    const auto offer = [&](const Value& other, double distance) {
      changes.push_back({slot.name, other, distance});
    };
    if (count_values(value) <= kMostVariedValues) {
      add_number_changes(slot.name, value, input, weights, changes);
    }
    if (value.kind == Value::Kind::boolean)
      offer(call::parse_value(value.integer ? "False" : "True"), 1);
    if (value.kind == Value::Kind::real) {
      for (const double number : {1.0, 0.9, 0.5, 0.0}) {
        offer(call::parse_value(fmt::format("{}", number)), std::abs(number - value.real));
      }
    }
    if (slot.name == "padding") {
      for (const char* name : {"'SAME'", "'VALID'", "'same'", "'valid'"}) {
        const bool upper_case = name[1] < 'a';
        const bool similar = (name[1] | ' ') == (value.text.c_str()[1] | ' ');
        if (upper_case == (call.signature->dialect() == Dialect::tf)) {
          offer(call::parse_value(name), similar ? 0.5 : 1);
        }
      }
      for (int64_t size = 0; value.kind == Value::Kind::string && size < 2; ++size) {
        offer(integer_value(size), size == 1 ? 0.75 : 2);
      }
    }
    // Giving an argument up is further than any nudge.
    if (slot.argument && slot.fallback) offer(*slot.fallback, 1e18);
  }
  std::stable_sort(changes.begin(), changes.end(),
                   [](const Change& a, const Change& b) { return a.distance < b.distance; });
  changes.resize(std::min(changes.size(), kMaxTries));
  return changes;
}

/// The result's shape, if the call is accepted.
std::optional<Shape> try_call(Bound call, const Shape& input, const Shape& weights) {
  try {
    return Call(std::make_shared<const Bound>(std::move(call)))
        .resolve(input, weights)
        .back()
        .output;
  } catch (const Error&) {
    return std::nullopt;
  }
}

class Search {
 public:
  Search(const Bound& call, const Shape& input, const Shape& weights)
      : call_(call), input_(input), weights_(weights), changes_(changes_of(call, input, weights)) {}

  std::vector<std::string> run() {
    std::set<std::string> mended;
    for (const Change& change : changes_) {
      if (!mended.contains(change.parameter) && offer(call_.with(change.parameter, change.value))) {
        mended.insert(change.parameter);
      }
    }
    other_weights();
    other_input();
    if (lines_.empty()) two_changes();
    if (lines_.empty()) only_required();
    lines_.resize(std::min(lines_.size(), kMaxSuggestions));
    return lines_;
  }

 private:
  bool offer(const Bound& call) {
    const std::optional<Shape> output = try_call(call, input_, weights_);
    if (output) lines_.push_back(fmt::format("{} gives {}", call.text(), to_string(*output)));
    return output.has_value();
  }

  bool offer_shapes(const Shape& input, const Shape& weights) {
    const std::optional<Shape> output = try_call(call_, input, weights);
    if (!output) return false;
    const bool new_input = input != input_;
    lines_.push_back(fmt::format("the same call with {} of {} gives {}",
                                 new_input ? "an input" : "weights",
                                 to_string(new_input ? input : weights), to_string(*output)));
    return true;
  }

  /// The other framework's order, swapped channel axes, or one axis that matches the input.
  void other_weights() {
    const int rank = weights_.rank();
    if (rank != call_.spatial_axes() + 2) return;
    const bool is_torch = call_.signature->dialect() == Dialect::torch;
    Shape to_hwio;
    for (int axis = 2; axis < rank; ++axis) to_hwio.push_back(axis);
    for (const int axis : {1, 0}) to_hwio.push_back(axis);
    Shape swapped = all_axes(rank);
    std::swap(swapped[is_torch ? 0 : rank - 2], swapped[is_torch ? 1 : rank - 1]);
    for (const Shape& axes : {swapped, is_torch ? inverse(to_hwio) : to_hwio}) {
      if (offer_shapes(input_, permuted(weights_, axes))) return;
    }
    for (int axis = 0; axis < rank; ++axis) {
      for (const int64_t size : input_) {
        Shape weights = weights_;
        weights[axis] = size;
        if (offer_shapes(input_, weights)) return;
      }
    }
  }

  /// The other layout, a batch axis, or the smallest larger image.
  void other_input() {
    const bool nchw = call_.layout() == Layout::nchw;
    const int count = call_.spatial_axes(input_);
    if (input_.rank() == count + 1 && offer_shapes(with_batch_axis(input_), weights_)) return;
    if (input_.rank() != count + 2) return;
    const Shape channels_last = order_with_innermost(input_.rank(), 1);
    if (offer_shapes(permuted(input_, nchw ? inverse(channels_last) : channels_last), weights_))
      return;
    constexpr int64_t kLargestSide = 256;  // Larger than any window in use.
    for (int64_t side = 1; side <= kLargestSide; ++side) {
      Shape input = input_;
      for (int64_t& size : std::span(&input[nchw ? 2 : 1], count)) size = std::max(size, side);
      if (input != input_ && offer_shapes(input, weights_)) return;
    }
  }

  void two_changes() {
    size_t tries = 0;
    for (size_t second = 1; second < changes_.size() && tries < kMaxTries; ++second) {
      const Bound changed = call_.with(changes_[second].parameter, changes_[second].value);
      for (size_t first = 0; first < second; ++first) {
        const Change& change = changes_[first];
        if (change.parameter == changes_[second].parameter || change.distance == 0) continue;
        ++tries;
        if (offer(changed.with(change.parameter, change.value))) return;
      }
    }
  }

  void only_required() {
    Bound plain = call_;
    for (const Bound::Slot& slot : call_.slots) {
      if (slot.argument && slot.fallback) plain = plain.with(slot.name, *slot.fallback);
    }
    offer(plain);
  }

  const Bound& call_;
  const Shape& input_;
  const Shape& weights_;
  std::vector<Change> changes_;
  std::vector<std::string> lines_;
};

}  // namespace

std::vector<std::string> Call::nearest_working(const Shape& input, const Shape& weights) const {
  // Without weights that it needs, or with weights that it has no use for, no argument helps.
  const bool has_weights = weights.rank() > 0;
  if (has_weights ? !weight_layout() : weight_layout() && !is_layer()) return {};
  if (text().size() > kLongestSearchedCall) return {};
  return Search(*bound_, input, weights).run();
}

}  // namespace transom
