// The two checkpoints here are of format version 1. Their text has each thing that its reader
// passed over and that a .net file may not have.

#include <gmock/gmock.h>

#include "geometry/layout.hpp"
#include "io/scratch.hpp"
#include "support/refusal.hpp"
#include "transom/model.hpp"
#include "transom/tensor_files.hpp"

namespace transom {
namespace {

TEST(StoredText, OfPyTorchRunsAsItWasTrained) {
  const Network stored = load(TRANSOM_SOURCE_DIR "/tests/calls/passed_over_torch.safetensors");
  const Network meaning = Network::parse(
      "Conv2d(2, 3); Upsample(scale_factor=2); MaxPool2d(2); Dropout(); Flatten(); Linear(2)");
  const Tensor x = Tensor::random({2, 1, 6, 6}, 1);
  EXPECT_EQ(stored(x).to_vector(), meaning.with(stored.options())(x).to_vector());
  Model model(stored);
  EXPECT_EQ(test::refusal([&] { model.forward(x, {.training = true}); }), "accepted");
  EXPECT_THAT(test::refusal([&] { Network::parse(model.text()); }),
              testing::HasSubstr("`if pool` cannot be followed"));
}

TEST(StoredText, OfKerasRunsAsItWasTrained) {
  const Network stored = load(TRANSOM_SOURCE_DIR "/tests/calls/passed_over_keras.safetensors");
  EXPECT_THAT(
      stored.notes(),
      testing::Contains(testing::HasSubstr("Training passes over kernel_regularizer=l2(0.1)")));
  // Keras has no first layer like the stored one. A kernel with gaps of zeros does the same.
  NetworkOptions options = stored.options();
  Tensor& weights = options.weights->tensors.at("0.weight");
  const Tensor spread = Tensor::zeros({3, 3, 1, 2});
  for (const int row : {0, 1}) {
    for (const int column : {0, 1}) {
      spread.slice(0, 2 * row, 2 * row + 1)
          .slice(1, 2 * column, 2 * column + 1)
          .copy_from(weights.slice(0, row, row + 1).slice(1, column, column + 1));
    }
  }
  weights = spread;
  const Network meaning = Network::parse(
      "Conv2D(2, 3, 2); Conv2DTranspose(2, 2, 2, 'same', 1); BatchNormalization(); Dropout(0.5); "
      "MaxPool2D(2, padding='same'); Flatten(); Dense(2, 'relu')");
  const Tensor x = Tensor::random({2, 6, 6, 1}, 1, 0, 1);
  const std::vector<float> result = stored(x).to_vector();
  EXPECT_THAT(result, testing::Contains(testing::Gt(0)));
  EXPECT_THAT(result,
              testing::Pointwise(testing::FloatNear(1e-5), meaning.with(options)(x).to_vector()));
  Model model(stored);
  EXPECT_EQ(test::refusal([&] { model.forward(x, {.training = true}); }), "accepted");
}

using MigratedText = test::InScratchFolder;

TEST_F(MigratedText, KeepsTheMeaningOfSpellingsThatAreNoPython) {
  const Network meaning = Network::parse("Dense(3, 'tanh'); Dense(2, 'sigmoid')");
  const Tensor x = Tensor::random({2, 4}, 1);
  for (const char* text : {
           "Dense(3, 'tanh', name='a\\')\nDense(2, 'sigmoid')",
           "Dense(3, name=\"C:\\\", activation=\"tanh\")\nDense(2, 'sigmoid')",
           "Dense(3, 'tanh', name='a\\'); Dense(2, 'sigmoid', name='b\\')",
           "Dense(3, 'tanh', name=r'a\\')  # it's the first\nDense(2, 'sigmoid')",
           "Dense(3, 'tanh') \\\nDense(2, 'sigmoid')",
           "a =\n  Dense(3, 'tanh')\nDense\n(2, 'sigmoid')",
           "Dense(3, 'tanh')\n%b = Dense(2, 'sigmoid')",
           "%1 = Dense(3, 'tanh')\n%2 = Dense(2, 'sigmoid')",
           "> Sequential([\n> Dense(3, 'tanh'),\n> Dense(2, 'sigmoid')])",
       }) {
    SCOPED_TRACE(text);
    EXPECT_EQ(Network::parse(text)(x).to_vector(), meaning(x).to_vector());
    NamedTensors checkpoint = meaning.state_dict(x.shape());
    checkpoint.metadata = {{"transom.version", "1"}, {"transom.network", text}};
    write_safetensors(folder / "old.safetensors", checkpoint);
    const Network stored = load(folder / "old.safetensors");
    EXPECT_EQ(stored(x).to_vector(), meaning(x).to_vector());
    Model model(stored);
    model.build(x.shape());
    model.save(folder / "new.safetensors");
    EXPECT_EQ(load(folder / "new.safetensors")(x).to_vector(), meaning(x).to_vector());
  }
}

TEST(WrittenText, StillHasPythonsEscapes) {
  EXPECT_EQ(Call::parse(R"(Dense(3, name='it\'s'))").text(),
            R"(keras.layers.Dense(3, name='it\'s'))");
}

TEST_F(MigratedText, OpensAgainFromItsGraph) {
  for (const std::string dialect : {"torch", "keras"}) {
    const Network stored =
        load(TRANSOM_SOURCE_DIR "/tests/calls/passed_over_" + dialect + ".safetensors");
    const Tensor x = Tensor::random(order_axes({2, 6, 6, 1}, stored.layout(), 2), 1, 0, 1);
    Model model(stored);
    model.build(x.shape());
    model.save(folder / dialect);
    EXPECT_EQ(load(folder / dialect)(x).to_vector(), stored(x).to_vector());
  }
}

}  // namespace
}  // namespace transom
