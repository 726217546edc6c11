#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "transom/model.hpp"

namespace transom::training {

/// Of steps or images. No run counts this far, and what is added to it stays within 64 bits.
constexpr int64_t kMostSteps = int64_t{1} << 53;

/// One layer of a model, for one input shape.
struct ModelLayer {
  Layer layer;
  /// Of its node, as in `network::Node`.
  std::string name;
  std::string origin;
  /// Set for a user's layer. Of `layer`, only the shapes and the parameters then count.
  std::shared_ptr<Module> module;
  /// In the order of `layer.parameters`.
  std::span<const Variable> variables;

  /// One without tensors if the layer has no such parameter.
  Variable variable(std::string_view parameter) const;
};

/// A gradient has the strides of its value, and none has gaps. `backward` may write over
/// `output_gradient`. `input_gradient` is undefined where nobody reads it.
struct StageTensors {
  Tensor input;
  Tensor output;
  Tensor output_gradient;
  Tensor input_gradient;

  const float* x() const { return input.data<const float>(); }
  float* y() const { return output.data<float>(); }
  float* dy() const { return output_gradient.data<float>(); }
  float* dx() const { return input_gradient.defined() ? input_gradient.data<float>() : nullptr; }
};

/// A layer, or a few fused ones, ready to run in both directions.
class Stage {
 public:
  virtual ~Stage() = default;
  virtual void forward(const StageTensors& tensors, const Pass& pass, Workspace& workspace) = 0;
  virtual void backward(const StageTensors& tensors, Workspace& workspace) = 0;
};

struct StageOptions {
  /// With the ReLU that follows or, for a halving, precedes it.
  bool rectified = false;
  bool exact = false;
};

// These take images with the channels innermost in memory, a dense layer its features, and a batch
// norm or softmax its axis.
std::unique_ptr<Stage> convolution_stage(const ModelLayer& layer, const StageOptions& options);
std::unique_ptr<Stage> dense_stage(const ModelLayer& layer, const StageOptions& options);
std::unique_ptr<Stage> batch_norm_stage(const ModelLayer& layer, const StageOptions& options);
/// For 2x2 max pooling with a stride of 2.
std::unique_ptr<Stage> halving_stage(const ModelLayer& layer, const StageOptions& options);
std::unique_ptr<Stage> pooling_stage(const ModelLayer& layer);
std::unique_ptr<Stage> softmax_stage(const ModelLayer& layer);
/// For padding and upsampling, whose pixels are copies of the input's, or zero.
std::unique_ptr<Stage> pixel_copy_stage(const ModelLayer& layer);
std::unique_ptr<Stage> module_stage(const ModelLayer& layer);

// These take any order in memory.
std::unique_ptr<Stage> activation_stage(const ModelLayer& layer);
/// `stream` keeps its draws apart from those of the model's other dropouts.
std::unique_ptr<Stage> dropout_stage(const ModelLayer& layer, uint64_t stream);
/// Copies to another order in memory.
std::unique_ptr<Stage> reorder_stage();

/// A new tensor with the shape and strides of one that has no gaps, filled with zeros.
Tensor zeros_like(const Tensor& tensor);

}  // namespace transom::training
