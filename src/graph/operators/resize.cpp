// The operators whose outputs are weighted sums along an axis: Resize and Gather. Positions are
// worked out in float32, as the frameworks do: rounding decides which of two neighbours is taken.

#include "graph/operators/resize.hpp"

#include <cmath>
#include <numeric>

#include "graph/operators/rules.hpp"
#include "runtime/memory_limit.hpp"

namespace transom::graph {
namespace {

using layers::Resize;
using Coordinates = Resize::Coordinates;

float position(const Resize& resize, const Resize::ResizedAxis& axis, float inputs, float x) {
  const auto outputs = static_cast<float>(axis.outputs);
  const auto scale = static_cast<float>(axis.scale);
  const float centred = (x + 0.5F) / scale - 0.5F;
  // clang-format off
  switch (resize.coordinates) {
    case Coordinates::upsample:             return x * static_cast<float>(1 / axis.scale);
    case Coordinates::asymmetric:           return x / scale;
    case Coordinates::half_pixel:           return centred;
    case Coordinates::pytorch_half_pixel:   return axis.outputs == 1 ? 0 : centred;
    case Coordinates::half_pixel_symmetric: return inputs / 2 * (1 - outputs / (scale * inputs)) + centred;
    case Coordinates::tf_half_pixel_for_nn: return (x + 0.5F) / scale;
    case Coordinates::align_corners:        return axis.outputs == 1 ? 0 : x * (inputs - 1) / (outputs - 1);
    case Coordinates::tf_crop_and_resize:   break;
  }
  // clang-format on
  if (axis.outputs == 1) return (axis.start + axis.end) / 2 * (inputs - 1);
  return axis.start * (inputs - 1) + x * (axis.end - axis.start) * (inputs - 1) / (outputs - 1);
}

double nearest(Resize::Rounding rounding, double scale, double x) {
  // clang-format off
  switch (rounding) {
    case Resize::Rounding::floor:                  return std::floor(x);
    case Resize::Rounding::ceil:                   return std::ceil(x);
    case Resize::Rounding::round_prefer_floor:     return std::ceil(x - 0.5);
    case Resize::Rounding::round_prefer_ceil:      return std::floor(x + 0.5);
    case Resize::Rounding::floor_unless_shrinking: break;
  }
  // clang-format on
  return scale < 1 ? std::ceil(x) : std::floor(x);
}

/// How far the filter reaches to either side, in inputs, unless antialiasing widens it.
double reach_of(Resize::Filter filter) {
  return filter == Resize::Filter::cubic ? 2 : filter == Resize::Filter::linear ? 1 : 0.5;
}

/// A triangle, or the cubic convolution kernel of Keys.
double weight_at(const Resize& resize, double distance) {
  if (resize.filter == Resize::Filter::linear) return 1 - distance;
  const double a = resize.cubic_slope;
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return a * (distance - 1) * (distance - 2) * (distance - 2);
}

/// The filter around `x`, which antialiasing widens when it shrinks. A tap of no weight is left
/// out, so that a NaN there does not reach the output.
void add_neighbours(const Resize& resize, double scale, int64_t inputs, double x,
                    std::vector<TapTable::Tap>& taps) {
  const double widening = resize.antialias ? 1 / std::min(scale, 1.0) : 1;
  const double reach = widening * reach_of(resize.filter);
  const size_t first = taps.size();
  double sum = 0;
  for (auto i = static_cast<int64_t>(std::floor(x - reach)) + 1; static_cast<double>(i) < x + reach;
       ++i) {
    const int64_t source = std::clamp<int64_t>(i, 0, inputs - 1);
    const auto weight =
        static_cast<float>(weight_at(resize, std::abs(static_cast<double>(i) - x) / widening));
    if (weight == 0 || (source != i && resize.exclude_outside)) continue;
    if (taps.size() == first || taps.back().source != source) taps.push_back({source, 0});
    taps.back().weight += weight;
    sum += weight;
  }
  for (size_t i = first; i < taps.size(); ++i) taps[i].weight /= static_cast<float>(sum);
}

/// Gives each input the outputs that read it, which is the table of the gradient.
TapTable transposed(const TapTable& table, int64_t inputs) {
  TapTable result{std::vector<size_t>(inputs + 1), table.taps};
  for (const TapTable::Tap& tap : table.taps) ++result.starts[tap.source + 1];
  std::partial_sum(result.starts.begin(), result.starts.end(), result.starts.begin());
  std::vector<size_t> next = result.starts;
  for (int64_t output = 0; output + 1 < std::ssize(table.starts); ++output) {
    for (const TapTable::Tap& tap : table.of(output))
      result.taps[next[tap.source]++] = {output, tap.weight};
  }
  return result;
}

/// For each plane of a resized volume, the table of its rows, whose sources count through the rows
/// of all the input's planes.
std::vector<TapTable> rows_of_planes(const TapTable& planes, const TapTable& rows,
                                     int64_t input_rows) {
  check_memory("the table of a resized volume",
               sizeof(TapTable::Tap) *
                   static_cast<double>(planes.taps.size() + planes.starts.size()) *
                   static_cast<double>(rows.taps.size() + rows.starts.size()));
  std::vector<TapTable> tables;
  for (int64_t z = 0; z + 1 < std::ssize(planes.starts); ++z) {
    TapTable& table = tables.emplace_back(TapTable{{0}});
    for (int64_t y = 0; y + 1 < std::ssize(rows.starts); ++y) {
      for (const TapTable::Tap& plane : planes.of(z)) {
        for (const TapTable::Tap& row : rows.of(y))
          table.taps.push_back({plane.source * input_rows + row.source, plane.weight * row.weight});
      }
      table.starts.push_back(table.taps.size());
    }
  }
  return tables;
}

/// Resamples `axis` of a tensor of the shape `source`, and with further tables the next ones too.
Kernel resampling(std::string name, const Shape& source, const Shape& order, int axis,
                  std::vector<TapTable> tables, float fill, bool backward,
                  const LayerKernels& kernels) {
  const auto count = static_cast<int>(tables.size());
  const auto place = static_cast<int>(inverse(order)[axis]);
  const int after = place + count;
  // A lone axis counts as the rows, unless its elements are too small to be tasks.
  constexpr int64_t kMinRowFloats = 256;
  const int64_t inner = elements_between(permuted(source, order), after, source.rank());
  const int first_column = count > 1 || inner < kMinRowFloats ? after - 1 : after;
  std::vector<TapTable> rows(1);
  if (count == 3) {
    rows = rows_of_planes(tables[0], tables[1], source[axis + 1]);
  } else if (first_column > place) {
    rows[0] = std::move(tables[0]);
  }
  TapTable columns = first_column < after ? std::move(tables.back()) : TapTable();
  return {std::move(name),
          [=, &kernels, rows = std::move(rows), columns = std::move(columns)](const Operands& t) {
            const auto four_axes = [&](const Shape& x) {
              return Shape{elements_between(x, 0, place), elements_between(x, place, first_column),
                           elements_between(x, first_column, after), inner};
            };
            const Tensor from = (backward ? t.inputs.back() : t.inputs[0]).permute(order);
            const Tensor whole = t.outputs[0].permute(order);
            for (int64_t plane = 0; plane < std::ssize(rows); ++plane) {
              const auto resample = [&](const Tensor& x, const Tensor& y) {
                kernels.resample(x.reshape(four_axes(x.shape())), rows[plane], columns, fill,
                                 y.reshape(four_axes(y.shape())), t.workspace);
              };
              const Tensor to = count == 3 ? whole.slice(place, plane, plane + 1) : whole;
              if (view_strides(to.shape(), to.strides(), four_axes(to.shape()))) {
                resample(from, to);
                continue;
              }
              // The planes of one image do not continue those of another.
              for (int64_t i = 0; i < to.shape()[0]; ++i)
                resample(from.slice(0, i, i + 1), to.slice(0, i, i + 1));
            }
          }};
}

}  // namespace

double count_taps(const Resize& resize, const Resize::ResizedAxis& axis, int64_t inputs) {
  const int64_t covered = resize.antialias ? std::max(inputs, axis.outputs) : axis.outputs;
  return static_cast<double>(covered) * 2 * reach_of(resize.filter);
}

TapTable taps_of(const Resize& resize, const Resize::ResizedAxis& axis, int64_t inputs) {
  check_memory("the table of a resized axis",
               2 * sizeof(TapTable::Tap) * count_taps(resize, axis, inputs));
  const bool repeats =
      resize.coordinates == Coordinates::upsample && axis.scale == std::floor(axis.scale);
  const auto last = static_cast<double>(inputs - 1);
  TapTable table{{0}};
  for (int64_t i = 0; i < axis.outputs; ++i) {
    const float x = position(resize, axis, static_cast<float>(inputs), static_cast<float>(i));
    if (repeats) {
      table.taps.push_back({i / static_cast<int64_t>(axis.scale)});
    } else if (resize.coordinates == Coordinates::tf_crop_and_resize && !(x >= 0 && x <= last)) {
      // No taps: it lies outside the input.
    } else if (resize.filter == Resize::Filter::nearest) {
      table.taps.push_back({static_cast<int64_t>(
          std::fmin(std::fmax(nearest(resize.rounding, axis.scale, x), 0), last))});
    } else {
      add_neighbours(resize, axis.scale, inputs, x, table.taps);
    }
    table.starts.push_back(table.taps.size());
  }
  return table;
}

template <>
struct Rules<Resize> : WithoutWeights {
  static std::string describe(const Resize& op, NodeRef /*node*/) {
    constexpr std::array kFilters{"nearest", "linear", "cubic"};
    return fmt::format("Resize[{}]", kFilters[static_cast<size_t>(op.filter)]);
  }

  static ResultTypes infer(const Resize& op, NodeRef node) {
    Shape shape = node.input().shape;
    for (const Resize::ResizedAxis& axis : op.axes) {
      if (shape[axis.axis] == 0 && axis.outputs > 0)
        fail("the input {} is empty", to_string(node.input().shape));
      shape[axis.axis] = axis.outputs;
    }
    return {{shape}};
  }

  /// Its axes must be neighbours in memory too. Where the node's readers wish for row-major order,
  /// an enlargement turns its input, which is much less than its result.
  static LayoutNeeds layout(const Resize& op, NodeRef node, const KernelOptions& /*options*/) {
    const int rank = node.input().shape.rank();
    const int first = op.axes[0].axis;
    Shape order = order_of(node.input());
    const auto count = static_cast<int>(op.axes.size());
    const Shape places = inverse(order);
    for (int i = 1; i < count; ++i) {
      if (places[first + i] == places[first] + i) continue;
      order = rank == count + 2 && first == 2 ? channels_last(rank, Layout::nchw, count)
                                              : all_axes(rank);
    }
    if (node.node.order == all_axes(rank) &&
        node.output().shape.elements() / 2 >= node.input().shape.elements())
      order = all_axes(rank);
    return {.order = order,
            .dense_inputs = kFirstInput,
            .takes_strided_output =
                rank == count + 2 && order[0] != first && (count > 1 || order[1] == first)};
  }

  static Kernel kernel(const Resize& op, NodeRef node, const KernelOptions& options) {
    std::vector<TapTable> tables;
    tables.reserve(op.axes.size());
    for (const Resize::ResizedAxis& axis : op.axes)
      tables.push_back(taps_of(op, axis, node.input().shape[axis.axis]));
    return resampling("resize", node.input().shape, node.node.order, op.axes[0].axis,
                      std::move(tables), op.fill,
                      /*backward=*/false, options.kernels());
  }

  static void differentiate(const Resize& /*op*/, Backprop& g) { g.add_backward({}, g.gradient()); }

  static Kernel backward(const Resize& op, NodeRef node, const KernelOptions& options) {
    std::vector<TapTable> tables;
    for (const Resize::ResizedAxis& axis : op.axes) {
      const int64_t inputs = node.input().shape[axis.axis];
      tables.push_back(transposed(taps_of(op, axis, inputs), inputs));
    }
    return resampling("resize gradient", node.output().shape, node.node.order, op.axes[0].axis,
                      std::move(tables), 0,
                      /*backward=*/true, options.kernels());
  }
};

template <>
struct Rules<Gather> : WithoutWeights {
  static std::string describe(const Gather& op, NodeRef /*node*/) {
    return fmt::format("{}[axis {}]", op.scatters_into ? "Scatter" : "Gather", op.axis);
  }

  static ResultTypes infer(const Gather& op, NodeRef node) {
    Shape shape = node.input().shape;
    shape[op.axis] = op.scatters_into.value_or(std::ssize(*op.sources));
    return {{shape}};
  }

  static LayoutNeeds layout(const Gather& /*op*/, NodeRef node, const KernelOptions& /*options*/) {
    return {order_of(node.input()), kFirstInput};
  }

  static Kernel kernel(const Gather& op, NodeRef node, const KernelOptions& options) {
    TapTable table{{0}};
    for (const int64_t source : *op.sources) {
      table.taps.push_back({source});
      table.starts.push_back(table.taps.size());
    }
    if (op.scatters_into) table = transposed(table, *op.scatters_into);
    return resampling("gather", node.input().shape, node.node.order, op.axis, {std::move(table)}, 0,
                      /*backward=*/false, options.kernels());
  }

  static void differentiate(const Gather& op, Backprop& g) {
    const std::optional<int64_t> into =
        op.scatters_into ? std::nullopt : std::optional(g.input().shape[op.axis]);
    g.give(0, g.builder.add(Gather{op.axis, op.sources, into}, {g.gradient()}));
  }
};

template const Operator& definition<Resize>();
template const Operator& definition<Gather>();

}  // namespace transom::graph
