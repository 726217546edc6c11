#include "batches.hpp"

#include "datasets.hpp"
#include "io/picture.hpp"
#include "model_data.hpp"
#include "runtime/integer_math.hpp"

namespace transom::cli {
namespace {

constexpr int64_t kDatasetBatchSize = 64;
// Of one picture, under --augment. Far more than a preview can show.
constexpr int64_t kMaxVariations = 1'000'000;

/// The first flag given that only the loader serves.
std::string_view loader_flag(const RunOptions& options) {
  if (options.input.imagenet) return "--preprocess";
  if (!options.augment.empty()) return "--augment";
  if (!options.input.mean.empty()) return "--mean";
  if (!options.input.deviation.empty()) return "--std";
  return options.shuffle ? "--shuffle" : "";
}

}  // namespace

Batches::Batches(const RunOptions& options, InputRules rules, const ModelCard& card)
    : batch_size_(options.batch_size), most_(options.batches), card_(amended(card, options.input)) {
  const std::string& input = options.input.argument;
  rules.resize = card_.image_size;
  const DatasetOptions wanted =
      dataset_options(card_, options.input, options.split.empty() ? "test" : options.split);
  if (options.input.download || is_dataset(input)) {
    const Dataset dataset = open_dataset(input, wanted, options.input.download);
    if (batch_size_ == 0) batch_size_ = kDatasetBatchSize;
    take_dataset(dataset, options, rules);
    are_parts_ = true;
    describe(dataset);
    return;
  }

  if (!options.split.empty()) fail("--split needs a data set, but {} is none", input);
  Argument argument = read_argument(input, rules.layout);
  const bool pictures = argument.kind == Argument::Kind::pictures;
  if (!options.input.resize.empty() && !pictures) {
    fail("--resize needs pictures, but {} is none", input);
  }
  // A trained network gets pictures as it did in training, and any other tensor as it is.
  const bool as_trained = pictures && card_.channels > 0;
  if (as_trained) argument.tensor = to_eight_bits(argument.tensor);
  const bool eight_bit = pictures && argument.tensor.dtype() == DType::uint8;
  const std::string_view flag = loader_flag(options);
  if (!flag.empty() && !eight_bit) {
    fail("{} needs 8-bit pictures or a data set, but {} is neither", flag, input);
  }
  if (!eight_bit || (flag.empty() && !as_trained && argument.shape[0] <= 1)) {
    take_tensor(as_input(argument, rules), options, rules);
  } else {
    take_pictures(argument.tensor, wanted, options, rules);
  }
}

void Batches::take_pictures(const Tensor& pixels, const DatasetOptions& wanted,
                            const RunOptions& options, const InputRules& rules) {
  Dataset images(pixels, {}, {}, wanted);
  if (images.size() == 1 && !options.augment.empty() && batch_size_ > 1) {
    if (batch_size_ > kMaxVariations) {
      fail("--batch-size {} is past the limit of {} variations of one picture", batch_size_,
           kMaxVariations);
    }
    images = images.subset(std::vector<int64_t>(batch_size_, 0));
  }
  const bool wants_batches = options.batches > 0 || !options.logdir.empty();
  if (batch_size_ == 0) batch_size_ = wants_batches ? kDatasetBatchSize : images.size();
  take_dataset(images, options, rules);
}

void Batches::take_dataset(const Dataset& dataset, const RunOptions& options,
                           const InputRules& rules) {
  loader_.emplace(with_channels_for(dataset, card_, rules.channels),
                  LoaderOptions{.batch_size = batch_size_,
                                .shuffle = options.shuffle,
                                .seed = options.subject.seed,
                                .layout = rules.layout,
                                .mean = card_.mean,
                                .deviation = card_.deviation,
                                .augmentation = Augmentation::parse(options.augment)});
  count_ = loader_->batches();
  is_in_order_ = !options.shuffle;
  are_parts_ = count_ > 1;
}

void Batches::take_tensor(const Tensor& tensor, const RunOptions& options,
                          const InputRules& rules) {
  whole_ = tensor;
  if (batch_size_ == 0) return;
  if (tensor.rank() != 4 && (tensor.rank() != 2 || rules.matrix_is_image)) {
    fail("--batch-size needs a batch axis, but {} is {}", options.input.argument,
         to_string(tensor.shape()));
  }
  // An empty tensor may have any number of images.
  count_ = tensor.elements() == 0 ? 1 : ceil_div(tensor.shape()[0], batch_size_);
  are_parts_ = count_ > 1;
}

Tensor Batches::get(int64_t index) {
  if (loader_) {
    loader_->fill(batch_, index);
    return batch_.images;
  }
  if (count_ == 1) return whole_;
  const int64_t first = index * batch_size_;
  return whole_.slice(0, first, std::min(first + batch_size_, whole_.shape()[0]));
}

std::vector<std::string> Batches::names(int64_t index, int64_t images) const {
  std::vector<std::string> names;
  for (int64_t image = index * batch_size_; std::ssize(names) < images; ++image) {
    names.push_back(is_in_order_ ? loader_->dataset().file_name(image) : "");
    if (names.back().empty()) names.back() = fmt::format("image {}", image);
  }
  return names;
}

}  // namespace transom::cli
