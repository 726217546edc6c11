#pragma once

#include <functional>
#include <optional>
#include <string>

#include "graph/graph.hpp"

// What passes and the executor ask about a node. Each question goes to the operator's `Rules`,
// which operators/rules.hpp describes.

namespace transom::graph {

class Backprop;
class WeightCache;

struct ResultType {
  Shape shape;
  DType dtype = DType::float32;
  Device device;
};
using ResultTypes = std::vector<ResultType>;

/// Counts that stay exact beyond 64 bits of products.
struct Cost {
  long double weights = 0;
  long double biases = 0;
  /// For the whole batch.
  long double multiply_adds = 0;
  /// The comparisons and sums of windows. Work that follows the tensors' sizes is not counted.
  long double window_steps = 0;

  long double parameters() const { return weights + biases; }
  long double work() const { return multiply_adds + window_steps; }
  Cost operator+(const Cost& other) const {
    return {weights + other.weights, biases + other.biases, multiply_adds + other.multiply_adds,
            window_steps + other.window_steps};
  }
};

struct LayoutNeeds {
  /// Of the result's axes in memory, outermost first. Further results of the same rank have it too,
  /// and the others are row-major.
  Shape order;
  /// Bit `i` is set if input `i` must have no gaps and lie in that order, or be row-major if it has
  /// another rank. Other inputs may have any strides.
  uint32_t dense_inputs = 0;
  /// The result may have any strides, as a part of a concatenation has.
  bool takes_strided_output = false;
  /// It changes the order in memory of its first input, and of its result, as fast as a copy does.
  bool reorders = false;
  /// The inputs, from this one on, that it may overwrite with its result.
  size_t first_overwritable = kNoValue;
  /// If set, a dense first input lies in this order instead.
  std::optional<Shape> first_input_order;
};

/// A view's place within its input.
struct View {
  int64_t offset = 0;
  Strides strides;
};

struct KernelOptions {
  /// Direct sums only, as in `ConvPlanOptions`.
  bool exact = false;
  /// Use each kernel's plain twin.
  bool plain = false;
  /// The graph is one call, which gives what the library's function of that name gives: in any
  /// type, on any device, and in the memory order of its input.
  bool single_call = false;
  /// Null, or where packed weights are looked for and kept.
  WeightCache* weights = nullptr;
  /// Set by the executor: the size of all the graph's weights.
  double weight_bytes = 0;

  const LayerKernels& kernels() const {
    return plain ? reference::layer_kernels() : cpu::layer_kernels();
  }
};

/// What a kernel works on. A tensor that is left out, or that nobody needs, is undefined.
struct Operands {
  std::span<const Tensor> inputs;
  std::span<const Tensor> outputs;
  /// The steps and operands of the node's post-ops.
  PostOps post_ops;
  Workspace& workspace;
  const Pass& pass;

  Tensor input(size_t index) const { return index < inputs.size() ? inputs[index] : Tensor(); }
  Tensor output(size_t index) const { return index < outputs.size() ? outputs[index] : Tensor(); }
};

/// A node made ready to run. It keeps no state, so any number of threads may run it at once.
struct Kernel {
  std::string name;
  std::function<void(const Operands&)> run;
};

class Operator {
 public:
  virtual ~Operator() = default;

  virtual std::string describe(NodeRef node) const = 0;
  virtual ResultTypes infer(NodeRef node) const = 0;
  virtual Cost cost(NodeRef node) const = 0;
  virtual LayoutNeeds layout(NodeRef node, const KernelOptions& options) const = 0;
  virtual Kernel kernel(NodeRef node, const KernelOptions& options) const = 0;
  virtual void differentiate(const Op& op, Backprop& backprop) const = 0;

  virtual std::optional<View> view(const Op& op, const Shape& input,
                                   const Strides& strides) const = 0;
  virtual bool takes_post_ops(NodeRef node) const = 0;
  virtual Kernel backward(NodeRef node, const KernelOptions& options) const = 0;
};

/// Defined in the operator's own file, so the library does not link without it.
template <class T>
const Operator& definition();
const Operator& definition_of(const Op& op);

inline std::string describe(NodeRef node) {
  return definition_of(node.node.op).describe(node);
}
inline Cost cost_of(NodeRef node) {
  return definition_of(node.node.op).cost(node);
}
/// Of a layer that a call has come down to.
Cost cost_of(const Layer& layer);

Op op_of(const Layer& layer);
/// The node as a layer without parameters, if a call could come down to its operator.
std::optional<Layer> layer_of(NodeRef node);

/// Such as "relu" or "add".
std::string_view name_of(const PostOp& post_op);
/// What was folded and fused into a node, such as " + batch norm + relu".
std::string describe_intake(const Node& node);
/// What an elementwise operator does to its first input, before any post-ops; else nothing.
std::optional<PostOp> as_post_op(const Op& op);

/// Whether it takes the maximum of each 2x2 block, and drops an odd last row or column.
bool is_max_pool_2x2(const Pooling& pooling);
/// Whether `MaxPoolWithWinners` can run it.
bool is_small_max_pool(const Pooling& pooling);

}  // namespace transom::graph
