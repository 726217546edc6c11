#include <algorithm>
#include <cmath>
#include <span>

#include "io/class_names.hpp"
#include "runtime/fail.hpp"
#include "transom/classes.hpp"

namespace transom {
namespace {

void make_probabilities(std::span<float> row) {
  if (row.size() == 1) {
    row[0] = 1 / (1 + std::exp(-row[0]));
    return;
  }
  const float largest = *std::max_element(row.begin(), row.end());
  double sum = 0;
  for (float& value : row) sum += value = value == largest ? 1 : std::exp(value - largest);
  for (float& value : row) value /= sum;
}

}  // namespace

std::vector<std::vector<Prediction>> likeliest_classes(const Tensor& scores, FinalActivation ending,
                                                       const std::vector<std::string>& names,
                                                       int64_t count) {
  const int64_t images = scores.rank() < 2 ? 1 : scores.shape()[0];
  if (names.size() == 2 && scores.elements() == images) {
    std::vector<float> pairs;
    for (float second : scores.to_vector()) {
      if (ending == FinalActivation::none) make_probabilities({&second, 1});
      pairs.insert(pairs.end(), {1 - second, second});
    }
    return likeliest_classes(Tensor::from({images, 2}, pairs), FinalActivation::softmax, names,
                             count);
  }
  if (names.empty() || scores.elements() != images * std::ssize(names)) {
    fail(
        "there are {} class names, but the network's result is {}: each output needs one line, and "
        "the file no title",
        names.size(), to_string(scores.shape()));
  }
  std::vector<float> values = scores.to_vector();
  if (std::any_of(values.begin(), values.end(), [](float value) { return std::isnan(value); })) {
    fail("the network's result has NaN, so no class is the likeliest");
  }
  std::vector<size_t> named;
  for (size_t output = 0; output < names.size(); ++output) {
    if (!names[output].empty()) named.push_back(output);
  }

  std::vector<std::vector<Prediction>> predictions(images);
  for (int64_t image = 0; image < images; ++image) {
    const std::span<float> row(&values[image * names.size()], names.size());
    std::vector<size_t> order = named;
    const auto end = order.begin() + std::clamp<int64_t>(count, 0, std::ssize(order));
    std::partial_sort(order.begin(), end, order.end(), [&](size_t a, size_t b) {
      return row[a] != row[b] ? row[a] > row[b] : a < b;
    });
    if (ending == FinalActivation::none) make_probabilities(row);
    for (const size_t output : std::span(order.begin(), end)) {
      predictions[image].push_back(
          {std::string(split_class_name(names[output]).words), row[output]});
    }
  }
  return predictions;
}

FinalActivation final_activation(const Call& call, const Shape& input, const Shape& weights) {
  const Layer last = call.resolve(input, weights).back();
  const auto* softmax = last.as<layers::Softmax>();
  if (softmax != nullptr && !softmax->logarithm) return FinalActivation::softmax;
  const auto* activation = last.as<layers::Activation>();
  const bool is_sigmoid =
      activation != nullptr && activation->kind == layers::Activation::Kind::sigmoid;
  return is_sigmoid ? FinalActivation::sigmoid : FinalActivation::none;
}

}  // namespace transom
