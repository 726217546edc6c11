#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "io/strings.hpp"

// Numbers and sentences as explanations write them.

namespace transom::explaining {

/// Of weights or operations. What a layer would need if it were fully connected outgrows 64 bits.
using Count = long double;

/// Such as "3,168,400", or "1.5e+24" beyond 64 bits.
std::string with_commas(Count count);
/// Such as "1 row" or "3 rows".
std::string counted(Count count, std::string_view noun);
/// Such as "12.3 KiB".
std::string byte_size(Count bytes);
/// A whole number in full, and any other to four digits.
std::string number(double value);

/// Such as "a, b and c".
std::string in_words(const std::vector<std::string>& items);

/// "plane", "row" or "column". A signal is one row.
std::string_view cell_name(size_t axis, size_t spatial_axes);
/// What a padding's two ends of that axis are called, such as "top" and "bottom".
std::array<std::string_view, 2> side_names(size_t axis, size_t spatial_axes);

/// A labelled piece of an explanation; each line is a sentence or more, or a formula.
struct Fact {
  std::string label;
  std::vector<std::string> lines;
  bool warning = false;
};

enum class Style : uint8_t { plain, bold, faint, marked, warning };

/// `text` with the ANSI codes of `style`, if `colour`.
std::string styled(std::string_view text, Style style, bool colour);

/// Labels on the left, and lines broken at spaces to fit a terminal.
std::string format_facts(const std::vector<Fact>& facts, bool colour);

/// The width that text is laid out for.
constexpr size_t kTextColumns = 100;

}  // namespace transom::explaining
