#include "graph/weight_cache.hpp"

#include <algorithm>
#include <cstring>

namespace transom::graph {

PackedWeights& WeightCache::of(const Tensor& weights, const Tensor& scale) {
  const auto matches = [&](const auto& item) {
    const Entry& entry = item.second;
    return entry.weights.shape() == weights.shape() &&
           entry.weights.strides() == weights.strides() && entry.scale.shape() == scale.shape() &&
           (!scale.defined() || std::memcmp(entry.scale.raw_data(), scale.raw_data(),
                                            scale.elements() * sizeof(float)) == 0);
  };
  const auto find = [&](auto& entries) {
    const auto [begin, end] = entries.equal_range(weights.raw_data());
    const auto found = std::find_if(begin, end, matches);
    return found == end ? nullptr : &found->second;
  };
  if (Entry* own = find(entries_)) return own->packed;
  const Entry* inherited = earlier_ != nullptr ? find(earlier_->entries_) : nullptr;
  return entries_
      .emplace(weights.raw_data(), inherited != nullptr ? *inherited : Entry{weights, scale})
      ->second.packed;
}

}  // namespace transom::graph
