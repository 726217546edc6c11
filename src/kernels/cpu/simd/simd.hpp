#pragma once

#include "kernels/cpu/simd/conversions.hpp"
#include "kernels/cpu/simd/depthwise.hpp"
#include "kernels/cpu/simd/integer_tiles.hpp"
#include "kernels/cpu/simd/passes.hpp"
#include "kernels/cpu/simd/sparse_tiles.hpp"
#include "kernels/cpu/simd/surveys.hpp"
#include "kernels/cpu/simd/tiles.hpp"
#include "kernels/cpu/simd/winograd_transforms.hpp"

namespace transom::cpu {

/// The convolution kernels of one instruction set. A plan keeps the set that it was made with,
/// because its weights are packed for that vector width.
struct Simd {
  TileKernels tiles;
  SparseKernels sparse;
  DepthwiseKernel depthwise;
  PassKernels passes;
  winograd::Kernels winograd;
  winograd::Surveys surveys;
  ConversionKernels conversions;
  IntegerTileKernels integers;
  /// AVX2's for AVX-512, else null. It wastes less of a vector on layers with few channels.
  const Simd* half_width = nullptr;

  /// The set for new plans.
  static const Simd& chosen();
};

}  // namespace transom::cpu
