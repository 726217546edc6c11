#include "graph/passes/passes.hpp"
#include "runtime/machine.hpp"

namespace transom::graph {
namespace {

struct Pipeline {
  Graph graph;
  const PassObserver& observer;

  template <class Pass, class... Arguments>
  void run(std::string_view name, Pass pass, const Arguments&... arguments) {
    graph = pass(std::move(graph), arguments...);
    if (observer) observer(name, graph);
  }

  void simplify() {
    run("sink-transposes", sink_transposes);
    run("recognise-operators", recognise_operators);
    run("nest-concatenations", nest_concatenations);
    run("fold-into-convolutions", fold_into_convolutions);
  }

  Graph finish(const KernelOptions& options) {
    run("find-zeros", find_zeros);
    run("choose-layouts", choose_layouts, options);
    run("place-parts", place_parts, options);
    if (!options.single_call && !options.plain) run("form-chains", form_chains, own_cache_bytes());
    run("plan-memory", plan_memory, /*keeps_forward_values=*/false);
    return std::move(graph);
  }
};

}  // namespace

Graph optimise(Graph graph, const KernelOptions& options, const PassObserver& observer) {
  Pipeline pipeline{remove_dead_nodes(std::move(graph)), observer};
  pipeline.run("use-integers", use_integers, options);
  pipeline.simplify();
  pipeline.run("fuse", fuse);
  return pipeline.finish(options);
}

Graph optimise_for_training(Graph graph, std::span<const ValueId> wanted,
                            const KernelOptions& options, const PassObserver& observer) {
  Pipeline pipeline{remove_dead_nodes(std::move(graph)), observer};
  pipeline.run("fold-frozen-weights", fold_frozen_weights);
  pipeline.simplify();
  pipeline.run("fuse", fuse_for_training, wanted);
  if (!wanted.empty()) {
    pipeline.run("differentiate", differentiate, wanted);
    pipeline.run("fuse-gradients", fuse_gradients);
  }
  return pipeline.finish(options);
}

}  // namespace transom::graph
