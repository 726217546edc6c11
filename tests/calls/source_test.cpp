// Python source and .net files that branch. tests/network/test_pastes.py compares whole models with
// their frameworks.

#include <gmock/gmock.h>

#include "io/scratch.hpp"
#include "support/refusal.hpp"
#include "transom/model.hpp"

namespace transom {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Key;
using testing::Not;

using Cases = std::initializer_list<std::pair<std::string, const char*>>;

std::vector<float> result_of(std::string_view text, const std::vector<float>& x = {-2, 3}) {
  return Network::parse(text)(Tensor::from({1, std::ssize(x)}, x)).to_vector();
}

std::string refusal_of(std::string_view text, const NetworkOptions& options = {}) {
  return test::refusal([&] { Network::parse(text, "a.py").with(options).plan({1, 3, 8, 8}); });
}

/// A class with these lines in `forward`, which begins on line 6.
std::string with_forward(const std::string& lines) {
  return "class Net(nn.Module):\n def __init__(self):\n  super().__init__()\n"
         "  self.conv = nn.Conv2d(3, 3, 1)\n def forward(self, x):\n  " +
         lines + "\n";
}

TEST(Branches, ReadEarlierResults) {
  EXPECT_THAT(result_of("y = ReLU()(x)\nz = x + y"), ElementsAre(-2, 6));
  EXPECT_THAT(result_of("y = ReLU()(x)\nz = torch.cat([y, 2 - x], 1)"), ElementsAre(0, 3, 4, -1));
  EXPECT_THAT(result_of("Hardtanh()\ny = ReLU()(x)\nz = x - y\nFlatten()\n"), ElementsAre(-1, 0));
  EXPECT_THAT(result_of("i = Input((2,))\na = ReLU()(i)\nConcatenate()([a, i])"),
              ElementsAre(0, 3, -2, 3));
  EXPECT_THAT(Network::parse("y = Conv2d(3, 1, bias=False)(x)\nz = x + y\nLinear(2, bias=False)")
                  .state_dict({1, 3, 2, 2})
                  .tensors,
              ElementsAre(Key("0.weight"), Key("2.weight")));
}

TEST(Branches, ChangeInPlaceOnlyWherePyTorchDoes) {
  EXPECT_THAT(result_of("y = nn.ReLU(True)(x)\nz = x + y"), ElementsAre(0, 6));
  EXPECT_THAT(result_of("a = F.relu(x)\nb = a\nb += x\nz = a * b"), ElementsAre(4, 36));
  EXPECT_THAT(result_of("a = tf.nn.relu(x)\nb = a\nb += x\nz = a * b"), ElementsAre(0, 18));
  EXPECT_THAT(refusal_of(with_forward("y = x.flatten(1)\n  y += 1\n  return x")),
              HasSubstr("changed in place through a view"));
}

TEST(Constants, FollowPythonsArithmetic) {
  // Python gives these values.
  for (const auto& [text, value] : std::initializer_list<std::pair<std::string, float>>{
           {"-7 // 2", -4},
           {"7 % -3", -2},
           {"-2 ** 2", -4},
           {"2 ** 3 ** 2", 512},
           {"2 ** -1", 0.5},
           {"7.5 // 2", 3},
           {"1 << 4", 16},
           {"int(-3.9)", -3},
           {"round(2.5)", 2},
           {"math.ceil(7 / 2)", 4},
           {"10 - 3 - 2", 5},
           {"max(1, 2.5, 2)", 2.5},
           {"[1, 2, 3, 4][::-2][1]", 2},
           {"len(range(9, 2, -3))", 3},
           {"3 if not 0 and 2 > 1 else 4", 3},
           {"0 or 5", 5},
           {"sum(i * i for i in range(4) if i != 2)", 10}}) {
    EXPECT_THAT(result_of("k = " + text + "\ny = F.relu(x) * k", {1}), ElementsAre(value)) << text;
  }
}

TEST(Constants, MayStandBeforeOneCall) {
  const std::variant<Call, Network> what = read_call_or_network(
      "import tensorflow as tf\nk, s = 3, 2\nksize = [1, k, k, 1]\n"
      "y = tf.nn.max_pool(x, ksize=ksize, strides=s * 2 // 2, padding=‘SAME’)  # 池化");
  EXPECT_EQ(std::get<Call>(what).text(),
            "tf.nn.max_pool(x, ksize=[1, 3, 3, 1], strides=2, padding='SAME')");
  EXPECT_EQ(Call::parse("nn.Linear（16＊5＊5，10）").text(), "nn.Linear(400, 10)");
}

TEST(Constants, PassThroughHintsForOtherTools) {
  EXPECT_THAT(result_of("from typing import cast\nk = 5 if torch.jit.is_scripting() else cast(int, "
                        "2)\ny = F.relu(x) * k"),
              ElementsAre(0, 6));
}

TEST(NestedCalls, AreANetwork) {
  const Tensor x = Tensor::from<float>({1, 1, 2, 2}, {-1, -2, -3, -4});
  for (const char* text : {"F.max_pool2d(F.relu(x), 2)", "F.max_pool2d(F.pad(x, (0, 1, 0, 1)), 3)",
                           "F.max_pool2d(x, 2) + 1", "x.amax((2, 3)) + 1"}) {
    EXPECT_THAT(std::get<Network>(read_call_or_network(text))(x).to_vector(), ElementsAre(0))
        << text;
  }
  EXPECT_THAT(test::refusal([] { read_call_or_network("F.max_pool2d(mystery(x), 2)"); }),
              HasSubstr("mystery is no function"));
}

TEST(NestedCalls, TakeTheShapesOfTheirWeightsFromThoseGiven) {
  const NamedTensors weights{{{"w", Tensor::full({2, 2, 1, 1}, 2)}, {"b", Tensor::full({1}, -5)}}};
  const Network network = Network::parse("tf.nn.relu(tf.nn.conv2d(x, w, 1, 'VALID') + b)");
  EXPECT_THAT(network.with({weights})(Tensor::full({1, 2, 2, 1}, 1)).to_vector(), ElementsAre(3));
}

TEST(Source, NamesWhatItCannotFollow) {
  for (const auto& [lines, construct] : Cases{
           {"if x.sum() > 0:\n   x = -x\n  return x", "line 6: `if x.sum() > 0`"},
           {"if x.shape[2] > 4:\n   x = -x\n  return x", "line 6: `if x.shape[2] > 4`"},
           {"for i in range(steps):\n   x = self.conv(x)\n  return x",
            "does not give the value of steps"},
           {"for row in x:\n   x = row\n  return x", "line 6: a loop over a tensor"},
           {"try:\n   x = self.conv(x)\n  except E:\n   pass\n  return x", "line 6: `try`"},
           {"return x + torch.rand(3, 8, 8)", "a tensor that torch.rand makes"},
           {"x[:, 0] = 0\n  return x", "line 6: an assignment to x[:, 0]"},
           {"return x.half()", "the method half of a tensor"},
           {"return x.to(torch.float16)", "a change of type to torch.float16"},
           {"helper(x)\n  return x", "line 6: helper is no function"},
           {"return F.grid_sample(x, x)", "F.grid_sample is no function"},
       }) {
    EXPECT_THAT(refusal_of(with_forward(lines)),
                AllOf(HasSubstr(construct), HasSubstr("transom.load(model)"),
                      Not(HasSubstr("Did you mean"))))
        << lines;
  }
}

TEST(Source, SuggestsANameOnlyForATypo) {
  for (const char* name : {"nn.LPPool1d", "layers.DepthwiseConv3D", "nn.LSTM", "nn.GLU", "nn.CELU",
                           "nn.Fold", "layers.SeparableConv3D", "layers.GRU", "torch.tan"})
    EXPECT_THAT(refusal_of(std::string(name) + "(1)"),
                AllOf(HasSubstr("no function or layer"), Not(HasSubstr("Did you mean"))))
        << name;
  for (const auto& [typed, meant] :
       Cases{{"nn.Relu", "nn.ReLU"},
             {"nn.Liner", "nn.Linear"},
             {"nn.Dorpout", "nn.Dropout"},
             {"layers.BatchNormalisation", "keras.layers.BatchNormalization"}})
    EXPECT_THAT(refusal_of(typed + "(1)"), HasSubstr("Did you mean " + std::string(meant) + "?"));
}

TEST(Source, MustShowWhichModelIsMeant) {
  const std::string two =
      "class A(nn.Module):\n def forward(self, x): return nn.ReLU()(x)\n"
      "class B(nn.Module):\n def forward(self, x): return nn.Hardtanh()(x)\n";
  EXPECT_THAT(refusal_of(two),
              HasSubstr("several models: A, B. Name one in a last line, as in `model = A()`"));
  EXPECT_THAT(result_of(two + "model = B()"), ElementsAre(-1, 1));
  EXPECT_THAT(result_of(two + "a = A()\nb = B()\nmodel = a"), ElementsAre(0, 3));
  EXPECT_THAT(
      refusal_of("class Net(nn.Module):\n def __init__(self, n): self.fc = nn.Linear(8, n)\n"),
      HasSubstr("Net needs a value for n. Add a last line such as `model = Net(n=...)`"));
  EXPECT_THAT(refusal_of(with_forward("return self.conv(x)") + "if flag:\n model = Net()"),
              HasSubstr("line 7: `if flag`"));
}

TEST(Source, DoesNotUseWhatAPassedOverLineMayHaveChanged) {
  const char* const model = "\nmodel = nn.Sequential(nn.Conv2d(3, 4, sizes[0]))";
  for (const char* line :
       {"if flag: sizes = [5]", "if flag: sizes.insert(0, 5)", "for a in rows: sizes[0] = a"})
    EXPECT_THAT(refusal_of(std::string("import torch\nsizes = [3]\n").append(line).append(model)),
                HasSubstr("line 3: `"))
        << line;
  EXPECT_THAT(
      refusal_of("import keras\nkeras.backend.set_image_data_format('channels_first')\nDense(2)"),
      HasSubstr("line 2: set_image_data_format"));
}

TEST(Source, DoesNotPassOverAChangeToTheModel) {
  const std::string script = "import torch\nmodel = nn.Sequential(nn.BatchNorm2d(3))\n";
  for (const char* line :
       {"model[0].eps = 0.1", "for m in model.modules(): m.eps = 0.1", "model.half()",
        "model[0].register_forward_hook(f)", "prune.l1_unstructured(model[0], 'weight', 1)"})
    EXPECT_THAT(refusal_of(script + line), HasSubstr("a.py, line 3: ")) << line;
  EXPECT_THAT(Network::parse(script + "model = wrap(model)").notes(),
              ElementsAre(HasSubstr("line 3: model stays the model that it was")));
}

TEST(Source, SuggestsFlatten) {
  EXPECT_THAT(refusal_of("Conv2d(4, 3)\nLinear(144, 2)"),
              HasSubstr("Put nn.Flatten() or torch.flatten(x, 1) before it, which gives 144"));
  EXPECT_THAT(Network::parse("Conv2d(4, 3)\nReLU()\nLinear(2)").notes(),
              ElementsAre(HasSubstr("put Flatten() before it")));
}

TEST(Source, IsRefusedPastItsLimits) {
  std::string sum = "y = x";
  std::string blocks = "import a\n";
  for (int i = 0; i < 120; ++i) {
    sum += " + x";
    blocks += std::string(i, ' ') + "if 1:\n";
  }
  for (const auto& [text, message] : Cases{
           {sum, "nested more than 100 deep"},
           {"y = " + std::string(5000, '-') + "x", "nested more than 100 deep"},
           {blocks, "blocks are nested more than 100 deep"},
           {"def f(x): return f(x)\ny = f(x)", "nested more than 200 deep"},
           {"import a\nv = []\nv.append(v)\ny = F.relu(v)", "nested more than 200 deep"},
           {with_forward("v = [1]\n  while True: v = v + v"), "more than 6000000 steps"},
           {with_forward("s = 'a'\n  while True: s = s + s"), "more than 10000 bytes"},
           {with_forward("n = x.size(0)\n  while True: n = n * n"), "more than 64 terms"},
           {with_forward("return x * 9 ** 9 ** 9"), "overflows 64 bits"},
       }) {
    EXPECT_THAT(refusal_of(text), HasSubstr(message)) << text.substr(0, 80);
  }
}

TEST(StateDict, MayHaveAWrappersPrefixOnEveryName) {
  const Network network = Network::parse(with_forward("return self.conv(x)"));
  const Tensor x = Tensor::random({1, 3, 8, 8}, 1);
  const NamedTensors plain = network.with({.seed = 5}).state_dict(x.shape());
  NamedTensors wrapped;
  for (const auto& [name, tensor] : plain.tensors)
    wrapped.tensors["model._orig_mod.module." + name] = tensor;
  EXPECT_EQ(network.with({wrapped})(x).to_vector(), network.with({plain})(x).to_vector());
  wrapped.tensors["other.conv.bias"] = plain.tensors.at("conv.bias");
  EXPECT_THAT(refusal_of(with_forward("return self.conv(x)"), {wrapped}),
              HasSubstr("they lack conv.bias, conv.weight"));
}

TEST(StateDict, MayHaveKerassNamesFromAnyPointOfItsCount) {
  const NamedTensors weights{{{"sequential_2/dense_9/kernel:0", Tensor::full({1, 1}, 2)},
                              {"sequential_2/dense_9/bias:0", Tensor::full({1}, 1)},
                              {"sequential_2/dense_10/kernel:0", Tensor::full({1, 1}, 3)},
                              {"sequential_2/dense_10/bias:0", Tensor::full({1}, 0)}}};
  EXPECT_THAT(
      Network::parse("Dense(1)\nDense(1)").with({weights})(Tensor::full({1, 1}, 1)).to_vector(),
      ElementsAre(9));
}

TEST(Training, AddsTheGradientsOfALayerThatIsUsedTwice) {
  const NamedTensors weights{{{"f.weight", Tensor::full({1, 1}, 3)}}};
  Model model(Network::parse("f = nn.Linear(1, 1, bias=False)\ny = f(f(x)) + x").with({weights}));
  EXPECT_THAT(model.forward(Tensor::full({1, 1}, 2), {.training = true}).to_vector(),
              ElementsAre(20));
  model.backward(Tensor::full({1, 1}, 1));
  ASSERT_EQ(model.variables().size(), 1);
  // Of w * w * x + x, by w.
  EXPECT_THAT(model.variables()[0].gradient.to_vector(), ElementsAre(12));
}

TEST(Training, RefusesSourceThatWouldTrainOtherwise) {
  for (const auto& [text, message] : Cases{
           {with_forward("if self.training:\n   x = -x\n  return self.conv(x)"),
            "the test of `training` on line 6"},
           {with_forward("return self.conv(x).detach()"), "the detach() on line 6"},
           {with_forward("return self.conv(x)") +
                "m = Net()\nfor p in m.parameters():\n p.requires_grad = False",
            "the requires_grad on line 8"},
           {"Sequential([RandomFlip('horizontal'), Dense(2)])", "RandomFlip"},
       }) {
    Model model(Network::parse(text));
    EXPECT_THAT(test::refusal([&] {
                  model.forward(Tensor::zeros({1, 3, 2, 2}), {.training = true});
                }),
                HasSubstr(message));
  }
}

using SourceCheckpoint = test::InScratchFolder;

TEST_F(SourceCheckpoint, KeepsBranchesSizesAndSharedLayersForAnyInput) {
  const Network network = Network::parse(
      with_forward("n, c, h, w = x.shape\n"
                   "  y = F.interpolate(self.conv(x)[:, :, 1::2], size=(h, w - 1), "
                   "mode='bilinear', align_corners=True)\n"
                   "  y = torch.cat([F.pad(y, (w % 2, 1 - w % 2)), 0.5 * self.conv(x)], 1)\n"
                   "  return y.view(n, -1)"));
  Model model(network);
  model.build({2, 3, 6, 6});
  model.save(folder / "model.safetensors");
  const Tensor x = Tensor::random({3, 3, 7, 5}, 1);
  EXPECT_EQ(load(folder / "model.safetensors")(x).to_vector(), network(x).to_vector());
}

}  // namespace
}  // namespace transom
