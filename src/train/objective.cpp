#include "train/objective.hpp"

#include <algorithm>

#include "geometry/layout.hpp"
#include "runtime/fail.hpp"

namespace transom::training {

Objective::Objective(const Shape& input, const Shape& output, const Dataset& data,
                     std::optional<Loss> loss) {
  const bool reconstructs = output == input;
  loss_ = loss.value_or(reconstructs ? Loss::mean_squared_error : Loss::cross_entropy);
  if (reconstructs && loss_ == Loss::mean_squared_error) return;

  // Scores may lie along any one axis, as they do in the Nx10x1x1 of a global pooling.
  const int64_t classes = std::ssize(data.class_names());
  const bool has_scores = output.rank() >= 2 && output[0] == input[0];
  if (has_scores) outputs_ = *std::max_element(output.begin() + 1, output.end());
  if (!has_scores || outputs_ * output[0] != output.elements()) {
    fail(
        "the network turns {} into {}, which is neither a score for each class{}: end it with "
        "Flatten() and Linear({})",
        to_string(input), to_string(output),
        reconstructs ? " nor fit for cross-entropy" : " nor the input's shape",
        std::max<int64_t>(classes, 2));
  }
}

void Objective::name_outputs(const std::vector<std::string>& names) {
  named_.clear();
  for (int64_t output = 0; output < std::ssize(names); ++output) {
    if (!names[output].empty()) named_.push_back(output);
  }
}

double Objective::score(const Tensor& output, Scores kind, const Batch& batch, Tally& tally,
                        const Tensor& gradient, const Tensor& confusion) {
  const int64_t images = batch.labels.elements();
  double loss = 0;
  if (outputs_ == 0) {
    loss = mean_squared_error(output, batch.images, gradient);
  } else {
    const Shape table{images, outputs_};
    const Tensor scores = output.reshape(table);
    const Tensor table_gradient = gradient.defined() ? gradient.reshape(table) : gradient;
    const auto* labels = batch.labels.data<const int64_t>();
    if (loss_ == Loss::cross_entropy) {
      loss = cross_entropy(scores, batch.labels, table_gradient, kind);
    } else {
      one_hot_.assign(table.elements(), 0);
      for (int64_t i = 0; i < images; ++i) one_hot_[i * outputs_ + labels[i]] = 1;
      loss = mean_squared_error(scores, Tensor::borrow(one_hot_.data(), table), table_gradient);
    }
    for (int64_t i = 0; i < images; ++i) {
      const float* row = scores.data<const float>() + i * outputs_;
      const auto guess = std::max_element(named_.begin(), named_.end(),
                                          [&](int64_t a, int64_t b) { return row[a] < row[b]; });
      tally.correct += *guess == labels[i] ? 1 : 0;
      if (!confusion.defined()) continue;
      const int64_t truth =
          std::lower_bound(named_.begin(), named_.end(), labels[i]) - named_.begin();
      ++confusion.data<int64_t>()[truth * std::ssize(named_) + (guess - named_.begin())];
    }
  }
  tally.loss += loss * images;
  tally.images += images;
  return loss;
}

Metrics Objective::metrics(const Tally& tally) const {
  Metrics metrics{.loss = tally.loss / tally.images};
  if (outputs_ > 0) metrics.accuracy = static_cast<double>(tally.correct) / tally.images;
  return metrics;
}

Shape batch_shape(const Dataset& data, int64_t images, Layout layout) {
  if (data.size() == 0) fail("{} has no images", data.name());
  const ImageSize size = data.image_size();
  return order_axes({images, size.height, size.width, data.channels()}, layout, 2);
}

}  // namespace transom::training
