#include "kernels/cpu/gradient/gradients.hpp"

namespace transom::cpu {
namespace {

class BackEnd final : public GradientBackEnd {
 public:
  std::shared_ptr<const WeightGradientKernel> plan_weight_gradient(
      const ConvGeometry& geometry, const GradientPlanOptions& options) const override {
    if (options.dtype == DType::float32 && geometry.spatial_axes < 3)
      return cpu::plan_weight_gradient(geometry, options.exact);
    return reference::gradients().plan_weight_gradient(geometry, options);
  }

  std::shared_ptr<const PoolGradientKernel> plan_pool_gradient(
      const Pooling& pooling, const GradientPlanOptions& options) const override {
    auto plain = reference::gradients().plan_pool_gradient(pooling, options);
    return options.dtype == DType::float32 && pooling.geometry.spatial_axes < 3
               ? cpu::plan_pool_gradient(pooling, std::move(plain))
               : plain;
  }

  /// A bias is the weight of a 1x1 filter on an input that is always 1.
  void sum_channels(const Tensor& images, const Tensor& sums, Workspace& workspace) const override {
    if (images.dtype() != DType::float32 || images.rank() > 4)
      return reference::gradients().sum_channels(images, sums, workspace);
    static constexpr float kOne = 1;
    const Shape& size = images.shape();
    const ConvGeometry geometry{size[0],
                                1,
                                size[3],
                                1,
                                {.input = size[1], .output = size[1]},
                                {.input = size[2], .output = size[2]}};
    cpu::plan_weight_gradient(geometry, /*exact=*/true)
        ->run(images, Tensor::borrow(&kOne, {size[0], size[1], size[2], 1}, {0, 0, 0, 0}),
              sums.permute({3, 0, 1, 2}), workspace);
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
