#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "explain/windows.hpp"
#include "transom/explain.hpp"

// What is found out about a call or a network. The text, the JSON and the page all show this.

namespace transom::explaining {

struct CallStudy {
  Call call;
  Operand input;
  ExplainOptions options;
  std::vector<Layer> layers;
  std::optional<WindowAxes> axes;
  std::array<std::optional<Survey>, 2> surveys;
  /// Of a convolution; empty if it is too large to make a plan for.
  std::string algorithm;
  std::string reason;

  const Layer& layer() const { return layers[0]; }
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
  /// The height and width of the input that one output depends on; nothing if that is all of it.
  std::optional<std::array<int64_t, 2>> receptive_field;
  size_t node = 0;
  /// If the network was timed. A layer without kernels is a view, or part of another's kernel.
  std::vector<std::string> kernels;
  double seconds = 0;

  Count activation_bytes() const { return Count(output.elements()) * sizeof(float); }
};

struct NetworkStudy {
  Network network;
  Operand input;
  std::vector<NetworkRow> rows;
  Shape output;
  bool timed = false;

  Cost total() const;
  Count activation_bytes() const;
};

/// Throws, with the rows that fit, if a layer does not.
NetworkStudy study_network(const Network& network, const Operand& input, bool timed);

/// The heading, a row for the input, and one for each layer.
std::vector<std::vector<std::string>> table_of(const NetworkStudy& study);
std::vector<Fact> facts_of(const NetworkStudy& study);
std::string network_text(const NetworkStudy& study, bool colour);

/// A matrix as one image with one channel; any other operand as it is.
Operand as_image(const Operand& operand, Layout layout);

/// Such as "1x4x7x2 (batch x height x width x channels), 56 values".
std::string describe_shape(const Shape& shape, Layout layout);
/// Such as "832 (800 weights and 32 biases)".
std::string describe_parameters(const Cost& cost);

/// To append to the message of a refusal; empty if no change is known to help.
std::string nearest_text(const Call& call, const Shape& input, const Shape& weights);
/// `call.resolve`, with that text after any refusal.
std::vector<Layer> resolve_or_advise(const Call& call, const Shape& input, const Shape& weights);

}  // namespace transom::explaining
