// QuantizeLinear and DequantizeLinear. With one known scale and 8 bits they become the graph's own
// operators, which `use_integers` looks for. Every other form is spelled out in float.

#include <cmath>

#include "dialects/call/syntax.hpp"
#include "network/onnx/operators.hpp"
#include "network/onnx/quantisation.hpp"
#include "tensor/strides.hpp"

namespace transom::onnx {
namespace {

using Needs = Operator::Needs;
using Kind = layers::Activation::Kind;

constexpr size_t kScale = 1;
constexpr size_t kZeroPoint = 2;

/// Codes as the integers of this type that they are, which the graph holds in float32.
Quantisation as_integers(DType dtype) {
  return {1, dtype == DType::int8 ? 128 : 0};
}

std::optional<Quantisation> quantisation_of(const Lowering& op, DType dtype) {
  const auto is_number = [&](size_t i) {
    return !op.has(i) || (op.input(i).is_known() && op.input(i).shape.elements() == 1);
  };
  if (op.input().is_known() || size_of(dtype) != 1 || !is_number(kScale) || !is_number(kZeroPoint))
    return std::nullopt;
  const auto scale = static_cast<float>(op.real(kScale, 1));
  if (scale < 0 || !std::isnormal(scale) || std::isinf(256 * scale)) return std::nullopt;
  return Quantisation{scale,
                      static_cast<int32_t>(op.real(kZeroPoint, 0)) + as_integers(dtype).zero_point};
}

/// The shape in which scales or zero points that are not in blocks broadcast to `shape`.
Shape aligned(const NodeProto& node, const Shape& own, const Shape& shape) {
  if (own.elements() == 1) return Shape(std::vector<int64_t>(shape.rank(), 1));
  if (own.rank() == shape.rank() && broadcast_shapes(own, shape) == shape) return own;
  const int axis = checked_axis(node.integer("axis", 1), shape.rank());
  if (own != Shape{shape[axis]}) {
    fail("{} scales or zero points do not fit axis {} of {}", to_string(own), axis,
         to_string(shape));
  }
  return along_axis(shape[axis], axis, shape.rank());
}

/// The scales or the zero points as floats that broadcast to the first input.
Symbol spread(const Lowering& op, size_t index) {
  const Shape& shape = op.input().shape;
  const Symbol values = op.cast(op.input(index), DType::float32);
  const int64_t block = op.node.integer("block_size", 0);
  if (block == 0 || values.shape.elements() == 1)
    return op.graph.reshape(values, aligned(op.node, values.shape, shape));
  const int axis = checked_axis(op.node.integer("axis", 1), shape.rank());
  Shape blocks = shape;
  if (block > 0 && shape[axis] > 0) blocks[axis] = (shape[axis] - 1) / block + 1;
  if (block < 0 || values.shape != blocks) {
    fail("{} scales or zero points do not fit {} in blocks of {}", to_string(values.shape),
         to_string(shape), block);
  }
  op.spend_on_taps(static_cast<double>(shape[axis]));
  auto sources = std::make_shared<std::vector<int64_t>>();
  for (int64_t i = 0; i < shape[axis]; ++i) sources->push_back(i / block);
  return op.graph.add(graph::Gather{axis, sources}, {values});
}

/// From numbers that have been divided by their scales.
Symbol to_codes(const Lowering& op, const Symbol& scaled, const Symbol& zero_points, DType dtype) {
  const bool is_signed = dtype == DType::int8 || dtype == DType::int16;
  const float count = size_of(dtype) == 1 ? 256 : 65536;
  const float least = is_signed ? -count / 2 : 0;
  const Symbol codes = op.combine(Binary::add, op.map({Kind::round}, scaled), zero_points);
  return op.cast(op.map({Kind::clip, least, least + count - 1}, codes), dtype);
}

std::string unless_codes_are_held(const NodeProto& node, std::span<const StaticInfo> /*inputs*/) {
  const int64_t type = node.integer("output_dtype", 0);
  return type == 0 || dtype_from(type) ? "" : fmt::format("to {}", type_name(type));
}

Symbols quantize(const Lowering& op) {
  const DType dtype = op.has(kZeroPoint)
                          ? op.input(kZeroPoint).dtype
                          : dtype_from(op.node.integer("output_dtype", 0)).value_or(DType::uint8);
  if (is_floating(dtype) || size_of(dtype) > 2)
    fail("codes must be integers of 8 or 16 bits, but are {}", name_of(dtype));
  const Symbol x = op.cast(op.input(), DType::float32);
  if (const std::optional<Quantisation> q = quantisation_of(op, dtype)) {
    Symbol codes = op.graph.add(graph::Dequantise{as_integers(dtype)},
                                {op.graph.add(graph::Quantise{*q}, {x})});
    codes.dtype = dtype;
    return {codes};
  }
  return {to_codes(op, op.combine(Binary::divide, x, spread(op, kScale)),
                   op.has(kZeroPoint) ? spread(op, kZeroPoint) : scalar(0), dtype)};
}

Symbols dequantize(const Lowering& op) {
  const Symbol& x = op.input();
  if (op.node.has_centred_weights) {
    Symbol weights = op.graph.add_value(
        {.shape = x.shape, .dtype = x.dtype, .role = graph::Role::constant, .data = x.known});
    weights.known = {};
    return {
        op.combine(Binary::multiply, op.graph.add(graph::Copy{}, {weights}), spread(op, kScale))};
  }
  if (is_floating(x.dtype)) fail("codes must be integers, but are {}", name_of(x.dtype));
  if (op.has(kZeroPoint) && op.input(kZeroPoint).dtype != x.dtype) {
    fail("the codes are {}, but their zero point is {}", name_of(x.dtype),
         name_of(op.input(kZeroPoint).dtype));
  }
  Symbol numbers = op.cast(x, DType::float32);
  if (const std::optional<Quantisation> q = quantisation_of(op, x.dtype)) {
    return {op.graph.add(graph::Dequantise{*q},
                         {op.graph.add(graph::Quantise{as_integers(x.dtype)}, {numbers})})};
  }
  if (op.has(kZeroPoint)) numbers = op.combine(Binary::subtract, numbers, spread(op, kZeroPoint));
  return {op.combine(Binary::multiply, numbers, spread(op, kScale))};
}

Symbols quantize_dynamically(const Lowering& op) {
  const Symbol& x = op.floats();
  const auto extreme = [&](Reduction reduction, Binary binary) {
    const Symbol all = op.graph.reduce(reduction, x, all_axes(x.shape.rank()));
    return op.combine(binary, op.graph.reshape(all, {}), scalar(0));
  };
  const Symbol least = extreme(Reduction::min, Binary::minimum);
  const Symbol width =
      op.combine(Binary::subtract, extreme(Reduction::max, Binary::maximum), least);
  // As in ONNX Runtime, all zeros get a scale of 1.
  const Symbol scale = op.combine(Binary::add, op.combine(Binary::divide, width, scalar(255)),
                                  op.combine(Binary::equal, width, scalar(0)));
  const Symbol zero_point =
      to_codes(op, op.combine(Binary::divide, op.map({Kind::negate}, least), scale), scalar(0),
               DType::uint8);
  return {to_codes(op, op.combine(Binary::divide, x, scale), op.cast(zero_point, DType::float32),
                   DType::uint8),
          scale, zero_point};
}

const NodeProto& proto_of(const graph::Node& node) {
  return *std::get<std::shared_ptr<const NodeProto>>(node.as<graph::Written>()->form);
}

constexpr Operator kQuantiseOperators[] = {
    {"QuantizeLinear",
     quantize,
     "axis block_size output_dtype precision saturate",
     {2, 3},
     Needs::weights,
     1,
     unless_codes_are_held},
    {"DequantizeLinear",
     dequantize,
     "axis block_size output_dtype",
     {2, 3},
     Needs::weights,
     1,
     unless_codes_are_held},
    {"DynamicQuantizeLinear", quantize_dynamically, "", {1, 1}, Needs::nothing, 3},
};

}  // namespace

std::span<const Operator> quantise_operators() {
  return kQuantiseOperators;
}

bool is_quantised(const graph::Graph& written) {
  return std::ranges::any_of(written.nodes, [](const graph::Node& node) {
    const auto& form = node.as<graph::Written>()->form;
    return std::holds_alternative<std::shared_ptr<const NodeProto>>(form) &&
           proto_of(node).op == "DequantizeLinear";
  });
}

std::vector<bool> find_layer_weights(const graph::Graph& written) {
  std::vector<bool> are_weights(written.values.size(), true);
  for (const graph::ValueId id : written.outputs) are_weights[id] = false;
  for (auto node = written.nodes.rbegin(); node != written.nodes.rend(); ++node) {
    const std::string& op = proto_of(*node).op;
    const bool hands_on = call::is_among(op, "Identity Transpose") && are_weights[node->outputs[0]];
    for (size_t i = 0; i < node->inputs.size() && !hands_on; ++i) {
      const bool is_weight = i == 1 && call::is_among(op, "Conv ConvTranspose Gemm MatMul");
      if (node->inputs[i] != graph::kNoValue && !is_weight) are_weights[node->inputs[i]] = false;
    }
  }
  return are_weights;
}

bool keep_quantised(graph::Graph& written, graph::Node& node) {
  if (proto_of(node).op != "DequantizeLinear") return false;
  NodeProto proto = proto_of(node);
  const graph::NodeRef ref{written, node};
  const Tensor codes = ref.constant(0);
  const Tensor zero_points = ref.constant(kZeroPoint);
  if (size_of(codes.dtype()) != 1 || codes.elements() == 0 || proto.integer("block_size", 0) != 0 ||
      (zero_points.defined() && zero_points.dtype() != codes.dtype()))
    return false;
  const Tensor centred = Tensor::empty(codes.shape(), DType::int16);
  centred.copy_from(codes);
  const auto is_zero = [](int16_t code) { return code == 0; };
  if (zero_points.defined() && !std::ranges::all_of(zero_points.to_vector<int16_t>(), is_zero)) {
    const Tensor each = zero_points.reshape(aligned(proto, zero_points.shape(), codes.shape()));
    const std::vector<int16_t> offsets = broadcast(each, codes.shape()).to_vector<int16_t>();
    auto* first = centred.data<int16_t>();
    std::transform(first, first + centred.elements(), offsets.begin(), first,
                   std::minus<int16_t>());
  }
  graph::Value value = ref.input();
  value.dtype = DType::int16;
  value.data = centred;
  node.inputs = {written.add(std::move(value)), node.inputs[kScale]};
  proto.has_centred_weights = true;
  node.op = graph::Written{std::make_shared<const NodeProto>(std::move(proto))};
  return true;
}

}  // namespace transom::onnx
