#include "output_predictions.hpp"

#include <bit>
#include <fstream>

#include "flag_values.hpp"
#include "output.hpp"
#include "transom/classes.hpp"

namespace transom::cli {
namespace {

// As many as ImageNet's usual measure counts.
constexpr int64_t kTopClasses = 5;

/// The length of the UTF-8 character that the text begins with, or 0 if it begins with none.
size_t character_length(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const size_t length = std::countl_one(lead);
  if (length == 0) return 1;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & (0xFF >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3F);
  }
  const uint32_t least = length == 2 ? 0x80 : length == 3 ? 0x800 : 0x10000;
  const bool is_surrogate = code >= 0xD800 && code < 0xE000;
  return code >= least && code <= 0x10FFFF && !is_surrogate ? length : 0;
}

/// A file's name may be any bytes. Those that are no UTF-8 become text such as \xE9, so that
/// different names stay different.
std::string as_utf8(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t length = character_length(text);
    result += length > 0 ? std::string(text.substr(0, length))
                         : fmt::format("\\x{:02X}", static_cast<uint8_t>(text[0]));
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string json_string(std::string_view text) {
  std::string result = "\"";
  for (const char letter : as_utf8(text)) {
    if (letter == '"' || letter == '\\') result += '\\';
    result += static_cast<uint8_t>(letter) < ' ' ? fmt::format("\\u{:04x}", int{letter})
                                                 : std::string(1, letter);
  }
  return result + '"';
}

/// `guard` goes in front of text that a spreadsheet would run as a formula.
std::string csv_field(const std::string& text, std::string_view guard) {
  const bool is_formula =
      text.size() > 1 && text.find_first_of("=+-@\t\r") == 0 && !parse_number<double>(text);
  std::string field = std::string(is_formula ? guard : "") + as_utf8(text);
  if (field.find_first_of(",;\t\"\r\n") == std::string::npos) return field;
  std::string quoted = "\"";
  for (const char letter : field) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

/// Labels that were typed in cannot be made again, as predictions can.
void check_holds_no_other_table(const std::string& path) {
  std::error_code absent;
  if (ending_of(path).empty() || !std::filesystem::is_regular_file(path, absent)) return;
  // Enough for the headings, or for a first row with the longest path.
  std::string start(8192, ' ');
  std::ifstream file(path, std::ios::binary);
  file.read(start.data(), std::ssize(start));
  if (ending_of(path) == ".csv") start = start.substr(0, start.find('\n'));
  const auto has = [&](const char* word) { return start.find(word) != std::string::npos; };
  if (file.gcount() == 0 || (has("file") && has("label") && has("probability"))) return;
  fail("{} holds something other than predictions: name another file, or delete it first", path);
}

}  // namespace

void check_has_weights(const Subject& subject) {
  if (!subject.has_random_weights()) return;
  fail(
      "the classes would be the guesses of random weights, as the model has no weights: name a "
      "checkpoint, or add --weights");
}

Predictions::Predictions(const RunOptions& options, std::vector<std::string> names, bool is_single)
    : path_(options.predictions),
      names_(std::move(names)),
      is_single_(is_single),
      is_json_(ending_of(path_) == ".json"),
      top_(options.top) {
  if (path_.empty()) return;
  file_.emplace(claim_output(path_, {".csv", ".json", ""}));
  check_holds_no_other_table(path_);
}

void Predictions::add(const Subject& subject, const Tensor& scores,
                      const std::vector<std::string>& images) {
  if (images.empty()) return;
  if (!ending_) {
    check_has_weights(subject);
    is_single_ = is_single_ && images.size() == 1;
    if (top_ == 0) top_ = is_single_ || file_ ? kTopClasses : 1;
    ending_ = subject.final_activation();
    if (file_) file_->open().write(is_json_ ? "[" : "file,label,probability\n");
  }
  if (names_.empty()) {
    const int64_t outputs = scores.elements() / std::ssize(images);
    if (std::count(scores.shape().begin(), scores.shape().end(), outputs) == 0) {
      fail("predictions are for a classifier, with a score for each class, but the result is {}",
           to_string(scores.shape()));
    }
    // A lone output decides between two classes.
    for (int64_t label = 0; label < std::max<int64_t>(outputs, 2); ++label)
      names_.push_back(std::to_string(label));
  }
  const std::vector<std::vector<Prediction>> all =
      likeliest_classes(scores, *ending_, names_, top_);
  if (all.size() != images.size()) {
    fail("the result is {}, which has no row for each of the {} images", to_string(scores.shape()),
         images.size());
  }
  std::string text;
  for (size_t image = 0; image < all.size(); ++image, ++images_) {
    std::string line = printable(images[image]) + ":";
    for (const Prediction& guess : all[image]) {
      const float percent = 100 * guess.probability;
      if (file_) {
        text += row(images[image], guess.name, guess.probability);
        ++rows_;
      } else if (is_single_) {
        text += fmt::format("{:5.1f}%  {}\n", percent, printable(guess.name));
      } else {
        line += fmt::format("{} {} ({:.1f}%)", &guess == all[image].data() ? "" : ",",
                            printable(guess.name), percent);
      }
    }
    if (!file_ && !is_single_) text += line + "\n";
  }
  file_ ? file_->open().write(text) : print_result(text);
}

std::string Predictions::row(const std::string& image, const std::string& label,
                             float probability) const {
  // With "./" in front, a path still names its file.
  if (!is_json_)
    return fmt::format("{},{},{}\n", csv_field(image, "./"), csv_field(label, "'"), probability);
  return fmt::format(R"({}{{"file": {}, "label": {}, "probability": {}}})",
                     rows_ == 0 ? "\n  " : ",\n  ", json_string(image), json_string(label),
                     probability);
}

void Predictions::write() {
  if (!file_ || images_ == 0) return;
  if (is_json_) file_->open().write("\n]\n");
  file_->open().sync();
}

void Predictions::commit() {
  if (!file_ || images_ == 0) return;
  file_->open().commit();
  print_message("wrote {}: {} for {}\n", path_, counted(rows_, "row"), counted(images_, "picture"));
}

}  // namespace transom::cli
