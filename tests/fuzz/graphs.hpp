#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "fuzz/target.hpp"
#include "io/strings.hpp"
#include "network/lower.hpp"
#include "transom/explain.hpp"

// What the targets for calls, networks and checkpoints share.

namespace transom::fuzz {

/// The shapes in the text's last comment, as in "MaxPool2d(2) # 1x3x8x8", and then empty ones.
inline std::vector<Shape> shapes_in_comment(std::string_view text) {
  std::vector<Shape> shapes;
  for (const std::string_view word : strings::split(text.substr(text.rfind('#') + 1), " \n")) {
    Shape shape;
    for (const std::string_view size : strings::split(word, "x")) {
      if (const std::optional<int64_t> number = strings::to_number<int64_t>(size)) {
        shape.push_back(*number);
      }
    }
    if (shape.rank() > 0) shapes.push_back(shape);
  }
  if (shapes.empty()) shapes.push_back({1, 2, 5, 6});
  shapes.emplace_back();
  return shapes;
}

/// Running it takes milliseconds. An empty axis does not excuse the others.
inline bool is_small(const Shape& shape) {
  double elements = 1;
  for (const int64_t size : shape) elements *= static_cast<double>(std::max<int64_t>(size, 1));
  return elements <= 4096;
}

inline bool is_small(const Layer& layer) {
  return is_small(layer.input) && is_small(layer.output) && graph::cost_of(layer).work() <= 1e6 &&
         std::all_of(layer.parameters.begin(), layer.parameters.end(),
                     [](const Parameter& parameter) { return is_small(parameter.shape); });
}

inline bool is_small(const network::Lowered& lowered) {
  const graph::Graph& graph = lowered.graph;
  const auto has_small_shape = [](const graph::Value& value) { return is_small(value.shape); };
  const auto does_little = [&](const graph::Node& node) {
    return graph::cost_of({graph, node}).work() <= 1e6;
  };
  return !lowered.mismatch && graph.nodes.size() <= 200 &&
         std::all_of(graph.values.begin(), graph.values.end(), has_small_shape) &&
         std::all_of(graph.nodes.begin(), graph.nodes.end(), does_little);
}

inline void require_plain(std::string_view text) {
  for (const std::string_view line : strings::split(text, "\n")) {
    const auto is_control = [](unsigned char byte) { return byte < ' ' || byte == 0x7F; };
    require(
        std::none_of(line.begin(), line.end(), is_control) && !strings::contains(line, "\xC2\x9B"),
        "no control character reaches the terminal");
  }
}

/// The dictionaries hold the tag `<fuzz`.
inline void try_views(const Explanation& explanation, bool page) {
  require_plain(explanation.text());
  require_plain(explanation.json());
  if (page) require(!strings::contains(explanation.html(), "<fuzz"), "markup stays text");
}

}  // namespace transom::fuzz
