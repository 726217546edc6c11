#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "transom/call.hpp"
#include "transom/network.hpp"

// The same computation as Python for another framework.

namespace transom {

/// A call is ported to `torch`, `tf` or `onnx`. A model is ported to `torch` or `keras`, for which
/// `tf` is another name.
enum class PortTarget : uint8_t { torch, tf, onnx, keras };

/// Reads a call that is to be ported. A name that two frameworks share is not the target's.
Call parse_for_port(std::string_view text, PortTarget target);

/// As `read_call_or_network`, but a call is read by `parse_for_port`.
std::variant<Call, Network> read_for_port(std::string_view what, PortTarget target);

/// Python that gives the call's result in another framework: for `torch` and `tf`, a function
/// `ported`; for `onnx`, the nodes with their attributes.
std::string port(const Call& call, const Shape& input, const Shape& weights, PortTarget target);

struct PortedModel {
  /// A Python file whose `load()` returns the model with its weights.
  std::string code;
  /// By the names and in the layouts of the target's layers.
  NamedTensors weights;
  /// The shapes that it was written for, with images in the target's layout.
  std::vector<Shape> inputs;
  /// Inputs and outputs of these ranks are signals, images or volumes, in the target's layout.
  Shape moved_ranks;
  /// One sentence on the inputs that it takes.
  std::string summary;
  /// What the caller may not expect, a sentence each.
  std::vector<std::string> notes;
};

/// The network in the target's own layers. `input` is in the network's layout. The code takes other
/// batch sizes and image sizes too, wherever the same lines hold for them.
PortedModel port(const Network& network, const Shape& input, PortTarget target);

constexpr std::string_view kPortedCode = "model.py";
constexpr std::string_view kPortedWeights = "weights.npz";

/// Writes those two files, and makes the folder if need be. `npz` is `to_npz` of the weights. It
/// throws if either file exists with another content, unless it may `overwrite` them.
void write_port(const std::filesystem::path& folder, std::string_view code, std::string_view npz,
                bool overwrite = false);

}  // namespace transom
