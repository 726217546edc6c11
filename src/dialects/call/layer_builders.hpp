#pragma once

#include <vector>

#include "dialects/call/signature.hpp"

// The layers that more than one dialect makes.

namespace transom::call {

/// The shape of the weights that a function was given. Throws if there are none.
const Shape& required_weights(const Bound& call, const Shapes& shapes);

/// The channels of one sample or a batch; 1 for another rank, which the operator then refuses.
int64_t channels_of(const Bound& call, const Shape& input);

/// An axis, which may count from the end, as an index into `input`.
int axis_of(const Bound& call, std::string_view argument, const Shape& input);

/// With the parameter "weight" and, if `bias`, "bias"; their initial range is left to the dialect.
Layer convolution_layer(const Convolution& convolution, SizeRule rule, bool bias);
Layer dense_layer(const Bound& call, const Shape& input, int64_t outputs, bool bias);
Layer pooling_layer(const Pooling& pooling, SizeRule rule);

/// An operation whose result has the shape of its input.
Layer same_shape_layer(const Bound& call, const Shape& input, const Layer::Operation& operation);
Layer reshape_layer(const Bound& call, const Shape& input, const Shape& output);
/// Joins the axes from `first` to `last`.
Layer flatten_layer(const Bound& call, const Shape& input, int first, int last);
Layer batch_norm_layer(const Bound& call, const Shape& input, const layers::BatchNorm& norm,
                       bool scale, bool shift);
Layer group_norm_layer(const Bound& call, const Shape& input, const layers::GroupNorm& norm,
                       bool scale, bool shift);
/// Negative values times `slope`, and nothing above `max`.
std::vector<Layer> relu_layers(const Bound& call, const Shape& input, double slope,
                               double max = std::numeric_limits<double>::infinity());
/// Such as "gelu" or "hard_swish", with the constants that the frameworks share.
std::optional<layers::Activation> activation_named(std::string_view name);
/// Checks the sizes that `padding` adds, which have the name `argument`.
Layer padding_layer(const Bound& call, std::string_view argument, const Shape& input,
                    const layers::Padding& padding);
/// `sides` are those before and after each spatial axis, outermost first.
Layer spatial_padding_layer(const Bound& call, const Shape& input, const Shape& sides,
                            PadMode mode = PadMode::zeros, double value = 0);
/// By a scale for each spatial axis, or to this size. `method` has no axes yet.
Layer resizing_layer(const Bound& call, const Shape& input, layers::Resize method,
                     const std::vector<double>& scales, const Shape& size = {});
Layer resizing_layer(const Bound& call, const Shape& input, const layers::Resize& method,
                     const Shape& size);
/// What TensorFlow 2 and Keras mean by the argument: 'bilinear' or 'nearest'.
layers::Resize tf_resizing(const Bound& call, std::string_view argument);

/// For TensorFlow and Keras, with their `noise_shape` and `seed`.
Layer tf_dropout_layer(const Bound& call, const Shape& input, double rate, bool training);

/// The sizes of the spatial axes, and the index of the first. Both throw unless the input has the
/// rank that the call takes.
Shape spatial_sizes(const Bound& call, const Shape& input);
int first_spatial_axis(const Bound& call, const Shape& input);

}  // namespace transom::call
