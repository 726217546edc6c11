#include <cmath>

#include "io/strings.hpp"
#include "port/windows.hpp"
#include "runtime/fail.hpp"

namespace transom::porting {
namespace {

using Attributes = std::vector<std::string>;

std::string ints(std::string_view name, const Axes& axes, int64_t Axis::*field) {
  return fmt::format("{}={}", name, list(sizes_of(axes, field)));
}

/// All beginnings, then all ends.
Shape sides(const Axes& axes) {
  Shape all = sizes_of(axes, &Axis::pad_before);
  for (const Axis& axis : axes) all.push_back(axis.pad_after);
  return all;
}

std::string pads(const Axes& axes) {
  return "pads=" + list(sides(axes));
}

/// Python tells a float attribute from an int by its decimal point.
std::string real(double number) {
  const std::string text = fmt::format("{}", number);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

Attributes window(const Axes& axes) {
  Attributes attributes{ints("kernel_shape", axes, &Axis::kernel),
                        ints("strides", axes, &Axis::stride)};
  if (is_dilated(axes)) attributes.push_back(ints("dilations", axes, &Axis::dilation));
  return attributes;
}

/// Has one call operator for each kind of operation.
class OnnxWriter {
 public:
  explicit OnnxWriter(const Source& source) : source_(source), script_(source) {}

  Script write() {
    script_.write_nodes(*this);
    if (nodes_.empty()) apply("Identity");
    nodes_.back().output = "y";
    for (const Node& node : nodes_) print(node);
    return script_;
  }

  template <class Op>
  void operator()(const Op& /*op*/) {
    script_.refuse("ONNX");
  }

  void operator()(const Convolution& convolution) {
    const Windows windows = windows_of(convolution.geometry, script_);
    Axes axes = windows.axes;
    std::vector<std::string> inputs{"w"};
    if (convolution.weight_layout == WeightLayout::hwcm) {
      inputs[0] = add("Reshape", {"w", constant(as_grouped_filters(axes))});
    }
    if (convolution.weight_layout != WeightLayout::oihw)
      inputs[0] = add("Transpose", inputs, {"perm=" + list(to_oihw(axes.size()))});
    if (has(kBias)) inputs.emplace_back("b");
    if (convolution.transposed) inputs[0] = lengthened(inputs[0], axes);
    Attributes attributes = window(axes);
    if (convolution.transposed) {
      script_.every_size = source_.grows;
      Shape extra;
      for (Axis& axis : axes) {
        const int64_t cut = full_size(axis) - axis.pad_before - axis.input;
        axis.pad_after = std::max<int64_t>(cut, 0);
        extra.push_back(axis.pad_after - cut);
      }
      attributes.insert(attributes.end(), {pads(axes), "output_padding=" + list(extra)});
    } else if (convolution.geometry.pad_mode != PadMode::zeros) {
      pad(axes, convolution.geometry.pad_mode);
    } else {
      attributes.push_back(padding(windows));
    }
    attributes.push_back(fmt::format("group={}", convolution.geometry.groups));
    apply(convolution.transposed ? "ConvTranspose" : "Conv", inputs, attributes);
  }

  void operator()(const Pooling& pooling) {
    const PoolGeometry& geometry = pooling.geometry;
    if (source_.returns_indices)
      fail("ONNX numbers the positions of maxima in its own way: port the call without them");
    if (geometry.channel_window * geometry.batch_window > 1) return across(geometry);
    const std::string type = pooling.kind == Pooling::Kind::max ? "MaxPool" : "AveragePool";
    const Windows windows = windows_of(geometry, script_);
    const Axes& axes = windows.axes;
    if (geometry.adaptive) {
      const bool global = windows.is_global();
      const std::optional<Axes> plain = windows.as_plain();
      if (!plain) fail("ONNX has no adaptive pooling, and these windows differ in size or overlap");
      script_.every_size = global && !source_.grows;
      return global ? apply("Global" + type) : apply(type, {}, window(*plain));
    }
    Attributes attributes = window(axes);
    const bool fixed = pooling.kind == Pooling::Kind::average && pooling.divisor == Divisor::fixed;
    // With a fixed divisor every window must count in full, overhang included.
    const bool overhangs = windows.rule == SizeRule::ceil && !fixed;
    attributes.insert(attributes.end(), {overhangs ? pads(axes) : padding(windows),
                                         fmt::format("ceil_mode={:d}", overhangs)});
    if (pooling.kind == Pooling::Kind::average) {
      attributes.push_back(
          fmt::format("count_include_pad={:d}", pooling.divisor != Divisor::input_taps));
    }
    apply(type, {}, attributes);
    if (!fixed) return;
    apply("Mul", {constant(static_cast<double>(sizes_of(axes, &Axis::kernel).elements()) /
                           pooling.fixed_divisor)});
  }

  void operator()(const layers::Unpooling& /*unpooling*/) {
    fail("ONNX's MaxUnpool numbers its positions in its own way, so no node takes these");
  }

  void operator()(const layers::Dropout& dropout) {
    // Without its third input, the node does what dropout does outside training.
    if (!dropout.training) return apply("Dropout", {constant(dropout.rate)});
    if (dropout.rate == 1 || dropout.noise_shape.rank() > 0) {
      fail("ONNX's Dropout draws once for each element, with a rate below 1");
    }
    const std::string rate = constant(dropout.rate);
    // 9 is ONNX's number for bool, which no attribute of a Constant holds.
    apply("Dropout", {rate, add("Cast", {constant(1.0)}, {"to=9"})});
  }

  void operator()(const layers::Dense& dense) {
    apply("MatMul", {dense.weight_layout == WeightLayout::hwio ? "w" : add("Transpose", {"w"})});
    if (has(kBias)) apply("Add", {"b"});
  }

  void operator()(const layers::BatchNorm& norm) {
    if (!has(kWeight) || !has(kBias))
      fail("ONNX's BatchNormalization has both a scale and a shift");
    apply("BatchNormalization", {"w", "b", "mean", "variance"}, {"epsilon=" + real(norm.epsilon)});
  }

  void operator()(const layers::GroupNorm& norm) {
    if (!has(kWeight) || !has(kBias))
      fail("ONNX's GroupNormalization has both a scale and a shift");
    apply("GroupNormalization", {"w", "b"},
          {fmt::format("num_groups={}", norm.groups), "epsilon=" + real(norm.epsilon)});
  }

  void operator()(const layers::Activation& activation) {
    using Kind = layers::Activation::Kind;
    const std::string alpha = fmt::format("alpha={:#}", activation.alpha);
    const Attributes line{alpha, fmt::format("beta={:#}", activation.beta)};
    // clang-format off
    switch (activation.kind) {
      case Kind::sigmoid:      return apply("Sigmoid");
      case Kind::tanh:         return apply("Tanh");
      case Kind::softplus:     return apply("Softplus");
      case Kind::mish:         return apply("Mish");
      case Kind::gelu:         return apply("Gelu");
      case Kind::gelu_tanh:    return apply("Gelu", {}, {R"(approximate="tanh")"});
      case Kind::leaky_relu:   return apply("LeakyRelu", {}, {alpha});
      case Kind::elu:          return apply("Selu", {}, {alpha, fmt::format("gamma={:#}", activation.beta)});
      case Kind::hard_sigmoid: return apply("HardSigmoid", {}, line);
      case Kind::hard_swish:   return apply("Mul", {add("HardSigmoid", {current_}, line)});
      case Kind::swish:        return apply("Mul", {add("Sigmoid", {add("Mul", {current_, constant(activation.alpha)})})});
      case Kind::clip:         break;
      default:                 script_.refuse("ONNX");
    }
    // clang-format on
    if (activation.alpha == 0) apply("Relu");
    if (activation.alpha != 0 && !std::isinf(activation.alpha))
      apply("Max", {constant(activation.alpha)});
    if (!std::isinf(activation.beta)) apply("Min", {constant(activation.beta)});
  }

  void operator()(const layers::Softmax& softmax) {
    apply(softmax.logarithm ? "LogSoftmax" : "Softmax", {}, {fmt::format("axis={}", softmax.axis)});
  }

  void operator()(const layers::Reshape& reshape) {
    const Shape& input = script_.node().input().shape;
    if (input.rank() > 2 && reshape.shape.rank() == 2 && input[0] == reshape.shape[0])
      return apply("Flatten", {}, {"axis=1"});
    script_.every_size = false;
    apply("Reshape", {constant(reshape.shape)});
  }

  void operator()(const graph::Transpose& transpose) {
    apply("Transpose", {}, {"perm=" + list(transpose.axes)});
  }

  void operator()(const layers::Padding& padding) {
    const std::optional<Axes> axes = padded_axes(padding, Layout::nchw);
    if (!axes) fail("only the padding of spatial axes can be ported to ONNX");
    pad(*axes, padding.mode, padding.value);
  }

  void operator()(const layers::Resize& resize) {
    using Coordinates = layers::Resize::Coordinates;
    const Shape& input = script_.node().input().shape;
    const std::optional<size_t> choice = choose_sampling(
        resize, input,
        {{},
         {.filter = layers::Resize::Filter::linear, .coordinates = Coordinates::half_pixel},
         {.filter = layers::Resize::Filter::linear, .coordinates = Coordinates::align_corners}},
        /*by_size=*/false);
    if (!choice || !has_spatial_axes(input.rank())) script_.refuse("ONNX");
    script_.every_size = source_.grows;
    std::vector<std::string> factors{"1.0", "1.0"};
    for (const auto& axis : resize.axes) factors.push_back(real(axis.scale));
    const std::string scales =
        add("Constant", {}, {"value_floats=[" + strings::join(factors) + "]"});
    constexpr std::array kCoordinates{"asymmetric", "half_pixel", "align_corners"};
    Attributes attributes{
        *choice == 0 ? R"(mode="nearest")" : R"(mode="linear")",
        fmt::format(R"(coordinate_transformation_mode="{}")", kCoordinates[*choice])};
    if (*choice == 0) attributes.emplace_back(R"(nearest_mode="floor")");
    apply("Resize", {"", scales}, attributes);
  }

 private:
  struct Node {
    std::string type;
    std::vector<std::string> inputs;
    Attributes attributes;
    std::string output;
  };

  bool has(size_t input) const { return script_.node().has(input); }

  /// Returns the name of its result.
  std::string add(const std::string& type, const std::vector<std::string>& inputs,
                  const Attributes& attributes = {}) {
    return nodes_.emplace_back(Node{type, inputs, attributes, fmt::format("t{}", nodes_.size())})
        .output;
  }

  /// Adds a node whose first input is the result so far.
  void apply(const std::string& type, std::vector<std::string> inputs = {},
             const Attributes& attributes = {}) {
    inputs.insert(inputs.begin(), current_);
    current_ = add(type, inputs, attributes);
  }

  std::string constant(const Shape& numbers) {
    return add("Constant", {}, {"value_ints=" + list(numbers)});
  }
  std::string constant(double number) {
    return add("Constant", {}, {"value_float=" + real(number)});
  }

  std::string last_axes(int count) {
    Shape axes;
    for (int axis = -count; axis < 0; ++axis) axes.push_back(axis);
    return constant(axes);
  }

  void pad(const Axes& axes, PadMode mode, double value = 0) {
    constexpr std::array kModes{"constant", "reflect", "edge", "wrap"};
    apply("Pad", {constant(sides(axes)), value == 0 ? "" : constant(value), last_axes(axes.size())},
          {fmt::format(R"(mode="{}")", kModes[static_cast<int>(mode)])});
  }

  /// ONNX Runtime needs an output_padding below the stride. PyTorch's may reach up to the
  /// dilation, which is as far as one more tap of zero reaches.
  std::string lengthened(const std::string& weights, Axes& axes) {
    Axes taps;
    for (Axis& axis : axes) {
      const int64_t more = axis.pad_before + axis.input - full_size(axis) >= axis.stride ? 1 : 0;
      taps.push_back({.pad_after = more});
      axis.kernel += more;
    }
    return is_padded(taps)
               ? add("Pad", {weights, constant(sides(taps)), "", last_axes(axes.size())})
               : weights;
  }

  /// ONNX Runtime gets auto_pad wrong with dilation, and with a stride beyond the kernel.
  std::string padding(const Windows& windows) {
    const Axes& axes = windows.axes;
    const bool safe = !is_dilated(axes) &&
                      std::all_of(axes.begin(), axes.end(),
                                  [](const Axis& axis) { return axis.kernel >= axis.stride; });
    return windows.padding_varies() && safe ? R"(auto_pad="SAME_UPPER")"
                                            : pads(windows.padded(script_));
  }

  void across(const PoolGeometry& geometry) {
    const bool channels = geometry.channel_window > 1;
    script_.every_size = false;
    Shape runs = channels ? Shape{0, -1, geometry.channel_window}
                          : Shape{-1, geometry.batch_window, geometry.channels};
    for (const Axis& axis : axes_of(geometry)) runs.push_back(axis.input);
    apply("Reshape", {constant(runs)});
    apply("ReduceMax", {constant(Shape{channels ? 2 : 1})}, {"keepdims=0"});
  }

  void print(const Node& node) {
    const std::string head = fmt::format(
        R"("{}", [{}], ["{}"])", node.type,
        node.inputs.empty() ? "" : '"' + strings::join(node.inputs, R"(", ")") + '"', node.output);
    if (node.attributes.size() < 2) {
      return script_.add("helper.make_node({}{}),", head,
                         node.attributes.empty() ? "" : ", " + node.attributes[0]);
    }
    script_.add("helper.make_node(");
    script_.add("    {},", head);
    for (const std::string& attribute : node.attributes) script_.add("    {},", attribute);
    script_.add("),");
  }

  const Source& source_;
  std::vector<Node> nodes_;
  std::string current_ = "x";
  Script script_;
};

}  // namespace

Script write_onnx(const Source& source) {
  return OnnxWriter(source).write();
}

}  // namespace transom::porting
