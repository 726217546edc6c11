#pragma once

#include <map>
#include <memory>

#include "kernels/packed_weights.hpp"
#include "transom/tensor.hpp"

namespace transom::graph {

/// The packed weights of one plan, which the next plan of the same network takes over. It holds the
/// layers of that plan alone, so it does not grow with the number of shapes.
class WeightCache {
 public:
  /// `earlier` may be null. It is only read, and must live until the plan has been made.
  explicit WeightCache(const WeightCache* earlier) : earlier_(earlier) {}

  /// What has been packed of these weights, times `scale` if that is defined. Weights are known by
  /// where they lie, which the cache keeps from being used again.
  PackedWeights& of(const Tensor& weights, const Tensor& scale = {});

 private:
  struct Entry {
    Tensor weights;
    Tensor scale;
    PackedWeights packed;
  };

  const WeightCache* earlier_;
  std::multimap<const void*, Entry> entries_;
};

}  // namespace transom::graph
