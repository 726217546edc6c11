#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "transom/dtype.hpp"
#include "transom/operation.hpp"

// What a call comes down to once the shape of its input is known. Networks, explanations and ported
// code read this and no framework's arguments.

namespace transom {
namespace layers {

struct Unpooling {
  /// The pooling that is undone.
  Pooling pooling;
};

struct Dropout {
  /// The probability of dropping.
  double rate = 0;
  /// If false, the input passes unchanged.
  bool training = true;
  /// As in `drop`.
  Shape noise_shape;
  std::optional<uint64_t> seed;
  /// What a single call multiplies the kept values by, which each framework rounds in its own way.
  double scale = 1;
};

/// A matrix product along the last axis. The weights are one matrix, or one for each of the
/// input's.
struct Dense {
  /// `oihw` for weights of (outputs, inputs), `hwio` for (inputs, outputs).
  WeightLayout weight_layout = WeightLayout::oihw;
};

/// Normalises each channel by the stored statistics or, in training, by those of the batch.
struct BatchNorm {
  int axis = 1;
  double epsilon = 0;
  /// In training: the share of each batch in the stored statistics; without it, an equal one.
  std::optional<double> momentum;
  /// Whether the stored variance is divided by n - 1, as in PyTorch, or by n, as in Keras.
  bool unbiased = true;
  bool training = false;
};

/// Normalises each sample's groups of channels by their own mean and variance. With a group for
/// each channel, it is instance normalisation.
struct GroupNorm {
  int axis = 1;
  int64_t groups = 1;
  double epsilon = 0;
};

/// A function of each element. Its constants have the meanings that ONNX gives them.
struct Activation {
  enum class Kind : uint8_t {
    clip,        ///< To the range from `alpha` to `beta`.
    leaky_relu,  ///< Negative values times `alpha`.
    elu,         ///< `beta` times the ELU of `alpha`, so SELU too.
    sigmoid,
    tanh,
    hard_sigmoid,  ///< `alpha * x + beta`, clipped to the range from 0 to 1.
    swish,         ///< `x` times the sigmoid of `alpha * x`.
    hard_swish,    ///< `x` times the hard sigmoid.
    softplus,
    mish,
    gelu,
    gelu_tanh,
    erf,
    exp,
    log,
    sqrt,
    reciprocal,
    negate,
    abs,
    floor,
    ceil,
    round,  ///< A half goes to the even neighbour.
    sin,
    cos,
  };

  Kind kind = Kind::clip;
  float alpha = 0;
  float beta = 0;

  static Activation relu() { return {Kind::clip, 0, std::numeric_limits<float>::infinity()}; }
  friend bool operator==(const Activation&, const Activation&) = default;
};

struct Softmax {
  int axis = 1;
  bool logarithm = false;
};

/// The same elements, in row-major order, in another shape.
struct Reshape {
  Shape shape;
};

/// Adds this many elements before and after each axis.
struct Padding {
  Shape before;
  Shape after;
  PadMode mode = PadMode::zeros;
  /// Stands for the zeros.
  double value = 0;
};

/// Samples up to three neighbouring axes at new positions. The choices are ONNX's.
struct Resize {
  enum class Filter : uint8_t { nearest, linear, cubic };
  /// Where in the input an output lies.
  enum class Coordinates : uint8_t {
    upsample,  ///< At `i / scale`, in the arithmetic of PyTorch's and Keras's nearest upsampling.
    asymmetric,
    half_pixel,
    pytorch_half_pixel,
    half_pixel_symmetric,
    tf_half_pixel_for_nn,
    align_corners,
    tf_crop_and_resize,
  };
  enum class Rounding : uint8_t {
    floor,
    ceil,
    round_prefer_floor,
    round_prefer_ceil,
    floor_unless_shrinking,
  };
  struct ResizedAxis {
    int axis = 0;
    int64_t outputs = 1;
    double scale = 1;
    /// The part of the input that `tf_crop_and_resize` takes, from 0 to 1.
    float start = 0;
    float end = 1;
  };

  std::vector<ResizedAxis> axes;
  Filter filter = Filter::nearest;
  Coordinates coordinates = Coordinates::upsample;
  Rounding rounding = Rounding::floor;
  bool antialias = false;
  bool exclude_outside = false;
  /// The result outside the input.
  float fill = 0;
  /// The slope of the cubic filter at a distance of 1.
  float cubic_slope = -0.75F;
};

}  // namespace layers

/// A tensor that a layer reads beside its input.
struct Parameter {
  /// As in PyTorch's state dict: "weight", "bias", "running_mean" or "running_var".
  std::string name;
  Shape shape;
  /// Initial values are uniform in this range.
  double low = 0;
  double high = 0;
  /// False for statistics, which are not counted as parameters.
  bool learned = true;
};

/// How the padding and the output size of a window follow from the size of its input.
enum class SizeRule : uint8_t {
  floor,  ///< Fixed padding, or none; whole windows only.
  ceil,   ///< Fixed padding, and a last window that may overhang it.
  same,   ///< ceil(input / stride) windows, padded as needed.
};

struct Layer {
  using Operation =
      std::variant<Convolution, Pooling, layers::Unpooling, layers::Dropout, layers::Dense,
                   layers::BatchNorm, layers::GroupNorm, layers::Activation, layers::Softmax,
                   layers::Reshape, layers::Padding, layers::Resize>;

  Operation operation;
  /// Of `input` and `output`, where they are images.
  Layout layout = Layout::nchw;
  Shape input;
  Shape output;
  std::vector<Parameter> parameters;
  SizeRule size_rule = SizeRule::floor;
  /// Set if a max pooling returns the positions too.
  std::optional<DType> index_type;

  /// The operation if it is a T, else null.
  template <class T>
  const T* as() const {
    return std::get_if<T>(&operation);
  }
  /// Null if the layer has none of that name.
  const Parameter* parameter(std::string_view name) const {
    for (const Parameter& candidate : parameters) {
      if (candidate.name == name) return &candidate;
    }
    return nullptr;
  }
};

}  // namespace transom
