// Direct sums of codes. As for floats, every pixel of a block is an offset and every tap another.

#include "kernels/cpu/conv/costs.hpp"
#include "kernels/cpu/integer/integer_kernel.hpp"
#include "kernels/cpu/integer/word_panels.hpp"
#include "runtime/parallel.hpp"

namespace transom::cpu {
namespace {

/// `Term` is what the tiles read: int16, or codes as they are.
template <class Term>
class IntegerDirect final : public IntegerKernel {
  static constexpr bool kBytes = std::is_same_v<Term, uint8_t>;
  static constexpr int64_t kWordTerms = sizeof(int32_t) / sizeof(Term);
  using Weight = std::conditional_t<kBytes, int8_t, int16_t>;

 public:
  explicit IntegerDirect(const Task& task)
      : IntegerKernel(task, WordPanels::units_of(task)),
        inputs_(correlation().group_inputs()),
        joined_(joins_taps() ? geometry().width.kernel : 1),
        runs_(correlation().taps() / joined_),
        run_words_(ceil_div(joined_ * inputs_, kWordTerms)),
        panels_(task, units(), runs_ * run_words_) {}

  std::string name() const override { return kBytes ? "direct int8" : "direct int16"; }
  std::string packing_key() const override {
    return BlockKernel::packing_key() + (joined_ > 1 ? " joined" : "");
  }

  double cycles(const BlockSize& size) const override {
    const int64_t channels = staged_channels(size);
    const double shared_inputs =
        size.units < units().per_group() ? cost::kFromOtherCore / 4 * size.pixels() * inputs_ : 0;
    return panels_.cycles(size.pixels(), runs_, size.units, kBytes || simd().integers.fuses_pairs) +
           shared_inputs + cost::kCopy / kWordTerms * staged_pixels(geometry(), size) * channels +
           cost::kRow * size.images * size.rows +
           size.pixels() * (2 + kFinishCycles * units().most_channels(size.units) / lanes());
  }

  int64_t scratch_bytes(const BlockSize& size) const override {
    Arena counter;
    lay_out(size, counter);
    // A block's results pass through the cache too.
    return counter.used() + size.pixels() * units().most_channels(size.units);
  }

  void pack(const Correlation& source) override {
    panels_.allocate();
    filter_sums_.assign(geometry().out_channels, 0);
    parallel_for(units().count(), threads_for(packing_cycles()),
                 [&](int64_t unit, int /*worker*/) { pack_unit(source, unit); });
  }

  void share_weights(const BlockKernel& packed) override {
    panels_ = static_cast<const IntegerDirect&>(packed).panels_;
    filter_sums_ = static_cast<const IntegerDirect&>(packed).filter_sums_;
  }

  /// Codes keep their zero point, whose products the bias takes away.
  void set_requantisation(const Requantisation& requantisation) override {
    const uint32_t offset = kBytes ? zero_point() - simd().integers.byte_offset : 0;
    bias_.assign(requantisation.bias, requantisation.bias + filter_sums_.size() + lanes());
    for (size_t i = 0; i < filter_sums_.size(); ++i)
      bias_[i] = static_cast<int32_t>(bias_[i] - offset * filter_sums_[i]);
    Requantisation own = requantisation;
    own.bias = bias_.data();
    IntegerKernel::set_requantisation(own);
  }

  void compute(const Block& block, const ImageView<const uint8_t>& input,
               const ImageView<std::byte>& results, Arena& arena) const override {
    const Scratch scratch = lay_out(block.size(), arena);
    const Range groups = units().groups(block.units);
    const WindowsOf<Term> windows =
        stage(block, {groups.begin * inputs_, groups.end * inputs_}, input, scratch.staged);
    const WindowsOf<std::byte> bytes{view_as<const std::byte>(windows.view), windows.depth,
                                     windows.height, windows.width};
    list_pixels(bytes, results, scratch.input_offsets, scratch.output_offsets);
    IntegerProduct product{.run_offsets = scratch.run_offsets,
                           .runs = list_runs(bytes, joined_, scratch.run_offsets),
                           .run_words = run_words_};

    const int64_t pixels = block.size().pixels();
    const int64_t stretch = pixels_at_once(block.size());
    const int64_t first_channel = units().channels(block.units).begin;
    const auto multiply = kBytes ? simd().integers.multiply_bytes : simd().integers.multiply_pairs;
    for (int64_t first = 0; first < pixels; first += stretch) {
      product.pixels = std::min(stretch, pixels - first);
      product.input_offsets = scratch.input_offsets + first;
      product.output_offsets = scratch.output_offsets + first;
      for (int64_t group = groups.begin; group < groups.end; ++group) {
        const Range own = units().in_group(block.units, group);
        const int64_t channel = units().channels(own).begin;
        product.input = bytes.view.data + (group - groups.begin) * inputs_ * sizeof(Term);
        product.output = results.at(0, 0, 0, channel - first_channel);
        product.requantisation = requantisation().from(channel);
        panels_.multiply(multiply, product, own, 0, /*fetches_ahead=*/first == 0);
      }
    }
  }

 private:
  struct Scratch {
    Term* staged;
    int64_t* input_offsets;
    int64_t* output_offsets;
    int64_t* run_offsets;
  };

  /// A run ends with a whole word, whose spare terms meet weights of zero. A first layer has so few
  /// channels that it takes a row of its filter as one run.
  bool joins_taps() const {
    const Axis& width = geometry().width;
    return inputs_ % kWordTerms != 0 && geometry().groups == 1 && width.dilation == 1 &&
           width.stride <= width.kernel;
  }

  int64_t staged_channels(const BlockSize& size) const {
    return units().most_groups(size.units) * inputs_;
  }

  /// As for floats, weights that stay in cache are all applied to a few pixels at a time.
  int64_t pixels_at_once(const BlockSize& size) const {
    constexpr int64_t kCachedWords = 32 << 10;
    constexpr int64_t kFewPixels = 48;
    const int64_t words = runs_ * run_words_ * units().most_channels(size.units);
    return size.units > 1 && words <= kCachedWords ? kFewPixels : size.pixels();
  }

  Scratch lay_out(const BlockSize& size, Arena& arena) const {
    // Blocks of fewer groups may have the wider pitch.
    const int64_t pitch =
        staged_channels(size) + (inputs_ * sizeof(Term) < 512 && geometry().groups == 1
                                     ? 0
                                     : kCacheLineBytes / sizeof(Term));
    return {arena.take<Term>(staged_pixels(geometry(), size) * pitch + kWordTerms),
            arena.take<int64_t>(size.pixels()), arena.take<int64_t>(size.pixels()),
            arena.take<int64_t>(runs_)};
  }

  WindowsOf<Term> stage(const Block& block, Range channels, const ImageView<const uint8_t>& input,
                        Term* scratch) const {
    if constexpr (kBytes) {
      // A spare term could lie beyond the tensor.
      if (inputs_ % kWordTerms == 0) {
        if (const auto windows = windows_in_place(geometry(), block, channels, input))
          return *windows;
      }
    }
    return copy_windows(geometry(), block, Source(input).channels(channels), scratch,
                        code_pitch<Term>(channels.size()), stage_codes<Term>());
  }

  void pack_unit(const Correlation& source, int64_t unit) {
    panels_.clear(unit);
    const int64_t row = panels_.width(unit) * kWordTerms;
    const int64_t first_channel = units().channels({unit, unit}).begin;
    for (int64_t plane = 0, tap = 0; plane < geometry().depth.kernel; ++plane) {
      const auto filters =
          source.filters<int16_t>(units().group_of(unit), units().within_group(unit), plane);
      for (int64_t i = 0; i < source.plane_taps(); ++i, ++tap) {
        Weight* run = panels_.terms<Weight>(unit) + tap / joined_ * run_words_ * row;
        const int64_t first_term = tap % joined_ * inputs_;
        for (int64_t output = 0; output < filters.images; ++output) {
          const int16_t* weights = filters.at(output, i / filters.columns, i % filters.columns);
          uint32_t sum = 0;
          for (uint64_t term = first_term, end = term + inputs_; term < end;
               ++term, weights += filters.channel_stride) {
            run[term / kWordTerms * row + output * kWordTerms + term % kWordTerms] =
                static_cast<Weight>(*weights);
            sum += *weights;
          }
          filter_sums_[first_channel + output] += sum;
        }
      }
    }
  }

  int64_t inputs_;
  int64_t joined_;
  int64_t runs_;
  int64_t run_words_;
  WordPanels panels_;
  std::vector<uint32_t> filter_sums_;
  std::vector<int32_t> bias_;
};

class IntegerBiasOnly final : public IntegerKernel {
 public:
  explicit IntegerBiasOnly(const Task& task)
      : IntegerKernel(task, {1, task.correlation.geometry.out_channels, kUnitChannels}) {}

  std::string name() const override { return "bias only"; }
  double cycles(const BlockSize& size) const override {
    return kFinishCycles * size.pixels() * size.units;
  }
  int64_t scratch_bytes(const BlockSize& /*size*/) const override { return 0; }
  void pack(const Correlation& /*source*/) override {
    zeros_.resize(geometry().out_channels + lanes());
  }
  void share_weights(const BlockKernel& /*packed*/) override { pack(correlation()); }

  void compute(const Block& block, const ImageView<const uint8_t>& /*input*/,
               const ImageView<std::byte>& results, Arena& /*scratch*/) const override {
    for_each_point(box_of({results.images, results.rows, 1}), [&](const Point& at) {
      simd().integers.finish_sums({zeros_.data(), 0, results.columns, results.channels,
                                   results.at(at[0], at[1], 0), results.column_stride},
                                  requantisation().from(units().channels(block.units).begin));
    });
  }

 private:
  static constexpr int64_t kUnitChannels = 64;  // A cache line.

  std::vector<int32_t> zeros_;
};

}  // namespace

Offer offer_integer_direct(const Task& task) {
  Offer offer = Offer::of<IntegerDirect<int16_t>>(task);
  if (task.simd->integers.multiply_bytes != nullptr && task.codes->least_weight >= INT8_MIN &&
      task.codes->most_weight <= INT8_MAX) {
    offer.kernels.push_back(std::make_unique<IntegerDirect<uint8_t>>(task));
  }
  return offer;
}

std::unique_ptr<BlockKernel> make_integer_bias_only(const Task& task) {
  return std::make_unique<IntegerBiasOnly>(task);
}

}  // namespace transom::cpu
