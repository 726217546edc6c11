#include <algorithm>
#include <chrono>
#include <cmath>

#include "commands.hpp"
#include "output.hpp"
#include "output_file.hpp"
#include "transom/quantize.hpp"

namespace transom::cli {
namespace {

constexpr size_t kListedLayers = 5;

/// Twice as many as calibration takes, so that the rest can check the result.
InputBatches open_pictures(const InputArgument& data, const InputRules& rules, int64_t wanted) {
  InputOptions options = data.options;
  const std::string split = options.split.empty() ? "train" : options.split;
  const std::string path = data.located(split);
  if (Dataset::recognises(path)) {
    options.split = split;
    options.shuffle = true;
    options.skip_bad_files = true;
  } else if (shape_argument(path)) {
    fail("quantize learns from real pictures, for which the shape {} cannot stand", path);
  }
  options.batch_size = 1;
  options.batches = 2 * wanted;
  return {path, rules, options};
}

double best_milliseconds(const Network& network, const Tensor& input) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kTime(200);
  const NetworkPlan plan = network.plan_for({&input, 1});
  const std::vector<Tensor> outputs = plan.empty_outputs();
  NetworkPlan::Memory memory;
  plan.run({&input, 1}, outputs, memory);
  std::chrono::duration<double, std::milli> best = Clock::duration::max();
  const Clock::time_point end = Clock::now() + kTime;
  for (Clock::time_point start = Clock::now(); start < end; start = Clock::now()) {
    plan.run({&input, 1}, outputs, memory);
    best = std::min<decltype(best)>(best, Clock::now() - start);
  }
  return best.count();
}

/// Of the first outputs, for the pictures from `first` on.
std::string agreement(const Network& floats, const Network& integers, InputBatches& pictures,
                      int64_t first) {
  double error = 0;
  double signal = 0;
  int64_t same_class = 0;
  bool classifies = false;
  for (int64_t index = first; index < pictures.count(); ++index) {
    const Tensor picture = pictures.get(index);
    const Tensor result = floats.run({&picture, 1})[0];
    const std::vector<float> exact = result.to_vector();
    const std::vector<float> rounded = integers.run({&picture, 1})[0].to_vector();
    for (size_t i = 0; i < exact.size(); ++i) {
      error += std::pow(rounded[i] - exact[i], 2);
      signal += std::pow(exact[i], 2);
    }
    classifies = result.rank() == 2 && exact.size() > 1;
    same_class += std::ranges::max_element(exact) - exact.begin() ==
                  std::ranges::max_element(rounded) - rounded.begin();
  }
  const int64_t count = pictures.count() - first;
  return fmt::format(
      "outputs differ by {:.1f}% on {}{}", signal > 0 ? 100 * std::sqrt(error / signal) : 0,
      first > 0 ? counted(count, "other picture") : "the same pictures",
      classifies ? fmt::format(", and {} of {} get the same class", same_class, count) : "");
}

}  // namespace

void quantize_command(const CommandOptions& options, const std::string& file, int64_t samples) {
  const Network network = load_trained(options.subject);
  InputBatches pictures = open_pictures(options.input, input_rules(network), samples);
  PendingFile written(claim_output(file, {".onnx", ""}));
  samples = std::min(samples, pictures.count());
  const QuantizedModel model =
      quantize(network, {samples, [&](int64_t index) { return pictures.get(index); }});
  print_notes(model.notes);
  const Network integers = load_bytes(model.onnx);
  written.open().write(model.onnx);
  written.open().commit();
  print_message("wrote {}, calibrated on {}\n", file, counted(samples, "picture"));

  print_result("size       {:.3g} MB, from {:.3g} MB\n",
               1e-6 * static_cast<double>(model.onnx.size()),
               1e-6 * static_cast<double>(model.float_bytes));
  const Tensor picture = pictures.get(0);
  print_result("speed      {:.3f} ms a picture, from {:.3f} ms\n",
               best_milliseconds(integers, picture), best_milliseconds(network, picture));
  print_result("agreement  {}\n\nthe layers that lose most, each quantised alone\n",
               agreement(network, integers, pictures, samples < pictures.count() ? samples : 0));
  for (const LayerError& layer :
       std::span(model.layers).first(std::min(model.layers.size(), kListedLayers)))
    print_result("{:6.1f}%  {}\n", 100 * layer.error, layer.name);
}

}  // namespace transom::cli
