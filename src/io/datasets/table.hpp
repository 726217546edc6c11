#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace transom {

/// Rows of text cells, of any lengths. Rows without any text are left out.
using Table = std::vector<std::vector<std::string>>;

/// CSV and its kin, with commas, semicolons, tabs or spaces between the cells.
Table parse_delimited(std::string_view text);

/// A JSON object on each line. The first row has the keys of the first object.
Table parse_json_lines(std::string_view text);

}  // namespace transom
