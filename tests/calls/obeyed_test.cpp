// Every part of a call or a .net file is obeyed, changes nothing, or is refused by name.

#include <gmock/gmock.h>

#include <cmath>

#include "support/refusal.hpp"
#include "transom/explain.hpp"
#include "transom/model.hpp"
#include "transom/port.hpp"

namespace transom {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

using Cases = std::initializer_list<std::pair<const char*, const char*>>;

std::string call_refusal(std::string_view text, const Shape& input = {1, 8, 8, 3}) {
  return test::refusal([&] { Call::parse(text).resolve(input); });
}

std::string network_refusal(std::string_view text, const Shape& input = {1, 8, 8, 3}) {
  return test::refusal([&] { Network::parse(text).output_shape(input); });
}

TEST(CallText, IsRefusedWhereItWouldBeLeftOut) {
  for (const auto& [text, part] : Cases{
           {"F.max_pool2d(F.pad(x, (0,1,0,1)), 2)", "F.pad(x, (0,1,0,1))"},
           {"F.max_pool2d(F.relu(self.conv(x)), 2)", "F.relu(self.conv(x))"},
           {"tf.nn.max_pool(value=tf.nn.relu(x), ksize=2, strides=2, padding='SAME')", "relu(x)"},
           {"F.max_pool2d(mystery(x), 2)", "mystery(x)"},
           {"F.max_pool2d(-x, 2)", "-x"},
           {"F.max_pool2d(x / 255, 2)", "x / 255"},
           {"F.max_pool2d(x[:, ::2], 2)", "x[:, ::2]"},
           {"F.max_pool2d(x[None], 2)", "x[None]"},
           {"F.max_pool2d(x.mT, 2)", "x.mT"},
           {"F.max_pool2d(x.abs(), 2)", "x.abs()"},
           {"F.max_pool2d(self.conv(x).relu(), 2)", "self.conv(x).relu()"},
           {"F.max_pool2d(self.conv(x) + x, 2)", "self.conv(x) + x"},
           {"F.max_pool2d(input=[[1, 2]], kernel_size=1)", "[[1, 2]]"},
           {"nn.MaxPool2d(2)(F.relu(x))", "F.relu(x)"},
           {"F.conv2d(x, self.weight.flip(2))", "self.weight.flip(2)"},
           {"tf.nn.conv2d(x, w * mask, 1, 'SAME')", "w * mask"},
           {"F.conv2d(x, w, 2 * b)", "2 * b"},
           {"F.max_unpool2d(x, i + 1, 2)", "i + 1"},
           {"nn.MaxUnpool2d(2)(x, i + 1)", "i + 1"},
           {"nn.MaxUnpool2d(2)(x, i, size)", "size"},
           {"nn.ConvTranspose2d(8, 2, 3, 2)(x, y.size())", "y.size()"},
           {"layers.Dropout(0.5)(x, True)", "True"},
           {"x += F.max_pool2d(x, 1)", "`x +=`"},
           {"x = x * 2; y = F.max_pool2d(x, 1)", "`x = x * 2; y =`"},
           {"if pool: x = F.max_pool2d(x, 1)", "`if pool: x =`"},
           {"y = x.add(F.max_pool2d(x, 1))", "x.add(...)"},
       }) {
    EXPECT_THAT(call_refusal(text), HasSubstr(std::string(part) + " would be left out")) << text;
  }
}

TEST(CallText, SaysWhatTheInputStandsFor) {
  EXPECT_THAT(Call::parse("F.max_pool2d(self.conv(x), 2)").notes(),
              ElementsAre(HasSubstr("INPUT stands for the result of self.conv(x)")));
  EXPECT_THAT(Call::parse("nn.MaxPool2d(2)(self.blocks[-1](x))").notes(),
              ElementsAre(HasSubstr("self.blocks[-1](x)")));
  EXPECT_THAT(Call::parse("F.conv2d(self.x, weights['c1'], layers[0].bias)").notes(), IsEmpty());
}

TEST(CallArguments, AreRefusedWhereTheyAreNotObeyed) {
  for (const auto& [text, message] : Cases{
           {"nn.Conv2d(8, 2, 1, dtype=torch.float16)", "dtype must be float32"},
           {"Conv2D(2, 1, dtype='mixed_float16')", "dtype must be float32"},
           {"MaxPooling2D(dtype=tf.int32)", "dtype must be float32"},
           {"Conv2D(2, 1, activation=tf.tanh if a else tf.nn.relu)", "activation must be"},
           {"tf.nn.dropout(x, 0.5, [1.5])", "noise_shape must be"},
           {"F.max_pool2d(x, 2)(y)", "is a function"},
           // The frameworks refuse these too.
           {"nn.Upsample(scale_factor=2, align_corners=False)", "align_corners must be None"},
           {"Conv2D(2, 3, strides=2, dilation_rate=2)", "dilation_rate must be 1"},
           {"Conv2D(2, 3, strides=(2, 1), dilation_rate=(1, 2))", "dilation_rate must be 1"},
           {"Conv2DTranspose(2, 3, strides=2, dilation_rate=2)", "dilation_rate must be 1"},
           {"Conv2DTranspose(2, 3, 2, 'same', output_padding=2)", "must be less than strides"},
       }) {
    EXPECT_THAT(call_refusal(text), HasSubstr(message)) << text;
  }
  for (const char* text : {"nn.Conv2d(8, 2, 1, device='cpu', dtype=torch.float)",
                           "Conv2D(2, 1, dtype='float32', name='a', kernel_regularizer=l2(0.1))"}) {
    EXPECT_EQ(call_refusal(text), "accepted");
    EXPECT_THAT(Call::parse(text).notes(), IsEmpty());
  }
  EXPECT_THAT(Call::parse("nn.Linear(3, 2, device='cuda')").notes(),
              ElementsAre(HasSubstr("device='cuda'")));
}

TEST(Shorthand, NeedsABareName) {
  const Shape input{1, 3, 20, 20};
  for (const char* text : {"nn.Sequential(nn.Conv2d(3, 16), nn.ReLU())",
                           "torch.nn.ConvTranspose2d(3, 16, stride=2)"}) {
    EXPECT_THAT(network_refusal(text, input), HasSubstr("kernel_size is missing"));
  }
  EXPECT_THAT(call_refusal("nn.Linear(10)"), HasSubstr("out_features is missing"));
  EXPECT_EQ(Network::parse("nn.Sequential(Conv2d(16, 3))").output_shape(input),
            (Shape{1, 16, 18, 18}));
  EXPECT_EQ(Call::parse(Call::parse("Linear(10)").text()).resolve({2, 3})[0].output,
            (Shape{2, 10}));
}

TEST(KerasInput, MustMatchTheInput) {
  EXPECT_THAT(network_refusal("Input((28,28,1))\nConv2D(2, 1)", {1, 1, 28, 28}),
              HasSubstr("must be Nx28x28x1, as Input((28, 28, 1)) declares, but it is 1x1x28x28"));
  EXPECT_THAT(call_refusal("Conv2D(2, 1, input_shape=(8, 8, 1))"), HasSubstr("must be Nx8x8x1"));
  for (const char* text : {
           "keras.Sequential([keras.Input(shape=(None, None, 1)), Flatten()])",
           "model.add(InputLayer(input_shape=(8, 8)))\nmodel.add(Dense(2))",
           "Input(batch_shape=(1, 4, 4, 3))\nReLU()",
           "Dense(2, input_dim=3)",
           "Conv2D(2, 1, batch_input_shape=(None, 8, 9, 3))",
           "Sequential([Dense(2), Sequential([Input((8, 8, 3)), Dense(1)])])",
       }) {
    EXPECT_THAT(network_refusal(text), HasSubstr("declares, but it is")) << text;
  }
  for (const char* text : {
           "Input((None, 8, 3), batch_size=32, dtype=tf.float32, sparse=False, name='a')\nReLU()",
           "Input(shape=input_shape)\nDense(2)",
           "Conv2D(2, 1, input_shape=(height, width, 3))\nConv2D(2, 1, input_shape=(8, 8, 3))",
       }) {
    EXPECT_EQ(network_refusal(text), "accepted") << text;
  }
  EXPECT_EQ(network_refusal("Flatten(input_shape=(8, 8))\nDense(2)", {5, 8, 8, 1}), "accepted");
  EXPECT_EQ(Network::parse("Input((8, 8, 3))\nConv2D(2, 1)").input_channels(), 3);
}

TEST(NetText, IsRefusedWhereItWouldBeMisread) {
  for (const auto& [text, message] : Cases{
           {"a = ReLU()(x)\nb = Sigmoid()(x)", "line 1: nothing uses its result"},
           {"i = Input((8, 8, 3))\nx = Dense(2)(i)\nx = Dense(2)(i)", "line 2: nothing uses"},
           {"n[0] = ReLU()(x)\nn[1] = ReLU()(n[0])\nn[2] = ReLU()(n[0])", "line 2: nothing uses"},
           {"a = ReLU()(x)\nReLU()(a)\nReLU()(a)", "line 2: nothing uses"},
           {"a = Input((8, 8, 3))\nb = Input((3,))\nDense(2)(a)", "line 2: nothing uses"},
           {"Input((8, 8, 3), dtype='uint8')\nDense(2)", "Input: dtype must be float32"},
           {"Input((8, 8, 3), sparse=True)\nDense(2)", "but got sparse=True"},
           {"Sequential([Dense(2)], dtype='float16')", "Sequential has no argument dtype"},
           {"x = Dense(2)(x)\nx = Dropout(0.5)(x, training=True)", "training must be left out"},
       }) {
    EXPECT_THAT(network_refusal(text), HasSubstr(message)) << text;
  }
  EXPECT_THAT(Network::parse("self.a = nn.ReLU()\nself.b = nn.Tanh()").notes(),
              ElementsAre(HasSubstr("line 1, 2: each layer runs once, in this order")));
  EXPECT_THAT(Network::parse("F.dropout(x, 0.5)").notes(),
              ElementsAre(HasSubstr("drops only in training")));
}

TEST(Training, RefusesWhatOnlyItWouldNotObey) {
  const Tensor x = Tensor::random({2, 3}, 1);
  const auto training_refusal = [&](const char* text) {
    Model model{text};
    EXPECT_EQ(test::refusal([&] { model.forward(x); }), "accepted");
    return test::refusal([&] { model.forward(x, {.training = true}); });
  };
  for (const auto& [text, argument] : Cases{
           {"Dense(2, kernel_regularizer=own(0.1))", "kernel_regularizer=own(0.1)"},
           {"Dense(2, bias_constraint='non_neg')", "bias_constraint='non_neg'"},
           {"Dense(2, trainable=flag)", "trainable=flag"},
           {"BatchNormalization()(x, training=False)", "training=False"},
           {"layers.Dropout(0.5)(x, training=False)", "training=False"},
       }) {
    EXPECT_THAT(training_refusal(text), AllOf(HasSubstr("line 1"), HasSubstr(argument))) << text;
  }
  EXPECT_EQ(training_refusal("Dense(2, trainable=True, kernel_regularizer=None)\n"
                             "Activation('relu', trainable=False)"),
            "accepted");
}

TEST(KerasInitializers, GiveKerassRanges) {
  // A 3x3 kernel from 4 channels to 8 has fans of 36 and 72.
  const auto expect_range = [](const std::string& initializer, double low, double high) {
    const Call call = Call::parse("Conv2D(8, 3, kernel_initializer=" + initializer + ")");
    EXPECT_EQ(test::refusal([&] { call.check_seedable(); }), "accepted");
    const Parameter weights = call.resolve({1, 5, 5, 4})[0].parameters[0];
    EXPECT_DOUBLE_EQ(weights.low, low) << initializer;
    EXPECT_DOUBLE_EQ(weights.high, high) << initializer;
  };
  expect_range("'he_uniform'", -std::sqrt(6.0 / 36), std::sqrt(6.0 / 36));
  expect_range("keras.initializers.LecunUniform()", -std::sqrt(3.0 / 36), std::sqrt(3.0 / 36));
  expect_range("GlorotUniform(seed=None)", -std::sqrt(6.0 / 108), std::sqrt(6.0 / 108));
  expect_range("'random_uniform'", -0.05, 0.05);
  expect_range("RandomUniform(-1, maxval=2)", -1, 2);
  expect_range("tf.constant_initializer(0.25)", 0.25, 0.25);
  expect_range("'Ones'", 1, 1);
  expect_range("tf.zeros_initializer()", 0, 0);
}

TEST(KerasInitializers, OfAnotherKindNeedWeights) {
  const Tensor x = Tensor::random({2, 3}, 1);
  const NamedTensors weights = Network::parse("Dense(2)").state_dict(x.shape());
  for (const std::string initializer :
       {"'orthogonal'", "HeUniform(seed=1)", "Constant(c)", "own"}) {
    Model model{"Dense(2, kernel_initializer=" + initializer + ")"};
    EXPECT_THAT(test::refusal([&] { model.forward(x); }),
                HasSubstr("cannot follow kernel_initializer=" + initializer));
    model.load_state_dict(weights);
    EXPECT_EQ(test::refusal([&] { model.forward(x, {.training = true}); }), "accepted");
  }
}

std::string ported(std::string_view text, const Shape& input, PortTarget target) {
  return port(parse_for_port(text, target), input, {}, target);
}

TEST(Porting, TakesASharedNameForTheOtherFrameworks) {
  const Shape input{1, 4, 4, 16};
  EXPECT_THAT(ported("Flatten()", input, PortTarget::torch), HasSubstr("permute(0, 2, 3, 1)"));
  EXPECT_THAT(ported("Dropout(0.5)", input, PortTarget::torch), HasSubstr("training=False"));
  EXPECT_THAT(ported("LeakyReLU()", input, PortTarget::torch), HasSubstr("0.3"));
  EXPECT_THAT(ported("LeakyReLU()", input, PortTarget::tf), HasSubstr("0.01"));
  EXPECT_THAT(ported("LeakyReLU()", input, PortTarget::onnx), HasSubstr("is read as nn.LeakyReLU"));
  EXPECT_THAT(ported("model.add(LeakyReLU())", input, PortTarget::onnx), HasSubstr("0.3"));
  EXPECT_EQ(parse_for_port("conv2d(x, w, 1, 'SAME')", PortTarget::torch).dialect(), Dialect::tf);
  EXPECT_EQ(parse_for_port("nn.Flatten()", PortTarget::torch).dialect(), Dialect::torch);
}

TEST(Porting, KeepsWhatTheCallSays) {
  const Shape input{1, 4, 4, 1};
  EXPECT_THAT(ported("F.max_pool2d(self.conv(x), 1)", input, PortTarget::tf),
              HasSubstr("# INPUT stands for the result of self.conv(x)"));
  EXPECT_THAT(ported("UpSampling2D(input_shape=(4, 4, 1))", input, PortTarget::torch),
              HasSubstr("scale_factor=(2, 2)"));
  EXPECT_THAT(ported("F.dropout(x, 0.5)", input, PortTarget::onnx),
              HasSubstr(R"("Dropout", ["x", "t0", "t2"])"));
  EXPECT_THAT(ported("F.dropout(x, 0.5, False)", input, PortTarget::onnx), Not(HasSubstr("Cast")));
}

}  // namespace
}  // namespace transom
