#include "kernels/cpu/simd/simd.hpp"

#include <hwy/detect_targets.h>

#include <map>

#include "kernels/cpu/instruction_set.hpp"

namespace transom::cpu {

const Simd& Simd::chosen() {
  static const std::map<int64_t, Simd> by_target = [] {
    std::map<int64_t, Simd> sets;
    for (const int64_t target : usable_targets()) {
      sets[target] = {tile_kernels(target),       sparse_kernels(target),
                      depthwise_kernel(target),   pass_kernels(target),
                      winograd::kernels(target),  winograd::surveys(target),
                      conversion_kernels(target), integer_tile_kernels(target)};
    }
    if (sets.contains(HWY_AVX3) && sets.contains(HWY_AVX2))
      sets[HWY_AVX3].half_width = &sets[HWY_AVX2];
    return sets;
  }();
  return by_target.at(chosen_target());
}

}  // namespace transom::cpu
