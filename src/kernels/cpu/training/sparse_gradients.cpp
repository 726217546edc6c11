#include "kernels/cpu/training/sparse_gradients.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "kernels/cpu/arena.hpp"
#include "kernels/cpu/instruction_set.hpp"
#include "kernels/cpu/range.hpp"
#include "kernels/cpu/simd/simd.hpp"
#include "kernels/cpu/training/row_sums.hpp"
#include "runtime/denormals.hpp"
#include "runtime/parallel.hpp"
#include "runtime/random.hpp"
#include "transom/runtime.hpp"

namespace transom::cpu {
namespace {

// A sparse multiply-add loads its own operand, and takes about twice as long as one in a dense
// tile. Winograd's savings lower the share at which a convolution breaks even.
constexpr double kMostDenseShare = 0.35;
constexpr double kMostConvShare = 0.2;
// Shorter rows are mostly the overhead of a term.
constexpr int64_t kLeastRowFloats = 64;
// The images of a convolution are shared out by their count alone, and the shares' sums added in
// order. Each share has to outweigh that addition.
constexpr int64_t kImagesPerShare = 4;
constexpr int64_t kMaxShares = 32;
// What is read again and again has to stay in the second-level cache.
constexpr int64_t kCachedFloats = 64 << 10;

/// Estimated from a sample whose places are fixed, and fall into no pattern.
double nonzero_share(const float* values, int64_t count) {
  constexpr int kSamples = 1024;
  int nonzero = 0;
  for (int i = 0; i < kSamples; ++i) nonzero += values[mix_bits(i) % count] != 0 ? 1 : 0;
  return static_cast<double>(nonzero) / kSamples;
}

bool are_finite(const float* values, int64_t rows, int64_t row_stride, int64_t length) {
  return std::isfinite(
      Simd::chosen().passes.peak({values, 1, 1, rows, length, 0, 0, row_stride, 1}));
}

/// The nonzero elements of a gradient with a row for each pixel or sample, listed twice: by rows
/// for the input's gradient, and by columns for the weights'.
class Nonzeros {
 public:
  Nonzeros(int64_t rows, int64_t columns, Arena& arena)
      : input_offsets(arena.take<int32_t>(rows)),
        weight_offsets(arena.take<int32_t>(columns)),
        rows_(rows),
        columns_(columns),
        row_starts_(arena.take<int32_t>(rows + 1)),
        column_starts_(arena.take<int32_t>(columns + 2)),
        by_row_(arena.take<Term>(rows * columns + 1)),
        by_column_(arena.take<Term>(rows * columns)) {}

  void list(const float* gradient) {
    int32_t count = 0;
    for (int64_t row = 0; row < rows_; ++row, gradient += columns_) {
      row_starts_[row] = count;
#pragma GCC unroll 4
      for (int32_t column = 0; column < columns_; ++column) {
        // Written whether it counts or not: a branch would be mispredicted.
        by_row_[count] = {column, gradient[column]};
        count += std::bit_cast<uint32_t>(gradient[column]) << 1 != 0 ? 1 : 0;
      }
    }
    row_starts_[rows_] = count;

    // A counting sort, in which each column's cursor ends as the next one's start.
    std::fill_n(column_starts_, columns_ + 2, 0);
    for (int32_t i = 0; i < count; ++i) ++column_starts_[by_row_[i].offset + 2];
    std::partial_sum(column_starts_, column_starts_ + columns_ + 2, column_starts_);
    for (int64_t row = 0; row < rows_; ++row) {
      for (Term *term = by_row_ + row_starts_[row], *end = by_row_ + row_starts_[row + 1];
           term != end; ++term) {
        by_column_[column_starts_[term->offset + 1]++] = {input_offsets[row], term->factor};
        term->offset = weight_offsets[term->offset];
      }
    }
  }

  RowSums input_sums(const float* weights, int64_t length, float* output, bool accumulate) const {
    return {rows_, row_starts_, by_row_, weights, length, output, input_offsets, accumulate};
  }
  RowSums weight_sums(const float* input, int64_t length, float* output, bool accumulate) const {
    return {columns_, column_starts_, by_column_,     input,
            length,   output,         weight_offsets, accumulate};
  }

  /// Adds the terms that `weight_sums` skips. They matter only where an input is NaN or infinite,
  /// as zero times that is NaN.
  void add_skipped_terms(const float* gradient, Range columns, const float* input, int64_t length,
                         float* output) const {
    for (int64_t row = 0; row < rows_; ++row) {
      const float* inputs = input + input_offsets[row];
      if (are_finite(inputs, 1, 0, length)) continue;
      for (int64_t column = columns.begin; column < columns.end; ++column) {
        if (gradient[row * columns_ + column] != 0) continue;
        for (int64_t i = 0; i < length; ++i) output[weight_offsets[column] + i] += 0 * inputs[i];
      }
    }
  }

  void add_column_sums(float* sums) const {
    for (int64_t column = 0; column < columns_; ++column) {
      float sum = 0;
      for (int32_t i = column_starts_[column]; i < column_starts_[column + 1]; ++i) {
        sum += by_column_[i].factor;
      }
      sums[column] += sum;
    }
  }

  /// For the caller to fill in: where each row's inputs start, and each column's weights.
  int32_t* const input_offsets;
  int32_t* const weight_offsets;

 private:
  int64_t rows_;
  int64_t columns_;
  int32_t* row_starts_;
  int32_t* column_starts_;
  Term* by_row_;
  Term* by_column_;
};

RowSums only(Range wanted, RowSums all) {
  all.sums = wanted.size();
  all.starts += wanted.begin;
  all.output_offsets += wanted.begin;
  return all;
}

int64_t padded_size(const Axis& axis) {
  return axis.pad_before + axis.input + axis.pad_after;
}

/// One thread's part of a convolution's gradients, an image at a time.
class ImageSums {
 public:
  ImageSums(const ConvGeometry& geometry, Arena& arena)
      : geometry_(geometry),
        line_(padded_size(geometry.width) * geometry.in_channels),
        floats_(padded_size(geometry.height) * line_),
        run_(geometry.width.kernel * geometry.in_channels),
        input_(arena.take<float>(floats_)),
        input_gradient_(arena.take<float>(floats_)),
        nonzeros_(pixels(), geometry.out_channels, arena) {}

  void prepare() {
    std::fill_n(input_, floats_, 0.0F);
    for (int64_t i = 0; i < pixels(); ++i) {
      nonzeros_.input_offsets[i] =
          i / geometry_.width.output * geometry_.height.stride * line_ +
          i % geometry_.width.output * geometry_.width.stride * geometry_.in_channels;
    }
    for (int64_t i = 0; i < geometry_.out_channels; ++i) {
      nonzeros_.weight_offsets[i] = i * geometry_.height.kernel * run_;
    }
  }

  void list(int64_t image, const GradientOperands& operands) {
    nonzeros_.list(gradient_of(image, operands));
  }

  /// Adds the listed image's part to the gradients of the weights and the bias.
  void add_to_parameters(int64_t image, const GradientOperands& operands, RowSumKernel kernel,
                         bool first) {
    nonzeros_.add_column_sums(operands.bias_gradient);
    for_each_row(image, [&](int64_t plain, int64_t padded, int64_t count) {
      std::copy_n(operands.input + plain, count, input_ + padded);
    });
    const bool finite = are_finite(input_, 1, 0, floats_);
    for (int64_t row = 0; row < geometry_.height.kernel; ++row) {
      const float* input = input_ + row * line_;
      float* sums = operands.weight_gradient + row * run_;
      kernel(nonzeros_.weight_sums(input, run_, sums, /*accumulate=*/!first));
      if (finite) continue;
      nonzeros_.add_skipped_terms(gradient_of(image, operands), {0, geometry_.out_channels}, input,
                                  run_, sums);
    }
  }

  void write_input_gradient(int64_t image, const GradientOperands& operands, RowSumKernel kernel) {
    std::fill_n(input_gradient_, floats_, 0.0F);
    for (int64_t row = 0; row < geometry_.height.kernel; ++row) {
      kernel(nonzeros_.input_sums(operands.weights + row * run_, run_,
                                  input_gradient_ + row * line_,
                                  /*accumulate=*/true));
    }
    for_each_row(image, [&](int64_t plain, int64_t padded, int64_t count) {
      std::copy_n(input_gradient_ + padded, count, operands.input_gradient + plain);
    });
  }

 private:
  int64_t pixels() const { return geometry_.height.output * geometry_.width.output; }

  const float* gradient_of(int64_t image, const GradientOperands& operands) const {
    return operands.output_gradient + image * pixels() * geometry_.out_channels;
  }

  template <class Body>
  void for_each_row(int64_t image, const Body& body) const {
    const int64_t count = geometry_.width.input * geometry_.in_channels;
    for (int64_t row = 0; row < geometry_.height.input; ++row) {
      body((image * geometry_.height.input + row) * count,
           (geometry_.height.pad_before + row) * line_ +
               geometry_.width.pad_before * geometry_.in_channels,
           count);
    }
  }

  const ConvGeometry& geometry_;
  /// The floats in a row of the padded image, in all of it, and under a row of the kernel.
  int64_t line_;
  int64_t floats_;
  int64_t run_;
  float* input_;
  float* input_gradient_;
  Nonzeros nonzeros_;
};

/// Adds up `count` runs of `length` floats, `pitch` apart, in their order.
void add_runs(const float* runs, int64_t count, int64_t pitch, int64_t length, float* sums) {
  std::array<Term, kMaxShares> terms;
  for (int64_t i = 0; i < count; ++i) terms[i] = {static_cast<int32_t>(i * pitch), 1};
  const std::array<int32_t, 2> starts{0, static_cast<int32_t>(count)};
  const RowSumKernel kernel = row_sum_kernel(chosen_target());
  // Each float is read once, from another core's cache.
  parallel_ranges(length, 0.3 * count, [&](int64_t begin, int64_t end) {
    const DenormalMode flushing(true);
    constexpr int32_t kOffset = 0;
    kernel({1, starts.data(), terms.data(), runs + begin, end - begin, sums + begin, &kOffset,
            /*accumulate=*/false});
  });
}

}  // namespace

bool is_sparse_enough(const DenseSizes& sizes, const float* output_gradient) {
  // The lists are made by one thread and read by all; offsets have 32 bits.
  const int64_t gradients = sizes.samples * sizes.outputs;
  return sizes.inputs >= 4 * kLeastRowFloats && gradients <= 16 * kCachedFloats &&
         std::max(sizes.samples, sizes.outputs) * sizes.inputs <= INT32_MAX &&
         nonzero_share(output_gradient, gradients) <= kMostDenseShare;
}

bool has_sparse_kernel(const ConvGeometry& geometry) {
  const Axis& height = geometry.height;
  const Axis& width = geometry.width;
  const int64_t run = width.kernel * geometry.in_channels;
  const int64_t gradients = height.output * width.output * geometry.out_channels;
  return geometry.groups == 1 && geometry.pad_mode == PadMode::zeros && height.dilation == 1 &&
         width.dilation == 1 && run >= kLeastRowFloats && gradients <= kCachedFloats &&
         geometry.out_channels * height.kernel * run <= 2 * kCachedFloats &&
         1.0 * padded_size(height) * padded_size(width) * geometry.in_channels <= kCachedFloats;
}

bool is_sparse_enough(const ConvGeometry& geometry, const float* output_gradient) {
  return has_sparse_kernel(geometry) &&
         nonzero_share(output_gradient, geometry.batch * geometry.height.output *
                                            geometry.width.output * geometry.out_channels) <=
             kMostConvShare;
}

void sparse_gradients(const DenseSizes& sizes, const GradientOperands& operands,
                      Workspace& workspace) {
  Arena counter;
  static_cast<void>(Nonzeros(sizes.samples, sizes.outputs, counter));
  Arena arena(workspace.reserve(counter.used()), counter.used());
  Nonzeros nonzeros(sizes.samples, sizes.outputs, arena);
  for (int64_t i = 0; i < sizes.samples; ++i) nonzeros.input_offsets[i] = i * sizes.inputs;
  for (int64_t i = 0; i < sizes.outputs; ++i) nonzeros.weight_offsets[i] = i * sizes.inputs;
  nonzeros.list(operands.output_gradient);
  if (operands.bias_gradient != nullptr) {
    const DenormalMode flushing(true);
    std::fill_n(operands.bias_gradient, sizes.outputs, 0.0F);
    nonzeros.add_column_sums(operands.bias_gradient);
  }

  // Each task takes a band of the inputs: twelve of the widest vectors, which is what the kernel
  // sums at once.
  constexpr int64_t kBand = 192;
  const RowSumKernel kernel = row_sum_kernel(chosen_target());
  const int threads = threads_for(0.05 * sizes.samples * sizes.outputs * sizes.inputs);
  // On many threads the bands are too few to come out even, and each is cut into runs of sums.
  constexpr int kTasksPerThread = 4;
  const int64_t bands = ceil_div(sizes.inputs, kBand);
  const int64_t pieces =
      threads == 1
          ? 1
          : std::min({ceil_div(kTasksPerThread * threads, bands), sizes.samples, sizes.outputs});
  parallel_for(bands * pieces, threads, [&](int64_t task, int /*worker*/) {
    const DenormalMode flushing(true);
    const int64_t first = task / pieces * kBand;
    const int64_t length = std::min(kBand, sizes.inputs - first);
    const Range outputs = piece_of(sizes.outputs, 1, pieces, task % pieces);
    const float* input = operands.input + first;
    float* sums = operands.weight_gradient + first;
    const bool finite = are_finite(input, sizes.samples, sizes.inputs, length);
    kernel(only(outputs, nonzeros.weight_sums(input, length, sums, /*accumulate=*/false)));
    if (!finite) nonzeros.add_skipped_terms(operands.output_gradient, outputs, input, length, sums);
    if (operands.input_gradient == nullptr) return;
    kernel(
        only(piece_of(sizes.samples, 1, pieces, task % pieces),
             nonzeros.input_sums(operands.weights + first, length, operands.input_gradient + first,
                                 /*accumulate=*/false)));
  });
}

void sparse_gradients(const ConvGeometry& geometry, const GradientOperands& operands,
                      Workspace& workspace) {
  const int64_t shares = std::min(ceil_div(geometry.batch, kImagesPerShare), kMaxShares);
  const int64_t weights =
      geometry.out_channels * geometry.height.kernel * geometry.width.kernel * geometry.in_channels;
  const int64_t pitch = round_up(weights + geometry.out_channels, 16);
  // Where the shares would leave most threads idle, the input gradients become tasks of their own,
  // at the price of listing each image twice.
  const bool has_input_gradient = operands.input_gradient != nullptr;
  const bool is_split = has_input_gradient && num_threads() >= 2 * shares;
  const int64_t tasks = is_split ? 2 * shares : shares;
  const int threads = static_cast<int>(std::min<int64_t>(num_threads(), tasks));
  Arena counter;
  static_cast<void>(ImageSums(geometry, counter));
  const int64_t bytes = round_up(counter.used(), 64);
  std::byte* scratch = workspace.reserve(threads * bytes + shares * pitch * sizeof(float));
  auto* partial = reinterpret_cast<float*>(scratch + threads * bytes);

  const RowSumKernel kernel = row_sum_kernel(chosen_target());
  parallel_for(tasks, threads, [&](int64_t task, int worker) {
    const DenormalMode flushing(true);
    const int64_t share = task % shares;
    const bool does_parameters = task < shares;
    const bool does_input = is_split ? !does_parameters : has_input_gradient;
    Arena arena(scratch + worker * bytes, bytes);
    ImageSums sums(geometry, arena);
    sums.prepare();
    GradientOperands own = operands;
    own.weight_gradient = partial + share * pitch;
    own.bias_gradient = own.weight_gradient + weights;
    if (does_parameters) std::fill_n(own.bias_gradient, geometry.out_channels, 0.0F);
    const int64_t first = geometry.batch * share / shares;
    for (int64_t image = first; image < geometry.batch * (share + 1) / shares; ++image) {
      sums.list(image, own);
      if (does_parameters) sums.add_to_parameters(image, own, kernel, image == first);
      if (does_input) sums.write_input_gradient(image, own, kernel);
    }
  });
  add_runs(partial, shares, pitch, weights, operands.weight_gradient);
  if (operands.bias_gradient != nullptr) {
    add_runs(partial + weights, shares, pitch, geometry.out_channels, operands.bias_gradient);
  }
}

}  // namespace transom::cpu
