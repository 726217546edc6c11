// From each photo to a picture: an image-to-image model's, a label map, an overlay or feature maps.

#include <cmath>
#include <set>

#include "output.hpp"
#include "output_file.hpp"
#include "output_folder.hpp"
#include "result_plan.hpp"
#include "run_photos.hpp"
#include "run_tally.hpp"
#include "transom/picture_results.hpp"
#include "transom/tiles.hpp"

namespace transom::cli {
namespace {

struct Result {
  Tensor pixels;
  /// Set if the pixels are indices into it.
  std::vector<Colour> palette;
  /// The end of a sentence.
  std::string remark;
};

using Writer = std::function<void(const Box&, const Tensor&)>;

/// A network's result for one photo, before it is computed.
struct Pending {
  ImageSize size;
  /// Hands it over in parts.
  std::function<void(const Writer&)> run;
  std::string remark;
};

void save(const Result& result, const std::string& path) {
  PendingFile file(path);
  if (is_jpeg_name(path)) {
    const std::string bytes = encode_jpeg(result.pixels);
    file.open().write(bytes);
  } else {
    encode_png(result.pixels, result.palette,
               [&](std::string_view piece) { file.open().write(piece); });
  }
  file.open().commit();
}

/// Whether a stride or an enlargement accounts for the result's size, so that it spans the input.
bool spans_input(ImageSize result, ImageSize input) {
  const bool is_larger = result.height > input.height;
  const ImageSize small = is_larger ? input : result;
  const ImageSize large = is_larger ? result : input;
  for (int64_t factor = 1; factor <= std::max(large.height, large.width); ++factor) {
    if (std::abs(large.height - factor * small.height) < factor &&
        std::abs(large.width - factor * small.width) < factor)
      return true;
  }
  return false;
}

class Converter {
 public:
  Converter(const PhotoJob& job, const ResultPlan& plan, bool into_folder)
      : job_(job),
        plan_(plan),
        into_folder_(into_folder),
        rules_(plan.rules),
        pictures_(plan.pictures),
        size_(amended(plan.rules.card, plan.pictures).image_size),
        tally_(job.pictures.size(), "pictures") {
    const std::string& ending = job.options.ending;
    paths_ = into_folder
                 ? claim_results(job.pictures, job.options.output, ending.empty() ? ".png" : ending)
                 : std::vector{claim_output(job.options.output, {".png", ".jpg", ".jpeg"})};
    if (!into_folder) const AtomicFile can_be_written(paths_[0]);
    // The size and the channels are seen to once for a photo, and the rest for each tile.
    rules_.card.image_size.reset();
    pictures_.resize.reset();
    if (rules_.card.channels == 0 && (rules_.channels == 1 || rules_.channels == 3))
      rules_.card.channels = *rules_.channels;
    // Faulty options would otherwise be reported once for each picture.
    prepared(Tensor::zeros({1, 1, 3}, DType::uint8));
  }

  void run() {
    if (!plan_.note.empty()) print_note(plan_.note);
    if (const size_t outputs = job_.subject.output_ports().size(); outputs > 1)
      print_message("took the first of the network's {} outputs\n", outputs);
    with_reading_ahead(
        job_.pictures.size(), 1, [this](int64_t index) { return read(index); },
        [this](int64_t index, const Photo& photo) { take(index, photo); });
    if (saving_.valid()) saving_.get();
    if (into_folder_ && written_ > 0) {
      print_message("wrote {} to {}{}{}\n", counted(written_, "picture"), job_.options.output,
                    replaced_ > 0 ? ", replacing " + counted(replaced_, "file") : "", clipping());
    }
    tally_.finish(job_.input.skip_bad_files, plan_.advice_on_resizing);
  }

 private:
  struct Photo {
    Tensor pixels;
    /// The same in the size that the network gets.
    Tensor resized;
    std::string fault;
  };

  Photo read(int64_t index) const {
    try {
      const Tensor pixels = job_.pictures.read(index);
      return {pixels, size_ ? resize_picture(pixels, *size_) : pixels};
    } catch (const Error& error) {
      return {.fault = error.what()};
    }
  }

  Tensor prepared(const Tensor& pixels) const {
    return prepare_pictures(pixels, rules_, pictures_);
  }

  void take(int64_t index, const Photo& photo) {
    if (!photo.fault.empty()) return tally_.pass_over(photo.fault);
    index_ = index;
    Result result;
    try {
      result = convert(photo);
    } catch (const Error& error) {
      return tally_.pass_over(job_.pictures.path(index) + ": " + error.what());
    }
    if (size_ && !plan_.pictures.resize)
      tally_.count_stretched(job_.pictures.path(index), size_of_picture(photo.pixels), *size_);
    if (rules_.card.channels == 1 && photo.pixels.shape()[2] == 3)
      tell_once("the network takes one channel, so pictures in colour are made grey");

    const std::string& path = paths_[index];
    ++written_;
    if (!into_folder_) {
      save(result, path);
      const ImageSize size = size_of_picture(result.pixels);
      print_message("wrote {}: {}x{}{}{}\n", path, size.height, size.width, result.remark,
                    clipping());
      return print_result(legend_);
    }
    // A failed write ends the run, as the disk is likely to be full for the others too.
    if (saving_.valid()) saving_.get();
    std::error_code error;
    replaced_ += std::filesystem::exists(path, error) ? 1 : 0;
    std::filesystem::create_directories(std::filesystem::path(path).parent_path(), error);
    if (error) fail("cannot write {}: {}", path, error.message());
    saving_ = std::async(launch_policy(), save, std::move(result), path);
    if (launch_policy() == std::launch::deferred) saving_.get();
    tally_.show_progress(static_cast<double>(index + 1));
  }

  Result convert(const Photo& photo) {
    if (plan_.kind == ResultKind::maps) {
      const Tensor input = prepared(photo.resized);
      const Tensor maps = plan_.may_tile ? TiledPlan(*job_.subject.network(), input.shape(),
                                                     job_.options.tile)(input)
                                         : job_.subject.run(input.to(job_.subject.device())).values;
      return {as_picture(maps.to(Device::cpu()), rules_.layout, /*clips=*/false).first};
    }
    const Pending pending = plan_.may_tile ? in_tiles(photo.resized) : whole(photo.resized);
    if (const ImageSize input = size_of_picture(photo.resized);
        plan_.kind != ResultKind::picture && plan_.output.is_fully_convolutional &&
        !spans_input(pending.size, input)) {
      fail(
          "the network gives {}x{} for {}x{}, as one without padding does, so its classes cannot "
          "be placed on the photo: pad its convolutions, or give --as maps or -o FILE.npy",
          pending.size.height, pending.size.width, input.height, input.width);
    }
    Result result =
        plan_.kind == ResultKind::picture ? picture_of(pending) : classes_of(pending, photo.pixels);
    result.remark += pending.remark;
    return result;
  }

  Pending whole(const Tensor& pixels) {
    const Tensor image = channels_last(job_.subject.run(prepared(pixels)).values, rules_.layout);
    const ImageSize size = size_of_picture(image);
    return {size, [=](const Writer& write) { write({.size = size}, image); }};
  }

  Pending in_tiles(const Tensor& pixels) {
    Shape shape = prepared(part_in(pixels, {.size = {1, 1}})).shape();
    const int height = rules_.layout == Layout::nchw ? 2 : 1;
    shape[height] = pixels.shape()[0];
    shape[height + 1] = pixels.shape()[1];
    if (!tiled_ || shape != tiled_shape_) {
      tiled_.emplace(*job_.subject.network(), shape, job_.options.tile);
      tiled_shape_ = shape;
    }
    const bool blends = tiled_->method() == TiledPlan::Method::blended;
    if (blends && into_folder_) tell_once("pictures run in overlapping tiles, with blended seams");
    const auto run = [this, pixels](const Writer& write) {
      tiled_->run(
          {[&](const Box& box) { return prepared(part_in(pixels, box)); }, write,
           [&](double share) { tally_.show_progress(static_cast<double>(index_) + share); }});
    };
    return {tiled_->output_size(), run,
            tiled_->tiles() == 1
                ? ""
                : fmt::format(", from {} {} tiles", tiled_->tiles(), blends ? "blended" : "exact")};
  }

  Result picture_of(const Pending& pending) {
    const Tensor pixels = empty_picture(pending.size, plan_.output.channels);
    pending.run([&](const Box& box, const Tensor& values) {
      const ValueRange own =
          write_pixels(values, plan_.mean, plan_.deviation, part_in(pixels, box));
      found_ = {std::min(found_.black, own.black), std::max(found_.white, own.white)};
    });
    return {pixels};
  }

  Tensor labels_of(const Pending& pending, ImageSize size) const {
    const FinalActivation ending = plan_.output.ending;
    // Scores give smoother outlines than labels when they are enlarged. Near the photo's size they
    // would gain nothing, and take gigabytes.
    const bool keeps_scores =
        !plan_.output.is_labels &&
        2 * pending.size.height * pending.size.width <= size.height * size.width;
    const Tensor all = Tensor::empty(
        {pending.size.height, pending.size.width, keeps_scores ? plan_.output.channels : 1},
        keeps_scores ? DType::float32 : DType::uint16);
    pending.run([&](const Box& box, const Tensor& values) {
      // A lone channel of integers would be taken for labels, and one of floats for scores.
      const Tensor typed = values.to(plan_.output.is_labels ? DType::int32 : DType::float32);
      part_in(all, box).copy_from(keeps_scores ? typed : label_map(typed, ending));
    });
    return pending.size == size ? all : label_map(all, ending, size);
  }

  Result classes_of(const Pending& pending, const Tensor& photo) {
    const Tensor labels = labels_of(pending, size_of_picture(photo));
    const std::vector<int64_t> counts = count_labels(labels);
    if (!into_folder_) legend_ = legend_for(counts, labels.elements());
    if (plan_.kind == ResultKind::overlay)
      return {overlay_labels(photo, labels), {}, ", an overlay"};
    Result result{labels, {}, ", a label map"};
    constexpr size_t kPaletteSize = 256;
    if (is_jpeg_name(paths_[index_])) {
      result.pixels = colour_labels(labels);
    } else if (counts.size() <= kPaletteSize && plan_.output.channels <= int64_t{kPaletteSize}) {
      result.pixels = labels.to(DType::uint8);
      for (size_t label = 0; label < kPaletteSize; ++label)
        result.palette.push_back(class_colour(static_cast<int64_t>(label)));
    }
    return result;
  }

  std::string legend_for(const std::vector<int64_t>& counts, int64_t pixels) const {
    const std::vector<std::string>& names = job_.class_names;
    // A lone name is that of the class which a single channel detects.
    const size_t first_named = names.size() == 1 && plan_.output.channels == 1 ? 1 : 0;
    std::string text;
    for (size_t label = 0; label < counts.size(); ++label) {
      if (counts[label] == 0) continue;
      const Colour colour = class_colour(static_cast<int64_t>(label));
      const bool is_named = label >= first_named && label - first_named < names.size();
      text += fmt::format("{:5.1f}%  #{:02x}{:02x}{:02x}  {}{}\n",
                          100 * static_cast<double>(counts[label]) / static_cast<double>(pixels),
                          colour[0], colour[1], colour[2], label,
                          is_named ? " " + printable(names[label - first_named]) : "");
    }
    return text;
  }

  /// Says what values there were, if some lay beyond black or white in every channel.
  std::string clipping() const {
    double black = INFINITY;
    double white = -black;
    for (size_t channel = 0; channel < 3; ++channel) {
      const double mean = plan_.mean[channel % plan_.mean.size()];
      const double deviation = plan_.deviation[channel % plan_.deviation.size()];
      black = std::min(black, (0 - mean) / deviation);
      white = std::max(white, (1 - mean) / deviation);
    }
    const double half_a_level = (white - black) / 510;
    if (found_.black >= black - half_a_level && found_.white <= white + half_a_level) return "";
    return fmt::format(", with values from {:.4g} to {:.4g} clipped to {:.4g}..{:.4g}",
                       found_.black, found_.white, black, white);
  }

  void tell_once(const std::string& note) {
    if (told_.insert(note).second) print_note(note);
  }

  const PhotoJob& job_;
  const ResultPlan& plan_;
  bool into_folder_;
  InputRules rules_;
  PictureOptions pictures_;
  /// That all photos are brought to.
  std::optional<ImageSize> size_;
  std::vector<std::string> paths_;
  Tally tally_;
  std::set<std::string> told_;

  int64_t index_ = 0;
  std::optional<TiledPlan> tiled_;
  Shape tiled_shape_;
  /// The least and the greatest value of all pictures.
  ValueRange found_{INFINITY, -INFINITY};
  std::string legend_;
  int64_t written_ = 0;
  int64_t replaced_ = 0;
  std::future<void> saving_;
};

}  // namespace

void convert_photos(const PhotoJob& job, const ResultPlan& plan, bool into_folder) {
  const auto names = std::ssize(job.class_names);
  const int64_t channels = plan.output.channels;
  const bool gives_classes = plan.kind == ResultKind::labels || plan.kind == ResultKind::overlay;
  if (gives_classes && !plan.output.is_labels && names != 0 && names != channels &&
      !(channels == 1 && names == 2))
    fail("there are {} class names, but the result has {}", names, counted(channels, "channel"));
  Converter(job, plan, into_folder).run();
}

}  // namespace transom::cli
