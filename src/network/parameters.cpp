#include "network/parameters.hpp"

#include <set>

#include "io/messages.hpp"
#include "runtime/memory_limit.hpp"
#include "runtime/random.hpp"

namespace transom::network {
namespace {

std::string keras_name(const Layer& layer, const std::string& name) {
  if (!layer.as<layers::BatchNorm>()) return name == "weight" ? "kernel" : name;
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
  explicit StateDictReader(const NamedTensors& weights) : tensors_(weights.tensors) {
    for (const auto& [name, tensor] : tensors_) {
      if (!name.ends_with(".num_batches_tracked")) unused_.insert(name);
    }
  }

  Tensor take(const Node& node, const Layer& layer, const Parameter& parameter) {
    const std::string name = node.name + "." + parameter.name;
    // The last is what `numpy.savez(file, *model.get_weights())` writes.
    const std::string position = fmt::format("arr_{}", count_++);
    for (const std::string& key :
         {name, node.name + "." + keras_name(layer, parameter.name), position}) {
      const auto found = tensors_.find(key);
      if (found == tensors_.end()) continue;
      if (found->second.shape() != parameter.shape) {
        fail("{}: {} must be {} for the input {}, but the weights have {}", node.origin, key,
             to_string(parameter.shape), to_string(layer.input), to_string(found->second.shape()));
      }
      unused_.erase(key);
      return found->second.to(Device::cpu()).to(DType::float32).contiguous();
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
  const std::map<std::string, Tensor>& tensors_;
  std::set<std::string> unused_;
  std::set<std::string> missing_;
  int count_ = 0;
};

/// A step's own tensors exist already, or are views that take memory only as one copy.
void check_room(const std::vector<Step>& steps, int copies) {
  double values = 0;
  for (const Step& step : steps) {
    for (const auto& [name, tensor] : step.tensors)
      values += static_cast<double>(tensor.elements());
    for (const Parameter& parameter : step.layer.parameters) {
      if (step.tensors.empty()) values += static_cast<double>(parameter.shape.elements()) * copies;
    }
  }
  check_memory("holding the network's weights", values * sizeof(float));
}

}  // namespace

Tensor find(const LayerParameters& parameters, std::string_view name) {
  const auto found = parameters.find(name);
  return found == parameters.end() ? Tensor() : found->second;
}

Tensor initial_values(const Parameter& parameter, const std::string& node_name, uint64_t seed) {
  for (const char letter : node_name + "." + parameter.name) {
    seed = random_bits(seed, static_cast<unsigned char>(letter));
  }
  return Tensor::random(parameter.shape, seed, parameter.low, parameter.high);
}

std::vector<LayerParameters> bind_parameters(const Graph& graph, const std::vector<Step>& steps,
                                             const NetworkOptions& options, int copies) {
  std::optional<StateDictReader> reader;
  if (options.weights) {
    reader.emplace(*options.weights);
  } else {
    check_room(steps, copies);
  }
  std::vector<LayerParameters> bound;
  for (const Step& step : steps) {
    LayerParameters& own = bound.emplace_back(step.tensors);
    for (const Parameter& parameter : step.layer.parameters) {
      if (own.contains(parameter.name)) continue;
      const Node& node = graph.nodes[step.node];
      own[parameter.name] = reader ? reader->take(node, step.layer, parameter)
                                   : initial_values(parameter, node.name, options.seed);
    }
  }
  if (reader) reader->check_complete();
  return bound;
}

}  // namespace transom::network
