#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "transom/ints.hpp"
#include "transom/plan.hpp"

// PyTorch's operators, with the names and results of `torch.nn.functional`. Each is declared once,
// for one to three `spatial_axes`. PyTorch's own names, which fix that number, follow at the end:
// `conv3d(x, w, bias)` is `conv(3, x, w, bias)`.
//
// An input's axes are the batch, which may be left out, the channels and the spatial ones, with any
// strides: a channels-last input gives a channels-last result. Sizes are one number, or one for
// each spatial axis.
//
// Each `resolve_*` function makes its operator's checks on shapes alone, and returns what a plan
// needs: `ConvPlan plan(torch::resolve_conv2d(x.shape(), w.shape(), {.padding = 1}), w, bias)`.

namespace transom::torch {

/// One number, one for each spatial axis, "same" or "valid".
struct Padding {
  template <std::integral T>
  Padding(T size) : sizes(size) {}
  Padding(std::initializer_list<int64_t> list) : sizes(list) {}
  Padding(const Ints& list) : sizes(list) {}
  Padding(const char* text) : name(text) {}
  Padding(std::string_view text) : name(text) {}
  Padding(std::string text) : name(std::move(text)) {}

  /// Unused if there is a `name`.
  Ints sizes;
  std::optional<std::string> name;
};

struct ConvOptions {
  Ints stride = 1;
  Padding padding = 0;
  Ints dilation = 1;
  int64_t groups = 1;
  /// As in `nn.Conv2d`: "zeros", "reflect", "replicate" or "circular".
  std::string padding_mode = "zeros";
  /// Direct sums only, as in `ConvPlanOptions`.
  bool exact = false;
};

/// `weight` is (out_channels, in_channels / groups, spatial axes). `bias` may be undefined.
Tensor conv(int spatial_axes, const Tensor& input, const Tensor& weight, const Tensor& bias,
            const ConvOptions& options = {});
Convolution resolve_conv(int spatial_axes, const Shape& input, const Shape& weight,
                         const ConvOptions& options = {});

struct ConvTransposeOptions {
  Ints stride = 1;
  Ints padding = 0;
  Ints output_padding = 0;
  int64_t groups = 1;
  Ints dilation = 1;
  /// As in a call of `nn.ConvTranspose2d`: the result's spatial sizes, or its whole shape. It takes
  /// the place of `output_padding`.
  Ints output_size;
  /// Direct sums only, as in `ConvPlanOptions`.
  bool exact = false;
};

/// `weight` is (in_channels, out_channels / groups, spatial axes). `bias` may be undefined.
Tensor conv_transpose(int spatial_axes, const Tensor& input, const Tensor& weight,
                      const Tensor& bias, const ConvTransposeOptions& options = {});
Convolution resolve_conv_transpose(int spatial_axes, const Shape& input, const Shape& weight,
                                   const ConvTransposeOptions& options = {});

struct MaxPoolOptions {
  /// Required.
  Ints kernel_size;
  /// By default `kernel_size`.
  Ints stride;
  Ints padding = 0;
  Ints dilation = 1;
  bool ceil_mode = false;
};

Tensor max_pool(int spatial_axes, const Tensor& input, const MaxPoolOptions& options);
/// `return_indices=True`. An index counts a channel's elements in row-major order, as in
/// row * width + column. It is -1 for a window of padding alone.
ValuesAndIndices max_pool_with_indices(int spatial_axes, const Tensor& input,
                                       const MaxPoolOptions& options);
Pooling resolve_max_pool(int spatial_axes, const Shape& input, const MaxPoolOptions& options);

struct AvgPoolOptions {
  /// Required.
  Ints kernel_size;
  /// By default `kernel_size`.
  Ints stride;
  Ints padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
  std::optional<int64_t> divisor_override;
};

Tensor avg_pool(int spatial_axes, const Tensor& input, const AvgPoolOptions& options);
Pooling resolve_avg_pool(int spatial_axes, const Shape& input, const AvgPoolOptions& options);

/// One number, or one for each spatial axis. `std::nullopt` keeps the input's size on that axis.
struct OutputSize {
  using Size = std::optional<int64_t>;

  OutputSize() = default;
  template <std::integral T>
  OutputSize(T size) : sizes{size} {}
  OutputSize(Size height, Size width) : sizes{height, width}, count(2) {}
  OutputSize(Size depth, Size height, Size width) : sizes{depth, height, width}, count(3) {}

  /// The first `count` are given.
  std::array<Size, kMaxSpatialAxes> sizes;
  int count = 1;
};

struct AdaptivePoolOptions {
  OutputSize output_size;
};

Tensor adaptive_max_pool(int spatial_axes, const Tensor& input, const AdaptivePoolOptions& options);
ValuesAndIndices adaptive_max_pool_with_indices(int spatial_axes, const Tensor& input,
                                                const AdaptivePoolOptions& options);
Pooling resolve_adaptive_max_pool(int spatial_axes, const Shape& input,
                                  const AdaptivePoolOptions& options);

Tensor adaptive_avg_pool(int spatial_axes, const Tensor& input, const AdaptivePoolOptions& options);
Pooling resolve_adaptive_avg_pool(int spatial_axes, const Shape& input,
                                  const AdaptivePoolOptions& options);

struct MaxUnpoolOptions {
  /// Required.
  Ints kernel_size;
  /// By default `kernel_size`.
  Ints stride;
  Ints padding = 0;
  /// The result's spatial sizes, or its whole shape.
  Ints output_size;
};

Tensor max_unpool(int spatial_axes, const Tensor& input, const Tensor& indices,
                  const MaxUnpoolOptions& options);
/// The pooling that is undone, for `unpool`: its output shape is `input`.
Pooling resolve_max_unpool(int spatial_axes, const Shape& input, const MaxUnpoolOptions& options);

struct DropoutOptions {
  /// The probability of dropping, in [0, 1].
  double p = 0.5;
  /// If false, the input is returned.
  bool training = true;
  bool inplace = false;
  /// The same seed drops the same elements. Without one, every call draws afresh.
  std::optional<uint64_t> seed;
};

Tensor dropout(const Tensor& input, const DropoutOptions& options = {});
/// The probability of dropping: 0 unless training.
double resolve_dropout(const DropoutOptions& options);

// The same under the names that PyTorch gives them for signals, images and volumes.

using Conv1dOptions = ConvOptions;
using Conv2dOptions = ConvOptions;
using Conv3dOptions = ConvOptions;
inline Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                     const ConvOptions& options = {}) {
  return conv(1, input, weight, bias, options);
}
inline Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                     const ConvOptions& options = {}) {
  return conv(2, input, weight, bias, options);
}
inline Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                     const ConvOptions& options = {}) {
  return conv(3, input, weight, bias, options);
}
// As templates, these let the overloads above win for a third argument of `{}`.
template <class = void>
Tensor conv1d(const Tensor& input, const Tensor& weight, const ConvOptions& options = {}) {
  return conv(1, input, weight, Tensor(), options);
}
template <class = void>
Tensor conv2d(const Tensor& input, const Tensor& weight, const ConvOptions& options = {}) {
  return conv(2, input, weight, Tensor(), options);
}
template <class = void>
Tensor conv3d(const Tensor& input, const Tensor& weight, const ConvOptions& options = {}) {
  return conv(3, input, weight, Tensor(), options);
}
inline Convolution resolve_conv1d(const Shape& input, const Shape& weight,
                                  const ConvOptions& options = {}) {
  return resolve_conv(1, input, weight, options);
}
inline Convolution resolve_conv2d(const Shape& input, const Shape& weight,
                                  const ConvOptions& options = {}) {
  return resolve_conv(2, input, weight, options);
}
inline Convolution resolve_conv3d(const Shape& input, const Shape& weight,
                                  const ConvOptions& options = {}) {
  return resolve_conv(3, input, weight, options);
}

using ConvTranspose1dOptions = ConvTransposeOptions;
using ConvTranspose2dOptions = ConvTransposeOptions;
using ConvTranspose3dOptions = ConvTransposeOptions;
inline Tensor conv_transpose1d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                               const ConvTransposeOptions& options = {}) {
  return conv_transpose(1, input, weight, bias, options);
}
inline Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                               const ConvTransposeOptions& options = {}) {
  return conv_transpose(2, input, weight, bias, options);
}
inline Tensor conv_transpose3d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                               const ConvTransposeOptions& options = {}) {
  return conv_transpose(3, input, weight, bias, options);
}
template <class = void>
Tensor conv_transpose1d(const Tensor& input, const Tensor& weight,
                        const ConvTransposeOptions& options = {}) {
  return conv_transpose(1, input, weight, Tensor(), options);
}
template <class = void>
Tensor conv_transpose2d(const Tensor& input, const Tensor& weight,
                        const ConvTransposeOptions& options = {}) {
  return conv_transpose(2, input, weight, Tensor(), options);
}
template <class = void>
Tensor conv_transpose3d(const Tensor& input, const Tensor& weight,
                        const ConvTransposeOptions& options = {}) {
  return conv_transpose(3, input, weight, Tensor(), options);
}
inline Convolution resolve_conv_transpose1d(const Shape& input, const Shape& weight,
                                            const ConvTransposeOptions& options = {}) {
  return resolve_conv_transpose(1, input, weight, options);
}
inline Convolution resolve_conv_transpose2d(const Shape& input, const Shape& weight,
                                            const ConvTransposeOptions& options = {}) {
  return resolve_conv_transpose(2, input, weight, options);
}
inline Convolution resolve_conv_transpose3d(const Shape& input, const Shape& weight,
                                            const ConvTransposeOptions& options = {}) {
  return resolve_conv_transpose(3, input, weight, options);
}

using MaxPool1dOptions = MaxPoolOptions;
using MaxPool2dOptions = MaxPoolOptions;
using MaxPool3dOptions = MaxPoolOptions;
inline Tensor max_pool1d(const Tensor& input, const MaxPoolOptions& options) {
  return max_pool(1, input, options);
}
inline Tensor max_pool2d(const Tensor& input, const MaxPoolOptions& options) {
  return max_pool(2, input, options);
}
inline Tensor max_pool3d(const Tensor& input, const MaxPoolOptions& options) {
  return max_pool(3, input, options);
}
inline ValuesAndIndices max_pool1d_with_indices(const Tensor& input,
                                                const MaxPoolOptions& options) {
  return max_pool_with_indices(1, input, options);
}
inline ValuesAndIndices max_pool2d_with_indices(const Tensor& input,
                                                const MaxPoolOptions& options) {
  return max_pool_with_indices(2, input, options);
}
inline ValuesAndIndices max_pool3d_with_indices(const Tensor& input,
                                                const MaxPoolOptions& options) {
  return max_pool_with_indices(3, input, options);
}
inline Pooling resolve_max_pool1d(const Shape& input, const MaxPoolOptions& options) {
  return resolve_max_pool(1, input, options);
}
inline Pooling resolve_max_pool2d(const Shape& input, const MaxPoolOptions& options) {
  return resolve_max_pool(2, input, options);
}
inline Pooling resolve_max_pool3d(const Shape& input, const MaxPoolOptions& options) {
  return resolve_max_pool(3, input, options);
}

using AvgPool1dOptions = AvgPoolOptions;
using AvgPool2dOptions = AvgPoolOptions;
using AvgPool3dOptions = AvgPoolOptions;
inline Tensor avg_pool1d(const Tensor& input, const AvgPoolOptions& options) {
  return avg_pool(1, input, options);
}
inline Tensor avg_pool2d(const Tensor& input, const AvgPoolOptions& options) {
  return avg_pool(2, input, options);
}
inline Tensor avg_pool3d(const Tensor& input, const AvgPoolOptions& options) {
  return avg_pool(3, input, options);
}
inline Pooling resolve_avg_pool1d(const Shape& input, const AvgPoolOptions& options) {
  return resolve_avg_pool(1, input, options);
}
inline Pooling resolve_avg_pool2d(const Shape& input, const AvgPoolOptions& options) {
  return resolve_avg_pool(2, input, options);
}
inline Pooling resolve_avg_pool3d(const Shape& input, const AvgPoolOptions& options) {
  return resolve_avg_pool(3, input, options);
}

using AdaptivePool1dOptions = AdaptivePoolOptions;
using AdaptivePool2dOptions = AdaptivePoolOptions;
using AdaptivePool3dOptions = AdaptivePoolOptions;
inline Tensor adaptive_max_pool1d(const Tensor& input, const AdaptivePoolOptions& options) {
  return adaptive_max_pool(1, input, options);
}
inline Tensor adaptive_max_pool2d(const Tensor& input, const AdaptivePoolOptions& options) {
  return adaptive_max_pool(2, input, options);
}
inline Tensor adaptive_max_pool3d(const Tensor& input, const AdaptivePoolOptions& options) {
  return adaptive_max_pool(3, input, options);
}
inline ValuesAndIndices adaptive_max_pool1d_with_indices(const Tensor& input,
                                                         const AdaptivePoolOptions& options) {
  return adaptive_max_pool_with_indices(1, input, options);
}
inline ValuesAndIndices adaptive_max_pool2d_with_indices(const Tensor& input,
                                                         const AdaptivePoolOptions& options) {
  return adaptive_max_pool_with_indices(2, input, options);
}
inline ValuesAndIndices adaptive_max_pool3d_with_indices(const Tensor& input,
                                                         const AdaptivePoolOptions& options) {
  return adaptive_max_pool_with_indices(3, input, options);
}
inline Pooling resolve_adaptive_max_pool1d(const Shape& input, const AdaptivePoolOptions& options) {
  return resolve_adaptive_max_pool(1, input, options);
}
inline Pooling resolve_adaptive_max_pool2d(const Shape& input, const AdaptivePoolOptions& options) {
  return resolve_adaptive_max_pool(2, input, options);
}
inline Pooling resolve_adaptive_max_pool3d(const Shape& input, const AdaptivePoolOptions& options) {
  return resolve_adaptive_max_pool(3, input, options);
}

inline Tensor adaptive_avg_pool1d(const Tensor& input, const AdaptivePoolOptions& options) {
  return adaptive_avg_pool(1, input, options);
}
inline Tensor adaptive_avg_pool2d(const Tensor& input, const AdaptivePoolOptions& options) {
  return adaptive_avg_pool(2, input, options);
}
inline Tensor adaptive_avg_pool3d(const Tensor& input, const AdaptivePoolOptions& options) {
  return adaptive_avg_pool(3, input, options);
}
inline Pooling resolve_adaptive_avg_pool1d(const Shape& input, const AdaptivePoolOptions& options) {
  return resolve_adaptive_avg_pool(1, input, options);
}
inline Pooling resolve_adaptive_avg_pool2d(const Shape& input, const AdaptivePoolOptions& options) {
  return resolve_adaptive_avg_pool(2, input, options);
}
inline Pooling resolve_adaptive_avg_pool3d(const Shape& input, const AdaptivePoolOptions& options) {
  return resolve_adaptive_avg_pool(3, input, options);
}

using MaxUnpool1dOptions = MaxUnpoolOptions;
using MaxUnpool2dOptions = MaxUnpoolOptions;
using MaxUnpool3dOptions = MaxUnpoolOptions;
inline Tensor max_unpool1d(const Tensor& input, const Tensor& indices,
                           const MaxUnpoolOptions& options) {
  return max_unpool(1, input, indices, options);
}
inline Tensor max_unpool2d(const Tensor& input, const Tensor& indices,
                           const MaxUnpoolOptions& options) {
  return max_unpool(2, input, indices, options);
}
inline Tensor max_unpool3d(const Tensor& input, const Tensor& indices,
                           const MaxUnpoolOptions& options) {
  return max_unpool(3, input, indices, options);
}
inline Pooling resolve_max_unpool1d(const Shape& input, const MaxUnpoolOptions& options) {
  return resolve_max_unpool(1, input, options);
}
inline Pooling resolve_max_unpool2d(const Shape& input, const MaxUnpoolOptions& options) {
  return resolve_max_unpool(2, input, options);
}
inline Pooling resolve_max_unpool3d(const Shape& input, const MaxUnpoolOptions& options) {
  return resolve_max_unpool(3, input, options);
}

}  // namespace transom::torch
