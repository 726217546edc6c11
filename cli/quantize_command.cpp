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

/// Twice as many batches as calibration takes, so that the rest can check the result.
InputBatches open_samples(const InputArgument& data, const InputRules& rules, int64_t batch_size,
                          int64_t wanted) {
  InputOptions options = data.options;
  const std::string split = options.split.empty() ? "train" : options.split;
  const std::string path = data.located(split);
  if (Dataset::recognises(path)) {
    options.split = split;
    options.shuffle = true;
    options.skip_bad_files = true;
  } else if (shape_argument(path)) {
    fail("quantize learns from real samples, for which the shape {} cannot stand", path);
  }
  options.batch_size = batch_size;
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

/// A model may declare the size of its batch.
int64_t batch_size_of(const Network& network) {
  const std::optional<Shape>& shape = network.inputs()[0].shape;
  return shape && shape->rank() > 1 ? std::max<int64_t>((*shape)[0], 1) : 1;
}

/// The rows whose largest score is at the same place in both.
int64_t count_same_classes(std::span<const double> a, std::span<const double> b, size_t classes) {
  const auto class_at = [&](std::span<const double> scores, size_t start) {
    return std::ranges::max_element(scores.subspan(start, classes)) - scores.begin();
  };
  int64_t count = 0;
  for (size_t start = 0; start < a.size(); start += classes)
    count += class_at(a, start) == class_at(b, start);
  return count;
}

/// On the batches from `first` up to `end`: the error of the worst output, and the first's classes.
std::string agreement(const Network& floats, const Network& integers, InputBatches& batches,
                      int64_t first, int64_t end) {
  const std::vector<Port>& ports = floats.outputs();
  const int64_t batch_size = batch_size_of(floats);
  std::vector<double> errors(ports.size());
  std::vector<double> signals(ports.size());
  int64_t same_class = 0;
  int64_t classified = 0;
  for (int64_t index = first; index < end; ++index) {
    const Tensor batch = batches.get(index);
    if (!std::ranges::all_of(batch.to_vector(), [](float x) { return std::isfinite(x); }))
      fail("the data is infinite or NaN in {} {}", batch_size > 1 ? "batch" : "sample", index);
    const std::vector<Tensor> wanted = floats.run({&batch, 1});
    const std::vector<Tensor> found = integers.run({&batch, 1});
    for (size_t output = 0; output < ports.size(); ++output) {
      const Shape& shape = wanted[output].shape();
      if (shape != found[output].shape())
        return fmt::format("unknown, as '{}' differs in its shape", ports[output].name);
      const std::vector<double> exact = wanted[output].to_vector<double>();
      const std::vector<double> rounded = found[output].to_vector<double>();
      for (size_t i = 0; i < exact.size(); ++i) {
        // Masked scores are infinite in both.
        if (std::isinf(exact[i]) && exact[i] == rounded[i]) continue;
        errors[output] += std::pow(rounded[i] - exact[i], 2);
        signals[output] += std::pow(exact[i], 2);
      }
      if (!std::isfinite(errors[output]))
        return fmt::format("unknown, as '{}' is infinite or NaN", ports[output].name);
      if (output == 0 && shape.rank() == 2 && shape[1] > 1) {
        same_class += count_same_classes(exact, rounded, shape[1]);
        classified += shape[0];
      }
    }
  }
  // An output that should be all zeros is wholly wrong if it is not.
  for (size_t i = 0; i < ports.size(); ++i)
    errors[i] =
        errors[i] > 0 ? std::sqrt(errors[i] / (signals[i] > 0 ? signals[i] : errors[i])) : 0;
  const auto worst = std::ranges::max_element(errors);
  return fmt::format(
      "outputs differ by {}{:.1f}%{} on {}{}", ports.size() > 1 ? "up to " : "", 100 * *worst,
      ports.size() > 1 ? fmt::format(" ('{}')", ports[worst - errors.begin()].name) : "",
      first > 0 ? counted((end - first) * batch_size, "other sample") : "the same samples",
      classified > 0 ? fmt::format(", and {} of {} get the same class", same_class, classified)
                     : "");
}

}  // namespace

void quantize_command(const CommandOptions& options, const std::string& file, int64_t samples) {
  const Network network = load_trained(options.subject);
  const int64_t batch_size = batch_size_of(network);
  const int64_t wanted = (samples - 1) / batch_size + 1;
  InputBatches batches = open_samples(options.input, input_rules(network), batch_size, wanted);
  const int64_t in_last = batches.get(batches.count() - 1).shape()[0];
  const int64_t full = batches.count() - (in_last < batch_size ? 1 : 0);
  if (in_last == 0) fail("{} holds no samples", options.input.text);
  if (full == 0) {
    fail("the model takes batches of {}, but {} holds only {}", batch_size, options.input.text,
         counted(in_last, "sample"));
  }
  PendingFile written(claim_output(file, {".onnx", ""}));
  const int64_t used = std::min(wanted, full);
  const QuantizedModel model =
      quantize(network, {used, [&](int64_t index) { return batches.get(index); }});
  print_notes(model.notes);
  const Network integers = load_bytes(model.onnx);
  const std::string agreed = agreement(network, integers, batches, used < full ? used : 0, full);
  written.open().write(model.onnx);
  written.open().commit();
  print_message("wrote {}, calibrated on {}\n", file, counted(used * batch_size, "sample"));

  print_result("size       {:.3g} MB, from {:.3g} MB\n",
               1e-6 * static_cast<double>(model.onnx.size()),
               1e-6 * static_cast<double>(model.float_bytes));
  const Tensor batch = batches.get(0);
  print_result("speed      {:.3f} ms a {}, from {:.3f} ms\n", best_milliseconds(integers, batch),
               batch_size > 1 ? "batch" : "sample", best_milliseconds(network, batch));
  print_result("agreement  {}\n\nthe layers that lose most, each quantised alone\n", agreed);
  for (const LayerError& layer :
       std::span(model.layers).first(std::min(model.layers.size(), kListedLayers)))
    print_result("{:6.1f}%  {}\n", 100 * layer.error, layer.name);
}

}  // namespace transom::cli
