#include "transom/explain.hpp"

#include <gmock/gmock.h>

#include <sstream>

#include "explain/arithmetic.hpp"
#include "explain/receptive_fields.hpp"
#include "support/random_layers.hpp"
#include "support/refusal.hpp"

namespace transom {
namespace {

using explaining::CallStudy;
using explaining::Sample;
using explaining::Tap;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

/// With single spaces, so that a test does not depend on where lines break.
std::string unwrapped(const std::string& text) {
  std::istringstream words(text);
  std::string line;
  for (std::string word; words >> word;) line.append(word).append(" ");
  return line;
}

std::string text_of(std::string_view call, const Operand& input,
                    const ExplainOptions& options = {}) {
  return unwrapped(explain(Call::parse(call), input, options)->text());
}

std::string random_sizes(test::RandomLayers& random, int64_t axes, int64_t least, int64_t most) {
  std::string sizes;
  for (int64_t axis = 0; axis < axes; ++axis)
    sizes += fmt::format("{},", random.between(least, most));
  return "(" + sizes + ")";
}

/// Calls `check` on the first `count` calls of `write` that are accepted.
template <class Write, class Check>
void for_random_calls(int count, const Write& write, const Check& check) {
  test::RandomLayers random(1);
  while (count > 0) {
    const int64_t axes = random.between(1, 3);
    const Call call = Call::parse(write(random, axes));
    Shape input{1, 2};
    while (input.rank() < axes + 2) input.push_back(random.between(1, axes == 3 ? 4 : 9));
    if (test::refusal([&] { call.resolve(input); }) != "accepted") continue;
    SCOPED_TRACE(call.text() + " on " + to_string(input));
    check(call, input);
    --count;
  }
}

std::string random_convolution(test::RandomLayers& random, int64_t axes) {
  const std::string window =
      fmt::format("2, 4, {}, {}, {}, dilation={}, groups={}", random_sizes(random, axes, 1, 4),
                  random_sizes(random, axes, 1, 4), random_sizes(random, axes, 0, 2),
                  random_sizes(random, axes, 1, 3), random.between(1, 2));
  if (random.one_in(2))
    return fmt::format("ConvTranspose{}d({}, output_padding={})", axes, window,
                       random_sizes(random, axes, 0, 2));
  return fmt::format("Conv{}d({}, padding_mode='{}')", axes, window,
                     random.one_of({"zeros", "reflect", "replicate", "circular"}));
}

double sum_of_shown_terms(const Sample& sample, const Point& point, int64_t channel) {
  double sum = explaining::element(sample.bias, {channel});
  const explaining::Arithmetic output(sample, point, channel);
  for (int64_t map = 0; map < sample.map_count(); ++map) sum += output.subtotal(map);
  return sum;
}

TEST(Explain, ShowsTheTermsThatTheKernelsSum) {
  for_random_calls(150, random_convolution, [](const Call& call, const Shape& input) {
    const CallStudy study = explaining::study_call(call, Tensor::random(input, 1), {});
    const Sample sample = *run_sample(study);
    const Shape& size = sample.output.shape();
    for (int64_t i = 0; i < size.elements(); ++i) {
      const Point at = point_at(i / size[4], {size[1], size[2], size[3]});
      ASSERT_NEAR(sum_of_shown_terms(sample, at, i % size[4]),
                  explaining::element(sample.output, at, i % size[4]), 1e-5);
    }
  });
}

TEST(Explain, MakesUpSmallWholeWeights) {
  for (const auto& [call, weights] :
       {std::pair("Conv2d(4, 8, 3)", Shape{}), std::pair("F.conv2d(x, w)", Shape{8, 4, 3, 3})}) {
    const CallStudy study =
        explaining::study_call(Call::parse(call), {1, 4, 5, 5}, {.weights = weights});
    const std::vector<float> values = run_sample(study)->weights.to_vector();
    EXPECT_EQ(std::set(values.begin(), values.end()), (std::set<float>{-2, -1, 0, 1, 2})) << call;
  }
}

TEST(Explain, NamesSubtotalsWinnersAndWhatIsCropped) {
  const ExplainOptions ones{.weights = Tensor::random({1, 2, 1, 2}, 0, 1, 1), .at = OutputCell{}};
  EXPECT_THAT(text_of("F.conv2d(x, w)", {1, 2, 1, 2}, ones),
              AllOf(HasSubstr("from input channel 1: 3*1 + 4*1 = 7"), HasSubstr("3 + 7 = 10")));
  EXPECT_THAT(text_of("MaxPool2d(2)", {2, 4}, {.at = OutputCell{0, 1}}),
              HasSubstr("= 8, from row 1, column 3"));
  EXPECT_THAT(text_of("F.conv_transpose2d(x, w, padding=(0, 1))", {1, 3},
                      {.weights = Tensor::random({1, 2}, 0, 1, 1)}),
              HasSubstr("(1) 3 5 (3)"));
}

TEST(Explain, CallsUnreadExactlyWhatNoWindowReads) {
  for_random_calls(300, random_convolution, [](const Call& call, const Shape& input) {
    const CallStudy study = explaining::study_call(call, input, {});
    const explaining::WindowAxis& axis = study.axes->back();
    std::set<int64_t> touched;
    for (int64_t output = 0; output < axis.outputs(); ++output) {
      for (const Tap& tap : axis.taps(output))
        touched.insert(axis.backward ? output : axis.source(tap.position));
    }
    for (int64_t cell = 0; cell < axis.geometry.input; ++cell) {
      ASSERT_EQ(study.surveys.back()->is_untouched(cell), !touched.contains(cell)) << cell;
    }
  });
}

TEST(Explain, KnowsTheOverlapAndTheWidestAdaptiveWindow) {
  for (int64_t i = 0; i < 6 * 4 * 4; ++i) {
    const explaining::WindowAxis axis{{200, i / 16 + 1, i / 4 % 4 + 1, i % 4 + 1, 0, 0, 100}, true};
    std::set<int64_t> counts;
    for (int64_t output = 40; output < 60; ++output) counts.insert(std::ssize(axis.taps(output)));
    EXPECT_EQ(explaining::overlap(axis.geometry), (SizeRange{*counts.begin(), *counts.rbegin()}))
        << i;
  }
  for (int64_t i = 0; i < 12 * 12; ++i) {
    const explaining::WindowAxis axis{{.input = i / 12 + 1, .output = i % 12 + 1}, false, true};
    int64_t widest = 0;
    for (int64_t output = 0; output < axis.outputs(); ++output)
      widest = std::max(widest, std::ssize(axis.taps(output)));
    EXPECT_EQ(axis.span(), widest) << i;
  }
}

TEST(Explain, SaysWhyTheLastColumnIsThereOrMissing) {
  EXPECT_THAT(text_of("max_pool(x, 2, 3, 'SAME')", {1, 4, 7, 2}, {.at = OutputCell{0, 2}}),
              AllOf(HasSubstr("ceil(7 / 3) = 3"), HasSubstr("top 0, bottom 1, left 0, right 1"),
                    HasSubstr("with 'VALID', the width would be 2"), HasSubstr("max(7, 14) = 14")));
  EXPECT_THAT(text_of("max_pool(x, 2, 3, 'VALID')", {1, 4, 7, 2}),
              AllOf(HasSubstr("rows 2-3, or columns 2 and 5-6"), HasSubstr("no output column 2")));
  EXPECT_THAT(text_of("MaxPool2d(3)", {5, 5}),
              HasSubstr("With ceil_mode=True, the width would be 2"));
  EXPECT_THAT(text_of("MaxPool2d(2, 2, 1, ceil_mode=True)", {5, 5}),
              HasSubstr("= 4, less one window that would start beyond the input: 3"));
}

TEST(Explain, GivesTheDivisors) {
  EXPECT_THAT(text_of("AvgPool2d((1, 3), 2, (0, 1), True)", {1, 4}, {.at = OutputCell{0, 2}}),
              AllOf(HasSubstr("divisor 2 and 3"), HasSubstr("(4) / 2 = 2")));
  EXPECT_THAT(text_of("AdaptiveAvgPool2d(3)", {3, 5}),
              AllOf(HasSubstr("columns 0-1, 1-3 and 3-4"), HasSubstr("divisor 2 and 3")));
  EXPECT_THAT(text_of("avg_pool(x, 3, 1, 'SAME')", {4, 4}), HasSubstr("divisor 4, 6 and 9"));
}

TEST(Explain, CountsAgainstLayersThatShareNoWeights) {
  EXPECT_THAT(
      text_of("Conv2D(400, 8, use_bias=False)", {96, 96}),
      AllOf(HasSubstr("3,168,400 values"), HasSubstr("this layer 25,600 202,777,600"),
            HasSubstr("nothing shared 202,777,600"), HasSubstr("fully connected 29,199,974,400")));
  EXPECT_THAT(text_of("Conv2D(8, 3)", {1'000'000'000, 1'000'000'000}), HasSubstr("8e+36"));
}

TEST(Explain, ListsATransposedConvolutionsSizesAndWarnsOfCheckerboards) {
  EXPECT_THAT(text_of("ConvTranspose2d(1, 1, 3, 2, 1)", {5, 5}),
              AllOf(HasSubstr("height 9 or 10"), HasSubstr("checkerboard")));
  EXPECT_THAT(text_of("ConvTranspose2d(1, 1, 4, 2, 1)", {5, 5}), Not(HasSubstr("checkerboard")));
}

TEST(Explain, CoversEveryOperatorInEveryView) {
  for (const char* text :
       {"AdaptiveAvgPool2d((3, 2))", "AdaptiveMaxPool2d(5, True)", "MaxUnpool2d(2)", "Dropout(p=1)",
        "max_pool(x, [1, 1, 1, 2], [1, 1, 1, 2], 'SAME')",
        "max_pool(x, [2, 1, 1, 1], [2, 1, 1, 1], 'SAME')", "max_pool_with_argmax(x, 2, 2, 'SAME')",
        "DepthwiseConv2D(2, depth_multiplier=2)", "GlobalAvgPool2D()",
        "Conv2DTranspose(1, 1, 3, activation='softmax')"}) {
    const auto explanation = explain(Call::parse(text), {2, 4, 4, 4}, {.at = OutputCell{0, 0}});
    EXPECT_THAT(explanation->text(), HasSubstr("Output 0,0 reads")) << text;
    EXPECT_THAT(explanation->html(), HasSubstr(R"("grids":)")) << text;
    EXPECT_THAT(explanation->json(), HasSubstr("output_shape")) << text;
  }
  for (const char* text : {"Dense(3)", "BatchNorm2d()", "Flatten()", "UpSampling2D()", "Tanh()"}) {
    EXPECT_THAT(explain(Call::parse(text), {2, 2, 3, 3})->text(), HasSubstr("Result")) << text;
    EXPECT_THAT(explain(Call::parse(text), {2, 2, 3, 3})->html(), HasSubstr("Feature maps"))
        << text;
  }
  EXPECT_THAT(text_of("Conv2D(2, 3)", {0, 5, 5, 1}), HasSubstr("0x3x3x2"));
}

TEST(Explain, DrawsASignalAsOneRow) {
  const Call call = Call::parse("Conv1D(1, 2, padding='causal', dilation_rate=2, use_bias=False)");
  const auto explanation = explain(call, {1, 4},
                                   {.weights = Tensor::from({2}, std::vector<float>{10, 1}),
                                    .at = output_cell(call, {1, 4}, {3})});
  EXPECT_THAT(unwrapped(explanation->text()),
              AllOf(HasSubstr("1x4x1 (batch x length x channels)"), HasSubstr("left 2, right 0"),
                    HasSubstr("It is causal"), HasSubstr("channel 0 | . . 1 [2] 3 [4]"),
                    HasSubstr("Output 3 reads columns 1 to 3 in steps of 2"),
                    HasSubstr("2*10 + 4*1 = 24")));
  EXPECT_THAT(explanation->json(),
              AllOf(HasSubstr(R"("length")"), HasSubstr("NWC"), Not(HasSubstr("height"))));
}

TEST(Explain, DrawsAVolumePlaneByPlane) {
  const Call call = Call::parse("MaxPool3d(2, return_indices=True)");
  EXPECT_THAT(text_of(call.text(), {5, 2, 2}, {.at = output_cell(call, {5, 2, 2}, {1, 0, 0})}),
              AllOf(HasSubstr("No window reads plane 4"), HasSubstr("plane 0 | plane 1 | plane 2"),
                    HasSubstr("reads planes 2 to 3, rows 0 to 1 and columns 0 to 1"),
                    HasSubstr("= 16, at index 15, from plane 3, row 1, column 1")));
  EXPECT_THAT(text_of("AvgPool3d(3, 1, 1, count_include_pad=False)", {3, 3, 3}),
              HasSubstr("divisor 8, 12, 18 and 27"));
  EXPECT_THAT(test::refusal([&] {
                output_cell(call, {5, 2, 2}, {0, 0});
              }),
              HasSubstr("(plane, row, column)"));
}

TEST(Explain, CoversSignalsAndVolumesInEveryView) {
  for (const int axes : {1, 3}) {
    const Shape input = axes == 1 ? Shape{2, 4, 4} : Shape{2, 4, 4, 4, 4};
    for (const char* pattern : {"AdaptiveAvgPool{}d(3)", "MaxUnpool{}d(2)", "Dropout{}d()",
                                "GlobalMaxPool{}D()", "Conv{}DTranspose(1, 3, 2, 'same')",
                                "InstanceNorm{}d()", "ZeroPadding{}D()", "UpSampling{}D()"}) {
      const std::string text = fmt::format(fmt::runtime(pattern), axes);
      const auto explanation = explain(Call::parse(text), input);
      EXPECT_THAT(explanation->text(), HasSubstr(axes == 1 ? "length" : "depth x height x width"))
          << text;
      EXPECT_THAT(explanation->html(),
                  testing::AnyOf(HasSubstr(R"("grids":)"), HasSubstr("Feature maps")))
          << text;
    }
  }
}

TEST(Explain, AnswersARefusalWithWhatWorks) {
  EXPECT_THAT(
      test::refusal([] {
        text_of("Conv2d(1, 1, 3, 2, 'same')", {8, 8});
      }),
      AllOf(HasSubstr("needs stride 1"), HasSubstr("nn.Conv2d(1, 1, 3, 2, 1) gives 1x1x4x4")));
  EXPECT_THAT(test::refusal([] {
                text_of("MaxPool2d(2)", {4, 6}, {.at = OutputCell{2, 0}});
              }),
              HasSubstr("rows are 0 to 1, columns 0 to 2"));
}

TEST(ExplainNetwork, WorksOnShapesAlone) {
  EXPECT_THAT(explain(Network::parse("Flatten()\nLinear(1000000)"), {1000, 1000})->text(),
              HasSubstr("1,000,000,000,000 weights"));
}

TEST(ExplainNetwork, GivesTheReceptiveFieldThatANanSpreadsOver) {
  const Network network = Network::parse(
      "Conv2d(1, 1, (3, 2), 2)\nMaxPool2d(2)\nConv2d(1, 3, dilation=(1, 2))\nAvgPool2d(2, 1)");
  const auto reach = [&](int axis) {
    int64_t last = 0;
    for (int64_t cell = 0; cell < 40; ++cell) {
      const Tensor x = Tensor::zeros({1, 1, 40, 40});
      x.data<float>()[axis == 0 ? cell * 40 : cell] = NAN;
      if (std::isnan(network(x).at({0, 0, 0, 0}))) last = cell;
    }
    return last + 1;
  };
  const auto field = explaining::study_network(network, {40, 40}).rows.back().receptive_field;
  EXPECT_EQ(field, (Shape{reach(0), reach(1)}));
}

TEST(ExplainNetwork, GivesAReceptiveFieldAlongEachAxis) {
  const auto field_of = [](const char* text, const Shape& input) {
    return explaining::study_network(Network::parse(text), input).rows.back().receptive_field;
  };
  EXPECT_EQ(field_of("Conv1d(2, 5, stride=2); Conv1d(2, 3, dilation=4)", {1, 100}),
            Shape{5 + 2 * 4 * 2});
  EXPECT_EQ(field_of("MaxPool3D((1, 2, 3)); Conv3D(2, (5, 1, 2))", {9, 9, 9}), (Shape{5, 2, 6}));
  EXPECT_EQ(field_of("Conv1D(2, 3); GlobalAveragePooling1D()", {1, 100}), std::nullopt);
}

TEST(ExplainNetwork, KnowsWhichPixelsEachCellSees) {
  constexpr int64_t kWidth = 23;
  for (const char* text :
       {"Conv2d(1, 1, 3, 2, 1)\nAvgPool2d(3, 2, ceil_mode=True)\nConv2d(1, 2, dilation=2)",
        "ZeroPad2d(3)\nConv2d(1, 1, 4, 2)\nConvTranspose2d(1, 1, 3, 2, 1)\nTanh()",
        "AvgPool2d(2)\nUpsample(scale_factor=3)\nConv2d(1, 3, padding=1, padding_mode='circular')",
        "Conv2d(1, 2)\nAdaptiveAvgPool2d(5)"}) {
    const Network network = Network::parse(text);
    const Shape shape{1, 1, kWidth, kWidth};
    const graph::Graph graph = explaining::study_network(network, shape).lowered.graph;
    const explaining::Reach reach = explaining::receptive_fields(graph)[graph.outputs[0]].along[1];
    std::vector<explaining::Span> spread(network.output_shape(shape)[3]);
    for (int64_t column = 0; column < kWidth; ++column) {
      const Tensor x = Tensor::zeros(shape);
      for (int64_t row = 0; row < kWidth; ++row) x.data<float>()[row * kWidth + column] = NAN;
      const Tensor y = network(x);
      for (int64_t cell = 0; cell < std::ssize(spread); ++cell) {
        if (std::isnan(y.at({0, 0, y.shape()[2] / 2, cell}))) spread[cell].add({column, column});
      }
    }
    ASSERT_EQ(reach.spans.size(), spread.size()) << text;
    for (size_t cell = 0; cell < spread.size(); ++cell) {
      EXPECT_EQ(std::pair(reach.spans[cell].first, reach.spans[cell].last),
                std::pair(spread[cell].first, spread[cell].last))
          << text << ", cell " << cell;
    }
  }
}

TEST(ExplainNetwork, ListsTheLayersThatFitBeforeTheLineThatDoesNot) {
  const Network network = Network::parse("Conv2d(4, 3)\nFlatten()\n\nLinear(100, 2)", "a.net");
  EXPECT_THAT(unwrapped(test::refusal([&] {
                explain(network, {8, 8});
              })),
              AllOf(HasSubstr("a.net, line 4"), HasSubstr("Flatten 1x144"),
                    HasSubstr("nn.Linear(144, 2) gives 1x2")));
}

}  // namespace
}  // namespace transom
