#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <type_traits>

#include "transom/dtype.hpp"

// A kernel in this folder is a struct whose call operator is the work of one GPU thread. nvcc
// compiles it for the GPU, and any C++ compiler for the host, where the tests run it over the whole
// grid. What differs between the two is all in this file.

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define TRANSOM_THREAD __device__ __forceinline__
#define TRANSOM_UNROLL _Pragma("unroll")
#else
#define TRANSOM_THREAD inline
#define TRANSOM_UNROLL
#endif

namespace transom::cuda {

/// The widest load or store of one thread.
constexpr int kVectorBytes = 16;

template <class T>
constexpr int kVectorLanes = kVectorBytes / sizeof(T);

template <class T>
constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

/// The type that arithmetic on T is done in.
template <class T>
using Wide = std::conditional_t<kIsHalf<T>, float, T>;

#ifdef __CUDACC__

TRANSOM_THREAD float widen_bits(Float16 /*type*/, uint16_t bits) {
  return __half2float(__ushort_as_half(bits));
}
TRANSOM_THREAD float widen_bits(BFloat16 /*type*/, uint16_t bits) {
  return __uint_as_float(uint32_t{bits} << 16);
}
TRANSOM_THREAD uint32_t narrow_pair(Float16 /*type*/, float low, float high) {
  const __half2 pair = __floats2half2_rn(low, high);
  return reinterpret_cast<const uint32_t&>(pair);
}
TRANSOM_THREAD uint32_t narrow_pair(BFloat16 /*type*/, float low, float high) {
  const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
  return reinterpret_cast<const uint32_t&>(pair);
}
template <class Vector>
TRANSOM_THREAD void move_vector(const void* from, void* to) {
  *static_cast<Vector*>(to) = *static_cast<const Vector*>(from);
}
/// `steps` of `bytes` further on. Left to itself the compiler derives each address of an unrolled
/// loop from scratch, in four to eight instructions.
template <class T>
TRANSOM_THREAD T* advance(T* address, int steps, int bytes) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(address) : "r"(steps), "r"(bytes));
  __builtin_assume(__isGlobal(address));
  return address;
}

#else

template <class Half>
float widen_bits(Half value, uint16_t bits) {
  value.bits = bits;
  return value;
}
template <class Half>
uint32_t narrow_pair(Half /*type*/, float low, float high) {
  return Half(low).bits | uint32_t{Half(high).bits} << 16;
}
template <class Vector>
void move_vector(const void* from, void* to) {
  // A GPU faults on a misaligned access, so the host must not get away with one.
  const auto addresses = reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to);
  if (addresses % alignof(Vector) != 0) std::abort();
  std::memcpy(to, from, sizeof(Vector));
}
template <class T>
T* advance(T* address, int steps, int bytes) {
  return address + int64_t{steps} * bytes / int64_t{sizeof(T)};
}

#endif

/// Neighbouring elements as they lie in memory, moved by as few instructions as can be. Halves stay
/// two to a register until they are used.
template <class T, int kLanes>
struct Lanes {
  static constexpr bool kPaired = kIsHalf<T> && kLanes > 1;
  using HalfWord = std::conditional_t<kPaired, uint32_t, uint16_t>;
  using Word = std::conditional_t<kIsHalf<T>, HalfWord, T>;

  alignas(std::min<size_t>(kVectorBytes,
                           sizeof(T) * kLanes)) Word words[kPaired ? kLanes / 2 : kLanes];

  TRANSOM_THREAD static Lanes load(const T* address) {
    Lanes lanes;
    move_vector<Lanes>(address, &lanes);
    return lanes;
  }

  TRANSOM_THREAD static Lanes load_or_zero(const T* address, bool wanted) {
    Lanes lanes{};
    if (wanted) move_vector<Lanes>(address, &lanes);
    return lanes;
  }

  /// Zeros if `values` is null.
  TRANSOM_THREAD static Lanes load_if_given(const T* values, int64_t offset) {
    return load_or_zero(values != nullptr ? values + offset : nullptr, values != nullptr);
  }

  /// Rounds to T.
  template <class Value>
  TRANSOM_THREAD static Lanes from(const Value (&values)[kLanes]) {
    Lanes lanes;
    TRANSOM_UNROLL
    for (int lane = 0; lane < kLanes; lane += kPaired ? 2 : 1) {
      if constexpr (kIsHalf<T>) {
        lanes.words[lane / 2] = narrow_pair(T{}, values[lane], kPaired ? values[lane + 1] : 0);
      } else {
        lanes.words[lane] = static_cast<T>(values[lane]);
      }
    }
    return lanes;
  }

  TRANSOM_THREAD void store(T* address) const { move_vector<Lanes>(this, address); }

  TRANSOM_THREAD void store_if(bool wanted, T* address) const {
    if (wanted) store(address);
  }

  TRANSOM_THREAD Wide<T> operator[](int lane) const {
    if constexpr (kIsHalf<T>) {
      return widen_bits(T{}, static_cast<uint16_t>(words[lane / 2] >> (lane % 2 * 16)));
    } else {
      return words[lane];
    }
  }
};

template <class T>
TRANSOM_THREAD Wide<T> load_one(const T* address) {
  return Lanes<T, 1>::load(address)[0];
}

template <class T, class Value>
TRANSOM_THREAD void store_one(T* address, Value value) {
  const Value values[1] = {value};
  Lanes<T, 1>::from(values).store(address);
}

}  // namespace transom::cuda
