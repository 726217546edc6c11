#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "output.hpp"
#include "transom/classes.hpp"

namespace transom::cli {
namespace {

// A matrix of more classes would not fit on a screen.
constexpr int64_t kMaxMatrixClasses = 20;
constexpr size_t kListedConfusions = 10;

std::string excerpt(const std::string& name) {
  // fmt counts characters, not bytes. This many leave room for the counts on the line.
  return printable(fmt::format("{:.60}", name));
}

/// Rows are the true classes and columns the predicted ones, headed by their numbers.
std::string confusion_matrix(const Evaluation& result) {
  const std::vector<int64_t> counts = result.confusion.to_vector<int64_t>();
  const size_t classes = result.class_names.size();
  std::vector<std::string> labels;
  size_t label_width = 0;
  for (size_t i = 0; i < classes; ++i) {
    const std::string name = excerpt(result.class_names[i]);
    labels.push_back(name == std::to_string(i) ? name : fmt::format("{} {}", i, name));
    label_width = std::max(label_width, labels.back().size());
  }
  const size_t width =
      std::to_string(std::max<int64_t>(*std::max_element(counts.begin(), counts.end()), 10)).size();
  std::string text =
      fmt::format("rows are true classes, columns predicted ones\n{:{}}", "", label_width);
  for (size_t i = 0; i < classes; ++i) text += fmt::format("  {:>{}}", i, width);
  for (size_t row = 0; row < classes; ++row) {
    text += fmt::format("\n{:{}}", labels[row], label_width);
    for (size_t i = 0; i < classes; ++i)
      text += fmt::format("  {:>{}}", counts[row * classes + i], width);
  }
  return text + "\n";
}

std::string commonest_confusions(const Evaluation& result) {
  const auto* counts = result.confusion.data<const int64_t>();
  const std::vector<std::string>& names = result.class_names;
  std::vector<size_t> cells;
  for (size_t cell = 0; cell < names.size() * names.size(); ++cell) {
    if (counts[cell] > 0 && cell / names.size() != cell % names.size()) cells.push_back(cell);
  }
  std::stable_sort(cells.begin(), cells.end(),
                   [&](size_t a, size_t b) { return counts[a] > counts[b]; });
  cells.resize(std::min(cells.size(), kListedConfusions));
  std::string text = cells.empty() ? "" : "the commonest mistakes (--json has the whole matrix)\n";
  for (const size_t cell : cells) {
    text += fmt::format("{:6}  {} taken for {}\n", counts[cell],
                        excerpt(names[cell / names.size()]), excerpt(names[cell % names.size()]));
  }
  return text;
}

std::string iou_table(const Evaluation& result) {
  std::string text = "    IoU  class\n";
  for (size_t i = 0; i < result.class_names.size(); ++i) {
    const std::optional<double>& iou = result.class_iou[i];
    text += fmt::format("{:>7}  {}\n", iou ? fmt::format("{:.2f}%", 100 * *iou) : "absent",
                        excerpt(result.class_names[i]));
  }
  return text;
}

std::string as_text(const Evaluation& result) {
  if (result.iou) {
    return fmt::format("mean IoU {:.2f}%, loss {:.4f}\n\n{}", 100 * *result.iou, result.loss,
                       iou_table(result));
  }
  if (result.psnr)
    return fmt::format("PSNR {:.2f} dB, mean squared error {:.6f}\n", *result.psnr, result.loss);
  if (!result.accuracy) return fmt::format("mean squared error {:.6f}\n", result.loss);
  return fmt::format("accuracy {:.2f}% ({} of {}), loss {:.4f}\n\n{}", 100 * *result.accuracy,
                     std::llround(*result.accuracy * result.images), result.images, result.loss,
                     std::ssize(result.class_names) <= kMaxMatrixClasses
                         ? confusion_matrix(result)
                         : commonest_confusions(result));
}

std::string as_json(const Evaluation& result) {
  using Json = nlohmann::ordered_json;
  Json json{{"accuracy", nullptr}, {"loss", result.loss}, {"images", result.images}};
  if (result.psnr) json["psnr"] = *result.psnr;
  if (result.iou) {
    json["iou"] = *result.iou;
    json["classes"] = result.class_names;
    for (const std::optional<double>& iou : result.class_iou)
      json["class_iou"].push_back(iou ? Json(*iou) : Json());
  }
  if (result.accuracy) {
    json["accuracy"] = *result.accuracy;
    json["classes"] = result.class_names;
    for (int64_t row = 0; row < std::ssize(result.class_names); ++row) {
      json["confusion"].push_back(result.confusion.slice(0, row, row + 1).to_vector<int64_t>());
    }
  }
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

}  // namespace

void eval_command(const CommandOptions& options, const EvaluateOptions& evaluation) {
  const Network network = load_trained(options.subject);
  InputRules rules = input_rules(network);
  rules.pairs = pairs_for_evaluation(network);
  const InputOptions& input = options.input.options;
  ModelCard card = amended(rules.card, input.pictures);
  if (!options.labels.empty()) card.class_names = read_class_names(options.labels);
  const Dataset data =
      open_dataset(options.input.located(), input.split.empty() ? "test" : input.split, rules,
                   input.pictures, print_note);
  const Evaluation result =
      evaluate(network, card, readable_part(data, input.pictures, print_note), evaluation);
  if (!result.note.empty()) print_note(result.note);
  print_result(options.json ? as_json(result) : as_text(result));
}

}  // namespace transom::cli
