#pragma once

#include "network/definition.hpp"
#include "network/onnx/import.hpp"

// A network that came from ONNX is changed as a `Model`, and then imported again.

namespace transom::onnx {

/// The inverse of `import_model`. It shares the network's tensors, and has its order of nodes.
Model model_of(const network::Definition& network);

/// Hands out names that no value of a model has yet.
class FreshNames {
 public:
  explicit FreshNames(const Model& model);
  /// `wish`, with a number after it if it is taken.
  std::string fresh(const std::string& wish);

 private:
  std::set<std::string> taken_;
  int64_t clashes_ = 0;
};

/// Gives one input of one of the model's nodes a new initializer. That takes the old one's name
/// unless something else reads it.
void set_input(Model& model, NodeProto& node, size_t index, const Tensor& values);

/// PyTorch's exporter stores weights that happen to be equal once, and hands them on through
/// Identity nodes. This makes each a weight of its own; `remove_unread` then drops those nodes.
void untie_weights(Model& model);

/// Drops the nodes and initializers on which no output depends.
void remove_unread(Model& model);

/// The bytes of an ONNX file. Throws for what the format cannot say as the model now has it.
std::string to_file(Model model);

}  // namespace transom::onnx
