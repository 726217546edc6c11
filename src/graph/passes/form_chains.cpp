#include "graph/operators/convolution.hpp"
#include "graph/operators/rules.hpp"
#include "graph/passes/passes.hpp"
#include "transom/runtime.hpp"

namespace transom::graph {
namespace {

// More never fit the cache together. It bounds the search.
constexpr size_t kMostStages = 8;

/// What decides whether a node should be a stage.
struct Stage {
  /// Of its window, down the image.
  Axis height{.kernel = 1, .stride = 1};
  int64_t images = 0;
  int64_t rows = 0;
  double row_bytes = 0;
  /// Of its packed weights.
  double weight_bytes = 0;
  double work_per_row = 0;
  /// It computes whole tiles of this many rows.
  int64_t granule = 1;
  bool is_elementwise = false;

  double bytes() const { return row_bytes * static_cast<double>(images * rows); }
};

/// Nothing if it cannot run in bands, with its channels last.
std::optional<Stage> stage_of(NodeRef ref) {
  const Node& node = ref.node;
  const Layout layout = node.order == all_axes(4) ? Layout::nhwc : Layout::nchw;
  const Shape& shape = ref.output().shape;
  const auto pools = [](const PostOp& step) { return step.kind == PostOp::Kind::max_pool_2x2; };
  if (node.is_view || shape.rank() != 4 || shape.elements() == 0 ||
      node.order != channels_last(4, layout, 2) ||
      std::any_of(node.post_ops.begin(), node.post_ops.end(), pools))
    return std::nullopt;
  Stage stage{.images = shape[0], .rows = shape[node.order[1]]};
  const auto all_rows = static_cast<double>(stage.images * stage.rows);
  stage.row_bytes = static_cast<double>(shape.elements()) / all_rows * sizeof(float);
  if (as_post_op(node.op)) {
    stage.is_elementwise = true;
    return ref.input().shape == shape ? std::optional(stage) : std::nullopt;
  }
  const auto* convolution = node.as<Convolution>();
  if (!convolution || convolution->transposed || convolution->layout != layout ||
      convolution->geometry.spatial_axes != 2 || !has_constant_weights(ref) ||
      ref.input().shape.elements() == 0)
    return std::nullopt;
  const ConvGeometry& g = convolution->geometry;
  if (g.pad_mode != PadMode::zeros || g.height.dilation > 1 || g.width.dilation > 1)
    return std::nullopt;
  const Cost cost = cost_of(ref);
  // Winograd's weights are up to four times the size, and its tiles four rows high.
  const bool may_be_winograd = g.height.kernel * g.width.kernel > 1 && g.in_channels / g.groups > 8;
  stage.height = g.height;
  stage.granule = may_be_winograd ? 4 : 1;
  stage.weight_bytes = static_cast<double>(cost.weights) * sizeof(float) * stage.granule;
  stage.work_per_row = static_cast<double>(cost.multiply_adds) / all_rows;
  return stage;
}

/// Whether the last of these stages should join the others.
bool gains(std::span<const Stage> stages, double cache_bytes) {
  // Each core reads all the weights for each band, so they must stay in its cache beside the band.
  constexpr double kWeightsShare = 0.3;
  constexpr double kBandShare = 0.2;
  // A smaller value stays in the cores' own caches anyway.
  constexpr double kLeastValueShare = 0.3;
  // A byte's way to the shared cache and back takes as long as this many multiply-adds.
  constexpr double kWorkPerByte = 3;

  const Stage& last = stages.back();
  const Stage& before = stages[stages.size() - 2];
  const double threads = num_threads();
  const double threads_per_image = std::max(threads / static_cast<double>(last.images), 1.0);
  const double value_bytes = before.bytes();
  if (last.is_elementwise || value_bytes / threads < kLeastValueShare * cache_bytes) return false;
  // Threads get whole granules of rows.
  const double granules = std::ceil(static_cast<double>(last.rows) / last.granule);
  if (std::ceil(granules / threads_per_image) > 1.15 * granules / threads_per_image) return false;

  double weight_bytes = last.weight_bytes;
  double band_bytes = 0;
  // Where two threads' rows meet, both compute those that the last stage's windows share.
  double repeated_work = 0;
  // Products of strides would overflow as integers.
  auto band_rows = static_cast<double>(last.granule);
  double shared_rows = std::max<int64_t>(last.height.kernel - last.height.stride, 0);
  for (size_t i = stages.size() - 1; i-- > 0;) {
    const Stage& stage = stages[i];
    const Axis& reader = stages[i + 1].height;
    band_rows = (band_rows - 1) * reader.stride + reader.kernel + 2 * (stage.granule - 1);
    if (shared_rows > 0) shared_rows += 2 * (stage.granule - 1);
    weight_bytes += stage.weight_bytes;
    band_bytes += stage.row_bytes * band_rows;
    repeated_work += stage.work_per_row * shared_rows;
    shared_rows *= stage.height.stride;
  }
  return weight_bytes <= kWeightsShare * cache_bytes && band_bytes <= kBandShare * cache_bytes &&
         repeated_work * (threads_per_image - 1) * last.images <= kWorkPerByte * value_bytes;
}

Node chain_of(std::vector<Node> stages) {
  Node chain{.inputs = {stages.front().inputs[0]},
             .outputs = stages.back().outputs,
             .origin = stages.front().origin,
             .order = stages.back().order};
  for (const Node& stage : stages)
    chain.inputs.insert(chain.inputs.end(), stage.inputs.begin() + 1, stage.inputs.end());
  chain.op = Chain{std::make_shared<const std::vector<Node>>(std::move(stages))};
  return chain;
}

}  // namespace

Graph form_chains(Graph graph, double cache_bytes) {
  const std::vector<int> readers = graph.count_readers();
  // A backward kernel is made from its forward node, which must stay one.
  std::vector<bool> has_backward(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (const auto* backward = node.as<Backward>()) has_backward[backward->forward] = true;
  }
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  graph.nodes.reserve(nodes.size());
  std::vector<Stage> stages(nodes.size());
  // For each node, the first stage of the longest chain that may end in it.
  std::vector<size_t> earliest(nodes.size());
  // The most bytes that chains save in the nodes before each, and where the last of those begins.
  std::vector<double> saved(nodes.size() + 1);
  std::vector<size_t> begins(nodes.size() + 1);
  bool follows_stage = false;
  for (size_t last = 0; last < nodes.size(); ++last) {
    const std::optional<Stage> stage =
        nodes[last].is_gradient || has_backward[nodes[last].outputs[0]]
            ? std::nullopt
            : stage_of({graph, nodes[last]});
    const ValueId input = nodes[last].input(0);
    const bool continues = std::exchange(follows_stage, stage.has_value()) && stage &&
                           input == nodes[last - 1].outputs[0] && readers[input] == 1 &&
                           nodes[last].order == nodes[last - 1].order;
    stages[last] = stage.value_or(Stage{});
    saved[last + 1] = saved[last];
    begins[last + 1] = earliest[last] = last;
    double own = 0;
    for (size_t first = last;
         continues && first > earliest[last - 1] && last - first + 1 < kMostStages;) {
      --first;
      if (!gains(std::span(stages).subspan(first, last + 1 - first), cache_bytes)) break;
      earliest[last] = first;
      own += stages[first].bytes();
      if (saved[first] + own > saved[last + 1])
        std::tie(saved[last + 1], begins[last + 1]) = std::pair(saved[first] + own, first);
    }
  }
  for (size_t end = nodes.size(); end > 0; end = begins[end]) {
    const auto first = nodes.begin() + static_cast<std::ptrdiff_t>(begins[end]);
    const auto count = static_cast<std::ptrdiff_t>(end - begins[end]);
    graph.nodes.push_back(count == 1 ? std::move(*first) : chain_of({first, first + count}));
  }
  std::reverse(graph.nodes.begin(), graph.nodes.end());
  return graph;
}

}  // namespace transom::graph
