#include "classes.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "io/strings.hpp"
#include "runtime/fail.hpp"
#include "transom/losses.hpp"

namespace transom::cli {
namespace {

using strings::printable;

// As many as ImageNet's usual measure counts.
constexpr size_t kShownClasses = 5;

/// Images x classes, row by row.
std::vector<float> probabilities(const Tensor& scores, size_t classes) {
  const int64_t images = images_in(scores);
  if (scores.elements() != images * static_cast<int64_t>(classes)) {
    fail(
        "there are {} class names, but the network's result is {}: each output needs one line, "
        "and the file no title",
        classes, to_string(scores.shape()));
  }
  std::vector<float> values = scores.to_vector();
  if (values.empty()) return values;
  if (std::any_of(values.begin(), values.end(), [](float value) { return std::isnan(value); })) {
    fail("the network's result has NaN, so no class is the likeliest");
  }
  if (kind_of_scores(scores.reshape({images, -1})) == Scores::probabilities) return values;
  for (size_t first = 0; first < values.size(); first += classes) {
    const std::span<float> row(&values[first], classes);
    const float largest = *std::max_element(row.begin(), row.end());
    double sum = 0;
    for (float& value : row) sum += value = value == largest ? 1 : std::exp(value - largest);
    for (float& value : row) value /= sum;
  }
  return values;
}

}  // namespace

int64_t images_in(const Tensor& scores) {
  return scores.rank() < 2 ? 1 : scores.shape()[0];
}

std::string likeliest_classes(const Tensor& scores, const std::vector<std::string>& names) {
  const std::vector<float> chances = probabilities(scores, names.size());
  std::vector<size_t> order(names.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return chances[a] > chances[b]; });
  order.resize(std::min(order.size(), kShownClasses));
  std::string text;
  for (const size_t index : order) {
    text += fmt::format("{:5.1f}%  {}\n", 100 * chances[index], printable(names[index]));
  }
  return text;
}

std::string likeliest_class_of_each(const Tensor& scores, const std::vector<std::string>& names,
                                    const std::vector<std::string>& images) {
  const std::vector<float> chances = probabilities(scores, names.size());
  std::string text;
  for (size_t image = 0; image < images.size(); ++image) {
    const float* row = &chances.at(image * names.size());
    const float* best = std::max_element(row, row + names.size());
    text += fmt::format("{}: {} ({:.1f}%)\n", printable(images[image]),
                        printable(names[best - row]), 100 * *best);
  }
  return text;
}

}  // namespace transom::cli
