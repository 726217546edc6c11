#include "output_file.hpp"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <tuple>
#include <utility>

#include "output.hpp"
#include "transom/tensor_files.hpp"
#include "transom/tensor_text.hpp"

namespace transom::cli {
namespace {

/// Never freed, as a signal may come on any thread at any time. The names are this process's own,
/// so removing one that is gone already does no harm.
struct Temporary {
  std::string path;
  const Temporary* next;
};
std::atomic<const Temporary*> temporaries{nullptr};

void remove_temporaries_and_end(int caught) {
  for (const Temporary* file = temporaries; file != nullptr; file = file->next)
    unlink(file->path.c_str());
  std::signal(caught, SIG_DFL);
  std::raise(caught);
}

template <class Work>
auto naming(const std::string& path, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
  }
}

}  // namespace

std::string ending_of(const std::string& path) {
  return lower_case(std::filesystem::path(path).extension().string());
}

std::pair<Tensor, std::string> as_picture(const Tensor& maps, Layout layout, bool clips) {
  const int rank = maps.rank();
  const int64_t channels =
      rank < 3 ? 0 : maps.shape()[layout == Layout::nchw ? rank - 3 : rank - 1];
  // Feature maps and scores have no black and white of their own.
  clips = clips && (channels == 1 || channels == 3);
  const Tensor picture = picture_grid(
      maps, {.layout = layout, .shading = clips ? Shading::clipped : Shading::natural});
  std::string remark =
      fmt::format(" as a picture of {}x{}", picture.shape()[0], picture.shape()[1]);
  const ValueRange found = shading_range(maps, Shading::natural);
  const ValueRange plain = shading_range(maps, Shading::clipped);
  if (found != plain && clips) {
    remark += fmt::format(", with its values from {:.4g} to {:.4g} clipped to 0..{}", found.black,
                          found.white, plain.white);
  } else if (found != plain) {
    remark += fmt::format(", stretched so that {:.4g} is black and {:.4g} is white", found.black,
                          found.white);
  }
  return {picture, remark};
}

OutputGuard& output_guard() {
  static OutputGuard guard;
  return guard;
}

std::string claim_output(const std::string& path, const std::vector<std::string_view>& endings) {
  output_guard().claim(path);
  if (std::find(endings.begin(), endings.end(), ending_of(path)) != endings.end()) return path;
  std::vector<std::string_view> shown = endings;
  std::erase(shown, "");
  fail("cannot write {}: the name must end in {}", path, fmt::join(shown, " or "));
}

AtomicFile& PendingFile::open() {
  if (std::exchange(is_open_, true)) return file_;
  for (const int stop : {SIGINT, SIGTERM, SIGHUP}) {
    // As under nohup.
    if (std::signal(stop, remove_temporaries_and_end) == SIG_IGN) std::signal(stop, SIG_IGN);
  }
  file_.write({});
  // The files of one folder take turns with one name. Only one thread at a time gets here.
  if (const Temporary* last = temporaries; last == nullptr || last->path != file_.temporary())
    temporaries = new Temporary{file_.temporary(), last};
  return file_;
}

OutputFile::OutputFile(const std::string& path, Layout layout, int64_t batches, bool clips)
    : path_(claim_output(path, {".npy", ".png", ".jpg", ".jpeg", ".txt", ".csv", ".tsv"})),
      layout_(layout),
      batches_(batches),
      clips_(clips),
      file_(path) {}

void OutputFile::add(const Tensor& batch) {
  if (batches_ == 1) {
    whole_ = batch;
  } else {
    naming(path_, [&] { append(batch.rank() == 0 ? batch.reshape({1}) : batch); });
  }
}

void OutputFile::append(const Tensor& batch) {
  Shape shape = batch.shape();
  // Taken at once, so that a result which cannot fit is refused before the work is done.
  shape[0] = whole_.defined() ? whole_.shape()[0] : Shape{shape[0], batches_}.elements();
  if (!whole_.defined()) whole_ = Tensor::empty(shape, batch.dtype());
  const int64_t end = filled_ + batch.shape()[0];
  if (shape != whole_.shape() || end > shape[0]) {
    fail("a result of {} cannot be joined to those before it, as its first axis is not the batch",
         to_string(batch.shape()));
  }
  whole_.slice(0, filled_, end).copy_from(batch);
  filled_ = end;
}

std::string OutputFile::as_picture_file() {
  Tensor picture;
  std::tie(picture, remark_) = as_picture(whole_, layout_, clips_);
  return is_jpeg_name(path_) ? encode_jpeg(picture) : encode_png(picture);
}

std::string OutputFile::as_text() const {
  const std::string ending = ending_of(path_);
  const char separator = ending == ".csv" ? ',' : ending == ".tsv" ? '\t' : ' ';
  return format_values(whole_, {.layout = layout_, .digits = 0, .separator = separator});
}

void OutputFile::write() {
  if (batches_ > 1) whole_ = whole_.slice(0, 0, filled_);
  if (ending_of(path_) == ".npy") {
    write_npy(file_.open(), whole_);
  } else if (whole_.rank() > 4) {
    fail("{}: text and pictures hold up to four axes, but the result is {}. Write a .npy file",
         path_, to_string(whole_.shape()));
  } else {
    const bool is_picture = ending_of(path_) == ".png" || is_jpeg_name(path_);
    const std::string bytes =
        naming(path_, [&] { return is_picture ? as_picture_file() : as_text(); });
    file_.open().write(bytes);
  }
  file_.open().sync();
}

void OutputFile::commit() {
  file_.open().commit();
  print_message("wrote {}: {} {}{}\n", path_, to_string(whole_.shape()), name_of(whole_.dtype()),
                remark_);
}

}  // namespace transom::cli
