#pragma once

#include "port/script.hpp"

// What the two files that write Keras share.

namespace transom::porting {

/// Spells the layer of the node that a script is at.
class KerasLayers {
 protected:
  using Tensors = std::map<std::string, Tensor>;

  explicit KerasLayers(Script& script) : script_(script) {}

  NodeRef node() const { return script_.node(); }
  Tensor data(size_t input) const {
    return node().has(input) ? node().input(input).data : Tensor();
  }

  /// `start` is the layer's definition up to its name. One that is used again gets a variable.
  std::string layer(std::string_view kind, const std::string& start, const Tensors& tensors) {
    const auto [name, is_new] = script_.name_layer(kind, script_.weight_name(), start, tensors);
    std::string definition = fmt::format(R"(layers.{}name="{}"))", start, name);
    if (!script_.shares_weights()) return definition;
    if (is_new) script_.add("shared_{} = {}", name, definition);
    return "shared_" + name;
  }

  /// The arguments after those of the windows. The layer takes over the activation that follows.
  std::string bias_and_activation() {
    std::string arguments = node().has(kBias) ? ", " : ", use_bias=False, ";
    const graph::Node* next = script_.shares_weights() ? nullptr : script_.sole_reader();
    const auto* activation = next ? next->as<layers::Activation>() : nullptr;
    if (activation == nullptr || keras_name(*activation).empty()) return arguments;
    script_.take_over_reader();
    return arguments + fmt::format(R"(activation="{}", )", keras_name(*activation));
  }

  void weighted(std::string_view kind, const std::string& start, const Tensor& kernel) {
    Tensors tensors{{".kernel", kernel}};
    if (node().has(kBias)) tensors[".bias"] = data(kBias);
    script_.apply("{}($)", layer(kind, start + bias_and_activation(), tensors));
  }

  void pool_globally(bool is_max) {
    const graph::Node* next = script_.sole_reader();
    const auto* reshape = next ? next->as<layers::Reshape>() : nullptr;
    const Shape& shape = node().output().shape;
    const bool flattens = reshape && reshape->shape == Shape{shape[0], shape[shape.rank() - 1]};
    if (flattens) script_.take_over_reader();
    script_.apply("layers.Global{}Pooling{}D({})($)", is_max ? "Max" : "Average", shape.rank() - 2,
                  flattens ? "" : "keepdims=True");
  }

  Script& script_;
};

void write_in_keras(const Convolution& convolution, Script& script);
void write_in_keras(const Pooling& pooling, Script& script);
void write_in_keras(const layers::Padding& padding, Script& script);

}  // namespace transom::porting
