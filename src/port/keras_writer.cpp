// A functional model of Keras 3's layers, with `keras.ops` for what has none. It runs on TensorFlow
// without oneDNN too, which has no transposed convolution with groups or dilation.

#include "port/keras_writer.hpp"

#include <fmt/ranges.h>

#include <cmath>

#include "dialects/call/syntax.hpp"
#include "io/strings.hpp"
#include "port/windows.hpp"
#include "runtime/fail.hpp"

namespace transom::porting {
namespace {

// Keras calls the layers and operations that get no name by these, and refuses a name twice.
// Those for images stand for signals' and volumes' too.
constexpr std::string_view kReserved =
    "absolute activation add argmax argmin average_pooling2d cast ceil clip concatenate cos "
    "cropping2d dropout einsum elu equal erf exp expand_dims flatten floor gelu get_item "
    "global_average_pooling2d global_max_pooling2d input_layer leaky_re_lu leaky_relu less log "
    "log_softmax matmul max max_pooling2d maximum mean min minimum mod multiply negative not_equal "
    "ones_like pad permute power prod re_lu reciprocal repeat reshape resize round sigmoid sin "
    "softmax spatial_dropout2d sqrt stack subtract sum swapaxes take transpose true_divide "
    "up_sampling2d where zero_padding2d";

constexpr std::string_view kWeightLayer = R"py(@keras.saving.register_keras_serializable()
class Weight(keras.Layer):
    """Holds a tensor that belongs to no other layer. Its input only ties it into the model."""

    def __init__(self, shape, **kwargs):
        super().__init__(**kwargs)
        self.value = self.add_weight(name="value", shape=shape, initializer="zeros")

    def build(self, input_shape):
        pass

    def call(self, inputs):
        return ops.convert_to_tensor(self.value)
)py";

/// Has one call operator for each kind of operation.
class KerasWriter : KerasLayers {
 public:
  explicit KerasWriter(Script& script) : KerasLayers(script) {
    script.is_reserved = [](std::string_view given) {
      std::string name(given);
      for (const char* other : {"1d", "3d"}) {
        if (const size_t at = name.find(other); at != std::string::npos) name[at] = '2';
      }
      return call::is_among(name, kReserved) ||
             call::is_among(name.substr(0, name.find_last_not_of("0123456789")), kReserved);
    };
    script.spell_constant = [this](const graph::Value& value) { return constant(value); };
  }

  template <class Op>
  void operator()(const Op& /*op*/) {
    script_.refuse("Keras");
  }

  void operator()(const Convolution& op) { write_in_keras(op, script_); }
  void operator()(const Pooling& op) { write_in_keras(op, script_); }
  void operator()(const layers::Padding& op) { write_in_keras(op, script_); }

  void operator()(const layers::Dropout& dropout) {
    const Shape& noise = dropout.noise_shape;
    if (dropout.rate >= 1) fail("Keras's Dropout takes only a rate below 1");
    const Shape& shape = node().input().shape;
    const int rank = shape.rank();
    if (has_spatial_axes(rank) &&
        noise ==
            order_axes({.batch = shape[0], .channels = shape[rank - 1]}, Layout::nhwc, rank - 2))
      return script_.apply("layers.SpatialDropout{}D({})($)", rank - 2, number(dropout.rate));
    std::vector<std::string> sizes(noise.rank());
    for (int axis = 0; axis < noise.rank(); ++axis)
      sizes[axis] = noise[axis] == shape[axis] ? "None" : "1";
    script_.apply("layers.Dropout({}{})($)", number(dropout.rate),
                  sizes.empty() ? "" : ", noise_shape=[" + strings::join(sizes) + "]");
  }

  void operator()(const layers::Dense& dense) {
    const bool by_output = dense.weight_layout == WeightLayout::oihw;
    const std::vector<ValueId>& inputs = node().node.inputs;
    if (!script_.has_stored_weights() || data(kWeight).rank() != 2) {
      const std::string other = script_.tensor(inputs[kWeight]);
      return script_.apply("ops.matmul($, {}){}",
                           by_output ? "ops.swapaxes(" + other + ", -1, -2)" : other,
                           node().has(kBias) ? " + " + script_.tensor(inputs[kBias]) : "");
    }
    const Tensor kernel = by_output ? data(kWeight).permute({1, 0}) : data(kWeight);
    weighted("dense", fmt::format("Dense({}", kernel.shape()[1]), kernel);
  }

  void operator()(const layers::BatchNorm& norm) {
    if (!norm.momentum)
      script_.notes.insert(
          "Keras has no cumulative average, so such batch norms have momentum=0.9.");
    normalise("bn",
              fmt::format("BatchNormalization(momentum={}, ",
                          number(rounded_momentum(1 - norm.momentum.value_or(0.1)))),
              norm.epsilon,
              {{".moving_mean", data(kBias + 1)}, {".moving_variance", data(kBias + 2)}});
  }

  void operator()(const layers::GroupNorm& norm) {
    normalise("norm", fmt::format("GroupNormalization({}, ", norm.groups), norm.epsilon, {});
  }

  void operator()(const graph::LayerNorm& norm) {
    normalise(
        "norm",
        "LayerNormalization(" + (norm.axes.rank() > 1 ? "axis=" + list(norm.axes) + ", " : ""),
        norm.epsilon, {});
  }

  void operator()(const layers::Activation& activation) {
    script_.apply("{}", activation == layers::Activation::relu()
                            ? "layers.ReLU()($)"
                            : spell(activation, PortTarget::keras));
  }

  void operator()(const layers::Softmax& softmax) {
    const bool is_last = softmax.axis == node().input().shape.rank() - 1;
    if (softmax.logarithm)
      return script_.apply("ops.log_softmax($, axis={})", is_last ? -1 : softmax.axis);
    script_.apply("layers.Softmax({})($)", is_last ? "" : fmt::format("axis={}", softmax.axis));
  }

  void operator()(const layers::Reshape& reshape) {
    const Shape& input = node().input().shape;
    Shape shape = reshape.shape;
    if (shape.rank() > 1 && input.rank() > 0 && input[0] == shape[0]) {
      if (shape.rank() == 2) return script_.apply("layers.Flatten()($)");
      return script_.apply("layers.Reshape({})($)", tuple(from_axis(shape, 1)));
    }
    if (shape.rank() > 0) shape[0] = -1;
    script_.apply("ops.reshape($, {})", tuple(shape));
  }

  void operator()(const layers::Resize& resize) {
    using Coordinates = layers::Resize::Coordinates;
    const std::vector<layers::Resize> choices{
        {.coordinates = Coordinates::tf_half_pixel_for_nn},
        {.filter = layers::Resize::Filter::linear, .coordinates = Coordinates::half_pixel}};
    const Shape& input = node().input().shape;
    const size_t count = resize.axes.size();
    Shape sizes;
    Shape factors;
    bool is_whole = true;
    for (const auto& axis : resize.axes) {
      sizes.push_back(axis.outputs);
      factors.push_back(axis.outputs / input[axis.axis]);
      is_whole &= axis.outputs % input[axis.axis] == 0;
    }
    const std::optional<size_t> choice = choose_sampling(resize, input, choices, true);
    if (choice == size_t{0} && is_whole)
      return script_.apply("layers.UpSampling{}D({})($)", count, compact(factors));
    if (choice && count < 3) {
      // All else is for images, so a signal becomes one of a single row.
      const auto for_image = [&](const Shape& numbers) {
        return count == 1 ? with_batch_axis(numbers) : numbers;
      };
      if (count == 1) script_.apply("ops.expand_dims($, 1)");
      if (is_whole) {
        script_.apply(R"(layers.UpSampling2D({}, interpolation="bilinear")($))",
                      compact(for_image(factors)));
      } else {
        // The layer Resizing would put the layers after it in training mode, under a plain call.
        script_.apply("ops.image.resize($, {}{})", tuple(for_image(sizes)),
                      *choice == 0 ? R"(, interpolation="nearest")" : "");
      }
      if (count == 1) script_.apply("ops.squeeze($, 1)");
      return;
    }
    script_.every_size = false;
    script_.add("# Keras has no resizing that samples these positions.");
    for (size_t i = 0; i < count; ++i) {
      const Resampling step = resampling(resize, i, input, Layout::nhwc);
      script_.apply(R"(ops.einsum("{}", $, {}))", step.equation,
                    constant({.name = step.name, .data = step.matrix}));
    }
  }

  void operator()(const graph::Arithmetic& arithmetic) {
    const Shape& shape = node().input().shape;
    if (arithmetic.kind == Binary::prelu && data(1).defined() && shape == node().output().shape &&
        shape.rank() > 1 && (data(1).rank() < shape.rank() || data(1).shape()[0] == 1))
      return prelu(shape);
    const bool merges = !data(0).defined() && !data(1).defined() && shape.rank() > 1 &&
                        shape.rank() == node().input(1).shape.rank();
    if (merges && (arithmetic.kind == Binary::add || arithmetic.kind == Binary::multiply)) {
      return script_.apply("layers.{}()([{}])", arithmetic.kind == Binary::add ? "Add" : "Multiply",
                           script_.all_tensors());
    }
    script_.apply("{}", spell(arithmetic.kind, script_, "ops"));
  }

  void operator()(const graph::Transpose& transpose) {
    if (transpose.axes[0] != 0) return script_.apply("ops.transpose($, {})", tuple(transpose.axes));
    script_.apply("layers.Permute({})($)", tuple(from_axis(transpose.axes, 1)));
  }

  void operator()(const graph::Concat& concat) {
    const bool is_last = concat.axis == node().output().shape.rank() - 1;
    script_.apply("layers.Concatenate({})([{}])",
                  is_last ? "" : fmt::format("axis={}", concat.axis), script_.all_tensors());
  }

  void operator()(const graph::Slice& slice) {
    script_.apply("{}", spell(slice, node().input().shape));
  }

  void operator()(const graph::Gather& gather) {
    script_.apply("ops.take($, ops.array([{}]), axis={})", fmt::join(*gather.sources, ", "),
                  gather.axis);
  }

  void operator()(const graph::Broadcast& broadcast) {
    const Shape& input = node().input().shape;
    const int added = broadcast.shape.rank() - input.rank();
    for (int axis = 0; axis < added; ++axis) script_.apply("ops.expand_dims($, 0)");
    for (int axis = 0; axis < broadcast.shape.rank(); ++axis) {
      if (broadcast.shape[axis] != (axis < added ? 1 : input[axis - added]))
        script_.apply("ops.repeat($, {}, axis={})", broadcast.shape[axis], axis);
    }
  }

  void operator()(const graph::Reduce& reduce) {
    const int rank = node().input().shape.rank();
    if ((reduce.kind == Reduction::mean || reduce.kind == Reduction::max) &&
        has_spatial_axes(rank) && reduce.axes == spatial_indices(rank, Layout::nhwc))
      return pool_globally(reduce.kind == Reduction::max);
    constexpr std::array kFunctions{"sum", "mean", "max", "min", "prod", "sum"};
    script_.apply("ops.{}({}, axis={}, keepdims=True)",
                  kFunctions.at(static_cast<size_t>(reduce.kind)),
                  reduce.kind == Reduction::sum_of_squares ? "$ * $" : "$",
                  reduce.axes.rank() == 1 ? std::to_string(reduce.axes[0]) : tuple(reduce.axes));
  }

  void operator()(const graph::ArgExtreme& extreme) {
    if (extreme.ranking.prefers_later) fail("Keras takes the first of equal elements");
    script_.apply("ops.expand_dims(ops.arg{0}($, axis={1}), {1})",
                  extreme.ranking.smallest ? "min" : "max", extreme.axis);
  }

  void operator()(const graph::Copy& copy) {
    script_.apply(R"(ops.cast($, "{}"))", name_of(copy.dtype));
  }

 private:
  void normalise(std::string_view kind, const std::string& start, double epsilon, Tensors tensors) {
    if (!script_.has_stored_weights()) fail("a norm whose weights are computed cannot be ported");
    if (node().has(kWeight)) tensors[".gamma"] = data(kWeight);
    if (node().has(kBias)) tensors[".beta"] = data(kBias);
    const std::string arguments =
        fmt::format("epsilon={}, {}{}", number(epsilon), node().has(kBias) ? "" : "center=False, ",
                    node().has(kWeight) ? "" : "scale=False, ");
    script_.apply("{}($)", layer(kind, start + arguments, tensors));
  }

  std::string constant(const graph::Value& value) {
    script_.require(kWeightLayer);
    const std::string start =
        fmt::format("Weight({}{}", tuple(value.data.shape()),
                    value.role == graph::Role::parameter ? "" : ", trainable=False");
    const auto [name, is_new] =
        script_.name_layer("constant", value.name, start, {{".value", value.data}});
    if (is_new) script_.add(R"({0}_value = {1}, name="{0}")({2}))", name, start, script_.inputs[0]);
    return name + "_value";
  }

  void prelu(const Shape& shape) {
    const Tensor slopes = data(1);
    Shape sizes;
    Shape shared;
    for (int axis = 1; axis < shape.rank(); ++axis) {
      const int own = axis - shape.rank() + slopes.rank();
      sizes.push_back(own < 0 ? 1 : slopes.shape()[own]);
      if (sizes[axis - 1] == 1) shared.push_back(axis);
    }
    script_.apply(
        "{}($)",
        layer("prelu", "PReLU(" + (shared.rank() > 0 ? "shared_axes=" + list(shared) + ", " : ""),
              {{".alpha", slopes.reshape(sizes)}}));
  }
};

}  // namespace

Script write_keras(const Source& source) {
  Script script(source, "inputs");
  script.write_nodes(KerasWriter(script));
  return script;
}

}  // namespace transom::porting
