#pragma once

#include <vector>

#include "dialects/call/training_settings.hpp"
#include "network/definition.hpp"

// What training changes in a lowered graph before it is planned.

namespace transom::training {

/// A batch norm whose statistics are constants runs as it does outside training, as in Keras.
void use_stored_statistics_where_frozen(graph::Graph& graph);

/// Makes the first output what goes into its sigmoid, if it comes straight from one.
void skip_final_sigmoid(graph::Graph& graph);

/// The result of a layer with an `activity_regularizer`.
struct Activity {
  Tensor values;
  call::Penalty penalty;

  /// Of the penalty, which Keras divides by the size of the batch.
  Tensor gradient() const;
};

/// Makes each such result a further output of the graph.
std::vector<Activity> add_activity_outputs(graph::Graph& graph, const network::Definition& network);

}  // namespace transom::training
