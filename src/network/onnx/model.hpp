#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "network/onnx/fields.hpp"
#include "transom/network.hpp"

// An ONNX file as it is written, before anything is known about its operators.

namespace transom::onnx {

// The largest CNNs have a few thousand nodes.
constexpr size_t kMaxNodes = 100'000;

struct Attribute {
  AttributeType type{};
  /// A single number is a list of one.
  std::vector<int64_t> integers;
  std::vector<float> reals;
  std::string text;
  Tensor tensor;
  /// Within a function: the function's own attribute that this one stands for, if any.
  std::string reference;
};

struct NodeProto {
  std::string name;
  /// With its domain in front, unless that is the default one.
  std::string op;
  int64_t opset = 0;
  /// An empty name is an optional one that was left out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, Attribute, std::less<>> attributes;
  /// Set by `keep_quantised`, and never by a file.
  bool has_centred_weights = false;

  /// These throw if the attribute has another type. A list that was left out is empty.
  const Attribute* find(std::string_view attribute, AttributeType type) const;
  int64_t integer(std::string_view attribute, int64_t fallback) const;
  int64_t required_integer(std::string_view attribute) const;
  float real(std::string_view attribute, float fallback) const;
  std::string text(std::string_view attribute, std::string_view fallback) const;
  std::vector<int64_t> integers(std::string_view attribute) const;
};

/// Throws past `kMaxNodes`.
void add_node(std::vector<NodeProto>& nodes, NodeProto node);

/// An operator that the model defines by others.
struct Function {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<NodeProto> nodes;
  std::map<std::string, Attribute, std::less<>> defaults;
};

struct ValueInfo {
  std::string name;
  bool is_tensor = true;
  /// 0 if none is declared.
  int64_t element_type = 0;
  /// A free size is -1.
  std::optional<Shape> shape;
  std::map<int, std::string> size_names;
  /// Of an input: it is worked out from sizes, so a plan may depend on it.
  bool is_setting = false;
};

struct Model {
  /// Of the default domain.
  int64_t opset = 0;
  std::vector<NodeProto> nodes;
  /// Undefined where `unsupported` names the reason.
  std::map<std::string, Tensor> initializers;
  /// Those among them that were written as constants, and so are never trained.
  std::set<std::string> constants;
  /// By their names as operators.
  std::map<std::string, Function> functions;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::map<std::string, std::string> metadata;
  /// Kinds of tensor that it holds and we cannot, such as "STRING tensors".
  std::set<std::string> unsupported;
  /// All but the metadata.
  FileInfo info;
};

/// The tensors do not refer to `bytes`. Those in external files are looked for beside `path`,
/// and refused if that is empty.
Model parse_model(std::string_view bytes, const std::filesystem::path& path);

}  // namespace transom::onnx
