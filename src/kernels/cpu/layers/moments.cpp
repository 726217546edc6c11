#include "kernels/cpu/instruction_set.hpp"
#include "kernels/cpu/layers/kernels.hpp"
#include "kernels/cpu/simd/targets.hpp"
#include "runtime/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/layers/moments.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/layers/runs-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace transom::cpu::HWY_NAMESPACE {

// Both give the mean and the sum of squared distances from it. Sums of squares about a point far
// from the mean would lose the variance to rounding.

/// Of each column, in one pass that measures from the first row.
void column_moments(const float* from, int64_t rows, int64_t stride, int64_t columns, float* means,
                    float* squares) {
  HWY_ALIGN float sums[kColumnsAtOnce];
  HWY_ALIGN float square_sums[kColumnsAtOnce];
  std::fill_n(sums, round_up(columns, kLanes), 0.0F);
  std::fill_n(square_sums, round_up(columns, kLanes), 0.0F);
  const auto add_rows = [&](int64_t row, auto count) TRANSOM_VECTOR_LAMBDA {
    for_each_part(columns, [&](auto part) TRANSOM_VECTOR_LAMBDA {
      const WholeVector own{part.first};
      const Vector origin = part.load(from);
      Vector sum = own.load(sums);
      Vector square = own.load(square_sums);
      TRANSOM_UNROLL for (int i = 0; i < decltype(count)::value; ++i) {
        const Vector distance = hn::Sub(part.load(from + (row + i) * stride), origin);
        sum = hn::Add(sum, distance);
        square = hn::MulAdd(distance, distance, square);
      }
      own.store(sum, sums);
      own.store(square, square_sums);
    });
  };
  constexpr int kRows = 4;  // Their sums stay in registers.
  int64_t row = 0;
  for (; row + kRows <= rows; row += kRows) add_rows(row, std::integral_constant<int, kRows>());
  for (; row < rows; ++row) add_rows(row, std::integral_constant<int, 1>());
  for_each_part(columns, [&](auto part) TRANSOM_VECTOR_LAMBDA {
    const WholeVector own{part.first};
    const Vector offset = hn::Div(own.load(sums), hn::Set(Floats(), static_cast<float>(rows)));
    part.store(hn::Add(part.load(from), offset), means);
    const Vector square = hn::NegMulAdd(own.load(sums), offset, own.load(square_sums));
    part.store(max_of_numbers(square, hn::Zero(Floats())), squares);
  });
}

/// Of a run that fits the first-level cache, in two passes.
void run_moments(const float* from, int64_t count, float* mean, float* squares) {
  const Floats d;
  const int64_t whole = count / kLanes * kLanes;
  Vector sums = hn::Zero(d);
  for (int64_t i = 0; i < whole; i += kLanes) sums = hn::Add(sums, hn::LoadU(d, from + i));
  float sum = hn::GetLane(hn::SumOfLanes(d, sums));
  for (int64_t i = whole; i < count; ++i) sum += from[i];
  const float centre = *mean = sum / static_cast<float>(count);
  sums = hn::Zero(d);
  for (int64_t i = 0; i < whole; i += kLanes) {
    const Vector distance = hn::Sub(hn::LoadU(d, from + i), hn::Set(d, centre));
    sums = hn::MulAdd(distance, distance, sums);
  }
  sum = hn::GetLane(hn::SumOfLanes(d, sums));
  for (int64_t i = whole; i < count; ++i) sum += (from[i] - centre) * (from[i] - centre);
  *squares = sum;
}

}  // namespace transom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace transom::cpu {
namespace {

using HWY_NAMESPACE::kColumnsAtOnce;

// The pieces depend on the shape alone. One has few enough terms for sums in float32.
constexpr int64_t kRowsPerPiece = 128;
constexpr int64_t kFloatsPerPiece = 4096;
constexpr double kCyclesPerFloat = 0.5;

}  // namespace

void VectorKernels::moments(const Tensor& from, float* mean, float* variance,
                            Workspace& workspace) const {
  const auto of_columns = TRANSOM_FOR_TARGET(chosen_target(), column_moments);
  const auto of_run = TRANSOM_FOR_TARGET(chosen_target(), run_moments);
  const int64_t outer = from.shape()[0];
  const int64_t count = from.shape()[1];
  const int64_t inner = from.shape()[2];
  const int64_t size = inner == 1 ? kFloatsPerPiece : kRowsPerPiece;
  const int64_t pieces = ceil_div(count, size);
  const int64_t chunks = ceil_div(inner, kColumnsAtOnce);
  const int64_t partials = outer * pieces * inner;
  auto* const means = reinterpret_cast<float*>(workspace.reserve(2 * partials * sizeof(float)));
  float* const squares = means + partials;
  const auto* const data = from.data<const float>();
  const auto size_of_piece = [&](int64_t piece) { return std::min(size, count - piece * size); };

  const double cycles =
      kCyclesPerFloat * std::min(count, size) * std::min(inner, kColumnsAtOnce) + 30;
  parallel_ranges(outer * pieces * chunks, cycles, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t piece = task / chunks;
      const int64_t column = task % chunks * kColumnsAtOnce;
      const float* source =
          data + (piece / pieces * count + piece % pieces * size) * inner + column;
      const int64_t at = piece * inner + column;
      if (inner == 1) {
        of_run(source, size_of_piece(piece % pieces), means + at, squares + at);
      } else {
        of_columns(source, size_of_piece(piece % pieces), inner,
                   std::min(kColumnsAtOnce, inner - column), means + at, squares + at);
      }
    }
  });

  const double share = 1.0 / static_cast<double>(count);
  parallel_ranges(outer * inner, 8.0 * pieces + 10, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t first = i / inner * pieces * inner + i % inner;
      double sum = 0;
      double spread = 0;
      for (int64_t piece = 0, at = first; piece < pieces; ++piece, at += inner) {
        const double distance = static_cast<double>(means[at]) - means[first];
        sum += distance * size_of_piece(piece);
        spread += squares[at] + distance * distance * size_of_piece(piece);
      }
      mean[i] = static_cast<float>(means[first] + sum * share);
      variance[i] = static_cast<float>(std::max((spread - sum * sum * share) * share, 0.0));
    }
  });
}

}  // namespace transom::cpu
#endif
