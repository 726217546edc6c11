#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

// The command runs as a program of its own (native_host.cpp), or in a wheel inside Python
// (python/command). A host starts it, and has the only code that touches the network.

namespace transom::cli {

/// Returns the exit status.
int run_command_line(int argc, char** argv);

/// A connection that is silent for this long is given up.
constexpr long kPatienceSeconds = 60;

/// Takes the next piece of a file, and the file's size, which is 0 or less if it is not known.
using Receiver = std::function<void(std::string_view piece, int64_t total)>;

/// Defined by the host. Throws an `Error` with the reason unless the whole file arrives.
void fetch(const std::string& address, const Receiver& receive);

/// Defined by the host. In hexadecimal.
std::string md5_of(std::string_view bytes);

}  // namespace transom::cli
