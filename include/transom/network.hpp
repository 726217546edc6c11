#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "transom/call.hpp"
#include "transom/context.hpp"
#include "transom/tensor_files.hpp"
#include "transom/workspace.hpp"

namespace transom {

namespace network {
struct Definition;
}  // namespace network

struct NetworkOptions {
  /// A state dict, with names such as "0.weight" and each tensor in the layout of its layer's
  /// framework. It must have every parameter and nothing else. Without one, layers start from
  /// their framework's initialiser. An ONNX model has its own, and takes none.
  std::optional<NamedTensors> weights;
  /// For initial weights.
  uint64_t seed = 0;
  /// Direct sums only, as in `ConvPlanOptions`.
  bool exact = false;
  /// The threads, instruction set and memory that this network may use. It affects no other.
  Context context;
};

/// An input or an output, as the network's file declares it.
struct Port {
  std::string name;
  /// A free size is -1. A .net file declares none.
  std::optional<Shape> shape;
  DType dtype = DType::float32;
  /// An input that holds weights, sizes or the like, which a plan reads when it is made.
  bool is_setting = false;
  /// Declared as bool, which tensors hold as uint8.
  bool is_boolean = false;
  /// By their axes, the names that the file gives to free sizes, such as "batch".
  std::map<int, std::string> size_names;
};

/// What a network's file says about it. Only ONNX models have more than `metadata`.
struct FileInfo {
  std::map<std::string, std::string> metadata;
  std::string producer;
  std::string domain;
  std::optional<int64_t> version;
  std::string description;
  std::string graph_name;
  std::string graph_description;
};

/// The last step of a classifier, which says whether its outputs are probabilities already.
enum class FinalActivation : uint8_t { none, softmax, sigmoid };

/// The time of one kernel, which may stand for several layers.
struct KernelTime {
  /// The index of the first of them among the network's layers.
  size_t node = 0;
  std::string algorithm;
  double seconds = 0;
};

/// A network made ready for inputs of one shape. It is immutable: any number of threads may run it
/// at once, each with a workspace of its own.
class NetworkPlan {
 public:
  /// Memory for the values between layers and for the layers' own scratch.
  struct Memory {
    Workspace values;
    Workspace scratch;
    /// For threads that run pieces of a batch side by side.
    std::vector<Memory> of_threads;
  };

  /// `outputs` are like those of `empty_outputs`, with any strides. Once `memory` has grown, no
  /// tensor is allocated. `between_layers` may throw to end the run.
  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs, Memory& memory,
           const std::function<void()>& between_layers = {}) const;
  /// For a network with one input and one output.
  void run(const Tensor& input, const Tensor& output, Memory& memory) const;
  Tensor operator()(const Tensor& input) const;

  /// Whether these have the shapes, and any settings the values, that the plan was made for.
  bool fits(std::span<const Tensor> inputs) const;
  std::vector<Tensor> empty_outputs() const;

  const Shape& input_shape(size_t index = 0) const;
  const Shape& output_shape(size_t index = 0) const;
  /// What runs, in order, such as "direct + relu + max pool".
  std::vector<std::string> algorithms() const;
  /// The shortest time of each of those, in runs that go on for about `seconds`.
  std::vector<KernelTime> profile(std::span<const Tensor> inputs, double seconds) const;
  /// The memory for the values between layers, which share it where their lives do not overlap.
  int64_t value_bytes() const;

 private:
  friend class Network;
  struct State;
  explicit NetworkPlan(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

/// A graph of layers, run forward in float32 on the CPU as a framework runs it outside training.
/// Copies share one network, and any number of threads may call it.
class Network {
 public:
  /// Reads the text of a .net file, as docs/networks.md describes it. Messages begin with `source`.
  static Network parse(std::string_view text, std::string_view source = "network");
  Network(std::shared_ptr<const network::Definition> definition, NetworkOptions options);

  /// The same layers with other weights or settings.
  Network with(NetworkOptions options) const;
  /// The same network with these as its outputs. Each names a value of an ONNX model or a layer.
  Network stopped_at(const std::vector<std::string>& names) const;

  /// Plans for the inputs, unless the plan of the last call fits them, and runs. Weights stay
  /// packed from one plan to the next. A network that declares a batch of 1 runs once for each
  /// image of a larger one. `between_layers` may throw to end the run.
  std::vector<Tensor> run(std::span<const Tensor> inputs,
                          const std::function<void()>& between_layers = {}) const;
  /// The same into the caller's memory: `make_outputs` returns tensors as `plan.empty_outputs`
  /// does.
  std::vector<Tensor> run_into(
      std::span<const Tensor> inputs,
      const std::function<std::vector<Tensor>(const NetworkPlan& plan)>& make_outputs,
      const std::function<void()>& between_layers = {}) const;
  /// The same for a network with one input and one output.
  Tensor operator()(const Tensor& input) const;

  /// Reads the elements of settings alone.
  NetworkPlan plan_for(std::span<const Tensor> inputs) const;
  /// For a network with one input.
  NetworkPlan plan(const Shape& input) const;

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  FileInfo file_info() const;

  /// Of the first output. Works on shapes alone. Throws, naming the layer, where one does not fit.
  Shape output_shape(const Shape& input) const;
  /// The same of all outputs. Reads the elements of settings alone.
  std::vector<Shape> output_shapes(std::span<const Tensor> inputs) const;
  /// The parameters that run for this input shape, given or seeded.
  NamedTensors state_dict(const Shape& input) const;
  /// The result of every layer that computes one, in order.
  std::vector<Tensor> trace(const Tensor& input) const;

  /// The graph for this input shape after one stage of its compilation, such as "lower" or "fuse",
  /// with a line for each node. The error for an unknown stage lists them all.
  std::string graph_text(const Shape& input, std::string_view stage) const;

  /// Of the first output, behind any steps that only move or average values. Works on shapes alone.
  FinalActivation final_activation(std::span<const Tensor> inputs) const;
  /// False if its parameters come from the seed.
  bool has_weights() const;

  /// The order of the axes of its input and of any images among its results.
  Layout layout() const;
  /// False if it begins with a dense layer, for which a matrix is samples and features.
  bool takes_images() const;
  /// The channels that the first layer or its weights ask for, if they do.
  std::optional<int64_t> input_channels() const;
  /// What was assumed in reading the text, a sentence each.
  const std::vector<std::string>& notes() const;

  const network::Definition& definition() const;
  const NetworkOptions& options() const;

 private:
  struct State;

  std::shared_ptr<State> state_;
};

/// Reads a .net file, an ONNX model, or a checkpoint, which keeps its weights unless `options`
/// bring others.
Network load(const std::filesystem::path& path, NetworkOptions options = {});
/// The same from a file's content, which is copied. An ONNX model must hold its weights itself.
Network load_bytes(std::string_view content, NetworkOptions options = {});

/// The bytes of an ONNX file that holds the network and its weights, for inputs of this shape with
/// any batch size.
std::string to_onnx(const Network& network, const Shape& input);

/// Reads the path of such a file, the text of several layers, or one call.
std::variant<Call, Network> read_call_or_network(std::string_view what);

}  // namespace transom
