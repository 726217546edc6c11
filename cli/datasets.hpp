#pragma once

#include <string>

#include "transom/inputs.hpp"

// INPUT and DATA, which may also be the name of a published data set such as cifar10.

namespace transom::cli {

struct InputArgument {
  std::string text;
  bool download = false;
  InputOptions options;

  /// Whether the text is such a name, and not a path.
  bool is_published() const;
  /// What the library should open: the text, or for such a name its folder in the cache. Only with
  /// `download` is anything fetched: the files of that split which the cache lacks. An empty split
  /// is the test split.
  std::string located(const std::string& split) const;
  std::string located() const { return located(options.split); }
};

}  // namespace transom::cli
