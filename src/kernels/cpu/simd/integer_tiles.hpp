#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/integer_kernels.hpp"

// The multiply-add kernels of quantised layers. A lane of 32 bits holds a *word* of two 16-bit or
// four 8-bit terms. Sums wrap around and never saturate.

namespace transom::cpu {

/// From the sums of consecutive channels to results, as `IntegerConvProblem` says. The arrays are
/// followed by a vector of readable values.
struct Requantisation {
  /// Null leaves the sums as they are, in whole vectors.
  const int32_t* bias;
  const float* factors;
  DType result;
  CodeRange range;

  Requantisation from(int64_t channel) const {
    return {bias + channel, factors + channel, result, range};
  }
};

/// As `PixelProduct`, but all offsets count bytes.
struct IntegerProduct {
  int64_t pixels;
  const std::byte* input;
  const int64_t* input_offsets;
  const int64_t* run_offsets;
  int64_t runs;
  int64_t run_words;
  /// A word for each channel, in rows of whole vectors.
  const int32_t* weights;
  int channels;
  Requantisation requantisation;
  std::byte* output;
  const int64_t* output_offsets;
  const int32_t* next_weights;
};

/// A row of Winograd tiles for a 3x3 filter. Strides count elements, and whole vectors are read and
/// written, except in the result.
struct IntegerTileRow {
  int64_t tiles;
  int64_t channels;
  /// Of the transformed values.
  int64_t tile_stride;
  int64_t point_stride;
  /// Of the inputs or the results, which count bytes.
  int64_t row_stride;
  int64_t column_stride;
  /// The results that lie inside the block.
  int64_t rows;
  int64_t columns;
};

struct IntegerWinogradKernels {
  void (*transform_inputs)(const IntegerTileRow&, const std::byte* inputs, int16_t* points);
  void (*transform_outputs)(const IntegerTileRow&, const int32_t* products, const Requantisation&,
                            std::byte* results);
};

/// Sums in rows of whole vectors, and where their results go. `result_stride` counts bytes.
template <class Sum>
struct SumRows {
  const Sum* sums;
  int64_t sum_stride;
  int64_t rows;
  int64_t channels;
  std::byte* results;
  int64_t result_stride;
};

struct IntegerTileKernels {
  /// The most channels in a product.
  int panel_width;
  /// Whether one instruction multiplies pairs and adds them to the sums.
  bool fuses_pairs;
  /// Words of two int16.
  void (*multiply_pairs)(const IntegerProduct&);
  /// Words of four codes and four int8 weights. It is null without a dot product, as the other
  /// instructions for bytes saturate.
  void (*multiply_bytes)(const IntegerProduct&);
  /// What `multiply_bytes` takes away from each code.
  int32_t byte_offset;

  /// For tiles of 2x2 and of 4x4 outputs.
  IntegerWinogradKernels small_tiles;
  IntegerWinogradKernels large_tiles;

  void (*finish_sums)(const SumRows<int32_t>&, const Requantisation&);
  /// The same for whole numbers that were summed as floats.
  void (*finish_float_sums)(const SumRows<float>&, const Requantisation&);
};

IntegerTileKernels integer_tile_kernels(int64_t target);

}  // namespace transom::cpu
