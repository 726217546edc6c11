// Seeded graphs with branches: all the passes and the vector kernels, against no pass and the plain
// ones.

#include "graph/sketch.hpp"
#include "tensor/strides.hpp"

namespace transom::test {
namespace {

using Kind = layers::Activation::Kind;

/// Mostly images. Volumes are few, as their plain loops take long.
Shape input_shape(int seed, int64_t batch) {
  return seed % 10 == 9  ? Shape{batch, 8, 8, 8, 8}
         : seed % 10 > 6 ? Shape{batch, 8, 8}
                         : Shape{batch, 8, 8, 8};
}

/// Each keeps the shape, whose sizes after the first are all 8, so that any can read any.
Symbol random_node(Sketch& s, const Symbol& a, const Symbol& b, Dice& dice) {
  const int rank = a.shape.rank();
  const auto axis = static_cast<int>(dice.between(1, rank - 1));
  const auto pad = [&](PadMode mode) {
    layers::Padding padding{with_sides(a, {0, 0}, 1), with_sides(a, {0, 0}, 1), mode};
    padding.after[rank - 1] += std::exchange(padding.before[rank - 1], 0);
    return s.add(padding, {a});
  };
  const auto joined = [&] { return s.add(graph::Concat{axis}, {a, b}); };
  layers::Resize doubling{
      {},
      dice.one_of({layers::Resize::Filter::nearest, layers::Resize::Filter::linear}),
      layers::Resize::Coordinates::half_pixel};
  for (int side = 2; side < rank; ++side) doubling.axes.push_back({side, 8, 2});
  const auto enlarged = [&](const Symbol& half) {
    const Symbol filters = s.weight(with_sides(a, {8, 8}, 2));
    const onnx::WindowAttributes window{.strides = std::vector<int64_t>(spatial_axes(a), 2)};
    return s.add(onnx::resolve_conv_transpose(half.shape, filters.shape, window), {half, filters});
  };
  const Shape channels_last = order_with_innermost(rank, 1);
  const Shape grouped{a.shape[0], 2, 4, 8, elements_between(a.shape, 3, rank)};
  // clang-format off
  switch (dice.between(0, 22)) {
    case 0:  return s.conv(a);
    case 1:  return s.conv(a, 1, 0);
    case 2:  return s.conv(a, 3, 1, 8);
    case 3:  return s.conv(pad(dice.one_of({PadMode::zeros, PadMode::replicate})), 3, 0);
    case 4:  return s.relu(a);
    case 5:  return s.map({dice.one_of({Kind::tanh, Kind::swish, Kind::gelu}), 1}, a);
    case 6:  return s.times(a, s.map({Kind::sigmoid}, a));
    case 7:  return s.sum(a, b);
    case 8:  return s.combine(Binary::subtract, b, s.times(a, s.weight(with_sides(a, {8}, 1), 1, 2)));
    case 9:  return s.batch_norm(a, axis);
    case 10: return s.add(layers::GroupNorm{axis, dice.one_of({1, 4}), 0.1}, {a, s.weight({8}, 0.5, 1), s.weight({8})});
    case 11: return s.transpose(a, dice.one_of<Shape>({channels_last, inverse(channels_last)}));
    case 12: return s.sum(b, s.add(layers::Softmax{axis}, {a}));
    case 13: return s.add(layers::Dense{dice.one_of({WeightLayout::oihw, WeightLayout::hwio})}, {a, s.weight({8, 8}), s.weight({8})});
    case 14: return s.add(layers::Dense{WeightLayout::hwio}, {s.map({Kind::tanh}, a), s.times(b, graph::scalar(0.3))});
    case 15: return s.slice(joined(), axis, dice.between(0, 1), 8, dice.between(1, 2));
    case 16: return s.conv(s.add(graph::Concat{1}, {a, b}), 1, 0);
    case 17: return s.add(doubling, {s.max_pool(a)});
    case 18: return s.sum(b, s.reduce(Reduction::mean, a, {axis}));
    case 19: return s.add(graph::LayerNorm{{axis}, 0.1}, {a});
    case 20: return enlarged(s.max_pool(a));
    case 21: return s.slice(s.add(graph::Concat{axis}, {s.add(doubling, {s.max_pool(a)}), b}), axis, 3, 8);
    default: return s.reshape(s.transpose(s.reshape(a, grouped), {0, 2, 1, 3, 4}), a.shape);
  }
  // clang-format on
}

Graph random_graph(Sketch& s, Dice& dice, bool one_output) {
  graph::Symbols values{s.add(graph::Copy{}, {s.x})};
  const auto any = [&] { return values[dice.between(0, std::ssize(values) - 1)]; };
  for (int i = 0; i < 12; ++i) {
    const Symbol a = dice.one_in(4) ? any() : values.back();
    const Symbol b = any();
    values.push_back(random_node(s, a, b, dice));
  }
  return remove_dead_nodes(one_output ? s.ending_in({values.back()})
                                      : s.ending_in({values.back(), any()}));
}

TEST(RandomGraphs, GiveTheSameWhenOptimised) {
  for (int seed = 0; seed < case_count(150); ++seed) {
    Dice dice(seed);
    Sketch s(input_shape(seed, dice.between(1, 2)));
    const Graph plain = random_graph(s, dice, /*one_output=*/false);
    const Graph optimised = optimise(plain);
    SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + to_string(optimised));
    expect_close(run_planned(optimised), run_plainly(plain), 1e-4);
  }
}

TEST(RandomGraphs, HaveTheSameGradientsWhenOptimised) {
  for (int seed = 0; seed < case_count(120); ++seed) {
    Dice dice(seed);
    Sketch s(input_shape(seed, 2), graph::Role::parameter);
    Graph forward = random_graph(s, dice, dice.one_in(2));
    // In every other graph, the first weights and some later ones are frozen.
    const size_t body = seed % 2 * dice.between(0, std::ssize(s.learned) - 1);
    for (size_t i = s.learned.size() - 1; seed % 2 == 1 && i-- > 0;) {
      if (i >= body && !dice.one_in(2)) continue;
      graph::Value& value = forward.values[s.learned[i]];
      if (value.role == graph::Role::parameter) value.role = graph::Role::constant;
      s.learned.erase(s.learned.begin() + static_cast<std::ptrdiff_t>(i));
    }
    // Direct sums keep the ties of a max pooling, whose winner gets the gradient.
    const Graph optimised = optimise_for_training(forward, s.learned);
    SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + to_string(optimised));
    const std::vector<Tensor> results = run_planned(optimised, {.exact = true});
    const std::vector<Tensor> wanted = run_plainly(differentiate(forward, s.learned));
    // A norm cancels the gradient of a bias before it, which is then rounding errors alone.
    double largest = 0;
    for (const Tensor& tensor : wanted) largest = std::max(largest, largest_of(tensor));
    for (size_t i = 0; i < wanted.size(); ++i) {
      EXPECT_THAT(results[i].to_vector(),
                  testing::Pointwise(testing::FloatNear(2e-5 * largest), wanted[i].to_vector()))
          << "output " << i;
    }
  }
}

}  // namespace
}  // namespace transom::test
