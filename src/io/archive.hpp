#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "io/bytes.hpp"
#include "transom/tensor_files.hpp"

namespace transom {

struct ArchiveMember {
  /// Only ever compared and shown, never used as a path. A folder's ends in '/'.
  std::string name;
  /// Empty unless the member was wanted.
  Bytes bytes;
};

using NameFilter = std::function<bool(const std::string&)>;

/// A zip file's directory is at its end.
constexpr std::string_view kPipedZipAdvice = "a zip or .npz cannot come from a pipe: name the file";

/// The files of a zip, tar or tar.gz archive, read into memory. A wanted link is refused.
std::vector<ArchiveMember> read_archive(const std::filesystem::path& path,
                                        const NameFilter& wanted);

/// Only the wanted arrays are unpacked, so the others may be of any type.
NamedTensors read_npz(const std::filesystem::path& path, const NameFilter& wanted);

}  // namespace transom
