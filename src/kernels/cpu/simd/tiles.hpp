#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/simd/bounds.hpp"

// The multiply-add kernels, which keep a tile of sums in registers.

namespace transom::cpu {

/// A list of pixels times the weights of a few output channels. A pixel's inputs are `runs` runs of
/// consecutive floats, which start at `input + input_offsets[pixel] + run_offsets[run]`; so one
/// kernel serves convolutions of any geometry and plain matrix products, and nothing is unfolded.
struct PixelProduct {
  int64_t pixels;
  const float* input;
  const int64_t* input_offsets;
  const int64_t* run_offsets;
  int64_t runs;
  int64_t run_length;
  const float* weights;
  int channels;
  /// Null, or `channels` values padded to whole vectors.
  const float* bias;
  float* output;
  const int64_t* output_offsets;
  /// Null, or values laid out like the output that are added to it: a residual, or the output
  /// itself for a sum in pieces.
  const float* addend;
  /// For `multiply_stepping`: the floats from one input of a run to the next, and from one row of
  /// weights to the next.
  int64_t input_step;
  int64_t weight_step;
  /// For `multiply_panel`; may be null.
  const Bounds* bounds;
  /// Null, or weights that are needed next and are about as many as these. Only the first tile
  /// would wait for them, so all tiles of this product fetch a share.
  const float* next_weights;
  /// For `multiply_stepping`, with `next_weights`: as many floats again from another place.
  const float* next_inputs;
};

/// Calls `body(piece)` on products of at most `depth` terms that make up `whole`, in order. All but
/// the first add to the output. Their weights are left to `body`.
template <class Body>
void for_each_piece(const PixelProduct& whole, int64_t depth, const Body& body) {
  PixelProduct piece = whole;
  const int64_t runs_at_once = std::max<int64_t>(depth / whole.run_length, 1);
  for (int64_t run = 0; run < whole.runs; run += runs_at_once) {
    for (int64_t start = 0; start < whole.run_length; start += depth) {
      piece.input = whole.input + start;
      piece.run_offsets = whole.run_offsets + run;
      piece.runs = std::min(runs_at_once, whole.runs - run);
      piece.run_length = std::min(depth, whole.run_length - start);
      body(piece);
      piece.bias = nullptr;
      piece.addend = piece.output;
    }
  }
}

/// Planes of pixels times the weights of a few output channels: for each `i` below `length`,
/// `output[channel * output_stride + i]` is the sum over taps of `input[tap_offsets[tap] + i]`
/// times `weights[tap * channels + channel]`, plus the bias.
struct PlaneProduct {
  /// A multiple of the vector width.
  int64_t length;
  const float* input;
  const int64_t* tap_offsets;
  int64_t taps;
  const float* weights;
  int channels;
  const float* bias;
  float* output;
  int64_t output_stride;
  bool accumulate;
};

/// The most output channels in a narrow or planar tile.
constexpr int kFewChannels = 4;

struct TileKernels {
  int lanes;
  /// The channels of the best tile. `multiply_panel` takes up to a vector more.
  int panel_width;
  /// The vectors of sums in a tile.
  int sums;

  /// Output channels in the lanes. Weights are [input][channel], each row padded to whole vectors.
  void (*multiply_panel)(const PixelProduct&);
  /// The same for operands that are not packed, as in a weight gradient.
  void (*multiply_stepping)(const PixelProduct&);
  /// Input channels in the lanes, for runs of at least a vector and `kFewChannels` at most. Weights
  /// are [run][channel][input].
  void (*multiply_narrow)(const PixelProduct&);
  /// Pixels in the lanes.
  void (*multiply_planes)(const PlaneProduct&);
};

TileKernels tile_kernels(int64_t target);

}  // namespace transom::cpu
