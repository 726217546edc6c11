#pragma once

#include <functional>
#include <string>
#include <vector>

#include "explain/words.hpp"
#include "geometry/windows.hpp"

// Numbers in rows and columns, drawn for a terminal.

namespace transom::explaining {

struct Cell {
  std::string text;
  Style style = Style::plain;
};

/// The cells from `first` up to `end` of several maps.
struct Grid {
  int spatial_axes = 2;
  Point first{};
  Point end{};
  /// Planes, rows and columns from 0 up to these get their number.
  Point numbered{};
  std::vector<std::string> names;
  std::function<Cell(size_t map, const Point& point)> cell;
};

/// Signals stand below each other, a row each, and images side by side. A volume has its planes
/// side by side.
std::string draw(const Grid& grid, bool colour);

}  // namespace transom::explaining
