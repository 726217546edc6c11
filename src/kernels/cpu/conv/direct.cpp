// Direct sums over inputs with consecutive channels. Every pixel of a block is an offset and every
// tap another, so the tile kernels read the windows where they lie.

#include <array>
#include <atomic>
#include <optional>

#include "kernels/cpu/conv/costs.hpp"
#include "kernels/cpu/conv/panels.hpp"
#include "kernels/cpu/conv/staging.hpp"
#include "kernels/cpu/conv/zero_skipper.hpp"
#include "runtime/parallel.hpp"

namespace transom::cpu {
namespace {

/// The staging and the offsets, which both kinds of tile share.
class OffsetKernel : public FloatKernel {
 public:
  using FloatKernel::FloatKernel;

  double cycles(const BlockSize& size) const final {
    // Blocks with the same pixels read the same inputs, most of which other cores have written.
    const double shared_inputs =
        size.units < units().per_group()
            ? cost::kFromOtherCore * size.pixels() * correlation().group_inputs()
            : 0;
    return product_cycles(size) + shared_inputs +
           staging_cycles(task(), size, staged_channels(size)) + channels_last_result_cycles(size) +
           kOffsetCycles * size.pixels();
  }

  int64_t scratch_bytes(const BlockSize& size) const final {
    Arena counter;
    lay_out(size, counter);
    return counter.used();
  }

  ImageView<float> compute(const Block& block, const Source& input,
                           const ImageView<float>& destination, Arena& arena) const final {
    return run(block, input, nullptr, nullptr, destination, arena);
  }

 protected:
  struct Scratch {
    float* staged;
    float* result;
    int64_t* input_offsets;
    int64_t* output_offsets;
    int64_t* run_offsets;
    std::optional<ZeroSkipper> skipper;
  };

  ImageView<float> run(const Block& block, const Source& input, const float* residual,
                       const Bounds* bounds, const ImageView<float>& destination,
                       Arena& arena) const {
    Scratch scratch = lay_out(block.size(), arena);
    const int64_t group_inputs = correlation().group_inputs();
    const Range groups = units().groups(block.units);
    const Windows windows =
        stage_windows(task(), block, {groups.begin * group_inputs, groups.end * group_inputs},
                      input, scratch.staged);
    const ImageView<float> result = channels_last_result(destination, scratch.result);
    list_pixels(windows, result, scratch.input_offsets, scratch.output_offsets);
    PixelProduct product = runs_of(windows, scratch.run_offsets);
    product.bounds = bounds;

    const int64_t pixels = block.size().pixels();
    const int64_t stretch = pixels_at_once(block.size());
    const int64_t first_channel = units().channels(block.units).begin;
    for (int64_t first = 0; first < pixels; first += stretch) {
      product.pixels = std::min(stretch, pixels - first);
      product.input_offsets = scratch.input_offsets + first;
      product.output_offsets = scratch.output_offsets + first;
      for (int64_t group = groups.begin; group < groups.end; ++group) {
        const Range own = units().in_group(block.units, group);
        const int64_t channel = units().channels(own).begin;
        product.input = windows.view.data + (group - groups.begin) * group_inputs;
        product.output = result.data + (channel - first_channel);
        if (residual != nullptr) product.addend = residual + (channel - first_channel);
        product.bias = bias() + channel;
        multiply(product, own, /*is_first_use=*/first == 0, scratch);
      }
    }
    return result;
  }

 private:
  static constexpr double kOffsetCycles = 2;

  virtual double product_cycles(const BlockSize& size) const = 0;
  /// For some units of one group. Their weights are in cache, except at the block's first use.
  virtual void multiply(PixelProduct product, Range own, bool is_first_use,
                        Scratch& scratch) const = 0;
  virtual bool may_skip_zeros() const { return false; }
  /// Whether a kernel row may be read as one run, where its pixels are adjacent.
  virtual bool joins_taps() const = 0;

  int64_t staged_channels(const BlockSize& size) const {
    return units().most_groups(size.units) * correlation().group_inputs();
  }

  Scratch lay_out(const BlockSize& size, Arena& arena) const {
    Scratch scratch{
        arena.take<float>(staged_pixels(geometry(), size) * pixel_pitch(staged_channels(size))),
        take_result(size, arena), arena.take<int64_t>(size.pixels()),
        arena.take<int64_t>(size.pixels()), arena.take<int64_t>(correlation().taps())};
    if (may_skip_zeros()) {
      scratch.skipper.emplace(simd(), size.pixels(), correlation().taps(),
                              correlation().group_inputs(), arena);
    }
    return scratch;
  }

  /// Weights that stay in cache are all applied to a few pixels at a time, which writes the output
  /// in order. Larger ones are read once for the whole block.
  int64_t pixels_at_once(const BlockSize& size) const {
    constexpr int64_t kCachedFloats = 32 << 10;
    constexpr int64_t kFewPixels = 48;  // Whole tiles of every height.
    // Shorter sums take more pixels, or the calls would cost as much as they do.
    constexpr int64_t kShortSum = 64;
    const int64_t weights = correlation().terms() * units().most_channels(size.units);
    if (size.units == 1 || weights > kCachedFloats) return size.pixels();
    return kFewPixels * std::max<int64_t>(kShortSum / correlation().terms(), 1);
  }

  /// A first layer has so few channels that a run for each tap would be mostly overhead.
  PixelProduct runs_of(const Windows& windows, int64_t* offsets) const {
    const int64_t inputs = correlation().group_inputs();
    const int64_t tap_step = windows.width.dilation * windows.view.column_stride;
    const int64_t joined = tap_step == inputs && joins_taps() ? windows.width.kernel : 1;
    return {.run_offsets = offsets,
            .runs = list_runs(windows, joined, offsets),
            .run_length = joined * inputs};
  }
};

/// Output channels in the lanes: the general algorithm, which accepts every layer.
class Direct final : public OffsetKernel {
 public:
  explicit Direct(const Task& task)
      : OffsetKernel(task, Panels::units_of(task)),
        panels_(task, units(), task.correlation.terms()) {}

  std::string name() const override { return "direct"; }

  bool compute_fused(const Block& block, const Source& input,
                     const ImageView<const float>& residual, const Bounds& bounds,
                     const ImageView<float>& destination, Arena& scratch) const override {
    const auto strides = [](const auto& view) {
      return std::array{view.image_stride, view.row_stride, view.column_stride,
                        view.channel_stride};
    };
    if (panels_.is_deep() || !has_consecutive_channels(destination) ||
        (residual.data != nullptr && strides(residual) != strides(destination)))
      return false;
    run(block, input, residual.data, &bounds, destination, scratch);
    return true;
  }

 private:
  double product_cycles(const BlockSize& size) const override {
    const int64_t runs =
        correlation().taps() / (geometry().groups == 1 ? geometry().width.kernel : 1);
    double computing = panels_.tile_cycles(size.pixels(), runs, size.units);
    if (task().surroundings.input_is_rectified && may_skip_zeros()) {
      const int64_t panels = std::min(size.units, units().per_group());
      const double term =
          ZeroSkipper::cycles(simd(), ZeroSkipper::usual_density(simd(), size.pixels()),
                              size.pixels(), panels, units().width());
      computing = std::min(computing, term * correlation().terms() * size.units / panels);
    }
    return cost::overlapped(computing, panels_.fetch_cycles(size.units));
  }

  void share_weights(const BlockKernel& packed) override {
    panels_ = static_cast<const Direct&>(packed).panels_;
    is_finite_ = static_cast<const Direct&>(packed).is_finite_;
  }

  void pack(const Correlation& source) override {
    panels_.allocate();
    std::atomic<bool> is_finite = may_skip_zeros();
    parallel_for(units().count(), threads_for(packing_cycles()), [&](int64_t unit, int /*worker*/) {
      panels_.pack_filters(source, unit);
      if (is_finite &&
          !all_finite(simd(), panels_.panel(unit), panels_.width(unit) * source.terms()))
        is_finite = false;
    });
    is_finite_ = is_finite;
  }

  void multiply(PixelProduct product, Range own, bool is_first_use,
                Scratch& scratch) const override {
    const int64_t whole_panels = units().channels(own).size() / units().width();
    if (is_finite_ && whole_panels > 0) {
      product.weights = panels_.panel(own.begin);
      product.channels = static_cast<int>(units().width());
      if (scratch.skipper->try_multiply(product, whole_panels, panels_.piece_depth())) {
        const int64_t done = whole_panels * units().width();
        own.begin += whole_panels;
        product.output += done;
        product.bias += done;
        if (product.addend != nullptr) product.addend += done;
      }
    }
    if (own.size() > 0) panels_.multiply(product, own, is_first_use);
  }

  bool may_skip_zeros() const override {
    return ZeroSkipper::suits(simd(), correlation().taps(), correlation().group_inputs(),
                              units().width());
  }
  bool joins_taps() const override { return !panels_.is_deep(); }

  Panels panels_;
  /// Zero times an infinite weight is NaN, so zeros are skipped only if there is none.
  bool is_finite_ = false;
};

/// Input channels in the lanes, for layers with too few outputs to fill a vector.
class Narrow final : public OffsetKernel {
 public:
  explicit Narrow(const Task& task)
      : OffsetKernel(task, {task.correlation.geometry.groups, task.correlation.group_outputs(),
                            kFewChannels}) {}

  std::string name() const override { return "narrow"; }

 private:
  double product_cycles(const BlockSize& size) const override {
    constexpr double kSumOfLanesCycles = 5;
    const auto outputs = static_cast<double>(units().width());
    const auto vectors =
        static_cast<double>(correlation().taps() * ceil_div(correlation().group_inputs(), lanes()));
    // A tile has few pixels, so it soon waits for weights that outgrow the first-level cache.
    constexpr double kCachedFloats = 4096;
    const double slowdown = outputs * correlation().terms() > kCachedFloats ? 1.5 : 1.15;
    const double step = std::max(slowdown * outputs * cost::multiply_add(lanes()), 1.0);
    const double pixel = vectors * step + correlation().taps() + outputs * kSumOfLanesCycles;
    return (pixel * size.pixels() + cost::kCall) * size.units + weight_fetch_cycles(size);
  }

  void share_weights(const BlockKernel& packed) override {
    weights_ = static_cast<const Narrow&>(packed).weights_;
  }

  void pack(const Correlation& source) override {
    weights_ = std::static_pointer_cast<float>(
        allocate(correlation().terms() * geometry().out_channels * sizeof(float)));
    for (int64_t unit = 0; unit < units().count(); ++unit) {
      for (int64_t plane = 0; plane < geometry().depth.kernel; ++plane) {
        const ImageView<const float> filters =
            source.filters(units().group_of(unit), units().within_group(unit), plane);
        const int64_t tap = filters.images * filters.channels;
        float* packed = weights_.get() + offset_of(unit) + plane * source.plane_taps() * tap;
        simd().passes.copy(filters,
                           {packed, filters.images, filters.rows, filters.columns, filters.channels,
                            filters.channels, filters.columns * tap, tap, 1});
      }
    }
  }

  void multiply(PixelProduct product, Range own, bool /*is_first_use*/,
                Scratch& /*scratch*/) const override {
    for (int64_t unit = own.begin; unit < own.end; ++unit) {
      product.weights = weights_.get() + offset_of(unit);
      product.channels = static_cast<int>(units().within_group(unit).size());
      simd().tiles.multiply_narrow(product);
      product.output += product.channels;
      product.bias += product.channels;
    }
  }

  // Which lane sums a term would depend on whether the block happens to be staged.
  bool joins_taps() const override { return false; }

  int64_t offset_of(int64_t unit) const {
    return units().channels({unit, unit}).begin * correlation().terms();
  }

  std::shared_ptr<float> weights_;
};

}  // namespace

Offer offer_direct(const Task& task) {
  return Offer::of<Direct>(task);
}

Offer offer_narrow(const Task& task) {
  if (task.correlation.group_inputs() < task.simd->tiles.lanes) {
    return Offer::refuse("a group's input channels do not fill a vector");
  }
  if (task.correlation.group_outputs() > 4 * kFewChannels) {
    return Offer::refuse("a group has more than 16 output channels");
  }
  if (task.correlation.terms() > kLongestLaneSum * task.simd->tiles.lanes) {
    return Offer::refuse("its sums would be too long");
  }
  return Offer::of<Narrow>(task);
}

}  // namespace transom::cpu
