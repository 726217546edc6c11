#pragma once

#include "kernels/cpu/winograd/pass.hpp"

// The transforms of a block, a row of tiles at a time. Neighbouring tiles share their columns'
// transforms, and the vector kernels get loops that are long enough to hide their start.

namespace transom::cpu::winograd {

/// What lies between the two axes' transforms.
constexpr int64_t kBufferFloats = 8192;

/// Writes the points of every tile to `points`, by point, tile and channel.
void transform_inputs(const Pass& pass, int64_t channels, int lanes, float* buffer,
                      const Grid<float>& points);
/// Takes the pass's products to its result. `overhang` has room for one pixel of that.
void transform_outputs(const Pass& pass, int lanes, float* buffer, float* overhang);

/// The same for tiles of one row.
void transform_flat_inputs(const Pass& pass, int64_t channels, const Grid<float>& points);
void transform_flat_outputs(const Pass& pass, float* overhang);

}  // namespace transom::cpu::winograd
