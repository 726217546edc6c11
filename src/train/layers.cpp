#include "train/layers.hpp"

#include <algorithm>
#include <numeric>

#include "io/messages.hpp"

namespace transom::training {
namespace {

constexpr std::string_view kBody = "body";
constexpr size_t kSuggestions = 5;

/// Whether `name` is `part`, or lies within it as "layer1.0.conv1" does within "layer1".
bool lies_within(std::string_view name, std::string_view part) {
  return name.starts_with(part) &&
         (name.size() == part.size() || name[part.size()] == '.' || name[part.size()] == '/');
}

/// PyTorch's older exporter calls the module layer1.0.conv1 "/layer1/layer1.0/conv1/Conv".
std::string module_path(std::string_view node) {
  if (!node.starts_with('/')) return std::string(node);
  const std::vector<std::string_view> parts = strings::words(node, "/");
  std::string path;
  for (size_t i = 0; i + 1 < parts.size(); ++i) {
    if (parts[i + 1] != parts[i] && lies_within(parts[i + 1], parts[i])) continue;
    path += fmt::format("{}{}", path.empty() ? "" : ".", parts[i]);
  }
  return path;
}

/// Every name of a layer that has weights, with its origin.
std::set<std::pair<std::string, size_t>> layer_names(const network::Lowered& lowered) {
  std::multimap<std::string, std::string> of_keras;
  if (lowered.weight_names) {
    for (const auto& [keras, own] : lowered.weight_names->of_keras) {
      if (!strings::contains(keras, "#")) of_keras.emplace(own, keras);
    }
  }
  std::set<std::pair<std::string, size_t>> names;
  for (const auto& [origin, weight] : weights_by_layer(lowered.graph)) {
    const std::string& layer = (*lowered.graph.origins)[origin].name;
    names.emplace(layer, origin);
    names.emplace(module_path(layer), origin);
    if (const size_t dot = weight.rfind('.'); dot != std::string::npos)
      names.emplace(weight.substr(0, dot), origin);
    for (auto [name, end] = of_keras.equal_range(layer); name != end; ++name)
      names.emplace(name->second, origin);
  }
  return names;
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t i = 0; i < b.size(); ++i) {
      const size_t replaced = std::exchange(diagonal, row[i + 1]) + (letter != b[i] ? 1 : 0);
      row[i + 1] = std::min({replaced, row[i] + 1, row[i + 1] + 1});
    }
  }
  return row.back();
}

[[noreturn]] void refuse_name(const std::string& typed,
                              const std::set<std::pair<std::string, size_t>>& layers) {
  const std::string shown = excerpt(typed);
  std::set<std::pair<size_t, std::string>> ranked;
  const auto consider = [&](const std::string& name) {
    ranked.emplace(edit_distance(strings::lower(shown), strings::lower(excerpt(name))), name);
  };
  consider(std::string(kBody));
  for (const auto& [name, origin] : layers) {
    if (name.empty() || name.starts_with('/')) continue;
    consider(name);
    for (size_t end = 0; (end = name.find_first_of("./", end + 1)) != std::string::npos;)
      consider(name.substr(0, end));
  }
  std::vector<std::string> nearest;
  for (const auto& [distance, name] : ranked) {
    if (nearest.size() < kSuggestions) nearest.push_back(name);
  }
  fail("no layer with weights is called '{}', so it cannot be frozen. The nearest names are {}",
       shown, excerpt_list(nearest));
}

}  // namespace

std::vector<std::pair<size_t, std::string>> weights_by_layer(const graph::Graph& lowered) {
  std::vector<std::pair<size_t, std::string>> weights;
  for (const graph::Node& node : lowered.nodes) {
    for (const graph::ValueId id : node.inputs) {
      if (id == graph::kNoValue) continue;
      const graph::Value& value = lowered.values[id];
      if (value.role == graph::Role::parameter || value.role == graph::Role::statistic)
        weights.emplace_back(node.origin, value.name);
    }
  }
  return weights;
}

const graph::Node* head_node(const graph::Graph& lowered) {
  const auto last = std::find_if(
      lowered.nodes.rbegin(), lowered.nodes.rend(),
      [](const graph::Node& node) { return node.as<Convolution>() || node.as<layers::Dense>(); });
  return last == lowered.nodes.rend() ? nullptr : &*last;
}

WeightSet head_weights(const network::Lowered& lowered) {
  const graph::Node* head = head_node(lowered.graph);
  WeightSet names;
  for (const auto& [origin, name] : weights_by_layer(lowered.graph)) {
    if (head != nullptr && origin >= head->origin) names.insert(name);
  }
  return names;
}

WeightSet weights_named(const network::Lowered& lowered, const std::vector<std::string>& names) {
  const auto layers = layer_names(lowered);
  const auto weights = weights_by_layer(lowered.graph);
  WeightSet chosen;
  for (const std::string& typed : names) {
    const std::string name(strings::trim(typed));
    std::set<size_t> origins;
    for (const auto& [layer, origin] : layers) {
      if (!name.empty() && lies_within(layer, name)) origins.insert(origin);
    }
    const bool is_body = origins.empty() && strings::lower(name) == kBody;
    const WeightSet head = is_body ? head_weights(lowered) : WeightSet();
    bool is_known = is_body;
    for (const auto& [origin, weight] : weights) {
      if (is_body ? head.contains(weight) : !origins.contains(origin) && weight != name) continue;
      chosen.insert(weight);
      is_known = true;
    }
    if (!is_known) refuse_name(name, layers);
  }
  return chosen;
}

}  // namespace transom::training
