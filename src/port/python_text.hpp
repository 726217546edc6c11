#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "transom/shape.hpp"

// Numbers, names and lines as Python spells them.

namespace transom::porting {

/// The shortest text that gives the same float32, such as "1e-05", "6" or `float("inf")`.
std::string number(double value);
/// " + 2", " - 2" or nothing.
std::string plus(int64_t value);
/// "3" where all the numbers are alike, else "(3, 2)".
std::string compact(const Shape& numbers);
/// "[1, 2, 3]".
std::string list(const Shape& numbers);
/// "(1, 2, 3)" or "(1,)".
std::string tuple(const Shape& numbers);
/// The numbers from axis `first` on.
Shape from_axis(const Shape& numbers, int first);

/// A string literal that holds any text as text.
std::string quoted(std::string_view text);
/// The words of a user's name in lower case, joined by underscores: "layer1.0.conv" gives
/// "layer1_0_conv". Only ASCII letters and digits count.
std::string snake_case(std::string_view name);

/// The lines at this depth, each with its line end. One that is too long is broken at its commas.
std::string indented(const std::vector<std::string>& lines, int depth = 1);

}  // namespace transom::porting
