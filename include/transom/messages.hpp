#pragma once

#include <functional>
#include <string>
#include <string_view>

// The library's errors and notes put the name of an option in backquotes, as in "set `resize`". A
// front end may respell it: the command makes a flag of it.

namespace transom {

/// Gets each note on what was assumed, changed or passed over, without a last line end.
using NoteHandler = std::function<void(const std::string& note)>;

/// Text from a user's file with '?' for each control character, which a terminal would obey.
std::string printable(std::string_view text);

/// What to say for a `std::bad_alloc`: the process's limit on memory, and what sets it.
std::string out_of_memory_message();

}  // namespace transom
