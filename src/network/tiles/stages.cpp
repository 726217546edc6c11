#include "network/tiles/stages.hpp"

#include <cmath>

#include "graph/operator.hpp"

namespace transom::tiles {
namespace {

// The search takes time with the square of these, and more would save little.
constexpr size_t kMostCandidates = 96;
constexpr int kMostRounds = 16;
// Holding a value must save this share of the work, which its copies and its plans cost.
constexpr double kLeastSaving = 0.005;
// A held value goes to fresh pages of memory and back, which is as slow as so many multiply-adds.
constexpr double kWorkPerHeldElement = 512;
// Winograd's transform makes 36 floats of a 3x3 filter.
constexpr double kPackedBytesPerWeight = 16;

class StagePlanner {
 public:
  StagePlanner(const LocalGraph& whole, int64_t side)
      : whole_(whole),
        image_(whole.all_of(whole.graph.inputs[0])),
        held_(whole.graph.values.size()),
        side_(static_cast<double>(side)),
        grows_(side == 0) {
    for (const LocalGraph::Node& node : whole.nodes) least_saving_ += kLeastSaving * node.work;
    if (!grows_) return;
    const double bytes = peak_bytes(whole.graph, std::vector<double>(held_.size(), 1));
    const auto pixels = static_cast<double>(image_[0].size() * image_[1].size());
    side_ = std::sqrt(pixels * kTileBytes / std::max(bytes, 1.0));
  }

  /// Greedy: each round holds the value that saves the most work for its size.
  std::vector<Stage> run() {
    const std::vector<ValueId> candidates = find_candidates();
    double work = total_work();
    for (int round = 0; round < kMostRounds; ++round) {
      ValueId best = graph::kNoValue;
      double best_worth = 0;
      for (const ValueId id : candidates) {
        const double saving = held_[id] ? 0 : work - work_if_toggled(id);
        const double worth = saving / std::sqrt(bytes_of(whole_.graph.values[id]));
        if (saving < least_saving_ || worth <= best_worth) continue;
        best = id;
        best_worth = worth;
      }
      if (best == graph::kNoValue) break;
      held_[best] = true;
      work = total_work();
      // It may have made an earlier choice needless, whose memory can then serve another.
      for (const ValueId id : candidates) {
        if (!held_[id] || work_if_toggled(id) >= work + least_saving_) continue;
        held_[id] = false;
        work = total_work();
      }
    }
    return stages();
  }

 private:
  /// Values at which no fusion is lost. Where the graph forks they matter most, so those come
  /// first.
  std::vector<ValueId> find_candidates() const {
    const graph::Graph& graph = whole_.graph;
    const std::vector<int> readers = graph.count_readers();
    std::vector<bool> is_listed(graph.values.size());
    std::array<std::vector<ValueId>, 2> forks_and_others;
    for (const graph::Node& node : graph.nodes) {
      const ValueId id = node.inputs[0];
      // A quantised layer must meet its codes in its own stage, or it would run in float.
      if (node.as<graph::Dequantise>()) is_listed[node.outputs[0]] = true;
      if (!node.as<Convolution>() && !node.as<Pooling>() && !node.as<layers::Resize>()) continue;
      const graph::Value& value = graph.values[id];
      if (is_listed[id] || !whole_.is_image(id) || value.role == graph::Role::input ||
          value.dtype != DType::float32 || bytes_of(value) > kHeldBytes)
        continue;
      is_listed[id] = true;
      forks_and_others[readers[id] > 1 ? 0 : 1].push_back(id);
    }
    std::vector<ValueId> candidates;
    for (const std::vector<ValueId>& list : forks_and_others) {
      const size_t count = std::min(list.size(), kMostCandidates - candidates.size());
      for (size_t i = 0; i < count; ++i) candidates.push_back(list[i * list.size() / count]);
    }
    return candidates;
  }

  /// Judged by a tile in the middle, which has margins on all sides. Also gives that tile's memory.
  std::pair<Stage, double> measure(ValueId target, double side) const {
    Stage stage{target};
    const Region all = whole_.all_of(target);
    for (const int direction : {0, 1}) {
      const double count = std::ceil(static_cast<double>(image_[direction].size()) / side);
      stage.counts[direction] = std::min(static_cast<int64_t>(count), all[direction].size());
    }
    const std::vector<Region> wanted =
        whole_.demands(target, stage.tile(whole_, stage.counts[0] / 2, stage.counts[1] / 2), held_);
    std::vector<double> shares(wanted.size());
    double packed_bytes = 0;
    for (size_t index = 0; index < whole_.nodes.size(); ++index) {
      const ValueId id = whole_.graph.nodes[index].outputs[0];
      if (wanted[id][0].size() == 0) continue;
      shares[id] = whole_.share(id, wanted[id]);
      if (held_[id] && id != target) {
        stage.sources.push_back(id);
      } else {
        stage.work += shares[id] * whole_.nodes[index].work;
        packed_bytes += kPackedBytesPerWeight * whole_.nodes[index].weights;
      }
    }
    stage.work *= static_cast<double>(stage.counts[0] * stage.counts[1]);
    if (held_[target]) {
      stage.work +=
          kWorkPerHeldElement * static_cast<double>(whole_.graph.values[target].shape.elements());
    }
    return {std::move(stage), grows_ ? packed_bytes + peak_bytes(whole_.graph, shares) : 0};
  }

  /// A stage of small values can afford larger tiles than the network as a whole.
  Stage stage_for(ValueId target) const {
    constexpr double kGrowth = 1.5;
    Stage stage = measure(target, side_).first;
    for (double side = kGrowth * side_; grows_ && stage.counts[0] * stage.counts[1] > 1;
         side *= kGrowth) {
      auto [larger, bytes] = measure(target, side);
      if (bytes > kTileBytes) break;
      stage = std::move(larger);
    }
    return stage;
  }

  std::vector<Stage> stages() const {
    std::vector<Stage> all;
    for (const graph::Node& node : whole_.graph.nodes) {
      if (held_[node.outputs[0]]) all.push_back(stage_for(node.outputs[0]));
    }
    all.push_back(stage_for(whole_.graph.outputs[0]));
    return all;
  }

  /// Infinite if too much is held at once.
  double total_work() const {
    const std::vector<Stage> all = stages();
    std::vector<bool> is_live(held_.size());
    double bytes = 0;
    double work = 0;
    for (auto stage = all.rbegin(); stage != all.rend(); ++stage) {
      for (const ValueId id : stage->sources) {
        if (!is_live[id]) bytes += bytes_of(whole_.graph.values[id]);
        is_live[id] = true;
      }
      if (bytes > kHeldBytes) return INFINITY;
      if (is_live[stage->target]) bytes -= bytes_of(whole_.graph.values[stage->target]);
      work += stage->work;
    }
    return work;
  }

  double work_if_toggled(ValueId id) {
    held_[id].flip();
    const double work = total_work();
    held_[id].flip();
    return work;
  }

  const LocalGraph& whole_;
  Region image_;
  std::vector<bool> held_;
  double side_;
  bool grows_;
  double least_saving_ = 0;
};

}  // namespace

Region Stage::tile(const LocalGraph& whole, int64_t row, int64_t column) const {
  const Region all = whole.all_of(target);
  const auto part = [&](int direction, int64_t index) {
    const int64_t cells = all[direction].size();
    return Range{index * cells / counts[direction], (index + 1) * cells / counts[direction]};
  };
  return {part(0, row), part(1, column)};
}

std::vector<Stage> plan_stages(const LocalGraph& whole, int64_t side) {
  return StagePlanner(whole, side).run();
}

}  // namespace transom::tiles
