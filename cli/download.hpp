#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace transom::cli {

/// Fetches an HTTP or HTTPS address, with progress on standard error. The file appears at `path`
/// only once it is whole and has the checksum.
void download_file(const std::string& address, std::string_view md5,
                   const std::filesystem::path& path);

bool has_checksum(const std::filesystem::path& path, std::string_view md5);

}  // namespace transom::cli
