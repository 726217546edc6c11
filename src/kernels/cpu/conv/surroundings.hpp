#pragma once

namespace transom::cpu {

class SpareMemory;

/// What a network knows of a layer's circumstances. It moves the choice of algorithm.
struct Surroundings {
  /// The input comes from a ReLU, so that much of it will be zero.
  bool input_is_rectified = false;
  /// Of all its layers, which take turns in the caches.
  double weight_bytes = 0;
  /// Null, or where weights that serve one run are packed.
  SpareMemory* spare_memory = nullptr;
};

}  // namespace transom::cpu
