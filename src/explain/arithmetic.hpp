#pragma once

#include <functional>
#include <string>

#include "explain/sample.hpp"

namespace transom::explaining {

/// The input channels that get a subtotal each. More would not be read, and share one.
constexpr int64_t kMostSubtotals = 64;

/// One input that an output reads.
struct Term {
  /// Nothing for padding without a value.
  std::optional<double> value;
  /// Among the maps that the output's channel reads.
  int64_t map = 0;
  /// Along the input, and along the kernel.
  Point position{};
  Point tap{};
};

/// How one output comes about. It may be one of those that a transposed convolution crops away.
class Arithmetic {
 public:
  Arithmetic(const Sample& sample, const Point& output, int64_t channel);

  bool is_cropped() const;
  /// The kernel's own, unless the output is cropped.
  double value() const;
  /// Such as "max(7, 14) = 14". Where the sample has subtotals, it adds up those.
  std::string text() const;

  /// What one map adds to the output of a convolution, and the products that make that up.
  double subtotal(int64_t map) const;
  std::string products(int64_t map) const;

  /// The input that a maximum took: of equal ones, the first.
  std::optional<Term> winner() const;

 private:
  double result(const Tensor& tensor) const;
  double weight(const Term& term) const;
  /// Visits the terms of the maps from `first` up to `end`, while `visit` returns true.
  void for_terms(int64_t first, int64_t end, const std::function<bool(const Term&)>& visit) const;
  /// What `write` makes of the first terms, without those that it leaves empty.
  std::vector<std::string> written(int64_t first, int64_t end,
                                   const std::function<std::string(const Term&)>& write) const;
  std::string values(std::string_view between) const;
  std::string sum_of_subtotals(double total) const;
  std::string convolution() const;
  std::string unpooling() const;
  std::string dropout(const layers::Dropout& operation) const;

  const Sample& sample_;
  Point output_;
  int64_t channel_;
  std::array<std::vector<Tap>, kMaxSpatialAxes> taps_;
};

}  // namespace transom::explaining
