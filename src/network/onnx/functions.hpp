#pragma once

#include "network/onnx/model.hpp"

namespace transom::onnx {

/// Replaces each call of one of the model's own functions with that function's nodes.
void inline_functions(Model& model);

}  // namespace transom::onnx
