// Resize and its forerunner Upsample, an axis at a time. Positions are worked out in float32, as
// ONNX Runtime does: rounding decides which of two equally near neighbours is taken.

#include <cmath>

#include "io/messages.hpp"
#include "network/onnx/operators.hpp"
#include "tensor/strides.hpp"

namespace transom::onnx {
namespace {

// Float32 tells no positions apart beyond this.
constexpr int64_t kLongestAxis = 1 << 24;

struct ResizedAxis {
  int axis = 0;
  int64_t inputs = 1;
  int64_t outputs = 1;
  float scale = 1;
  /// The part of the input that tf_crop_and_resize takes, from 0 to 1.
  float start = 0;
  float end = 1;
};

class Sampler {
 public:
  Sampler(const NodeProto& node, bool is_early)
      : is_linear_(node.text("mode", "nearest") != "nearest"),
        coordinates_(
            node.text("coordinate_transformation_mode", is_early ? "asymmetric" : "half_pixel")),
        rounding_(is_early ? "" : node.text("nearest_mode", "round_prefer_floor")),
        antialias_(node.integer("antialias", 0) != 0),
        excludes_outside_(node.integer("exclude_outside", 0) != 0),
        fill_(node.real("extrapolation_value", 0)) {}

  bool crops() const { return coordinates_ == "tf_crop_and_resize"; }

  double most_taps(const ResizedAxis& axis) const {
    const int64_t covered = antialias_ ? std::max(axis.inputs, axis.outputs) : axis.outputs;
    return static_cast<double>(covered) * (is_linear_ ? 2 : 1);
  }

  layers::Resampling operator()(const ResizedAxis& axis) const {
    layers::Resampling result{.axis = axis.axis, .fill = fill_};
    for (int64_t i = 0; i < axis.outputs; ++i) {
      const float x = position(axis, static_cast<float>(i));
      if (crops() && !(x >= 0 && x <= static_cast<float>(axis.inputs - 1))) {
        // No taps: it lies outside the input.
      } else if (is_linear_) {
        add_neighbours(axis, x, result.taps);
      } else {
        result.taps.push_back({std::clamp<int64_t>(nearest(axis, x), 0, axis.inputs - 1)});
      }
      result.starts.push_back(result.taps.size());
    }
    return result;
  }

 private:
  float position(const ResizedAxis& axis, float x) const {
    const auto inputs = static_cast<float>(axis.inputs);
    const auto outputs = static_cast<float>(axis.outputs);
    const float centred = (x + 0.5F) / axis.scale - 0.5F;
    if (coordinates_ == "half_pixel") return centred;
    if (coordinates_ == "asymmetric") return x / axis.scale;
    if (coordinates_ == "pytorch_half_pixel") return axis.outputs == 1 ? 0 : centred;
    if (coordinates_ == "align_corners")
      return axis.outputs == 1 ? 0 : x * (inputs - 1) / (outputs - 1);
    if (coordinates_ == "tf_half_pixel_for_nn") return (x + 0.5F) / axis.scale;
    if (coordinates_ == "half_pixel_symmetric") {
      return inputs / 2 * (1 - outputs / (axis.scale * inputs)) + centred;
    }
    if (!crops()) fail("there is no coordinate_transformation_mode '{}'", excerpt(coordinates_));
    if (axis.outputs == 1) return (axis.start + axis.end) / 2 * (inputs - 1);
    return axis.start * (inputs - 1) + x * (axis.end - axis.start) * (inputs - 1) / (outputs - 1);
  }

  int64_t nearest(const ResizedAxis& axis, float x) const {
    // Before opset 11 there was no choice, and no rule but what ONNX Runtime did.
    if (rounding_.empty()) return std::llround(axis.scale < 1 ? std::ceil(x) : std::floor(x));
    if (rounding_ == "floor") return std::llround(std::floor(x));
    if (rounding_ == "ceil") return std::llround(std::ceil(x));
    if (rounding_ == "round_prefer_floor") return std::llround(std::ceil(x - 0.5));
    if (rounding_ != "round_prefer_ceil") fail("there is no nearest_mode '{}'", excerpt(rounding_));
    return std::llround(std::floor(x + 0.5));
  }

  /// A triangle around `x`, which antialiasing widens when it shrinks. A tap of no weight is left
  /// out, so that a NaN there does not reach the output.
  void add_neighbours(const ResizedAxis& axis, double x,
                      std::vector<layers::Resampling::Tap>& taps) const {
    const double reach = antialias_ ? 1 / std::min<double>(axis.scale, 1) : 1;
    const size_t first = taps.size();
    double sum = 0;
    for (auto i = static_cast<int64_t>(std::floor(x - reach)) + 1;
         static_cast<double>(i) < x + reach; ++i) {
      const int64_t source = std::clamp<int64_t>(i, 0, axis.inputs - 1);
      if (source != i && excludes_outside_) continue;
      if (taps.size() == first || taps.back().source != source) taps.push_back({source, 0});
      const auto weight = static_cast<float>(1 - std::abs(static_cast<double>(i) - x) / reach);
      taps.back().weight += weight;
      sum += weight;
    }
    for (size_t i = first; i < taps.size(); ++i) taps[i].weight /= static_cast<float>(sum);
  }

  bool is_linear_;
  std::string coordinates_;
  std::string rounding_;
  bool antialias_;
  bool excludes_outside_;
  float fill_;
};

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

Values resize(const Lowering& op) {
  const bool is_early = op.opset < 11 || op.node.op == "Upsample";
  const Sampler sampler(op.node, is_early);
  std::vector<ResizedAxis> axes = resized_axes(op, is_early, sampler.crops());
  std::erase_if(axes, [](const ResizedAxis& axis) {
    return axis.scale == 1 && axis.outputs == axis.inputs && axis.start == 0 && axis.end == 1;
  });
  for (const ResizedAxis& axis : axes) op.spend_on_taps(sampler.most_taps(axis));
  Value x = op.floats();
  // The width first: the pass over the height then handles whole rows.
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    checked_size(static_cast<double>(axis->inputs));
    if (axis->inputs == 0 && axis->outputs > 0) fail("the input {} is empty", to_string(x.shape));
    Shape shape = x.shape;
    shape[axis->axis] = axis->outputs;
    x = op.add(sampler(*axis), {x}, shape);
  }
  return {x};
}

std::string unless_nearest_or_linear(const NodeProto& node, std::span<const Foresight> /*inputs*/) {
  const std::string mode = node.text("mode", "nearest");
  const bool is_known = mode == "nearest" || mode == "linear" || mode == "bilinear";
  return is_known ? "" : fmt::format("in {} mode", excerpt(mode));
}

constexpr Operator kOperators[] = {
    {"Resize",
     resize,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
     "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
     {1, 4},
     Operator::Needs::settings,
     1,
     unless_nearest_or_linear},
    {"Upsample",
     resize,
     "mode scales",
     {1, 2},
     Operator::Needs::settings,
     1,
     unless_nearest_or_linear},
};

}  // namespace

std::span<const Operator> resize_operators() {
  return kOperators;
}

}  // namespace transom::onnx
