// The operators on the codes of a quantised network.

#include "graph/operators/integers.hpp"

#include "geometry/validate.hpp"
#include "graph/operators/convolution.hpp"
#include "graph/operators/rules.hpp"
#include "graph/weight_cache.hpp"
#include "ops/images.hpp"

namespace transom::graph {
namespace {

const IntegerKernels& integer_kernels(const KernelOptions& options) {
  return options.plain ? reference::integer_kernels() : cpu::integer_kernels();
}

const char* name_of(const CodeStep& step) {
  // In the order of the kinds.
  constexpr std::array kNames{"table", "add", "multiply"};
  return kNames[static_cast<size_t>(step.kind)];
}

std::string names_of(const std::vector<CodeStep>& steps) {
  std::string text;
  for (const CodeStep& step : steps) text.append(" + ").append(name_of(step));
  return text;
}

struct WithoutGradient {
  static void differentiate(const auto& /*op*/, Backprop& /*g*/) {
    fail("a quantised model cannot be trained: train the float model, and quantise that");
  }
};

/// Between numbers and codes, in any order in memory.
template <DType kResult>
struct Conversion : WithoutWeights, WithoutGradient {
  static std::string describe(const auto& op, NodeRef /*node*/) {
    return fmt::format("{}[scale {}, zero point {}]",
                       kResult == DType::uint8 ? "Quantise" : "Dequantise", op.quantisation.scale,
                       op.quantisation.zero_point);
  }
  static ResultTypes infer(const auto& /*op*/, NodeRef node) {
    return {{node.input().shape, kResult}};
  }
  static LayoutNeeds layout(const auto& /*op*/, NodeRef node, const KernelOptions& /*options*/) {
    return {.order = order_of(node.input()), .takes_strided_output = true, .reorders = true};
  }
};

/// Channels last. An input is copied only if its own channels do not follow each other.
template <class Window>
LayoutNeeds code_window_layout(const Window& window, NodeRef node) {
  const int rank = node.input().shape.rank();
  LayoutNeeds needs{.order = channels_last(rank, window.layout, window.geometry.spatial_axes),
                    .takes_strided_output = node.output().dtype == DType::uint8};
  for (size_t i = 0; i < node.node.inputs.size(); ++i) {
    const Value& x = node.input(i);
    for (int axis = 0; axis < rank; ++axis) {
      const bool suits = axis == needs.order[rank - 1] ? x.strides[axis] == 1 : x.strides[axis] > 0;
      if (x.shape[axis] > 1 && !suits) needs.dense_inputs |= 1U << i;
    }
  }
  return needs;
}

/// A single pixel can become a part of a concatenation of planes, which sets its channels apart.
bool has_channels_apart(const Tensor& images) {
  const int last = images.rank() - 1;
  return images.shape()[last] > 1 && images.strides()[last] != 1;
}

Tensor with_channels_together(const Tensor& images) {
  return has_channels_apart(images) ? images.clone() : images;
}

template <class Write>
void write_with_channels_together(const Tensor& images, const Write& write) {
  if (!has_channels_apart(images)) return write(images);
  const Tensor dense = Tensor::empty(images.shape(), images.dtype());
  write(dense);
  images.copy_from(dense);
}

/// Of images whose rows follow each other as their pixels do.
Tensor as_one_row(const Tensor& images) {
  Shape shape = images.shape();
  const int rows = shape.rank() - 3;
  shape[rows + 1] *= std::exchange(shape[rows], 1);
  return Tensor::wrap(images.raw_data(), images.dtype(), shape, images.strides());
}

/// Undefined unless every four codes along this axis are an aligned word.
Tensor as_words(const Tensor& codes, int axis) {
  constexpr int64_t kWord = sizeof(float);
  Shape shape = codes.shape();
  Strides strides = codes.strides();
  if (codes.dtype() != DType::uint8 || strides[axis] != 1 ||
      reinterpret_cast<uintptr_t>(codes.raw_data()) % kWord != 0)
    return {};
  for (int i = 0; i < shape.rank(); ++i) {
    int64_t& bytes = i == axis ? shape[i] : strides[i];
    if (bytes % kWord != 0 && (i == axis || shape[i] > 1)) return {};
    bytes /= kWord;
  }
  return Tensor::wrap(codes.raw_data(), DType::float32, shape, strides);
}

}  // namespace

void copy_in_words(const LayerKernels& kernels, const Tensor& from, const Tensor& to) {
  for (int axis = 0; axis < to.rank() && to.dtype() == DType::uint8; ++axis) {
    const Tensor from_words = as_words(from, axis);
    const Tensor to_words = as_words(to, axis);
    if (from_words.defined() && to_words.defined()) return kernels.copy(from_words, to_words);
  }
  kernels.copy(from, to);
}

IntegerConvProblem with_cache(IntegerConvProblem problem, const KernelOptions& options) {
  // Layers that share their weights may differ in their zero points, which packing may take in.
  if (options.weights != nullptr) {
    problem.packed =
        &options.weights->of(problem.weights, Tensor::full({1}, problem.input_zero_point));
  }
  problem.weight_bytes = options.weight_bytes;
  return problem;
}

template <>
struct Rules<Quantise> : Conversion<DType::uint8> {
  static Kernel kernel(const Quantise& op, NodeRef /*node*/, const KernelOptions& options) {
    return {"quantise", [op, &kernels = integer_kernels(options)](const Operands& t) {
              kernels.quantise(t.inputs[0], op.quantisation, t.outputs[0]);
            }};
  }
};

template <>
struct Rules<Dequantise> : Conversion<DType::float32> {
  static Kernel kernel(const Dequantise& op, NodeRef /*node*/, const KernelOptions& options) {
    return {"dequantise", [op, &kernels = integer_kernels(options)](const Operands& t) {
              kernels.dequantise(t.inputs[0], op.quantisation, t.outputs[0]);
            }};
  }
};

template <>
struct Rules<IntegerConvolution> : WithoutGradient {
  static std::string describe(const IntegerConvolution& op, NodeRef /*node*/) {
    return fmt::format("Integer{}{}", describe_convolution(op.convolution),
                       names_of(op.problem->steps));
  }

  static ResultTypes infer(const IntegerConvolution& op, NodeRef /*node*/) {
    return {{op.convolution.output_shape(), op.problem->result}};
  }

  static Cost cost(const IntegerConvolution& op, NodeRef /*node*/) {
    return convolution_cost(op.convolution, static_cast<double>(op.problem->bias.size()));
  }

  static LayoutNeeds layout(const IntegerConvolution& op, NodeRef node,
                            const KernelOptions& /*options*/) {
    return code_window_layout(op.convolution, node);
  }

  static Kernel kernel(const IntegerConvolution& op, NodeRef node, const KernelOptions& options) {
    validate("Conv", op.convolution);
    IntegerConvProblem problem = with_cache(*op.problem, options);
    const bool joins = joins_rows(op.convolution, node, /*first_operand=*/1);
    if (joins) problem.geometry = with_rows_joined(problem.geometry);
    const std::shared_ptr<const IntegerConv> conv = integer_kernels(options).plan_conv(problem);
    return {conv->algorithm() + names_of(problem.steps),
            [conv, joins, window = op.convolution](const Operands& t) {
              const auto images = [&](const Tensor& tensor) {
                const Tensor view = nhwc_view(tensor, window);
                return joins ? as_one_row(view) : view;
              };
              std::array<Tensor, 1 + kMaxPostOperands> inputs;
              for (size_t i = 0; i < t.inputs.size(); ++i)
                inputs[i] = with_channels_together(images(t.inputs[i]));
              write_with_channels_together(images(t.outputs[0]), [&](const Tensor& output) {
                conv->run(inputs[0], output, std::span(inputs).subspan(1, t.inputs.size() - 1),
                          t.workspace);
              });
            }};
  }
};

template <>
struct Rules<CodeMap> : WithoutWeights, WithoutGradient {
  static std::string describe(const CodeMap& op, NodeRef /*node*/) {
    return fmt::format("int8 {}", name_of(*op.step));
  }

  static ResultTypes infer(const CodeMap& /*op*/, NodeRef node) {
    const Shape& shape = node.input().shape;
    return {{node.has(1) ? broadcast_shapes(shape, node.input(1).shape) : shape, DType::uint8}};
  }

  static LayoutNeeds layout(const CodeMap& /*op*/, NodeRef node, const KernelOptions& /*options*/) {
    return {.order = order_of_largest_input(node, node.output().shape.rank()),
            .takes_strided_output = true,
            .first_overwritable = 0};
  }

  static Kernel kernel(const CodeMap& op, NodeRef node, const KernelOptions& options) {
    return {describe(op, node), [op, &kernels = integer_kernels(options)](const Operands& t) {
              const Shape& shape = t.outputs[0].shape();
              kernels.apply(*op.step, broadcast(t.inputs[0], shape),
                            op.step->has_operand() ? broadcast(t.inputs[1], shape) : Tensor(),
                            t.outputs[0]);
            }};
  }
};

template <>
struct Rules<CodeAverage> : WithoutWeights, WithoutGradient {
  static std::string describe(const CodeAverage& /*op*/, NodeRef /*node*/) {
    return "int8 average";
  }

  static ResultTypes infer(const CodeAverage& op, NodeRef /*node*/) {
    return {{op.pooling.output_shape(), DType::uint8}};
  }

  static LayoutNeeds layout(const CodeAverage& op, NodeRef node, const KernelOptions& /*options*/) {
    return code_window_layout(op.pooling, node);
  }

  static Kernel kernel(const CodeAverage& op, NodeRef node, const KernelOptions& options) {
    return {describe(op, node), [op, &kernels = integer_kernels(options)](const Operands& t) {
              const Tensor input = with_channels_together(nhwc_view(t.inputs[0], op.pooling));
              write_with_channels_together(
                  nhwc_view(t.outputs[0], op.pooling), [&](const Tensor& output) {
                    kernels.average(op.pooling, input, op.zero_point, op.factor, op.range, output);
                  });
            }};
  }
};

template <>
struct Rules<Repeat> : WithoutWeights, WithoutGradient {
  static std::string describe(const Repeat& op, NodeRef /*node*/) {
    return fmt::format("Repeat[{}]", fmt::join(op.times, " "));
  }

  static ResultTypes infer(const Repeat& op, NodeRef node) {
    Shape shape = node.input().shape;
    for (int axis = 0; axis < shape.rank(); ++axis) shape[axis] *= op.times[axis];
    return {like(node.input(), shape)};
  }

  static LayoutNeeds layout(const Repeat& /*op*/, NodeRef node, const KernelOptions& /*options*/) {
    return {.order = order_of(node.input()), .takes_strided_output = true};
  }

  /// One copy, in which the repeats of each axis are a further axis.
  static Kernel kernel(const Repeat& op, NodeRef /*node*/, const KernelOptions& options) {
    return {"int8 repeat", [op, &kernels = options.kernels()](const Operands& t) {
              const Tensor& from = t.inputs[0];
              const Tensor& to = t.outputs[0];
              Shape shape = from.shape();
              Strides from_strides = from.strides();
              Strides to_strides = to.strides();
              for (int axis = 0; axis < from.rank(); ++axis) {
                if (op.times[axis] == 1) continue;
                shape.push_back(op.times[axis]);
                from_strides.push_back(0);
                to_strides.push_back(to.strides()[axis]);
                to_strides[axis] *= op.times[axis];
              }
              copy_in_words(kernels,
                            Tensor::wrap(from.raw_data(), from.dtype(), shape, from_strides),
                            Tensor::wrap(to.raw_data(), to.dtype(), shape, to_strides));
            }};
  }
};

template const Operator& definition<Quantise>();
template const Operator& definition<Dequantise>();
template const Operator& definition<IntegerConvolution>();
template const Operator& definition<CodeMap>();
template const Operator& definition<CodeAverage>();
template const Operator& definition<Repeat>();

}  // namespace transom::graph
