#include <fmt/format.h>

#include <algorithm>

#include "explain/arithmetic.hpp"
#include "explain/grid.hpp"
#include "transom/tensor_text.hpp"

// The padded input, the filter and the result, drawn for a terminal.

namespace transom::explaining {
namespace {

// A grid of this many three-digit numbers a side just fits the width of the text.
constexpr int64_t kLargestSide = 18;
// More channels than this scroll the facts off the screen.
constexpr int64_t kMostChannels = 6;

// The same for volumes, where each channel takes a line of planes, or several.
constexpr int64_t kLargestSideOfAVolume = 8;
constexpr int64_t kMostChannelsOfAVolume = 2;

bool is_small(const WindowAxes& axes) {
  const int64_t largest = axes.size() == 3 ? kLargestSideOfAVolume : kLargestSide;
  return std::all_of(axes.begin(), axes.end(), [&](const WindowAxis& axis) {
    return std::max({axis.end_cell() - axis.first_cell(), axis.outputs(), axis.geometry.kernel}) <=
           largest;
  });
}

/// A number from each axis.
template <class Number>
Point along_axes(const Number& number) {
  return {number(kDepth), number(kHeight), number(kWidth)};
}

template <class Test>
bool along_any(const Test& test) {
  return test(kDepth) || test(kHeight) || test(kWidth);
}

class Grids {
 public:
  Grids(const CallStudy& study, const Sample& sample, bool colour)
      : study_(study),
        sample_(sample),
        axes_(*sample.axes),
        colour_(colour),
        most_channels_(sample.spatial_axes == 3 ? kMostChannelsOfAVolume : kMostChannels) {
    const std::optional<OutputCell>& cell = study.options.at;
    const int64_t first = cell ? cell->channel.value_or(0) : 0;
    const int64_t count = cell && cell->channel ? 1 : std::min(output_channels(), most_channels_);
    for (int64_t i = 0; i < count; ++i) channels_.push_back(first + i);
    if (!cell) return;
    at_ = point_of(*cell);
    for (size_t axis = 0; axis < taps_.size(); ++axis) taps_[axis] = axes_[axis].taps((*at_)[axis]);
  }

  std::string text() const {
    std::string all;
    if (is_small({axes_.end() - sample_.spatial_axes, axes_.end()})) {
      all = input();
      if (sample_.weights.defined()) all += filter();
      if (axes_[0].backward && sample_.indices.defined())
        all += result("Indices", sample_.indices, false);
      all += uncropped() + result("Result", sample_.output, true);
      if (!axes_[0].backward && sample_.indices.defined())
        all += result("Indices", sample_.indices, true);
    }
    return at_ ? all + sums() : all;
  }

 private:
  int64_t output_channels() const { return sample_.output.shape()[4]; }

  std::string heading(const std::string& title, size_t shown, int64_t all,
                      const std::vector<std::string>& legend = {}) const {
    std::string line = "\n" + styled(title, Style::bold, colour_);
    if (static_cast<int64_t>(shown) < all) line += fmt::format(", {} of {} channels", shown, all);
    for (const std::string& entry : legend) line += "    " + entry;
    return line + "\n";
  }

  bool is_read(const Point& point, int64_t Tap::*field) const {
    return !along_any([&](size_t axis) {
      return std::none_of(taps_[axis].begin(), taps_[axis].end(),
                          [&](const Tap& tap) { return tap.*field == point[axis]; });
    });
  }

  Cell input_cell(InputMap map, const Point& point) const {
    const std::optional<double> value = sample_.value(map, point);
    const auto overhangs = [&](size_t i) {
      return point[i] >= axes_[i].end_cell() - axes_[i].overhang();
    };
    const auto is_unread = [&](size_t i) {
      return !axes_[i].backward && sample_.surveys[i] && sample_.surveys[i]->is_untouched(point[i]);
    };
    Cell cell{value ? number(*value) : along_any(overhangs) ? "~" : "."};
    if (value && along_any(is_unread)) cell.style = Style::faint;
    if (is_read(point, &Tap::position)) cell.style = Style::marked;
    return cell;
  }

  std::vector<std::string> legend() const {
    std::vector<std::string> entries;
    if (along_any([&](size_t i) {
          return axes_[i].end_cell() - axes_[i].first_cell() - axes_[i].overhang() >
                 axes_[i].inputs();
        })) {
      entries.emplace_back(axes_[kWidth].pad_mode == PadMode::zeros ? ". padding"
                           : sample_.spatial_axes == 2 ? "padding has no row or column number"
                                                       : "padding has no number");
    }
    if (along_any([&](size_t i) { return axes_[i].overhang() > 0; }))
      entries.emplace_back("~ beyond the edge");
    if (!axes_[0].backward && along_any([&](size_t i) {
          return sample_.surveys[i] && !sample_.surveys[i]->untouched.empty();
        })) {
      entries.emplace_back("( ) never read");
    }
    if (at_) entries.push_back("[ ] read by output " + sample_.name_of(*at_));
    return entries;
  }

  /// Of these sizes, with every cell numbered.
  Grid grid_of(const Point& sizes) const {
    return {.spatial_axes = sample_.spatial_axes, .end = sizes, .numbered = sizes};
  }

  std::string input() const {
    // Every map that the shown channels read, once.
    std::vector<InputMap> maps;
    Grid grid = grid_of(along_axes([&](size_t i) { return axes_[i].inputs(); }));
    grid.first = along_axes([&](size_t i) { return axes_[i].first_cell(); });
    grid.end = along_axes([&](size_t i) { return axes_[i].end_cell(); });
    for (const int64_t channel : channels_) {
      for (int64_t i = 0; i < sample_.map_count() && std::ssize(maps) < most_channels_; ++i) {
        const std::string name = sample_.map_name(sample_.map(channel, i));
        if (std::find(grid.names.begin(), grid.names.end(), name) != grid.names.end()) continue;
        grid.names.push_back(name);
        maps.push_back(sample_.map(channel, i));
      }
    }
    grid.cell = [&](size_t map, const Point& point) { return input_cell(maps[map], point); };
    const bool several = study_.is_batch() && sample_.layer->input[0] > 1 && maps.back().image == 0;
    return heading(several ? fmt::format("Input, first {}", sample_name(sample_.spatial_axes))
                           : "Input",
                   maps.size(), sample_.input.shape()[4], legend()) +
           draw(grid, colour_);
  }

  std::string filter() const {
    const int64_t channel = channels_[0];
    Grid grid = grid_of(along_axes([&](size_t i) { return axes_[i].geometry.kernel; }));
    for (int64_t i = 0; i < std::min(sample_.map_count(), most_channels_); ++i) {
      grid.names.push_back("on " + sample_.map_name(sample_.map(channel, i)));
    }
    grid.cell = [&](size_t map, const Point& tap) {
      // Going forward, an output uses every weight.
      const bool used = axes_[0].backward && is_read(tap, &Tap::index);
      return Cell{number(sample_.weight(channel, static_cast<int64_t>(map), tap)),
                  used ? Style::marked : Style::plain};
    };
    return heading(fmt::format("Weights of output channel {}", channel), grid.names.size(),
                   sample_.map_count()) +
           draw(grid, colour_);
  }

  std::string result(const std::string& title, const Tensor& tensor, bool is_output) const {
    const Shape& shape = tensor.shape();
    Grid grid = grid_of({shape[1], shape[2], shape[3]});
    for (const int64_t channel : channels_)
      grid.names.push_back(fmt::format("channel {}", channel));
    grid.cell = [&](size_t map, const Point& point) {
      return Cell{number(element(tensor, point, channels_[map])),
                  is_output && at_ == point ? Style::marked : Style::plain};
    };
    return heading(title, channels_.size(), shape[4]) + draw(grid, colour_);
  }

  /// Empty unless the layer crops its output.
  std::string uncropped() const {
    Grid grid = grid_of(along_axes([&](size_t i) { return axes_[i].outputs(); }));
    grid.first = along_axes([&](size_t i) { return -sample_.cropped(i)[0]; });
    grid.end = along_axes([&](size_t i) { return axes_[i].outputs() + sample_.cropped(i)[1]; });
    if (grid.first == Point{} && grid.end == grid.numbered) return "";
    grid.names = {fmt::format("channel {}", channels_[0])};
    grid.cell = [&](size_t /*map*/, const Point& point) {
      const Arithmetic output(sample_, point, channels_[0]);
      return Cell{number(output.value()), output.is_cropped() ? Style::faint : Style::plain};
    };
    return heading("Before cropping", 1, output_channels(), {"( ) cropped"}) + draw(grid, colour_);
  }

  /// The products behind the subtotals are written out for the first channel that is shown.
  std::vector<std::string> arithmetic(int64_t channel) const {
    const Arithmetic output(sample_, *at_, channel);
    std::vector<std::string> lines;
    if (sample_.has_subtotals() && channel == channels_[0]) {
      for (int64_t i = 0; i < std::min(sample_.map_count(), kMostSubtotals); ++i) {
        lines.push_back(fmt::format("from input {}: {} = {}",
                                    sample_.map_name(sample_.map(channel, i)), output.products(i),
                                    number(output.subtotal(i))));
      }
    }
    lines.push_back((sample_.has_subtotals() ? "the input channels add up: " : "") + output.text());
    if (const std::optional<Term> winner = output.winner()) {
      lines.back() += ", from ";
      if (sample_.map_count() > 1)
        lines.back() += sample_.map_name(sample_.map(channel, winner->map)) + ", ";
      for (size_t axis = sample_.first_axis(); axis < kMaxSpatialAxes; ++axis) {
        lines.back() += fmt::format("{} {}{}", cell_name(axis, kMaxSpatialAxes),
                                    winner->position[axis], axis == kWidth ? "" : ", ");
      }
    }
    return lines;
  }

  std::string sums() const {
    const auto cells = [&](size_t axis, std::string_view noun) {
      const std::vector<Tap>& taps = taps_[axis];
      if (taps.size() < 2)
        return taps.empty() ? fmt::format("no {}", noun)
                            : fmt::format("{} {}", noun, taps[0].position);
      const int64_t step = taps[1].position - taps[0].position;
      return fmt::format("{}s {} to {}{}", noun, taps[0].position, taps.back().position,
                         step > 1 ? fmt::format(" in steps of {}", step) : "");
    };
    std::vector<Fact> lines;
    lines.reserve(channels_.size());
    for (const int64_t channel : channels_)
      lines.push_back({fmt::format("channel {}", channel), arithmetic(channel)});
    std::vector<std::string> read;
    for (size_t axis = sample_.first_axis(); axis < kMaxSpatialAxes; ++axis)
      read.push_back(cells(axis, cell_name(axis, kMaxSpatialAxes)));
    return fmt::format("\n{} reads {}\n{}",
                       styled("Output " + sample_.name_of(*at_), Style::bold, colour_),
                       in_words(read), format_facts(lines, colour_));
  }

  const CallStudy& study_;
  const Sample& sample_;
  const WindowAxes& axes_;
  bool colour_;
  int64_t most_channels_;
  std::optional<Point> at_;
  /// The output channels that are shown.
  std::vector<int64_t> channels_;
  /// Of the marked output; else empty.
  std::array<std::vector<Tap>, kMaxSpatialAxes> taps_;
};

}  // namespace

std::string grids_text(const CallStudy& study, bool colour) {
  const Layer& layer = study.layer();
  const auto few = [](const Shape& shape) {
    return shape.rank() <= 2 + kMaxSpatialAxes && shape.elements() <= kLargestSide * kLargestSide;
  };
  const bool small = study.axes ? is_small(*study.axes) : few(layer.input) && few(layer.output);
  if (!small && !study.options.at) return "";
  const std::optional<Sample> sample = run_sample(study);
  if (!sample)
    return study.options.at ? "\nThe layer is too large to run for its arithmetic.\n" : "";
  std::string text;
  if (sample->axes) {
    text = Grids(study, *sample, colour).text();
  } else {
    for (const Tensor* tensor : {&sample->input, &sample->output}) {
      text += fmt::format(
          "\n{}\n{}", styled(tensor == &sample->input ? "Input" : "Result", Style::bold, colour),
          format_tensor(*tensor, layer.layout));
      if (!text.ends_with('\n')) text += '\n';
    }
  }
  return sample->notes.empty() ? text : text + "\n" + strings::join(sample->notes, "\n") + "\n";
}

}  // namespace transom::explaining
