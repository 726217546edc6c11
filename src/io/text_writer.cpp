#include <cmath>
#include <limits>
#include <vector>

#include "geometry/layout.hpp"
#include "io/picture.hpp"
#include "runtime/fail.hpp"
#include "transom/tensor_text.hpp"

namespace transom {
namespace {

// A wide terminal, and a few screens of it: a digit of MNIST, 28 columns of fractions, still fits.
constexpr int64_t kMaxPrintedElements = 1024;
constexpr int64_t kMaxPrintedColumns = 64;

std::string format_real(double value, DType dtype, int digits) {
  if (std::isnan(value)) return "nan";  // Whatever its sign.
  // Sums of small integers are exact, so they are shown in full.
  constexpr double kLargestShownWhole = 1e9;
  if (value == std::trunc(value) && std::abs(value) < kLargestShownWhole) {
    return fmt::format("{}", static_cast<int64_t>(value));
  }
  if (digits > 0) return fmt::format("{:.{}g}", value, digits);
  return dtype == DType::float64 ? fmt::format("{}", value)
                                 : fmt::format("{}", static_cast<float>(value));
}

/// One row of all channels of one image.
std::vector<std::string> format_cells(const Tensor& row, int digits) {
  std::vector<std::string> cells;
  if (is_floating(row.dtype())) {
    for (const double value : row.to_vector<double>()) {
      cells.push_back(format_real(value, row.dtype(), digits));
    }
  } else {
    for (const int64_t value : row.to_vector<int64_t>()) cells.push_back(std::to_string(value));
  }
  return cells;
}

std::string format_image(const Tensor& image, const TextOptions& options) {
  const int64_t height = image.shape()[2];
  const int64_t width = image.shape()[3];
  const auto cells_of = [&](int64_t row) {
    std::vector<std::string> cells = format_cells(image.slice(2, row, row + 1), options.digits);
    for (std::string& cell : cells) {
      // Between tabs, a reader could take 1.125 for a thousand and more.
      const bool has_three_decimals = cell.size() > 4 && cell[cell.size() - 4] == '.';
      if (options.separator == '\t' && has_three_decimals) cell += '0';
    }
    return cells;
  };
  std::vector<size_t> cell_widths(image.shape()[1] * width);
  for (int64_t row = 0; options.separator == ' ' && row < height; ++row) {
    for (size_t i = 0; const std::string& cell : cells_of(row)) {
      cell_widths[i] = std::max(cell_widths[i], cell.size());
      ++i;
    }
  }
  std::string text;
  for (int64_t row = 0; row < height; ++row) {
    for (int64_t i = 0; const std::string& cell : cells_of(row)) {
      if (i > 0) text += i % width == 0 ? " | " : std::string(1, options.separator);
      text.append(std::max(cell_widths[i++], cell.size()) - cell.size(), ' ') += cell;
    }
    text += '\n';
  }
  return text;
}

/// A plane at a time, each as an image.
std::string format_volumes(const Tensor& tensor, Layout layout) {
  const Tensor volumes =
      tensor.to(Device::cpu())
          .permute(layout == Layout::nchw ? Shape{0, 2, 1, 3, 4} : Shape{0, 1, 4, 2, 3});
  const Shape& shape = volumes.shape();
  const Tensor planes = volumes.reshape({-1, shape[2], shape[3], shape[4]});
  std::string text;
  for (int64_t i = 0; i < planes.shape()[0]; ++i) {
    text += fmt::format("{}{}plane {}:\n{}", i > 0 ? "\n" : "",
                        shape[0] > 1 ? fmt::format("volume {}, ", i / shape[1]) : "", i % shape[1],
                        format_image(planes.slice(0, i, i + 1), {}));
  }
  return text;
}

/// Of the finite values, by Welford's method.
struct Statistics {
  int64_t finite = 0;
  int64_t nans = 0;
  int64_t infinities = 0;
  double min = std::numeric_limits<double>::infinity();
  double max = -std::numeric_limits<double>::infinity();
  double mean = 0;
  double squared_deviations = 0;

  void add(double value) {
    if (!std::isfinite(value)) {
      ++(std::isnan(value) ? nans : infinities);
      return;
    }
    min = std::min(min, value);
    max = std::max(max, value);
    const double deviation = value - mean;
    mean += deviation / static_cast<double>(++finite);
    squared_deviations += deviation * (value - mean);
  }
};

Statistics statistics_of(const Tensor& tensor) {
  const Tensor flat = tensor.reshape({tensor.elements()});
  constexpr int64_t kChunk = 1 << 14;  // Converted at a time, which keeps the copy in cache.
  Statistics statistics;
  for (int64_t first = 0; first < flat.elements(); first += kChunk) {
    const Tensor chunk = flat.slice(0, first, std::min(first + kChunk, flat.elements()));
    for (const double value : chunk.to_vector<double>()) statistics.add(value);
  }
  return statistics;
}

}  // namespace

std::string format_values(const Tensor& tensor, const TextOptions& options) {
  const Tensor batch = as_nchw(tensor.to(Device::cpu()), options.layout);
  const int64_t images = batch.elements() == 0 ? 0 : batch.shape()[0];
  std::string text;
  for (int64_t image = 0; image < images; ++image) {
    if (images > 1) text += fmt::format("{}image {}:\n", image > 0 ? "\n" : "", image);
    text += format_image(batch.slice(0, image, image + 1), options);
  }
  return text;
}

std::string format_summary(const Tensor& tensor) {
  const Statistics found = statistics_of(tensor.to(Device::cpu()));
  std::string text = fmt::format("{} {}", to_string(tensor.shape()), name_of(tensor.dtype()));
  const auto number = [](double value) {
    return format_real(value, DType::float64, TextOptions{}.digits);
  };
  if (found.finite > 0) {
    const double variance = found.squared_deviations / static_cast<double>(found.finite);
    text += fmt::format(", min {}, max {}, mean {}, std {}", number(found.min), number(found.max),
                        number(found.mean), number(std::sqrt(variance)));
  }
  if (found.nans > 0) text += fmt::format(", {} NaN", found.nans);
  if (found.infinities > 0) text += fmt::format(", {} infinite", found.infinities);
  return text + (tensor.elements() == 0 ? ", empty\n" : "\n");
}

std::string format_tensor(const Tensor& tensor, Layout layout) {
  if (tensor.rank() > 5 || tensor.elements() == 0 || tensor.elements() > kMaxPrintedElements)
    return format_summary(tensor);
  const bool is_volume = tensor.rank() == 5;
  const ImageAxes size = is_volume ? name_axes(tensor.shape(), layout, 3)
                                   : name_axes(as_nchw(tensor, layout).shape(), Layout::nchw, 2);
  if (size.channels * size.width > kMaxPrintedColumns) return format_summary(tensor);
  return is_volume ? format_volumes(tensor, layout) : format_values(tensor, {.layout = layout});
}

}  // namespace transom
