#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace transom {

/// The runs of letters in a name, in lower case: "trainLabels_2" has "train" and "labels".
std::vector<std::string> words_of(std::string_view name);

/// What the name of a folder or a file says about a split.
struct SplitName {
  /// Of several folders for one split, those of the first kind here are read.
  enum class Kind : uint8_t {
    standard,  ///< "train", "Validation".
    dressed,   ///< "training_set", "test1".
    synonym,   ///< "eval", "dev".
    mention,   ///< "seg_train", but also the class "bullet_train".
  };

  /// "train", "val", "test", or "predict" for pictures that are to be labelled; else empty.
  std::string_view split;
  Kind kind = Kind::mention;
};

SplitName split_named_by(std::string_view name);

}  // namespace transom
