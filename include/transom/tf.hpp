#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "transom/ints.hpp"
#include "transom/plan.hpp"

// TensorFlow's operators, with the names and results of `tf.nn`. An input has a batch axis, one to
// three spatial axes and a channel axis, in `data_format`'s order: "NWC", "NHWC" or "NDHWC", which
// are the default, or "NCW", "NCHW" or "NCDHW". `strides`, `dilations` and `ksize` are one number,
// one for each spatial axis, or one for each axis of the input.
//
// Each `resolve_*` function makes its operator's checks on shapes alone, and returns what a plan
// needs: `ConvPlan plan(tf::resolve_conv2d(x.shape(), w.shape(), {.padding = "SAME"}), w)`.

namespace transom::tf {

/// "SAME", "VALID", or a pair (before, after) for each axis: `{{0, 0}, {1, 2}, {1, 2}, {0, 0}}`.
struct Padding {
  struct Pair {
    int64_t before;
    int64_t after;
  };

  Padding(const char* text) : name(text) {}
  Padding(std::string_view text) : name(text) {}
  Padding(std::string text) : name(std::move(text)) {}
  Padding(std::initializer_list<Pair> list) : Padding(std::span(list.begin(), list.size())) {}
  explicit Padding(std::span<const Pair> list) : pairs(std::in_place, list.begin(), list.end()) {}

  /// Unused if there are `pairs`.
  std::string name;
  std::optional<std::vector<Pair>> pairs;
};

struct ConvOptions {
  Ints strides = 1;
  Padding padding = "VALID";
  std::optional<std::string> data_format;
  Ints dilations = 1;
  /// Direct sums only, as in `ConvPlanOptions`.
  bool exact = false;
};

/// `conv1d`, `conv2d` or `conv3d`. `filters` is [spatial axes, in_channels / groups, out_channels].
/// Only images take padding in pairs.
Tensor conv(int spatial_axes, const Tensor& input, const Tensor& filters,
            const ConvOptions& options = {});
Convolution resolve_conv(int spatial_axes, const Shape& input, const Shape& filters,
                         const ConvOptions& options = {});

using DepthwiseConv2dOptions = ConvOptions;

/// `filter` is [height, width, channels, multiplier].
Tensor depthwise_conv2d(const Tensor& input, const Tensor& filter,
                        const DepthwiseConv2dOptions& options = {});
Convolution resolve_depthwise_conv2d(const Shape& input, const Shape& filter,
                                     const DepthwiseConv2dOptions& options = {});

struct ConvTransposeOptions {
  /// Required: a shape that `conv` would map to the input's, or just its spatial sizes.
  Ints output_shape;
  Ints strides = 1;
  Padding padding = "SAME";
  std::optional<std::string> data_format;
  Ints dilations = 1;
  /// Direct sums only, as in `ConvPlanOptions`.
  bool exact = false;
};

/// `conv1d_transpose`, `conv2d_transpose` or `conv3d_transpose`. `filters` is
/// [spatial axes, out_channels / groups, in_channels].
Tensor conv_transpose(int spatial_axes, const Tensor& input, const Tensor& filters,
                      const ConvTransposeOptions& options);
Convolution resolve_conv_transpose(int spatial_axes, const Shape& input, const Shape& filters,
                                   const ConvTransposeOptions& options);

struct PoolOptions {
  /// Required.
  Ints ksize;
  Ints strides = 1;
  Padding padding = "VALID";
  std::optional<std::string> data_format;
};

// As in TensorFlow, these two take signals, images and volumes alike: `data_format` says which, and
// without one all axes but the first and the last are spatial. Given `spatial_axes`, they check
// what `max_pool1d`, `avg_pool3d` and their like do.

/// Pools signals and images across channels, or images across the batch, where `ksize` and
/// `strides` agree on that axis and are 1 on the others. Volumes take no padding in pairs.
Tensor max_pool(const Tensor& input, const PoolOptions& options);
Pooling resolve_max_pool(const Shape& input, const PoolOptions& options);
Pooling resolve_max_pool(int spatial_axes, const Shape& input, const PoolOptions& options);

/// Padding is not counted in the divisor.
Tensor avg_pool(const Tensor& input, const PoolOptions& options);
Pooling resolve_avg_pool(const Shape& input, const PoolOptions& options);
Pooling resolve_avg_pool(int spatial_axes, const Shape& input, const PoolOptions& options);

struct MaxPoolWithArgmaxOptions {
  /// Required.
  Ints ksize;
  Ints strides = 1;
  Padding padding = "VALID";
  std::optional<std::string> data_format;
  /// int64 or int32.
  DType output_dtype = DType::int64;
  bool include_batch_in_index = false;
};

/// An index is (row * width + column) * channels + channel, in either `data_format`.
ValuesAndIndices max_pool_with_argmax(const Tensor& input, const MaxPoolWithArgmaxOptions& options);
Pooling resolve_max_pool_with_argmax(const Shape& input, const MaxPoolWithArgmaxOptions& options);

struct DropoutOptions {
  /// The probability of dropping, in [0, 1). Give this or `keep_prob`.
  std::optional<double> rate;
  /// A shape that broadcasts to the input's: one draw is shared along its axes of size 1.
  Ints noise_shape;
  /// The same seed drops the same elements. Without one, every call draws afresh.
  std::optional<uint64_t> seed;
  /// TensorFlow 1's 1 - rate.
  std::optional<double> keep_prob;
};

Tensor dropout(const Tensor& x, const DropoutOptions& options);
/// The probability of dropping.
double resolve_dropout(const DropoutOptions& options);

// The convolutions under the names that TensorFlow gives them for signals, images and volumes.

/// `tf.nn.conv1d` alone says `stride`.
struct Conv1dOptions {
  Ints stride = 1;
  Padding padding = "VALID";
  std::optional<std::string> data_format;
  Ints dilations = 1;
  bool exact = false;

  ConvOptions general() const { return {stride, padding, data_format, dilations, exact}; }
};
using Conv2dOptions = ConvOptions;
using Conv3dOptions = ConvOptions;
inline Tensor conv1d(const Tensor& input, const Tensor& filters,
                     const Conv1dOptions& options = {}) {
  return conv(1, input, filters, options.general());
}
inline Tensor conv2d(const Tensor& input, const Tensor& filters, const ConvOptions& options = {}) {
  return conv(2, input, filters, options);
}
inline Tensor conv3d(const Tensor& input, const Tensor& filters, const ConvOptions& options = {}) {
  return conv(3, input, filters, options);
}
inline Convolution resolve_conv1d(const Shape& input, const Shape& filters,
                                  const Conv1dOptions& options = {}) {
  return resolve_conv(1, input, filters, options.general());
}
inline Convolution resolve_conv2d(const Shape& input, const Shape& filters,
                                  const ConvOptions& options = {}) {
  return resolve_conv(2, input, filters, options);
}
inline Convolution resolve_conv3d(const Shape& input, const Shape& filters,
                                  const ConvOptions& options = {}) {
  return resolve_conv(3, input, filters, options);
}

using Conv1dTransposeOptions = ConvTransposeOptions;
using Conv2dTransposeOptions = ConvTransposeOptions;
using Conv3dTransposeOptions = ConvTransposeOptions;
inline Tensor conv1d_transpose(const Tensor& input, const Tensor& filters,
                               const ConvTransposeOptions& options) {
  return conv_transpose(1, input, filters, options);
}
inline Tensor conv2d_transpose(const Tensor& input, const Tensor& filters,
                               const ConvTransposeOptions& options) {
  return conv_transpose(2, input, filters, options);
}
inline Tensor conv3d_transpose(const Tensor& input, const Tensor& filters,
                               const ConvTransposeOptions& options) {
  return conv_transpose(3, input, filters, options);
}
inline Convolution resolve_conv1d_transpose(const Shape& input, const Shape& filters,
                                            const ConvTransposeOptions& options) {
  return resolve_conv_transpose(1, input, filters, options);
}
inline Convolution resolve_conv2d_transpose(const Shape& input, const Shape& filters,
                                            const ConvTransposeOptions& options) {
  return resolve_conv_transpose(2, input, filters, options);
}
inline Convolution resolve_conv3d_transpose(const Shape& input, const Shape& filters,
                                            const ConvTransposeOptions& options) {
  return resolve_conv_transpose(3, input, filters, options);
}

}  // namespace transom::tf
