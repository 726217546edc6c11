#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "transom/operation.hpp"
#include "transom/tensor.hpp"

// What the two readers of typed numbers share: that of rows and that of nested brackets.

namespace transom {

/// The numbers of a text, in order.
class TypedNumbers {
 public:
  /// False, with nothing added, unless all of `text` is a number.
  bool add(std::string_view text);
  /// int64 if all were written as whole numbers, else float64.
  Tensor tensor(const Shape& shape) const;

 private:
  /// Until the first number that is not whole. float64 cannot hold them all.
  std::vector<int64_t> wholes_;
  /// All the numbers from then on.
  std::vector<double> reals_;
};

bool is_number(std::string_view text);

/// Rows of cells: CSV and its kin, or "1 2; 3 4".
Tensor parse_rows(std::string_view text, Layout layout);

}  // namespace transom
