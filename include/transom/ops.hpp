#pragma once

// The operators: everything in the CMake target transom::ops.

#include "transom/context.hpp"
#include "transom/error.hpp"
#include "transom/gradients.hpp"
#include "transom/one_shot.hpp"
#include "transom/plan.hpp"
#include "transom/runtime.hpp"
#include "transom/size_rules.hpp"
#include "transom/tensor.hpp"
#include "transom/tf.hpp"
#include "transom/torch.hpp"
