#pragma once

#include <memory>
#include <vector>

#include "kernels/integer_kernels.hpp"

// The operators on the codes of a quantised network. Lowering makes only the first two, and the
// pass `use_integers` makes the others of the float operators between those.

namespace transom::graph {

/// From float32 to uint8.
struct Quantise {
  Quantisation quantisation;
};

/// From uint8 to float32.
struct Dequantise {
  Quantisation quantisation;
};

/// Its inputs are the codes, and then the operands of its steps.
struct IntegerConvolution {
  Convolution convolution;
  std::shared_ptr<const IntegerConvProblem> problem;
};

/// One step on its own. Its two inputs, if it has an operand, are broadcast as in NumPy.
struct CodeMap {
  std::shared_ptr<const CodeStep> step;
};

/// As `IntegerKernels::average`.
struct CodeAverage {
  Pooling pooling;
  int32_t zero_point = 0;
  float factor = 1;
  CodeRange range;
};

/// Repeats each element so many times along each axis, as nearest upsampling does.
struct Repeat {
  Shape times;
};

}  // namespace transom::graph
