#include "explain/page/explorer.hpp"

#include <map>

#include "explain/arithmetic.hpp"
#include "explain/json.hpp"
#include "explain/page/html.hpp"
#include "geometry/windows.hpp"

namespace transom::explaining {
namespace {

// These are by the number of spatial axes. Cells a side that a page can show legibly: a padded
// MNIST digit fits whole, and the planes of a volume stand side by side.
constexpr std::array<int64_t, kMaxSpatialAxes> kLargestSides{32, 32, 8};
// Of a larger input, only a part is shown, and fewer cells make it easier to read.
constexpr std::array<int64_t, kMaxSpatialAxes> kOutputsOfAPart{12, 5, 2};
// Each output's arithmetic is in the page. These bound it to a few MB and a fraction of a second.
constexpr int64_t kMostOutputCells = 8192;
constexpr int64_t kMostProducts = 1 << 19;
constexpr int64_t kMostChannels = 32;
// The cells of all the input channels that are on show at once.
constexpr int64_t kMostInputCells = 8192;

/// The part of an axis that a page shows. Its outputs include those that are cropped away.
struct Part {
  int64_t first_cell = 0;
  int64_t end_cell = 0;
  int64_t first_output = 0;
  int64_t end_output = 0;

  int64_t cells() const { return end_cell - first_cell; }
  int64_t outputs() const { return end_output - first_output; }
};

using Parts = std::array<Part, kMaxSpatialAxes>;

Point cells_of(const Parts& parts) {
  return {parts[0].cells(), parts[1].cells(), parts[2].cells()};
}

Point outputs_of(const Parts& parts) {
  return {parts[0].outputs(), parts[1].outputs(), parts[2].outputs()};
}

Count product(const Point& sizes) {
  return Count(sizes[0]) * sizes[1] * sizes[2];
}

/// With each part's `first` added, or with a `sign` of -1 taken away.
Point shifted(Point point, const Parts& parts, int64_t Part::*first, int sign = 1) {
  for (size_t i = 0; i < point.size(); ++i) point[i] += sign * (parts[i].*first);
  return point;
}

Part whole_of(const Sample& sample, size_t index) {
  const WindowAxis& axis = (*sample.axes)[index];
  const auto [before, after] = sample.cropped(index);
  return {axis.first_cell(), axis.end_cell(), -before, axis.outputs() + after};
}

/// A few outputs from the start, or else around the marked one, with the cells that they read.
Part part_of(const WindowAxis& axis, const Part& whole, int64_t marked, int spatial_axes) {
  const int64_t outputs = kOutputsOfAPart.at(spatial_axes - 1);
  const int64_t count = outputs - whole.first_output;
  const bool from_start = marked < outputs;
  const int64_t first = from_start ? whole.first_output : marked - outputs / 2;
  Part part{whole.first_cell, whole.first_cell + 1, first, first};
  bool has_start = from_start;
  for (; part.end_output < std::min(whole.end_output, first + count); ++part.end_output) {
    const std::vector<Tap> taps = axis.taps(part.end_output);
    if (taps.empty()) continue;
    // With a dilation, a transposed convolution's next output may read an earlier cell.
    const int64_t first_cell =
        has_start ? std::min(part.first_cell, taps[0].position) : taps[0].position;
    const int64_t end_cell = std::max(part.end_cell, taps.back().position + 1);
    if (end_cell - first_cell > kLargestSides.at(spatial_axes - 1)) break;
    part.first_cell = first_cell;
    part.end_cell = end_cell;
    has_start = true;
  }
  return part;
}

std::string axis_json(const WindowAxis& axis, const std::optional<Survey>& survey,
                      const Part& part) {
  std::vector<std::string> kinds;
  std::vector<int64_t> sources;
  for (int64_t cell = part.first_cell; cell < part.end_cell; ++cell) {
    const bool is_unread = !axis.backward && survey && survey->is_untouched(cell);
    kinds.push_back(json_string(cell >= axis.end_cell() - axis.overhang() ? "overhang"
                                : cell < 0 || cell >= axis.inputs()       ? "padding"
                                : is_unread                               ? "unread"
                                                                          : "input"));
    sources.push_back(axis.source(cell));
  }
  std::vector<std::string> windows;
  for (int64_t output = part.first_output; output < part.end_output; ++output) {
    std::vector<std::string> taps;
    for (const Tap& tap : axis.taps(output))
      taps.push_back(json_list(std::array{tap.position - part.first_cell, tap.index}));
    windows.push_back(json_list(taps));
  }
  return json_object({{"kinds", json_list(kinds)},
                      {"sources", json_list(sources)},
                      {"first", std::to_string(part.first_cell)},
                      {"firstOutput", std::to_string(part.first_output)},
                      {"outputs", std::to_string(axis.outputs())},
                      {"windows", json_list(windows)}});
}

/// A list of planes, each a list of rows.
std::string table_json(const Point& sizes, const std::function<std::string(const Point&)>& cell) {
  std::vector<std::string> planes(sizes[kDepth]);
  std::vector<std::string> rows(sizes[kHeight]);
  std::vector<std::string> line(sizes[kWidth]);
  for (int64_t plane = 0; plane < sizes[kDepth]; ++plane) {
    for (int64_t row = 0; row < sizes[kHeight]; ++row) {
      for (int64_t column = 0; column < sizes[kWidth]; ++column)
        line[column] = cell({plane, row, column});
      rows[row] = json_list(line);
    }
    planes[plane] = json_list(rows);
  }
  return json_list(planes);
}

std::string number_json(double value) {
  return '"' + number(value) + '"';
}

class Explorer {
 public:
  Explorer(const Sample& sample, const Parts& parts) : sample_(sample), parts_(parts) {}

  std::string channel_json(int64_t channel) {
    std::vector<std::string> maps;
    for (int64_t index = 0; index < std::min(sample_.map_count(), kMostSubtotals); ++index)
      maps.push_back(map_json(channel, index));
    return json_object(
        {{"number", std::to_string(channel)},
         {"values",
          outputs_json(channel, [](const Arithmetic& a) { return number_json(a.value()); })},
         {"arithmetic",
          outputs_json(channel, [](const Arithmetic& a) { return json_string(a.text()); })},
         {"winners",
          sample_.takes_maxima()
              ? outputs_json(channel, [&](const Arithmetic& a) { return winner_json(a); })
              : ""},
         {"inputMaps", json_list(maps)}});
  }

  /// The maps that the channels so far read, by name.
  std::string inputs_json() const { return json_object({inputs_.begin(), inputs_.end()}); }

 private:
  std::string outputs_json(int64_t channel,
                           const std::function<std::string(const Arithmetic&)>& cell) const {
    return table_json(outputs_of(parts_), [&](const Point& point) {
      return cell({sample_, shifted(point, parts_, &Part::first_output), channel});
    });
  }

  std::string winner_json(const Arithmetic& output) const {
    const std::optional<Term> winner = output.winner();
    if (!winner) return "null";
    return fmt::format("[{},{}]", winner->map,
                       json_list(shifted(winner->position, parts_, &Part::first_cell, -1)));
  }

  std::string map_json(int64_t channel, int64_t index) {
    const InputMap map = sample_.map(channel, index);
    const std::string name = sample_.map_name(map);
    const bool has_weights = sample_.weights.defined();
    if (!inputs_.contains(name)) {
      inputs_[name] = table_json(cells_of(parts_), [&](const Point& point) {
        const std::optional<double> value =
            sample_.value(map, shifted(point, parts_, &Part::first_cell));
        return value || has_weights ? number_json(value.value_or(0)) : json_string("");
      });
    }
    const auto weight = [&](const Point& tap) {
      return number_json(sample_.weight(channel, index, tap));
    };
    const auto subtotal = [&](const Arithmetic& a) { return number_json(a.subtotal(index)); };
    const Shape& shape = sample_.weights.shape();
    return json_object(
        {{"name", json_string(name)},
         {"weights", has_weights ? table_json({shape[2], shape[3], shape[4]}, weight) : ""},
         {"subtotals", sample_.has_subtotals() ? outputs_json(channel, subtotal) : ""}});
  }

  const Sample& sample_;
  Parts parts_;
  std::map<std::string, std::string> inputs_;
};

}  // namespace

std::string explorer_json(const CallStudy& study, const Sample& sample) {
  const WindowAxes& axes = *sample.axes;
  const int64_t largest_side = kLargestSides.at(sample.spatial_axes - 1);
  const OutputCell at = study.options.at.value_or(OutputCell{});
  const int64_t maps = std::clamp<int64_t>(sample.map_count(), 1, kMostSubtotals);
  int64_t products = maps;
  Parts parts;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (std::max(axes[i].span(), axes[i].geometry.kernel) > largest_side) return "";
    products *= axes[i].span();
    parts[i] = whole_of(sample, i);
  }
  const bool is_costly = product(outputs_of(parts)) * products > kMostProducts ||
                         product(cells_of(parts)) * maps > kMostInputCells;
  bool is_part = false;
  std::vector<std::string> axes_json;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (is_costly || std::max(parts[i].cells(), parts[i].outputs()) > largest_side) {
      parts[i] = part_of(axes[i], parts[i], point_of(at)[i], sample.spatial_axes);
      is_part = true;
    }
    axes_json.push_back(axis_json(axes[i], sample.surveys[i], parts[i]));
  }
  const auto cells = static_cast<int64_t>(product(outputs_of(parts)));
  if (cells == 0) return "";

  const int64_t count = std::min({sample.output.shape()[4], kMostChannels, kMostOutputCells / cells,
                                  std::max<int64_t>(kMostProducts / (cells * products), 1)});
  const int64_t marked = at.channel.value_or(0);
  const int64_t first = std::max<int64_t>(marked - count + 1, 0);
  Explorer explorer(sample, parts);
  std::vector<std::string> channels;
  channels.reserve(count);
  for (int64_t i = 0; i < count; ++i) channels.push_back(explorer.channel_json(first + i));
  return json_object({{"spatialAxes", std::to_string(sample.spatial_axes)},
                      {"axes", json_list(axes_json)},
                      {"isPart", is_part ? "true" : ""},
                      {"start", json_list(shifted(point_of(at), parts, &Part::first_output, -1))},
                      {"startChannel", std::to_string(marked - first)},
                      {"mapCount", std::to_string(sample.map_count())},
                      {"channels", json_list(channels)},
                      {"inputs", explorer.inputs_json()}});
}

}  // namespace transom::explaining
