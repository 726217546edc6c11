#include "explain/grid.hpp"

#include <fmt/format.h>

#include <span>

namespace transom::explaining {
namespace {

/// One plane of one map.
struct Panel {
  std::string title;
  size_t map = 0;
  int64_t plane = 0;
};

std::string without_trailing_space(std::string line) {
  line.erase(line.find_last_not_of(' ') + 1);
  return line + "\n";
}

class Drawing {
 public:
  Drawing(const Grid& grid, bool colour)
      : grid_(grid), colour_(colour), width_(std::to_string(grid.numbered[2] - 1).size()) {
    Box all;
    for (size_t axis = 0; axis < all.size(); ++axis)
      all[axis] = {grid.first[axis], grid.end[axis] - grid.first[axis]};
    for (size_t map = 0; map < grid.names.size(); ++map)
      for_each_point(all, [&](const Point& point) {
        width_ = std::max(width_, grid.cell(map, point).text.size());
      });
    cells_width_ = (width_ + 2) * all[2].count;
  }

  std::string signals() const {
    size_t margin = 0;
    for (const std::string& name : grid_.names) margin = std::max(margin, name.size());
    std::string text =
        without_trailing_space(fmt::format(" {:{}} |{}", "", margin, column_numbers()));
    text += fmt::format(" {:-<{}}|{:-<{}}\n", "", margin + 1, "", cells_width_);
    for (size_t map = 0; map < grid_.names.size(); ++map)
      text += without_trailing_space(
          fmt::format(" {:{}} |{}", grid_.names[map], margin, row_of({"", map}, 0)));
    return text;
  }

  std::string images() const {
    std::vector<Panel> panels;
    panels.reserve(grid_.names.size());
    for (const std::string& name : grid_.names) panels.push_back({name, panels.size()});
    return wrapped(panels);
  }

  std::string volumes() const {
    std::string text;
    for (size_t map = 0; map < grid_.names.size(); ++map) {
      std::vector<Panel> panels;
      for (int64_t plane = grid_.first[0]; plane < grid_.end[0]; ++plane) {
        const std::string number = index_text(0, plane);
        panels.push_back({!number.empty() ? "plane " + number
                          : plane < 0     ? "in front"
                                          : "behind",
                          map, plane});
      }
      text += fmt::format(" {}:\n{}", grid_.names[map], wrapped(panels));
    }
    return text;
  }

 private:
  static constexpr size_t kMargin = 4;

  std::string index_text(size_t axis, int64_t index) const {
    return index >= 0 && index < grid_.numbered[axis] ? std::to_string(index) : "";
  }

  /// Marks survive without colour: [in the window] and (never read).
  std::string bracketed(const Cell& cell) const {
    const char* pair = cell.style == Style::marked  ? "[]"
                       : cell.style == Style::faint ? "()"
                                                    : "  ";
    return std::string(width_ - cell.text.size(), ' ') +
           styled(pair[0] + cell.text + pair[1], cell.style, colour_);
  }

  std::string column_numbers() const {
    std::string text;
    for (int64_t column = grid_.first[2]; column < grid_.end[2]; ++column)
      text += bracketed({index_text(2, column)});
    return text;
  }

  std::string row_of(const Panel& panel, int64_t row) const {
    std::string text;
    for (int64_t column = grid_.first[2]; column < grid_.end[2]; ++column)
      text += bracketed(grid_.cell(panel.map, {panel.plane, row, column}));
    return text;
  }

  std::string wrapped(std::span<const Panel> panels) const {
    size_t width = cells_width_;
    for (const Panel& panel : panels) width = std::max(width, panel.title.size() + 2);
    const size_t fitting = std::max<size_t>((kTextColumns - kMargin) / (width + 1), 1);
    std::string text;
    for (size_t first = 0; first < panels.size(); first += fitting)
      text += side_by_side(panels.subspan(first, std::min(fitting, panels.size() - first)), width);
    return text;
  }

  std::string side_by_side(std::span<const Panel> panels, size_t width) const {
    std::string text;
    const auto line = [&](std::string all, const std::function<std::string(const Panel&)>& part) {
      for (const Panel& panel : panels) all += "|" + part(panel);
      text += without_trailing_space(all);
    };
    const std::string blank(kMargin, ' ');
    const std::string filling(width - cells_width_, ' ');
    line(blank, [&](const Panel& panel) { return fmt::format(" {:<{}}", panel.title, width - 1); });
    line(blank, [&](const Panel&) { return column_numbers() + filling; });
    line(" ---", [&](const Panel&) { return std::string(width, '-'); });
    for (int64_t row = grid_.first[1]; row < grid_.end[1]; ++row)
      line(fmt::format("{:>3} ", index_text(1, row)),
           [&](const Panel& panel) { return row_of(panel, row) + filling; });
    return text;
  }

  const Grid& grid_;
  bool colour_;
  /// Of a cell's text, and of a row of cells.
  size_t width_;
  size_t cells_width_ = 0;
};

}  // namespace

std::string draw(const Grid& grid, bool colour) {
  const Drawing drawing(grid, colour);
  return grid.spatial_axes == 1   ? drawing.signals()
         : grid.spatial_axes == 2 ? drawing.images()
                                  : drawing.volumes();
}

}  // namespace transom::explaining
