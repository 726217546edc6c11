#pragma once

#include <string>
#include <vector>

#include "transom/picture_list.hpp"

namespace transom::cli {

/// Whether -o names a folder: by a slash at its end, or as one that exists.
bool names_folder(const std::string& output);

/// A path in the folder for each picture's result, all different and all claimed. Each keeps its
/// picture's name and sub-folders. Where two would be the same, the old ending stays in the name,
/// and then a number is added. No folder is made yet.
std::vector<std::string> claim_results(const PictureList& pictures, const std::string& folder,
                                       const std::string& ending);

}  // namespace transom::cli
