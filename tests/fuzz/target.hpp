#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace transom::fuzz {

/// What each file of `targets` defines. It may refuse the bytes with an `Error`. Any other
/// exception is a finding, as are a crash, a hang and a huge allocation.
void try_input(std::string_view bytes);

/// Runs one step of a target, which can go on if that is refused. Returns whether it was accepted.
bool attempt(const std::string& step, const std::function<void()>& action);

/// Tries the bytes, and returns the message of each step that was refused.
std::map<std::string, std::string> refusals_of(std::string_view bytes);

/// Ends the program as a finding unless the claim holds.
void require(bool holds, std::string_view claim);

/// Puts the bytes into a file of that name, for the readers that take a path. Its folder belongs to
/// this process, and is removed when that ends.
std::filesystem::path as_file(std::string_view bytes, const std::filesystem::path& name);

}  // namespace transom::fuzz
