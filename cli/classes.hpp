#pragma once

#include <string>
#include <vector>

#include "transom/tensor.hpp"

// A classifier's answers in words.

namespace transom::cli {

/// Scores with one axis are those of one image.
int64_t images_in(const Tensor& scores);

/// A line for each of the likeliest classes of one image. `scores` are logits or probabilities.
std::string likeliest_classes(const Tensor& scores, const std::vector<std::string>& names);

/// A line for each image of a batch, with its likeliest class.
std::string likeliest_class_of_each(const Tensor& scores, const std::vector<std::string>& names,
                                    const std::vector<std::string>& images);

}  // namespace transom::cli
