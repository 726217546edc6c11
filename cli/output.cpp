#include "output.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "io/descriptor.hpp"
#include "io/formats.hpp"
#include "io/messages.hpp"
#include "io/strings.hpp"
#include "runtime/integer_math.hpp"
#include "transom/image.hpp"
#include "transom/tensor_text.hpp"

namespace transom::cli {
namespace {

std::string checked_extension(const std::string& path) {
  std::string extension = strings::lower(std::filesystem::path(path).extension().string());
  for (const std::string_view known : {".npy", ".png", ".txt", ".csv", ".tsv"}) {
    if (extension == known) return extension;
  }
  fail("cannot write {}: the name must end in .npy, .png, .txt, .csv or .tsv", path);
}

}  // namespace

void make_writes_report_failure() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // The next file to be opened would take a closed stream's place, and get its text.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

void print_result(std::string_view text) {
  if (!write_all(STDOUT_FILENO, text)) fail_with_errno("write", "standard output");
}

void print_message(std::string_view text) {
  write_all(STDERR_FILENO, text);
}

void check_is_no_source(const std::string& file, std::initializer_list<std::string_view> sources) {
  std::error_code absent;
  for (const std::string_view source : sources) {
    if (std::filesystem::equivalent(source, file, absent)) {
      fail("the output would overwrite {}, which it is made from: name another file", source);
    }
  }
}

OutputFile::OutputFile(const std::string& path, Layout layout, int64_t batches)
    : path_(path),
      extension_(checked_extension(path)),
      layout_(layout),
      batches_(batches),
      file_(path) {}

void OutputFile::add(const Tensor& batch) {
  if (batches_ == 1) {
    whole_ = batch;
  } else {
    naming_file(path_, [&] { append(batch.rank() == 0 ? batch.reshape({1}) : batch); });
  }
}

void OutputFile::append(const Tensor& batch) {
  Shape shape = batch.shape();
  // Taken at once, so that a result which cannot fit is refused before the work is done.
  shape[0] = whole_.defined() ? whole_.shape()[0] : checked_mul(shape[0], batches_);
  if (!whole_.defined()) whole_ = Tensor::empty(shape, batch.dtype());
  const int64_t end = filled_ + batch.shape()[0];
  if (shape != whole_.shape() || end > shape[0]) {
    fail("a result of {} cannot be joined to those before it, as its first axis is not the batch",
         to_string(batch.shape()));
  }
  whole_.slice(0, filled_, end).copy_from(batch);
  filled_ = end;
}

void OutputFile::write() {
  if (batches_ > 1) whole_ = whole_.slice(0, 0, filled_);
  if (extension_ == ".npy") {
    file_.write(naming_file(path_, [&] { return npy_header(whole_.dtype(), whole_.shape()); }));
    file_.write(bytes_of(whole_.contiguous()));
  } else if (extension_ == ".png") {
    const Tensor picture =
        naming_file(path_, [&] { return picture_grid(whole_, {.layout = layout_}); });
    file_.write(encode_png(picture));
    remark_ = fmt::format(" as a picture of {}x{}", picture.shape()[0], picture.shape()[1]);
  } else {
    const char separator = extension_ == ".csv" ? ',' : extension_ == ".tsv" ? '\t' : ' ';
    const TextOptions options{.layout = layout_, .digits = 0, .separator = separator};
    file_.write(naming_file(path_, [&] { return format_values(whole_, options); }));
  }
  file_.sync();
}

void OutputFile::commit() {
  file_.commit();
  print_message("wrote {}: {} {}{}\n", path_, to_string(whole_.shape()), name_of(whole_.dtype()),
                remark_);
}

}  // namespace transom::cli
