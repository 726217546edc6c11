#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "graph/integer_ops.hpp"
#include "kernels/layer_kernels.hpp"
#include "transom/call.hpp"
#include "transom/model.hpp"

// The operators of a graph, as plain attributes. Those that a call can come down to are public, in
// transom/layer.hpp. What each one does is in its file under operators/.

namespace transom::onnx {
struct NodeProto;
}

namespace transom::graph {

using ValueId = size_t;
/// Stands for an input or an output that is left out.
constexpr ValueId kNoValue = static_cast<ValueId>(-1);

/// The same elements in another type, on another device or in another order in memory.
struct Copy {
  DType dtype = DType::float32;
  Device device;
};

/// Of two inputs, which are broadcast as in NumPy.
struct Arithmetic {
  Binary kind = Binary::add;
};

/// The same on int64, which wraps around. It is never a post-op.
struct IntegerArithmetic {
  Binary kind = Binary::add;
};

/// A cast to an integer type, which truncates and wraps around. The result has its `held_type`.
struct Narrow {
  DType dtype = DType::int64;
};

/// The first input times the activation's slope, as in `PostOp`.
struct ActivationGradient {
  layers::Activation activation;
};

/// Axis `i` of the output is axis `axes[i]` of the input.
struct Transpose {
  Shape axes;
};

/// Along each axis, the elements `start, start + step, ...` until `shape` is full.
struct Slice {
  Shape start;
  Shape step;
  Shape shape;
};

/// As in NumPy.
struct Broadcast {
  Shape shape;
};

struct Concat {
  int axis = 0;
};

/// Output `i` of an axis is input `sources[i]`.
struct Gather {
  int axis = 0;
  std::shared_ptr<const std::vector<int64_t>> sources;
  /// If set, the transpose: input `i` is added to output `sources[i]`, of this many.
  std::optional<int64_t> scatters_into;
};

/// For each of the int64 indices in the second input, the element of the first that lies there
/// along `axis`, and in the index's own place along the other axes.
struct GatherElements {
  int axis = 0;
};

/// The first input, with the elements of the third put where `GatherElements` would take them.
struct ScatterElements {
  int axis = 0;
};

/// Zeros in this NCHW shape, with the first input's elements at the int64 indices in the second,
/// which count through the whole result.
struct ScatterIntoPlanes {
  Shape shape;
};

/// Where the first element in that ranking lies, as int64. The axis stays, with a size of 1.
struct ArgExtreme {
  int axis = 0;
  Ranking ranking;
};

/// The first `count` elements in that ranking. Its second output is where they lie, as int64.
struct TopK {
  int axis = 0;
  int64_t count = 1;
  bool smallest = false;
};

/// The reduced axes stay, with a size of 1.
struct Reduce {
  Reduction kind = Reduction::sum;
  Shape axes;
};

/// Takes away the mean along some axes, and divides by the deviation. It has no weights.
struct LayerNorm {
  Shape axes;
  double epsilon = 0;
};

/// Its second output is where each maximum lies, as int64.
struct MaxPoolWithIndices {
  /// As the pooling's `indexing` says; or through the whole NCHW input, as in ONNX.
  enum class Numbering : uint8_t { own, row_major, column_major };

  Pooling pooling;
  Numbering numbering = Numbering::own;
};

/// A max pooling of small windows in training. Its second output is the winning tap, in one byte.
struct MaxPoolWithWinners {
  Pooling pooling;
};

/// A batch norm and such a pooling, which never stores the large value between them.
struct PooledBatchNorm {
  layers::BatchNorm norm;
  Pooling pooling;
};

struct Node;

/// Convolutions and elementwise nodes that run depth first, in bands of rows. The first input of
/// each is the result of the one before. The chain's inputs are theirs, in order, but for those.
struct Chain {
  std::shared_ptr<const std::vector<Node>> stages;
};

/// A layer of the user's. Its further inputs are the values of `variables`.
struct UserLayer {
  std::shared_ptr<Module> module;
  /// Of the graph's images.
  Layout layout = Layout::nchw;
  std::vector<Variable> variables;
};

/// Runs the backward kernel of the node that makes `forward`. Its inputs are that node's inputs
/// and outputs, of which it leaves out those that it does not read, and then the gradient of
/// `forward`. Its outputs are the gradients of that node's inputs.
struct Backward {
  ValueId forward = kNoValue;
  /// The first output may take the place of the first input or of the last.
  bool in_place = false;
};

/// An operator as a framework spells it. It holds for inputs of any shape, and is lowered to the
/// operators above once their shapes are known.
struct Written {
  std::variant<Call, std::shared_ptr<const onnx::NodeProto>, std::shared_ptr<Module>> form;
};

template <class Variant, class... More>
struct Extended;
template <class... Alternatives, class... More>
struct Extended<std::variant<Alternatives...>, More...> {
  using Type = std::variant<Alternatives..., More...>;
};

using OpVariant =
    Extended<Layer::Operation, Copy, Arithmetic, IntegerArithmetic, Narrow, ActivationGradient,
             Transpose, Slice, Broadcast, Concat, Gather, GatherElements, ScatterElements,
             ScatterIntoPlanes, ArgExtreme, TopK, Reduce, LayerNorm, MaxPoolWithIndices,
             MaxPoolWithWinners, PooledBatchNorm, Chain, Quantise, Dequantise, IntegerConvolution,
             CodeMap, CodeAverage, Repeat, UserLayer, Backward, Written>::Type;

/// Copying a variant of so many types takes seconds to compile, so that is done in one file.
struct Op : OpVariant {
  template <class T>
  requires(!std::is_same_v<T, Op>) Op(T attributes)
      : OpVariant(std::in_place_type<T>, std::move(attributes)) {}
  Op();
  Op(const Op& other);
  Op(Op&& other) noexcept;
  Op& operator=(const Op& other);
  Op& operator=(Op&& other) noexcept;
  ~Op();
};

}  // namespace transom::graph
