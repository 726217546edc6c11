#include "port/windows.hpp"

#include "graph/operators/resize.hpp"
#include "io/strings.hpp"
#include "runtime/fail.hpp"
#include "tensor/strides.hpp"
#include "transom/size_rules.hpp"

namespace transom::porting {
namespace {

using layers::Resize;

/// The padding under which whole windows alone match the rule at every input size, if there is one.
std::optional<std::array<int64_t, 2>> steady_padding(const Axis& axis, SizeRule rule) {
  const int64_t reach = axis.extent() - 1;
  if (rule == SizeRule::floor) return {{axis.pad_before, axis.pad_after}};
  // A last window needs one cell beyond the one before it, and must start inside the input.
  if (rule == SizeRule::ceil)
    return {{axis.pad_before, std::min(axis.pad_after + axis.stride - 1, reach)}};
  // SAME pads from extent - stride to extent - 1 cells in all, and puts half of them first.
  if (reach / 2 != std::max<int64_t>(axis.extent() - axis.stride, 0) / 2) return std::nullopt;
  return {{reach / 2, reach - reach / 2}};
}

Axis placed_by(Axis axis, SizeRule rule, int64_t padding) {
  if (rule == SizeRule::same) return with_same_padding(axis);
  axis.pad_before = axis.pad_after = padding;
  axis.output = output_size(axis, rule == SizeRule::ceil);
  return axis;
}

std::optional<Form> find_form(const Windows& windows, const std::vector<Form>& forms,
                              bool at_every_size) {
  const auto fits = [&](const Form& form, int i) {
    const Axis& axis = windows.axes[i];
    // Without oneDNN, TensorFlow moves SAME windows of a volume that leave two cells unread.
    if (form.rule == SizeRule::same && windows.axes.size() == 3 && axis.stride >= axis.extent() + 2)
      return false;
    const Axis placed = placed_by(axis, form.rule, form.padding[i]);
    // Two paddings that both vary are both SAME's.
    return placed.pad_before == axis.pad_before && placed.output == axis.output &&
           (!at_every_size ||
            steady_padding(placed, form.rule) == steady_padding(axis, windows.rule));
  };
  for (const Form& form : forms) {
    const Shape all = all_axes(windows.axes.size());
    if (std::all_of(all.begin(), all.end(),
                    [&](int64_t i) { return fits(form, static_cast<int>(i)); }))
      return form;
  }
  return std::nullopt;
}

bool same_taps(const TapTable& a, const TapTable& b) {
  // Positions are float32, and frameworks round them in their own ways.
  constexpr float kRounding = 2e-6F;
  return a.starts == b.starts &&
         std::equal(a.taps.begin(), a.taps.end(), b.taps.begin(), [&](auto left, auto right) {
           return left.source == right.source && std::abs(left.weight - right.weight) < kRounding;
         });
}

}  // namespace

std::optional<Form> Windows::steady_form(const std::vector<Form>& forms) const {
  return find_form(*this, forms, /*at_every_size=*/true);
}

std::optional<Form> Windows::choose_form(const std::vector<Form>& forms, Script& script) const {
  if (std::optional<Form> form = steady_form(forms)) return form;
  // A model that takes other sizes is worth a line more.
  if (script.source.grows && !script.source.is_call) return std::nullopt;
  std::optional<Form> form = find_form(*this, forms, /*at_every_size=*/false);
  if (form) script.every_size = false;
  return form;
}

bool Windows::padding_varies() const {
  return std::any_of(axes.begin(), axes.end(),
                     [&](const Axis& axis) { return !steady_padding(axis, rule); });
}

Axes Windows::padded(Script& script) const {
  Axes result = axes;
  for (Axis& axis : result) {
    if (const auto padding = steady_padding(axis, rule)) axis.pad_after = (*padding)[1];
  }
  script.every_size = script.every_size && !padding_varies();
  return result;
}

std::optional<Axes> Windows::as_plain() const {
  Axes result = axes;
  for (Axis& axis : result) {
    if (axis.input % axis.output != 0) return std::nullopt;
    axis.kernel = axis.stride = axis.input / axis.output;
  }
  return result;
}

AverageSteps average_steps(const Pooling& pooling, const Form& valid, const Form& same,
                           Script& script) {
  const Windows windows = windows_of(pooling.geometry, script);
  const Axes& given = windows.axes;
  AverageSteps steps;
  if (pooling.divisor == Divisor::fixed) {
    steps.rescale =
        fmt::format(" * {} / {}", sizes_of(given, &Axis::kernel).elements(), pooling.fixed_divisor);
  }
  std::vector<Form> forms{valid};
  if (pooling.divisor == Divisor::input_taps ||
      (pooling.divisor == Divisor::padded_taps && !is_padded(given))) {
    forms.push_back(same);
  }
  steps.form = windows.choose_form(forms, script);
  if (steps.form) return steps;
  steps.uncounted = windows.padded(script);
  if (pooling.divisor != Divisor::input_taps) {
    steps.counted = pooling.divisor == Divisor::fixed ? steps.uncounted : given;
    for (int i = 0; i < given.size(); ++i) {
      steps.uncounted[i].pad_before = 0;
      steps.uncounted[i].pad_after -= steps.counted[i].pad_after;
    }
  }
  if (!is_padded(steps.uncounted)) steps.form = valid;
  return steps;
}

std::optional<Axes> padded_axes(const layers::Padding& padding, Layout layout) {
  const int rank = padding.before.rank();
  if (!has_spatial_axes(rank)) return std::nullopt;
  Axes axes;
  for (int axis = 0; axis < rank; ++axis) {
    if (contains(spatial_indices(rank, layout), axis)) {
      axes.push_back({.pad_before = padding.before[axis], .pad_after = padding.after[axis]});
    } else if (padding.before[axis] + padding.after[axis] > 0) {
      return std::nullopt;
    }
  }
  return axes;
}

bool differs_from(int64_t usual, const Axes& axes, int64_t Axis::*field) {
  return std::any_of(axes.begin(), axes.end(),
                     [&](const Axis& axis) { return axis.*field != usual; });
}

bool is_padded(const Axes& axes) {
  return differs_from(0, axes, &Axis::pad_before) || differs_from(0, axes, &Axis::pad_after);
}

bool is_dilated(const Axes& axes) {
  return differs_from(1, axes, &Axis::dilation);
}

bool is_strided(const Axes& axes) {
  return differs_from(1, axes, &Axis::stride);
}

bool is_symmetric(const Axes& axes) {
  return sizes_of(axes, &Axis::pad_before) == sizes_of(axes, &Axis::pad_after);
}

Shape to_oihw(int spatial_axes) {
  Shape order{spatial_axes + 1, spatial_axes};
  for (int axis = 0; axis < spatial_axes; ++axis) order.push_back(axis);
  return order;
}

Shape as_grouped_filters(const Axes& axes) {
  Shape shape = sizes_of(axes, &Axis::kernel);
  for (const int64_t size : {1, -1}) shape.push_back(size);
  return shape;
}

Axes with_gaps_as_taps(Axes axes) {
  for (Axis& axis : axes) axis.kernel *= std::exchange(axis.dilation, 1);
  return axes;
}

int64_t full_size(const Axis& axis) {
  return (axis.output - 1) * axis.stride + axis.extent();
}

std::string compact(const Axes& axes, int64_t Axis::*field) {
  return compact(sizes_of(axes, field));
}

std::string sliced(const std::vector<std::string>& ranges, Layout layout) {
  return fmt::format("$[{}, {}]", layout == Layout::nchw ? "..." : ":", strings::join(ranges));
}

std::vector<std::string> cropping_ranges(const Axes& axes) {
  const auto unless_zero = [](int64_t index) { return index == 0 ? "" : std::to_string(index); };
  std::vector<std::string> ranges;
  for (const Axis& axis : axes)
    ranges.push_back(unless_zero(axis.pad_before) + ":" + unless_zero(-axis.pad_after));
  return ranges;
}

std::vector<std::string> striding_ranges(const Axes& axes) {
  std::vector<std::string> ranges;
  for (const Axis& axis : axes) ranges.push_back(fmt::format("::{}", axis.stride));
  return ranges;
}

std::string keyword(std::string_view name, const Axes& axes, int64_t Axis::*field, int64_t usual) {
  if (!differs_from(usual, axes, field)) return "";
  return fmt::format(", {}={}", name, compact(axes, field));
}

std::optional<size_t> choose_sampling(const Resize& resize, const Shape& input,
                                      const std::vector<Resize>& choices, bool by_size) {
  const auto matches = [&](const Resize& choice, bool by_name) {
    return std::all_of(resize.axes.begin(), resize.axes.end(), [&](const auto& axis) {
      const int64_t inputs = input[axis.axis];
      Resize::ResizedAxis own{axis.axis, axis.outputs, axis.scale};
      if (by_size) own.scale = static_cast<double>(axis.outputs) / static_cast<double>(inputs);
      if (!by_name)
        return same_taps(graph::taps_of(choice, own, inputs), graph::taps_of(resize, axis, inputs));
      return choice.coordinates == resize.coordinates && !resize.antialias &&
             choice.exclude_outside == resize.exclude_outside &&
             choice.cubic_slope == resize.cubic_slope &&
             (resize.filter != Resize::Filter::nearest || choice.rounding == resize.rounding) &&
             static_cast<float>(own.scale) == static_cast<float>(axis.scale);
    });
  };
  // A choice of the same name holds at other sizes too, and needs no table of a vast axis.
  for (const bool by_name : {true, false}) {
    for (size_t i = 0; i < choices.size(); ++i) {
      if (choices[i].filter == resize.filter && matches(choices[i], by_name)) return i;
    }
  }
  return std::nullopt;
}

Resampling resampling(const Resize& resize, size_t index, const Shape& input, Layout layout) {
  const Resize::ResizedAxis& axis = resize.axes[index];
  const int64_t inputs = input[axis.axis];
  Tensor matrix = Tensor::zeros({axis.outputs, inputs});
  const TapTable table = graph::taps_of(resize, axis, inputs);
  for (int64_t output = 0; output < axis.outputs; ++output) {
    if (table.of(output).empty()) fail("resizing from outside the input cannot be ported");
    for (const TapTable::Tap& tap : table.of(output))
      matrix.data<float>()[output * inputs + tap.source] = tap.weight;
  }
  const std::string letters = strings::lower(axis_letters(input.rank() - 2));
  const std::string batch = layout == Layout::nchw ? "nc" + letters : "n" + letters + "c";
  std::string result = batch;
  result[axis.axis] = 'o';
  constexpr std::array kNames{"planes", "rows", "columns"};
  return {kNames.at(kNames.size() - letters.size() + index),
          fmt::format("{},o{}->{}", batch, letters[index], result), matrix};
}

}  // namespace transom::porting
