#include <map>

#include "graph/executor.hpp"
#include "graph/passes/passes.hpp"
#include "graph/weight_cache.hpp"
#include "network/tiles/methods.hpp"
#include "tensor/memory.hpp"
#include "tensor/strides.hpp"

namespace transom::tiles {
namespace {

/// In the order in memory that convolutions read and write.
Strides strides_for(const graph::Value& value, Layout layout) {
  const bool turns = value.shape.rank() == 4 && layout == Layout::nchw;
  return dense_strides(value.shape, turns ? Shape{0, 2, 3, 1} : all_axes(value.shape.rank()));
}

/// Tiles differ a little in size, and each growth would fault all the pages in afresh.
std::byte* reserve_with_room(Workspace& workspace, int64_t bytes) {
  return workspace.reserve(bytes > workspace.bytes() ? bytes + bytes / 4 : bytes);
}

class ExactRun {
 public:
  ExactRun(const LocalGraph& whole, const NetworkOptions& options, const TiledPlan::Stream& stream)
      : whole_(whole), exact_(options.exact), stream_(stream), is_held_(whole.axes.size()) {}

  void hold(ValueId id) {
    is_held_[id] = true;
    const graph::Value& value = whole_.graph.values[id];
    const std::shared_ptr<void> memory = allocate(value.shape, value.dtype, {});
    held_[id] = Tensor::wrap(memory.get(), value.dtype, value.shape,
                             strides_for(value, whole_.graph.layout), {}, memory);
  }
  void release(ValueId id) { held_.erase(id); }
  /// The next stage has other layers, whose weights should not be packed beside these.
  void end_stage() { weights_.reset(); }

  /// Each tile has a plan of its own, as its padding and its place among the strides differ.
  void run_tile(ValueId target, const Region& region) {
    TileGraph tile = cut_tile(whole_, target, region, is_held_);
    std::vector<Tensor> inputs;
    inputs.reserve(tile.inputs.size());
    for (const auto& [id, part] : tile.inputs)
      inputs.push_back(is_held_[id] ? held_part(id, part) : stream_.read(box_of(part)));
    const Tensor result = is_held_[target] ? held_part(target, region)
                                           : room_for(tile.graph.values[tile.graph.outputs[0]]);
    auto weights = std::make_unique<graph::WeightCache>(weights_.get());
    const graph::KernelOptions kernels{.exact = exact_, .weights = weights.get()};
    const graph::Executor executor(optimise(std::move(tile.graph), kernels), kernels);
    weights_ = std::move(weights);
    reserve_with_room(memory_.values, executor.graph().arena_bytes);
    executor.run(inputs, {&result, 1}, memory_);
    if (!is_held_[target])
      stream_.write(box_of(region), channels_last(result, whole_.graph.layout));
  }

 private:
  Tensor room_for(const graph::Value& result) {
    std::byte* memory =
        reserve_with_room(results_, result.shape.elements() * size_of(result.dtype));
    return Tensor::wrap(memory, result.dtype, result.shape,
                        strides_for(result, whole_.graph.layout));
  }

  Tensor held_part(ValueId id, const Region& region) const {
    return held_.at(id)
        .slice(whole_.axes[id][0], region[0].begin, region[0].end)
        .slice(whole_.axes[id][1], region[1].begin, region[1].end);
  }

  const LocalGraph& whole_;
  bool exact_;
  const TiledPlan::Stream& stream_;
  std::vector<bool> is_held_;
  std::map<ValueId, Tensor> held_;
  /// Those of the last tile.
  std::unique_ptr<graph::WeightCache> weights_;
  NetworkPlan::Memory memory_;
  Workspace results_;
};

}  // namespace

void ExactTiles::run(const NetworkOptions& options, const TiledPlan::Stream& stream) const {
  const ContextScope scope(options.context);
  std::map<ValueId, const Stage*> last_reader;
  double work = 0;
  for (const Stage& stage : stages) {
    work += stage.work;
    for (const ValueId id : stage.sources) last_reader[id] = &stage;
  }
  ExactRun run(whole, options, stream);
  double done = 0;
  for (const Stage& stage : stages) {
    if (&stage != &stages.back()) run.hold(stage.target);
    const int64_t tiles = stage.counts[0] * stage.counts[1];
    for (int64_t tile = 0; tile < tiles; ++tile) {
      run.run_tile(stage.target, stage.tile(whole, tile / stage.counts[1], tile % stage.counts[1]));
      done += stage.work / static_cast<double>(tiles);
      stream.on_progress(done / std::max(work, 1.0));
    }
    run.end_stage();
    for (const auto& [id, reader] : last_reader) {
      if (reader == &stage) run.release(id);
    }
  }
}

}  // namespace transom::tiles
