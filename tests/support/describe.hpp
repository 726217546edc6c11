#pragma once

#include <fmt/format.h>

#include <string>

#include "transom/operation.hpp"

namespace transom::test {

inline std::string describe(const Axis& axis) {
  return fmt::format("{}->{} k{} s{} d{} p{},{}", axis.input, axis.output, axis.kernel, axis.stride,
                     axis.dilation, axis.pad_before, axis.pad_after);
}

inline std::string describe(const Convolution& layer) {
  const ConvGeometry& g = layer.geometry;
  return fmt::format("{} of {} images, {}->{} channels in {} groups, pad mode {}, [{}] x [{}]",
                     layer.transposed ? "transposed" : "convolution", g.batch, g.in_channels,
                     g.out_channels, g.groups, static_cast<int>(g.pad_mode), describe(g.height),
                     describe(g.width));
}

inline std::string describe(const Pooling& layer) {
  const PoolGeometry& g = layer.geometry;
  return fmt::format("{}{} of {} images, {} channels, [{}] x [{}]", g.adaptive ? "adaptive " : "",
                     layer.kind == Pooling::Kind::max ? "max" : "average", g.batch, g.channels,
                     describe(g.height), describe(g.width));
}

}  // namespace transom::test
