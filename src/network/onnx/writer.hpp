#pragma once

#include <map>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "network/onnx/model.hpp"
#include "transom/tensor.hpp"

namespace transom::onnx {

/// The bytes of a model as it stands. Its uint8 initializers with these names are booleans.
std::string serialise(const Model& model, const std::set<std::string>& booleans);

/// Builds the bytes of a model with one float32 input, "input", and one output, "output", or
/// several, "output0" and so on.
class ModelWriter {
 public:
  using Integers = std::vector<int64_t>;
  using Attributes = std::map<std::string, std::variant<int64_t, float, std::string, Integers>>;

  /// Adds a float32 or int64 initializer, and returns its name. These and the next keep `name`
  /// unless it is taken.
  std::string constant(const std::string& name, const Tensor& tensor);
  /// Adds a node, and returns the name of its result.
  std::string node(const std::string& name, const std::string& op,
                   const std::vector<std::string>& inputs, const Attributes& attributes = {});

  /// Throws unless further weights of this size would fit in the file and in memory.
  void check_room(double bytes) const;

  struct Output {
    std::string result;
    Shape shape;
  };

  /// The first axis of each shape is left free.
  std::string finish(const Shape& input, const std::vector<Output>& outputs,
                     const std::map<std::string, std::string>& metadata);

 private:
  struct Node {
    std::string result;
    std::string op;
    std::vector<std::string> inputs;
    Attributes attributes;
  };

  std::string unique(const std::string& name);

  std::vector<Node> nodes_;
  std::vector<std::pair<std::string, Tensor>> constants_;
  int64_t weight_bytes_ = 0;
  std::map<std::string, int> uses_{{"input", 1}, {"output", 1}};
};

}  // namespace transom::onnx
