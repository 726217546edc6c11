#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "explain/windows.hpp"
#include "network/lower.hpp"
#include "transom/explain.hpp"

// What is found out about a call or a network. The text, the JSON and the page all show this.

namespace transom::explaining {

struct CallStudy {
  Call call;
  Operand input;
  ExplainOptions options;
  std::vector<Layer> layers;
  std::optional<WindowAxes> axes;
  /// One for each of the axes.
  std::vector<std::optional<Survey>> surveys;
  /// Of a convolution; empty if it is too large to make a plan for.
  std::string algorithm;
  std::string reason;

  const Layer& layer() const { return layers[0]; }
  int spatial_axes() const;
  bool is_surveyed() const;
  /// Whether the input is a batch of signals, images or volumes.
  bool is_batch() const { return layer().input.rank() == spatial_axes() + 2; }
  /// Such as "max pooling".
  std::string operation() const;
  /// Every number that an average is divided by; empty if an axis was not surveyed.
  std::set<int64_t> divisors() const;
  /// Whether some outputs of a transposed convolution sum more inputs than their neighbours.
  bool is_uneven() const;
};

/// Throws, with the nearest arguments that work, if the call is refused.
CallStudy study_call(const Call& call, const Operand& input, const ExplainOptions& options);

std::vector<Fact> facts_of(const CallStudy& study);
/// The part of them that concerns sizes, padding and edges.
std::vector<Fact> window_facts(const CallStudy& study);

struct NetworkRow {
  std::string name;
  /// Short, such as "Conv2d 3x3 /2", and as it was written.
  std::string summary;
  std::string text;
  Shape output;
  Cost cost;
  /// The spatial sizes of the input that one output depends on; nothing if that is all of it.
  std::optional<Shape> receptive_field;
  /// Its index among the layers as they were written.
  size_t origin = 0;
  /// Its nodes in the lowered graph, and the result of the last of them.
  size_t first_node = 0;
  size_t end_node = 0;
  graph::ValueId value = graph::kNoValue;
  /// If the network was timed. A layer without kernels is a view, or part of another's kernel.
  std::vector<std::string> kernels;
  double seconds = 0;

  Count activation_bytes() const { return Count(output.elements()) * sizeof(float); }
};

struct LikelyClass {
  int64_t output = 0;
  std::string name;
  float probability = 0;
};

struct NetworkStudy {
  Network network;
  Operand input;
  std::vector<Tensor> further_inputs;
  ModelCard card;
  std::string title;
  network::Lowered lowered;
  std::vector<NetworkRow> rows;
  Shape output;
  bool timed = false;
  /// For the first image, if it has values and the network is trained and names its classes.
  std::optional<std::vector<LikelyClass>> classes;

  int spatial_axes() const;
  Cost total() const;
  Count activation_bytes() const;
  /// All the network's inputs, with this one first.
  std::vector<Tensor> inputs(const Tensor& first) const;
  /// False if it has parameters and they come from the seed.
  bool is_trained() const { return network.has_weights() || lowered.weights.empty(); }
  /// Whether the first output is a row of scores for each picture.
  bool is_classifier() const;
  /// Whether running it is a matter of seconds and fits in a small machine.
  bool is_runnable() const;
};

/// Throws, with the rows that fit, if a layer does not.
NetworkStudy study_network(const Network& network, const Operand& input,
                           const NetworkExplainOptions& options = {});
/// Runs the network for about this long, and gives the rows their kernels and times.
void add_times(NetworkStudy& study, const std::vector<Tensor>& inputs, double seconds);
/// The first image's likeliest classes, from a classifier's result. None if that has NaN.
std::vector<LikelyClass> likely_classes(const NetworkStudy& study, const Tensor& result);

/// The heading, a row for the input, and one for each layer.
std::vector<std::vector<std::string>> table_of(const NetworkStudy& study);
std::vector<Fact> facts_of(const NetworkStudy& study);
std::string network_text(const NetworkStudy& study, bool colour);

/// The first of a batch, as a batch of one.
Operand first_image(const Operand& operand);
/// As `as_batch` has its shape.
Operand as_sample(const Operand& operand, Layout layout, int spatial_axes);

/// Such as "1x4x7x2 (batch x height x width x channels), 56 values".
std::string describe_shape(const Shape& shape, Layout layout, int spatial_axes);
/// Such as "832 (800 weights and 32 biases)".
std::string describe_parameters(const Cost& cost);

/// To append to the message of a refusal; empty if no change is known to help.
std::string nearest_text(const Call& call, const Shape& input, const Shape& weights);
/// `call.resolve`, with that text after any refusal.
std::vector<Layer> resolve_or_advise(const Call& call, const Shape& input, const Shape& weights);

}  // namespace transom::explaining
