#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/packed_weights.hpp"
#include "transom/operation.hpp"
#include "transom/tensor.hpp"
#include "transom/workspace.hpp"

// The layers of quantised networks. Their tensors hold *codes*: uint8 numbers that stand for
// `(code - zero_point) * scale`. Signed codes become these by adding 128 to them and to their zero
// point. Sums are exact, and each float32 operation written below is rounded once, so the plain
// twins and the vector kernels of every instruction set give the same bits.

namespace transom {

struct Quantisation {
  float scale = 1;
  int32_t zero_point = 0;

  friend bool operator==(const Quantisation&, const Quantisation&) = default;
};

/// Makes a code of a number: rounds it, a half to the even neighbour, adds the zero point, and
/// clamps that. A NaN gives `min`. All three are from 0 to 255.
struct CodeRange {
  int32_t zero_point = 0;
  int32_t min = 0;
  int32_t max = 255;
};

/// One step from codes to codes. Below, `a` and `b` are the code so far and the operand's, each
/// less its zero point.
struct CodeStep {
  enum class Kind : uint8_t {
    look_up,   ///< `table[code]`, which can be any function of one value. It has no operand.
    add,       ///< `a * factor + b * operand_factor`, and then `range`.
    multiply,  ///< `(a * b) * factor`, and then `range`.
  };

  Kind kind = Kind::look_up;
  int32_t zero_point = 0;
  int32_t operand_zero_point = 0;
  float factor = 1;
  float operand_factor = 1;
  CodeRange range;
  std::array<uint8_t, 256> table{};

  bool has_operand() const { return kind != Kind::look_up; }
};

/// Each result starts as the sum of `(code - input_zero_point) * weight` and the bias. Padding
/// counts as zeros, unless the geometry's mode says otherwise.
struct IntegerConvProblem {
  ConvGeometry geometry;
  bool transposed = false;
  /// int16 from -255 to 255, less their zero points already. Their axes are as in `ConvProblem`.
  Tensor weights;
  int32_t input_zero_point = 0;
  /// Empty, or one for each channel of the result.
  std::vector<int32_t> bias;
  /// int32 for the sums themselves; float32 for `float(sum) * factor`; uint8 for the code that
  /// `range` makes of that, which then goes through `steps`.
  DType result = DType::uint8;
  /// One for each channel of the result, unless that is int32.
  std::vector<float> factors;
  CodeRange range;
  std::vector<CodeStep> steps;

  /// As in `ConvPlanOptions`, for the vector kernels.
  std::string algorithm;
  /// Null, or where the packed forms of these weights are looked for and kept.
  PackedWeights* packed = nullptr;
  /// The size of all the weights of the network, which compete for the caches.
  double weight_bytes = 0;
};

/// Whether no input can take a sum beyond 32 bits. Only such a layer may be planned.
bool sums_fit(const IntegerConvProblem& problem);

class IntegerConv {
 public:
  virtual ~IntegerConv() = default;
  /// Takes tensors as `ConvKernel` does, but their channels are consecutive. There is an operand
  /// for each step that has one. It has the shape of the output, may have strides of 0, and does
  /// not overlap the output.
  virtual void run(const Tensor& input, const Tensor& output, std::span<const Tensor> operands,
                   Workspace& workspace) const = 0;
  virtual std::string algorithm() const = 0;
};

/// No tensor is empty.
class IntegerKernels {
 public:
  virtual ~IntegerKernels() = default;

  virtual std::shared_ptr<const IntegerConv> plan_conv(const IntegerConvProblem& problem) const = 0;

  /// The code of `value / scale`, and `(code - zero_point) * scale`. Both take any strides.
  virtual void quantise(const Tensor& from, Quantisation quantisation, const Tensor& to) const = 0;
  virtual void dequantise(const Tensor& from, Quantisation quantisation,
                          const Tensor& to) const = 0;

  /// One step on tensors of one shape, with any strides. `operand` may be undefined if the step has
  /// none. It or `from` may be `to`.
  virtual void apply(const CodeStep& step, const Tensor& from, const Tensor& operand,
                     const Tensor& to) const = 0;

  /// What `range` makes of `float(sum) * (factor / float(divisor))`, where the sum is of a window's
  /// codes less `zero_point`; or of 0 for an empty window. A window has under 2^23 taps. Tensors
  /// are as for `IntegerConv`.
  virtual void average(const Pooling& pooling, const Tensor& from, int32_t zero_point, float factor,
                       CodeRange range, const Tensor& to) const = 0;
};

namespace reference {
const IntegerKernels& integer_kernels();
}
namespace cpu {
const IntegerKernels& integer_kernels();
}

}  // namespace transom
