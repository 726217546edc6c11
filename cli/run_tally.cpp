#include "run_tally.hpp"

#include <algorithm>
#include <cmath>

#include "output.hpp"
#include "transom/messages.hpp"

namespace transom::cli {

void Tally::show_progress(double done) {
  // The lines grow rarer, so that an hour's run fills a few screens at most.
  const double pause = std::clamp(shown_at_ / 4, 2.0, 30.0);
  const double seconds = std::chrono::duration<double>(Clock::now() - start_).count();
  const double share = done / static_cast<double>(total_);
  if (seconds < shown_at_ + pause || share <= 0 || share >= 1) return;
  shown_at_ = seconds;
  const int64_t left = std::llround(std::ceil(seconds / share - seconds));
  print_message(
      "{}{}%, {}:{:02} left\n",
      total_ > 1 ? fmt::format("{} of {} {}, ", static_cast<int64_t>(done), total_, noun_) : "",
      static_cast<int>(100 * share), left / 60, left % 60);
}

void Tally::pass_over(const std::string& fault) {
  if (total_ == 1) throw Error(fault);
  ++bad_;
  // Other faults begin with the file's name.
  constexpr std::string_view kLead = "cannot read ";
  print_note("passed over " + printable(fault.substr(fault.starts_with(kLead) ? kLead.size() : 0)));
}

void Tally::count_stretched(const std::string& path, ImageSize from, ImageSize to) {
  if (from == to || stretched_++ > 0) return;
  stretching_ = fmt::format("{}x{}, {}from {}x{}", to.height, to.width,
                            total_ > 1 ? fmt::format("such as {} ", printable(path)) : "",
                            from.height, from.width);
}

void Tally::finish(bool is_expected, const std::string& advice_on_resizing) const {
  if (stretched_ > 0) {
    print_message("resized {} to {}, to fit the model; proportions are not kept{}\n",
                  counted(stretched_, "picture"), stretching_, advice_on_resizing);
  }
  if (bad_ == total_ || (bad_ > 0 && !is_expected))
    fail("passed over {} of {} {}", bad_, total_, noun_);
}

}  // namespace transom::cli
