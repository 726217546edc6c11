#pragma once

#include <fmt/format.h>

#include <string>

#include "transom/operation.hpp"

namespace transom::test {

inline std::string describe(const Axis& axis) {
  return fmt::format("{}->{} k{} s{} d{} p{},{}", axis.input, axis.output, axis.kernel, axis.stride,
                     axis.dilation, axis.pad_before, axis.pad_after);
}

inline std::string describe(const Axes& axes) {
  std::string text;
  for (const Axis& axis : axes) text += (text.empty() ? "[" : " x [") + describe(axis) + "]";
  return text;
}

inline std::string describe(const Convolution& layer) {
  const ConvGeometry& g = layer.geometry;
  return fmt::format("{} of {} images, {}->{} channels in {} groups, pad mode {}, {}",
                     layer.transposed ? "transposed" : "convolution", g.batch, g.in_channels,
                     g.out_channels, g.groups, static_cast<int>(g.pad_mode), describe(axes_of(g)));
}

inline std::string describe(const Pooling& layer) {
  const PoolGeometry& g = layer.geometry;
  return fmt::format("{}{} of {} images, {} channels, {}", g.adaptive ? "adaptive " : "",
                     layer.kind == Pooling::Kind::max ? "max" : "average", g.batch, g.channels,
                     describe(axes_of(g)));
}

}  // namespace transom::test
