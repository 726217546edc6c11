// The fast kernels against their plain twins, on any geometry. The bytes are a script for the dice.
// A layer that is too large to run is only planned, which must stay quick and small.

#include <gtest/gtest.h>

#include <utility>

#include "fuzz/target.hpp"
#include "geometry/validate.hpp"
#include "support/refusal.hpp"
#include "support/twins.hpp"
#include "transom/size_rules.hpp"

namespace transom::fuzz {
namespace {

using namespace test;

// A few milliseconds of the plain loops under the sanitizers.
constexpr double kMaxElements = 2e4;
constexpr double kMaxTerms = 4e5;
// Weights that are packed for a layer that is only planned.
constexpr double kMaxWeights = 1e5;

/// Mostly up to `usual`, at times larger, and at times next to a power of two up to 2^`bits`.
int64_t any_size(Dice& dice, int64_t least, int64_t usual, int bits) {
  switch (dice.between(0, 15)) {
    case 15: {
      const int64_t power = int64_t{1} << dice.between(0, bits);
      return std::max(least, power + dice.between(-2, 1));
    }
    case 14:
      return dice.between(least, 16 * usual);
    default:
      return dice.between(least, usual);
  }
}

Axis any_axis(Dice& dice, bool ceil_mode) {
  const auto argument = [&](int64_t least, int64_t usual) {
    return std::min(any_size(dice, least, usual, 31), kMaxWindowArgument);
  };
  Axis axis = fitted({any_size(dice, 1, 20, 40), argument(1, 5), argument(1, 2),
                      dice.one_in(3) ? argument(1, 3) : 1, argument(0, 2), argument(0, 2)},
                     ceil_mode);
  if (axis.output > 1 && dice.one_in(8)) axis.output = dice.between(1, axis.output);
  return axis;
}

double count(const Shape& shape) {
  return static_cast<double>(shape.elements());
}

template <class Layer>
bool is_small(const Layer& layer, double terms) {
  return count(layer.input_shape()) + count(layer.output_shape()) <= kMaxElements &&
         terms <= kMaxTerms;
}

Convolution any_convolution(Dice& dice) {
  const int64_t groups = dice.one_in(3) ? any_size(dice, 1, 20, 16) : 1;
  const auto channels = [&] { return groups * (dice.one_in(4) ? 1 : any_size(dice, 1, 36, 16)); };
  Convolution layer{.geometry = {any_size(dice, 1, 2, 40), channels(), channels(), groups,
                                 any_axis(dice, false), any_axis(dice, false)},
                    .transposed = dice.one_in(3),
                    .layout = Layout::nhwc,
                    .weight_layout = dice.one_of({WeightLayout::oihw, WeightLayout::hwio})};
  if (!layer.transposed) layer.geometry.pad_mode = static_cast<PadMode>(dice.between(0, 3));
  return layer;
}

Pooling any_pooling(Dice& dice) {
  const bool ceil_mode = dice.one_in(2);
  Pooling pooling{.geometry = {any_size(dice, 1, 2, 40), any_size(dice, 1, 36, 40),
                               any_axis(dice, ceil_mode), any_axis(dice, ceil_mode)},
                  .kind = dice.one_of({Pooling::Kind::max, Pooling::Kind::average}),
                  .divisor = static_cast<Divisor>(dice.between(0, 2)),
                  .fixed_divisor = dice.one_of({3, -2}),
                  .indexing = static_cast<Indexing>(dice.between(0, 2)),
                  .layout = Layout::nhwc};
  pooling.geometry.adaptive = dice.one_in(4);
  for (Axis* axis : {&pooling.geometry.height, &pooling.geometry.width}) {
    if (pooling.geometry.adaptive)
      *axis = {.input = axis->input, .output = any_size(dice, 1, 9, 40)};
  }
  return pooling;
}

/// A layer that has passed its checks is not refused later.
template <class Action>
void must_accept(const Action& action) {
  ASSERT_EQ(refusal(action), "accepted");
}

/// The gradient of a padding that copies inputs passes through a padded tensor, which can be past a
/// limit of size when the input is not.
Convolution with_copies_as_inputs(Convolution layer) {
  if (layer.geometry.pad_mode == PadMode::zeros) return layer;
  for (Axis* axis : {&layer.geometry.height, &layer.geometry.width})
    axis->input += std::exchange(axis->pad_before, 0) + std::exchange(axis->pad_after, 0);
  return layer;
}

void try_convolution(Dice& dice) {
  const Convolution layer = any_convolution(dice);
  SCOPED_TRACE(describe(layer));
  validate("fuzz", layer);
  const double weight_count = count(layer.weight_shape());
  if (weight_count > kMaxWeights) return;
  std::string algorithm =
      dice.one_of({"", "direct", "planar", "narrow", "depthwise", "winograd", "winograd"});
  const Tensor weights = Tensor::zeros(layer.weight_shape());
  const Layout order = dice.one_of({Layout::nhwc, Layout::nchw});
  const auto check_plan = [&] {
    const ConvPlan plan(layer, weights, {}, {.memory_order = order, .algorithm = algorithm});
    ASSERT_LE(plan.scratch_bytes(), (8 << 20) + 1024 * weight_count) << plan.algorithm();
  };
  // An algorithm may decline a layer, but the automatic choice may not.
  if (algorithm.empty() || !attempt("algorithm", check_plan)) {
    algorithm.clear();
    must_accept(check_plan);
  }

  const ConvGeometry& g = layer.geometry;
  const double pixels = static_cast<double>(g.batch) *
                        std::max(static_cast<double>(g.height.input) * g.width.input,
                                 static_cast<double>(g.height.output) * g.width.output);
  const Convolution padded = with_copies_as_inputs(layer);
  if (!is_small(layer, pixels * weight_count) || weight_count > kMaxElements) {
    return must_accept([&] {
      const ConvWeightGradientPlan for_weights(layer);
      if (refusal([&] { validate("fuzz", padded); }) != "accepted") return;
      const ConvInputGradientPlan for_input(layer, weights);
    });
  }
  const int64_t part = dice.between(0, 5);
  const double padded_pixels =
      1.0 * g.batch * padded.geometry.height.input * padded.geometry.width.input;
  const bool can_reverse =
      g.pad_mode == PadMode::zeros || padded_pixels * weight_count <= kMaxTerms;
  must_accept([&] {
    if (part == 5) return check_weight_gradient(layer, dice);
    if (part == 4 && can_reverse) return check_input_gradient(layer, dice);
    check_conv(layer, algorithm, dice, Bound::cancelling_terms);
  });
}

void try_pooling(Dice& dice) {
  const Pooling pooling = any_pooling(dice);
  SCOPED_TRACE(describe(pooling));
  validate("fuzz", pooling);
  const bool maxima = pooling.kind == Pooling::Kind::max;
  const DType dtype =
      maxima ? dice.one_of({DType::float32, DType::uint8, DType::int8}) : DType::float32;
  const bool indices = maxima && dtype == DType::float32 && dice.one_in(2);
  const PoolGeometry& g = pooling.geometry;
  const auto taps = [&](const Axis& axis) {
    return 1.0 * (g.adaptive ? axis.input / axis.output + 2 : std::min(axis.kernel, axis.input));
  };
  must_accept([&] {
    if (!is_small(pooling, count(pooling.output_shape()) * taps(g.height) * taps(g.width))) {
      const Layout order = dice.one_of({Layout::nhwc, Layout::nchw});
      const PoolPlan plan(pooling, {.dtype = dtype, .memory_order = order, .indices = indices});
      ASSERT_LE(plan.scratch_bytes(), (8 << 20) + 4 * count(pooling.input_shape()))
          << plan.algorithm();
      const PoolGradientPlan for_input(pooling);
    } else if (dice.one_in(4)) {
      check_pool_gradient(pooling, dice);
    } else {
      check_pool(pooling, dtype, indices, dice);
    }
  });
}

}  // namespace

void try_input(std::string_view bytes) {
  static const std::vector<std::string> sets = instruction_sets();
  Dice dice(1, bytes);
  set_instruction_set(sets[dice.between(0, 255) % sets.size()]);
  set_num_threads(dice.one_of({1, 1, 1, 3}));
  dice.one_in(2) ? try_pooling(dice) : try_convolution(dice);
  require(!testing::Test::HasFailure(), "the fast kernel is like its twin");
}

}  // namespace transom::fuzz
