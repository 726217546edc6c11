#include <algorithm>
#include <cmath>

#include "ops/checks.hpp"
#include "runtime/fail.hpp"
#include "runtime/parallel.hpp"
#include "tensor/image_view.hpp"
#include "transom/losses.hpp"

namespace transom {
namespace {

constexpr std::string_view kSegmentationOp = "segmentation_loss";
// Sums are taken over blocks of rows with about this many pixels, and then added in order. So they
// do not depend on the threads.
constexpr int64_t kBlockPixels = 2048;
// Mostly for an exponential.
constexpr double kCyclesPerScore = 25;
// Keeps a logarithm and its gradient finite where a probability has underflowed.
constexpr float kLeastPixelProbability = 1e-30F;
// A float cannot come much nearer to 1. Keras keeps the same margin.
constexpr float kSigmoidMargin = 1e-7F;

struct Sums {
  explicit Sums(int64_t classes) : overlap(classes), predicted(classes), present(classes) {}

  void add(const Sums& other) {
    cross_entropy += other.cross_entropy;
    for (size_t i = 0; i < overlap.size(); ++i) {
      overlap[i] += other.overlap[i];
      predicted[i] += other.predicted[i];
      present[i] += other.present[i];
    }
  }

  double cross_entropy = 0;
  /// For each class: its probabilities on its own pixels, those on all, and its pixels.
  std::vector<double> overlap;
  std::vector<double> predicted;
  std::vector<double> present;
};

class PixelLoss {
 public:
  PixelLoss(const Tensor& scores, const Tensor& masks, Scores kind)
      : scores_(image_view<const float>(scores.permute({0, 2, 3, 1}))),
        masks_(masks.contiguous()),
        kind_(kind),
        classes_(std::max<int64_t>(scores_.channels, 2)),
        block_rows_(ceil_div(kBlockPixels, scores_.columns)),
        blocks_(ceil_div(scores_.images * scores_.rows, block_rows_)) {}

  double run(const Tensor& gradient) {
    const Sums sums = gather();
    double pixels = 0;
    double occurring = 0;
    for (const double count : sums.present) {
      pixels += count;
      occurring += count > 0 ? 1 : 0;
    }
    pixel_weight_ = pixels > 0 ? static_cast<float>(1 / pixels) : 0;
    double loss = pixels > 0 ? sums.cross_entropy / pixels : 0;
    slopes_.assign(classes_, 0);
    own_slopes_.assign(classes_, 0);
    for (int64_t i = 0; i < classes_; ++i) {
      if (sums.present[i] == 0) continue;
      const double total = sums.predicted[i] + sums.present[i];
      loss += (1 - 2 * sums.overlap[i] / total) / occurring;
      slopes_[i] = static_cast<float>(2 * sums.overlap[i] / (total * total * occurring));
      own_slopes_[i] = static_cast<float>(-2 / (total * occurring));
    }
    if (gradient.defined()) write_gradient(image_view<float>(gradient.permute({0, 2, 3, 1})));
    return loss;
  }

 private:
  struct Pixel {
    int64_t block, image, row, column, label;
  };

  /// Calls `visit(pixel, room)`, where `room` has a float for each class.
  template <class Visit>
  void for_each_pixel(const Visit& visit) const {
    const auto* labels = masks_.data<const int64_t>();
    const int64_t rows = scores_.images * scores_.rows;
    const double cycles = kCyclesPerScore * static_cast<double>(masks_.elements() * classes_);
    parallel_for(blocks_, threads_for(cycles), [&](int64_t block, int /*worker*/) {
      std::vector<float> room(classes_);
      for (int64_t row = block * block_rows_; row < std::min(rows, (block + 1) * block_rows_);
           ++row) {
        Pixel pixel{block, row / scores_.rows, row % scores_.rows, 0, 0};
        for (; pixel.column < scores_.columns; ++pixel.column) {
          pixel.label = labels[row * scores_.columns + pixel.column];
          visit(pixel, room.data());
        }
      }
    });
  }

  float bounded(float probability) const {
    return scores_.channels == 1 ? std::clamp(probability, kSigmoidMargin, 1 - kSigmoidMargin)
                                 : std::max(probability, kLeastPixelProbability);
  }

  /// Writes each class's probability, and returns the pixel's cross-entropy.
  float softmax(const Pixel& pixel, float* values) const {
    const float* scores = scores_.at(pixel.image, pixel.row, pixel.column);
    if (scores_.channels == 1) {
      const float p = bounded(*scores);
      values[0] = 0;
      values[1] = kind_ == Scores::logits ? *scores : std::log(p / (1 - p));
    } else {
      for (int64_t i = 0; i < classes_; ++i) {
        const float score = scores[i * scores_.channel_stride];
        values[i] = kind_ == Scores::logits ? score : std::log(bounded(score));
      }
    }
    const float largest = *std::max_element(values, values + classes_);
    const float shortfall = largest - values[pixel.label];
    float sum = 0;
    for (int64_t i = 0; i < classes_; ++i) sum += values[i] = std::exp(values[i] - largest);
    for (int64_t i = 0; i < classes_; ++i) values[i] /= sum;
    return std::log(sum) + shortfall;
  }

  Sums gather() const {
    std::vector<Sums> blocks(blocks_, Sums(classes_));
    for_each_pixel([&](const Pixel& pixel, float* probabilities) {
      if (pixel.label < 0) return;
      if (pixel.label >= classes_)
        fail("{}: masks must be below {}, but a pixel is {}", kSegmentationOp, classes_,
             pixel.label);
      Sums& sums = blocks[pixel.block];
      sums.cross_entropy += softmax(pixel, probabilities);
      for (int64_t i = 0; i < classes_; ++i) sums.predicted[i] += probabilities[i];
      sums.overlap[pixel.label] += probabilities[pixel.label];
      sums.present[pixel.label] += 1;
    });
    Sums all(classes_);
    for (const Sums& sums : blocks) all.add(sums);
    return all;
  }

  void write_gradient(ImageView<float> gradient) const {
    const int64_t first = classes_ - scores_.channels;
    for_each_pixel([&](const Pixel& pixel, float* probabilities) {
      float* to = gradient.at(pixel.image, pixel.row, pixel.column);
      if (pixel.label < 0) {
        for (int64_t i = 0; i < gradient.channels; ++i) to[i * gradient.channel_stride] = 0;
        return;
      }
      softmax(pixel, probabilities);
      float mean_slope = probabilities[pixel.label] * own_slopes_[pixel.label];
      for (int64_t i = 0; i < classes_; ++i) mean_slope += probabilities[i] * slopes_[i];
      for (int64_t i = first; i < classes_; ++i) {
        const float own = i == pixel.label ? 1 : 0;
        float slope = pixel_weight_ * (probabilities[i] - own) +
                      probabilities[i] * (slopes_[i] + own * own_slopes_[i] - mean_slope);
        if (kind_ == Scores::probabilities) {
          const float p = bounded(*scores_.at(pixel.image, pixel.row, pixel.column, i - first));
          slope /= first == 1 ? p * (1 - p) : p;
        }
        to[(i - first) * gradient.channel_stride] = slope;
      }
    });
  }

  ImageView<const float> scores_;
  Tensor masks_;
  Scores kind_;
  int64_t classes_;
  int64_t block_rows_;
  int64_t blocks_;
  float pixel_weight_ = 0;
  /// Of Dice's loss along a class's probability: on any pixel, and further on that class's own.
  std::vector<float> slopes_;
  std::vector<float> own_slopes_;
};

}  // namespace

double segmentation_loss(const Tensor& scores, const Tensor& masks, const Tensor& gradient,
                         Scores kind) {
  const Expected floats{"a loss", DType::float32, Device::cpu()};
  const Shape& shape = scores.shape();
  check_tensor(kSegmentationOp, "scores", scores, shape, floats);
  if (shape.rank() != 4 || shape.elements() == 0)
    fail("{}: scores must be images x classes x height x width, but is {}", kSegmentationOp,
         to_string(shape));
  check_tensor(kSegmentationOp, "masks", masks, {shape[0], shape[2], shape[3]},
               {"a mask", DType::int64, Device::cpu()});
  if (gradient.defined()) {
    check_tensor(kSegmentationOp, "gradient", gradient, shape, floats);
    check_writable(kSegmentationOp, "gradient", gradient);
    check_disjoint(kSegmentationOp, "gradient", gradient, "scores", scores);
  }
  return PixelLoss(scores, masks, kind).run(gradient);
}

}  // namespace transom
