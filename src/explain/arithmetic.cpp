#include "explain/arithmetic.hpp"

#include <fmt/format.h>

#include <cmath>

#include "geometry/divisor.hpp"

namespace transom::explaining {
namespace {

// A 9x9 window is written out in full.
constexpr size_t kMostTerms = 81;

std::string factor(double value) {
  return value < 0 ? "(" + number(value) + ")" : number(value);
}

}  // namespace

Arithmetic::Arithmetic(const Sample& sample, const Point& output, int64_t channel)
    : sample_(sample), output_(output), channel_(channel) {
  for (size_t axis = 0; axis < output.size(); ++axis)
    taps_[axis] = (*sample.axes)[axis].taps(output[axis]);
}

bool Arithmetic::is_cropped() const {
  for (size_t axis = 0; axis < output_.size(); ++axis) {
    if (output_[axis] < 0 || output_[axis] >= (*sample_.axes)[axis].outputs()) return true;
  }
  return false;
}

double Arithmetic::value() const {
  if (!is_cropped()) return result(sample_.output);
  double sum = sample_.bias.defined() ? element(sample_.bias, {channel_}) : 0;
  for (int64_t map = 0; map < sample_.map_count(); ++map) sum += subtotal(map);
  return sum;
}

std::string Arithmetic::text() const {
  const Layer& layer = *sample_.layer;
  if (layer.as<Convolution>()) return convolution();
  if (layer.as<layers::Unpooling>()) return unpooling();
  if (const auto* operation = layer.as<layers::Dropout>()) return dropout(*operation);
  if (sample_.takes_maxima()) {
    return fmt::format(
        "max({}) = {}{}", values(", "), number(value()),
        sample_.indices.defined() ? ", at index " + number(result(sample_.indices)) : "");
  }
  return fmt::format("({}) / {} = {}", values(" + "), divisor_of(*layer.as<Pooling>(), output_),
                     number(value()));
}

double Arithmetic::subtotal(int64_t map) const {
  double sum = 0;
  for_terms(map, map + 1, [&](const Term& term) {
    sum += term.value.value_or(0) * weight(term);
    return true;
  });
  return sum;
}

std::string Arithmetic::products(int64_t map) const {
  const std::vector<std::string> terms = written(map, map + 1, [&](const Term& term) {
    return factor(term.value.value_or(0)) + "*" + factor(weight(term));
  });
  return terms.empty() ? "no input" : strings::join(terms, " + ");
}

std::optional<Term> Arithmetic::winner() const {
  if (!sample_.takes_maxima()) return std::nullopt;
  const double largest = value();
  std::optional<Term> found;
  for_terms(0, sample_.map_count(), [&](const Term& term) {
    if (term.value && (*term.value == largest || (std::isnan(*term.value) && std::isnan(largest))))
      found = term;
    return !found;
  });
  return found;
}

double Arithmetic::result(const Tensor& tensor) const {
  return element(tensor, output_, channel_);
}

double Arithmetic::weight(const Term& term) const {
  return sample_.weight(channel_, term.map, term.tap);
}

void Arithmetic::for_terms(int64_t first, int64_t end,
                           const std::function<bool(const Term&)>& visit) const {
  for (int64_t index = first; index < std::min(end, sample_.map_count()); ++index) {
    const InputMap map = sample_.map(channel_, index);
    for (const Tap& plane : taps_[kDepth]) {
      for (const Tap& row : taps_[kHeight]) {
        for (const Tap& column : taps_[kWidth]) {
          const Point position{plane.position, row.position, column.position};
          if (!visit({sample_.value(map, position),
                      index,
                      position,
                      {plane.index, row.index, column.index}}))
            return;
        }
      }
    }
  }
}

std::vector<std::string> Arithmetic::written(
    int64_t first, int64_t end, const std::function<std::string(const Term&)>& write) const {
  std::vector<std::string> terms;
  for_terms(first, end, [&](const Term& term) {
    const std::string text = write(term);
    if (!text.empty()) terms.push_back(terms.size() == kMostTerms ? "..." : text);
    return terms.size() <= kMostTerms;
  });
  return terms;
}

std::string Arithmetic::values(std::string_view between) const {
  const auto write = [](const Term& term) { return term.value ? number(*term.value) : ""; };
  return strings::join(written(0, sample_.map_count(), write), between);
}

std::string Arithmetic::sum_of_subtotals(double total) const {
  std::vector<std::string> terms;
  for (int64_t map = 0; map < std::min(sample_.map_count(), kMostSubtotals); ++map) {
    const double part = subtotal(map);
    terms.push_back(factor(part));
    total -= part;
  }
  if (const int64_t others = sample_.map_count() - kMostSubtotals; others > 0)
    terms.push_back(fmt::format("{} from {}", factor(total), counted(others, "more channel")));
  return strings::join(terms, " + ");
}

std::string Arithmetic::convolution() const {
  const double sum = is_cropped() ? value() : result(sample_.sums);
  const double bias = sample_.bias.defined() ? element(sample_.bias, {channel_}) : 0;
  const bool activated = sample_.sums.raw_data() != sample_.output.raw_data();
  return fmt::format("{}{} = {}{}",
                     sample_.has_subtotals() ? sum_of_subtotals(sum - bias) : products(0),
                     sample_.bias.defined() ? " + bias " + number(bias) : "", number(sum),
                     is_cropped() ? ", which is cropped"
                     : activated  ? ", and after the activation " + number(value())
                                  : "");
}

std::string Arithmetic::unpooling() const {
  const Shape& shape = sample_.output.shape();
  const int64_t index = index_of(output_, {shape[1], shape[2], shape[3]});
  const std::vector<std::string> candidates = written(0, 1, [&](const Term& term) {
    return fmt::format("{} has index {}", number(*term.value),
                       number(element(sample_.indices, term.position, channel_)));
  });
  return fmt::format("this is index {}; {}; so it is {}", index,
                     candidates.empty() ? "no window holds it" : in_words(candidates),
                     number(value()));
}

std::string Arithmetic::dropout(const layers::Dropout& operation) const {
  const double input = result(sample_.input);
  if (!operation.training) return number(input) + " is unchanged";
  if (value() == 0) return number(input) + (input == 0 ? " stays 0" : " is dropped: 0");
  return fmt::format("{} is kept: {} / {} = {}", number(input), number(input),
                     number(1 - operation.rate), number(value()));
}

}  // namespace transom::explaining
