#include <algorithm>
#include <cmath>

#include "explain/study.hpp"
#include "io/class_names.hpp"
#include "transom/classes.hpp"

namespace transom::explaining {
namespace {

// As many as ImageNet's usual measure counts.
constexpr int64_t kShownClasses = 5;

}  // namespace

bool NetworkStudy::is_classifier() const {
  const int64_t images = output.rank() > 1 ? output[0] : 1;
  if (output.rank() == 0 || output.elements() == 0) return false;
  const int64_t scores = output.elements() / images;
  if (!card.class_names.empty())
    return scores == std::ssize(card.class_names) || (scores == 1 && card.class_names.size() == 2);
  if (input.shape.rank() != 4 || images != input.shape[0]) return false;
  if (scores == 1) return network::final_activation(lowered.graph) == FinalActivation::sigmoid;
  return output[output.rank() - 1] == scores || output[1] == scores;
}

std::vector<LikelyClass> likely_classes(const NetworkStudy& study, const Tensor& result) {
  const bool is_batch = result.rank() > 1 && result.shape()[0] > 1;
  const Tensor scores = is_batch ? result.slice(0, 0, 1) : result;
  const std::vector<float> values = scores.to_vector();
  if (std::any_of(values.begin(), values.end(), [](float x) { return std::isnan(x); })) return {};
  const std::vector<std::string>& names = study.card.class_names;
  // Numbers stand in for the names, which need not differ from each other.
  std::vector<std::string> numbers(names.empty() ? scores.elements() : names.size());
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (names.empty() || !names[i].empty()) numbers[i] = std::to_string(i);
  }
  const auto ranked = likeliest_classes(scores, network::final_activation(study.lowered.graph),
                                        numbers, kShownClasses);
  std::vector<LikelyClass> classes;
  for (const Prediction& guess : ranked.at(0)) {
    const int64_t output = *strings::to_number<int64_t>(guess.name);
    classes.push_back(
        {output,
         names.empty() ? "class " + guess.name : std::string(split_class_name(names[output]).words),
         guess.probability});
  }
  return classes;
}

}  // namespace transom::explaining
