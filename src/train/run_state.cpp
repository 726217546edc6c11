#include "train/run_state.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "io/bytes.hpp"
#include "io/messages.hpp"
#include "io/strings.hpp"
#include "runtime/random.hpp"
#include "train/limits.hpp"
#include "train/run_data.hpp"

namespace transom::training {
namespace {

constexpr const char* kVersionKey = "transom.state_version";
constexpr const char* kVersion = "1";
constexpr const char* kClassOrderKey = "classes matched";
constexpr const char* kByName = "by name";
constexpr const char* kShareKey = "validation share";
constexpr const char* kRateKey = "learning rate";
constexpr const char* kBodyRateKey = "body learning rate";
constexpr const char* kHeadKey = "last layer";
constexpr const char* kFrozenKey = "frozen weights";
constexpr const char* kCropKey = "crop";
constexpr const char* kTargetsKey = "targets";
constexpr const char* kOverlapsKey = "progress/overlaps";
constexpr const char* kPsnrKey = "progress/psnr";
constexpr const char* kCountsKey = "progress/counts";
constexpr const char* kLossesKey = "progress/losses";

uint64_t fingerprint(std::string_view bytes, uint64_t hash = 0) {
  for (const char byte : bytes) hash = random_bits(hash, static_cast<unsigned char>(byte));
  return hash;
}

/// All labels, but only a sample of the pictures, which may have to be decoded.
std::string describe(const Dataset& data) {
  constexpr int64_t kSampledImages = 64;
  uint64_t hash = 0;
  for (int64_t i = 0; i < data.size(); ++i) hash = random_bits(hash, data.label(i));
  for (int64_t i = 0; i < data.size(); i += 1 + data.size() / kSampledImages) {
    try {
      const Pair pair = data.targets() == Targets::none ? Pair{data.image(i)} : data.pair(i);
      hash = fingerprint(bytes_of(pair.image.contiguous()), hash);
      if (pair.target.defined()) hash = fingerprint(bytes_of(pair.target.contiguous()), hash);
    } catch (const Error&) {
      // The run goes on without this file.
    }
  }
  return fmt::format("{} images of {}x{}x{} ({:08x})", data.size(), data.image_size().height,
                     data.image_size().width, data.channels(), hash >> 32);
}

std::string describe(const RateSchedule& schedule, int64_t epochs) {
  if (schedule.kind == RateSchedule::Kind::constant) return "constant";
  if (schedule.kind == RateSchedule::Kind::restarts) return "restarts";
  if (schedule.kind == RateSchedule::Kind::cosine)
    return fmt::format("cosine over {} epochs", epochs);
  return fmt::format("times {} every {} epochs", schedule.gamma, schedule.period);
}

std::string describe_frozen(const Model& model) {
  uint64_t hash = 0;
  int64_t count = 0;
  for (const Variable& variable : model.variables()) {
    if (!variable.frozen) continue;
    hash = fingerprint(variable.name, hash);
    ++count;
  }
  return count == 0 ? "none"
                    : fmt::format("in {} ({:08x})", count_in_words(count, "tensor"), hash >> 32);
}

void add_under(std::string_view prefix, const NamedTensors& part, NamedTensors& state) {
  for (const auto& [name, tensor] : part.tensors)
    state.tensors[std::string(prefix) + name] = tensor;
}

NamedTensors part_under(std::string_view prefix, const NamedTensors& state) {
  NamedTensors part;
  for (const auto& [name, tensor] : state.tensors) {
    if (name.starts_with(prefix)) part.tensors[name.substr(prefix.size())] = tensor;
  }
  return part;
}

template <class T>
std::vector<T> numbers_at(const NamedTensors& state, const char* key, int64_t count) {
  const auto found = state.tensors.find(key);
  if (found == state.tensors.end() || found->second.elements() != count) fail("{} is damaged", key);
  return found->second.to_vector<T>();
}

/// A state is held to the settings that it records.
void check_settings(Settings saved, const Settings& settings) {
  if (!saved.contains(kVersionKey) || saved.at(kVersionKey) != kVersion) {
    fail("this is no state of format version {}", kVersion);
  }
  if (!records_fine_tuning(saved)) {
    saved.insert({{kFrozenKey, "none"}, {kCropKey, "none"}, {kBodyRateKey, saved[kRateKey]}});
  }
  std::vector<std::string> differences;
  for (const auto& [name, value] : settings) {
    if (!saved.contains(name) || saved.at(name) == value) continue;
    // It follows the other rate unless it is set apart, and is then not worth naming twice.
    if (name == kBodyRateKey && saved.at(name) == saved[kRateKey] && value == settings.at(kRateKey))
      continue;
    if (name == kFrozenKey) {
      differences.emplace_back(saved.at(name) == "none" ? "no frozen weights"
                               : value == "none"        ? "frozen weights"
                                                        : "other frozen weights");
      continue;
    }
    differences.push_back(
        name == "network"
            ? "other layers"
            : fmt::format("{} {:.120}, not {}", name, strings::printable(saved.at(name)), value));
  }
  if (differences.empty()) return;
  fail("the run began with {}. Resume it with the same", fmt::join(differences, "; "));
}

Progress progress_in(const NamedTensors& state, int64_t batches_per_epoch) {
  const std::vector<int64_t> counts = numbers_at<int64_t>(state, kCountsKey, 5);
  const std::vector<double> losses = numbers_at<double>(state, kLossesKey, 2);
  Progress progress{counts[0], counts[1], {losses[0], counts[2], counts[3]}, counts[4], losses[1]};
  const auto [least, most] = std::minmax_element(counts.begin(), counts.end());
  if (*least < 0 || *most > kMaxSteps || progress.batches > batches_per_epoch ||
      progress.best_epoch > progress.epochs) {
    fail("{} is damaged", kCountsKey);
  }
  if (const auto found = state.tensors.find(kOverlapsKey); found != state.tensors.end()) {
    progress.tally.overlaps = found->second.to_vector<int64_t>();
    for (const int64_t count : progress.tally.overlaps) {
      if (count < 0 || count > kMaxSteps) fail("{} is damaged", kOverlapsKey);
    }
  }
  if (state.tensors.contains(kPsnrKey))
    progress.tally.psnr = numbers_at<double>(state, kPsnrKey, 1)[0];
  return progress;
}

/// These become the next checkpoint, so they must be a whole one.
NamedTensors best_in(const NamedTensors& state, const Model& model) {
  NamedTensors best;
  for (const auto& [name, own] : model.state_dict().tensors) {
    const auto found = state.tensors.find("best/" + name);
    if (found == state.tensors.end() || found->second.shape() != own.shape() ||
        found->second.dtype() != own.dtype()) {
      fail("best/{} is damaged", name);
    }
    // Cloned, as a view would keep the whole file in memory.
    best.tensors[name] = found->second.clone();
  }
  return best;
}

}  // namespace

Settings settings_of(const Model& model, const RunData& data, const TrainOptions& options,
                     bool has_new_head) {
  constexpr std::array kOptimizers{"sgd", "adam", "adamw"};
  constexpr std::array kTargets{"none", "masks", "pictures"};
  const auto text = [](auto value) { return fmt::format("{}", value); };
  const OptimizerOptions& optimizer = options.optimizer;
  const Augmentation& a = options.augmentation;
  return {
      {"network", fmt::format("{:08x}", fingerprint(model.layer_text()) >> 32)},
      {"data", describe(data.all)},
      {kTargetsKey, kTargets.at(static_cast<size_t>(data.all.targets()))},
      {"validation data", data.has_own_validation ? describe(*data.validation) : "none"},
      {"unreadable files", text(data.unreadable)},
      {kClassOrderKey, data.by_position ? "by position" : kByName},
      {"mean", fmt::format("{}", fmt::join(model.card.mean, ","))},
      {"deviation", fmt::format("{}", fmt::join(model.card.deviation, ","))},
      {"batch size", text(*options.batch_size)},
      {"loss", options.loss == Loss::cross_entropy ? "cross-entropy" : "mse"},
      {"sums", model.is_exact() ? "exact" : "fast"},
      {"optimizer", kOptimizers.at(static_cast<size_t>(optimizer.kind))},
      {kRateKey, text(*optimizer.learning_rate)},
      {kBodyRateKey, text(*options.body_learning_rate)},
      {kHeadKey, has_new_head ? "new" : "kept"},
      {kFrozenKey, describe_frozen(model)},
      {kCropKey, model.card.crop ? text(*model.card.crop) : "none"},
      {"momentum", text(optimizer.momentum)},
      {"beta2", text(optimizer.beta2)},
      {"epsilon", text(optimizer.epsilon)},
      {"weight decay", text(*optimizer.weight_decay)},
      {"l1", text(optimizer.l1)},
      {"l2", text(optimizer.l2)},
      {"schedule", describe(options.schedule, options.epochs)},
      {"seed", text(options.seed)},
      {"augmentation",
       fmt::format(
           "flip={},crop={},rotate={},zoom={},brightness={},contrast={},saturation={},hue={}",
           a.flip, a.crop, a.rotate, a.zoom, a.brightness, a.contrast, a.saturation, a.hue)},
      {"limit", text(options.limit)},
      {kShareKey, text(data.validation_share)},
      {"patience", text(options.patience)},
  };
}

bool matched_by_position(const Settings& saved) {
  return !saved.empty() && (!saved.contains(kClassOrderKey) || saved.at(kClassOrderKey) != kByName);
}

bool held_out_a_share(const Settings& saved) {
  return saved.contains(kShareKey) && saved.at(kShareKey) != "0";
}

bool began_with_new_head(const Settings& saved) {
  return records_fine_tuning(saved) && saved.at(kHeadKey) == "new";
}

bool learns_from_pairs(const Settings& saved) {
  return saved.contains(kTargetsKey) && saved.at(kTargetsKey) != "none";
}

bool records_fine_tuning(const Settings& saved) {
  return saved.contains(kHeadKey);
}

NamedTensors pack_state(const Settings& settings, const Progress& progress, const Model& model,
                        const Optimizer& optimizer) {
  NamedTensors state{.metadata = settings};
  state.metadata.emplace(kVersionKey, kVersion);
  add_under("model/", model.state_dict(), state);
  add_under("optimizer/", optimizer.state_dict(), state);
  add_under("best/", progress.best, state);
  const Tally& tally = progress.tally;
  state.tensors[kCountsKey] = Tensor::from<int64_t>(
      {5}, {progress.epochs, progress.batches, tally.correct, tally.images, progress.best_epoch});
  state.tensors[kLossesKey] = Tensor::from<double>({2}, {tally.loss, progress.best_loss});
  if (!tally.overlaps.empty())
    state.tensors[kOverlapsKey] = Tensor::from({std::ssize(tally.overlaps)}, tally.overlaps);
  if (tally.psnr != 0) state.tensors[kPsnrKey] = Tensor::from<double>({1}, {tally.psnr});
  return state;
}

Progress unpack_state(const NamedTensors& state, const Settings& settings,
                      int64_t batches_per_epoch, Model& model, Optimizer& optimizer) {
  check_settings(state.metadata, settings);
  Progress progress = progress_in(state, batches_per_epoch);
  model.load_state_dict(part_under("model/", state));
  optimizer.load_state_dict(part_under("optimizer/", state), model.variables());
  if (progress.best_epoch > 0) progress.best = best_in(state, model);
  return progress;
}

}  // namespace transom::training
