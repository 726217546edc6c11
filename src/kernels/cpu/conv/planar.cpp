// Pixels in the lanes, for layers with too few channels to fill a vector: image filters, small
// groups, depthwise layers in NCHW.
//
// A block is staged as planes, one for each channel and phase of the stride. Each tap is then a
// constant offset, and a whole plane is one long row: the outputs computed for its padding columns
// are thrown away.

#include <numeric>
#include <vector>

#include "kernels/cpu/conv/costs.hpp"
#include "kernels/cpu/conv/staging.hpp"

namespace transom::cpu {
namespace {

// Sums are cut into pieces of this many terms, which keeps their rounding error small.
constexpr int64_t kMostDepth = 2048;

/// The inputs beyond its outputs that a plane needs.
int64_t halo(const Axis& axis) {
  return (axis.extent() - 1) / axis.stride;
}

/// Tap `j` reads the plane of phase `j % phases`.
int64_t phases(const Axis& axis) {
  return std::min(axis.kernel, axis.stride / std::gcd(axis.stride, axis.dilation));
}

class Planar final : public FloatKernel {
 public:
  explicit Planar(const Task& task)
      : FloatKernel(task, {task.correlation.geometry.groups, task.correlation.group_outputs(),
                           unit_width(task.correlation.group_outputs())}),
        image_phases_(phases(geometry().depth)),
        row_phases_(phases(geometry().height)),
        column_phases_(phases(geometry().width)) {}

  std::string name() const override { return "planar"; }

  /// The planes of all phases are as tall as the tallest.
  Range input_rows(Range rows) const override {
    const Axis& height = geometry().height;
    return {height.position(rows.begin, 0), height.position(rows.end + halo(height), 0)};
  }

  double cycles(const BlockSize& size) const override {
    const Planes planes = planes_of(size);
    const auto outputs = static_cast<double>(units().width());
    // Most loads are unaligned. Nearly half of those straddle two cache lines; of 512 bits, all.
    const double load = lanes() > 8 ? 3.5 : 0.9;
    const double step = std::max(1.15 * outputs * cost::multiply_add(lanes()), load);
    const double product =
        (correlation().terms() * step + 2 * outputs) * planes.length / lanes() + cost::kCall;

    const bool planar_tensors = task().memory_order == Layout::nchw;
    const int64_t inputs = staged_channels(size);
    const int64_t results = units().most_channels(size.units);
    const auto move = [&](int64_t channels, bool strided) {
      if (strided && (planar_tensors || channels < 4)) return cost::kScalarMove;
      return planar_tensors ? 1.5 * cost::kCopy
                            : cost::reorder(channels) + (channels > 1 ? cost::kCopy : 0);
    };
    return product * size.units + weight_fetch_cycles(size) +
           cost::kCall * size.images * size.rows +
           move(inputs, geometry().width.stride > 1) * inputs * planes.channel_stride +
           move(results, correlation().columns.step > 1) * results * size.pixels();
  }

  int64_t scratch_bytes(const BlockSize& size) const override {
    Arena counter;
    lay_out(size, counter);
    return counter.used();
  }

  void share_weights(const BlockKernel& packed) override {
    weights_ = static_cast<const Planar&>(packed).weights_;
  }

  void pack(const Correlation& source) override {
    weights_ = std::static_pointer_cast<float>(
        allocate(correlation().terms() * geometry().out_channels * sizeof(float)));
    for (int64_t plane = 0; plane < geometry().depth.kernel; ++plane) pack_plane(source, plane);
  }

  ImageView<float> compute(const Block& block, const Source& input,
                           const ImageView<float>& /*destination*/, Arena& arena) const override {
    const BlockSize size = block.size();
    const Planes planes = planes_of(size);
    const Scratch scratch = lay_out(size, arena);
    const Range groups = units().groups(block.units);
    stage(block, groups, input, planes, scratch.staged);
    list_taps(planes, scratch.tap_offsets);

    const Range channels = units().channels(block.units);
    const int64_t depth = correlation().terms();
    const int64_t group_stride = correlation().group_inputs() * planes.channel_stride;
    for (int64_t unit = block.units.begin; unit < block.units.end; ++unit) {
      const Range own = units().channels({unit, unit + 1});
      for (int64_t first = 0; first < depth; first += kMostDepth) {
        simd().tiles.multiply_planes(
            {.length = planes.length,
             .input = scratch.staged + (units().group_of(unit) - groups.begin) * group_stride,
             .tap_offsets = scratch.tap_offsets + first,
             .taps = std::min(kMostDepth, depth - first),
             .weights = weights_.get() + own.begin * depth + first * own.size(),
             .channels = static_cast<int>(own.size()),
             .bias = bias() + own.begin,
             .output = scratch.result + (own.begin - channels.begin) * planes.length,
             .output_stride = planes.length,
             .accumulate = first > 0});
      }
    }
    return {scratch.result,  size.images,
            size.rows,       size.columns,
            channels.size(), planes.rows * planes.columns,
            planes.columns,  1,
            planes.length};
  }

 private:
  /// The images of a block lie one below another in each plane.
  struct Planes {
    int64_t images;
    int64_t rows, columns;  ///< Of one image.
    int64_t phase_stride, channel_stride;
    int64_t length;  ///< The outputs computed for each channel.
  };
  struct Scratch {
    float* staged;
    float* result;
    int64_t* tap_offsets;
  };

  /// Three channels a tile use every register as well as four do, and leave fewer over.
  static int64_t unit_width(int64_t outputs) { return outputs == 4 || outputs == 8 ? 4 : 3; }

  void pack_plane(const Correlation& source, int64_t plane) const {
    const int64_t first_tap = plane * source.plane_taps();
    // Whole groups at once where each is one unit: a depthwise layer has thousands.
    if (correlation().group_inputs() == 1 && correlation().group_outputs() == 1) {
      ImageView<const float> filters = source.filters(0, {0, geometry().groups}, plane);
      filters.image_stride = source.weights.group_stride;
      simd().passes.copy(
          filters, {weights_.get() + first_tap, filters.images, filters.rows, filters.columns, 1,
                    correlation().taps(), filters.columns, 1, 1});
      return;
    }
    for (int64_t unit = 0; unit < units().count(); ++unit) {
      const ImageView<const float> filters =
          source.filters(units().group_of(unit), units().within_group(unit), plane);
      const int64_t outputs = filters.images;
      simd().passes.copy(
          filters, {weights_.get() + units().channels({unit, unit}).begin * correlation().terms() +
                        first_tap * outputs,
                    outputs, filters.rows, filters.columns, filters.channels, 1,
                    filters.columns * outputs, outputs, correlation().taps() * outputs});
    }
  }

  Planes planes_of(const BlockSize& size) const {
    const int64_t images = size.images + halo(geometry().depth);
    const int64_t rows = size.rows + halo(geometry().height);
    const int64_t columns = size.columns + halo(geometry().width);
    const int64_t plane = images * rows * columns;
    const int64_t length = ((size.images - 1) * rows + size.rows - 1) * columns + size.columns;
    return {images,
            rows,
            columns,
            plane,
            plane * image_phases_ * row_phases_ * column_phases_,
            round_up(length, lanes())};
  }

  int64_t staged_channels(const BlockSize& size) const {
    return units().most_groups(size.units) * correlation().group_inputs();
  }

  Scratch lay_out(const BlockSize& size, Arena& arena) const {
    const Planes planes = planes_of(size);
    // The last vector of the last plane reads on beyond it.
    return {arena.take<float>(staged_channels(size) * planes.channel_stride + lanes()),
            arena.take<float>(units().most_channels(size.units) * planes.length),
            arena.take<int64_t>(correlation().terms())};
  }

  void stage(const Block& block, Range groups, const Source& input, const Planes& planes,
             float* staged) const {
    const int64_t inputs = correlation().group_inputs();
    const Source source = input.channels({groups.begin * inputs, groups.end * inputs});
    const auto positions = [](const Axis& axis, int64_t first_output, int64_t phase) {
      return Positions{axis.position(first_output, 0) + phase * axis.dilation % axis.stride,
                       axis.stride};
    };
    for_each_point(box_of(phase_counts()), [&](const Point& phase) {
      copy_padded(simd(), source, positions(geometry().depth, block.images.begin, phase[0]),
                  positions(geometry().height, block.rows.begin, phase[1]),
                  positions(geometry().width, block.columns.begin, phase[2]), geometry().pad_mode,
                  {staged + index_of(phase, phase_counts()) * planes.phase_stride, planes.images,
                   planes.rows, planes.columns, source.bytes.channels, planes.rows * planes.columns,
                   planes.columns, 1, planes.channel_stride});
    });
  }

  Point phase_counts() const { return {image_phases_, row_phases_, column_phases_}; }

  void list_taps(const Planes& planes, int64_t* offsets) const {
    const auto axes = all_axes(geometry());
    int64_t count = 0;
    for_each_point(box_of({axes[0].kernel, axes[1].kernel, axes[2].kernel}), [&](const Point& tap) {
      Point phase;
      Point shift;
      for (int i = 0; i < kMaxSpatialAxes; ++i) {
        phase[i] = tap[i] % phase_counts()[i];
        shift[i] = tap[i] * axes[i].dilation / axes[i].stride;
      }
      offsets[count++] = index_of(phase, phase_counts()) * planes.phase_stride +
                         index_of(shift, {planes.images, planes.rows, planes.columns});
    });
    for (int64_t i = count, depth = correlation().terms(); i < depth; ++i) {
      offsets[i] = offsets[i - count] + planes.channel_stride;
    }
  }

  int64_t image_phases_;
  int64_t row_phases_;
  int64_t column_phases_;
  std::shared_ptr<float> weights_;
};

}  // namespace

Offer offer_planar(const Task& task) {
  const auto span = [](const Axis& axis) { return (halo(axis) + 2.0) * phases(axis); };
  const ConvGeometry& geometry = task.correlation.geometry;
  const double planes = geometry.depth.kernel == 1 ? 1 : span(geometry.depth);
  if (planes * span(geometry.height) * span(geometry.width) * task.correlation.group_inputs() *
          sizeof(float) >
      kMostScratchBytes / 2.0) {
    return Offer::refuse("one window spans too many inputs");
  }
  return Offer::of<Planar>(task);
}

}  // namespace transom::cpu
