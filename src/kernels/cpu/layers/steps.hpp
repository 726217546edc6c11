#pragma once

#include "kernels/post_op.hpp"

namespace transom::cpu {

/// A matrix that one post-op is applied to. `columns` is a multiple of the vector width, so the
/// bits of an element do not depend on where it lies. `to` may be `from` or `operand`.
struct StepRows {
  int64_t rows;
  int64_t columns;
  const float* from;
  int64_t from_stride;
  const float* operand;
  int64_t operand_stride;
  /// The operand has one value for each row.
  bool operand_is_column;
  float* to;
  int64_t to_stride;
  /// For an addition: null, or a clip that follows it in the same registers.
  const layers::Activation* clip;
};

struct StepKernel {
  int lanes;
  void (*apply)(const PostOp& step, const StepRows& rows);
};

StepKernel step_kernel(int64_t target);

}  // namespace transom::cpu
