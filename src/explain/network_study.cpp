#include <cmath>

#include "dialects/call/syntax.hpp"
#include "explain/receptive_fields.hpp"
#include "explain/sample.hpp"
#include "io/strings.hpp"
#include "network/weights.hpp"
#include "runtime/fail.hpp"
#include "tensor/strides.hpp"

namespace transom::explaining {
namespace {

/// How a value's cells map onto the network's input, along each of its spatial axes.
struct Field {
  /// The inputs that one cell depends on, and the distance between neighbouring cells.
  std::array<double, kMaxSpatialAxes> size{1, 1, 1};
  std::array<double, kMaxSpatialAxes> step{1, 1, 1};
  bool everything = false;
};

Field field_after(graph::NodeRef node, Field field, int count) {
  const int rank = count + 2;
  const bool reads_batch = node.has(0) && node.input().shape.rank() == rank;
  const auto* reduce = node.node.as<graph::Reduce>();
  const auto reduces_all = [&](Layout layout) {
    const int first = first_spatial_axis(rank, layout, count);
    return std::count_if(reduce->axes.begin(), reduce->axes.end(), [&](int64_t axis) {
             return axis >= first && axis < first + count;
           }) == count;
  };
  // A group norm's statistics, like a mean over the image, depend on every pixel. One axis alone
  // may as well be the channels, so a signal's is looked for in the network's own layout.
  field.everything |= node.node.as<layers::GroupNorm>() != nullptr ||
                      (reduce && reads_batch &&
                       (count == 1 ? reduces_all(node.graph.layout)
                                   : reduces_all(Layout::nchw) || reduces_all(Layout::nhwc)));
  const std::optional<Layer> known = layer_at(node);
  if (!known) return field;
  const Layer& layer = *known;
  if (const std::optional<WindowAxes> axes = window_axes(layer)) {
    bool is_global = true;
    for (size_t i = 0; i < axes->size(); ++i) {
      const WindowAxis& axis = (*axes)[i];
      const auto stride = static_cast<double>(axis.geometry.stride);
      field.size[i] += static_cast<double>(axis.span() - 1) * field.step[i];
      field.step[i] *= axis.adaptive   ? static_cast<double>(axis.inputs()) / axis.outputs()
                       : axis.backward ? 1 / stride
                                       : stride;
      is_global &= axis.adaptive && axis.outputs() == 1;
    }
    // Where the number of axes has changed, they are no longer followed.
    field.everything |= is_global || std::ssize(*axes) != count;
  } else if (const auto* resize = layer.as<layers::Resize>(); resize && reads_batch) {
    const int first = first_spatial_axis(
        rank, resize->axes.back().axis == rank - 1 ? Layout::nchw : node.graph.layout, count);
    for (const layers::Resize::ResizedAxis& axis : resize->axes) {
      if (axis.axis >= first && axis.axis < first + count)
        field.step[axis.axis - first] /= axis.scale;
    }
  } else if (layer.as<layers::Dense>()) {
    // On images with their channels last, it works on each pixel alone.
    field.everything |= !reads_batch || layer.layout != Layout::nhwc;
  }
  return field;
}

/// Where branches meet, the one that sees most of the input counts.
Field widest_field(const graph::Node& node, const std::vector<Field>& fields) {
  const auto width = [](const Field& field) {
    return std::tuple(field.everything, field.size, field.step);
  };
  std::optional<Field> widest;
  for (const graph::ValueId input : node.inputs) {
    if (input == graph::kNoValue) continue;
    if (!widest || width(fields[input]) > width(*widest)) widest = fields[input];
  }
  return widest.value_or(Field{});
}

std::string summary_of(const graph::Origin& origin, const std::optional<Layer>& layer) {
  std::string summary(call::last_part(origin.text.substr(0, origin.text.find('('))));
  const std::optional<WindowAxes> axes = layer ? window_axes(*layer) : std::nullopt;
  if (!axes || (*axes)[0].adaptive) return summary;
  const std::string stride = axes_text(*axes, &Axis::stride, /*may_shorten=*/true);
  return fmt::format("{} {}{}", summary, axes_text(*axes, &Axis::kernel),
                     stride == "1" ? "" : " /" + stride);
}

std::vector<NetworkRow> rows_of(const graph::Graph& graph) {
  // Layers of stride 2^30 would otherwise make the field overflow.
  constexpr double kLargestField = 0x1p62;
  std::vector<NetworkRow> rows;
  std::vector<Field> fields(graph.values.size());
  std::vector<bool> are_weights(graph.values.size());
  const int count = spatial_axes_of(graph).count;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const graph::Node& node = graph.nodes[index];
    const graph::NodeRef ref{graph, node};
    // Quantised weights reach their layer through nodes, which are no layers themselves.
    const graph::ValueId first = node.input(0);
    if (first != graph::kNoValue &&
        (are_weights[first] ||
         (ref.input().dtype == DType::int16 && ref.output().dtype == DType::float32))) {
      are_weights[node.outputs[0]] = true;
      continue;
    }
    const Field field = field_after(ref, widest_field(node, fields), count);
    for (const graph::ValueId output : node.outputs) fields[output] = field;
    if (rows.empty() || rows.back().origin != node.origin) {
      const graph::Origin& origin = (*graph.origins)[node.origin];
      rows.push_back({origin.name, summary_of(origin, layer_of(ref)), origin.text});
      rows.back().origin = node.origin;
      rows.back().first_node = index;
    }
    NetworkRow& row = rows.back();
    row.cost = row.cost + cost_of(ref);
    if (node.as<layers::Dense>() && are_weights[node.inputs[1]])
      row.cost.weights += ref.elements(1);
    row.end_node = index + 1;
    row.value = node.outputs[0];
    row.output = ref.output().shape;
    row.receptive_field.reset();
    if (field.everything) continue;
    row.receptive_field = Shape();
    for (int i = 0; i < count; ++i) {
      // Steps such as 1/3 are not exact, and must not round a whole number up.
      row.receptive_field->push_back(
          static_cast<int64_t>(std::ceil(std::min(kLargestField, field.size[i]) - 1e-6)));
    }
  }
  return rows;
}

/// The study's input, or else random values of its shape.
Tensor input_to_time(const NetworkStudy& study) {
  if (study.input.values.defined()) return study.input.values;
  return Tensor::random(study.input.shape, 0, 0, 1, study.network.inputs()[0].dtype);
}

/// Takes no memory, unless further inputs are given: lowering reads the values of settings alone.
std::vector<Tensor> inputs_to_lower(const NetworkStudy& study) {
  if (study.further_inputs.empty())
    return blank_inputs(study.network.definition(), study.input.shape);
  const Operand& first = study.input;
  return study.inputs(first.values.defined()
                          ? first.values
                          : Tensor::empty(first.shape, study.network.inputs()[0].dtype));
}

void add_prediction(NetworkStudy& study, const std::vector<std::string>& given_names) {
  if (!given_names.empty()) {
    study.card.class_names = given_names;
    if (!study.is_classifier()) {
      fail("`labels` has {}, but the network's result is {}: each output needs one name",
           counted(given_names.size(), "class name"), to_string(study.output));
    }
    if (!study.is_trained())
      fail(
          "`labels` would name the guesses of random weights: name a checkpoint, or add `weights`");
  }
  if (study.card.class_names.empty() || !study.input.values.defined() || !study.is_trained() ||
      !study.is_classifier() || !study.is_runnable())
    return;
  study.classes = likely_classes(study, study.network.run(study.inputs(study.input.values))[0]);
}

std::string table_text(const NetworkStudy& study, bool colour) {
  constexpr size_t kWordColumns = 3;  // The others hold numbers, which align on the right.
  const std::vector<std::vector<std::string>> table = table_of(study);
  std::vector<size_t> widths(table[0].size());
  for (const std::vector<std::string>& row : table) {
    for (size_t i = 0; i < row.size(); ++i) {
      // A cell that is longer than a line must not widen every row.
      if (row[i].size() <= kTextColumns) widths[i] = std::max(widths[i], row[i].size());
    }
  }
  std::string text;
  for (const std::vector<std::string>& row : table) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string gap(widths[i] - std::min(widths[i], row[i].size()), ' ');
      const bool is_words = i < kWordColumns || (study.timed && i + 1 == row.size());
      line += (is_words ? row[i] + gap : gap + row[i]) + "  ";
    }
    line.erase(line.find_last_not_of(' ') + 1);
    text += styled(line, text.empty() ? Style::bold : Style::plain, colour) + "\n";
  }
  return text;
}

}  // namespace

int NetworkStudy::spatial_axes() const {
  return spatial_axes_of(lowered.graph).count;
}

Cost NetworkStudy::total() const {
  Cost sum;
  for (const NetworkRow& row : rows) sum = sum + row.cost;
  return sum;
}

Count NetworkStudy::activation_bytes() const {
  Count bytes = 0;
  for (const NetworkRow& row : rows) bytes += row.activation_bytes();
  return bytes;
}

std::vector<Tensor> NetworkStudy::inputs(const Tensor& first) const {
  std::vector<Tensor> all = further_inputs.empty()
                                ? blank_inputs(network.definition(), first.shape())
                                : std::vector{first};
  all[0] = first;
  all.insert(all.end(), further_inputs.begin(), further_inputs.end());
  return all;
}

bool NetworkStudy::is_runnable() const {
  Count values = total().weights;
  for (const graph::Value& value : lowered.graph.values) {
    if (value.role == graph::Role::input || value.role == graph::Role::activation)
      values += value.shape.elements();
  }
  return input.shape.elements() > 0 && is_affordable(values, total().work());
}

void add_times(NetworkStudy& study, const std::vector<Tensor>& inputs, double seconds) {
  study.timed = true;
  for (const KernelTime& time : study.network.plan_for(inputs).profile(inputs, seconds)) {
    if (study.rows.empty()) break;
    NetworkRow& row =
        *std::partition_point(study.rows.begin(), study.rows.end() - 1,
                              [&](const NetworkRow& r) { return r.origin < time.node; });
    row.kernels.push_back(time.algorithm);
    row.seconds += time.seconds;
  }
}

NetworkStudy study_network(const Network& network, const Operand& input,
                           const NetworkExplainOptions& options) {
  NetworkStudy study{
      .network = network,
      .input = network.takes_images()
                   ? as_sample(input, network.layout(), network.definition().spatial_axes())
                   : input,
      .further_inputs = options.further_inputs,
      .card = options.card ? *options.card : card_of(network),
      .title = options.title};
  // A network that declares a batch of 1 takes a larger one image by image.
  const std::optional<Shape>& declared = network.inputs()[0].shape;
  if (network.inputs().size() == 1 && declared && declared->rank() > 1 && (*declared)[0] == 1 &&
      study.input.shape.rank() == declared->rank() && study.input.shape[0] > 1)
    study.input = first_image(study.input);
  const network::Definition& definition = network.definition();
  network::Lowered& lowered = study.lowered = try_lower(definition, inputs_to_lower(study));
  study.rows = rows_of(lowered.graph);
  if (const std::optional<network::Mismatch>& mismatch = lowered.mismatch) {
    const Call* call = definition.call(mismatch->origin);
    fail("{}\n\nThe layers that fit:\n{}\nThe one that does not:\n  {}{}", mismatch->message,
         table_text(study, /*colour=*/false), definition.origin(mismatch->origin).text,
         call ? nearest_text(*call, mismatch->input, {}) : "");
  }
  if (network.options().weights) bind_weights(lowered, network.options());
  study.output = lowered.output().shape;
  add_prediction(study, options.class_names);
  // Some dozens of runs of a typical network, whose shortest is then steady.
  constexpr double kSeconds = 0.5;
  if (options.timed) add_times(study, study.inputs(input_to_time(study)), kSeconds);
  return study;
}

std::vector<std::vector<std::string>> table_of(const NetworkStudy& study) {
  const Shape& input = study.input.shape;
  std::vector<std::vector<std::string>> table{
      {"name", "layer", "output", "values", "memory", "parameters", "multiply-adds",
       "receptive field"},
      {"", "input", to_string(input), with_commas(input.elements()),
       byte_size(Count(input.elements()) * sizeof(float)), "", "", ""}};
  for (const NetworkRow& row : study.rows) {
    const auto& field = row.receptive_field;
    table.push_back({row.name, row.summary, to_string(row.output),
                     with_commas(row.output.elements()), byte_size(row.activation_bytes()),
                     with_commas(row.cost.parameters()), with_commas(row.cost.multiply_adds),
                     field ? to_string(*field) : "all"});
    if (!study.timed) continue;
    table.back().push_back(row.kernels.empty() ? "" : fmt::format("{:.3f}", row.seconds * 1e3));
    table.back().push_back(strings::join(row.kernels));
  }
  if (study.timed) {
    table[0].insert(table[0].end(), {"ms", "kernel"});
    table[1].resize(table[0].size());
  }
  return table;
}

std::vector<Fact> facts_of(const NetworkStudy& study) {
  const Cost total = study.total();
  std::vector<Fact> facts{
      {"input", {describe_shape(study.input.shape, study.network.layout(), study.spatial_axes())}},
      {"parameters",
       {fmt::format("{}, {}", describe_parameters(total),
                    byte_size(total.parameters() * sizeof(float)))}},
      {"multiply-adds", {with_commas(total.multiply_adds)}},
      {"activations", {byte_size(study.activation_bytes()) + " if every layer's output is kept"}}};
  if (study.timed) {
    double seconds = 0;
    for (const NetworkRow& row : study.rows) seconds += row.seconds;
    facts.push_back(
        {"time", {fmt::format("{:.3f} ms, the sum of each kernel's shortest run", seconds * 1e3)}});
  }
  if (study.classes) {
    Fact& prediction = facts.emplace_back(Fact{"prediction"});
    if (study.classes->empty()) prediction.lines = {"None, as the result has NaN."};
    for (const LikelyClass& likely : *study.classes) {
      prediction.lines.push_back(
          fmt::format("{:5.1f}%  {}", 100 * likely.probability, strings::printable(likely.name)));
    }
  }
  if (!study.network.notes().empty()) facts.push_back({"notes", study.network.notes()});
  return facts;
}

std::string network_text(const NetworkStudy& study, bool colour) {
  return table_text(study, colour) + "\n" + format_facts(facts_of(study), colour);
}

}  // namespace transom::explaining
