#include "explain/windows.hpp"

#include <numeric>

#include "geometry/layout.hpp"
#include "geometry/windows.hpp"

namespace transom::explaining {
namespace {

// No picture has such a side, and JSON that lists this many unread cells takes megabytes.
constexpr int64_t kLongestWalk = int64_t{1} << 18;

/// Whether a forward window has a tap on each input. Marks where each run of taps begins
/// and ends, and then sums, so that the kernel's size does not count.
std::vector<bool> inputs_read(const WindowAxis& axis) {
  const Axis& geometry = axis.geometry;
  const int64_t first = -geometry.pad_before;
  const int64_t end = geometry.input + geometry.pad_after;
  std::vector<int32_t> padded(end - first);
  for (int64_t i = 0; i < geometry.output; ++i) {
    const Window window = taps_within(geometry, i, first, end);
    if (window.count == 0) continue;
    ++padded[window.first - first];
    const int64_t after = window.first + window.count * window.step;
    if (after < end) --padded[after - first];
  }
  std::vector<bool> read(geometry.input);
  for (int64_t cell = 0; cell < end - first; ++cell) {
    if (cell >= geometry.dilation) padded[cell] += padded[cell - geometry.dilation];
    const int64_t source = padded_source(cell + first, geometry.input, axis.pad_mode);
    if (source != kZeroPadding && padded[cell] > 0) read[source] = true;
  }
  return read;
}

std::set<int64_t> divisor_shares(const Pooling& pooling, const Axis& axis) {
  // Windows cut in more ways are very wide, and the extremes say enough of them. The products of
  // all the axes' shares then stay below 2^16.
  const size_t most_kinds = pooling.geometry.spatial_axes == 3 ? 40 : 256;
  std::set<int64_t> shares;
  SizeRange all{axis.input + axis.pad_before + axis.pad_after, 0};
  for (int64_t i = 0; i < axis.output; ++i) {
    const int64_t share = counted_taps(pooling, axis, i);
    all = {std::min(all.smallest, share), std::max(all.largest, share)};
    if (shares.size() <= most_kinds) shares.insert(share);
  }
  return shares.size() <= most_kinds ? shares : std::set{all.smallest, all.largest};
}

Cost with_own_biases(const Layer& layer, Count weights) {
  const Count batch = layer.as<Convolution>()->geometry.batch;
  Shape image = layer.output;
  if (layer.as<Convolution>()->batched) image[0] = 1;
  return {weights, layer.parameter("bias") ? Count(image.elements()) : 0, weights * batch};
}

Count shared_uses(const ConvGeometry& geometry) {
  return Count(geometry.depth.output) * geometry.height.output * geometry.width.output;
}

}  // namespace

int64_t WindowAxis::span() const {
  if (backward) return ceil_div(geometry.extent(), geometry.stride);
  if (!adaptive) return geometry.extent();
  // A window holds the whole part of the ratio, and may reach into one more cell at either end.
  const int64_t rest = geometry.input % geometry.output;
  const int64_t ends = rest == 0 ? 0 : geometry.output % rest == 0 ? 1 : 2;
  return geometry.input / geometry.output + ends;
}

int64_t WindowAxis::overhang() const {
  if (backward || adaptive) return 0;
  const int64_t end = geometry.position(geometry.output - 1, geometry.kernel - 1) + 1;
  return std::max<int64_t>(end - geometry.input - geometry.pad_after, 0);
}

int64_t WindowAxis::first_cell() const {
  return backward ? 0 : -geometry.pad_before;
}

int64_t WindowAxis::end_cell() const {
  return backward ? inputs() : inputs() + geometry.pad_after + overhang();
}

int64_t WindowAxis::source(int64_t position) const {
  return padded_source(position, inputs(), pad_mode);
}

std::vector<Tap> WindowAxis::taps(int64_t output) const {
  std::vector<Tap> found;
  if (adaptive) {
    const Window window = pool_window(geometry, adaptive, output);
    for (int64_t i = 0; i < window.count; ++i) found.push_back({window.first + i, i});
    return found;
  }
  for (int64_t tap = 0; tap < geometry.kernel; ++tap) {
    const int64_t start = output - geometry.position(0, tap);
    if (!backward) {
      found.push_back({geometry.position(output, tap), tap});
    } else if (start >= 0 && start % geometry.stride == 0 && start / geometry.stride < inputs()) {
      found.push_back({start / geometry.stride, tap});
    }
  }
  if (backward) std::reverse(found.begin(), found.end());
  return found;
}

std::optional<Layer> layer_at(graph::NodeRef node) {
  const auto* indexed = node.node.as<graph::MaxPoolWithIndices>();
  if (indexed == nullptr) return layer_of(node);
  return Layer{indexed->pooling, indexed->pooling.layout, node.input().shape, node.output().shape};
}

std::optional<WindowAxes> window_axes(const Layer& layer) {
  WindowAxes axes;
  if (const auto* convolution = layer.as<Convolution>()) {
    for (const Axis& axis : axes_of(convolution->geometry))
      axes.push_back({axis, convolution->transposed, false, convolution->geometry.pad_mode});
    return axes;
  }
  const auto* unpooling = layer.as<layers::Unpooling>();
  const Pooling* pooling = unpooling ? &unpooling->pooling : layer.as<Pooling>();
  if (pooling == nullptr) return std::nullopt;
  for (const Axis& axis : axes_of(pooling->geometry))
    axes.push_back({axis, unpooling != nullptr, pooling->geometry.adaptive});
  return axes;
}

std::string axes_text(const WindowAxes& axes, int64_t Axis::*member, bool may_shorten) {
  Shape numbers;
  for (const WindowAxis& axis : axes) numbers.push_back(axis.geometry.*member);
  const bool are_alike = std::count(numbers.begin(), numbers.end(), numbers[0]) == numbers.rank();
  return may_shorten && are_alike ? std::to_string(numbers[0]) : to_string(numbers);
}

bool is_dilated(const WindowAxes& axes) {
  return axes_text(axes, &Axis::dilation, /*may_shorten=*/true) != "1";
}

bool Survey::is_untouched(int64_t position) const {
  const auto range = std::partition_point(untouched.begin(), untouched.end(),
                                          [&](SizeRange r) { return r.largest < position; });
  return range != untouched.end() && range->contains(position);
}

std::optional<Survey> survey(const Layer& layer, const WindowAxis& axis) {
  const Axis& geometry = axis.geometry;
  const int64_t cells = geometry.input + geometry.pad_before + geometry.pad_after;
  if (std::max(cells, geometry.output) > kLongestWalk) return std::nullopt;
  Survey found;
  const auto* pooling = layer.as<Pooling>();
  for (int64_t i = 0; i < geometry.output; ++i) {
    if (!axis.adaptive && pool_window(geometry, false, i).count < geometry.kernel) {
      ++found.partial_windows;
    }
  }
  if (pooling && pooling->kind == Pooling::Kind::average) {
    found.divisors = divisor_shares(*pooling, geometry);
  }
  if (axis.adaptive) return found;
  const std::vector<bool> read = inputs_read(axis);
  for (int64_t i = 0; i < geometry.input; ++i) {
    if (read[i]) continue;
    if (i == 0 || read[i - 1]) found.untouched.push_back({i, i});
    found.untouched.back().largest = i;
  }
  return found;
}

SizeRange overlap(const Axis& axis) {
  // The taps fall on every `common`th output, and visit those in turn.
  const int64_t common = std::gcd(axis.stride, axis.dilation);
  const int64_t period = axis.stride / common;
  return {common > 1 ? 0 : axis.kernel / period, ceil_div(axis.kernel, period)};
}

SizeRange possible_sizes(const Layer& layer, const Axis& axis) {
  if (layer.size_rule == SizeRule::same) return same_transposed_sizes(axis);
  SizeRange sizes = transposed_sizes(axis);
  const int64_t plain = sizes.largest - (axis.stride - 1);
  if (layer.as<layers::Unpooling>()) {
    sizes.smallest = std::max<int64_t>(plain - (axis.stride - 1), 1);
  } else if (layer.as<Convolution>()->weight_layout == WeightLayout::oihw) {
    // PyTorch's output_padding may be anything below the stride or the dilation.
    sizes.largest = plain + std::max(axis.stride, axis.dilation) - 1;
  }
  return sizes;
}

Cost locally_connected_cost(const Layer& layer) {
  return with_own_biases(layer,
                         cost_of(layer).weights * shared_uses(layer.as<Convolution>()->geometry));
}

Cost fully_connected_cost(const Layer& layer) {
  const ConvGeometry& geometry = layer.as<Convolution>()->geometry;
  const Count inputs = Count(geometry.in_channels) * geometry.depth.input * geometry.height.input *
                       geometry.width.input;
  return with_own_biases(layer, inputs * geometry.out_channels * shared_uses(geometry));
}

}  // namespace transom::explaining
