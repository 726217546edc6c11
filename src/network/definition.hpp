#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/graph.hpp"
#include "transom/network.hpp"

namespace transom::network {

using Metadata = std::map<std::string, std::string>;

/// How the framework that a network is written for lists and names its weights.
struct WeightNames {
  /// The layers, as `get_weights()` lists their weights.
  std::vector<std::string> order;
  /// From Keras's or TensorFlow's name of a layer to ours. Where the framework numbers its names,
  /// "conv2d#2" stands for the third of conv2d, conv2d_1 and so on.
  std::map<std::string, std::string> of_keras;
  /// What the model holds and never uses. A state dict may have weights under these names.
  std::vector<std::string> spare;
};

/// A network as its file gives it, for inputs of any shape.
struct Definition {
  /// Its operators are all `Written`, and node `i` has origin `i`. A call's parameters are not
  /// among the values, as their shapes follow from the input.
  graph::Graph graph;
  /// If that graph holds the weights: the same for inference, with its constants folded.
  std::optional<graph::Graph> folded;
  /// How many numbers that graph holds.
  double stored_values = 0;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  bool takes_images = true;
  Metadata metadata;
  /// All but the metadata.
  FileInfo info;
  std::vector<std::string> notes;
  /// Its layers as the text of a .net file, if they are calls.
  std::string text;
  /// Null unless its layers are calls.
  std::shared_ptr<const WeightNames> weight_names;

  /// Of the first call that has spatial axes; else 2.
  int spatial_axes() const;
  bool holds_weights() const { return folded.has_value(); }
  const graph::Origin& origin(size_t node) const { return (*graph.origins)[node]; }
  /// Null if the node was not written as a call.
  const Call* call(size_t node) const {
    return std::get_if<Call>(&graph.nodes[node].as<graph::Written>()->form);
  }
};

/// What messages call a file. Bytes that come from none have an empty path.
inline std::string source_name(const std::filesystem::path& path) {
  return path.empty() ? "model" : path.string();
}

struct WrittenLayer {
  graph::Written op;
  graph::Origin origin;
  /// The network's inputs are numbered first, and then the layers' results.
  std::vector<size_t> inputs;
};

/// A network whose layers each have one result.
Definition make_network(const std::vector<std::string>& inputs, std::vector<WrittenLayer> layers,
                        const std::vector<size_t>& outputs, Layout layout);

/// A version 1 checkpoint's weights were trained on its layers in the order listed, with whatever
/// the reader did not obey passed over. In other text, such things are mistakes.
enum class NetText : uint8_t { written, trained };

/// Reads the text of a .net file, or Python source. Messages begin with `source`.
Definition read_net(std::string_view text, std::string_view source,
                    NetText kind = NetText::written);

}  // namespace transom::network
