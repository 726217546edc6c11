#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "transom/call_plan.hpp"
#include "transom/inputs.hpp"
#include "transom/network.hpp"

namespace transom::cli {

/// The arguments that say what runs. An empty string means "not given".
struct SubjectOptions {
  std::string what;
  std::string weights;
  std::string bias;
  std::string indices;
  std::string device;
  bool exact = false;
  uint64_t seed = 0;
  /// NAME=INPUT for each input of a network after its first.
  std::vector<std::string> further_inputs;
};

/// WHAT, a call or a network, with its weights.
class Subject {
 public:
  /// Reads the files that the options name. What it had to assume goes to standard error.
  explicit Subject(const SubjectOptions& options);

  InputRules input_rules() const;
  /// Of the input, and of a result with three or four axes.
  Layout layout() const;
  bool is_network() const { return std::holds_alternative<Network>(what_); }
  /// Null for a call.
  const Network* network() const { return std::get_if<Network>(&what_); }
  Device device() const { return device_; }

  /// Runs on a tensor that is on `device()`. `indices` is defined if the call returns positions.
  /// The plan is kept while the shape repeats, and dropout draws anew each time.
  ValuesAndIndices run(const Tensor& input);
  /// The same into the tensors of the last result, for the same shape, which saves allocating them.
  void run(const Tensor& input, ValuesAndIndices& result);

  /// A network's outputs; none for a call.
  std::vector<Port> output_ports() const;
  /// All the outputs of a network's last run, the first of which `run` gave.
  const std::vector<Tensor>& outputs() const { return outputs_; }

  /// These three are of the last run.
  std::string algorithm() const;
  FinalActivation final_activation() const;
  bool has_random_weights() const;

 private:
  void prepare(const Tensor& input);

  std::variant<Call, Network> what_;
  CallOptions call_options_;
  bool has_given_weights_ = false;
  Device device_;
  std::variant<std::monostate, CallPlan, NetworkPlan> plan_;
  Shape planned_shape_;
  DType planned_dtype_ = DType::float32;
  NetworkPlan::Memory memory_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  uint64_t runs_ = 0;
};

/// W as the call takes it; undefined if it is not given.
Tensor weights_for(const Call& call, const SubjectOptions& options);

/// The network with the weights, seed and exactness of `options`.
Network configured(const Network& network, const SubjectOptions& options);

/// WHAT as a model's file, configured. Says what it had to assume, and refuses one without weights.
Network load_trained(const SubjectOptions& options);

}  // namespace transom::cli
