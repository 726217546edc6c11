#pragma once

#include <array>
#include <cstdint>

// The numbers that every framework's arguments come down to. Kernels, gradients and explanations
// read these and know no dialect.

namespace transom {

/// A window sliding along one axis. Tap `j` of output `i` reads input `position(i, j)`.
///
/// `output` is binding: under `ceil_mode` the last window may overhang `pad_after`, and inputs
/// beyond the last window are never read.
struct Axis {
  int64_t input = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;
  int64_t output = 1;

  /// The distance from the first tap to the last, both counted.
  constexpr int64_t extent() const { return (kernel - 1) * dilation + 1; }
  constexpr int64_t position(int64_t index, int64_t tap) const {
    return index * stride - pad_before + tap * dilation;
  }
  friend bool operator==(const Axis&, const Axis&) = default;
};

/// A signal has one spatial axis, an image two and a volume three.
constexpr int kMaxSpatialAxes = 3;

/// The spatial axes of a geometry, outermost first.
class Axes {
 public:
  constexpr void push_back(const Axis& axis) { axes_.at(size_++) = axis; }
  constexpr int size() const { return size_; }
  constexpr const Axis& operator[](int axis) const { return axes_[axis]; }
  constexpr Axis& operator[](int axis) { return axes_[axis]; }
  constexpr const Axis* begin() const { return axes_.data(); }
  constexpr const Axis* end() const { return axes_.data() + size_; }
  constexpr Axis* begin() { return axes_.data(); }
  constexpr Axis* end() { return axes_.data() + size_; }

 private:
  std::array<Axis, kMaxSpatialAxes> axes_;
  int size_ = 0;
};

/// The last `spatial_axes` of a geometry's depth, height and width.
template <class Geometry>
constexpr Axes axes_of(const Geometry& geometry) {
  Axes axes;
  if (geometry.spatial_axes > 2) axes.push_back(geometry.depth);
  if (geometry.spatial_axes > 1) axes.push_back(geometry.height);
  axes.push_back(geometry.width);
  return axes;
}

/// The reverse of `axes_of`.
template <class Geometry>
constexpr void set_axes(Geometry& geometry, const Axes& axes) {
  const int count = geometry.spatial_axes = axes.size();
  geometry.depth = count > 2 ? axes[0] : Axis{};
  geometry.height = count > 1 ? axes[count - 2] : Axis{};
  geometry.width = count > 0 ? axes[count - 1] : Axis{};
}

/// What a convolution reads outside its input.
enum class PadMode : uint8_t { zeros, reflect, replicate, circular };

struct ConvGeometry {
  int64_t batch = 1;
  int64_t in_channels = 1;
  int64_t out_channels = 1;
  int64_t groups = 1;
  Axis height;
  Axis width;
  PadMode pad_mode = PadMode::zeros;
  Axis depth;
  /// A signal has only a width, and only a volume has a depth. Axes that it lacks stay `Axis{}`.
  int spatial_axes = 2;

  friend bool operator==(const ConvGeometry&, const ConvGeometry&) = default;
};

struct PoolGeometry {
  int64_t batch = 1;
  int64_t channels = 1;
  Axis height;
  Axis width;
  /// Window `i` is [i * input / output, ceil((i + 1) * input / output)); the axes' other numbers
  /// are unused.
  bool adaptive = false;
  /// Maxima over runs of this many channels or images, which divide evenly. At most one of the
  /// two exceeds 1, and then the spatial window and stride are 1.
  int64_t channel_window = 1;
  int64_t batch_window = 1;
  Axis depth;
  /// As in `ConvGeometry`.
  int spatial_axes = 2;

  friend bool operator==(const PoolGeometry&, const PoolGeometry&) = default;
};

}  // namespace transom
