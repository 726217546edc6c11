#pragma once

#include <vector>

#include "explain/receptive_fields.hpp"
#include "explain/study.hpp"

namespace transom::explaining {

/// One run of a network, in which no layer is fused with another and every result is kept.
struct Trace {
  /// Lowered, with its weights as constants.
  graph::Graph graph;
  graph::KernelOptions kernels;
  std::vector<Tensor> inputs;
  /// By value. Tensors are kept for the inputs, the outputs and the results of layers.
  std::vector<Tensor> values;
  std::vector<ReceptiveField> fields;

  /// The first sample of a value, or of a tensor like it, as float32 with the channels and then
  /// the spatial axes. What has none of those comes as an image of one row.
  Tensor maps(graph::ValueId id, const Tensor& tensor) const;
  Tensor maps(graph::ValueId id) const { return maps(id, values[id]); }
};

/// Where the study has only the shape of pictures, it runs on a test pattern.
Trace trace(const NetworkStudy& study);

/// The first image, channels x height x width, with its normalisation undone. Undefined if
/// the input is no image.
Tensor picture_of(const Trace& trace, const ModelCard& card);

}  // namespace transom::explaining
