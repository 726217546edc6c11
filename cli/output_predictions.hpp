#pragma once

#include <optional>
#include <string>
#include <vector>

#include "commands.hpp"
#include "output_file.hpp"

namespace transom::cli {

/// Throws if the subject's last run had random weights, whose classes mean nothing.
void check_has_weights(const Subject& subject);

/// Where a classifier's answers go: to standard output or, row by row, to a CSV or JSON file.
class Predictions {
 public:
  /// Without `names`, classes are called by their numbers. `is_single` prints a list for one image.
  Predictions(const RunOptions& options, std::vector<std::string> names, bool is_single);

  /// The scores of the subject's last run, with a name for each image.
  void add(const Subject& subject, const Tensor& scores, const std::vector<std::string>& images);

  /// As in `OutputFile`.
  void write();
  void commit();

 private:
  std::string row(const std::string& image, const std::string& label, float probability) const;

  std::string path_;
  std::vector<std::string> names_;
  bool is_single_;
  bool is_json_;
  int64_t top_;
  std::optional<FinalActivation> ending_;
  std::optional<PendingFile> file_;
  int64_t images_ = 0;
  int64_t rows_ = 0;
};

}  // namespace transom::cli
