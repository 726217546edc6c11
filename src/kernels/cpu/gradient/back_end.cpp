#include "kernels/cpu/convert.hpp"
#include "kernels/cpu/gradient/gradients.hpp"
#include "tensor/broadcast.hpp"

namespace transom::cpu {
namespace {

/// For 16-bit floats: the float32 kernel, between copies of whole tensors.
class WidenedWeightGradient final : public WeightGradientKernel {
 public:
  WidenedWeightGradient(const ConvGeometry& geometry, bool exact)
      : simd_(Simd::chosen()), floats_(plan_weight_gradient(geometry, exact)) {}

  void run(const Tensor& output_gradient, const Tensor& input, const Tensor& weight_gradient,
           Workspace& workspace) const override {
    const Tensor sums = Tensor::empty(weight_gradient.shape());
    floats_->run(widened(simd_, output_gradient), widened(simd_, input), sums, workspace);
    weight_gradient.copy_from(sums);
  }

 private:
  const Simd& simd_;
  std::shared_ptr<const WeightGradientKernel> floats_;
};

class BackEnd final : public GradientBackEnd {
 public:
  std::shared_ptr<const WeightGradientKernel> plan_weight_gradient(
      const ConvGeometry& geometry, const GradientPlanOptions& options) const override {
    if (options.dtype == DType::float32) return cpu::plan_weight_gradient(geometry, options.exact);
    if (is_16_bit_float(options.dtype))
      return std::make_shared<WidenedWeightGradient>(geometry, options.exact);
    return reference::gradients().plan_weight_gradient(geometry, options);
  }

  std::shared_ptr<const PoolGradientKernel> plan_pool_gradient(
      const Pooling& pooling, const GradientPlanOptions& options) const override {
    auto plain = reference::gradients().plan_pool_gradient(pooling, options);
    return options.dtype == DType::float32 ? cpu::plan_pool_gradient(pooling, std::move(plain))
                                           : plain;
  }

  /// A bias is the weight of a 1x1 filter on an input that is always 1.
  void sum_channels(const Tensor& images, const Tensor& sums, Workspace& workspace) const override {
    if (images.dtype() != DType::float32)
      return reference::gradients().sum_channels(images, sums, workspace);
    static constexpr float kOne = 1;
    const int channels = images.rank() - 1;
    ConvGeometry geometry{.batch = images.shape()[0], .out_channels = images.shape()[channels]};
    Axes axes;
    for (int i = 1; i < channels; ++i)
      axes.push_back({.input = images.shape()[i], .output = images.shape()[i]});
    set_axes(geometry, axes);
    Shape ones = images.shape();
    ones[channels] = 1;
    Shape filters = sums.shape();
    std::swap(filters[0], filters[channels]);
    cpu::plan_weight_gradient(geometry, /*exact=*/true)
        ->run(images, broadcast(Tensor::borrow(&kOne, {1}), ones), sums.reshape(filters),
              workspace);
  }

  void fold_padding(const ConvGeometry& geometry, const Tensor& padded, const Tensor& images,
                    Workspace& workspace) const override {
    reference::gradients().fold_padding(geometry, padded, images, workspace);
  }
};

}  // namespace

const GradientBackEnd& gradients() {
  static const BackEnd back_end;
  return back_end;
}

}  // namespace transom::cpu
