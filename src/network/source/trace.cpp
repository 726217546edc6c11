#include "network/source/trace.hpp"

#include <algorithm>
#include <set>

#include "dialects/call/signature.hpp"
#include "io/strings.hpp"
#include "network/lower_call.hpp"

namespace transom::source {
namespace {

using call::is_among;

const Value* argument_of(const call::Syntax& syntax, std::string_view keywords, size_t place) {
  for (size_t i = 0; i < syntax.arguments.size(); ++i) {
    const auto& [keyword, value] = syntax.arguments[i];
    if (keyword.empty() ? i == place : is_among(keyword, keywords)) return &value;
  }
  return nullptr;
}

/// BatchNorm1d says nothing, as it takes features as well as signals.
std::optional<int> named_axes(std::string_view name) {
  return name.ends_with("BatchNorm1d") ? std::nullopt : call::axes_in_name(name);
}

int likely_rank(const call::Syntax& syntax, int rank) {
  const std::string_view name = call::last_part(syntax.name);
  const auto count = [&](std::string_view keywords, size_t place) {
    const Value* value = argument_of(syntax, keywords, place);
    return value == nullptr ? 0 : std::max(static_cast<int>(value->items.size()), 1);
  };
  if (is_among(name, "view reshape expand")) return count("shape size", 1);
  if (name == "Reshape") return 1 + count("target_shape", 0);
  if (name == "Unflatten") return rank - 1 + count("unflattened_size", 1);
  if (is_among(name, "Flatten flatten")) {
    const Value* first = argument_of(syntax, "start_dim", name == "Flatten" ? 0 : 1);
    return first != nullptr ? static_cast<int>(std::clamp<int64_t>(first->integer, 0, rank)) + 1
                            : 2;
  }
  if (is_among(name, "unsqueeze expand_dims stack")) return rank + 1;
  const Value* keeps = argument_of(syntax, "keepdim keepdims", 2);
  if (keeps != nullptr && keeps->integer != 0) return rank;
  if (name.starts_with("Global")) return 2;
  if (name.starts_with("reduce_") || is_among(name, "squeeze mean sum amax amin"))
    return rank - count("dim axis", 1);
  return named_axes(name).value_or(rank - 2) + 2;
}

}  // namespace

void Trace::expect_inputs_of(std::string_view source) {
  std::set<int> counts;
  for (const std::string_view word : strings::words(source, " ([,=")) {
    const std::optional<int> axes = named_axes(word);
    if (axes && !call::signatures_named(call::last_part(word)).empty()) counts.insert(*axes);
  }
  // Models of images and volumes may convolve along their channels too, as if those were a signal.
  if (!counts.empty() && !counts.contains(2)) input_rank_ = *counts.rbegin() + 2;
}

size_t Trace::add(Step step) {
  int rank = 0;
  for (const size_t input : step.inputs) rank = std::max(rank, steps[input].rank);
  step.rank = step.is_input() ? input_rank_
                              : std::clamp(likely_rank(step.syntax, rank), 0, Shape::kMaxRank);
  if (!step.sizes.empty()) step.rank = static_cast<int>(step.sizes.size());
  steps.push_back(std::move(step));
  return steps.size() - 1;
}

std::vector<size_t> Trace::needed_by(std::span<const size_t> outputs,
                                     std::span<const size_t> ends) const {
  std::set<size_t> needed(ends.begin(), ends.end());
  std::vector<size_t> waiting(outputs.begin(), outputs.end());
  while (!waiting.empty()) {
    const size_t step = waiting.back();
    waiting.pop_back();
    if (needed.insert(step).second)
      waiting.insert(waiting.end(), steps[step].inputs.begin(), steps[step].inputs.end());
  }
  for (const size_t end : ends) needed.erase(end);
  return {needed.begin(), needed.end()};
}

// Keras sorts layers by their longest way to an output, the farthest first, and then by when a walk
// back from the outputs first meets them. A layer that is used twice lies at the greater depth.
std::vector<size_t> Trace::in_keras_order(std::span<const size_t> outputs,
                                          std::span<const size_t> needed) const {
  std::set<size_t> unvisited;
  for (const size_t step : needed) unvisited.insert(steps[step].application);
  unvisited.erase(kNone);
  std::map<Module*, size_t> first_met;
  std::vector<size_t> finished;
  // Each entry is an application, and whether its inputs have been dealt with.
  std::vector<std::pair<size_t, bool>> waiting;
  const auto visit_later = [&](std::span<const size_t> tensors) {
    for (size_t i = tensors.size(); i-- > 0;)
      waiting.emplace_back(steps[tensors[i]].application, false);
  };
  for (visit_later(outputs); !waiting.empty();) {
    const auto [index, is_finished] = waiting.back();
    waiting.pop_back();
    if (is_finished) finished.push_back(index);
    if (unvisited.erase(index) == 0) continue;
    first_met.emplace(applications[index].module, first_met.size());
    waiting.emplace_back(index, true);
    visit_later(applications[index].inputs);
  }
  std::map<size_t, int> depth_of_use;
  std::map<Module*, int> depth;
  for (size_t i = finished.size(); i-- > 0;) {
    const Application& use = applications[finished[i]];
    const int own = depth[use.module] = std::max(depth[use.module], depth_of_use[finished[i]]);
    for (const size_t input : use.inputs) {
      int& before = depth_of_use[steps[input].application];
      before = std::max(before, own + 1);
    }
  }
  const auto place = [&](size_t index) {
    Module* module = applications[index].module;
    return std::tuple(-depth.at(module), first_met.at(module), index);
  };
  std::sort(finished.begin(), finished.end(),
            [&](size_t a, size_t b) { return place(a) < place(b); });
  return finished;
}

Trace::Probes Trace::probe_input(const std::vector<int64_t>& sizes) {
  // Ten halvings leave these different, and whole.
  constexpr std::array<int64_t, 2> kFreeSizes{2048, 3072};
  Probes probes;
  for (size_t i = 0; i < probes.size(); ++i) {
    Shape shape;
    for (const int64_t size : sizes) shape.push_back(size < 0 ? kFreeSizes[i] : size);
    probes[i] = builder_.add_value({.shape = shape, .role = graph::Role::input});
  }
  return probes;
}

std::optional<Trace::Probes> Trace::probe(const Step& step, std::optional<Dialect> dialect) {
  if (step.is_input())
    return step.sizes.empty() ? std::nullopt : std::optional(probe_input(step.sizes));
  for (const size_t input : step.inputs) {
    if (!probes_[input] && !steps[input].is_input()) return std::nullopt;
  }
  const Call call(std::make_shared<const call::Bound>(
      call::bind(step.syntax, {.dialect = dialect, .in_network = true})));
  // The first layer of a Sequential may declare the input.
  if (const auto& declared = call.bound().declared_input;
      declared && !step.inputs.empty() && !probes_[step.inputs[0]])
    probes_[step.inputs[0]] = std::make_unique<Probes>(probe_input(declared->sizes));
  Probes results;
  for (size_t i = 0; i < results.size(); ++i) {
    graph::Symbols inputs;
    for (const size_t input : step.inputs) {
      if (!probes_[input]) return std::nullopt;
      inputs.push_back((*probes_[input])[i]);
    }
    results[i] = network::lower_call(
        call, inputs, builder_, /*training=*/false,
        [&](const Parameter& parameter, const Shape& /*input*/) {
          return builder_.add_value({.shape = parameter.shape, .role = graph::Role::parameter});
        });
  }
  builder_.graph.nodes.clear();
  return results;
}

std::optional<Shape> Trace::shape_of(size_t step, std::optional<Dialect> dialect) {
  while (probes_.size() <= step) {
    std::optional<Probes> probes;
    try {
      probes = probe(steps[probes_.size()], dialect);
    } catch (const Error&) {
      // If the model needs this step, its own line is blamed later.
      probes.reset();
    }
    probes_.push_back(probes ? std::make_unique<Probes>(std::move(*probes)) : nullptr);
  }
  if (!probes_[step]) return std::nullopt;
  Shape shape = (*probes_[step])[0].shape;
  const Shape& other = (*probes_[step])[1].shape;
  if (shape.rank() != other.rank()) return std::nullopt;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != other[axis]) shape[axis] = -1;
  }
  return shape;
}

}  // namespace transom::source
