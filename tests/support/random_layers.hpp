#pragma once

#include <cstdint>

#include "support/describe.hpp"
#include "support/dice.hpp"
#include "transom/one_shot.hpp"
#include "transom/size_rules.hpp"

namespace transom::test {

/// Seeded small layers that use every field of the geometry, and tensors for them.
class RandomLayers : public Dice {
 public:
  using Dice::Dice;

  /// Up to `most` inputs, or as many as one window needs. Pads are at most `longest_pad`.
  Axis axis(int64_t kernel, int64_t stride, int64_t dilation, int64_t longest_pad, int64_t most) {
    Axis axis{between(1, most), kernel, stride, dilation, between(0, longest_pad)};
    axis.pad_after = one_in(2) ? axis.pad_before : between(0, longest_pad);
    axis.input = std::max(axis.input, axis.extent() - axis.pad_before - axis.pad_after);
    axis.output = output_size(axis);
    return axis;
  }

  Convolution convolution(int64_t most = 7) {
    Convolution layer{.transposed = one_in(3), .layout = one_of({Layout::nhwc, Layout::nchw})};
    ConvGeometry& geometry = layer.geometry;
    geometry.batch = between(1, 2);
    layer.batched = geometry.batch > 1 || one_in(2);
    geometry.groups = one_of({1, 1, 2, 3});
    geometry.in_channels = geometry.groups * between(1, 3);
    geometry.out_channels = geometry.groups * between(1, 3);
    layer.weight_layout = geometry.groups == geometry.in_channels && one_in(2)
                              ? WeightLayout::hwcm
                              : one_of({WeightLayout::oihw, WeightLayout::hwio});
    if (!layer.transposed && one_in(2)) {
      geometry.pad_mode = one_of({PadMode::reflect, PadMode::replicate, PadMode::circular});
    }
    for (Axis* side : {&geometry.height, &geometry.width}) {
      *side = axis(between(1, 3), between(1, 3), one_of({1, 1, 2}), 2, most);
      // An output_padding of a whole stride or more leaves the last window out.
      if (layer.transposed && side->output > 1 && one_in(4)) --side->output;
    }
    return layer;
  }

  /// Half of them have the square windows of 2 and 3 that networks use.
  Pooling pooling(Pooling::Kind kind, int64_t most = 9) {
    Pooling layer{.kind = kind,
                  .divisor = one_of({Divisor::input_taps, Divisor::padded_taps, Divisor::fixed}),
                  .fixed_divisor = one_of({-1, 3, 7}),
                  .indexing = one_of({Indexing::plane, Indexing::image, Indexing::batch}),
                  .layout = one_of({Layout::nhwc, Layout::nchw})};
    PoolGeometry& geometry = layer.geometry;
    geometry.batch = between(1, 2);
    geometry.channels = one_of({1, 3, 4, 8, 8, 16});
    const bool usual = one_in(2);
    geometry.adaptive = !usual && one_in(3);
    const int64_t kernel = one_of({2, 3, 3, 3});
    const int64_t stride = kernel == 2 ? 2 : between(1, 3);
    for (Axis* side : {&geometry.height, &geometry.width}) {
      *side = usual ? axis(kernel, stride, 1, kernel - 1, most)
                    : axis(between(1, 5), between(1, 3), one_of({1, 1, 2, 3}), 2, most);
      side->output = output_size(*side, /*ceil_mode=*/one_in(2));
      if (geometry.adaptive) side->output = one_in(3) ? 1 : between(1, most);
    }
    return layer;
  }

  /// A view of a copy of `values`: in either memory order, and at times cut from a larger tensor.
  Tensor scattered(const Tensor& values, Layout layout) {
    const Layout order = one_of({Layout::nhwc, Layout::nchw});
    const auto axis = static_cast<int>(between(0, values.rank() - 1));
    const int64_t step = one_in(4) ? 2 : 1;
    Shape larger = values.shape();
    larger[axis] *= step;
    Tensor view = empty_images(larger, layout, order, values.dtype(), values.device())
                      .slice(axis, step - 1, larger[axis], step);
    view.copy_from(values);
    return view;
  }
};

}  // namespace transom::test
