// A classifier on picture files.

#include "output.hpp"
#include "output_predictions.hpp"
#include "run_photos.hpp"
#include "run_tally.hpp"

namespace transom::cli {
namespace {

// A network gains little from more, and the first answers come sooner.
constexpr int64_t kBatchSize = 16;
// Each may be decoding a photo of some hundred megabytes.
constexpr int kMostReaders = 8;

/// A picture as the network takes it, or why there is none.
struct Prepared {
  std::string path;
  ImageSize stored;
  Tensor input;
  std::string fault;
};

Tensor joined(std::span<const Prepared> pictures) {
  if (pictures.size() == 1) return pictures[0].input;
  Shape shape = pictures[0].input.shape();
  shape[0] = std::ssize(pictures);
  Tensor batch = Tensor::empty(shape, pictures[0].input.dtype());
  for (int64_t i = 0; i < shape[0]; ++i) batch.slice(0, i, i + 1).copy_from(pictures[i].input);
  return batch;
}

class Classifier {
 public:
  explicit Classifier(const PhotoJob& job)
      : job_(job),
        size_(amended(job.rules.card, job.input.pictures).image_size),
        batch_size_(job.input.batch_size > 0 ? job.input.batch_size
                    : size_                  ? kBatchSize
                                             : 1),
        predictions_(job.options, job.class_names, !job.are_several),
        tally_(job.pictures.size(), "pictures") {}

  void run() {
    with_reading_ahead(
        (job_.pictures.size() - 1) / batch_size_ + 1, std::min(num_threads(), kMostReaders),
        [this](int64_t batch) { return read_batch(batch); },
        [this](int64_t /*batch*/, std::vector<Prepared> pictures) { take(std::move(pictures)); });
    predictions_.write();
    predictions_.commit();
    tally_.finish(job_.input.skip_bad_files);
  }

 private:
  std::vector<Prepared> read_batch(int64_t batch) const {
    const int64_t first = batch * batch_size_;
    std::vector<Prepared> all(std::min(batch_size_, job_.pictures.size() - first));
    for (int64_t index = first; Prepared & picture : all) {
      picture.path = job_.pictures.path(index);
      Tensor pixels;
      try {
        pixels = job_.pictures.read(index++);
      } catch (const Error& error) {
        picture.fault = error.what();
        continue;
      }
      picture.stored = size_of_picture(pixels);
      picture.input = prepare_pictures(pixels, job_.rules, job_.input.pictures);
    }
    return all;
  }

  void take(std::vector<Prepared> pictures) {
    done_ += std::ssize(pictures);
    for (const Prepared& picture : pictures) {
      if (!picture.fault.empty()) {
        tally_.pass_over(picture.fault);
      } else if (size_ && !job_.input.pictures.resize &&
                 !amended(job_.rules.card, job_.input.pictures).crop) {
        tally_.count_stretched(picture.path, picture.stored, *size_);
      }
    }
    std::erase_if(pictures, [](const Prepared& picture) { return !picture.fault.empty(); });
    for (auto first = pictures.begin(); first != pictures.end();) {
      const auto end = std::find_if(first, pictures.end(), [&](const Prepared& picture) {
        return picture.input.shape() != first->input.shape();
      });
      classify({first, end});
      first = end;
    }
    tally_.show_progress(static_cast<double>(done_));
  }

  void classify(std::span<const Prepared> pictures) {
    std::vector<std::string> paths;
    for (const Prepared& picture : pictures) paths.push_back(picture.path);
    Tensor scores;
    try {
      scores = job_.subject.run(joined(pictures).to(job_.subject.device())).values;
    } catch (const Error& error) {
      // Where pictures keep their sizes, one may be too small or too large for the layers.
      if (size_) throw;
      for (const Prepared& picture : pictures) {
        tally_.pass_over(fmt::format(
            "{}: the model does not take a picture of {}x{}; --resize gives it another size. {}",
            picture.path, picture.stored.height, picture.stored.width, error.what()));
      }
      return;
    }
    predictions_.add(job_.subject, scores.to(Device::cpu()), paths);
  }

  const PhotoJob& job_;
  /// That all pictures are brought to.
  std::optional<ImageSize> size_;
  int64_t batch_size_;
  Predictions predictions_;
  Tally tally_;
  int64_t done_ = 0;
};

}  // namespace

void classify_photos(const PhotoJob& job) {
  Classifier(job).run();
}

}  // namespace transom::cli
