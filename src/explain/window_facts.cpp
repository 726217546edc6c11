#include <fmt/format.h>

#include <cctype>
#include <map>

#include "explain/study.hpp"
#include "geometry/layout.hpp"
#include "geometry/windows.hpp"

// Why the output has its size, and what happens at the edges.

namespace transom::explaining {
namespace {

/// `formula` with the numbers of an axis in place of its words.
std::string filled_in(std::string_view formula, const WindowAxis& axis) {
  const Axis& geometry = axis.geometry;
  const int64_t extra = geometry.input - (transposed_sizes(geometry).largest - geometry.stride + 1);
  const std::map<std::string_view, int64_t> numbers{
      {"input", axis.inputs()},        {"output", axis.outputs()},
      {"kernel", geometry.kernel},     {"stride", geometry.stride},
      {"dilation", geometry.dilation}, {"padding", geometry.pad_before},
      {"before", geometry.pad_before}, {"after", geometry.pad_after},
      {"output_padding", extra}};
  std::string text;
  while (!formula.empty()) {
    const size_t length = std::max<size_t>(formula.find_first_of(" (),*"), 1);
    const std::string_view word =
        std::isalpha(formula[0]) ? formula.substr(0, length) : formula.substr(0, 1);
    text += numbers.contains(word) ? std::to_string(numbers.at(word)) : std::string(word);
    formula.remove_prefix(word.size());
  }
  return text;
}

std::string range_text(SizeRange range) {
  return range.smallest == range.largest ? std::to_string(range.smallest)
                                         : fmt::format("{}-{}", range.smallest, range.largest);
}

class WindowFacts {
 public:
  explicit WindowFacts(const CallStudy& study)
      : study_(study),
        layer_(study.layer()),
        axes_(*study.axes),
        is_torch_(study.call.dialect() == Dialect::torch),
        dilated_(is_dilated(axes_)) {}

  std::vector<Fact> collect() {
    const auto* pooling = layer_.as<Pooling>();
    if (pooling && pooling->geometry.channel_window * pooling->geometry.batch_window > 1) {
      add_runs(pooling->geometry);
    } else if (axes_[0].adaptive) {
      add_adaptive();
    } else if (axes_[0].backward) {
      add_backward();
    } else {
      add_sizes(forward_formula());
      add_padding();
      add_untouched("unread", all_are_read(), "No window reads {}.");
      add_edges();
    }
    return std::move(facts_);
  }

 private:
  std::string axis_name(size_t i) const {
    return transom::axis_name(static_cast<int>(i), study_.spatial_axes());
  }
  std::string_view cell_name(size_t i) const { return explaining::cell_name(i, axes_.size()); }

  template <class Test>
  bool holds_for_all(const Test& test) const {
    return std::all_of(axes_.begin(), axes_.end(), test);
  }

  bool is_padded() const {
    return !holds_for_all([](const WindowAxis& axis) {
      return axis.geometry.pad_before + axis.geometry.pad_after == 0;
    });
  }

  /// Such as "rows and columns", for the first `count` axes.
  std::string cell_names(size_t count, std::string_view ending) const {
    std::vector<std::string> names(count);
    for (size_t i = 0; i < count; ++i) names[i] = fmt::format("{}{}", cell_name(i), ending);
    return in_words(names);
  }

  std::string all_are_read() const {
    return fmt::format("Every {} is read.", cell_names(axes_.size(), ""));
  }

  std::string extent() const { return dilated_ ? "dilation*(kernel - 1) + 1" : "kernel"; }

  /// As the framework's documentation writes it, in terms of the forward operator's `size`.
  std::string forward_formula(std::string_view size = "input") const {
    if (layer_.size_rule == SizeRule::same) return fmt::format("ceil({} / stride)", size);
    if (is_torch_) {
      return fmt::format("{}((input + 2*padding - {}) / stride + 1)",
                         layer_.size_rule == SizeRule::ceil ? "ceil" : "floor",
                         dilated_ ? "dilation*(kernel - 1) - 1" : "kernel");
    }
    return fmt::format("ceil(({}{} - {}) / stride)", size, is_padded() ? " + before + after" : "",
                       dilated_ ? "dilation*(kernel - 1)" : "kernel + 1");
  }

  void add_sizes(const std::string& formula) {
    facts_.push_back({"size", {formula}});
    for (size_t i = 0; i < axes_.size(); ++i) {
      const Axis& axis = axes_[i].geometry;
      std::string result = std::to_string(axes_[i].outputs());
      const int64_t slack = axis.input + axis.pad_before + axis.pad_after - axis.extent();
      const int64_t covered = transposed_sizes(axis).largest - axis.stride + 1;
      if (layer_.size_rule == SizeRule::ceil && ceil_div(slack, axis.stride) == axis.output) {
        result = fmt::format("{}, less one window that would start beyond the input: {}",
                             axis.output + 1, axis.output);
      } else if (layer_.as<layers::Unpooling>() && covered != axis.input) {
        result = fmt::format("{}, which output_size makes {}", covered, axis.input);
      }
      facts_.push_back({axis_name(i), {filled_in(formula, axes_[i]) + " = " + result}});
    }
  }

  std::string sides() const {
    std::vector<std::string> pairs;
    for (size_t i = 0; i < axes_.size(); ++i) {
      const auto [before, after] = side_names(i, axes_.size());
      pairs.push_back(fmt::format("{} {}, {} {}", before, axes_[i].geometry.pad_before, after,
                                  axes_[i].geometry.pad_after));
    }
    return strings::join(pairs, ", ");
  }

  void add_padding() {
    Fact fact{"padding", {sides()}};
    const auto* pooling = layer_.as<Pooling>();
    constexpr const char* kModes[] = {"zeros", "the input reflected", "the edge repeated",
                                      "the input wrapped around"};
    if (is_padded() && !pooling) {
      fact.lines[0] += fmt::format(", filled with {}", kModes[static_cast<int>(axes_[0].pad_mode)]);
    } else if (is_padded() && pooling->kind == Pooling::Kind::max) {
      fact.lines[0] += ", which never wins a maximum";
    }
    const Axis& only = axes_[0].geometry;
    if (axes_.size() == 1 && !pooling && only.extent() > 1 &&
        only.pad_before == only.extent() - 1 && only.pad_after == 0 &&
        layer_.size_rule != SizeRule::same)
      fact.lines.emplace_back("It is causal: no output reads an input that comes later.");
    if (layer_.size_rule == SizeRule::same) {
      const std::string total = fmt::format("max((output - 1)*stride + {} - input, 0)", extent());
      fact.lines.push_back(total + " in all; an odd cell goes last");
      for (size_t i = 0; i < axes_.size(); ++i) {
        fact.lines.push_back(fmt::format(
            "{} = {}", filled_in(total, axes_[i]),
            counted(axes_[i].geometry.pad_before + axes_[i].geometry.pad_after, cell_name(i))));
      }
    }
    facts_.push_back(fact);
  }

  /// Such as "rows 2, 5 and 7-9".
  static std::string cells_text(std::string_view noun, const std::vector<SizeRange>& ranges) {
    constexpr size_t kListed = 8;
    std::vector<std::string> items;
    int64_t unlisted = 0;
    for (const SizeRange& range : ranges) {
      if (items.size() == kListed) {
        unlisted += range.largest - range.smallest + 1;
      } else {
        items.push_back(range_text(range));
      }
    }
    if (unlisted > 0) items.push_back(with_commas(unlisted) + " more");
    const bool one = ranges.size() == 1 && ranges[0].smallest == ranges[0].largest;
    return fmt::format("{}{} {}", noun, one ? "" : "s", in_words(items));
  }

  void add_untouched(const char* label, const std::string& none, const char* some) {
    std::vector<std::string> parts;
    for (size_t i = 0; i < axes_.size(); ++i) {
      if (!study_.surveys[i]) return facts_.push_back({label, {"The axes are too long to check."}});
      const std::vector<SizeRange>& ranges = study_.surveys[i]->untouched;
      if (!ranges.empty()) parts.push_back(cells_text(cell_name(i), ranges));
    }
    facts_.push_back(
        {label,
         {parts.empty() ? none : fmt::format(fmt::runtime(some), strings::join(parts, ", or "))}});
  }

  /// Such as "starts at column 6 and needs 2 columns, but only 1 is left".
  std::string shortage(size_t i, int64_t window) const {
    const Axis& axis = axes_[i].geometry;
    const int64_t start = axis.position(window, 0);
    const int64_t left = axis.input - start;
    if (start < 0 || left < 1) return fmt::format("reaches beyond the last {}", cell_name(i));
    return fmt::format("starts at {} {} and needs {}, but only {} {} left", cell_name(i), start,
                       counted(axis.extent(), cell_name(i)), left, left == 1 ? "is" : "are");
  }

  /// Why the last window is kept though it is partial, or why there is no further one.
  std::string edge_text(size_t i) const {
    const Axis& axis = axes_[i].geometry;
    const std::string_view cell = cell_name(i);
    const bool lower_case = study_.call.dialect() != Dialect::tf;
    const char* same = lower_case ? "padding='same'" : "padding='SAME'";
    const auto giving = [&](int64_t size) {
      return size < 1 ? std::string("no window would fit")
                      : fmt::format("the {} would be {}", axis_name(i), size);
    };
    const int64_t end = axis.position(axis.output - 1, axis.kernel - 1) + 1;
    if (end > axis.input) {
      const std::string window = fmt::format("The window of output {} {} {}.", cell,
                                             axis.output - 1, shortage(i, axis.output - 1));
      if (axes_[i].overhang() > 0) {
        return fmt::format(
            "{} ceil_mode=True keeps it and uses the cells that exist; without it, {}.", window,
            giving(output_size(axis)));
      }
      Axis bare = axis;
      bare.pad_before = bare.pad_after = 0;
      return layer_.size_rule != SizeRule::same
                 ? window + " Padding fills the rest."
                 : fmt::format("{} {} pads the rest; with {}, {}.", window, same,
                               lower_case ? "'valid'" : "'VALID'", giving(output_size(bare)));
    }
    if (end == axis.input || axis.position(axis.output, 0) >= axis.input) return "";
    const std::string remedy =
        !is_torch_ ? fmt::format("With {}, {}.", same, giving(with_same_padding(axis).output))
        : layer_.as<Pooling>() ? fmt::format("With ceil_mode=True, {}.", giving(axis.output + 1))
                               : "More padding would keep it.";
    return fmt::format("There is no output {} {}: its window {}, so it is dropped. {}", cell,
                       axis.output, shortage(i, axis.output), remedy);
  }

  void add_edges() {
    if (study_.is_surveyed()) {
      Count all = 1;
      Count whole = 1;
      for (size_t i = 0; i < axes_.size(); ++i) {
        all *= axes_[i].outputs();
        whole *= axes_[i].outputs() - study_.surveys[i]->partial_windows;
      }
      const Count partial = all - whole;
      facts_.push_back({"partial",
                        {partial == 0 ? "Every window lies inside the input."
                                      : fmt::format("{} of {} {} outside the input.",
                                                    with_commas(partial), counted(all, "window"),
                                                    partial == 1 ? "reaches" : "reach")}});
    }
    const size_t last = axes_.size() - 1;
    const bool alike = last > 0 && holds_for_all([&](const WindowAxis& axis) {
                         return axis.geometry == axes_[0].geometry;
                       });
    const std::string others =
        alike ? fmt::format(" The same holds for {}.", cell_names(last, "s")) : "";
    Fact edges{"edges"};
    for (size_t i = alike ? last : 0; i <= last; ++i) {
      if (const std::string text = edge_text(i); !text.empty())
        edges.lines.push_back(text + others);
    }
    if (!edges.lines.empty()) facts_.push_back(edges);
  }

  void add_runs(const PoolGeometry& geometry) {
    const bool channels = geometry.channel_window > 1;
    const int64_t count = channels ? geometry.channels : geometry.batch;
    const int64_t run = geometry.channel_window * geometry.batch_window;
    facts_.push_back({channels ? "channels" : "images",
                      {fmt::format("input / ksize = {} / {} = {}; the {}", count, run, count / run,
                                   axes_.size() == 1 ? "length stays" : "height and width stay")}});
    facts_.push_back({"padding", {sides()}});
  }

  void add_adaptive() {
    constexpr int64_t kListed = 8;
    facts_.push_back({"size",
                      {"as given; window i runs from floor(i * input / output) up to "
                       "ceil((i + 1) * input / output)"}});
    for (size_t i = 0; i < axes_.size(); ++i) {
      const WindowAxis& axis = axes_[i];
      std::vector<std::string> windows;
      for (int64_t index = 0; index < std::min(axis.outputs(), kListed); ++index) {
        const Window window = pool_window(axis.geometry, /*adaptive=*/true, index);
        windows.push_back(range_text({window.first, window.first + window.count - 1}));
      }
      if (axis.outputs() > kListed) windows.emplace_back("so on");
      facts_.push_back({axis_name(i),
                        {fmt::format("{} to {}: {}s {}", axis.inputs(), axis.outputs(),
                                     cell_name(i), in_words(windows))}});
    }
    add_padding();
    add_untouched("unread", all_are_read(), "");
  }

  void add_backward() {
    const bool unpools = layer_.as<layers::Unpooling>() != nullptr;
    const bool is_keras = study_.call.dialect() == Dialect::keras;
    const auto multiplies = [](const WindowAxis& axis) {
      return axis.outputs() == axis.inputs() * axis.geometry.stride;
    };
    if (unpools) {
      add_sizes("(input - 1)*stride - 2*padding + kernel");
    } else if (is_torch_) {
      add_sizes(fmt::format("(input - 1)*stride - 2*padding + {} + output_padding", extent()));
    } else if (is_keras && layer_.size_rule != SizeRule::same) {
      add_sizes(fmt::format("(input - 1)*stride + {} + output_padding", extent()));
    } else if (is_keras && holds_for_all(multiplies)) {
      add_sizes("input*stride");
    } else {
      add_given_sizes();
    }
    facts_.push_back({"padding", {sides() + ", which is cut off the output"}});
    add_possible_sizes(unpools                 ? "output_size"
                       : is_torch_ || is_keras ? "output_padding"
                                               : "output_shape");
    add_untouched(
        "unreached", "Some input reaches every output.",
        unpools ? "No window holds {}." : "No input reaches {}: they hold only the bias.");
    if (!unpools) add_overlap();
  }

  void add_given_sizes() {
    const std::string formula = forward_formula("output");
    facts_.push_back(
        {"size", {"as given, if the convolution maps it back: " + formula + " = input"}});
    for (size_t i = 0; i < axes_.size(); ++i) {
      facts_.push_back({axis_name(i),
                        {fmt::format("{}, as {} = {}", axes_[i].outputs(),
                                     filled_in(formula, axes_[i]), axes_[i].inputs())}});
    }
  }

  void add_possible_sizes(std::string_view argument) {
    std::vector<std::string> ranges;
    bool has_choice = false;
    for (size_t i = 0; i < axes_.size(); ++i) {
      const SizeRange sizes = possible_sizes(layer_, axes_[i].geometry);
      ranges.push_back(fmt::format("{} {}", axis_name(i), to_string(sizes)));
      has_choice |= sizes.largest > sizes.smallest;
    }
    Fact fact{"possible", {strings::join(ranges, "; ")}};
    if (has_choice) {
      fact.lines.push_back(fmt::format(
          "A stride maps several sizes to one, so going back has several answers; {} chooses.",
          argument));
    }
    facts_.push_back(fact);
  }

  void add_overlap() {
    constexpr std::array kCells{"cells", "pixels", "voxels"};
    const char* cells = kCells.at(axes_.size() - 1);
    if (!study_.is_uneven()) {
      return facts_.push_back(
          {"overlap",
           {fmt::format("Even: away from the edges, every output sums as many {}.", cells)}});
    }
    Count fewest = 1;
    Count most = 1;
    for (const WindowAxis& axis : axes_) {
      fewest *= overlap(axis.geometry).smallest;
      most *= overlap(axis.geometry).largest;
    }
    facts_.push_back(
        {"warning",
         {fmt::format("The overlap is uneven: neighbouring outputs sum from {} to {} input {}, "
                      "which {}. Use a kernel size that the stride divides{}, or "
                      "upsample and then convolve.",
                      with_commas(fewest), with_commas(most), cells,
                      axes_.size() == 1 ? "adds a ripple" : "draws a checkerboard",
                      dilated_ ? " and a dilation that shares no factor with it" : "")},
         /*warning=*/true});
  }

  const CallStudy& study_;
  const Layer& layer_;
  const WindowAxes& axes_;
  bool is_torch_;
  bool dilated_;
  std::vector<Fact> facts_;
};

}  // namespace

std::vector<Fact> window_facts(const CallStudy& study) {
  return WindowFacts(study).collect();
}

}  // namespace transom::explaining
