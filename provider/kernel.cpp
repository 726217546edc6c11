#include "kernel.hpp"

#include <algorithm>
#include <set>

#include "host_graph.hpp"
#include "network/onnx/import.hpp"
#include "network/onnx/operators.hpp"
#include "transom/runtime.hpp"

namespace transom::provider {
namespace {

/// The session's own threads. They spin between its operators, on the cores that ours would need.
class HostWorkers final : public Executor {
 public:
  explicit HostWorkers(const OrtKernelContext* context) : context_(context) {}

  /// ONNX Runtime does not tell its count. If that is lower, the calls run in turn.
  int threads() const override { return threads_; }

  void run(int count, const std::function<void(int)>& work) override {
    using Work = std::function<void(int)>;
    const auto call = [](void* function, size_t index) {
      (*static_cast<const Work*>(function))(static_cast<int>(index));
    };
    check(api->KernelContext_ParallelFor(context_, call, count, /*num_batch=*/0,
                                         const_cast<Work*>(&work)));
  }

 private:
  const OrtKernelContext* context_;
  int threads_ = num_threads();
};

/// The values whose elements decide a size or the like.
std::set<std::string_view> needed_by_plans(const HostGraph& graph) {
  using Needs = onnx::Operator::Needs;
  std::set<std::string_view> needed;
  for (auto host = graph.nodes.rbegin(); host != graph.nodes.rend(); ++host) {
    const onnx::NodeProto& node = host->proto;
    const Needs needs = onnx::find_operator(node.op)->needs;
    const bool is_needed = std::ranges::any_of(node.outputs, [&](const std::string& name) {
      return !name.empty() && needed.contains(name);
    });
    if (needs == Needs::everything || (is_needed && needs != Needs::shape_alone)) {
      needed.insert(node.inputs.begin(), node.inputs.end());
    } else if (needs == Needs::settings) {
      needed.insert(node.inputs.begin() + 1, node.inputs.end());
    }
  }
  return needed;
}

std::shared_ptr<const network::Definition> define(const OrtGraph* piece, const OrtNode* fused) {
  const HostGraph graph(piece);
  const std::set<std::string_view> settings = needed_by_plans(graph);
  // No shape is declared: a model whose input was resized by hand keeps stale ones in its middle.
  const auto port_of = [&](const OrtValueInfo* handle) {
    const onnx::ValueInfo& info = graph.values.at(name_of(handle)).info;
    return onnx::ValueInfo{.name = info.name,
                           .element_type = info.element_type,
                           .is_setting = settings.contains(info.name)};
  };
  onnx::Model model{.opset = graph.opset};
  for (const HostNode& node : graph.nodes) model.nodes.push_back(node.proto);
  for (const auto& [name, value] : graph.values) {
    if (value.constant != nullptr) model.initializers[name] = value.elements().clone();
  }
  for (const OrtValueInfo* input : list(api->Node_GetNumInputs, api->Node_GetInputs, fused))
    model.inputs.push_back(port_of(input));
  for (const OrtValueInfo* output : list(api->Node_GetNumOutputs, api->Node_GetOutputs, fused))
    model.outputs.push_back(port_of(output));
  return std::make_shared<const network::Definition>(
      onnx::import_model(std::move(model), "Transom"));
}

}  // namespace

Kernel::Kernel(const OrtGraph* piece, const OrtNode* fused, const NetworkOptions& options)
    : OrtNodeComputeInfo{}, network_(define(piece, fused), options) {
  // A constant of an enclosing graph stays among the node's inputs, and is none of the network's.
  const network::Definition& network = network_.definition();
  const auto inputs = list(api->Node_GetNumInputs, api->Node_GetInputs, fused);
  for (size_t place = 0; place < inputs.size(); ++place) {
    const size_t next = input_places_.size();
    if (next < network.inputs.size() &&
        network.graph.values[network.graph.inputs[next]].name == name_of(inputs[place]))
      input_places_.push_back(place);
  }
  ort_version_supported = kApiVersion;
  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  ReleaseState = [](OrtNodeComputeInfo*, void* /*state*/) {};
  Compute = [](OrtNodeComputeInfo* self, void* /*state*/, OrtKernelContext* context) {
    return as_status([&] { static_cast<const Kernel*>(self)->run(context); });
  };
}

void Kernel::run(OrtKernelContext* context) const {
  std::vector<Tensor> inputs;
  for (const size_t place : input_places_) {
    const OrtValue* value = nullptr;
    check(api->KernelContext_GetInput(context, place, &value));
    inputs.push_back(view_of(value));
  }
  const ContextScope scope({.executor = std::make_shared<HostWorkers>(context)});
  network_.run_into(inputs, [&](const NetworkPlan& plan) {
    std::vector<Tensor> outputs;
    for (size_t i = 0; i < network_.outputs().size(); ++i) {
      const Shape& shape = plan.output_shape(i);
      OrtValue* value = nullptr;
      check(api->KernelContext_GetOutput(context, i, shape.begin(), shape.rank(), &value));
      outputs.push_back(view_of(value));
    }
    return outputs;
  });
}

}  // namespace transom::provider
