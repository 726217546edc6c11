// Convolutions, poolings and their padding in Keras.

#include <cmath>

#include "io/strings.hpp"
#include "ops/images.hpp"
#include "port/keras_writer.hpp"
#include "port/windows.hpp"
#include "runtime/fail.hpp"
#include "tensor/strides.hpp"
#include "transom/size_rules.hpp"

namespace transom::porting {
namespace {

const Form kValid{SizeRule::floor, {}, ""};
const Form kSame{SizeRule::same, {}, R"(, padding="same")"};

constexpr std::string_view kDilatedMaxPool = R"py(def dilated_max_pool(x, kernel, stride, dilation):
    """The maximum of one slice for each tap, along one axis after the other."""
    for axis, (taps, step, gap) in enumerate(zip(kernel, stride, dilation), start=1):
        ranges = [slice(i * gap, (i + 1 - taps) * gap or None, step) for i in range(taps)]
        parts = [x[(slice(None),) * axis + (part,)] for part in ranges]
        x = layers.Maximum()(parts) if taps > 1 else parts[0]
    return x
)py";

constexpr std::string_view kAdaptivePool = R"py(def adaptive_pool(x, size, reduce):
    """PyTorch's adaptive pooling, whose windows may differ in size and overlap."""
    for axis, count in enumerate(size, start=1):
        cells = x.shape[axis]
        ranges = [slice(i * cells // count, -(-(i + 1) * cells // count)) for i in range(count)]
        parts = [x[(slice(None),) * axis + (part,)] for part in ranges]
        x = ops.stack([reduce(part, axis=axis) for part in parts], axis=axis)
    return x
)py";

/// As the layers for padding and cropping take them.
std::string sides(const Axes& axes) {
  if (is_symmetric(axes)) return compact(axes, &Axis::pad_before);
  std::vector<std::string> pairs;
  for (const Axis& axis : axes) pairs.push_back(tuple({axis.pad_before, axis.pad_after}));
  return axes.size() == 1 ? pairs[0] : "(" + strings::join(pairs) + ")";
}

layers::Padding padding_of(const Axes& axes, PadMode mode, double value = 0) {
  const auto along = [&](int64_t Axis::*side) {
    return order_axes(ImageAxes::of(0, sizes_of(axes, side), 0), Layout::nhwc, axes.size());
  };
  return {along(&Axis::pad_before), along(&Axis::pad_after), mode, value};
}

std::string each(const Axes& axes, int64_t Axis::*field) {
  return tuple(sizes_of(axes, field));
}

bool is_causal(const Windows& windows, PadMode mode) {
  const Axis& axis = windows.axes[0];
  return windows.axes.size() == 1 && windows.rule == SizeRule::floor && mode == PadMode::zeros &&
         axis.pad_before > 0 && axis.pad_before == axis.extent() - 1 && axis.pad_after == 0;
}

class KerasWindows : KerasLayers {
 public:
  explicit KerasWindows(Script& script) : KerasLayers(script) {}

  void write(const Convolution& convolution) {
    const ConvGeometry& geometry = convolution.geometry;
    check_batched(convolution.batched);
    if (!script_.has_stored_weights())
      fail("a convolution whose filters are computed cannot be ported");
    const Tensor kernel = oihw_view(data(kWeight), convolution.weight_layout)
                              .permute(inverse(to_oihw(geometry.spatial_axes)));
    const Windows windows = windows_of(geometry, script_);
    const Axes& axes = windows.axes;
    if (convolution.transposed) return transposed(geometry, axes, kernel);

    // Keras refuses a stride together with a dilation, so that one is taken from the result.
    const bool strides_after = is_strided(axes) && is_dilated(axes);
    const Shape strides = sizes_of(axes, &Axis::stride);
    const bool is_depthwise = geometry.groups > 1 && geometry.groups == geometry.in_channels &&
                              axes.size() < 3 && strides[0] == strides[axes.size() - 1];
    std::optional<Form> form;
    if (is_causal(windows, geometry.pad_mode) && !is_depthwise && !strides_after) {
      form = {.argument = R"(, padding="causal")"};
    } else if (!is_padded(axes) || (geometry.pad_mode == PadMode::zeros && !strides_after)) {
      form = windows.choose_form(strides_after ? std::vector{kValid} : std::vector{kValid, kSame},
                                 script_);
    }
    if (!form) write(padding_of(windows.padded(script_), geometry.pad_mode));
    const std::string arguments =
        (strides_after ? "" : keyword("strides", axes, &Axis::stride, 1)) +
        (form ? form->argument : "") + keyword("dilation_rate", axes, &Axis::dilation, 1);

    const int64_t multiplier = geometry.out_channels / geometry.groups;
    if (is_depthwise) {
      Shape by_channel = kernel.shape();
      by_channel[axes.size()] = geometry.groups;
      by_channel[axes.size() + 1] = multiplier;
      weighted("conv",
               fmt::format("DepthwiseConv{}D({}{}{}", axes.size(), compact(axes, &Axis::kernel),
                           arguments,
                           multiplier > 1 ? fmt::format(", depth_multiplier={}", multiplier) : ""),
               kernel.reshape(by_channel));
    } else {
      weighted("conv",
               fmt::format("Conv{}D({}, {}{}{}", axes.size(), geometry.out_channels,
                           compact(axes, &Axis::kernel), arguments,
                           geometry.groups > 1 ? fmt::format(", groups={}", geometry.groups) : ""),
               kernel);
    }
    if (strides_after) script_.apply("{}", sliced(striding_ranges(axes), Layout::nhwc));
  }

  void write(const Pooling& pooling) {
    const PoolGeometry& geometry = pooling.geometry;
    check_batched(pooling.batched);
    if (geometry.batch_window > 1) script_.refuse("Keras");
    if (geometry.channel_window > 1) {
      return script_.apply("layers.Maximum()([$[..., i::{0}] for i in range({0})])",
                           geometry.channel_window);
    }
    const Windows windows = windows_of(geometry, script_);
    const bool is_max = pooling.kind == Pooling::Kind::max;
    if (geometry.adaptive) return adaptive(windows, is_max);
    if (!is_max) return average(pooling, windows.axes);
    std::optional<Form> form;
    if (!is_dilated(windows.axes)) form = windows.choose_form({kValid, kSame}, script_);
    if (!form) write(padding_of(windows.padded(script_), PadMode::zeros, -INFINITY));
    if (!is_dilated(windows.axes))
      return script_.apply("{}($)", pool(is_max, windows.axes, form.value_or(kValid)));
    script_.require(kDilatedMaxPool);
    script_.apply("dilated_max_pool($, {}, {}, {})", each(windows.axes, &Axis::kernel),
                  each(windows.axes, &Axis::stride), each(windows.axes, &Axis::dilation));
  }

  void write(const layers::Padding& padding) {
    const int rank = padding.before.rank();
    const std::optional<Axes> axes = padded_axes(padding, Layout::nhwc);
    if (axes && !is_padded(*axes)) return;
    if (axes && padding.mode == PadMode::zeros && padding.value == 0)
      return script_.apply("layers.ZeroPadding{}D({})($)", axes->size(), sides(*axes));
    if (padding.mode == PadMode::replicate || padding.mode == PadMode::circular) {
      for (int axis = 0; axis < rank; ++axis) pad_with_copies(padding, axis);
      return;
    }
    std::vector<std::string> amounts(rank);
    for (int axis = 0; axis < rank; ++axis)
      amounts[axis] = list({padding.before[axis], padding.after[axis]});
    script_.apply("ops.pad($, [{}]{})", strings::join(amounts),
                  padding.mode == PadMode::reflect ? R"(, mode="reflect")"
                  : padding.value != 0             ? ", constant_values=" + number(padding.value)
                                                   : "");
  }

 private:
  static void check_batched(bool batched) {
    if (!batched) fail("Keras's layers take a batch, so the input needs a batch axis");
  }

  /// As `with_gaps_as_taps` has it.
  Tensor spread(const Tensor& kernel, const Axes& axes) {
    script_.notes.insert(
        "A dilated transposed convolution has become a larger filter with zeros between the taps, "
        "which training will change too.");
    Shape shape = kernel.shape();
    for (int i = 0; i < axes.size(); ++i) shape[i] *= axes[i].dilation;
    Tensor larger = Tensor::zeros(shape);
    Tensor taps = larger;
    for (int i = 0; i < axes.size(); ++i) taps = taps.slice(i, 0, shape[i], axes[i].dilation);
    taps.copy_from(kernel);
    return larger;
  }

  void transposed(const ConvGeometry& geometry, Axes axes, Tensor kernel) {
    if (is_dilated(axes)) kernel = spread(kernel, axes);
    axes = with_gaps_as_taps(axes);
    bool same = true;
    bool lengthens = false;
    Axes cut = axes;
    Shape extra;
    for (const Axis& axis : axes) {
      same = same && axis.input == axis.output * axis.stride &&
             with_same_padding(axis).pad_before == axis.pad_before;
      extra.push_back(std::max<int64_t>(axis.pad_before + axis.input - full_size(axis), 0));
      // Left to itself, Keras ends the output on a whole stride at the least.
      lengthens |= extra[extra.rank() - 1] > std::max<int64_t>(axis.stride - axis.kernel, 0);
    }
    for (int i = 0; i < axes.size(); ++i) {
      const Axis& axis = axes[i];
      if (!lengthens) extra[i] = std::max<int64_t>(axis.stride - axis.kernel, 0);
      cut[i].pad_after = full_size(axis) + extra[i] - axis.pad_before - axis.input;
    }
    const int64_t filters = geometry.in_channels / geometry.groups;
    const std::string start =
        fmt::format("Conv{}DTranspose({}, {}{}{}", axes.size(), filters,
                    compact(axes, &Axis::kernel), keyword("strides", axes, &Axis::stride, 1),
                    same        ? kSame.argument
                    : lengthens ? ", output_padding=" + compact(extra)
                                : "");
    if (geometry.groups == 1) {
      weighted("conv", start, kernel);
    } else {
      const std::string whole = start + bias_and_activation();
      const int64_t inputs = geometry.out_channels / geometry.groups;
      std::vector<std::string> groups;
      for (int64_t i = 0; i < geometry.groups; ++i) {
        Tensors tensors{{".kernel", kernel.slice(axes.size() + 1, i * inputs, (i + 1) * inputs)}};
        if (node().has(kBias))
          tensors[".bias"] = data(kBias).slice(0, i * filters, (i + 1) * filters);
        const std::string name = script_.name_layer("group", "", whole, tensors).name;
        groups.push_back(fmt::format(R"(layers.{}name="{}")($[..., {}:{}]))", whole, name,
                                     i * inputs, (i + 1) * inputs));
      }
      script_.apply("layers.Concatenate()([{}])", strings::join(groups));
    }
    if (!same && is_padded(cut))
      script_.apply("layers.Cropping{}D({})($)", axes.size(), sides(cut));
  }

  void pad_with_copies(const layers::Padding& padding, int axis) {
    const int64_t before = padding.before[axis];
    const int64_t after = padding.after[axis];
    if (before + after == 0) return;
    const std::string part = "$[" + strings::join(std::vector<std::string>(axis, ":, "), "");
    const auto copies = [&](int64_t count, std::string_view range) {
      return fmt::format(fmt::runtime(count == 1 ? "{0}{1}]" : "*[{0}{1}]] * {2}"), part, range,
                         count);
    };
    const bool wraps = padding.mode == PadMode::circular;
    if (wraps && std::max(before, after) > node().input().shape[axis]) script_.refuse("Keras");
    std::vector<std::string> parts;
    if (before > 0)
      parts.push_back(wraps ? copies(1, fmt::format("-{}:", before)) : copies(before, ":1"));
    parts.emplace_back("$");
    if (after > 0)
      parts.push_back(wraps ? copies(1, fmt::format(":{}", after)) : copies(after, "-1:"));
    script_.apply("layers.Concatenate(axis={})([{}])", axis, strings::join(parts));
  }

  static std::string pool(bool is_max, const Axes& axes, const Form& form) {
    const bool tiles = sizes_of(axes, &Axis::stride) == sizes_of(axes, &Axis::kernel);
    return fmt::format("layers.{}Pooling{}D({}{}{})", is_max ? "Max" : "Average", axes.size(),
                       compact(axes, &Axis::kernel),
                       tiles ? "" : ", strides=" + compact(axes, &Axis::stride), form.argument);
  }

  void average(const Pooling& pooling, const Axes& axes) {
    if (is_dilated(axes)) fail("Keras has no dilated average pooling");
    const AverageSteps steps = average_steps(pooling, kValid, kSame, script_);
    if (is_padded(steps.counted)) write(padding_of(steps.counted, PadMode::zeros));
    if (steps.form) return script_.apply("{}($){}", pool(false, axes, *steps.form), steps.rescale);
    script_.add("# The divisor leaves out this padding.");
    script_.add("pad, pool = layers.ZeroPadding{}D({}), {}", axes.size(), sides(steps.uncounted),
                pool(false, axes, kValid));
    script_.apply("pool(pad($)) / pool(pad(ops.ones_like($)))");
  }

  void adaptive(const Windows& windows, bool is_max) {
    if (windows.is_global()) return pool_globally(is_max);
    script_.every_size = false;
    if (const std::optional<Axes> plain = windows.as_plain())
      return script_.apply("{}($)", pool(is_max, *plain, kValid));
    script_.require(kAdaptivePool);
    script_.apply("adaptive_pool($, {}, ops.{})", each(windows.axes, &Axis::output),
                  is_max ? "max" : "mean");
  }
};

}  // namespace

void write_in_keras(const Convolution& convolution, Script& script) {
  KerasWindows(script).write(convolution);
}

void write_in_keras(const Pooling& pooling, Script& script) {
  KerasWindows(script).write(pooling);
}

void write_in_keras(const layers::Padding& padding, Script& script) {
  KerasWindows(script).write(padding);
}

}  // namespace transom::porting
