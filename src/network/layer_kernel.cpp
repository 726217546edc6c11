#include "network/layer_kernel.hpp"

#include <array>
#include <cmath>

#include "geometry/windows.hpp"
#include "kernels/cpu/elementwise/elementwise.hpp"
#include "network/layer_traits.hpp"
#include "network/views.hpp"
#include "ops/images.hpp"
#include "runtime/parallel.hpp"
#include "tensor/image_view.hpp"

namespace transom::network {
namespace {

using Inputs = std::span<const Tensor>;

template <class T, class... Others>
constexpr bool kIsAnyOf = (std::is_same_v<T, Others> || ...);

// In the order of their kinds.
constexpr std::array kFunctionNames{
    "clip",       "leaky relu", "elu",        "sigmoid", "tanh", "hard sigmoid", "swish",
    "hard swish", "softplus",   "mish",       "gelu",    "gelu", "erf",          "exp",
    "log",        "sqrt",       "reciprocal", "negate",  "abs",  "floor",        "ceil"};
constexpr std::array kArithmeticNames{"add",   "subtract", "multiply", "divide",
                                      "power", "minimum",  "maximum",  "prelu"};

/// Copies the input into the middle, and then fills the margins an axis at a time. The corners are
/// right once the last of their axes has had its turn.
void pad(const cpu::Elementwise& kernels, const layers::Padding& padding, const Tensor& filler,
         const Tensor& from, const Tensor& to) {
  Tensor middle = to;
  for (int axis = 0; axis < to.rank(); ++axis) {
    middle = middle.slice(axis, padding.before[axis], padding.before[axis] + from.shape()[axis]);
  }
  kernels.copy(from, middle);
  for (int axis = 0; axis < to.rank(); ++axis) {
    const int64_t before = padding.before[axis];
    const int64_t size = from.shape()[axis];
    const auto fill = [&](int64_t begin, int64_t end) {
      if (padding.mode == PadMode::zeros) {
        return kernels.copy(filler.slice(axis, begin, end), to.slice(axis, begin, end));
      }
      for (int64_t i = begin; i < end; ++i) {
        const int64_t source = before + padded_source(i - before, size, padding.mode);
        kernels.copy(to.slice(axis, source, source + 1), to.slice(axis, i, i + 1));
      }
    };
    fill(0, before);
    fill(before + size, to.shape()[axis]);
  }
}

/// Turns positions within a plane into those that `layers::MaxPositions` describes.
void count_through_input(const layers::MaxPositions& operation, const Tensor& positions) {
  const int64_t height = operation.pooling.geometry.height.input;
  const int64_t width = operation.pooling.geometry.width.input;
  const int64_t outputs = positions.shape()[2] * positions.shape()[3];
  auto* const index = positions.data<int64_t>();
  for (int64_t i = 0; i < positions.elements(); ++i) {
    if (index[i] < 0) continue;  // The window holds only padding.
    if (operation.column_major) index[i] = index[i] % width * height + index[i] / width;
    index[i] += i / outputs * height * width;
  }
}

void upsample(const layers::Upsampling& scales, const ImageView<const float>& from,
              const ImageView<float>& to) {
  parallel_ranges(to.images * to.rows, to.columns * to.channels, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      const int64_t image = line / to.rows;
      const int64_t row = nearest_source(line % to.rows, from.rows, scales.row_scale);
      for (int64_t column = 0; column < to.columns; ++column) {
        const float* source =
            from.at(image, row, nearest_source(column, from.columns, scales.column_scale));
        float* target = to.at(image, line % to.rows, column);
        if (from.channel_stride == 1 && to.channel_stride == 1) {
          std::copy_n(source, to.channels, target);
          continue;
        }
        for (int64_t channel = 0; channel < to.channels; ++channel) {
          target[channel * to.channel_stride] = source[channel * from.channel_stride];
        }
      }
    }
  });
}

/// Has one call operator for each kind of operation.
struct KernelMaker {
  const Layer& layer;
  const LayerParameters& parameters;
  const ConvPlanOptions& options;
  cpu::Elementwise kernels;

  LayerKernel operator()(const Convolution& convolution) const {
    const ConvPlan plan(convolution, find(parameters, "weight"), find(parameters, "bias"), options);
    return {[plan](Inputs in, const Tensor& out, Workspace& work) {
              plan.run(in[0], out, work, in.size() > 1 ? in[1] : Tensor());
            },
            plan.algorithm()};
  }

  LayerKernel operator()(const Pooling& pooling) const {
    const PoolPlan plan(pooling, {.memory_order = options.memory_order});
    return {[plan](Inputs in, const Tensor& out, Workspace& work) { plan.run(in[0], out, work); },
            pooling.kind == Pooling::Kind::max ? "max pool" : "average pool"};
  }

  /// A 1x1 convolution with channels last, over one row of samples.
  LayerKernel operator()(const layers::Dense& dense) const {
    const int64_t inputs = layer.input[layer.input.rank() - 1];
    const int64_t outputs = layer.output[layer.output.rank() - 1];
    const int64_t samples = layer.input.elements() / inputs;
    const Shape size = samples == 0              ? Shape{0, 1, 1}
                       : layer.input.rank() == 4 ? layer.input
                                                 : Shape{1, 1, samples};
    const Convolution pointwise{.geometry = {size[0],
                                             inputs,
                                             outputs,
                                             1,
                                             {.input = size[1], .output = size[1]},
                                             {.input = size[2], .output = size[2]}},
                                .layout = Layout::nhwc,
                                .weight_layout = dense.weight_layout};
    const ConvPlan plan(pointwise, find(parameters, "weight").reshape(pointwise.weight_shape()),
                        find(parameters, "bias"),
                        {.fusion = options.fusion, .exact = options.exact});
    return {[plan](Inputs in, const Tensor& out, Workspace& work) {
              plan.run(in[0].reshape(plan.convolution().input_shape()),
                       out.reshape(plan.output_shape()), work);
            },
            "dense"};
  }

  LayerKernel operator()(const layers::BatchNorm& norm) const {
    const Affine affine = batch_norm_affine(layer, parameters);
    const auto spread = [&](const std::vector<double>& values) {
      return broadcast(along_axis(values, norm.axis, layer.input.rank()), layer.input);
    };
    return {
        [kernels = kernels, scale = spread(affine.scale), shift = spread(affine.shift)](
            Inputs in, const Tensor& out, Workspace&) { kernels.affine(in[0], scale, shift, out); },
        "batch norm"};
  }

  LayerKernel operator()(const layers::Activation& /*activation*/) const {
    return (*this)(*as_function(layer));
  }

  LayerKernel operator()(const layers::Function& function) const {
    const bool is_relu = function.kind == layers::Function::Kind::clip && function.alpha == 0;
    // A leaky rectifier may have a ceiling too.
    const auto* activation = layer.as<layers::Activation>();
    const bool has_ceiling = activation && !is_relu && std::isfinite(activation->max);
    const layers::Function ceiling{.alpha = Fusion{}.min,
                                   .beta = has_ceiling ? static_cast<float>(activation->max) : 0};
    return {[=, kernels = kernels](Inputs in, const Tensor& out, Workspace&) {
              kernels.map(function, in[0], out);
              if (has_ceiling) kernels.map(ceiling, out, out);
            },
            is_relu ? "relu" : kFunctionNames[static_cast<size_t>(function.kind)]};
  }

  LayerKernel operator()(const layers::Arithmetic& arithmetic) const {
    return {[=, kernels = kernels](Inputs in, const Tensor& out, Workspace&) {
              kernels.combine(arithmetic.kind, broadcast(in[0], out.shape()),
                              broadcast(in[1], out.shape()), out);
            },
            kArithmeticNames[static_cast<size_t>(arithmetic.kind)]};
  }

  LayerKernel operator()(const layers::Softmax& softmax) const {
    return {[=, kernels = kernels](Inputs in, const Tensor& out, Workspace&) {
              kernels.softmax(softmax, in[0], out);
            },
            "softmax"};
  }

  LayerKernel operator()(const layers::Resampling& resampling) const {
    return {[=, kernels = kernels](Inputs in, const Tensor& out, Workspace&) {
              kernels.resample(resampling, in[0], out);
            },
            "resample"};
  }

  LayerKernel operator()(const layers::MatrixProduct& /*product*/) const {
    return {[kernels = kernels](Inputs in, const Tensor& out, Workspace& work) {
              kernels.multiply(in[0], in[1], out, work);
            },
            "matrix product"};
  }

  LayerKernel operator()(const layers::Reshape& /*reshape*/) const {
    return {[kernels = kernels](Inputs in, const Tensor& out, Workspace&) {
              // The output lies so that this is a view.
              kernels.copy(in[0], out.reshape(in[0].shape()));
            },
            "reorder"};
  }

  LayerKernel operator()(const layers::Dropout& /*dropout*/) const {
    return (*this)(layers::Reshape{});
  }

  LayerKernel operator()(const layers::Concat& concat) const {
    return {[kernels = kernels, axis = concat.axis](Inputs in, const Tensor& out, Workspace&) {
              for (int64_t begin = 0; const Tensor& part : in) {
                const Tensor place = out.slice(axis, begin, begin + part.shape()[axis]);
                // A convolution may have written its part in place.
                if (place.raw_data() != part.raw_data()) kernels.copy(part, place);
                begin += part.shape()[axis];
              }
            },
            "concat"};
  }

  LayerKernel operator()(const layers::ZeroPadding& /*padding*/) const {
    return (*this)(*as_padding(layer));
  }

  LayerKernel operator()(const layers::Padding& padding) const {
    const Tensor filler = broadcast(Tensor::full({}, padding.value), layer.output);
    return {[=, kernels = kernels](Inputs in, const Tensor& out, Workspace&) {
              pad(kernels, padding, filler, in[0], out);
            },
            "pad"};
  }

  /// Its output is row-major.
  LayerKernel operator()(const layers::MaxPositions& operation) const {
    const PoolPlan plan(operation.pooling, {.indices = true});
    // The maxima themselves go to the workspace, so the plan needs another.
    return {[=](Inputs in, const Tensor& out, Workspace& work) {
              auto* maxima = reinterpret_cast<float*>(work.reserve(out.elements() * sizeof(float)));
              plan.run(in[0], Tensor::borrow(maxima, out.shape()), CallWorkspace({}).get(), out);
              count_through_input(operation, out);
            },
            "max positions"};
  }

  LayerKernel operator()(const layers::Upsampling& upsampling) const {
    return {[upsampling, layout = layer.layout](Inputs inputs, const Tensor& output, Workspace&) {
              upsample(upsampling, image_view<const float>(nhwc_view(inputs[0], layout)),
                       image_view<float>(nhwc_view(output, layout)));
            },
            "upsample"};
  }

  LayerKernel operator()(const layers::Unpooling& /*unpooling*/) const {
    fail("unpooling needs indices, which a network has no place for");
  }

  LayerKernel operator()(const layers::GraphOperation& operation) const {
    return std::visit(
        [&]<class T>(const T& inner) -> LayerKernel {
          if constexpr (kIsAnyOf<T, layers::Input, layers::Constant, layers::Transpose,
                                 layers::Slice, layers::Broadcast>) {
            return {};
          } else {
            return (*this)(inner);
          }
        },
        operation);
  }
};

}  // namespace

LayerKernel make_kernel(const Layer& layer, const LayerParameters& parameters,
                        const ConvPlanOptions& options) {
  LayerKernel kernel = std::visit(KernelMaker{layer, parameters, options}, layer.operation);
  if (layer.output.elements() == 0) kernel.run = [](Inputs, const Tensor&, Workspace&) {};
  return kernel;
}

// Where the scale is a fraction, PyTorch finds it in float32.
int64_t nearest_source(int64_t output, int64_t inputs, double scale) {
  if (scale == std::floor(scale)) return output / static_cast<int64_t>(scale);
  const float position = static_cast<float>(output) * static_cast<float>(1 / scale);
  return std::min(static_cast<int64_t>(position), inputs - 1);
}

std::optional<layers::Function> as_function(const Layer& layer) {
  using Kind = layers::Function::Kind;
  if (const auto* function = layer.as<layers::Function>()) return *function;
  const auto* activation = layer.as<layers::Activation>();
  if (activation == nullptr) return std::nullopt;
  if (activation->kind == layers::Activation::Kind::sigmoid) return {{Kind::sigmoid}};
  if (activation->kind == layers::Activation::Kind::tanh) return {{Kind::tanh}};
  // Apart, because 0 times -inf is NaN.
  if (activation->negative_slope == 0)
    return {{Kind::clip, 0, static_cast<float>(activation->max)}};
  return {{Kind::leaky_relu, static_cast<float>(activation->negative_slope)}};
}

std::optional<layers::Padding> as_padding(const Layer& layer) {
  if (const auto* padding = layer.as<layers::Padding>()) return *padding;
  const auto* zeros = layer.as<layers::ZeroPadding>();
  if (zeros == nullptr) return std::nullopt;
  layers::Padding padding;
  const int height = height_axis(layer);
  for (int axis = 0; axis < layer.input.rank(); ++axis) {
    padding.before.push_back(axis == height ? zeros->top : axis == height + 1 ? zeros->left : 0);
  }
  return padding;
}

Affine batch_norm_affine(const Layer& layer, const LayerParameters& parameters) {
  const layers::BatchNorm& norm = *layer.as<layers::BatchNorm>();
  const int64_t channels = layer.input[norm.axis];
  const auto values = [&](std::string_view name, double fallback) {
    const Tensor tensor = find(parameters, name);
    return tensor.defined() ? tensor.to_vector<double>() : std::vector<double>(channels, fallback);
  };
  const std::vector<double> mean = values("running_mean", 0);
  const std::vector<double> variance = values("running_var", 1);
  Affine affine{values("weight", 1), values("bias", 0)};
  for (int64_t c = 0; c < channels; ++c) {
    affine.scale[c] /= std::sqrt(variance[c] + norm.epsilon);
    affine.shift[c] -= mean[c] * affine.scale[c];
  }
  return affine;
}

Tensor along_axis(const std::vector<double>& values, int axis, int rank) {
  Shape shape;
  for (int i = 0; i < rank; ++i) shape.push_back(i == axis ? std::ssize(values) : 1);
  return Tensor::borrow(values.data(), shape).to(DType::float32);
}

}  // namespace transom::network
