#include "explain/page/layers.hpp"

#include <set>

#include "explain/json.hpp"
#include "explain/page/html.hpp"
#include "explain/page/maps.hpp"
#include "geometry/layout.hpp"
#include "ops/images.hpp"

namespace transom::explaining {
namespace {

using graph::kNoValue;
using graph::NodeRef;

// For the maps and filters of all layers. With it, a page stays near the size of one photograph.
constexpr int64_t kPageBytes = 2'500'000;
// Of each filter: sixteen kernels of 3x3, or three of 7x7 whatever they take.
constexpr int64_t kWeightsOfAFilter = 144;
constexpr int64_t kMostKernels = 24;
// Nothing larger is in use, and a larger kernel would crowd out the maps.
constexpr int64_t kLargestKernel = 32 * 32;
// What a channel's number and a tile's scale take as text.
constexpr int64_t kBytesOfATile = 8;

/// The node that says most about a layer: one with weights, else the first that moves or computes.
NodeRef main_node(const graph::Graph& graph, const NetworkRow& row) {
  const graph::Node* found = &graph.nodes[row.first_node];
  for (size_t i = row.first_node; i < row.end_node; ++i) {
    const graph::Node& node = graph.nodes[i];
    if (node.as<Convolution>() || node.as<layers::Dense>()) return {graph, node};
    if (found->as<layers::Reshape>() || found->as<graph::Transpose>()) found = &node;
  }
  return {graph, *found};
}

int64_t count_taps(const ConvGeometry& geometry) {
  return sizes_of(axes_of(geometry), &Axis::kernel).elements();
}

/// One of the `KINDS` of layer.js.
std::string_view kind_of(const graph::Node& node, size_t sources) {
  if (const auto* convolution = node.as<Convolution>()) {
    const ConvGeometry& geometry = convolution->geometry;
    if (convolution->transposed) return "transposed";
    if (geometry.groups > 1 && geometry.groups == geometry.in_channels) return "depthwise";
    return count_taps(geometry) == 1 ? "pointwise" : "convolution";
  }
  if (const auto* pooling = node.as<Pooling>())
    return pooling->kind == Pooling::Kind::max ? "maximum" : "average";
  if (node.as<graph::MaxPoolWithIndices>()) return "maximum";
  if (const auto* arithmetic = node.as<graph::Arithmetic>())
    return sources < 2 ? "scale" : arithmetic->kind == Binary::add ? "sum" : "combine";
  if (const auto* activation = node.as<layers::Activation>())
    return *activation == layers::Activation::relu() ? "relu" : "activation";
  if (node.as<layers::BatchNorm>() || node.as<layers::GroupNorm>() || node.as<graph::LayerNorm>())
    return "norm";
  if (node.as<layers::Dense>()) return "dense";
  if (node.as<graph::Reduce>()) return "reduce";
  if (node.as<graph::Concat>()) return "concat";
  if (node.as<layers::Resize>()) return "resize";
  if (node.as<layers::Softmax>()) return "softmax";
  if (node.as<layers::Dropout>()) return "dropout";
  if (node.as<layers::Padding>()) return "padding";
  if (node.as<graph::Slice>() || node.as<graph::Gather>()) return "slice";
  return node.as<layers::Reshape>() || node.as<graph::Transpose>() ? "reshape" : "other";
}

/// The filters of a convolution whose weights are known.
class Filters {
 public:
  Filters() = default;
  explicit Filters(NodeRef node) {
    const auto* convolution = node.node.as<Convolution>();
    if (convolution == nullptr || !node.constant(1).defined()) return;
    const ConvGeometry& geometry = convolution->geometry;
    if (node.elements(1) == 0 || count_taps(geometry) > kLargestKernel) return;
    weights_ = oihw_view(node.constant(1), convolution->weight_layout);
    window_ = sizes_of(axes_of(geometry), &Axis::kernel);
    groups_ = geometry.groups;
    transposed_ = convolution->transposed;
  }

  int64_t bytes_of_one() const {
    return weights_.defined() ? kernels() * (taps() + kBytesOfATile * tile().depth) : 0;
  }

  /// Their first kernels, filter by filter, with a tile for each plane.
  std::string json(const std::vector<int64_t>& channels) const {
    if (!weights_.defined() || channels.empty()) return "";
    const Shape& shape = weights_.shape();
    const Tensor tiles = Tensor::empty({std::ssize(channels) * kernels(), taps()});
    for (int64_t i = 0; i < std::ssize(channels); ++i) {
      const int64_t first = transposed_ ? channels[i] / shape[1] * inputs() : 0;
      const int64_t filter = transposed_ ? channels[i] % shape[1] : channels[i];
      tiles.slice(0, i * kernels(), (i + 1) * kernels())
          .copy_from(weights_.slice(transposed_ ? 1 : 0, filter, filter + 1)
                         .slice(transposed_ ? 0 : 1, first, first + kernels())
                         .reshape({kernels(), taps()}));
    }
    return json_object({{"inputs", std::to_string(inputs())},
                        {"shown", std::to_string(kernels())},
                        {"taps", json_list(window_)},
                        {"kernels", tiles_json(tiles.reshape({-1, tile().height, tile().width}))}});
  }

  int64_t outputs() const {
    return transposed_ ? weights_.shape()[1] * groups_ : weights_.shape()[0];
  }

 private:
  int64_t taps() const { return window_.elements(); }
  ImageAxes tile() const { return ImageAxes::of(1, window_, 1); }
  int64_t inputs() const {
    return transposed_ ? weights_.shape()[0] / groups_ : weights_.shape()[1];
  }
  int64_t kernels() const {
    return std::min(inputs(), std::clamp<int64_t>(kWeightsOfAFilter / taps(), 3, kMostKernels));
  }

  /// O, I and the window of the forward convolution.
  Tensor weights_;
  Shape window_;
  int64_t groups_ = 1;
  bool transposed_ = false;
};

/// The corner of a dense layer's weights, with a row for each output.
std::string matrix_json(NodeRef node) {
  constexpr int64_t kRows = 24;
  constexpr int64_t kColumns = 64;
  const auto* dense = node.node.as<layers::Dense>();
  Tensor weights = dense ? node.constant(1) : Tensor();
  if (!weights.defined() || weights.rank() != 2 || weights.elements() == 0) return "";
  if (dense->weight_layout != WeightLayout::oihw) weights = weights.permute({1, 0});
  const int64_t rows = std::min(weights.shape()[0], kRows);
  const int64_t columns = std::min(weights.shape()[1], kColumns);
  const Tensor corner = weights.slice(0, 0, rows).slice(1, 0, columns).reshape({1, rows, columns});
  return json_object({{"size", json_list(weights.shape())}, {"corner", tiles_json(corner)}});
}

/// The first and last pixel for each of the cells. An empty span ends before it begins.
std::string spans_json(const Reach& reach, bool is_spatial, const std::vector<int64_t>& cells) {
  std::vector<int64_t> ends;
  for (const int64_t cell : is_spatial ? cells : std::vector<int64_t>{0}) {
    const Span span = is_spatial ? reach.spans[cell] : reach.hull();
    ends.insert(ends.end(), {span.empty() ? 0 : span.first, span.last});
  }
  return json_list(ends);
}

/// For each spatial axis, what the cells that are shown see.
std::string field_json(const ReceptiveField& field, const MapPlan& plan) {
  const auto stepped = [](int64_t count, int64_t step) {
    std::vector<int64_t> cells(count);
    for (int64_t i = 0; i < count; ++i) cells[i] = i * step;
    return cells;
  };
  const std::array shown{plan.planes, stepped(plan.rows, plan.row_step),
                         stepped(plan.columns, plan.column_step)};
  std::vector<std::string> axes(field.along.size());
  for (size_t i = 0; i < axes.size(); ++i)
    axes[i] = spans_json(field.along[i], field.is_spatial(), shown[shown.size() - axes.size() + i]);
  return json_list(axes);
}

/// An input or a layer.
struct Entry {
  graph::ValueId value = kNoValue;
  std::vector<std::pair<std::string_view, std::string>> members;
  Tensor maps;
  Filters filters;
  /// It only changes each value of the entry before it.
  bool follows = false;

  int64_t extra_bytes() const { return filters.bytes_of_one() + kBytesOfATile; }
};

std::vector<Entry> entries_of(const NetworkStudy& study, const graph::Graph& graph) {
  std::vector<Entry> entries;
  std::vector<size_t> makers(graph.values.size(), kNoValue);
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const Port& port = study.network.inputs()[i];
    if (port.is_setting) continue;
    makers[graph.inputs[i]] = entries.size();
    entries.push_back({graph.inputs[i],
                       {{"name", json_string(port.name)},
                        {"summary", json_string("Input")},
                        {"kind", json_string("input")},
                        {"from", "[]"}}});
  }
  for (const NetworkRow& row : study.rows) {
    std::set<size_t> sources;
    for (size_t i = row.first_node; i < row.end_node; ++i) {
      for (const graph::ValueId id : graph.nodes[i].inputs) {
        if (id != kNoValue && makers[id] < entries.size()) sources.insert(makers[id]);
      }
      for (const graph::ValueId id : graph.nodes[i].outputs) makers[id] = entries.size();
    }
    const NodeRef node = main_node(graph, row);
    const bool has_weights = row.cost.weights > 0 && node.has(1);
    entries.push_back(
        {row.value,
         {{"name", json_string(row.name)},
          {"summary", json_string(row.summary)},
          {"text", json_string(row.text)},
          {"kind", json_string(kind_of(node.node, sources.size()))},
          {"from", json_list(sources)},
          {"parameters", json_string(with_commas(row.cost.parameters()))},
          {"weights", has_weights
                          ? json_string(node.input(1).name + " " + to_string(node.input(1).shape))
                          : ""},
          {"multiplyAdds", json_string(with_commas(row.cost.multiply_adds))},
          {"kernel", row.kernels.empty() ? "" : json_string(strings::join(row.kernels))},
          {"ms", study.timed ? fmt::format("{:.3g}", row.seconds * 1e3) : ""},
          {"matrix", matrix_json(node)}},
         {},
         Filters(node),
         sources.contains(entries.size() - 1) &&
             (graph::as_post_op(node.node.op) || node.node.as<layers::BatchNorm>())});
  }
  const std::set<graph::ValueId> outputs(graph.outputs.begin(), graph.outputs.end());
  for (Entry& entry : entries) {
    entry.members.emplace_back("shape", json_string(to_string(graph.values[entry.value].shape)));
    if (outputs.contains(entry.value)) entry.members.emplace_back("isOutput", "true");
  }
  return entries;
}

MapPlan plan_of(const std::vector<Entry>& entries, size_t index, int64_t share) {
  // The page opens on the first layers, whose maps still look like the picture. They get more room.
  constexpr size_t kFirstEntries = 5;
  constexpr int64_t kTheirShares = 8;
  return plan_maps(entries[index].maps.shape(),
                   index < kFirstEntries ? kTheirShares * share : share,
                   entries[index].extra_bytes());
}

/// The most bytes that each layer may have. What small layers leave over goes to the large ones.
int64_t share_of_a_layer(const std::vector<Entry>& entries) {
  for (int64_t share = kPageBytes;; share = share * 7 / 8) {
    int64_t total = 0;
    for (size_t i = 0; i < entries.size(); ++i) {
      const MapPlan plan = plan_of(entries, i, share);
      total += plan.channels * (plan.cells() + entries[i].extra_bytes());
    }
    if (total <= kPageBytes || share == 0) return share;
  }
}

void add_maps(std::vector<Entry>& entries, const Trace& trace) {
  for (Entry& entry : entries) entry.maps = trace.maps(entry.value);
  const int64_t share = share_of_a_layer(entries);
  std::vector<int64_t> ranking;
  for (size_t i = entries.size(); i-- > 0;) {
    Entry& entry = entries[i];
    const Shape& shape = entry.maps.shape();
    // A convolution shows the same channels as its activation, so that they can be compared.
    if (i + 1 == entries.size() || !entries[i + 1].follows || entries[i + 1].maps.shape() != shape)
      ranking = rank_channels(entry.maps);
    const MapPlan plan = plan_of(entries, i, share);
    const std::vector<int64_t> channels = first_channels(ranking, plan.channels);
    entry.members.emplace_back("maps", maps_json(entry.maps, plan, channels));
    // A convolution of one cell a channel is shown as one row, which has no filter of its own.
    if (entry.filters.bytes_of_one() > 0 && entry.filters.outputs() == entry.maps.shape()[0])
      entry.members.emplace_back("filters", entry.filters.json(channels));
    const ReceptiveField& field = trace.fields[entry.value];
    if (field.is_spatial()) entry.members.emplace_back("isSpatial", "true");
    entry.members.emplace_back("spans", field_json(field, plan));
  }
}

}  // namespace

std::string layers_json(const NetworkStudy& study, const Trace* trace) {
  std::vector<Entry> entries = entries_of(study, trace ? trace->graph : study.lowered.graph);
  if (trace != nullptr) add_maps(entries, *trace);
  std::vector<std::string> objects;
  objects.reserve(entries.size());
  for (const Entry& entry : entries) objects.push_back(json_object(entry.members));
  return json_list(objects);
}

}  // namespace transom::explaining
