#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "io/scratch.hpp"
#include "transom/transom.hpp"

namespace transom {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;

constexpr Pass kTraining{.training = true};

double dot(const Tensor& a, const Tensor& b) {
  const std::vector<float> left = a.to_vector();
  const std::vector<double> right = b.to_vector<double>();
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

/// Holds a gradient to central differences of `loss`, at some of its elements. One next to a kink
/// of a ReLU or a maximum, where the two one-sided slopes differ, has no derivative to compare.
void expect_slopes(const std::string& name, const Tensor& value, const Tensor& gradient,
                   const std::function<double()>& loss) {
  constexpr float kStep = 4e-3F;
  constexpr int64_t kMostChecked = 24;
  const int64_t count = value.elements();
  const std::vector<float> claimed(gradient.data<float>(), gradient.data<float>() + count);
  const double tolerance = 5e-3 * std::max(1.0, std::sqrt(dot(gradient, gradient) / count));
  const double centre = loss();
  int smooth = 0;
  for (int64_t i = 0; i < count; i += count / kMostChecked | 1) {
    float& element = value.data<float>()[i];
    const float original = element;
    element = original + kStep;
    const double right = (loss() - centre) / kStep;
    element = original - kStep;
    const double left = (centre - loss()) / kStep;
    element = original;
    const double bend = std::abs(right - left);
    if (bend > 20 * tolerance) continue;
    ++smooth;
    EXPECT_NEAR(claimed[i], (left + right) / 2, tolerance + bend / 2) << name << " at " << i;
  }
  EXPECT_GT(smooth, 0) << name;
}

void expect_true_gradients(Model& model, const Shape& shape) {
  const Tensor input = Tensor::random(shape, 1);
  const Tensor weighting = Tensor::random(model.build(shape), 2);
  const auto loss = [&] { return dot(model.forward(input, kTraining), weighting); };
  const Tensor input_gradient = Tensor::empty(shape);
  loss();
  model.backward(weighting, input_gradient);
  expect_slopes("the input", input, input_gradient, loss);
  for (const Variable& variable : model.variables()) {
    if (!variable.gradient.defined()) continue;
    expect_slopes(variable.name, variable.value, variable.gradient, loss);
  }
}

struct Case {
  const char* layers;
  Shape input;
};

const Case kCases[] = {
    {"Conv2d(9, 3, padding=1)\nReLU()\nMaxPool2d(2)\nFlatten()\nLinear(5)", {2, 2, 5, 7}},
    {"Conv2d(17, 2)\nMaxPool2d(2)\nReLU()\nConv2d(3, 1)\nReLU()", {2, 1, 5, 5}},
    {"Conv2d(8, 3, padding=1)\nConv2d(16, 5, padding=2)\nReLU()\nMaxPool2d(2)", {1, 1, 5, 4}},
    {"Conv2d(4, 3, stride=2, padding=2, groups=2, padding_mode='reflect')\nTanh()", {2, 4, 6, 5}},
    {"ConvTranspose2d(3, 3, stride=2, output_padding=1)\nSigmoid()", {2, 2, 3, 4}},
    {"BatchNorm2d(19)\nReLU()\nMaxPool2d(2)", {3, 19, 2, 2}},
    {"BatchNorm2d(9)\nReLU()\nBatchNorm2d(9, affine=False)", {3, 9, 3, 2}},
    {"Flatten(2)\nBatchNorm1d(3)\nLinear(4)\nReLU()\nFlatten()\nBatchNorm1d(12)", {6, 3, 2, 3}},
    {"Linear(4)\nLeakyReLU(0.2)\nSoftmax(dim=2)\nAvgPool2d(2, 1, 1)", {2, 3, 4, 5}},
    {"MaxPool2d(3, 2, ceil_mode=True)\nReLU6()\nAdaptiveAvgPool2d(2)", {2, 3, 6, 7}},
    {"AdaptiveMaxPool2d((2, 3))\nIdentity()\nFlatten()\nLogSoftmax(dim=1)", {2, 2, 5, 7}},
    {"ZeroPad2d((1, 0, 2, 1))\nUpsample(scale_factor=1.5)\nConv2d(2, 2)", {2, 3, 3, 4}},
    {"Dropout(0.3)\nConv2d(6, 1)\nDropout2d(0.5)", {3, 2, 3, 3}},
    {"Conv2D(4, 3, strides=2, padding='same', activation='relu')\nBatchNormalization()\n"
     "Flatten()\nDense(3, activation='softmax')",
     {3, 6, 5, 2}},
    {"DepthwiseConv2D(2, depth_multiplier=2)\nConv2DTranspose(3, 2, strides=2)\n"
     "AveragePooling2D(3, 2, 'same')\nGlobalMaxPooling2D()",
     {2, 4, 4, 2}},
    {"ZeroPadding2D(1)\nUpSampling2D()\nMaxPooling2D(3, 2, 'same')\nDense(2)\n"
     "BatchNormalization(axis=1)\nDropout(0.4, noise_shape=[1, 2])\nGlobalAveragePooling2D()",
     {2, 3, 3, 3}},
};

class OnEveryInstructionSet : public testing::Test {
 protected:
  ~OnEveryInstructionSet() override { set_instruction_set(chosen_); }

  static void for_each_case(const std::function<void(const Network&, const Shape&)>& check) {
    for (const std::string& name : instruction_sets()) {
      set_instruction_set(name);
      for (const Case& each : kCases) {
        SCOPED_TRACE(name + "\n" + each.layers);
        check(Network::parse(each.layers), each.input);
      }
    }
  }

 private:
  std::string chosen_ = instruction_set();
};

TEST_F(OnEveryInstructionSet, GradientsMatchFiniteDifferences) {
  for_each_case([](const Network& network, const Shape& shape) {
    Model model(network);
    expect_true_gradients(model, shape);
  });
}

TEST_F(OnEveryInstructionSet, OutsideTrainingAModelIsItsNetwork) {
  for_each_case([](const Network& network, const Shape& shape) {
    Model model(network);
    const Tensor input = Tensor::random(shape, 3);
    model.forward(input, kTraining);  // Moves the statistics of a batch norm.
    const Tensor expected = network.with({.weights = model.state_dict()})(input);
    EXPECT_THAT(model.forward(input).to_vector(), Pointwise(FloatNear(2e-5), expected.to_vector()));
  });
}

/// The gradients of the input and of all variables, for one that is zero but at every 11th place.
std::vector<float> gradients_of_few(const char* layer, const Shape& shape, bool exact) {
  Model model({layer}, {.exact = exact});
  const Tensor few = Tensor::random(model.forward(Tensor::random(shape, 1), kTraining).shape(), 2);
  for (int64_t i = 0; i < few.elements(); ++i) few.data<float>()[i] *= i % 11 == 0 ? 1 : 0;
  const Tensor input_gradient = Tensor::empty(shape);
  model.backward(few, input_gradient);
  std::vector<float> all = input_gradient.to_vector();
  for (const Variable& variable : model.variables()) {
    for (const float value : variable.gradient.to_vector()) all.push_back(value);
  }
  return all;
}

TEST_F(OnEveryInstructionSet, SkippingZerosGivesTheGradientsOfDirectSums) {
  const Case cases[] = {{"Conv2d(7, 5, padding=2)", {19, 32, 5, 4}},
                        {"Conv2d(5, (2, 3), stride=(3, 2), bias=False)", {3, 23, 7, 8}},
                        {"Conv2D(3, 4, strides=2, padding='same')", {9, 5, 7, 17}},
                        {"Linear(21)", {13, 459}},
                        {"Dense(9, use_bias=False)", {2, 5, 256}}};
  for (const std::string& name : instruction_sets()) {
    set_instruction_set(name);
    for (const Case& each : cases) {
      EXPECT_THAT(gradients_of_few(each.layers, each.input, /*exact=*/false),
                  Pointwise(FloatNear(1e-5), gradients_of_few(each.layers, each.input, true)))
          << name << ": " << each.layers;
    }
  }
}

std::vector<float> gradient_of_sum(const char* layers, const Tensor& input) {
  Model model{layers};
  const Tensor gradient = Tensor::empty(input.shape());
  model.backward(Tensor::full(model.forward(input, kTraining).shape(), 1), gradient);
  return gradient.to_vector();
}

TEST(Model, TheFirstOfEqualMaximaTakesTheGradient) {
  const Tensor input = Tensor::from({1, 1, 2, 4}, {1, 2, 0, 0, 2, 2, 0, 0});
  EXPECT_THAT(gradient_of_sum("MaxPool2d(2)", input), ElementsAre(0, 1, 1, 0, 0, 0, 0, 0));
  EXPECT_THAT(gradient_of_sum("ReLU()\nMaxPool2d(2)", input), ElementsAre(0, 1, 0, 0, 0, 0, 0, 0));
}

TEST(Model, NanPassesThroughRectifiersAndMaxima) {
  for (const char* layers : {"ReLU()\nMaxPool2d(2)", "ReLU6()\nAvgPool2d(2)"}) {
    for (int corner = 0; corner < 4; ++corner) {
      const Tensor input = Tensor::full({1, 1, 2, 2}, 1);
      input.data<float>()[corner] = NAN;
      EXPECT_TRUE(std::isnan(Model{layers}.forward(input).to_vector()[0])) << layers << corner;
    }
  }
}

TEST(Model, BatchNormKeepsItsFrameworksStatistics) {
  // The mean is 1003 and the squared deviations add up to 14, which float32 sums of squares lose.
  const Tensor input = Tensor::from({4, 1}, {1001, 1002, 1003, 1006});
  const auto after_a_step = [&](const char* layer) {
    Model model{layer};
    model.forward(input, kTraining);
    const NamedTensors state = model.state_dict();
    return std::vector{state.tensors.at("0.running_mean").at({0}),
                       state.tensors.at("0.running_var").at({0})};
  };
  const auto are = [](float mean, float variance) {
    return ElementsAre(FloatNear(mean, 1e-4), FloatNear(variance, 1e-6));
  };
  EXPECT_THAT(after_a_step("BatchNorm1d(1)"), are(100.3, 0.9 + 0.1 * 14 / 3));
  EXPECT_THAT(after_a_step("BatchNorm1d(1, momentum=None)"), are(1003, 14.0 / 3));
  EXPECT_THAT(after_a_step("BatchNormalization()"), are(10.03, 0.99 + 0.01 * 14 / 4));
}

TEST(Model, BackwardCanRunAgainAndLeavesTheStatisticsAlone) {
  Model model{"Conv2d(4, 3)\nBatchNorm2d()\nReLU()\nMaxPool2d(2)\nDropout()\nConv2d(2, 1)"};
  const Tensor input = Tensor::random({3, 2, 8, 8}, 1);
  const Tensor gradient = Tensor::random(model.forward(input, kTraining).shape(), 2);
  input.copy_from(Tensor::zeros(input.shape()));
  const auto after_backward = [&](const Tensor& input_gradient) {
    model.backward(gradient, input_gradient);
    std::vector<std::vector<float>> all;
    for (const Variable& variable : model.variables())
      all.push_back((variable.gradient.defined() ? variable.gradient : variable.value).to_vector());
    return all;
  };
  const std::vector<std::vector<float>> first = after_backward({});
  EXPECT_EQ(after_backward({}), first);
  EXPECT_FALSE(model.feature_maps().empty());
  EXPECT_EQ(after_backward(Tensor::empty(input.shape())), first);
}

TEST(Model, DropoutDropsItsShareIndependently) {
  constexpr int64_t kCount = 200'000;
  Model model{"Dropout(0.25)"};
  const Tensor ones = Tensor::full({1, kCount}, 1);
  const Tensor first = model.forward(ones, kTraining).clone();
  const Tensor second = model.forward(ones, {.training = true, .step = 1}).clone();
  // Each mean is of values with a deviation below 1, so it is within 0.01 at over 4 sigma.
  EXPECT_NEAR(dot(first, ones) / kCount, 1, 0.01);
  EXPECT_NEAR(dot(first, first) / kCount, 1 / 0.75, 0.01);
  EXPECT_NEAR(dot(first, second) / kCount, 1, 0.01);
  for (const int64_t lag : {1, 8, 1024, 16384}) {
    const double product = dot(first.slice(1, lag, kCount), first.slice(1, 0, kCount - lag));
    EXPECT_NEAR(product / (kCount - lag), 1, 0.01) << lag;
  }
  EXPECT_EQ(model.forward(ones, kTraining).to_vector(), first.to_vector());
  EXPECT_EQ(model.forward(ones).to_vector(), ones.to_vector());
  EXPECT_EQ(Model{"F.dropout(x, 0.5, False)"}.forward(ones, kTraining).to_vector(),
            ones.to_vector());
  EXPECT_NE(Model{"keras.layers.Dropout(0.5)"}.forward(ones, kTraining).to_vector(),
            ones.to_vector());
}

/// Mixes each pixel's channels into one, with learned weights.
class ChannelMix : public Module {
 public:
  std::string text() const override { return "ChannelMix()"; }
  Shape output_shape(const Shape& in) const override { return {in[0], in[1], in[2], 1}; }
  std::vector<Parameter> parameters(const Shape& input) const override {
    return {{"weight", {input[3]}, -1, 1}};
  }

  void forward(const ModuleTensors& t, const Pass& /*pass*/) override {
    const Tensor& weights = t.parameters[0].value;
    const Tensor pixels = t.input.reshape({-1, weights.elements()});
    for (int64_t i = 0; i < t.output.elements(); ++i) {
      t.output.data<float>()[i] = dot(pixels.slice(0, i, i + 1), weights);
    }
  }

  void backward(const ModuleTensors& t) override {
    const Variable& weights = t.parameters[0];
    const int64_t channels = weights.value.elements();
    std::fill_n(weights.gradient.data<float>(), channels, 0);
    for (int64_t i = 0; i < t.input.elements(); ++i) {
      const float gradient = t.output_gradient.data<float>()[i / channels];
      t.input_gradient.data<float>()[i] = gradient * weights.value.at({i % channels});
      weights.gradient.data<float>()[i % channels] += gradient * t.input.data<float>()[i];
    }
  }
};

TEST(Model, TakesALayerOfYourOwn) {
  Model model{"Conv2d(3, 2)\nTanh()", std::make_shared<ChannelMix>(), "Flatten()", "Linear(2)"};
  expect_true_gradients(model, {2, 2, 4, 5});
  std::vector<std::string> names;
  for (const Variable& variable : model.variables()) names.push_back(variable.name);
  EXPECT_THAT(names, ElementsAre("0.weight", "0.bias", "2.weight", "4.weight", "4.bias"));
  EXPECT_EQ(model.variables()[3].value.shape(), Shape({2, 12}));
}

TEST(Model, RefusesMisuseAndStaysUsable) {
  Model model{"Flatten()", "Linear(2)"};
  EXPECT_REFUSED(model.state_dict(), "before build or forward");
  const Tensor input = Tensor::random({3, 4}, 0);
  const std::vector<float> before = model.forward(input).to_vector();
  EXPECT_REFUSED(model.backward(Tensor::zeros({3, 2})), ".training = true");
  EXPECT_REFUSED(model.forward(Tensor::zeros({3, 5})), "built for another size");
  EXPECT_REFUSED(model.forward(Tensor::zeros({0, 4})), "a batch with elements");
  EXPECT_REFUSED(model.load_state_dict({}), "they lack 1.bias, 1.weight");
  EXPECT_EQ(model.forward(input, kTraining).to_vector(), before);
  EXPECT_REFUSED(model.backward(Tensor::zeros({3, 3})), "output_gradient");
  EXPECT_REFUSED(Model{"BatchNorm1d(4)"}.forward(input.slice(0, 0, 1), kTraining), "more than one");
}

TEST(Losses, FollowTheirDefinitions) {
  const Tensor gradient = Tensor::empty({2, 2});
  const Tensor labels = Tensor::from<int64_t>({2}, {0, 1});
  const Tensor logits = Tensor::from({2, 2}, {0, std::log(3.0F), 1000, 0});
  EXPECT_NEAR(cross_entropy(logits, labels, gradient), (std::log(4) + 1000) / 2, 1e-6);
  EXPECT_THAT(gradient.to_vector(), Pointwise(FloatNear(1e-7), {-0.375, 0.375, 0.5, -0.5}));

  const Tensor chances = Tensor::from({2, 2}, {0.25, 0.75, 0.5, 0.5});
  EXPECT_EQ(kind_of_scores(chances), Scores::probabilities);
  EXPECT_EQ(kind_of_scores(logits), Scores::logits);
  EXPECT_NEAR(cross_entropy(chances, labels, gradient, Scores::probabilities), std::log(8) / 2,
              1e-7);
  EXPECT_THAT(gradient.to_vector(), ElementsAre(-2, 0, 0, -1));

  EXPECT_EQ(mean_squared_error(chances, Tensor::full({2, 2}, 0.5), gradient), 0.125 / 4);
  EXPECT_THAT(gradient.to_vector(), ElementsAre(-0.125, 0.125, 0, 0));
  EXPECT_REFUSED(cross_entropy(logits, Tensor::from<int64_t>({2}, {0, 2})), "from 0 to 1");
}

TEST(Optimizer, AdamAddsEpsilonWherePyTorchDoes) {
  // Keras, which adds it before correcting the moments, reaches 0.980427.
  const Variable variable{"w", Tensor::full({19}, 1), Tensor::empty({19})};
  Optimizer adam({.learning_rate = 0.1});
  for (const double gradient : {1e-7, 2e-7, 3e-7}) {
    variable.gradient.copy_from(Tensor::full({19}, gradient));
    adam.step({&variable, 1});
  }
  EXPECT_THAT(variable.value.to_vector(), testing::Each(FloatNear(0.726750, 1e-6)));
}

TEST(Optimizer, PenaltiesActOnWeightsAlone) {
  const std::vector<float> start{-2, 0, 3};
  const Variable variables[] = {{"weight", Tensor::from({3}, start), Tensor::zeros({3}), true},
                                {"bias", Tensor::from({3}, start), Tensor::zeros({3})}};
  Optimizer({.kind = OptimizerKind::sgd, .learning_rate = 1, .l1 = 0.5, .l2 = 0.125})
      .step(variables);
  EXPECT_THAT(variables[0].value.to_vector(), ElementsAre(-1, 0, 1.75));
  EXPECT_EQ(variables[1].value.to_vector(), start);
  EXPECT_REFUSED(Optimizer({.learning_rate = NAN}), "learning rate");
  EXPECT_REFUSED(Optimizer({.momentum = 1}), "below 1");
}

TEST(RateSchedule, FallsByStepsOrAlongACosine) {
  const RateSchedule steps{RateSchedule::Kind::step, 2, 0.5};
  EXPECT_EQ(steps.factor(19, 10, 9), 1);
  EXPECT_EQ(steps.factor(20, 10, 9), 0.5);
  EXPECT_EQ(steps.factor(45, 10, 9), 0.25);
  const RateSchedule cosine{RateSchedule::Kind::cosine};
  EXPECT_EQ(cosine.factor(0, 10, 3), 1);
  EXPECT_NEAR(cosine.factor(10, 10, 3), 0.75, 1e-12);
}

}  // namespace
}  // namespace transom
