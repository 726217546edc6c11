#pragma once

#include <array>

#include "port/script.hpp"

// What the two files that write PyTorch share.

namespace transom::porting {

/// Spells the weights of the node that a script is at.
class TorchLayers {
 protected:
  using Tensors = std::map<std::string, Tensor>;

  explicit TorchLayers(Script& script) : script_(script), source_(script.source) {}

  NodeRef node() const { return script_.node(); }
  Tensor data(size_t input) const {
    return node().has(input) ? node().input(input).data : Tensor();
  }

  /// For a call, and for a model.
  const char* bias() const { return node().has(kBias) ? ", b" : ""; }
  const char* bias_argument() const { return node().has(kBias) ? "" : ", bias=False"; }

  Tensors with_bias(const Tensor& weights) const {
    if (!node().has(kBias)) return {{".weight", weights}};
    return {{".weight", weights}, {".bias", data(kBias)}};
  }

  /// Adds a layer to the constructor, and returns it as "self.conv1".
  std::string module(std::string_view kind, const std::string& definition, const Tensors& tensors,
                     std::string_view without = "") {
    const auto [name, is_new] =
        script_.name_layer(kind, script_.weight_name(), definition, tensors);
    if (is_new) script_.members.push_back(fmt::format("self.{} = {}", name, definition));
    if (is_new && !without.empty())
      script_.members.push_back(fmt::format("self.{}.{} = None", name, without));
    return "self." + name;
  }

  Script& script_;
  const Source& source_;
};

inline std::string mode_argument(std::string_view name, PadMode mode) {
  constexpr std::array kModes{"", "reflect", "replicate", "circular"};
  return mode == PadMode::zeros ? ""
                                : fmt::format(R"(, {}="{}")", name, kModes[static_cast<int>(mode)]);
}

void write_in_torch(const Convolution& convolution, Script& script);
void write_in_torch(const Pooling& pooling, Script& script);
void write_in_torch(const layers::Unpooling& unpooling, Script& script);

}  // namespace transom::porting
