#include <optional>

#include "native/runner.hpp"
#include "transom/one_shot.hpp"
#include "transom/ops.hpp"

namespace transom::bench {
namespace {

bool take_word(std::string& words, const std::string& word) {
  if (!words.starts_with(word)) return false;
  words.erase(0, word.size() + 1);
  return true;
}

Tensor channels_last(const Tensor& images) {
  Shape order{0};
  for (int axis = 2; axis < images.rank(); ++axis) order.push_back(axis);
  order.push_back(1);
  return images.permute(order);
}

class TransomRunner final : public Runner {
 public:
  TransomRunner(const Layer& layer, std::string variant)
      : order_(take_word(variant, "nchw") ? Layout::nchw : Layout::nhwc),
        dtype_(take_word(variant, "float16")    ? DType::float16
               : take_word(variant, "bfloat16") ? DType::bfloat16
                                                : DType::float32),
        once_(take_word(variant, "once")),
        weight_gradient_(take_word(variant, "weights")),
        input_gradient_(take_word(variant, "input")),
        options_{.memory_order = order_, .one_shot = once_, .algorithm = variant} {
    const Shape shape(layer.dims(layer.batch, layer.in_channels, layer.size));
    const auto images = [&](const Shape& size) {
      return empty_images(size, Layout::nchw, order_, dtype_, {}, static_cast<int>(layer.axes));
    };
    input_ = images(shape);
    channels_last(input_).copy_from(Tensor::borrow(layer.input, channels_last(input_).shape()));
    if (layer.op == Layer::kMaxPool || layer.op == Layer::kAvgPool) {
      pool_.emplace(pooling_of(layer, shape),
                    PoolPlanOptions{.dtype = dtype_, .memory_order = order_, .algorithm = variant});
    } else {
      const Convolution convolution = convolution_of(layer, shape);
      weights_ = Tensor::borrow(layer.weights, convolution.weight_shape()).to(dtype_);
      bias_ = Tensor::borrow(layer.bias, {layer.out_channels}).to(dtype_);
      conv_.emplace(convolution, weights_, bias_, options_);
      gradient_ = (weight_gradient_ ? weights_ : input_).to(DType::float64).to(DType::float32);
    }
    output_ = images(pool_ ? pool_->output_shape() : conv_->output_shape());
    output_.copy_from(Tensor::random(output_.shape(), 0));
  }

  void run() override {
    if (pool_) return pool_->run(input_, output_, workspace_);
    if (weight_gradient_)
      return ConvWeightGradientPlan(conv_->convolution())
          .run(output_, input_, gradient_, workspace_);
    if (input_gradient_)
      return ConvInputGradientPlan(conv_->convolution(), weights_, options_)
          .run(output_, gradient_, workspace_);
    if (!once_) return conv_->run(input_, output_, workspace_);
    ConvPlan(conv_->convolution(), weights_, bias_, options_).run(input_, output_, workspace_);
  }

  void read(float* output) override {
    const Tensor nhwc = channels_last(output_);
    Tensor::borrow(output, nhwc.shape()).copy_from(nhwc);
  }

  std::string algorithm() const override { return pool_ ? pool_->algorithm() : conv_->algorithm(); }
  std::string reason() const override { return conv_ ? conv_->reason() : ""; }
  int64_t scratch_bytes() const override {
    return pool_ ? pool_->scratch_bytes() : conv_->scratch_bytes();
  }

 private:
  static Pooling pooling_of(const Layer& l, const Shape& input) {
    const bool ceil_mode = l.ceil_mode != 0;
    if (l.op == Layer::kAvgPool) {
      return torch::resolve_avg_pool(static_cast<int>(l.axes), input,
                                     {l.kernel, l.stride, l.pad, ceil_mode});
    }
    return torch::resolve_max_pool(static_cast<int>(l.axes), input,
                                   {l.kernel, l.stride, l.pad, l.dilation, ceil_mode});
  }

  static Convolution convolution_of(const Layer& l, const Shape& input) {
    if (l.op == Layer::kConv) {
      return torch::resolve_conv(static_cast<int>(l.axes), input,
                                 Shape(l.dims(l.out_channels, l.in_channels / l.groups, l.kernel)),
                                 {l.stride, l.pad, l.dilation, l.groups});
    }
    return torch::resolve_conv_transpose(
        static_cast<int>(l.axes), input,
        Shape(l.dims(l.in_channels, l.out_channels / l.groups, l.kernel)),
        {.stride = l.stride, .padding = l.pad, .groups = l.groups, .dilation = l.dilation});
  }

  Layout order_;
  DType dtype_;
  bool once_;
  bool weight_gradient_;
  bool input_gradient_;
  ConvPlanOptions options_;
  Tensor input_, weights_, bias_, output_, gradient_;
  std::optional<ConvPlan> conv_;
  std::optional<PoolPlan> pool_;
  Workspace workspace_;
};

}  // namespace

std::unique_ptr<Runner> prepare_transom(const Layer& layer, std::string variant) {
  return std::make_unique<TransomRunner>(layer, std::move(variant));
}

}  // namespace transom::bench
