#include <cmath>

#include "io/strings.hpp"
#include "port/windows.hpp"
#include "runtime/fail.hpp"
#include "tensor/strides.hpp"
#include "transom/size_rules.hpp"

// The code runs with and without TensorFlow's oneDNN kernels, so it avoids what only they can do:
// transposed convolution with groups or dilation, and the same in `conv3d`.

namespace transom::porting {
namespace {

const Form kValid{SizeRule::floor, {}, R"("VALID")"};
const Form kSame{SizeRule::same, {}, R"("SAME")"};
constexpr std::string_view kLowest = R"(, constant_values=float("-inf"))";

std::string sides(const Axes& axes) {
  std::string pairs;
  for (const Axis& axis : axes) pairs += list({axis.pad_before, axis.pad_after}) + ", ";
  return "[[0, 0], " + pairs + "[0, 0]]";
}

/// Such as "tf.range(size[1])[:, None, None]", which broadcasts along that spatial axis.
std::string positions(int axis, int spatial_axes) {
  return fmt::format("tf.range(size[{}])[:{}]", axis + 1,
                     strings::join(std::vector<std::string>(spatial_axes - axis, ", None"), ""));
}

/// Such as ":, :, ", which passes over so many axes in an index.
std::string whole_axes(int count) {
  return strings::join(std::vector<std::string>(count, ":, "), "");
}

std::string window(const Axes& axes) {
  return fmt::format("ksize={}, strides={}", compact(axes, &Axis::kernel),
                     compact(axes, &Axis::stride));
}

/// Such as "2 * size[1] + 1".
std::string linear(int64_t factor, std::string_view variable, int64_t offset) {
  return fmt::format("{}{}{}", factor == 1 ? "" : fmt::format("{} * ", factor), variable,
                     plus(offset));
}

/// Has one call operator for each kind of operation.
struct TfWriter {
  const Source& source;
  Script& script;

  bool has(size_t input) const { return script.node().has(input); }
  const Shape& input() const { return script.node().input().shape; }
  Windows windows() const {
    const graph::Node& node = script.node().node;
    return node.as<Pooling>() ? windows_of(node.as<Pooling>()->geometry, script)
                              : windows_of(node.as<Convolution>()->geometry, script);
  }

  void add_bias() const {
    if (has(kBias)) script.add("x = x if b is None else x + b");
  }

  template <class Op>
  void operator()(const Op& /*op*/) const {
    script.refuse("TensorFlow");
  }

  void operator()(const Convolution& convolution) const {
    const Axes axes = windows().axes;
    if (convolution.weight_layout == WeightLayout::oihw) {
      script.add("w = tf.transpose(w, {})", list(inverse(to_oihw(axes.size()))));
    } else if (convolution.weight_layout == WeightLayout::hwcm) {
      script.add("w = tf.reshape(w, {})", list(as_grouped_filters(axes)));
    }
    if (convolution.transposed) {
      transposed(convolution.geometry, axes);
      return add_bias();
    }
    // `tf.nn.convolution` dilates a volume's filters, but not together with a stride.
    const bool dilates_volume = axes.size() == 3 && is_dilated(axes);
    const bool strides_after = dilates_volume && is_strided(axes);
    std::string padding = kValid.argument;
    if (convolution.geometry.pad_mode != PadMode::zeros && is_padded(axes)) {
      pad_with_copies(convolution.geometry.pad_mode, axes);
    } else {
      padding = padding_argument("", /*may_name=*/!strides_after);
    }
    // `conv3d` alone wants a stride for the batch and the channels too.
    const Shape strides = sizes_of(axes, &Axis::stride);
    const std::string stride =
        dilates_volume ? ""
        : axes.size() == 3
            ? "strides=" + list({1, strides[0], strides[1], strides[2], 1}) + ", "
            : fmt::format("stride{}={}, ", axes.size() == 1 ? "" : "s", compact(strides));
    apply_by_groups(dilates_volume ? "convolution" : fmt::format("conv{}d", axes.size()),
                    stride + "padding=" + padding + keyword("dilations", axes, &Axis::dilation, 1),
                    axes.size() == 3 ? convolution.geometry.groups : 1);
    if (strides_after) script.apply("{}", sliced(striding_ranges(axes), Layout::nhwc));
    add_bias();
  }

  void apply_by_groups(const std::string& function, const std::string& arguments,
                       int64_t groups) const {
    if (groups == 1) return script.add("x = tf.nn.{}(x, w, {})", function, arguments);
    script.add("groups = zip(tf.split(x, {0}, axis=-1), tf.split(w, {0}, axis=-1))", groups);
    script.add("x = [tf.nn.{}(*group, {}) for group in groups]", function, arguments);
    script.add("x = tf.concat(x, axis=-1)");
  }

  /// For images a list of pairs is an argument too, and for others it is a line before. So a name
  /// is used only where it holds at every size. `filling` goes to tf.pad.
  std::string padding_argument(std::string_view filling, bool may_name = true) const {
    const std::optional<Form> form =
        windows().steady_form(may_name ? std::vector{kValid, kSame} : std::vector{kValid});
    if (form) return form->argument;
    const Axes axes = windows().padded(script);
    if (axes.size() == 2) return sides(axes);
    script.add("x = tf.pad(x, {}{})", sides(axes), filling);
    return kValid.argument;
  }

  void pad_with_copies(PadMode mode, const Axes& axes) const {
    if (mode == PadMode::reflect)
      return script.add(R"(x = tf.pad(x, {}, mode="REFLECT"))", sides(axes));
    script.add("size = tf.shape(x)");
    for (int i = 0; i < axes.size(); ++i) {
      const std::string size = fmt::format("size[{}]", i + 1);
      const std::string cells =
          fmt::format("tf.range({}, {}{})", -axes[i].pad_before, size, plus(axes[i].pad_after));
      script.add("x = tf.gather(x, {}, axis={})",
                 mode == PadMode::circular
                     ? fmt::format("{} % {}", cells, size)
                     : fmt::format("tf.clip_by_value({}, 0, {} - 1)", cells, size),
                 i + 1);
    }
  }

  /// As `with_gaps_as_taps` has them.
  void spread_weights(const Axes& axes) const {
    script.add("def spread(w, axis, dilation):");
    script.add("    taps = tf.stack([w] + [tf.zeros_like(w)] * (dilation - 1), axis + 1)");
    script.add("    return tf.reshape(taps, [*w.shape[:axis], -1, *w.shape[axis + 1 :]])");
    script.add("");
    for (int i = 0; i < axes.size(); ++i) {
      if (axes[i].dilation > 1) script.add("w = spread(w, {}, {})", i, axes[i].dilation);
    }
  }

  void transposed(const ConvGeometry& geometry, Axes axes) const {
    script.every_size = source.grows;
    if (is_dilated(axes)) spread_weights(axes);
    axes = with_gaps_as_taps(axes);
    bool same = true;
    for (Axis& axis : axes) {
      axis.pad_after = std::max<int64_t>(full_size(axis) - axis.pad_before - axis.input, 0);
      same = same && with_same_padding(axis) == axis;
    }
    // Only images take their padding in pairs.
    const bool crops_after = is_padded(axes) && !same && axes.size() != 2;
    std::vector<std::string> sizes;
    for (const Axis& axis : axes) {
      const int64_t size = axis.input + (crops_after ? axis.pad_before + axis.pad_after : 0);
      sizes.push_back(source.grows ? linear(axis.stride, fmt::format("size[{}]", sizes.size() + 1),
                                            size - axis.stride * axis.output)
                                   : std::to_string(size));
    }
    script.add("size = tf.shape(x)");
    script.add("shape = [size[0], {}, {}]", strings::join(sizes, ", "),
               geometry.in_channels / geometry.groups);
    apply_by_groups(fmt::format("conv{}d_transpose", axes.size()),
                    fmt::format("shape, strides={}, padding={}", compact(axes, &Axis::stride),
                                !is_padded(axes) || crops_after ? kValid.argument
                                : same                          ? kSame.argument
                                                                : sides(axes)),
                    geometry.groups);
    if (crops_after) script.apply("{}", sliced(cropping_ranges(axes), Layout::nhwc));
  }

  void operator()(const Pooling& pooling) const {
    const PoolGeometry& geometry = pooling.geometry;
    if (geometry.channel_window > 1) {
      script.add(R"(x = tf.nn.max_pool(x, ksize={0}, strides={0}, padding="VALID"))",
                 list(order_axes({.channels = geometry.channel_window}, Layout::nhwc,
                                 geometry.spatial_axes)));
    } else if (geometry.batch_window > 1) {
      script.add("x = tf.reduce_max([x[i::{0}] for i in range({0})], axis=0)",
                 geometry.batch_window);
    } else if (geometry.adaptive) {
      adaptive(pooling);
    } else if (pooling.kind == Pooling::Kind::average) {
      average(pooling);
    } else if (source.returns_indices) {
      maximum_with_indices(pooling);
    } else if (is_dilated(windows().axes)) {
      gather_windows();
    } else {
      const std::string padding = padding_argument(kLowest);
      script.add("x = tf.nn.max_pool(x, {}, padding={})", window(windows().axes), padding);
    }
  }

  /// Leaves every window's cells along the first axis of `windows`, and their maxima in `x`.
  Axes gather_windows() const {
    const Axes axes = windows().padded(script);
    if (is_padded(axes)) script.add("x = tf.pad(x, {}{})", sides(axes), kLowest);
    script.add("def taps(kernel, stride, gap):");
    script.add(
        "    return [slice(i * gap, (i + 1 - kernel) * gap or None, stride) for i in "
        "range(kernel)]");
    script.add("");
    script.add("windows = x[None]");
    for (int i = axes.size(); i-- > 0;) {
      script.add("windows = tf.concat([windows[{}s] for s in taps({}, {}, {})], 0)",
                 whole_axes(i + 2), axes[i].kernel, axes[i].stride, axes[i].dilation);
    }
    script.add("x = tf.reduce_max(windows, axis=0)");
    return axes;
  }

  void maximum_with_indices(const Pooling& pooling) const {
    const std::optional<Form> form =
        is_dilated(windows().axes) || pooling.geometry.spatial_axes != 2
            ? std::nullopt
            : windows().choose_form({kValid, kSame}, script);
    if (form) {
      script.add("x, indices = tf.nn.max_pool_with_argmax(x, {}, padding={}{})",
                 window(windows().axes), form->argument,
                 pooling.indexing == Indexing::batch ? ", include_batch_in_index=True" : "");
      if (pooling.indexing == Indexing::plane) script.add("indices = indices // x.shape[3]");
      return;
    }
    // Only PyTorch's calls come here, which count within a channel.
    script.add("sizes = tf.shape(x, tf.int64)");
    const Axes axes = gather_windows();
    script.add("tap, size = tf.argmax(windows, axis=0), tf.shape(x, tf.int64)");
    int64_t inner_taps = sizes_of(axes, &Axis::kernel).elements();
    for (int i = 0; i < axes.size(); ++i) {
      inner_taps /= axes[i].kernel;
      script.add("start = {}",
                 linear(axes[i].stride, positions(i, axes.size()), -axes[i].pad_before));
      script.add("indices = {}start + tap // {} % {} * {}",
                 i == 0 ? "" : fmt::format("indices * sizes[{}] + ", i + 1), inner_taps,
                 axes[i].kernel, axes[i].dilation);
    }
    script.add(R"(indices = tf.where(x > float("-inf"), indices, -1))");
  }

  void average(const Pooling& pooling) const {
    const auto pooled = [&](const std::string& input, const std::string& padding) {
      return fmt::format("tf.nn.avg_pool({}, {}, padding={})", input, window(windows().axes),
                         padding);
    };
    const AverageSteps steps = average_steps(pooling, kValid, kSame, script);
    if (is_padded(steps.counted)) script.add("x = tf.pad(x, {})", sides(steps.counted));
    if (steps.form) return script.add("x = {}{}", pooled("x", steps.form->argument), steps.rescale);
    script.add("def window_means(t):");
    script.add("    t = tf.pad(t, {})", sides(steps.uncounted));
    script.add("    return {}", pooled("t", kValid.argument));
    script.add("");
    script.add("x = window_means(x) / window_means(tf.ones_like(x))");
  }

  void adaptive(const Pooling& pooling) const {
    if (source.returns_indices) fail("TensorFlow has no adaptive pooling that returns indices");
    const bool is_max = pooling.kind == Pooling::Kind::max;
    const char* reduce = is_max ? "tf.reduce_max" : "tf.reduce_mean";
    const Axes axes = windows().axes;
    script.every_size = !source.grows;
    if (windows().is_global()) {
      return script.add("x = {}(x, axis={}, keepdims=True)", reduce,
                        list(spatial_indices(input().rank(), Layout::nhwc)));
    }
    if (const std::optional<Axes> plain = windows().as_plain()) {
      script.every_size = false;
      return script.add(R"(x = tf.nn.{}_pool(x, {}, padding="VALID"))", is_max ? "max" : "avg",
                        window(*plain));
    }
    script.add("def windows(size, count):");
    script.add(
        "    return [slice(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]");
    script.add("");
    for (int i = 0; i < axes.size(); ++i) {
      script.add("x = tf.stack([{0}(x[{1}s], {2}) for s in windows(x.shape[{2}], {3})], {2})",
                 reduce, whole_axes(i + 1), i + 1, axes[i].output);
    }
  }

  void operator()(const layers::Unpooling& unpooling) const {
    const PoolGeometry& geometry = unpooling.pooling.geometry;
    const Shape sizes = sizes_of(axes_of(geometry), &Axis::input);
    const int64_t pixels = sizes.elements();
    script.every_size = false;
    script.add("images = tf.shape(x, tf.int64)[0]");
    script.add("pixels = tf.reshape(tf.range(images), {}) * {} + indices",
               list(order_axes({.batch = -1}, Layout::nhwc, sizes.rank())), pixels);
    script.add("cells = tf.reshape(pixels * {0} + tf.range({0}, dtype=tf.int64), [-1, 1])",
               geometry.channels);
    script.add("zeros = tf.zeros([images * {}], x.dtype)", pixels * geometry.channels);
    script.add("x = tf.tensor_scatter_nd_update(zeros, cells, tf.reshape(x, [-1]))");
    script.add("x = tf.reshape(x, {})", list(order_axes(ImageAxes::of(-1, sizes, geometry.channels),
                                                        Layout::nhwc, sizes.rank())));
  }

  void operator()(const layers::Dropout& dropout) const {
    if (!dropout.training) return script.add("# Outside training, dropout changes nothing.");
    if (dropout.rate == 1) return script.add("x = tf.zeros_like(x)");
    if (dropout.noise_shape.rank() == 0)
      return script.add("x = tf.nn.dropout(x, rate={})", dropout.rate);
    script.every_size = false;
    script.add("x = tf.nn.dropout(x, rate={}, noise_shape={})", dropout.rate,
               list(dropout.noise_shape));
  }

  void operator()(const layers::Dense& dense) const {
    script.add("x = tf.tensordot(x, {}, axes=1)",
               dense.weight_layout == WeightLayout::hwio ? "w" : "tf.transpose(w)");
    add_bias();
  }

  void operator()(const layers::BatchNorm& norm) const {
    script.add("x = tf.nn.batch_normalization(x, mean, variance, {}, {}, {})",
               has(kBias) ? "b" : "None", has(kWeight) ? "w" : "None", norm.epsilon);
  }

  void operator()(const layers::GroupNorm& norm) const {
    script.add("groups = tf.reshape(x, [tf.shape(x)[0], -1, {}, {}])", norm.groups,
               input()[norm.axis] / norm.groups);
    script.add("mean, variance = tf.nn.moments(groups, [1, 3], keepdims=True)");
    script.add("x = tf.reshape((groups - mean) * tf.math.rsqrt(variance + {}), tf.shape(x)){}",
               norm.epsilon, has(kWeight) ? " * w" : "");
    add_bias();
  }

  void operator()(const layers::Activation& activation) const {
    script.apply("{}", spell(activation, PortTarget::tf));
  }

  void operator()(const layers::Softmax& softmax) const {
    script.add("x = tf.nn.{}softmax(x, axis={})", softmax.logarithm ? "log_" : "", softmax.axis);
  }

  void operator()(const layers::Reshape& reshape) const {
    if (input().rank() > 2 && reshape.shape.rank() == 2 && input()[0] == reshape.shape[0])
      return script.add("x = tf.reshape(x, [tf.shape(x)[0], -1])");
    script.every_size = false;
    script.add("x = tf.reshape(x, {})", list(reshape.shape));
  }

  void operator()(const graph::Transpose& transpose) const {
    script.add("x = tf.transpose(x, {})", list(transpose.axes));
  }

  void operator()(const layers::Padding& padding) const {
    const std::optional<Axes> axes = padded_axes(padding, Layout::nhwc);
    if (!axes) fail("only the padding of spatial axes can be ported to TensorFlow");
    if (padding.mode != PadMode::zeros) return pad_with_copies(padding.mode, *axes);
    script.add("x = tf.pad(x, {}{})", sides(*axes),
               padding.value == 0 ? "" : ", constant_values=" + number(padding.value));
  }

  void operator()(const layers::Resize& resize) const {
    script.every_size = source.grows;
    if (resize.filter == layers::Resize::Filter::linear) return interpolate(resize);
    if (resize.coordinates != layers::Resize::Coordinates::upsample) script.refuse("TensorFlow");
    for (const auto& axis : resize.axes) {
      if (axis.scale == std::floor(axis.scale)) {
        script.add("x = tf.repeat(x, {}, axis={})", axis.scale, axis.axis);
        continue;
      }
      script.every_size = false;
      script.add("x = tf.gather(x, tf.cast(tf.range({}.0) * {}, tf.int32), axis={})", axis.outputs,
                 static_cast<float>(1 / axis.scale), axis.axis);
    }
  }

  void interpolate(const layers::Resize& resize) const {
    using Coordinates = layers::Resize::Coordinates;
    const std::optional<size_t> choice =
        choose_sampling(resize, input(),
                        {{.filter = resize.filter, .coordinates = Coordinates::half_pixel},
                         {.filter = resize.filter, .coordinates = Coordinates::align_corners}},
                        /*by_size=*/true);
    if (!choice)
      fail("TensorFlow interpolates by the output's size, which this scale does not give");
    script.every_size = !source.grows;
    const auto resized = [&](const std::string& size) {
      return fmt::format(
          fmt::runtime(*choice == 0
                           ? "tf.image.resize(x, {})"
                           : "tf.raw_ops.ResizeBilinear(images=x, size={}, align_corners=True)"),
          size);
    };
    if (resize.axes.size() == 2)
      return script.add("x = {}", resized(list({resize.axes[0].outputs, resize.axes[1].outputs})));
    script.add(
        "# TensorFlow resizes only images, so each axis in turn becomes the height of some.");
    script.add("def resize(x, axis, size):");
    script.add("    before, after = tf.shape(x)[:axis], tf.shape(x)[axis + 1 :]");
    script.add("    x = tf.reshape(x, [tf.reduce_prod(before), -1, 1, tf.reduce_prod(after)])");
    script.add("    x = {}", resized("[size, 1]"));
    script.add("    return tf.reshape(x, tf.concat([before, [size], after], 0))");
    script.add("");
    for (const auto& axis : resize.axes)
      script.add("x = resize(x, {}, {})", axis.axis, axis.outputs);
  }
};

}  // namespace

Script write_tf(const Source& source) {
  Script script(source);
  script.write_nodes(TfWriter{source, script});
  return script;
}

}  // namespace transom::porting
