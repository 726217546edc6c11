#include "transom/picture_results.hpp"

#include <cmath>
#include <limits>

#include "io/picture.hpp"
#include "network/lower.hpp"
#include "runtime/parallel.hpp"

namespace transom {
namespace {

constexpr int64_t kMostClasses = 1 << 16;
// For one value, in any of these loops.
constexpr double kCyclesPerValue = 3;

void check_image(std::string_view function, const Tensor& image) {
  if (image.rank() != 3 || image.elements() == 0) {
    fail("{}: an image is height x width x channels, but this is {}", function,
         to_string(image.shape()));
  }
}

ImageView<const uint16_t> labels_view(std::string_view function, const Tensor& labels) {
  check_image(function, labels);
  if (labels.shape()[2] != 1 || labels.dtype() != DType::uint16)
    fail<TypeError>("{}: a label map is one channel of uint16, as label_map gives it", function);
  return picture_view<const uint16_t>(labels);
}

template <class Body>
void for_each_row(int64_t rows, int64_t values_in_row, const Body& body) {
  parallel_ranges(rows, kCyclesPerValue * static_cast<double>(values_in_row),
                  [&](int64_t begin, int64_t end) {
                    for (int64_t row = begin; row < end; ++row) body(row);
                  });
}

/// Where a new cell lies among the old ones, with their centres aligned as in PyTorch's bilinear
/// interpolation.
struct Between {
  Between(int64_t index, int64_t old_size, int64_t new_size) {
    const double centre = (static_cast<double>(index) + 0.5) * static_cast<double>(old_size) /
                          static_cast<double>(new_size);
    const double position = std::max(centre - 0.5, 0.0);
    nearest = static_cast<int64_t>(centre);
    first = static_cast<int64_t>(position);
    share = static_cast<float>(position - static_cast<double>(first));
    second = std::min(first + 1, old_size - 1);
  }

  /// A score of minus infinity, as a masked class has, must not turn into NaN.
  float mix(float a, float b) const { return share == 0 ? a : (1 - share) * a + share * b; }

  int64_t nearest;
  int64_t first;
  int64_t second;
  /// Of the second.
  float share;
};

void pick_classes(ImageView<const float> scores, const Between& row,
                  const std::vector<Between>& columns, float threshold, uint16_t* labels) {
  std::vector<float> line(scores.columns);
  std::vector<float> best(columns.size(), threshold);
  std::fill_n(labels, columns.size(), 0);
  for (int64_t channel = 0; channel < scores.channels; ++channel) {
    for (int64_t column = 0; column < scores.columns; ++column) {
      line[column] = row.mix(*scores.at(0, row.first, column, channel),
                             *scores.at(0, row.second, column, channel));
    }
    const auto label = static_cast<uint16_t>(scores.channels == 1 ? 1 : channel);
    for (size_t i = 0; i < columns.size(); ++i) {
      const float score = columns[i].mix(line[columns[i].first], line[columns[i].second]);
      labels[i] = score > best[i] ? label : labels[i];
      best[i] = std::max(best[i], score);
    }
  }
}

/// Calls `paint(pixel, colour)` for the three bytes of each pixel whose class is not 0.
template <class Paint>
void paint_labels(const Tensor& labels, const Tensor& picture, const Paint& paint) {
  const ImageView<const uint16_t> from = labels_view("labels", labels);
  std::vector<Colour> colours(count_labels(labels).size());
  for (int64_t label = 0; label < std::ssize(colours); ++label)
    colours[label] = class_colour(label);
  uint8_t* pixels = picture.data<uint8_t>();
  for_each_row(from.rows, 3 * from.columns, [&](int64_t row) {
    for (int64_t column = 0; column < from.columns; ++column) {
      const uint16_t label = *from.at(0, row, column);
      uint8_t* pixel = pixels + 3 * (row * from.columns + column);
      for (int channel = 0; channel < 3 && label != 0; ++channel)
        pixel[channel] = paint(pixel[channel], colours[label][channel]);
    }
  });
}

}  // namespace

Tensor empty_picture(ImageSize size, int64_t channels) {
  check_picture_size(size.height, size.width);
  return Tensor::empty({size.height, size.width, channels}, DType::uint8);
}

ValueRange write_pixels(const Tensor& values, const std::vector<float>& mean,
                        const std::vector<float>& deviation, const Tensor& picture) {
  check_picture("write_pixels", picture);
  const Shape& shape = picture.shape();
  if (values.shape() != shape) {
    fail("write_pixels: the values are {}, but the picture is {}", to_string(values.shape()),
         to_string(shape));
  }
  for (const std::vector<float>* list : {&mean, &deviation}) {
    if (list->size() != 1 && std::ssize(*list) != shape[2])
      fail("a normalisation of {} numbers does not fit {} channels", list->size(), shape[2]);
  }
  const Tensor floats = values.to(DType::float32);
  const ImageView<const float> from = picture_view<const float>(floats);
  const ImageView<uint8_t> to = picture_view<uint8_t>(picture);
  std::vector<float> least(from.rows);
  std::vector<float> most(from.rows);
  for_each_row(from.rows, from.columns * from.channels, [&](int64_t row) {
    float low = std::numeric_limits<float>::infinity();
    float high = -low;
    for (int64_t channel = 0; channel < from.channels; ++channel) {
      const float scale = 255 * deviation[channel % deviation.size()];
      const float rounding_shift = 255 * mean[channel % mean.size()] + 0.5F;
      const float* value = from.at(0, row, 0, channel);
      uint8_t* pixel = to.at(0, row, 0, channel);
      const int64_t from_step = from.column_stride;
      const int64_t to_step = to.column_stride;
      for (int64_t column = 0, columns = from.columns; column < columns; ++column) {
        const float x = value[column * from_step];
        low = std::min(low, x);
        high = std::max(high, x);
        // In this order, NaN gives 0.
        pixel[column * to_step] =
            static_cast<uint8_t>(std::min(255.0F, std::max(0.0F, x * scale + rounding_shift)));
      }
    }
    least[row] = low;
    most[row] = high;
  });
  return {*std::min_element(least.begin(), least.end()),
          *std::max_element(most.begin(), most.end())};
}

OutputEnding ending_of(const Network& network, const Shape& input) {
  const graph::Graph graph = lower(network.definition(), input).graph;
  const std::vector<size_t> producers = graph.find_producers();
  for (graph::ValueId id = graph.outputs[0]; producers[id] != graph::kNoValue;) {
    const graph::Node& node = graph.nodes[producers[id]];
    if (node.as<graph::ArgExtreme>()) return {.is_argmax = true};
    if (!node.as<graph::Copy>() && !node.as<graph::Narrow>() && !node.as<layers::Reshape>() &&
        !node.as<graph::Transpose>())
      break;
    id = node.inputs[0];
  }
  return {network::final_activation(graph)};
}

Tensor label_map(const Tensor& scores, FinalActivation ending, std::optional<ImageSize> size) {
  check_image("label_map", scores);
  const Shape& shape = scores.shape();
  if (shape[2] > kMostClasses)
    fail("{} classes are past the limit of {} for a label map", shape[2], kMostClasses);
  const ImageSize to = size.value_or(ImageSize{shape[0], shape[1]});
  check_picture_size(to.height, to.width);
  std::vector<Between> columns;
  columns.reserve(to.width);
  for (int64_t column = 0; column < to.width; ++column)
    columns.emplace_back(column, shape[1], to.width);

  const bool are_labels = shape[2] == 1 && !is_floating(scores.dtype());
  const float threshold = shape[2] > 1 ? -INFINITY : ending == FinalActivation::sigmoid ? 0.5F : 0;
  const Tensor floats = scores.to(DType::float32);
  const ImageView<const float> from = picture_view<const float>(floats);
  Tensor result = Tensor::empty({to.height, to.width, 1}, DType::uint16);
  uint16_t* all = result.data<uint16_t>();
  for_each_row(to.height, to.width * shape[2], [&](int64_t index) {
    const Between row(index, shape[0], to.height);
    uint16_t* labels = all + index * to.width;
    if (!are_labels) return pick_classes(from, row, columns, threshold, labels);
    for (const Between& column : columns) {
      const float label = *from.at(0, row.nearest, column.nearest);
      if (label < 0 || label >= kMostClasses)
        fail("a label map holds the classes 0 to {}, but there is a {}", kMostClasses - 1, label);
      *labels++ = static_cast<uint16_t>(label);
    }
  });
  return result;
}

std::vector<int64_t> count_labels(const Tensor& labels) {
  const ImageView<const uint16_t> map = labels_view("count_labels", labels);
  std::vector<int64_t> counts;
  for (int64_t row = 0; row < map.rows; ++row) {
    for (int64_t column = 0; column < map.columns; ++column) {
      const size_t label = *map.at(0, row, column);
      if (label >= counts.size()) counts.resize(label + 1);
      ++counts[label];
    }
  }
  return counts;
}

Colour class_colour(int64_t label) {
  // The label's bits are dealt out to red, green and blue in turn, from their highest bit down.
  Colour colour{};
  for (int bit = 0; bit < 24; ++bit) colour[bit % 3] |= (label >> bit & 1) << (7 - bit / 3);
  return colour;
}

Tensor colour_labels(const Tensor& labels) {
  check_image("colour_labels", labels);
  Tensor picture = Tensor::zeros({labels.shape()[0], labels.shape()[1], 3}, DType::uint8);
  paint_labels(labels, picture, [](int /*pixel*/, int colour) { return colour; });
  return picture;
}

Tensor overlay_labels(const Tensor& picture, const Tensor& labels) {
  const Tensor rgb = with_channels(picture, 3);
  const ImageSize size{rgb.shape()[0], rgb.shape()[1]};
  if (labels.shape() != Shape{size.height, size.width, 1}) {
    fail("overlay_labels: the picture is {}, but the labels are {}", to_string(picture.shape()),
         to_string(labels.shape()));
  }
  Tensor result = empty_picture(size, 3);
  if (rgb.dtype() == DType::uint8) {
    result.copy_from(rgb);
  } else {
    write_pixels(rgb, {0}, {1.0F / 65535}, result);
  }
  // The palette's colours are dark, so they get the larger share.
  paint_labels(labels, result, [](int pixel, int colour) { return (2 * pixel + 3 * colour) / 5; });
  return result;
}

}  // namespace transom
