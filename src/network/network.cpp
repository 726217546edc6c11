#include "transom/network.hpp"

#include <fmt/ranges.h>
#include <pthread.h>

#include <mutex>

#include "dialects/call/signature.hpp"
#include "graph/batch_pieces.hpp"
#include "graph/passes/passes.hpp"
#include "graph/weight_cache.hpp"
#include "io/messages.hpp"
#include "network/plan_state.hpp"
#include "network/weights.hpp"
#include "runtime/parallel.hpp"
#include "runtime/settings.hpp"
#include "transom/runtime.hpp"

namespace transom {
namespace {

/// Guards what the calls of any network leave for later ones. It is held for a few instructions,
/// and across a fork, so that no child finds it taken by a thread that is gone.
std::mutex& shared_state_mutex() {
  static std::mutex mutex;
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return mutex;
}

/// A network that declares a batch of 1 runs once for each image.
int64_t pieces_for(const network::Definition& network, std::span<const Tensor> inputs) {
  const Port& port = network.inputs[0];
  const bool one_at_a_time = inputs.size() == 1 && !port.is_setting && port.shape &&
                             port.shape->rank() > 1 && (*port.shape)[0] == 1;
  return one_at_a_time && inputs[0].rank() == port.shape->rank()
             ? std::max<int64_t>(inputs[0].shape()[0], 1)
             : 1;
}

/// The graph of one piece of the batch.
network::Lowered lower_piece(const network::Definition& network, std::span<const Tensor> inputs,
                             int64_t pieces) {
  if (pieces == 1) return lower(network, inputs);
  const Tensor image = inputs[0].slice(0, 0, 1);
  network::Lowered lowered = lower(network, {&image, 1});
  for (size_t i = 0; i < network.outputs.size(); ++i) {
    const Shape& shape = lowered.output(i).shape;
    if (shape.rank() > 0 && shape[0] == 1) continue;
    fail("the network takes one image at a time, as its output '{}' ({}) has no batch axis",
         network.outputs[i].name, to_string(shape));
  }
  return lowered;
}

/// Returns into how many pieces it has cut the batch. `lowered` is then the graph of one.
int64_t cut_batch(const network::Definition& network, std::span<const Tensor> inputs,
                  network::Lowered& lowered) {
  if (inputs.size() != 1 || network.inputs[0].is_setting || inputs[0].rank() < 2) return 1;
  const int64_t pieces = best_piece_count(lowered.graph);
  if (pieces == 1) return 1;
  // A network that declares its batch, or has it written into a reshaping, takes no other.
  if (const auto& declared = network.inputs[0].shape; declared && (*declared)[0] >= 0) return 1;
  const Tensor part = inputs[0].slice(0, 0, inputs[0].shape()[0] / pieces);
  network::Lowered piece = try_lower(network, {&part, 1});
  if (piece.mismatch || !is_piece_of(piece.graph, lowered.graph, pieces)) return 1;
  lowered = std::move(piece);
  return pieces;
}

/// How many pieces should run at once, each on one thread.
int pieces_abreast(const graph::Graph& piece, int64_t pieces) {
  // Threads that share every layer lose about this much to waiting and to each other's caches.
  constexpr double kLeastBusyShare = 0.8;
  // On any CPU, a cycle does at least this many multiply-adds.
  constexpr double kWorkPerCycle = 8;
  // A host's executor may leave the caller no piece, and only the caller can end or time a run.
  if (pieces == 1 || current_settings().executor) return 1;
  long double work = 0;
  for (const graph::Node& node : piece.nodes) work += graph::cost_of({piece, node}).work();
  const int threads = threads_for(static_cast<double>(work * pieces) / kWorkPerCycle);
  const int64_t turns = round_up(pieces, threads);
  return static_cast<double>(pieces) >= kLeastBusyShare * static_cast<double>(turns)
             ? static_cast<int>(std::min<int64_t>(threads, pieces))
             : 1;
}

Shape whole_shape(Shape piece, int64_t pieces) {
  if (pieces > 1) piece[0] *= pieces;
  return piece;
}

/// What a plan leaves for the next one, whatever the shape of that one's inputs.
struct PreparedWeights {
  std::string instruction_set;
  network::TensorsByName bound;
  graph::WeightCache packed;
};

}  // namespace

struct Network::State {
  std::shared_ptr<const network::Definition> definition;
  NetworkOptions options;

  // Earlier calls leave these for later ones.
  std::shared_ptr<const PreparedWeights> weights;
  std::optional<NetworkPlan> plan;
  /// As many as have run at once.
  std::vector<NetworkPlan::Memory> memories;

  graph::Graph with_weights(network::Lowered lowered, network::TensorsByName& bound,
                            const network::TensorsByName& earlier = {}) const {
    // While a plan is made, weights exist as they came and as its kernels pack them.
    bound = bind_weights(lowered, options, /*copies=*/2, earlier);
    return freeze(std::move(lowered));
  }
};

Network::Network(std::shared_ptr<const network::Definition> definition, NetworkOptions options)
    : state_(new State{std::move(definition), std::move(options)}) {
  if (state_->definition->holds_weights() && state_->options.weights)
    fail("an ONNX model holds its own weights, and takes no others");
  if (state_->options.weights)
    state_->definition = with_shapes_of(state_->definition, *state_->options.weights);
  const ContextScope checked(state_->options.context);
}

Network Network::parse(std::string_view text, std::string_view source) {
  return {std::make_shared<const network::Definition>(network::read_net(text, source)), {}};
}

Network Network::with(NetworkOptions options) const {
  return {state_->definition, std::move(options)};
}

std::vector<Tensor> Network::run(std::span<const Tensor> inputs,
                                 const std::function<void()>& between_layers) const {
  return run_into(inputs, &NetworkPlan::empty_outputs, between_layers);
}

std::vector<Tensor> Network::run_into(
    std::span<const Tensor> inputs,
    const std::function<std::vector<Tensor>(const NetworkPlan& plan)>& make_outputs,
    const std::function<void()>& between_layers) const {
  const ContextScope scope(options().context);
  std::optional<NetworkPlan> current;
  NetworkPlan::Memory memory;
  {
    const std::lock_guard lock(shared_state_mutex());
    current = state_->plan;
    if (!state_->memories.empty()) {
      memory = std::move(state_->memories.back());
      state_->memories.pop_back();
    }
  }
  if (!current || !current->fits(inputs)) current = plan_for(inputs);
  std::vector<Tensor> outputs = make_outputs(*current);
  current->run(inputs, outputs, memory, between_layers);
  const std::lock_guard lock(shared_state_mutex());
  std::swap(current, state_->plan);
  state_->memories.push_back(std::move(memory));
  return outputs;
}

Tensor Network::operator()(const Tensor& input) const {
  if (outputs().size() != 1)
    fail("the network has {} outputs: `run` returns all", outputs().size());
  return run({&input, 1})[0];
}

NetworkPlan Network::plan_for(std::span<const Tensor> given) const {
  const ContextScope scope(options().context);
  int64_t pieces = pieces_for(definition(), given);
  network::Lowered lowered = lower_piece(definition(), given, pieces);
  if (pieces == 1) pieces = cut_batch(definition(), given, lowered);
  const int abreast = pieces_abreast(lowered.graph, pieces);
  std::vector<NetworkPlan::State::Expected> planned_inputs;
  for (size_t i = 0; i < given.size(); ++i) {
    const bool is_setting = inputs()[i].is_setting;
    planned_inputs.push_back({given[i].shape(), is_setting ? given[i].dtype() : inputs()[i].dtype,
                              is_setting ? given[i].to(Device::cpu()).clone() : Tensor()});
  }
  std::vector<NetworkPlan::State::Expected> planned_outputs;
  planned_outputs.reserve(outputs().size());
  for (size_t i = 0; i < outputs().size(); ++i)
    planned_outputs.push_back(
        {whole_shape(lowered.output(i).shape, pieces), lowered.output(i).dtype});

  std::shared_ptr<const PreparedWeights> earlier;
  {
    const std::lock_guard lock(shared_state_mutex());
    earlier = state_->weights;
  }
  Context context = options().context;
  context.instruction_set = instruction_set();
  const bool packed_alike = earlier && earlier->instruction_set == context.instruction_set;
  auto weights = std::make_shared<PreparedWeights>(PreparedWeights{
      context.instruction_set, {}, graph::WeightCache(packed_alike ? &earlier->packed : nullptr)});
  const network::TensorsByName none;
  graph::Graph graph =
      state_->with_weights(std::move(lowered), weights->bound, earlier ? earlier->bound : none);
  const graph::KernelOptions kernels{.exact = options().exact, .weights = &weights->packed};
  Context for_kernels = context;
  if (abreast > 1) for_kernels.threads = 1;
  const ContextScope planning(for_kernels);
  NetworkPlan plan(std::make_shared<const NetworkPlan::State>(
      NetworkPlan::State{{optimise(std::move(graph), kernels), kernels},
                         std::move(context),
                         std::move(planned_inputs),
                         std::move(planned_outputs),
                         pieces,
                         abreast}));
  earlier = std::move(weights);
  const std::lock_guard lock(shared_state_mutex());
  std::swap(earlier, state_->weights);
  return plan;
}

NetworkPlan Network::plan(const Shape& input) const {
  return plan_for(blank_inputs(definition(), input));
}

std::string Network::graph_text(const Shape& input, std::string_view stage) const {
  const ContextScope scope(options().context);
  std::vector<std::string_view> stages;
  std::string text;
  const graph::PassObserver observer = [&](std::string_view name, const graph::Graph& graph) {
    stages.push_back(name);
    if (name != stage) return;
    std::string lines = to_string(graph);
    lines.pop_back();
    for (const std::string_view line : strings::split(lines, "\n"))
      text += strings::printable(line) + "\n";
  };
  observer("read", definition().graph);
  observer("fold-constants",
           definition().holds_weights() ? *definition().folded : definition().graph);
  const std::vector<Tensor> blank = blank_inputs(definition(), input);
  network::Lowered lowered = lower_piece(definition(), blank, pieces_for(definition(), blank));
  observer("lower", lowered.graph);
  network::TensorsByName bound;
  if (text.empty()) optimise(state_->with_weights(std::move(lowered), bound), {}, observer);
  stages.push_back("differentiate");
  if (stage == stages.back()) {
    network::Lowered training = lower(definition(), blank, network::Mode::training);
    std::vector<graph::ValueId> parameters;
    for (const network::Weight& weight : training.weights) {
      if (weight.parameter.learned) parameters.push_back(weight.id);
    }
    observer(stage, differentiate(
                        fuse_for_training(remove_dead_nodes(std::move(training.graph)), parameters),
                        parameters));
  }
  if (text.empty())
    fail("there is no stage '{}'. The stages are {}", excerpt(stage), fmt::join(stages, ", "));
  return text;
}

const std::vector<Port>& Network::inputs() const {
  return definition().inputs;
}

const std::vector<Port>& Network::outputs() const {
  return definition().outputs;
}

FileInfo Network::file_info() const {
  FileInfo info = definition().info;
  info.metadata = options().weights ? options().weights->metadata : definition().metadata;
  return info;
}

Shape Network::output_shape(const Shape& input) const {
  return output_shapes(blank_inputs(definition(), input))[0];
}

std::vector<Shape> Network::output_shapes(std::span<const Tensor> inputs) const {
  const int64_t pieces = pieces_for(definition(), inputs);
  const network::Lowered lowered = lower_piece(definition(), inputs, pieces);
  std::vector<Shape> shapes(outputs().size());
  for (size_t i = 0; i < shapes.size(); ++i)
    shapes[i] = whole_shape(lowered.output(i).shape, pieces);
  return shapes;
}

NamedTensors Network::state_dict(const Shape& input) const {
  network::Lowered lowered = lower(definition(), input, network::Mode::evaluation);
  NamedTensors named;
  state_->with_weights(std::move(lowered), named.tensors);
  return named;
}

std::vector<Tensor> Network::trace(const Tensor& input) const {
  const ContextScope scope(options().context);
  std::vector<Tensor> given = blank_inputs(definition(), input.shape());
  given[0] = input.to(Device::cpu());
  network::TensorsByName bound;
  graph::Graph graph = state_->with_weights(lower(definition(), given), bound);
  graph.outputs.clear();
  // A layer's result is that of its last node. Layouts add copies, which are no part of a layer.
  std::map<size_t, graph::ValueId> last_of_layer;
  for (const graph::Node& node : graph.nodes) last_of_layer[node.origin] = node.outputs[0];
  std::vector<Tensor> results;
  for (const auto& [origin, id] : last_of_layer) {
    graph.outputs.push_back(id);
    results.push_back(Tensor::empty(graph.values[id].shape, graph.values[id].dtype));
  }
  const graph::KernelOptions kernels{.exact = options().exact};
  NetworkPlan::Memory memory;
  graph::Executor(plan_memory(choose_layouts(std::move(graph), kernels)), kernels)
      .run(given, results, memory);
  return results;
}

FinalActivation Network::final_activation(std::span<const Tensor> inputs) const {
  return network::final_activation(
      lower_piece(definition(), inputs, pieces_for(definition(), inputs)).graph);
}

bool Network::has_weights() const {
  return definition().holds_weights() || options().weights;
}

Layout Network::layout() const {
  return definition().graph.layout;
}

bool Network::takes_images() const {
  return definition().takes_images;
}

std::optional<int64_t> Network::input_channels() const {
  if (const std::optional<Shape>& declared = inputs()[0].shape; declared && declared->rank() == 4) {
    const int64_t channels = (*declared)[layout() == Layout::nchw ? 1 : 3];
    if (channels > 0) return channels;
  }
  const network::TensorsByName given =
      options().weights ? under_own_names(options().weights->tensors, *definition().graph.origins,
                                          definition().weight_names.get())
                        : network::TensorsByName();
  for (size_t node = 0; node < definition().graph.nodes.size() && definition().call(node); ++node) {
    const std::string& layer = definition().origin(node).name;
    Shape weights;
    for (const std::string& name : {layer + ".weight", layer + ".kernel", std::string("arr_0")}) {
      if (given.contains(name)) weights = given.at(name).shape();
    }
    const Call& call = *definition().call(node);
    // Past a step that joins or moves axes, the channels are no longer the input's.
    if (!call.bound().runs_alone() && !call.bound().declared_input &&
        !call::is_among(call::last_part(call.name()), "add sub mul truediv Rescaling"))
      break;
    const std::optional<int64_t> channels = call.input_channels(weights);
    if (channels || call.weight_layout()) return channels;
  }
  return std::nullopt;
}

const std::vector<std::string>& Network::notes() const {
  return definition().notes;
}

const network::Definition& Network::definition() const {
  return *state_->definition;
}

const NetworkOptions& Network::options() const {
  return state_->options;
}

}  // namespace transom
