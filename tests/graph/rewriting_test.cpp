// The passes that rewrite nodes. Each test also compares the results with those of the graph
// before.

#include "graph/sketch.hpp"

namespace transom::test {
namespace {

using graph::scalar;
using testing::ElementsAre;
using Kind = layers::Activation::Kind;

const Shape kToChannelsLast{0, 2, 3, 1};
const Shape kToChannelsFirst{0, 3, 1, 2};

TEST(RemoveDeadNodes, KeepsWhatTheOutputsNeed) {
  Sketch s;
  s.relu(s.conv(s.x));
  EXPECT_THAT(after(graph::remove_dead_nodes, s.ending_in({s.relu(s.x)})), ElementsAre("relu"));
}

TEST(FoldIntoConvolutions, GivesADenseLayerItsBiasButNoOtherSum) {
  Sketch s;
  const Symbol biased = s.sum(s.weight({5}), s.add(layers::Dense{}, {s.x, s.weight({5, 6})}));
  const Symbol by_row = s.sum(s.add(layers::Dense{}, {biased, s.weight({6, 5})}), s.weight({6, 1}));
  EXPECT_THAT(after(graph::fold_into_convolutions, s.ending_in({by_row})),
              ElementsAre("Dense", "Dense", "add"));
}

TEST(FindZeros, FollowsAReluThroughGatesAndViewsButNoSum) {
  Sketch s;
  const Symbol rectified = s.relu(s.conv(s.x));
  const Symbol moved = s.slice(s.times(s.weight({8, 1, 1}), rectified), 1, 0, 4);
  const Symbol shifted = s.sum(rectified, s.x);
  const Graph graph = find_zeros(fuse(s.ending_in({moved, shifted})));
  EXPECT_TRUE(graph.values[moved.id].is_rectified);
  EXPECT_FALSE(graph.values[shifted.id].is_rectified);
}

TEST(SinkTransposes, CancelsThoseAroundElementwiseNodes) {
  Sketch s;
  const Symbol scaled = s.times(s.transpose(s.conv(s.x), kToChannelsLast), s.weight({8}));
  const Symbol back = s.transpose(s.relu(s.batch_norm(scaled, 3)), kToChannelsFirst);
  EXPECT_THAT(after(graph::sink_transposes, s.ending_in({back})),
              ElementsAre("Conv", "multiply", "BatchNorm", "relu"));
}

TEST(SinkTransposes, BringsAPaddingToItsConvolution) {
  Sketch s({2, 5, 6, 8});
  const Symbol padded = s.add(layers::Padding{{0, 1, 0, 0}, {0, 2, 1, 0}}, {s.x});
  EXPECT_THAT(
      after(graph::sink_transposes, s.ending_in({s.conv(s.transpose(padded, kToChannelsFirst))})),
      ElementsAre("Transpose", "Padding", "Conv"));
}

TEST(RecogniseOperators, FindsAGateOfItsOwnInputAlone) {
  Sketch s;
  const Symbol gate = s.map({Kind::sigmoid}, s.x);
  const Symbol swish = s.times(gate, s.x);
  EXPECT_THAT(after(graph::recognise_operators,
                    s.ending_in({s.times(swish, s.map({Kind::hard_sigmoid, 0.2F, 0.5F}, s.x))})),
              ElementsAre("swish", "hard sigmoid", "multiply"));
}

TEST(RecogniseOperators, FindsActivationsThatAreSpeltOut) {
  Sketch s;
  const auto over = [&](const Symbol& x, double number) {
    return s.combine(Binary::divide, x, scalar(number));
  };
  const auto ramp = [&](const Symbol& x, float max) {
    return s.map({Kind::clip, 0, max}, s.sum(x, scalar(3)));
  };
  Symbol x = s.times(s.x, scalar(4));
  x = over(s.times(x, ramp(x, 6)), 6);
  x = s.times(s.times(x, scalar(0.5)), s.sum(scalar(1), s.map({Kind::erf}, over(x, std::sqrt(2)))));
  const Symbol cubic = s.sum(x, s.times(scalar(0.044715), s.times(s.times(x, x), x)));
  x = s.times(scalar(0.5),
              s.times(x, s.sum(s.map({Kind::tanh}, s.times(cubic, scalar(std::sqrt(2 / M_PI)))),
                               scalar(1))));
  x = s.times(x, s.map({Kind::tanh}, s.map({Kind::softplus}, x)));
  x = s.times(x, s.map({Kind::sigmoid}, s.times(x, scalar(1.702))));
  x = over(ramp(over(ramp(x, 6), 6), 5), 6);
  EXPECT_THAT(after(graph::recognise_operators, s.ending_in({x})),
              ElementsAre("multiply", "hard swish", "gelu", "gelu", "mish", "swish", "hard sigmoid",
                          "add", "relu", "divide"));
}

TEST(RecogniseOperators, FindsNormsThatAreSpeltOut) {
  Sketch s;
  const Symbol centred = s.combine(Binary::subtract, s.x, s.reduce(Reduction::mean, s.x, {1}));
  const Symbol variance = s.reduce(Reduction::mean, s.times(centred, centred), {1});
  const Symbol x =
      s.combine(Binary::divide, centred, s.map({Kind::sqrt}, s.sum(variance, scalar(0.01))));
  const Symbol rows = s.add(layers::GroupNorm{1, 2, 0.01},
                            {s.reshape(x, {2, 2, 144}), s.weight({2}), s.weight({2})});
  EXPECT_THAT(after(graph::recognise_operators, s.ending_in({s.reshape(rows, x.shape)})),
              ElementsAre("LayerNorm", "GroupNorm"));
}

TEST(RecogniseOperators, RejoinsSlicesOnlyInTheirOrder) {
  Sketch s;
  const Symbol low = s.slice(s.x, 1, 0, 3);
  const Symbol high = s.slice(s.x, 1, 3, 5);
  const Graph graph = s.ending_in({s.add(graph::Concat{1}, {high, low, low, high, low})});
  after(graph::recognise_operators, graph);
  EXPECT_THAT(recognise_operators(graph).nodes.back().inputs,
              ElementsAre(high.id, low.id, s.x.id, low.id));
}

TEST(FoldIntoConvolutions, TakesPaddingNormsAndConstants) {
  Sketch s;
  const Symbol padded = s.add(layers::Padding{{0, 0, 1, 0}, {0, 0, 2, 1}, PadMode::reflect}, {s.x});
  const Symbol normalised = s.batch_norm(s.conv(padded, 3, 0));
  const Symbol result =
      s.combine(Binary::divide, s.sum(s.weight({8, 1, 1}), normalised), scalar(3));
  EXPECT_THAT(after(graph::fold_into_convolutions, s.ending_in({result})),
              ElementsAre("Conv + pad + batch norm + constant + constant"));
}

TEST(FoldIntoConvolutions, LeavesAResultThatIsReadTwiceAndFactorsOfPixels) {
  Sketch s;
  const Symbol shared = s.conv(s.x);
  EXPECT_THAT(
      after(graph::fold_into_convolutions,
            s.ending_in({shared, s.batch_norm(shared), s.times(s.conv(s.x), s.weight({6}))})),
      ElementsAre("Conv", "multiply", "add", "Conv", "multiply"));
}

TEST(Fuse, MakesAnOrderedListOfPostOps) {
  Sketch s;
  const Symbol gated = s.times(s.map({Kind::gelu}, s.conv(s.x)), s.weight({2, 8, 1, 1}));
  const Symbol pooled = s.relu(s.max_pool(s.combine(Binary::subtract, s.x, gated)));
  EXPECT_THAT(after(graph::fuse, s.ending_in({s.map({Kind::tanh}, pooled)})),
              ElementsAre("Conv + gelu + multiply + subtract + relu + max pool", "tanh"));
}

TEST(Fuse, StartsAnotherPassWhenOneHasAllItsOperands) {
  Sketch s;
  Symbol result = s.x;
  for (size_t i = 0; i < kMaxPostOperands + 1; ++i) result = s.sum(result, s.weight({6}));
  EXPECT_THAT(after(graph::fuse, s.ending_in({result})),
              ElementsAre("add + add + add + add + add + add", "add"));
}

TEST(Fuse, KeepsAValueThatIsReadAgain) {
  Sketch s;
  const Symbol sums = s.conv(s.x);
  EXPECT_THAT(after(graph::fuse, s.ending_in({s.sum(s.relu(sums), sums)})),
              ElementsAre("Conv", "relu + add"));
}

TEST(Fuse, ForTrainingTakesOnlyWhatTheGradientCanDoWithout) {
  Sketch s({2, 8, 8, 8}, graph::Role::parameter);
  const Symbol normalised = s.relu(s.batch_norm(s.map({Kind::tanh}, s.conv(s.x))));
  const Symbol block = s.relu(s.sum(s.batch_norm(s.conv(normalised)), normalised));
  const Symbol pooled = s.max_pool(s.relu(s.conv(block)));
  const Graph graph = s.ending_in({s.max_pool(s.relu(s.batch_norm(pooled)))});
  EXPECT_THAT(after([&](const Graph& plain) { return fuse_for_training(plain, s.learned); }, graph),
              ElementsAre("Conv", "tanh", "BatchNorm + relu", "Conv", "BatchNorm + add + relu",
                          "Conv", "MaxPool + relu", "BatchNorm + relu"));
}

TEST(Training, RunsAFrozenBodyAsInferenceDoes) {
  Sketch s({2, 8, 8, 8});
  const Symbol body = s.max_pool(s.map({Kind::tanh}, s.batch_norm(s.conv(s.x))));
  const Symbol gain = s.add_value(
      {.shape = {8, 1, 1}, .role = graph::Role::parameter, .data = Tensor::random({8, 1, 1}, 1)});
  const Symbol trained = s.combine(Binary::multiply, body, gain);
  const Graph plain = s.ending_in({s.relu(s.batch_norm(s.conv(trained)))});
  const Graph step = optimise_for_training(plain, std::array{gain.id});
  EXPECT_THAT(outline(step), testing::IsSupersetOf({"Conv + batch norm + tanh + max pool",
                                                    "Conv + batch norm + relu"}));
  EXPECT_THAT(outline(step), testing::Not(testing::Contains("Backward")));
  expect_close(run_planned(step), run_plainly(differentiate(plain, std::array{gain.id})), 1e-4);
}

TEST(Training, ReusesTheForwardValuesMemoryForGradients) {
  Sketch s({4, 16, 16, 16}, graph::Role::parameter);
  Symbol y = s.x;
  for (int layer = 0; layer < 8; ++layer) y = s.relu(s.batch_norm(s.conv(y)));
  // Each layer keeps two images. The gradient that comes in is one more, and the tables are small.
  const int64_t image_bytes = y.shape.elements() * sizeof(float);
  EXPECT_LT(optimise_for_training(s.ending_in({y}), s.learned).arena_bytes, 18 * image_bytes);
}

TEST(Differentiate, AddsTheGradientsOfBranches) {
  Sketch s({3, 4}, graph::Role::parameter);
  const Symbol w = s.weight({4});
  const Symbol unused = s.weight({2});
  // The gradients of x * x + x * w are 2x + w, and the sum of x over the rows.
  const Graph graph =
      differentiate(s.ending_in({s.sum(s.times(s.x, s.x), s.times(s.x, w))}), s.learned);
  const std::vector<Tensor> results = run_plainly(graph);
  const Tensor x = Tensor::random({3, 4}, 0);
  const Tensor dy = Tensor::random({3, 4}, 1);
  for (int64_t column = 0; column < 4; ++column) {
    double sum = 0;
    for (int64_t row = 0; row < 3; ++row) {
      const Shape at{row, column};
      EXPECT_NEAR(results[1].at(at),
                  dy.at(at) * (2 * x.at(at) + graph.values[w.id].data.at({column})), 1e-6);
      sum += dy.at(at) * x.at(at);
    }
    EXPECT_NEAR(results[2].at({column}), sum, 1e-6);
  }
  EXPECT_EQ(results[3].to_vector(), std::vector<float>(unused.shape.elements()));
}

TEST(Differentiate, GoesBackOnlyAsFarAsWhatIsWanted) {
  Sketch s({2, 8, 6, 6}, graph::Role::parameter);
  const Graph forward = s.ending_in({s.conv(s.relu(s.conv(s.x)))});
  EXPECT_THAT(outline(differentiate(forward, std::span(s.learned).last(2))),
              ElementsAre("Conv", "relu", "Conv", "Backward"));
}

TEST(Differentiate, RefusesByNameWhatHasNoGradient) {
  Sketch s;
  const Graph forward = s.ending_in({s.reduce(Reduction::product, s.x, {1})});
  EXPECT_THAT(
      [&] { differentiate(forward, s.learned); },
      testing::ThrowsMessage<Error>(testing::HasSubstr("a product along axes has no gradient")));
}

}  // namespace
}  // namespace transom::test
