#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "io/datasets/mask_classes.hpp"
#include "io/picture.hpp"

// Working out what the pixels of a set of masks stand for.

namespace transom {

struct StoredMask {
  /// Its pixels are undefined if it cannot be read.
  StoredPicture picture;
  bool is_jpeg = false;
  /// Whether `kIgnoredPixel` means just that, as in an array. In a file it is white.
  bool marks_ignored = false;
  /// Why it cannot be read.
  std::string fault;
};

struct MaskSet {
  int64_t count = 0;
  /// Is called once for each, on any thread.
  std::function<StoredMask(int64_t)> read;
  std::function<std::string(int64_t)> name;
  /// Empty if the classes are not listed anywhere.
  std::vector<MaskClass> classes;
  /// What lists them, for messages.
  std::string list_name;
  /// The classes of the model that these masks are to score, if there is one.
  std::vector<std::string> learnt;
};

struct MaskCoding {
  /// What is looked up for a pixel: its palette index or grey level, its colour as 0xRRGGBB, or
  /// whether it is nearer to white than to black.
  enum class Key : uint8_t { number, colour, brightness };

  Key key = Key::number;
  std::map<uint32_t, uint16_t> classes;
  std::vector<std::string> names;
  /// Says what was found.
  std::string note;

  /// Height x width x 1 of uint16.
  Tensor classes_of(const StoredPicture& mask, bool marks_ignored = false) const;
};

/// Reads every mask. Throws, with the cause, if they have no one plain meaning.
MaskCoding find_mask_coding(const MaskSet& masks);

}  // namespace transom
