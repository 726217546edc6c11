#include "dialects/call/keras_calls.hpp"

#include <algorithm>

#include "dialects/call/composer.hpp"
#include "dialects/call/initializers.hpp"
#include "dialects/call/layer_builders.hpp"
#include "runtime/integer_math.hpp"
#include "tensor/broadcast.hpp"
#include "transom/tf.hpp"

// Keras's layers, as its TensorFlow back end runs them.

namespace transom::call {
namespace {

using Layers = std::vector<Layer>;

Layers activation_layer(const Bound& call, const Shapes& shapes) {
  const Layers found = keras_activation(call, shapes);
  return found.empty() ? Layers{reshape_layer(call, shapes.input, shapes.input)} : found;
}

Layers dense(const Bound& call, const Shapes& shapes) {
  return finish_keras_layer(
      call, dense_layer(call, shapes.input, call.positive("units"), call.flag("use_bias")));
}

Layers with_initial_ranges(const Bound& call, Layer norm) {
  for (Parameter& parameter : norm.parameters) {
    const std::string& name = parameter.name;
    parameter = with_keras_range(call, parameter,
                                 name == "weight"         ? "gamma_initializer"
                                 : name == "bias"         ? "beta_initializer"
                                 : name == "running_mean" ? "moving_mean_initializer"
                                                          : "moving_variance_initializer");
  }
  return {std::move(norm)};
}

Layers batch_norm(const Bound& call, const Shapes& shapes) {
  if (call.flag("training")) call.refuse("training", "False, as networks run on stored statistics");
  const layers::BatchNorm norm{axis_of(call, "axis", shapes.input), call.real("epsilon"),
                               1 - call.real("momentum"), /*unbiased=*/false};
  return with_initial_ranges(
      call, batch_norm_layer(call, shapes.input, norm, call.flag("scale"), call.flag("center")));
}

Layers group_norm(const Bound& call, const Shapes& shapes) {
  const int axis = axis_of(call, "axis", shapes.input);
  const int64_t groups =
      call.integer("groups") == -1 ? shapes.input[axis] : call.positive("groups");
  return with_initial_ranges(
      call, group_norm_layer(call, shapes.input, {axis, groups, call.real("epsilon")},
                             call.flag("scale"), call.flag("center")));
}

Layers relu(const Bound& call, const Shapes& shapes) {
  const double slope = call.real("negative_slope");
  const double max =
      call.is_none("max_value") ? std::numeric_limits<double>::infinity() : call.real("max_value");
  if (max < 0) call.refuse("max_value", "None or at least 0");
  if (slope < 0) call.refuse("negative_slope", "at least 0");
  if (call.slot("threshold") && call.real("threshold") != 0) call.refuse("threshold", "0");
  return relu_layers(call, shapes.input, slope, max);
}

Term layer_norm(const Bound& call, Composer& graph) {
  const Term x = graph.input(call);
  return layer_norm(graph, x, axes_of(call, "axis", x.shape), call.real("epsilon"),
                    call.flag("scale"), call.flag("center"));
}

Term prelu(const Bound& call, Composer& graph) {
  const Term x = graph.input(call);
  const Shape shared =
      call.is_none("shared_axes") ? Shape{} : axes_of(call, "shared_axes", x.shape);
  Shape shape;
  for (int axis = 1; axis < x.shape.rank(); ++axis)
    shape.push_back(contains(shared, axis) ? 1 : x.shape[axis]);
  if (shape.rank() == 0) fail("keras.layers.PReLU: the input needs a batch axis and another");
  return graph.combine(
      Binary::prelu, x,
      graph.weights(with_keras_range(call, {"alpha", shape}, "alpha_initializer")));
}

Term rescaling(const Bound& call, Composer& graph) {
  const Term scaled = graph.combine(Binary::multiply, graph.input(call), graph.term(call, "scale"));
  if (call.value("offset").text == "0.0") return scaled;
  return graph.combine(Binary::add, scaled, graph.term(call, "offset"));
}

template <Binary kKind, bool kAverages = false>
Term merge(const Bound& call, Composer& graph) {
  const std::span<const Term> parts = graph.operands();
  Term result = graph.input(call);
  for (const Term& part : parts.subspan(1)) {
    // Keras gives the one with fewer axes new ones behind its batch axis, and not in front.
    const auto widened = [&](const Term& x, int rank) {
      if (x.shape.rank() >= rank || x.shape.rank() == 0) return x;
      Shape shape = along_axis(x.shape[0], 0, rank - x.shape.rank() + 1);
      for (int axis = 1; axis < x.shape.rank(); ++axis) shape.push_back(x.shape[axis]);
      return graph.reshape(x, shape);
    };
    const int rank = std::max(result.shape.rank(), part.shape.rank());
    const Term left = widened(result, rank);
    result = graph.combine(kKind, left, widened(part, rank));
  }
  if (!kAverages) return result;
  return graph.combine(Binary::divide, result, graph.number(static_cast<double>(parts.size())));
}

Term concatenate(const Bound& call, Composer& graph) {
  return graph.concatenate(graph.operands(), axis_of(call, "axis", graph.input(call).shape));
}

Layers reshape(const Bound& call, const Shapes& shapes) {
  std::vector<int64_t> sizes = integers_of(call, "target_shape");
  Shape sample = shapes.input;
  sample[0] = 1;
  sizes.insert(sizes.begin(), 1);
  Shape shape = reshaped(call, sizes, sample);
  shape[0] = shapes.input[0];
  return {reshape_layer(call, shapes.input, shape)};
}

Term permute(const Bound& call, Composer& graph) {
  const Term x = graph.input(call);
  Shape axes{0};
  for (const int64_t axis : axes_of(call, "dims", x.shape)) axes.push_back(axis);
  if (axes.rank() != x.shape.rank() || std::count(axes.begin(), axes.end(), 0) > 1)
    call.refuse("dims", fmt::format("an order of the axes of {} from 1 on", to_string(x.shape)));
  return graph.transpose(x, axes);
}

Layers flatten(const Bound& call, const Shapes& shapes) {
  if (shapes.input.rank() == 1) return {reshape_layer(call, shapes.input, {shapes.input[0], 1})};
  return {flatten_layer(call, shapes.input, 1, shapes.input.rank() - 1)};
}

Term flatten_in_any_layout(const Bound& call, Composer& graph) {
  Term x = graph.input(call);
  if (call.layout() == Layout::nchw && x.shape.rank() > 2)
    x = graph.transpose(x, order_with_innermost(x.shape.rank(), 1));
  return graph.apply_all(flatten(call, {x.shape}), x);
}

Layers dropout(const Bound& call, const Shapes& shapes) {
  const double rate = tf::resolve_dropout({.rate = call.real("rate")});
  return {tf_dropout_layer(call, shapes.input, rate, call.flag("training"))};
}

// `training` belongs to the call of a layer: `Dropout(0.5)(x, training=True)`.
constexpr Signature kSignatures[] = {
    {"keras.layers.Dense(units, activation=None, use_bias=True, "
     "kernel_initializer='glorot_uniform', bias_initializer='zeros')",
     Family::dense, dense},
    {"keras.layers.BatchNormalization(axis=-1, momentum=0.99, epsilon=0.001, center=True, "
     "scale=True, beta_initializer='zeros', gamma_initializer='ones', "
     "moving_mean_initializer='zeros', "
     "moving_variance_initializer='ones', synchronized=False, training=False)",
     Family::features, batch_norm},
    {"keras.layers.GroupNormalization(groups=32, axis=-1, epsilon=0.001, center=True, scale=True, "
     "beta_initializer='zeros', gamma_initializer='ones')",
     Family::features, group_norm},
    {"keras.layers.Activation(activation)", Family::any_shape, activation_layer},
    {"keras.layers.ReLU(max_value=None, negative_slope=0.0, threshold=0.0)", Family::any_shape,
     relu},
    {"keras.layers.LeakyReLU(negative_slope=0.3)", Family::any_shape, relu},
    {"keras.layers.PReLU(alpha_initializer='zeros', alpha_regularizer=None, alpha_constraint=None, "
     "shared_axes=None)",
     Family::any_shape, nullptr, "", prelu},
    {"keras.layers.LayerNormalization(axis=-1, epsilon=0.001, center=True, scale=True)",
     Family::features, nullptr, "", layer_norm},
    {"keras.layers.Rescaling(scale, offset=0.0)", Family::any_shape, nullptr, "", rescaling},
    {"keras.layers.Add()", Family::any_shape, nullptr, "", merge<Binary::add>},
    {"keras.layers.Subtract()", Family::any_shape, nullptr, "", merge<Binary::subtract>},
    {"keras.layers.Multiply()", Family::any_shape, nullptr, "", merge<Binary::multiply>},
    {"keras.layers.Average()", Family::any_shape, nullptr, "", merge<Binary::add, true>},
    {"keras.layers.Maximum()", Family::any_shape, nullptr, "", merge<Binary::maximum>},
    {"keras.layers.Minimum()", Family::any_shape, nullptr, "", merge<Binary::minimum>},
    {"keras.layers.Concatenate(axis=-1)", Family::any_shape, nullptr, "", concatenate},
    {"keras.layers.Reshape(target_shape)", Family::flatten, reshape},
    {"keras.layers.Permute(dims)", Family::any_shape, nullptr, "", permute},
    {"keras.layers.Flatten(data_format=None)", Family::flatten, flatten, "", flatten_in_any_layout},
    {"keras.layers.Dropout(rate, noise_shape=None, seed=None, training=False)", Family::any_shape,
     dropout},
};

}  // namespace

Layers keras_activation(const Bound& call, const Shapes& shapes) {
  if (call.is_none("activation")) return {};
  const auto only = [&](const Layer::Operation& operation) {
    return Layers{same_shape_layer(call, shapes.input, operation)};
  };
  const std::string name(last_part(call.word("activation")));
  if (name == "linear") return {};
  if (const auto function = activation_named(name)) return only(*function);
  if (name == "softmax" || name == "log_softmax") {
    return only(layers::Softmax{shapes.input.rank() - 1, name == "log_softmax"});
  }
  call.refuse("activation",
              "None, 'relu', 'relu6', 'leaky_relu', 'elu', 'selu', 'gelu', 'silu', 'mish', "
              "'sigmoid', 'tanh', 'hard_sigmoid', 'hard_silu', 'softplus', 'exponential', "
              "'softmax' or 'log_softmax'");
}

Parameter with_keras_range(const Bound& call, Parameter parameter, std::string_view initializer) {
  // The default stands in for one that `Call::check_seedable` refuses.
  std::optional<Range> range = initial_range(call.value(initializer), parameter.shape);
  if (!range) range = initial_range(*call.slot(initializer)->fallback, parameter.shape);
  parameter.low = range->low;
  parameter.high = range->high;
  return parameter;
}

Layers finish_keras_layer(const Bound& call, Layer layer) {
  for (Parameter& parameter : layer.parameters) {
    parameter = with_keras_range(call, parameter,
                                 parameter.name == "bias"          ? "bias_initializer"
                                 : call.slot("kernel_initializer") ? "kernel_initializer"
                                                                   : "depthwise_initializer");
  }
  Layers all = keras_activation(call, {layer.output});
  all.insert(all.begin(), std::move(layer));
  return all;
}

std::span<const Signature> keras_signatures() {
  return kSignatures;
}

}  // namespace transom::call
