#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "transom/dataset.hpp"
#include "transom/network.hpp"

// What a classifier's outputs stand for. A model has a name for each output, or none at all. An
// empty name marks a spare output, which stands for no class and is never predicted.

namespace transom {

/// A name on each line, as editors and spreadsheets save such a list.
std::vector<std::string> read_class_names(const std::filesystem::path& path);

/// Training may teach a model classes that it does not know.
enum class MatchPurpose : uint8_t { evaluation, training };

struct ClassMatch {
  /// The same images with a class for each output, so that a label is the index of an output.
  Dataset data;
  /// Says how they were matched, unless it was by name or leaves no doubt.
  std::string note;
};

/// Matches the data's classes to a model's outputs: by name; else by number, where the classes are
/// numbers; else, only if there are as many of both, in the data's order. In training, new classes
/// also take spare outputs. Throws if none of these applies.
ClassMatch match_classes(const Dataset& data, const std::vector<std::string>& model_names,
                         int64_t outputs, MatchPurpose purpose);

/// Whether a trained model needs a new last layer to learn the data's classes. It does not if it
/// names them all, if it names some and has room for the rest, or if there are as many classes as
/// outputs and either side only numbers them.
bool needs_other_outputs(const Dataset& data, const std::vector<std::string>& model_names,
                         int64_t outputs);

struct Prediction {
  /// Without a WordNet number in front.
  std::string name;
  float probability = 0;
};

/// For each image, its `count` likeliest classes in order. Scores with one axis are those of one
/// image. They go through a softmax unless the network ended in one or in a sigmoid; a lone score
/// goes through a sigmoid and, with two names, is that of the second.
std::vector<std::vector<Prediction>> likeliest_classes(const Tensor& scores, FinalActivation ending,
                                                       const std::vector<std::string>& names,
                                                       int64_t count);

/// As `Network::final_activation`, for one call.
FinalActivation final_activation(const Call& call, const Shape& input, const Shape& weights = {});

}  // namespace transom
