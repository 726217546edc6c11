#pragma once

#include <chrono>
#include <string>

#include "transom/image.hpp"

namespace transom::cli {

/// Tells on standard error how a run is getting on, and what befell its pictures.
class Tally {
 public:
  /// Of `total` pictures, or whatever `noun` names.
  Tally(int64_t total, std::string noun) : total_(total), noun_(std::move(noun)) {}

  /// A line now and then, once the run has turned out to be long.
  void show_progress(double done);
  /// For a picture that cannot be read or run. A lone one ends the run.
  void pass_over(const std::string& fault);
  void count_stretched(const std::string& path, ImageSize from, ImageSize to);

  /// After the results are written. Throws if pictures were passed over, unless that `is_expected`.
  void finish(bool is_expected, const std::string& advice_on_resizing = {}) const;

 private:
  using Clock = std::chrono::steady_clock;

  int64_t total_;
  std::string noun_;
  Clock::time_point start_ = Clock::now();
  double shown_at_ = 0;
  int64_t bad_ = 0;
  int64_t stretched_ = 0;
  /// Of the first of those.
  std::string stretching_;
};

}  // namespace transom::cli
