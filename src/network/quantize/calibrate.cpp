#include <algorithm>
#include <cmath>

#include "io/messages.hpp"
#include "kernels/layer_kernels.hpp"
#include "network/quantize/steps.hpp"

namespace transom::onnx {
namespace {

// A sample is odd, and is left out of a range, if it reaches twice as far as most samples do. So it
// costs one bit at most, while the usual ones are not clipped at all.
constexpr double kUsualShare = 0.9;
constexpr float kOddFactor = 2;

/// One for each sample. Neither is negative, since a range must hold zero.
struct Extremes {
  std::vector<float> below;
  std::vector<float> above;
};

float covering(std::vector<float> extremes) {
  std::ranges::sort(extremes);
  const float usual = extremes[std::lround(kUsualShare * (extremes.size() - 1.0))];
  // What is zero for most samples, as a rare feature is, has no usual reach.
  return usual == 0 ? extremes.back() : std::ranges::upper_bound(extremes, kOddFactor * usual)[-1];
}

float scale_of(const Extremes& extremes) {
  return covering(extremes.below) / 255 + covering(extremes.above) / 255;
}

Quantisation quantisation_of(const Extremes& extremes) {
  const float scale = scale_of(extremes);
  if (!std::isnormal(scale)) return {};
  return {scale, static_cast<int32_t>(std::lround(covering(extremes.below) / scale))};
}

float extreme_of(Reduction reduction, const Tensor& values, Workspace& workspace) {
  float result = 0;
  if (values.elements() > 0)
    cpu::layer_kernels().reduce(reduction, values.reshape({-1}), Tensor::borrow(&result, {1}),
                                workspace);
  return result;
}

}  // namespace

Scales calibrate(const Network& network, const ScaleSources& values, const Samples& samples) {
  const std::string& input = network.inputs()[0].name;
  std::vector<std::string> names;
  for (const auto& [name, source] : values) {
    if (name == source && name != input) names.push_back(name);
  }
  const std::optional<Network> inside =
      names.empty() ? std::nullopt : std::optional(network.stopped_at(names));
  names.push_back(input);

  std::map<std::string, Extremes> extremes;
  Workspace workspace;
  for (int64_t index = 0; index < samples.count; ++index) {
    const Tensor sample = samples.get(index);
    std::vector<Tensor> results = inside ? inside->run({&sample, 1}) : std::vector<Tensor>();
    results.push_back(sample.to(DType::float32).contiguous());
    for (size_t i = 0; i < names.size(); ++i) {
      const float least = extreme_of(Reduction::min, results[i], workspace);
      const float most = extreme_of(Reduction::max, results[i], workspace);
      if (!std::isfinite(least) || !std::isfinite(most))
        fail("'{}' is infinite or NaN for sample {}, so it has no range", excerpt(names[i]), index);
      extremes[names[i]].below.push_back(std::max(-least, 0.0F));
      extremes[names[i]].above.push_back(std::max(most, 0.0F));
    }
  }
  if (!std::isnormal(scale_of(extremes.at(input))))
    fail(
        "the samples are all zeros, or next to it: give inputs like those that the model will see");
  Scales scales;
  for (const auto& [name, source] : values) scales[name] = quantisation_of(extremes.at(source));
  return scales;
}

}  // namespace transom::onnx
