#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "transom/checkpoint.hpp"
#include "transom/network.hpp"

namespace transom {

/// A parameter and its gradient: float32, in the shape of the layer's framework. The two have the
/// same strides, which leave no gaps but need not be row-major.
struct Variable {
  /// Such as "0.weight".
  std::string name;
  Tensor value;
  /// Undefined for statistics and frozen parameters, which no optimiser changes.
  Tensor gradient;
  /// True for the weights of a convolution or dense layer, which the L1 and L2 penalties act on.
  bool penalised = false;
  /// The factors of a Keras layer's own regulariser, which come on top of those penalties.
  double l1 = 0;
  double l2 = 0;
  /// In place of the optimiser's.
  std::optional<double> learning_rate;
  /// Whether it belongs to the last convolution or dense layer, or to one behind that.
  bool in_head = false;
  /// Its value is a constant of the model's plans: change it only through `load_state_dict`.
  bool frozen = false;
};

struct Pass {
  /// Whether dropout drops, and batch norm uses and remembers the batch's own statistics.
  bool training = false;
  /// The training steps before this one. With `seed`, it decides what dropout drops.
  int64_t step = 0;
  uint64_t seed = 0;
};

/// What a `Module` works on: float32 and row-major, with images as N x H x W x C in any dialect.
struct ModuleTensors {
  Tensor input;
  Tensor output;
  /// In the order of `Module::parameters`.
  std::span<const Variable> parameters;
  /// These two are for `backward`.
  Tensor output_gradient;
  Tensor input_gradient;
};

/// A layer of your own. Shapes begin with the batch, whose size may change from call to call.
class Module {
 public:
  virtual ~Module() = default;

  /// Its line in the text of the network, such as "PReLU()".
  virtual std::string text() const = 0;
  virtual Shape output_shape(const Shape& input) const { return input; }
  virtual std::vector<Parameter> parameters(const Shape& /*input*/) const { return {}; }

  /// Writes `output`.
  virtual void forward(const ModuleTensors& tensors, const Pass& pass) = 0;
  /// Overwrites `input_gradient` and the parameters' gradients. `input` and `output` are as
  /// `forward` left them.
  virtual void backward(const ModuleTensors& tensors) = 0;
};

/// A network, or a list of layers with some of your own, whose parameters can be trained. It runs
/// in float32 on the CPU, one call at a time. Its first input decides the shapes of its parameters.
class Model {
 public:
  /// The text of one or more layers, or a layer of your own.
  struct Part {
    Part(const char* text) : content(std::string(text)) {}
    Part(std::string text) : content(std::move(text)) {}
    template <std::derived_from<Module> T>
    Part(std::shared_ptr<T> module) : content(std::shared_ptr<Module>(std::move(module))) {}

    std::variant<std::string, std::shared_ptr<Module>> content;
  };

  /// Starts from the weights, or the seed, of the network's options.
  explicit Model(const Network& network);
  /// The layers are numbered from 0, as in PyTorch's Sequential.
  Model(std::initializer_list<Part> parts, NetworkOptions options = {});
  Model(Model&&) noexcept;
  Model& operator=(Model&&) noexcept;
  ~Model();

  /// Makes the parameters for inputs of this shape, unless they exist, and returns the shape of the
  /// output. `forward` does so too.
  Shape build(const Shape& input);
  /// The same without planning a pass. At first, an ONNX model takes any height and width that its
  /// layers allow.
  Shape make_parameters(const Shape& input);

  // These two follow `make_parameters`, and end the life of earlier `variables()`.

  /// Gives the last convolution or dense layer this many outputs and seeded weights. Returns that
  /// layer's name.
  std::string replace_head(int64_t outputs);
  /// Holds these layers as they are, beside those with `trainable=False`, and frees all others. A
  /// name stands for a layer, for all within it as "layer1" does for "layer1.0.conv1", or for one
  /// parameter. "body" is all but the head. A frozen batch norm uses its stored statistics.
  void freeze(const std::vector<std::string>& names);

  /// Whether `forward` leaves out a last sigmoid, for a loss that takes logits. Returns the setting
  /// before.
  bool skip_final_sigmoid(bool skips);

  /// Takes images in `layout()`. The result is row-major, and is overwritten by the next call.
  Tensor forward(const Tensor& input, const Pass& pass = {});
  /// Overwrites the gradients of the variables and, if one is given, that of the input. It follows
  /// a training pass. A model with frozen layers gives no gradient of its input.
  void backward(const Tensor& output_gradient, const Tensor& input_gradient = {});

  /// Empty before the first input.
  std::span<const Variable> variables() const;
  /// Views of the parameters and statistics, under PyTorch's names, with a checkpoint's metadata.
  NamedTensors state_dict() const;
  /// Copies the values in. The names and shapes must be those of `state_dict`.
  void load_state_dict(const NamedTensors& weights);
  /// Writes a checkpoint, atomically.
  void save(const std::filesystem::path& path) const;
  /// A copy for inference, as `load` would give it for that checkpoint.
  Network network() const;

  /// Runs the last pass again, and gives the images among its results under their layers' names.
  std::vector<std::pair<std::string, Tensor>> feature_maps() const;

  Layout layout() const;
  /// As `NetworkOptions::exact` says.
  bool is_exact() const;
  /// Its layers, as the text of a .net file. Empty for an ONNX model.
  const std::string& text() const;
  /// The same without comments and spacing: a name and a call on each line.
  std::string layer_text() const;
  /// Whether its last layer is a softmax, for an input that `build` or `forward` has seen.
  bool gives_probabilities() const { return final_activation() == FinalActivation::softmax; }
  FinalActivation final_activation() const;
  /// False while its parameters are those from the seed.
  bool has_weights() const;

  /// It goes into checkpoints. `train` fills it in.
  ModelCard card;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace transom
