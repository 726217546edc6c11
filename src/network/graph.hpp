#pragma once

#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "network/budget.hpp"
#include "transom/call.hpp"
#include "transom/network.hpp"

// A network before the shapes of its inputs are known, as nodes, and after, as steps. Both list
// their operations in an order in which they can run.

namespace transom::network {

/// The tensors of one layer, by `Parameter::name`.
using LayerParameters = std::map<std::string, Tensor, std::less<>>;

constexpr size_t kNoValue = std::numeric_limits<size_t>::max();

/// Among steps, value 0 is the network's first input and value i + 1 is the result of step i.
struct Step {
  Layer layer;
  std::vector<size_t> inputs;
  /// The index of the node that it belongs to. An input or a constant belongs to none.
  size_t node = 0;
  /// The parameters that came with the graph.
  LayerParameters tensors;
};

/// A tensor while the steps are worked out: known already, or one of the steps' values.
struct Value {
  Shape shape;
  /// Steps hold 8-bit numbers as float32 too.
  DType dtype = DType::float32;
  Tensor known;
  size_t number = kNoValue;
  /// For a known view: the tensor that holds its memory. If each view held the one before it, a
  /// long chain of them would overflow the stack when it is freed.
  std::shared_ptr<Tensor> base;

  static Value of(const Tensor& tensor) { return {tensor.shape(), tensor.dtype(), tensor}; }
  bool is_known() const { return known.defined(); }
  /// False for an optional input that was left out.
  bool is_given() const { return is_known() || number != kNoValue; }
};

using Values = std::vector<Value>;

/// Collects the steps that nodes stand for.
class Builder {
 public:
  explicit Builder(const Budget& allowed) : budget(allowed) {}

  /// The result of `layer`, in the type of its first input. If every input is known, it is computed
  /// at once and makes no step.
  Value add(Layer layer, const Values& inputs, LayerParameters tensors = {});
  /// Makes a step of a known value, unless it has one.
  size_t number_of(const Value& value);
  /// A known value in another type.
  Value convert(const Value& value, DType dtype);

  std::vector<Step> steps;
  size_t current_node = 0;
  Budget budget;

 private:
  Value evaluate(const Layer& layer, const Values& inputs, const LayerParameters& tensors);

  /// The number of the last constant that begins at each address.
  std::map<const void*, size_t> constants_;
};

struct Node {
  /// What the names of its parameters begin with, as "0" does in "0.weight".
  std::string name;
  /// For people: what it is, and where it was written.
  std::string text;
  std::string origin;
  /// Among nodes, the values are the graph's inputs, then its constants, then each node's outputs.
  std::vector<size_t> inputs;
  size_t outputs = 1;
  /// Adds the steps that it stands for. Throws if the inputs do not fit.
  std::function<Values(const Values& inputs, Builder&)> lower;
  /// Set if it was written as a call.
  std::optional<Call> call;
};

struct Graph {
  std::vector<Port> inputs;
  std::vector<Tensor> constants;
  std::vector<Node> nodes;
  std::vector<Port> outputs;
  std::vector<size_t> output_values;
  /// The order of the axes of inputs that have four.
  Layout layout = Layout::nchw;
  bool takes_images = true;
  /// The file holds the weights, and `metadata`.
  bool has_weights = false;
  std::map<std::string, std::string> metadata;
  std::vector<std::string> notes;
  /// The .net text that it was read from, if it was.
  std::string text;
};

/// The first node that does not fit.
struct Mismatch {
  size_t node = 0;
  Shape input;
  /// Names the node's origin and the cause.
  std::string message;
};

struct Inference {
  /// Up to the mismatch, if there is one.
  std::vector<Step> steps;
  /// Each has a number. Empty after a mismatch.
  Values outputs;
  std::optional<Mismatch> mismatch;
};

/// Stand-ins for the graph's inputs, which take no memory: the first has the given shape, and the
/// others their declared one, with a free size taken from the same axis of the first.
std::vector<Tensor> blank_inputs(const Graph& graph, const Shape& first);

/// Reads the elements of settings alone, so its cost does not depend on the other inputs' sizes.
/// Throws if the inputs are not as the graph declares them.
Inference infer_shapes(const Graph& graph, std::span<const Tensor> inputs);
Inference infer_shapes(const Graph& graph, const Shape& input);

/// The steps of the whole graph. Throws the mismatch, if there is one.
std::vector<Step> steps_for(const Graph& graph, const Shape& input);

/// A checkpoint's weights were trained on its layers in the order listed, whatever variables the
/// text names. In other text, a variable that says otherwise is a mistake.
enum class NetText : uint8_t { written, trained };

/// Reads the text of a .net file. Messages begin with `source`.
Graph read_net(std::string_view text, std::string_view source, NetText kind = NetText::written);

}  // namespace transom::network
