#pragma once

#include <cstdint>
#include <initializer_list>
#include <utility>

// Include before Highway. Only these targets are compiled, besides the portable fallback: the
// refinements of AVX-512 add nothing for float32, and the kernels keep vectors in arrays, which the
// scalable targets (SVE, RVV) do not allow.
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | HWY_NEON_WITHOUT_AES | HWY_EMU128 | HWY_SCALAR))

#include <hwy/detect_targets.h>

// HWY_NEON needs the AES instructions, which a Raspberry Pi 4 lacks. Highway 1.0.3 has no target
// for plain NEON, and falls back on HWY_NEON there.
#ifndef HWY_NEON_WITHOUT_AES
#define HWY_NEON_WITHOUT_AES 0
#define HWY_CHOOSE_NEON_WITHOUT_AES(function) nullptr
#endif

// The version of a function that was compiled for a Highway target. Unlike Highway's own dispatch
// this has no process-wide state, so plans for different targets can live side by side.
#define TRANSOM_FOR_TARGET(target, function)                                  \
  (::transom::cpu::pick_for_target<decltype(&HWY_STATIC_DISPATCH(function))>( \
      target,                                                                 \
      {{HWY_AVX3, HWY_CHOOSE_AVX3(function)},                                 \
       {HWY_AVX2, HWY_CHOOSE_AVX2(function)},                                 \
       {HWY_SSE4, HWY_CHOOSE_SSE4(function)},                                 \
       {HWY_NEON, HWY_CHOOSE_NEON(function)},                                 \
       {HWY_NEON_WITHOUT_AES, HWY_CHOOSE_NEON_WITHOUT_AES(function)}},        \
      &HWY_STATIC_DISPATCH(function)))

namespace transom::cpu {

template <class Function>
Function pick_for_target(int64_t target,
                         std::initializer_list<std::pair<int64_t, Function>> versions,
                         Function baseline) {
  for (const auto& [compiled_for, function] : versions) {
    if (compiled_for == target) return function;
  }
  return baseline;
}

}  // namespace transom::cpu
