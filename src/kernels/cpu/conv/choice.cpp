#include "kernels/cpu/conv/choice.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <cmath>
#include <limits>
#include <span>
#include <string_view>
#include <utility>

#include "kernels/cpu/conv/costs.hpp"

namespace transom::cpu {
namespace {

struct Algorithm {
  std::string_view name;
  Offer (*offer)(const Task&);
  bool is_exact;
  std::string_view idea;
};

constexpr std::array<Algorithm, 5> kAlgorithms{{
    {"direct", &offer_direct, true, "Output channels fill the vectors"},
    {"depthwise", &offer_depthwise, true, "Each channel has its own filter and its own lane"},
    {"narrow", &offer_narrow, true, "With few output channels, input channels fill the vectors"},
    {"planar", &offer_planar, true, "Neighbouring pixels fill the vectors"},
    {"winograd", &offer_winograd, false, "Neighbouring outputs share multiplications"},
}};

constexpr std::array<Algorithm, 3> kIntegerAlgorithms{{
    {"direct", &offer_integer_direct, true, kAlgorithms[0].idea},
    {"depthwise", &offer_integer_depthwise, true, kAlgorithms[1].idea},
    {"winograd", &offer_integer_winograd, true, kAlgorithms[4].idea},
}};

std::span<const Algorithm> algorithms_for(const Task& task) {
  if (task.codes) return kIntegerAlgorithms;
  return kAlgorithms;
}

struct Estimate {
  std::unique_ptr<BlockKernel> kernel;
  double cycles = std::numeric_limits<double>::infinity();
  const char* refusal = nullptr;
};

bool is_considered(const Algorithm& algorithm, const ConvPlanOptions& options) {
  return options.algorithm.empty() || options.algorithm.starts_with(algorithm.name);
}

/// Adds the kernels of half the vector width where channels leave half a vector or more empty.
Offer offer_in_each_width(const Algorithm& algorithm, const Task& task, bool is_insisted_on) {
  Offer offer = algorithm.offer(task);
  const Correlation& layer = task.correlation;
  const int lanes = task.simd->tiles.lanes;
  const auto wastes = [&](int64_t channels) {
    return channels % lanes != 0 && channels % lanes <= lanes / 2;
  };
  // Looking costs a microsecond, which a tiny layer would not win back. That is no reason to refuse
  // an algorithm that the caller insists on.
  constexpr int64_t kLeastPixels = 32;
  const bool is_worth_looking = (is_insisted_on && offer.kernels.empty()) ||
                                layer.geometry.height.output * layer.geometry.width.output >=
                                    ceil_div(kLeastPixels, layer.geometry.depth.output);
  if (task.simd->half_width != nullptr && !task.codes && is_worth_looking &&
      (wastes(layer.group_outputs()) || layer.group_inputs() < lanes)) {
    Task halved = task;
    halved.simd = task.simd->half_width;
    Offer narrower = algorithm.offer(halved);
    for (auto& kernel : narrower.kernels) offer.kernels.push_back(std::move(kernel));
  }
  return offer;
}

/// A network runs a 1x1 layer as one long row, or row by row in a chain. Which of the two depends
/// on the number of threads, so both must get the same algorithm.
bool is_priced_as_one_row(const Task& task) {
  const Correlation& layer = task.correlation;
  const auto is_pointwise = [](const Axis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad_before == 0 &&
           axis.output == axis.input;
  };
  const bool is_in_network = task.surroundings.weight_bytes > 0;
  return is_in_network && task.memory_order == Layout::nhwc && task.phases == 1 &&
         layer.geometry.depth.kernel == 1 && is_pointwise(layer.geometry.height) &&
         is_pointwise(layer.geometry.width);
}

/// For the whole layer, on one core of a usual kind, so that the choice repeats on all.
double layer_cycles(const BlockKernel& kernel, bool as_one_row) {
  // One image stands for all where it is large: the sizes of a whole batch could overflow.
  constexpr int64_t kEnoughPixels = 1 << 16;
  constexpr double kUsualCacheBytes = 1 << 20;
  BlockSize sample = kernel.whole();
  if (as_one_row) sample.columns *= std::exchange(sample.rows, 1);
  const ConvGeometry& geometry = kernel.correlation().geometry;
  const double pixels =
      static_cast<double>(geometry.batch) * sample.images * sample.rows * sample.columns;
  // Thinner blocks of a volume would mostly stage the planes that they share with their neighbours.
  const int64_t least_images = std::min(sample.images, 3 * geometry.depth.kernel - 2);
  sample.columns = std::min(sample.columns, kEnoughPixels >> 6);
  sample.rows = std::min(sample.rows, kEnoughPixels >> 6);
  sample.images = std::clamp(ceil_div(kEnoughPixels, sample.rows * sample.columns), least_images,
                             sample.images);
  // Each block reads the weights. Large ones do so less often, but spill from the cache.
  const auto bytes = static_cast<double>(kernel.scratch_bytes(sample));
  const auto cycles_in_blocks_of = [&](double most_bytes) {
    const auto blocks = static_cast<int64_t>(std::ceil(std::max(bytes / most_bytes, 1.0)));
    BlockSize block = sample;
    block.images = std::max(ceil_div(sample.images, blocks), least_images);
    const BlockSize granule = kernel.granule();
    const int64_t bands = ceil_div(blocks * least_images, sample.images);
    block.rows = piece_of(sample.rows, granule.rows, bands, 0).size();
    const int64_t pieces = ceil_div(bands, ceil_div(sample.rows, granule.rows));
    block.columns = piece_of(sample.columns, granule.columns, pieces, 0).size();
    const double spilled =
        std::max(bytes * block.pixels() / sample.pixels() - kUsualCacheBytes, 0.0);
    return (kernel.cycles(block) + cost::kSpillPerByte * spilled) * pixels / block.pixels();
  };
  const double in_cache = cycles_in_blocks_of(kUsualCacheBytes);
  return bytes <= kUsualCacheBytes ? in_cache
                                   : std::min(in_cache, cycles_in_blocks_of(kMostScratchBytes));
}

/// An algorithm's best kernel. The options may name one in full, as in "winograd F(2x2,3x3)".
Estimate estimate(const Algorithm& algorithm, const Task& task, const ConvPlanOptions& options) {
  if (options.exact && !algorithm.is_exact) return {.refusal = "exact sums were asked for"};
  Offer offer = offer_in_each_width(algorithm, task, !options.algorithm.empty());
  if (!algorithm.is_exact && options.algorithm.empty() && !offer.kernels.empty() &&
      task.hand_made) {
    return {.refusal = "a filter of whole numbers or binary fractions needs exact sums"};
  }
  Estimate best{.refusal = offer.kernels.empty() ? offer.refusal : "it has no such variant"};
  const bool names_variant = options.algorithm.size() > algorithm.name.size();
  for (std::unique_ptr<BlockKernel>& kernel : offer.kernels) {
    if (names_variant && kernel->name() != options.algorithm) continue;
    const double cycles = layer_cycles(*kernel, is_priced_as_one_row(task)) +
                          (options.one_shot ? kernel->packing_cycles() : 0);
    if (cycles < best.cycles) best = {std::move(kernel), cycles};
  }
  return best;
}

}  // namespace

std::unique_ptr<BlockKernel> choose_kernel(const Task& task, const ConvPlanOptions& options) {
  Estimate best;
  for (const Algorithm& algorithm : algorithms_for(task)) {
    if (!is_considered(algorithm, options)) continue;
    Estimate candidate = estimate(algorithm, task, options);
    if (candidate.cycles < best.cycles) best = std::move(candidate);
  }
  return std::move(best.kernel);
}

std::string explain_choice(const Task& task, const ConvPlanOptions& options) {
  std::string_view idea;
  double least = std::numeric_limits<double>::infinity();
  std::vector<std::string> estimates;
  std::string refusals;
  for (const Algorithm& algorithm : algorithms_for(task)) {
    if (!is_considered(algorithm, options)) continue;
    const Estimate candidate = estimate(algorithm, task, options);
    if (candidate.kernel == nullptr) {
      refusals += fmt::format(" Not {}: {}.", algorithm.name, candidate.refusal);
      continue;
    }
    estimates.push_back(fmt::format("{} {:.0f}", algorithm.name, candidate.cycles));
    if (candidate.cycles < least)
      std::tie(least, idea) = std::tie(candidate.cycles, algorithm.idea);
  }
  if (!estimates.empty()) {
    return fmt::format("{}. Estimated cycles: {}.{}", idea, fmt::join(estimates, ", "), refusals);
  }
  if (!refusals.empty()) return refusals.substr(1);
  return "The algorithms are reference, direct, depthwise, narrow, planar and winograd.";
}

}  // namespace transom::cpu
