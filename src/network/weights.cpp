#include "network/weights.hpp"

#include <cmath>
#include <numbers>
#include <set>

#include "dialects/call/constants.hpp"
#include "dialects/call/signature.hpp"
#include "io/messages.hpp"
#include "runtime/memory_limit.hpp"
#include "runtime/random.hpp"

namespace transom::network {
namespace {

std::string keras_name(const Weight& weight) {
  const std::string& name = weight.parameter.name;
  if (!weight.belongs_to_norm || !call::is_among(name, "weight bias running_mean running_var"))
    return name == "weight" ? "kernel" : name;
  if (name == "weight" || name == "bias") return name == "weight" ? "gamma" : "beta";
  return name == "running_mean" ? "moving_mean" : "moving_variance";
}

/// The first few of `names`.
std::string listed(const std::set<std::string>& names) {
  constexpr size_t kShown = 6;
  std::string text;
  size_t count = 0;
  for (const std::string& name : names) {
    if (count == kShown) return fmt::format("{} and {} more", text, names.size() - kShown);
    text += (count++ == 0 ? "" : ", ") + excerpt(name);
  }
  return text;
}

class StateDictReader {
 public:
  StateDictReader(const NamedTensors& weights, const Lowered& lowered)
      : tensors_(
            under_own_names(weights.tensors, *lowered.graph.origins, lowered.weight_names.get())) {
    number_weights(lowered);
    for (const auto& [name, tensor] : tensors_) {
      if (!name.ends_with(".num_batches_tracked") && !name.starts_with(kConstantPrefix))
        unused_.insert(name);
    }
  }

  Tensor take(const graph::Graph& graph, const Weight& weight) {
    const std::string& name = graph.values[weight.id].name;
    const std::string layer = name.substr(0, name.size() - weight.parameter.name.size());
    // The last is what `numpy.savez(file, *model.get_weights())` writes.
    for (const std::string& key :
         {name, layer + keras_name(weight),
          weight.parameter.name == "weight" ? layer + "depthwise_kernel" : name,
          fmt::format("arr_{}", places_.at(weight.id))}) {
      const auto found = tensors_.find(key);
      if (found == tensors_.end()) continue;
      const Shape& shape = weight.parameter.shape;
      if (found->second.shape() != shape) {
        if (weight.parameter.name.empty())
          fail("{} must be {}, but the weights have {}", excerpt(key), to_string(shape),
               to_string(found->second.shape()));
        graph.blame(weight.origin,
                    fmt::format("{} must be {} for the input {}, but the weights have {}", key,
                                to_string(shape), to_string(weight.layer_input),
                                to_string(found->second.shape())));
      }
      unused_.erase(key);
      return found->second;
    }
    missing_.insert(name);
    return {};
  }

  void check_complete() const {
    std::string faults;
    if (!missing_.empty()) faults = "they lack " + listed(missing_);
    if (!unused_.empty())
      faults += (faults.empty() ? "no layer has " : "; no layer has ") + listed(unused_);
    if (!faults.empty()) fail("the weights do not match the network: {}", faults);
  }

 private:
  void number_weights(const Lowered& lowered) {
    std::map<std::string_view, size_t> ranks;
    for (size_t i = 0; lowered.weight_names && i < lowered.weight_names->order.size(); ++i)
      ranks.emplace(lowered.weight_names->order[i], i);
    std::multimap<size_t, graph::ValueId> by_rank;
    for (const Weight& weight : lowered.weights)
      by_rank.emplace(ranks.empty() ? 0 : ranks[(*lowered.graph.origins)[weight.origin].name],
                      weight.id);
    for (const auto& [rank, id] : by_rank) places_.emplace(id, places_.size());
  }

  TensorsByName tensors_;
  /// Where `get_weights()` has each.
  std::map<graph::ValueId, size_t> places_;
  std::set<std::string> unused_;
  std::set<std::string> missing_;
};

}  // namespace

Tensor initial_values(const Parameter& parameter, const std::string& full_name, uint64_t seed,
                      call::Distribution distribution) {
  for (const char letter : full_name) seed = random_bits(seed, static_cast<unsigned char>(letter));
  if (distribution == call::Distribution::uniform)
    return Tensor::random(parameter.shape, seed, parameter.low, parameter.high);
  // The range is two deviations to either side of the mean.
  const double mean = (parameter.low + parameter.high) / 2;
  const double deviation = (parameter.high - parameter.low) / 4;
  const Tensor values = Tensor::empty(parameter.shape);
  uint64_t draws = 0;
  for (float& value : std::span(values.data<float>(), values.elements())) {
    double normal = 0;
    do {  // Box and Muller's transform.
      const double radius = std::sqrt(-2 * std::log(1 - random_unit(seed, draws++)));
      normal = radius * std::cos(2 * std::numbers::pi * random_unit(seed, draws++));
    } while (distribution == call::Distribution::truncated_normal && std::abs(normal) > 2);
    value = static_cast<float>(mean + deviation * normal);
  }
  return values;
}

std::shared_ptr<const Definition> with_shapes_of(std::shared_ptr<const Definition> network,
                                                 const NamedTensors& given) {
  std::map<std::string_view, std::vector<size_t>> open;
  for (size_t node = 0; network->weight_names && node < network->graph.nodes.size(); ++node) {
    const Call* call = network->call(node);
    if (call && call->name() == "operator.weights" && call->bound().is_none("shape"))
      open[network->origin(node).name].push_back(node);
  }
  if (open.empty()) return network;
  const TensorsByName tensors =
      under_own_names(given.tensors, *network->graph.origins, network->weight_names.get());
  auto shaped = std::make_shared<Definition>(*network);
  for (size_t place = 0; const std::string& name : network->weight_names->order) {
    if (!open.contains(name)) continue;
    const auto found = tensors.find(tensors.contains(name) ? name : fmt::format("arr_{}", place));
    ++place;
    if (found == tensors.end()) continue;
    call::Value shape = call::tuple_value({});
    for (const int64_t size : found->second.shape())
      shape.items.push_back(call::integer_value(size));
    for (const size_t node : open[name]) {
      shaped->graph.nodes[node].op = graph::Written{Call(
          std::make_shared<const call::Bound>(network->call(node)->bound().with("shape", shape)))};
    }
  }
  return shaped;
}

TensorsByName bind_weights(Lowered& lowered, const NetworkOptions& options, int copies,
                           const TensorsByName& earlier) {
  std::optional<StateDictReader> reader;
  if (options.weights) {
    reader.emplace(*options.weights, lowered);
  } else {
    double values = 0;
    for (const Weight& weight : lowered.weights)
      values += static_cast<double>(weight.parameter.shape.elements());
    check_memory("holding the network's weights", values * copies * sizeof(float));
  }
  TensorsByName bound;
  for (const Weight& weight : lowered.weights) {
    graph::Value& value = lowered.graph.values[weight.id];
    const Tensor given = reader ? reader->take(lowered.graph, weight) : value.data;
    if (const auto found = earlier.find(value.name);
        found != earlier.end() && found->second.shape() == value.shape) {
      value.data = found->second;
    } else if (given.defined()) {
      value.data = given.to(Device::cpu()).to(DType::float32).contiguous();
    } else if (!reader) {
      value.data = initial_values(
          weight.parameter, value.name, options.seed,
          weight.call ? initial_distribution(weight.call->bound(), weight.parameter.name)
                      : call::Distribution::uniform);
    }
    bound[value.name] = value.data;
  }
  if (reader) reader->check_complete();
  return bound;
}

graph::Graph freeze(Lowered lowered) {
  for (const Weight& weight : lowered.weights)
    lowered.graph.values[weight.id].role = graph::Role::constant;
  return std::move(lowered.graph);
}

}  // namespace transom::network
