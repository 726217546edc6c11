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

/// Runs of channels found through a table of pixels, so that padding and
/// the overhang of a tile are merely other addresses.
template <class T>
struct Scattered {
  T* const* pixels;
  int64_t element_step;
  int64_t line_step;
  int64_t first_channel;

  T* at(int line, int element) const {
    return pixels[line * line_step + element * element_step] + first_channel;
  }
};

/// One tiling's transforms along one axis. Each handles `lines` lines of `channels` channels; a
/// two-dimensional transform is one along each axis.
struct AxisTransforms {
  void (*gather_input)(Scattered<const float> from, Grid<float> to, int lines, int64_t channels);
  void (*input)(Grid<const float> from, Grid<float> to, int lines, int64_t channels);
  void (*filter)(Grid<const float> from, Grid<float> to, int lines, int64_t channels);
  void (*output)(Grid<const float> from, Grid<float> to, int lines, int64_t channels);
  void (*scatter_output)(Grid<const float> from, Scattered<float> to, int lines, int64_t channels,
                         const float* bias);
  /// The transposes of `output` and `filter`, which carry gradients.
  void (*output_backwards)(Grid<const float> from, Grid<float> to, int lines, int64_t channels);
  void (*filter_backwards)(Grid<const float> from, Grid<float> to, int lines, int64_t channels);
};

struct Kernels {
  std::array<AxisTransforms, kTilings.size()> transforms;
};

Kernels kernels(int64_t target);

}  // namespace transom::cpu::winograd
