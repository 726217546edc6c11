#pragma once

#include "kernels/layer_kernels.hpp"

namespace transom::cpu {

/// Each kernel is defined in the file of its name or kind.
class VectorKernels final : public LayerKernels {
 public:
  void copy(const Tensor& from, const Tensor& to) const override;
  void elementwise(const Tensor& from, const PostOps& post_ops, const Tensor& to) const override;
  void reduce(Reduction reduction, const Tensor& from, const Tensor& to,
              Workspace& workspace) const override;
  void moments(const Tensor& from, float* mean, float* variance,
               Workspace& workspace) const override;
  void softmax(bool logarithm, const Tensor& from, float* to) const override;
  void arg_extreme(Ranking ranking, const Tensor& from, int64_t* positions) const override;
  void top_k(bool smallest, int64_t count, const Tensor& from, float* values, int64_t* positions,
             Workspace& workspace) const override;
  void combine_integers(Binary binary, const Tensor& left, const Tensor& right,
                        const Tensor& to) const override;
  void narrow(DType dtype, const Tensor& from, const Tensor& to) const override;
  void gather(int axis, const Tensor& from, const Tensor& indices, const Tensor& to) const override;
  void scatter(int axis, const Tensor& from, const Tensor& indices,
               const Tensor& to) const override;
  void scatter_into_planes(const Tensor& from, const Tensor& indices,
                           const Tensor& to) const override;
  void resample(const Tensor& from, const TapTable& rows, const TapTable& columns, float fill,
                const Tensor& to, Workspace& workspace) const override;
  std::shared_ptr<const void> pack_matrix(const Tensor& right) const override;
  void multiply(const MatrixProduct& product, const Tensor& to,
                Workspace& workspace) const override;
  void normalise(const ColumnAffine& map, const float* input, const float* residual,
                 float* output) const override;
  void normalisation_sums(const ColumnAffine& map, const float* input, const float* output_gradient,
                          double* sums, double* products, Workspace& workspace) const override;
  void normalisation_gradient(const NormGradient& norm, const float* output_gradient,
                              float* input_gradient) const override;
  void max_pool(const SmallMaxPool& pool, const ColumnAffine* before, const float* input,
                const PoolResults& results) const override;
  void max_pool_gradient(const SmallMaxPool& pool, const NormGradient* before,
                         const float* output_gradient, const uint8_t* winners,
                         float* input_gradient) const override;
  void drop(double rate, uint64_t seed, int64_t count, const float* input,
            float* output) const override;
};

}  // namespace transom::cpu
