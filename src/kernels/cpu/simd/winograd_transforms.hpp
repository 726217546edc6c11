#pragma once

#include <array>
#include <cstdint>

#include "kernels/cpu/simd/winograd_matrices.hpp"

namespace transom::cpu::winograd {

/// Runs of channels on a regular grid. A transform combines the elements of each line.
template <class T>
struct Grid {
  T* data;
  int64_t element_stride;
  int64_t line_stride;

  T* at(int line, int element) const {
    return data + line * line_stride + element * element_stride;
  }
};

/// Runs of channels found through a table of pixels, so that padding is merely another address.
struct Gathered {
  const float* const* pixels;
  int64_t element_step;
  int64_t line_step;
  int64_t first_channel;

  const float* at(int line, int element) const {
    return pixels[line * line_step + element * element_step] + first_channel;
  }
};

/// Rows of outputs, of which those beyond the block lead to one spare pixel.
struct OutputRows {
  std::array<float*, kMostOutputs> starts;
  std::array<int64_t, kMostOutputs> line_strides;

  float* at(int line, int element) const { return starts[element] + line * line_strides[element]; }
};

/// One tiling's transforms along one axis. Each handles `lines` lines of `channels` channels; a
/// two-dimensional transform is one along each axis. A long tiling has only `gather_input`,
/// `filter` and `scatter_output`.
struct AxisTransforms {
  // Structs go by reference: a copy of what was just written would wait for every earlier store.
  template <class From = Grid<const float>, class To = Grid<float>, class... Bias>
  using Transform = void (*)(const From& from, const To& to, int lines, int64_t channels, Bias...);

  Transform<Gathered> gather_input;
  Transform<> input;
  Transform<> filter;
  Transform<> output;
  /// It takes a bias for each channel.
  Transform<Grid<const float>, OutputRows, const float*> scatter_output;
  /// The transposes of `output` and `filter`, which carry gradients.
  Transform<> output_backwards;
  Transform<> filter_backwards;
};

struct Kernels {
  std::array<AxisTransforms, kTilings.size()> transforms;
};

Kernels kernels(int64_t target);

}  // namespace transom::cpu::winograd
