// Convolutions and poolings in PyTorch.

#include <fmt/ranges.h>

#include "ops/images.hpp"
#include "port/torch_writer.hpp"
#include "port/windows.hpp"
#include "runtime/fail.hpp"

namespace transom::porting {
namespace {

constexpr std::string_view kPadSame = R"py(def pad_same(x, extent, stride, value=0.0):
    """TensorFlow's SAME padding, which follows from the size. An odd cell goes last."""
    sides = []
    for axis in range(-1, -1 - len(extent), -1):
        total = max(extent[axis] - 1 - (x.shape[axis] - 1) % stride[axis], 0)
        sides += [total // 2, total - total // 2]
    return F.pad(x, sides, value=value)
)py";

/// In F.pad's order.
std::string torch_sides(const Axes& axes) {
  Shape all;
  for (int i = axes.size(); i-- > 0;) {
    all.push_back(axes[i].pad_before);
    all.push_back(axes[i].pad_after);
  }
  return tuple(all);
}

/// The form that pads both ends of each axis as the layer pads its beginning.
Form symmetric(const Axes& axes, SizeRule rule = SizeRule::floor) {
  Form form{rule,
            {},
            keyword("padding", axes, &Axis::pad_before, 0) +
                (rule == SizeRule::ceil ? ", ceil_mode=True" : "")};
  for (int i = 0; i < axes.size(); ++i) form.padding[i] = axes[i].pad_before;
  return form;
}

class TorchWindows : TorchLayers {
 public:
  explicit TorchWindows(Script& script) : TorchLayers(script) {}

  void write(const Convolution& convolution) {
    const Windows windows = windows_of(convolution.geometry, script_);
    const Axes& axes = windows.axes;
    if (source_.is_call && convolution.weight_layout != WeightLayout::oihw) {
      const bool is_depthwise = convolution.weight_layout == WeightLayout::hwcm;
      script_.add("w = torch.as_tensor(w){}.permute{}",
                  is_depthwise ? ".reshape" + tuple(as_grouped_filters(axes)) : "",
                  tuple(to_oihw(axes.size())));
    }
    if (convolution.transposed) return transposed(convolution, axes);

    const PadMode mode = is_padded(axes) ? convolution.geometry.pad_mode : PadMode::zeros;
    std::vector<Form> forms{symmetric(axes)};
    // With an even kernel, PyTorch warns that "same" pads a copy, so a model does that itself.
    if (!is_strided(axes) && source_.is_call)
      forms.push_back({SizeRule::same, {}, R"(, padding="same")"});
    std::optional<Form> form;
    if (mode == PadMode::zeros || !source_.is_call) form = windows.choose_form(forms, script_);
    if (!form) script_.apply("{}", padded("$", windows, mode_argument("mode", mode)));
    convolve(convolution, axes, form ? form->argument + mode_argument("padding_mode", mode) : "");
  }

  void write(const Pooling& pooling) {
    const PoolGeometry& geometry = pooling.geometry;
    const Windows windows = windows_of(geometry, script_);
    const Axes& axes = windows.axes;
    const bool is_max = pooling.kind == Pooling::Kind::max;
    if (geometry.channel_window * geometry.batch_window > 1) {
      const int axis = geometry.channel_window > 1 ? 1 : 0;
      return script_.apply("$.unflatten({}, (-1, {})).amax({})", axis,
                           geometry.channel_window * geometry.batch_window, axis + 1);
    }
    if (geometry.adaptive) {
      if (source_.is_call) script_.every_size = !source_.grows;
      return pool(fmt::format("F.adaptive_{}_pool{}d($, {}", is_max ? "max" : "avg", axes.size(),
                              compact(axes, &Axis::output)));
    }
    const std::optional<Form> form = choose_pooling_form(pooling, windows);
    const std::string window =
        fmt::format("{}, stride={}", compact(axes, &Axis::kernel), compact(axes, &Axis::stride));
    is_max ? maximum(pooling, windows, window, form) : average(pooling, windows, window, form);
  }

  void write(const layers::Unpooling& unpooling) {
    const Axes axes = windows_of(unpooling.pooling.geometry, script_).axes;
    script_.every_size = source_.grows;
    script_.apply("F.max_unpool{}d($, indices, {}, stride={}{}{})", axes.size(),
                  compact(axes, &Axis::kernel), compact(axes, &Axis::stride),
                  symmetric(axes).argument,
                  source_.grows ? "" : ", output_size=" + list(sizes_of(axes, &Axis::input)));
  }

 private:
  /// `input` with the padding of the windows. `arguments` go to F.pad.
  std::string padded(std::string_view input, const Windows& windows, std::string_view arguments) {
    const Axes& axes = windows.axes;
    if (source_.is_call || !source_.grows || !windows.padding_varies())
      return fmt::format("F.pad({}, {}{})", input, torch_sides(windows.padded(script_)), arguments);
    script_.require(kPadSame);
    Shape extents;
    for (const Axis& axis : axes) extents.push_back(axis.extent());
    return fmt::format("pad_same({}, {}, {}{})", input, tuple(extents),
                       tuple(sizes_of(axes, &Axis::stride)), arguments);
  }

  void convolve(const Convolution& convolution, const Axes& axes, const std::string& padding) {
    const ConvGeometry& geometry = convolution.geometry;
    const std::string arguments =
        keyword("stride", axes, &Axis::stride, 1) + padding +
        keyword("dilation", axes, &Axis::dilation, 1) +
        (geometry.groups > 1 ? fmt::format(", groups={}", geometry.groups) : "");
    if (source_.is_call) {
      return script_.apply("F.conv{}{}d($, w{}{})", convolution.transposed ? "_transpose" : "",
                           axes.size(), bias(), arguments);
    }
    if (!script_.has_stored_weights())
      fail("a convolution whose filters are computed cannot be ported");
    const std::string definition = fmt::format(
        "nn.Conv{}{}d({}, {}, {}{}{})", convolution.transposed ? "Transpose" : "", axes.size(),
        convolution.transposed ? geometry.out_channels : geometry.in_channels,
        convolution.transposed ? geometry.in_channels : geometry.out_channels,
        compact(axes, &Axis::kernel), arguments, bias_argument());
    script_.apply("{}($)", module("conv", definition,
                                  with_bias(oihw_view(data(kWeight), convolution.weight_layout))));
  }

  void transposed(const Convolution& convolution, const Axes& axes) {
    if (source_.is_call) script_.every_size = source_.grows;
    const auto output_padding = [](const Shape& cells) {
      return compact(cells) == "0" ? "" : ", output_padding=" + compact(cells);
    };
    // The output_padding with the layer's own padding, and without any, where `cut` is cropped
    // afterwards.
    Shape extra;
    Shape lengthening;
    Axes cut = axes;
    bool is_allowed = true;
    for (Axis& axis : cut) {
      // How far the output ends beyond the last cell that an input reaches; negative if before it.
      const int64_t beyond = axis.pad_before + axis.input - full_size(axis);
      const int64_t own = beyond + axis.pad_before;
      is_allowed &= own >= 0 && own < std::max(axis.stride, axis.dilation);
      extra.push_back(own);
      lengthening.push_back(std::max<int64_t>(beyond, 0));
      axis.pad_after = std::max<int64_t>(-beyond, 0);
    }
    if (is_allowed)
      return convolve(convolution, axes, symmetric(axes).argument + output_padding(extra));
    convolve(convolution, axes, output_padding(lengthening));
    script_.apply("{}", sliced(cropping_ranges(cut), Layout::nchw));
  }

  std::optional<Form> choose_pooling_form(const Pooling& pooling, const Windows& windows) {
    const Axes& axes = windows.axes;
    const bool is_average = pooling.kind == Pooling::Kind::average;
    for (const Axis& axis : axes) {
      if (axis.pad_before > axis.kernel / 2) return std::nullopt;
      // avg_pool3d refuses an input that is smaller than its window, whatever the padding.
      const bool may_be_smaller =
          axis.input < axis.kernel || (windows.rule == SizeRule::same && axis.kernel > 1);
      if (is_average && axes.size() == 3 && may_be_smaller) return std::nullopt;
    }
    // An average that counts its padding also needs the same padding at the end.
    if (is_average && pooling.divisor == Divisor::padded_taps && !is_symmetric(axes))
      return std::nullopt;
    return windows.choose_form({symmetric(axes), symmetric(axes, SizeRule::ceil)}, script_);
  }

  /// `start` is a call without its closing bracket. Only a single call returns indices.
  void pool(const std::string& start) {
    if (!source_.returns_indices) return script_.wrap(start + ")");
    script_.apply("{}, return_indices=True)", start);
    script_.lines.back().insert(1, ", indices");
  }

  void maximum(const Pooling& pooling, const Windows& windows, const std::string& window,
               const std::optional<Form>& form) {
    const bool renumber = source_.returns_indices && pooling.indexing != Indexing::plane;
    if (renumber) script_.add("images, channels, height, width = x.shape");
    if (!form) script_.apply("{}", padded("$", windows, R"(, value=float("-inf"))"));
    pool(fmt::format("F.max_pool{}d($, {}{}{}", windows.axes.size(), window,
                     form ? form->argument : "",
                     keyword("dilation", windows.axes, &Axis::dilation, 1)));
    // Only TensorFlow's images are numbered otherwise.
    if (!renumber) return;
    if (!form) {
      const Axes axes = windows.padded(script_);
      script_.add("padded = width{}", plus(axes[1].pad_before + axes[1].pad_after));
      script_.add("indices = (indices // padded{}) * width + indices % padded{}",
                  plus(-axes[0].pad_before), plus(-axes[1].pad_before));
    }
    if (pooling.indexing == Indexing::batch) {
      script_.add("indices = indices + torch.arange(images).view(-1, 1, 1, 1) * height * width");
    }
    script_.add("indices = indices * channels + torch.arange(channels).view(-1, 1, 1)");
  }

  void average(const Pooling& pooling, const Windows& windows, const std::string& window,
               const std::optional<Form>& form) {
    if (is_dilated(windows.axes)) fail("PyTorch has no dilated average pooling");
    const std::string function = fmt::format("F.avg_pool{}d", windows.axes.size());
    if (form) {
      const bool has_padding = differs_from(0, windows.axes, &Axis::pad_before);
      return script_.wrap(fmt::format(
          "{}($, {}{}{})", function, window, form->argument,
          pooling.divisor == Divisor::fixed
              ? fmt::format(", divisor_override={}", pooling.fixed_divisor)
          : pooling.divisor == Divisor::input_taps && has_padding ? ", count_include_pad=False"
                                                                  : ""));
    }
    if (pooling.divisor == Divisor::padded_taps) {
      if (windows.padding_varies()) script_.every_size = false;
      return script_.apply("{}(F.pad($, {}), {}{})", function, torch_sides(windows.axes), window,
                           windows.rule == SizeRule::ceil ? ", ceil_mode=True" : "");
    }
    // The divisor leaves out the padding. avg_pool1d cannot sum, but two means have the same ratio.
    const std::string sums = window + (windows.axes.size() == 1 ? "" : ", divisor_override=1");
    script_.add("cells = {}({}, {})", function,
                padded(fmt::format("torch.ones_like({})", script_.tensor(node().node.inputs[0])),
                       windows, ""),
                sums);
    script_.apply("{}({}, {}) / cells", function, padded("$", windows, ""), sums);
  }
};

}  // namespace

void write_in_torch(const Convolution& convolution, Script& script) {
  TorchWindows(script).write(convolution);
}

void write_in_torch(const Pooling& pooling, Script& script) {
  TorchWindows(script).write(pooling);
}

void write_in_torch(const layers::Unpooling& unpooling, Script& script) {
  TorchWindows(script).write(unpooling);
}

}  // namespace transom::porting
