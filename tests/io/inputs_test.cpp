#include "transom/inputs.hpp"

#include "io/scratch.hpp"
#include "transom/classes.hpp"

namespace transom {
namespace {

using Names = std::vector<std::string>;
using testing::ElementsAre;

/// One image of each class.
Dataset of_classes(const Names& names) {
  std::vector<int64_t> labels;
  while (labels.size() < names.size()) labels.push_back(std::ssize(labels));
  return Dataset(Tensor::zeros({std::ssize(names), 1, 1}, DType::uint8), labels, names);
}

/// The names of the outputs after training, each of which must be its images' own.
Names trained(const Names& model, int64_t outputs, const Names& classes) {
  const Dataset data =
      match_classes(of_classes(classes), model, outputs, MatchPurpose::training).data;
  for (int64_t i = 0; i < data.size(); ++i)
    EXPECT_EQ(data.class_names()[data.label(i)], classes[i]);
  return data.class_names();
}

TEST(Classes, KnownNamesKeepTheirOutputsInTraining) {
  const Names insects{"ant", "bee", "cat"};
  EXPECT_EQ(trained(insects, 3, {"bee", "cat"}), insects);
  EXPECT_EQ(trained(insects, 3, {"bee", "cat", "dog"}), (Names{"dog", "bee", "cat"}));
  EXPECT_EQ(trained(insects, 3, {"x", "y", "z"}), (Names{"x", "y", "z"}));
  EXPECT_EQ(trained({"b", "c", ""}, 3, {"a", "c"}), (Names{"b", "c", "a"}));
  EXPECT_REFUSED(trained(insects, 3, {"x", "y"}), "Train a network that ends in 2 outputs");
}

TEST(Classes, NoneIsInvented) {
  EXPECT_EQ(trained({}, 4, {"a", "b"}), (Names{"a", "b", "", ""}));
  EXPECT_EQ(trained({}, 4, {"3", "1"}), (Names{"", "1", "", "3"}));
  EXPECT_EQ(trained({}, 2, {"3", "7"}), (Names{"3", "7"}));
  const auto guesses =
      likeliest_classes(Tensor::from({3}, {0, 9, 1}), FinalActivation::none, {"a", "", "b"}, 5);
  ASSERT_EQ(guesses.at(0).size(), 2);
  EXPECT_EQ(guesses[0][0].name, "b");
}

TEST(Classes, DoubtfulMatchesAreRefusedInEvaluation) {
  const auto match = [](const Names& model, const Names& classes) {
    return match_classes(of_classes(classes), model, std::ssize(model), MatchPurpose::evaluation);
  };
  EXPECT_REFUSED(match({"ant", "bee", "cat"}, {"bee", "cat", "dog"}), "'dog'");
  EXPECT_REFUSED(match({"3", "7", "9"}, {"0", "1"}), "'0', '1'");
  EXPECT_REFUSED(match({"crane", "crane", "cat"}, {"crane"}), "several");
  EXPECT_EQ(match({"0", "10", "2"}, {"2"}).data.label(0), 2);
  EXPECT_EQ(match({"1", "2", "3"}, {"2"}).data.label(0), 1);
}

TEST(Inputs, PicturesFollowTheCard) {
  const InputRules rules{.card = {ImageSize{1, 2}, 3, {0.5}, {0.25}}};
  std::string note;
  const Tensor batch = prepare_pictures(Tensor::full({4, 4, 1}, 255, DType::uint8), rules, {},
                                        [&](const std::string& text) { note = text; });
  EXPECT_EQ(batch.shape(), (Shape{1, 3, 1, 2}));
  EXPECT_EQ(batch.to_vector(), std::vector<float>(6, 2));
  EXPECT_THAT(note, testing::HasSubstr("to 1x2, from 4x4"));
  EXPECT_THROW(prepare_pictures(Tensor::zeros({4, 4, 1}), rules), TypeError);
}

TEST(Inputs, AFloatNetworkTakesNoWholeNumbers) {
  const Network network = Network::parse("ReLU()\nFlatten()");
  const Tensor pixels = Tensor::full({1, 1, 1, 2}, 3, DType::uint8);
  EXPECT_THROW(network(pixels), TypeError);
  EXPECT_THAT(network(pixels.to(DType::float64)).to_vector(), ElementsAre(3, 3));
  EXPECT_THROW(network(pixels), TypeError) << "the plan of the last call must not let it through";
  EXPECT_THROW(network.trace(pixels), TypeError);
}

}  // namespace
}  // namespace transom
