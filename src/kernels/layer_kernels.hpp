#pragma once

#include <cmath>
#include <memory>
#include <span>
#include <vector>

#include "kernels/post_op.hpp"
#include "transom/tensor.hpp"
#include "transom/workspace.hpp"

// What networks do between their convolutions, on the CPU. Each kernel exists twice: as plain loops
// in double precision, and as vector code that is tested against those.
//
// Tensors are float32 and not empty, unless a comment says otherwise. One is *dense* if it has no
// gaps, whatever the order of its axes in memory. No kernel allocates a tensor.

namespace transom {

/// An ordered list of steps, with the operands of those that have one. An operand broadcasts to
/// the shape of the result.
struct PostOps {
  std::span<const PostOp> steps;
  std::span<const Tensor> operands;
};

enum class Reduction : uint8_t { sum, mean, max, min, product, sum_of_squares };

/// An order of the elements along an axis.
struct Ranking {
  /// The kernels count positions in 32 bits, and keep one of those for a mark.
  static constexpr int64_t kLongestAxis = (1 << 30) - 1;

  /// Otherwise the largest comes first.
  bool smallest = false;
  /// Of equal elements, the later comes first.
  bool prefers_later = false;
};

/// Output `i` of an axis is a weighted sum of inputs: the taps from `starts[i]` up to
/// `starts[i + 1]`. A table without starts leaves its axis as it is.
struct TapTable {
  struct Tap {
    int64_t source = 0;
    float weight = 1;
  };

  std::vector<size_t> starts;
  std::vector<Tap> taps;

  std::span<const Tap> of(int64_t output) const {
    return {taps.data() + starts[output], taps.data() + starts[output + 1]};
  }
};

/// `left` is ... x M x K and `right` is ... x K x N, with the same leading axes and any strides.
struct MatrixProduct {
  Tensor left;
  Tensor right;
  /// Undefined, or N consecutive values.
  Tensor bias;
  /// Null, or what `pack_matrix` made of a `right` of two axes.
  const void* packed = nullptr;
  PostOps post_ops;
  /// Otherwise they may be flushed to zero, which is much faster on some CPUs.
  bool keeps_denormals = false;
};

/// The map `(x - mean) * scale + shift` on a row-major matrix, with one of each for a column.
struct ColumnAffine {
  int64_t rows;
  int64_t channels;
  const float* mean;
  const float* scale;
  const float* shift;
  /// It comes last, and is one that `can_follow`.
  layers::Activation activation{layers::Activation::Kind::clip, -INFINITY, INFINITY};

  static bool can_follow(const layers::Activation& activation) {
    using Kind = layers::Activation::Kind;
    return activation.kind == Kind::clip || activation.kind == Kind::hard_swish ||
           activation.kind == Kind::swish;
  }
};

/// The way back through such a map. Before it is scaled, a column's gradient loses a straight line
/// in `x - mean`: that is what goes to the mean and the deviation, if they are the batch's own.
struct NormGradient {
  ColumnAffine map;
  const float* input;
  const float* intercept;
  const float* slope;
};

/// Max pooling of dense NHWC images without dilation. Each window holds an input.
struct SmallMaxPool {
  /// Larger windows are faster in separable form.
  static constexpr int64_t kMaxKernel = 3;
  /// Taps are numbered row by row. This stands where the ReLU let nothing through.
  static constexpr int kNoWinner = kMaxKernel * kMaxKernel;

  int64_t images;
  Axis height;
  Axis width;
  int64_t channels;
  /// With a ReLU after it.
  bool relu;
};

struct PoolResults {
  float* maxima;
  uint8_t* winners;
  /// Only behind a map: what each winner was before it.
  float* winning_inputs;
};

class LayerKernels {
 public:
  virtual ~LayerKernels() = default;

  /// Takes any types, devices and strides, and empty tensors.
  virtual void copy(const Tensor& from, const Tensor& to) const = 0;
  /// One pass over memory, with any strides. `from` broadcasts too. It or an operand may be `to`.
  virtual void elementwise(const Tensor& from, const PostOps& post_ops, const Tensor& to) const = 0;

  /// Over the axes along which `to` has one element. Both are dense, in the same order.
  virtual void reduce(Reduction reduction, const Tensor& from, const Tensor& to,
                      Workspace& workspace) const = 0;
  /// Along the middle axis of a row-major tensor of three. The variance is divided by the count.
  virtual void moments(const Tensor& from, float* mean, float* variance,
                       Workspace& workspace) const = 0;

  /// Along the middle axis of a row-major tensor of three. `to` is another such, apart from it.
  virtual void softmax(bool logarithm, const Tensor& from, float* to) const = 0;

  /// Where the first element in that ranking lies, along the middle axis of a row-major tensor of
  /// three. As in NumPy, a NaN comes before all numbers, small or large.
  virtual void arg_extreme(Ranking ranking, const Tensor& from, int64_t* positions) const = 0;
  /// The `count` largest or smallest of each row of a row-major matrix, in that order. Of equal
  /// elements the earlier comes first, and a NaN counts as the largest, as in PyTorch.
  virtual void top_k(bool smallest, int64_t count, const Tensor& from, float* values,
                     int64_t* positions, Workspace& workspace) const = 0;

  /// All three are int64, with any strides, and the first two broadcast.
  virtual void combine_integers(Binary binary, const Tensor& left, const Tensor& right,
                                const Tensor& to) const = 0;
  /// Truncates and wraps around as a cast to the integer type `dtype` does. Each tensor is float32
  /// or int64, with any strides.
  virtual void narrow(DType dtype, const Tensor& from, const Tensor& to) const = 0;
  /// These two take float32 or int64 elements and any strides. `indices` is int64 and has the shape
  /// of the elements that are moved. A negative one counts from the end, and one outside the axis
  /// is an error. Of two elements for one place, the later stays.
  virtual void gather(int axis, const Tensor& from, const Tensor& indices,
                      const Tensor& to) const = 0;
  virtual void scatter(int axis, const Tensor& from, const Tensor& indices,
                       const Tensor& to) const = 0;
  /// The same into zeros, for NCHW floats whose indices count through all of `to`. That is dense,
  /// with its channels last, and has as many images and channels as the others.
  virtual void scatter_into_planes(const Tensor& from, const Tensor& indices,
                                   const Tensor& to) const = 0;

  /// Along the two middle axes of four. The last two axes of `from` are dense, and `to` has any
  /// strides. An output that has no taps is `fill`.
  virtual void resample(const Tensor& from, const TapTable& rows, const TapTable& columns,
                        float fill, const Tensor& to, Workspace& workspace) const = 0;

  virtual std::shared_ptr<const void> pack_matrix(const Tensor& right) const = 0;
  /// `to` has any strides, and K may be 0.
  virtual void multiply(const MatrixProduct& product, const Tensor& to,
                        Workspace& workspace) const = 0;

  /// `residual` is null, or is added before the activation. Either input may be the output.
  virtual void normalise(const ColumnAffine& map, const float* input, const float* residual,
                         float* output) const = 0;
  /// For each column, the sum of the gradient before the activation, and of that times `x - mean`.
  virtual void normalisation_sums(const ColumnAffine& map, const float* input,
                                  const float* output_gradient, double* sums, double* products,
                                  Workspace& workspace) const = 0;
  /// The result may take the place of the input or of the output's gradient.
  virtual void normalisation_gradient(const NormGradient& norm, const float* output_gradient,
                                      float* input_gradient) const = 0;

  /// Of equal values the first wins, and NaN wins over all. `before` is null, or a map without an
  /// activation that the inputs go through first.
  virtual void max_pool(const SmallMaxPool& pool, const ColumnAffine* before, const float* input,
                        const PoolResults& results) const = 0;
  /// The result may take the place of the map's input.
  virtual void max_pool_gradient(const SmallMaxPool& pool, const NormGradient* before,
                                 const float* output_gradient, const uint8_t* winners,
                                 float* input_gradient) const = 0;

  /// Zeroes a share `rate` of the values, chosen by `seed` and position alone, and divides the
  /// others by `1 - rate`. It is its own gradient, and may work in place.
  virtual void drop(double rate, uint64_t seed, int64_t count, const float* input,
                    float* output) const = 0;
};

namespace reference {
const LayerKernels& layer_kernels();
}
namespace cpu {
/// They use the instruction set that is in force when they run.
const LayerKernels& layer_kernels();
}  // namespace cpu

}  // namespace transom
