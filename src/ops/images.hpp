#pragma once

#include "transom/call_workspace.hpp"
#include "transom/one_shot.hpp"

namespace transom {

/// A view with the axes N, H, W, C that back ends expect. It does not own the memory. An undefined
/// tensor stays so.
Tensor nhwc_view(const Tensor& images, Layout layout);

/// A view of the weights with the axes O, I, H, W; a copy if their strides allow no view.
Tensor oihw_view(const Tensor& weights, WeightLayout layout);

}  // namespace transom
