// Resize and its forerunner Upsample. Scales are worked out in float32, as ONNX Runtime does.

#include <cmath>

#include "graph/operators/resize.hpp"
#include "io/messages.hpp"
#include "network/onnx/operators.hpp"

namespace transom::onnx {
namespace {

using layers::Resize;

// Float32 tells no positions apart beyond this.
constexpr int64_t kLongestAxis = 1 << 24;

struct ResizedAxis {
  int axis = 0;
  int64_t inputs = 1;
  int64_t outputs = 1;
  float scale = 1;
  float start = 0;
  float end = 1;
};

/// The choice that an attribute names, whose words are in the order of the enumeration from `first`
/// on.
template <class Choice>
Choice choice_of(const NodeProto& node, std::string_view attribute, std::string_view fallback,
                 Choice first, std::initializer_list<std::string_view> words) {
  const std::string word = node.text(attribute, fallback);
  const auto* found = std::find(words.begin(), words.end(), word);
  if (found == words.end()) fail("there is no {} '{}'", attribute, excerpt(word));
  return static_cast<Choice>(static_cast<int>(first) + (found - words.begin()));
}

Resize sampling_of(const NodeProto& node, bool is_early) {
  const std::string mode = node.text("mode", "nearest");
  Resize resize{.filter = mode == "nearest" ? Resize::Filter::nearest
                          : mode == "cubic" ? Resize::Filter::cubic
                                            : Resize::Filter::linear,
                .coordinates = choice_of(
                    node, "coordinate_transformation_mode", is_early ? "asymmetric" : "half_pixel",
                    Resize::Coordinates::asymmetric,
                    {"asymmetric", "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric",
                     "tf_half_pixel_for_nn", "align_corners", "tf_crop_and_resize"}),
                // Before opset 11 there was no choice, and no rule but what ONNX Runtime did.
                .rounding = Resize::Rounding::floor_unless_shrinking,
                .antialias = node.integer("antialias", 0) != 0,
                .exclude_outside = node.integer("exclude_outside", 0) != 0,
                .fill = node.real("extrapolation_value", 0),
                .cubic_slope = node.real("cubic_coeff_a", -0.75F)};
  if (!is_early && resize.filter == Resize::Filter::nearest) {
    resize.rounding = choice_of(node, "nearest_mode", "round_prefer_floor", Resize::Rounding::floor,
                                {"floor", "ceil", "round_prefer_floor", "round_prefer_ceil"});
  }
  return resize;
}

int64_t checked_size(double size) {
  if (!(size >= 0 && size <= kLongestAxis)) {
    fail("an axis would have {} elements, but must have from 0 up to the limit of {}", size,
         kLongestAxis);
  }
  return static_cast<int64_t>(size);
}

void take_scales(std::vector<ResizedAxis>& axes, const std::vector<double>& scales) {
  for (size_t i = 0; i < axes.size(); ++i) {
    axes[i].scale = static_cast<float>(scales[i]);
    if (!(axes[i].scale > 0)) fail("scales must be positive, but one is {}", scales[i]);
    axes[i].outputs = checked_size(axes[i].scale * static_cast<float>(axes[i].inputs));
  }
}

void take_sizes(std::vector<ResizedAxis>& axes, const std::vector<int64_t>& sizes,
                const std::string& policy) {
  for (size_t i = 0; i < axes.size(); ++i) {
    axes[i].outputs = checked_size(static_cast<double>(sizes[i]));
    axes[i].scale =
        axes[i].inputs == 0 ? 1 : static_cast<float>(sizes[i]) / static_cast<float>(axes[i].inputs);
  }
  if (policy == "stretch" || axes.empty()) return;
  if (policy != "not_larger" && policy != "not_smaller")
    fail("there is no keep_aspect_ratio_policy '{}'", excerpt(policy));
  const auto [least, most] = std::minmax_element(
      axes.begin(), axes.end(),
      [](const ResizedAxis& a, const ResizedAxis& b) { return a.scale < b.scale; });
  const float scale = (policy == "not_larger" ? least : most)->scale;
  for (ResizedAxis& axis : axes) {
    axis.scale = scale;
    axis.outputs = checked_size(std::round(scale * static_cast<float>(axis.inputs)));
  }
}

std::vector<ResizedAxis> resized_axes(const Lowering& op, bool is_early, bool crops) {
  const Shape& shape = op.input().shape;
  Shape named = checked_axes(op.node.integers("axes"), shape.rank());
  if (named.rank() == 0) named = all_axes(shape.rank());
  std::vector<ResizedAxis> axes;
  for (const int64_t axis : named)
    axes.push_back({static_cast<int>(axis), shape[static_cast<int>(axis)]});

  std::vector<double> scales = op.reals(is_early ? 1 : 2);
  if (const Attribute* written = op.node.find("scales", AttributeType::reals)) {
    scales.assign(written->reals.begin(), written->reals.end());
  }
  const std::vector<int64_t> sizes = op.integers(3);
  if (scales.size() + sizes.size() != axes.size() || (!scales.empty() && !sizes.empty())) {
    fail("it takes either {0} scales or {0} sizes, but has {1} and {2}", axes.size(), scales.size(),
         sizes.size());
  }
  if (sizes.empty()) {
    take_scales(axes, scales);
  } else {
    take_sizes(axes, sizes, op.node.text("keep_aspect_ratio_policy", "stretch"));
  }
  if (!crops) return axes;
  const std::vector<double> region = op.reals(1);
  if (region.size() != 2 * axes.size())
    fail("roi must have {} values, but has {}", 2 * axes.size(), region.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    axes[i].start = static_cast<float>(region[i]);
    axes[i].end = static_cast<float>(region[i + axes.size()]);
  }
  return axes;
}

Symbols resize(const Lowering& op) {
  const bool is_early = op.opset < 11 || op.node.op == "Upsample";
  Resize resize = sampling_of(op.node, is_early);
  std::vector<ResizedAxis> axes =
      resized_axes(op, is_early, resize.coordinates == Resize::Coordinates::tf_crop_and_resize);
  std::erase_if(axes, [](const ResizedAxis& axis) {
    return axis.scale == 1 && axis.outputs == axis.inputs && axis.start == 0 && axis.end == 1;
  });
  std::sort(axes.begin(), axes.end(),
            [](const ResizedAxis& a, const ResizedAxis& b) { return a.axis < b.axis; });
  const DType dtype = op.floats_or_bytes().dtype;
  Symbol x = op.cast(op.input(), DType::float32);
  // A node takes neighbouring axes at once. The taps of a depth multiply with those of a height, so
  // wide filters leave it to a node of its own.
  const bool is_narrow = resize.filter != Resize::Filter::cubic && !resize.antialias;
  const size_t most_axes = is_narrow && x.shape.rank() > 4 ? 3 : 2;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    checked_size(static_cast<double>(axis->inputs));
    resize.axes.insert(resize.axes.begin(),
                       {axis->axis, axis->outputs, axis->scale, axis->start, axis->end});
    op.spend_on_taps(graph::count_taps(resize, resize.axes[0], axis->inputs));
    if (resize.axes.size() == 3) {
      op.spend_on_taps(graph::count_taps(resize, resize.axes[0], axis->inputs) *
                       graph::count_taps(resize, resize.axes[1], axis[-1].inputs));
    }
    if (resize.axes.size() < most_axes && axis + 1 != axes.rend() && axis[1].axis + 1 == axis->axis)
      continue;
    x = op.graph.add(resize, {x});
    resize.axes.clear();
  }
  if (dtype != DType::float32 && resize.filter != Resize::Filter::nearest) {
    using Kind = layers::Activation::Kind;
    const float least = dtype == DType::int8 ? -128 : 0;
    x = op.map({Kind::clip, least, least + 255}, op.map({Kind::round}, x));
  }
  x.dtype = dtype;
  return {x.is_known() ? Symbol::of(x.known.to(dtype)) : x};
}

std::string unless_mode_is_known(const NodeProto& node, std::span<const StaticInfo> /*inputs*/) {
  const std::string mode = node.text("mode", "nearest");
  const bool is_known = mode == "nearest" || mode == "linear" || mode == "bilinear" ||
                        mode == "trilinear" || mode == "cubic";
  return is_known ? "" : fmt::format("in {} mode", excerpt(mode));
}

constexpr Operator kResizeOperators[] = {
    {"Resize",
     resize,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
     "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
     {1, 4},
     Operator::Needs::settings,
     1,
     unless_mode_is_known},
    {"Upsample", resize, "mode scales", {1, 2}, Operator::Needs::settings, 1, unless_mode_is_known},
};

}  // namespace

std::span<const Operator> resize_operators() {
  return kResizeOperators;
}

}  // namespace transom::onnx
