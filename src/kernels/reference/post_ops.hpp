#pragma once

#include "kernels/post_op.hpp"

// The post-ops on single numbers, by their definitions.

namespace transom::reference {

double activate(const layers::Activation& activation, double x);
double combine(Binary binary, double a, double b);
double apply(const PostOp& step, double value, double operand);

}  // namespace transom::reference
