#include "kernels/cpu/integer/word_panels.hpp"

#include "kernels/cpu/conv/costs.hpp"

namespace transom::cpu {

WordPanels::WordPanels(const Task& task, const ChannelUnits& units, int64_t words, int64_t matrices)
    : lanes_(task.simd->tiles.lanes),
      panel_width_(task.simd->integers.panel_width),
      units_(units),
      words_(words),
      matrices_(matrices),
      phases_(task.phases),
      network_bytes_(task.surroundings.weight_bytes),
      padded_group_(round_up(task.correlation.group_outputs(), lanes_)),
      matrix_words_(checked_mul(task.correlation.geometry.groups * padded_group_, words)) {}

ChannelUnits WordPanels::units_of(const Task& task) {
  const int lanes = task.simd->tiles.lanes;
  const int64_t outputs = task.correlation.group_outputs();
  const int64_t panels = ceil_div(outputs, task.simd->integers.panel_width);
  return {task.correlation.geometry.groups, outputs, round_up(ceil_div(outputs, panels), lanes)};
}

void WordPanels::allocate() {
  memory_ = transom::allocate(checked_mul(matrix_words_, matrices_ * int64_t{sizeof(int32_t)}));
}

void WordPanels::clear(int64_t unit) const {
  for (int64_t matrix = 0; matrix < matrices_; ++matrix)
    std::fill_n(panel(unit, matrix), words_ * width(unit), 0);
}

int32_t* WordPanels::panel(int64_t unit, int64_t matrix) const {
  return static_cast<int32_t*>(memory_.get()) + matrix * matrix_words_ +
         (units_.group_of(unit) * padded_group_ + units_.within_group(unit).begin) * words_;
}

int64_t WordPanels::width(int64_t unit) const {
  return round_up(units_.within_group(unit).size(), lanes_);
}

void WordPanels::multiply(Multiply kernel, IntegerProduct product, Range units, int64_t matrix,
                          bool fetches_ahead) const {
  // Fetching so few weights ahead costs the tiles more than it saves them.
  constexpr double kCachedBytes = 32 << 10;
  fetches_ahead = fetches_ahead && layer_bytes() > kCachedBytes;
  Requantisation& requantisation = product.requantisation;
  const int64_t result_bytes = size_of(requantisation.result);
  const int32_t* first = panel(units.begin, matrix);
  product.weights = first;
  for (int64_t left = units_.channels(units).size(); left > 0; left -= product.channels) {
    product.channels = static_cast<int>(std::min(left, units_.width()));
    const int32_t* next = product.weights + round_up(product.channels, lanes_) * words_;
    if (left == product.channels && matrix + 1 < matrices_) next = first + matrix_words_;
    product.next_weights = fetches_ahead ? next : nullptr;
    kernel(product);
    product.weights = next;
    product.output += product.channels * result_bytes;
    if (requantisation.bias != nullptr) requantisation = requantisation.from(product.channels);
  }
}

double WordPanels::cycles(int64_t pixels, int64_t runs, int64_t units,
                          bool is_one_instruction) const {
  const auto vectors = static_cast<double>(ceil_div(units_.width(), lanes_));
  // A tile holds six times the sums of its widest row.
  const int64_t tall = std::min<int64_t>(6 * panel_width_ / round_up(units_.width(), lanes_), 8);
  const auto tiles = static_cast<double>(ceil_div(pixels, tall));
  const double height = std::max(pixels / tiles, tall - 1.0);
  // A separate addition has a third unit to itself, except with vectors of 512 bits.
  const double word = cost::multiply_add(lanes_) * (is_one_instruction ? 1 : lanes_ > 8 ? 2 : 1.35);
  const double step =
      std::max(height * vectors * word, (height * 0.5 + (vectors + 1) * cost::load(lanes_)));
  const double tile = words_ * step + 2.0 * runs + 2 * height * vectors + 16;
  const double fetching = static_cast<double>(matrix_words_) * matrices_ * units / units_.count() *
                          cost::weight_stream(layer_bytes(), network_bytes_);
  return cost::overlapped((tiles * tile + cost::kCall) * units * matrices_, fetching);
}

}  // namespace transom::cpu
