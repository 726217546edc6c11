#pragma once

namespace transom::graph {

/// Bounds what is computed and kept while a graph is lowered. Without it, a file of a
/// hundred bytes could ask for any time and memory merely by being opened.
class Budget {
 public:
  /// `given` counts the values of the graph's constants and inputs.
  explicit Budget(double given);

  /// Called before that many float32 values, or their like, are made. Throws past the limit.
  void spend(double values);
  void spend_work(double multiply_adds);

 private:
  double limit_;
  double spent_ = 0;
  double kept_ = 0;
};

}  // namespace transom::graph
