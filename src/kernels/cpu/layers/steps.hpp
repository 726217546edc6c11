#pragma once

#include "kernels/post_op.hpp"

namespace transom::cpu {

struct StepOperand {
  const float* data;
  int64_t stride;
  /// It has one value for each row.
  bool is_column;
};

/// A matrix that one post-op is applied to. `columns` is a multiple of the vector width, so the
/// bits of an element do not depend on where it lies. `to` may be `from` or an operand.
struct StepRows {
  int64_t rows;
  int64_t columns;
  const float* from;
  int64_t from_stride;
  StepOperand operand;
  float* to;
  int64_t to_stride;
  /// For a product: an addition that follows it in the same registers, unless its data is null.
  StepOperand addend;
  /// For such a product: a subtraction that comes before it there, as in a norm; or null again.
  StepOperand subtrahend;
  /// For an addition: null, or a clip or a leaky ReLU that follows it there.
  const layers::Activation* rectifier;
};

struct StepKernel {
  int lanes;
  void (*apply)(const PostOp& step, const StepRows& rows);
};

StepKernel step_kernel(int64_t target);

}  // namespace transom::cpu
