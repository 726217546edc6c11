#pragma once

#include <vector>

#include "kernels/cpu/conv/panels.hpp"
#include "kernels/cpu/winograd/tiling.hpp"

namespace transom::cpu::winograd {

/// Everything that the Winograd algorithm keeps of a layer's weights.
struct Weights {
  Weights(const Task& task, const ChannelUnits& units, int64_t points, int64_t runs);
  void pack(const Task& task, const TiledAxis& down, const TiledAxis& across, int threads);

  /// One matrix for each point of a tile. It has a run of rows for each plane of the filters, or
  /// for each segment, the last one first.
  Panels transformed;
  /// For the outputs that the guard sends the direct way.
  Panels direct;
  /// How much each input channel counts in the guard's energies.
  std::vector<float> scales;
  /// For each unit of output channels: the usual size of an output, over the root of its window's
  /// energy.
  std::vector<float> gains;
  /// For each output channel: 1 if the filter is selective, else 0. Such a filter reads some
  /// channels far less than `scales` says, so the energies tell little about it. Empty if none is.
  std::vector<float> selective;

 private:
  void find_selective(const Task& task, const Panels& tap_peaks);
};

}  // namespace transom::cpu::winograd
