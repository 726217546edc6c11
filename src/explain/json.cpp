#include "explain/json.hpp"

#include <nlohmann/json.hpp>

#include "geometry/layout.hpp"

namespace transom::explaining {
namespace {

using Json = nlohmann::ordered_json;

std::string dump(const Json& json, int indent) {
  // A string in a call may hold any bytes.
  return json.dump(indent, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

Json count_json(Count count) {
  return count < 0x1p63L ? Json(static_cast<int64_t>(count)) : Json(static_cast<double>(count));
}

Json shape_json(const Shape& shape) {
  return std::vector<int64_t>(shape.begin(), shape.end());
}

std::string layout_name(Layout layout, int spatial_axes) {
  const std::string spatial = std::string("DHW").substr(kMaxSpatialAxes - spatial_axes);
  return layout == Layout::nhwc ? "N" + spatial + "C" : "NC" + spatial;
}

void add_cost(const Cost& cost, Json& json) {
  json["parameters"] = count_json(cost.parameters());
  json["weights"] = count_json(cost.weights);
  json["biases"] = count_json(cost.biases);
  json["multiply_adds"] = count_json(cost.multiply_adds);
}

Json axis_json(const CallStudy& study, size_t index) {
  const WindowAxis& axis = (*study.axes)[index];
  Json json;
  json["input"] = axis.inputs();
  json["output"] = axis.outputs();
  if (!axis.adaptive) {
    json["kernel"] = axis.geometry.kernel;
    json["stride"] = axis.geometry.stride;
    json["dilation"] = axis.geometry.dilation;
    json["overhang"] = axis.overhang();
  }
  if (const std::optional<Survey>& survey = study.surveys[index]) {
    Json& cells = json[axis.backward ? "unreached" : "unread"] = Json::array();
    for (const SizeRange& range : survey->untouched) {
      for (int64_t cell = range.smallest; cell <= range.largest; ++cell) cells.push_back(cell);
    }
    if (!axis.backward) json["partial_windows"] = survey->partial_windows;
  }
  if (axis.backward) {
    const SizeRange sizes = possible_sizes(study.layer(), axis.geometry);
    json["smallest_output"] = sizes.smallest;
    json["largest_output"] = sizes.largest;
  }
  return json;
}

}  // namespace

std::string figures_json(const CallStudy& study) {
  const Layer& layer = study.layer();
  Json json;
  json["call"] = study.call.text();
  json["operator"] = study.operation();
  json["layout"] = layout_name(layer.layout, study.spatial_axes());
  json["input_shape"] = shape_json(layer.input);
  json["output_shape"] = shape_json(study.layers.back().output);
  json["outputs"] = layer.output.elements();
  for (int i = 0, count = study.spatial_axes(); study.axes && i < count; ++i) {
    const auto [before, after] = side_names(i, count);
    json["padding"][std::string(before)] = (*study.axes)[i].geometry.pad_before;
    json["padding"][std::string(after)] = (*study.axes)[i].geometry.pad_after;
    json[axis_name(i, count)] = axis_json(study, i);
  }
  add_cost(cost_of(layer), json);
  const auto* pooling = layer.as<Pooling>();
  if (pooling && pooling->kind == Pooling::Kind::average) {
    const std::set<int64_t> divisors = study.divisors();
    json["divisors"] = std::vector(divisors.begin(), divisors.end());
  }
  if (const auto* convolution = layer.as<Convolution>()) {
    add_cost(locally_connected_cost(layer), json["locally_connected"]);
    add_cost(fully_connected_cost(layer), json["fully_connected"]);
    json["algorithm"] = study.algorithm;
    json["reason"] = study.reason;
    if (convolution->transposed) json["uneven_overlap"] = study.is_uneven();
  }
  if (const auto* dropout = layer.as<layers::Dropout>()) {
    json["rate"] = dropout->rate;
    json["scale"] = 1 / (1 - dropout->rate);
  }
  json["defaults"] = study.call.defaults();
  json["notes"] = study.call.notes();
  return dump(json, 2) + "\n";
}

std::string figures_json(const NetworkStudy& study) {
  Json json;
  json["layout"] = layout_name(study.network.layout(), study.spatial_axes());
  json["input_shape"] = shape_json(study.input.shape);
  json["output_shape"] = shape_json(study.output);
  add_cost(study.total(), json);
  json["activation_bytes"] = count_json(study.activation_bytes());
  for (const NetworkRow& row : study.rows) {
    Json layer;
    layer["name"] = row.name;
    layer["call"] = row.text;
    layer["output_shape"] = shape_json(row.output);
    layer["outputs"] = row.output.elements();
    add_cost(row.cost, layer);
    layer["activation_bytes"] = count_json(row.activation_bytes());
    layer["receptive_field"] = row.receptive_field ? shape_json(*row.receptive_field) : Json();
    if (study.timed) {
      layer["ms"] = row.seconds * 1e3;
      layer["kernels"] = row.kernels;
    }
    json["layers"].push_back(layer);
  }
  for (const LikelyClass& likely : study.classes.value_or(std::vector<LikelyClass>())) {
    json["prediction"].push_back(
        {{"output", likely.output}, {"label", likely.name}, {"probability", likely.probability}});
  }
  json["notes"] = study.network.notes();
  return dump(json, 2) + "\n";
}

std::string json_string(std::string_view text) {
  return dump(Json(text), -1);
}

}  // namespace transom::explaining
