#pragma once

#include <string>

#include "support/cases.hpp"

// Each function runs a layer on a fast kernel and on its plain twin, and fails the current test if
// they differ. The dice choose the data, the strides and the options. Every tensor is fenced.

namespace transom::test {

/// Which of the two promised bounds Winograd is held to. Other algorithms must be exact.
enum class Bound : uint8_t { random_data, cancelling_terms };

/// An empty `algorithm` is the plan's own choice among the exact ones.
void check_conv(const Convolution& layer, const std::string& algorithm, Dice& dice,
                Bound bound = Bound::random_data);
void check_pool(const Pooling& pooling, DType dtype, bool indices, Dice& dice);

void check_input_gradient(const Convolution& layer, Dice& dice);
void check_weight_gradient(const Convolution& layer, Dice& dice);
void check_pool_gradient(const Pooling& pooling, Dice& dice);

}  // namespace transom::test
