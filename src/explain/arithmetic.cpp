#include "explain/arithmetic.hpp"

#include <fmt/format.h>

#include "geometry/divisor.hpp"

namespace transom::explaining {
namespace {

// A 5x5 filter on three channels is written out in full.
constexpr size_t kMostTerms = 75;

std::string factor(double value) {
  return value < 0 ? "(" + number(value) + ")" : number(value);
}

/// One input that an output reads.
struct Term {
  /// Nothing for padding without a value.
  std::optional<double> value;
  int64_t plane = 0;
  Tap row;
  Tap column;
};

class Arithmetic {
 public:
  Arithmetic(const Sample& sample, int64_t row, int64_t column, int64_t channel)
      : sample_(sample), row_(row), column_(column), channel_(channel) {}

  std::string text() const {
    const Layer& layer = *sample_.layer;
    if (layer.as<Convolution>()) return convolution();
    if (layer.as<layers::Unpooling>()) return unpooling();
    if (const auto* operation = layer.as<layers::Dropout>()) return dropout(*operation);
    return layer.as<Pooling>()->kind == Pooling::Kind::max ? maximum() : average();
  }

 private:
  double result(const Tensor& tensor) const {
    return element(tensor, {0, row_, column_, channel_});
  }

  /// What `write` makes of each term, without those that it leaves empty.
  template <class Write>
  std::vector<std::string> terms(const Write& write) const {
    const std::vector<Tap> rows = (*sample_.axes)[0].taps(row_);
    const std::vector<Tap> columns = (*sample_.axes)[1].taps(column_);
    std::vector<std::string> written;
    for (int64_t index = 0; index < sample_.plane_count(); ++index) {
      for (const Tap& row : rows) {
        for (const Tap& column : columns) {
          const Plane plane = sample_.plane(channel_, index);
          const std::string term =
              write(Term{sample_.value(plane, row.position, column.position), index, row, column});
          if (term.empty()) continue;
          written.push_back(written.size() == kMostTerms ? "..." : term);
          if (written.size() > kMostTerms) return written;
        }
      }
    }
    return written;
  }

  std::vector<std::string> values() const {
    return terms([](const Term& term) { return term.value ? number(*term.value) : ""; });
  }

  std::string convolution() const {
    std::vector<std::string> products = terms([&](const Term& term) {
      return factor(term.value.value_or(0)) + "*" +
             factor(sample_.weight(channel_, term.plane, term.row.index, term.column.index));
    });
    if (products.empty()) products.emplace_back("no input");
    if (sample_.bias.defined())
      products.push_back("bias " + number(element(sample_.bias, {channel_})));
    const bool activated = sample_.sums.raw_data() != sample_.output.raw_data();
    return fmt::format(
        "{} = {}{}", strings::join(products, " + "), number(result(sample_.sums)),
        activated ? ", and after the activation " + number(result(sample_.output)) : "");
  }

  std::string maximum() const {
    return fmt::format(
        "max({}) = {}{}", strings::join(values(), ", "), number(result(sample_.output)),
        sample_.indices.defined() ? ", at index " + number(result(sample_.indices)) : "");
  }

  std::string average() const {
    return fmt::format("({}) / {} = {}", strings::join(values(), " + "),
                       divisor_of(*sample_.layer->as<Pooling>(), row_, column_),
                       number(result(sample_.output)));
  }

  std::string unpooling() const {
    const int64_t index = row_ * (*sample_.axes)[1].outputs() + column_;
    const std::vector<std::string> candidates = terms([&](const Term& term) {
      const Shape cell{0, term.row.position, term.column.position, channel_};
      return fmt::format("{} has index {}", number(*term.value),
                         number(element(sample_.indices, cell)));
    });
    return fmt::format("this is index {}; {}; so it is {}", index,
                       candidates.empty() ? "no window holds it" : in_words(candidates),
                       number(result(sample_.output)));
  }

  std::string dropout(const layers::Dropout& operation) const {
    const double input = result(sample_.input);
    const double output = result(sample_.output);
    if (!operation.training) return number(input) + " is unchanged";
    if (output == 0) return number(input) + (input == 0 ? " stays 0" : " is dropped: 0");
    return fmt::format("{} is kept: {} / {} = {}", number(input), number(input),
                       number(1 - operation.rate), number(output));
  }

  const Sample& sample_;
  int64_t row_;
  int64_t column_;
  int64_t channel_;
};

}  // namespace

std::string arithmetic(const Sample& sample, int64_t row, int64_t column, int64_t channel) {
  return Arithmetic(sample, row, column, channel).text();
}

}  // namespace transom::explaining
