#pragma once

#include <cstdint>
#include <memory>

#include "kernels/cpu/conv/block_kernel.hpp"

namespace transom::cpu {

/// Matrices of integer weights as the tiles stream them: for each unit of output channels a panel
/// of `words` rows, each padded with zeros to whole vectors.
class WordPanels {
 public:
  using Multiply = void (*)(const IntegerProduct&);

  WordPanels(const Task& task, const ChannelUnits& units, int64_t words, int64_t matrices = 1);

  /// Panels of like widths.
  static ChannelUnits units_of(const Task& task);

  void allocate();
  /// Fills a unit's panels with zeros, which must come before `terms`.
  void clear(int64_t unit) const;
  /// A panel as terms of type T. Those of a word are consecutive, and so are a row's words.
  template <class T>
  T* terms(int64_t unit, int64_t matrix = 0) const {
    return reinterpret_cast<T*>(panel(unit, matrix));
  }
  /// The words in a row of a unit's panel.
  int64_t width(int64_t unit) const;
  int64_t matrix_words() const { return matrix_words_; }

  /// Runs the product for some units of one group, and moves the output and the requantisation on
  /// from unit to unit. With `fetches_ahead`, each panel is fetched during the one before.
  void multiply(Multiply kernel, IntegerProduct product, Range units, int64_t matrix,
                bool fetches_ahead) const;

  /// Multiplying so many pixels with so many units of every matrix, and reading those once.
  double cycles(int64_t pixels, int64_t runs, int64_t units, bool is_one_instruction) const;

 private:
  int32_t* panel(int64_t unit, int64_t matrix) const;
  double layer_bytes() const { return 4.0 * matrix_words_ * matrices_ * phases_; }

  int lanes_;
  int panel_width_;
  ChannelUnits units_;
  int64_t words_;
  int64_t matrices_;
  int64_t phases_;
  double network_bytes_;
  int64_t padded_group_;
  int64_t matrix_words_;
  std::shared_ptr<void> memory_;
};

}  // namespace transom::cpu
