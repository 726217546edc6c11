#include "train/objective.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <span>

#include "geometry/layout.hpp"
#include "io/messages.hpp"
#include "train/pair_objectives.hpp"

namespace transom::training {
namespace {

class Reconstruction final : public Objective {
 public:
  Reconstruction() : Objective(Loss::mean_squared_error) {}

 private:
  double score_batch(const Scoring& scoring, Tally& /*tally*/) override {
    return mean_squared_error(scoring.output, scoring.batch.images, scoring.gradient);
  }
};

/// One class for each image.
class Classification : public Objective {
 public:
  Classification(Loss loss, int64_t outputs) : Objective(loss), outputs_(outputs) {}

  int64_t classes() const override { return outputs_; }
  /// A sigmoid rounds to 1 from a logit of 17, and then passes no gradient back.
  bool prefers_logits() const override { return loss() == Loss::cross_entropy; }
  void name_classes(const std::vector<std::string>& names) override {
    named_.clear();
    for (int64_t i = 0; i < std::ssize(names); ++i) {
      if (!names[i].empty()) named_.push_back(i);
    }
  }
  Metrics metrics(const Tally& tally) const override {
    return {tally.loss / tally.images, static_cast<double>(tally.correct) / tally.images};
  }

 private:
  /// `scores` and `gradient` are images x outputs.
  virtual double loss_of(const Tensor& scores, FinalActivation ending, const Tensor& labels,
                         const Tensor& gradient) const {
    if (loss() == Loss::cross_entropy) {
      // Several sigmoids do not add up to 1. Training leaves them out, and so must evaluation.
      const bool has_sigmoids = ending == FinalActivation::sigmoid && !gradient.defined();
      return cross_entropy(
          has_sigmoids ? logits_of(scores) : scores, labels, gradient,
          ending == FinalActivation::softmax ? Scores::probabilities : Scores::logits);
    }
    const Tensor one_hot = Tensor::zeros(scores.shape());
    for (int64_t i = 0; i < labels.elements(); ++i)
      one_hot.data<float>()[i * outputs_ + labels.data<const int64_t>()[i]] = 1;
    return mean_squared_error(scores, one_hot, gradient);
  }

  virtual int64_t guess(const float* scores, FinalActivation /*ending*/) const {
    return *std::max_element(named_.begin(), named_.end(),
                             [&](int64_t a, int64_t b) { return scores[a] < scores[b]; });
  }

  double score_batch(const Scoring& scoring, Tally& tally) final {
    const Tensor& labels = scoring.batch.labels;
    const Shape table{labels.elements(), outputs_};
    const Tensor scores = scoring.output.reshape(table);
    const auto place = [&](int64_t label) {
      return std::lower_bound(named_.begin(), named_.end(), label) - named_.begin();
    };
    const double mean =
        loss_of(scores, scoring.ending, labels,
                scoring.gradient.defined() ? scoring.gradient.reshape(table) : Tensor());
    for (int64_t i = 0; i < labels.elements(); ++i) {
      const int64_t truth = labels.data<const int64_t>()[i];
      const int64_t guessed = guess(scores.data<const float>() + i * outputs_, scoring.ending);
      tally.correct += guessed == truth ? 1 : 0;
      if (scoring.confusion.defined())
        ++scoring.confusion.data<int64_t>()[place(truth) * std::ssize(named_) + place(guessed)];
    }
    return mean;
  }

  int64_t outputs_;
  /// The classes that have a name, in order.
  std::vector<int64_t> named_;
};

/// Two classes on one output, which stands for the second.
class BinaryClassification final : public Classification {
 public:
  explicit BinaryClassification(Loss loss) : Classification(loss, /*outputs=*/1) {}

  int64_t classes() const override { return 2; }
  int64_t outputs_for(int64_t classes) const override { return classes == 2 ? 1 : classes; }
  void check_classes(const Dataset& data) const override {
    const std::vector<std::string>& names = data.class_names();
    if (names.size() <= 2) return;
    fail(
        "{} has {} classes, but the network's one output tells only two apart: end it in {} "
        "outputs, without a sigmoid. The classes are: {}",
        data.name(), names.size(), names.size(), excerpt_list(names));
  }

 private:
  double loss_of(const Tensor& scores, FinalActivation ending, const Tensor& labels,
                 const Tensor& gradient) const override {
    if (ending == FinalActivation::softmax)
      fail("a softmax over one output is always 1: end the network in a sigmoid");
    const Tensor targets = labels.to(DType::float32).reshape(scores.shape());
    if (loss() == Loss::mean_squared_error) return mean_squared_error(scores, targets, gradient);
    return binary_cross_entropy(
        scores, targets, gradient,
        ending == FinalActivation::sigmoid ? Scores::probabilities : Scores::logits);
  }

  int64_t guess(const float* scores, FinalActivation ending) const override {
    const bool is_logit = ending == FinalActivation::none && loss() == Loss::cross_entropy;
    return *scores > (is_logit ? 0 : 0.5F) ? 1 : 0;
  }
};

}  // namespace

double Objective::score(const Scoring& scoring, Tally& tally) {
  const int64_t images = scoring.batch.labels.elements();
  const double loss = score_batch(scoring, tally);
  tally.loss += loss * images;
  tally.images += images;
  return loss;
}

std::unique_ptr<Objective> make_objective(const Shape& input, const Shape& output, Layout layout,
                                          const Dataset& data, std::optional<Loss> given) {
  if (data.targets() != Targets::none)
    return make_pair_objective(input, output, layout, data, given);
  const bool reconstructs = output == input;
  const Loss loss = given.value_or(reconstructs ? Loss::mean_squared_error : Loss::cross_entropy);
  if (reconstructs && loss == Loss::mean_squared_error) return std::make_unique<Reconstruction>();

  // Scores may lie along any one axis, as they do in the Nx10x1x1 of a global pooling.
  const bool has_batch = output.rank() >= 1 && output[0] == input[0];
  const int64_t outputs =
      output.rank() >= 2 ? *std::max_element(output.begin() + 1, output.end()) : 1;
  if (!has_batch || outputs * output[0] != output.elements()) {
    if (output.rank() == 4 && !reconstructs && data.class_names().size() < 2) {
      fail(
          "the network turns {} into the image {}, but {} has no masks or target pictures. They "
          "need folders of their own, such as images/ and masks/, and a network that keeps the "
          "height and width. A classifier would end in Flatten() and Linear()",
          to_string(input), to_string(output), data.name());
    }
    if (output.rank() == 3) {
      fail(
          "the network turns {} into {}, which is neither a score for each class nor an image. "
          "Detectors and models of sequences cannot be trained or evaluated",
          to_string(input), to_string(output));
    }
    fail(
        "the network turns {} into {}, which is neither a score for each class{}: end it with "
        "Flatten() and Linear({}){}",
        to_string(input), to_string(output),
        reconstructs ? " nor fit for cross-entropy" : " nor the input's shape",
        std::max<int64_t>(std::ssize(data.class_names()), 2),
        output.rank() == 4 ? ". To learn from folders such as images/ and masks/, it must keep the "
                             "height and width"
                           : "");
  }
  if (outputs == 1) return std::make_unique<BinaryClassification>(loss);
  return std::make_unique<Classification>(loss, outputs);
}

void check_keeps_its_task(const Objective& objective, const ModelCard& card, const Dataset& data) {
  if (objective.classes() > 0 || data.targets() != Targets::none || card.class_names.empty())
    return;
  fail(
      "the model gives each pixel one of the classes {}, so it needs a mask for each image, but {} "
      "has none: give folders such as images/ and masks/",
      excerpt_list(card.class_names), data.name());
}

Tensor logits_of(const Tensor& sigmoids) {
  Tensor logits = sigmoids.clone();
  for (float& value : std::span(logits.data<float>(), logits.elements())) {
    const float p = std::clamp(value, FLT_MIN, 1 - FLT_EPSILON / 2);
    value = std::log(p / (1 - p));
  }
  return logits;
}

Shape batch_shape(const Dataset& data, int64_t images, Layout layout) {
  if (data.size() == 0) fail("{} has no images", data.name());
  const ImageSize size = data.image_size();
  return order_axes({images, size.height, size.width, data.channels()}, layout, 2);
}

}  // namespace transom::training
