// The layers between convolutions, by their definitions, on one thread. Unlike the vector kernels,
// these keep their sums on the heap.

#include <cmath>
#include <numeric>

#include "kernels/layer_kernels.hpp"
#include "kernels/reference/post_ops.hpp"
#include "kernels/scalars.hpp"
#include "runtime/random.hpp"
#include "tensor/broadcast.hpp"

namespace transom::reference {
namespace {

/// The elements in row-major order, in a shape that the tensor broadcasts to.
std::vector<double> values_of(const Tensor& tensor, const Shape& shape) {
  return broadcast(tensor, shape).to_vector<double>();
}

void write(const std::vector<double>& values, const Tensor& to) {
  to.copy_from(Tensor::borrow(values.data(), to.shape()));
}

Binary binary_of(Reduction reduction) {
  if (reduction == Reduction::max) return Binary::maximum;
  if (reduction == Reduction::min) return Binary::minimum;
  return reduction == Reduction::product ? Binary::multiply : Binary::add;
}

std::vector<TapTable::Tap> taps_of(const TapTable& table, int64_t output) {
  if (table.starts.empty()) return {{output}};
  return {table.of(output).begin(), table.of(output).end()};
}

double mapped(const ColumnAffine& map, const float* input, int64_t i) {
  const int64_t c = i % map.channels;
  return (static_cast<double>(input[i]) - map.mean[c]) * map.scale[c] + map.shift[c];
}

/// The gradient before the map's activation.
double unactivated(const ColumnAffine& map, const float* input, int64_t i, double gradient) {
  // A clip is flat at the same inputs as outputs.
  return apply({PostOp::Kind::activation_gradient, map.activation}, gradient,
               mapped(map, input, i));
}

double through_norm(const NormGradient& norm, int64_t i, double gradient) {
  const int64_t c = i % norm.map.channels;
  const double centred = static_cast<double>(norm.input[i]) - norm.map.mean[c];
  return norm.map.scale[c] * (gradient - norm.intercept[c] - centred * norm.slope[c]);
}

/// Where one tap of output `i`'s window lies in the input, or -1 in the padding.
int64_t tap_of(const SmallMaxPool& pool, int64_t i, int tap) {
  const int64_t pixel = i / pool.channels;
  const int64_t line = pixel / pool.width.output;
  const int64_t row = pool.height.position(line % pool.height.output, tap / pool.width.kernel);
  const int64_t column = pool.width.position(pixel % pool.width.output, tap % pool.width.kernel);
  if (row < 0 || row >= pool.height.input || column < 0 || column >= pool.width.input) return -1;
  return ((line / pool.height.output * pool.height.input + row) * pool.width.input + column) *
             pool.channels +
         i % pool.channels;
}

int64_t outputs_of(const SmallMaxPool& pool) {
  return pool.images * pool.height.output * pool.width.output * pool.channels;
}

/// The place in `indexed`, counted in row-major order, that each of the indices names.
std::vector<int64_t> places_named(int axis, const Tensor& indices, const Shape& indexed) {
  std::vector<int64_t> places = indices.to_vector<int64_t>();
  const Strides own = contiguous_strides(indices.shape());
  for (int64_t i = 0; i < std::ssize(places); ++i) {
    const int64_t index = checked_index(std::exchange(places[i], 0), indexed[axis]);
    for (int k = 0; k < indexed.rank(); ++k)
      places[i] = places[i] * indexed[k] + (k == axis ? index : i / own[k] % indices.shape()[k]);
  }
  return places;
}

/// Element `i` of a row-major tensor, as a view.
Tensor element(const Tensor& tensor, int64_t i) {
  return tensor.reshape({tensor.elements()}).slice(0, i, i + 1);
}

class PlainKernels final : public LayerKernels {
 public:
  void copy(const Tensor& from, const Tensor& to) const override { to.copy_from(from); }

  void elementwise(const Tensor& from, const PostOps& post_ops, const Tensor& to) const override {
    std::vector<double> values = values_of(from, to.shape());
    const Tensor* next = post_ops.operands.data();
    for (const PostOp& step : post_ops.steps) {
      const std::vector<double> operand =
          step.has_operand() ? values_of(*next++, to.shape()) : values;
      for (size_t i = 0; i < values.size(); ++i)
        values[i] = static_cast<float>(apply(step, values[i], operand[i]));
    }
    write(values, to);
  }

  void reduce(Reduction reduction, const Tensor& from, const Tensor& to,
              Workspace& /*workspace*/) const override {
    Shape order;
    for (const bool reduced : {false, true}) {
      for (int axis = 0; axis < from.rank(); ++axis) {
        if ((to.shape()[axis] == 1) == reduced) order.push_back(axis);
      }
    }
    std::vector<double> terms = from.permute(order).to_vector<double>();
    for (double& term : terms) term *= reduction == Reduction::sum_of_squares ? term : 1;
    std::vector<double> results(to.elements());
    const size_t count = terms.size() / results.size();
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = terms[i * count];
      for (size_t k = 1; k < count; ++k)
        results[i] = combine(binary_of(reduction), results[i], terms[i * count + k]);
      if (reduction == Reduction::mean) results[i] /= static_cast<double>(count);
    }
    write(results, to);
  }

  void moments(const Tensor& from, float* mean, float* variance,
               Workspace& /*workspace*/) const override {
    const std::vector<double> terms = from.permute({0, 2, 1}).to_vector<double>();
    const int64_t count = from.shape()[1];
    for (int64_t i = 0; i < from.elements() / count; ++i) {
      const std::span line(terms.data() + i * count, count);
      double centre = 0;
      double squares = 0;
      for (const double x : line) centre += x / count;
      for (const double x : line) squares += (x - centre) * (x - centre);
      mean[i] = static_cast<float>(centre);
      variance[i] = static_cast<float>(squares / count);
    }
  }

  void softmax(bool logarithm, const Tensor& from, float* to) const override {
    const Tensor lines = from.permute({0, 2, 1});
    std::vector<double> values = lines.to_vector<double>();
    const int64_t count = from.shape()[1];
    for (auto first = values.begin(); first != values.end(); first += count) {
      const std::span line(first, count);
      const double* winner = &*std::max_element(line.begin(), line.end());
      const double largest = *winner;
      double others = 0;
      for (double& x : line) {
        x -= largest;
        others += &x == winner ? std::expm1(x) : std::exp(x);
      }
      for (double& x : line) x = logarithm ? x - std::log1p(others) : std::exp(x) / (1 + others);
    }
    write(values, Tensor::borrow(to, from.shape()).permute({0, 2, 1}));
  }

  void arg_extreme(Ranking ranking, const Tensor& from, int64_t* positions) const override {
    const std::vector<double> values = from.permute({0, 2, 1}).to_vector<double>();
    const auto beats = [&](double a, double b) {
      return std::isnan(a) ? !std::isnan(b) : ranking.smallest ? a < b : a > b;
    };
    const int64_t count = from.shape()[1];
    for (auto line = values.begin(); line != values.end(); line += count) {
      int64_t best = 0;
      for (int64_t i = 1; i < count; ++i) {
        if (ranking.prefers_later ? !beats(line[best], line[i]) : beats(line[i], line[best]))
          best = i;
      }
      *positions++ = best;
    }
  }

  void top_k(bool smallest, int64_t count, const Tensor& from, float* values, int64_t* positions,
             Workspace& /*workspace*/) const override {
    const auto is_larger = [](float a, float b) { return std::isnan(a) ? !std::isnan(b) : a > b; };
    std::vector<int64_t> order(from.shape()[1]);
    for (int64_t row = 0; row < from.shape()[0]; ++row) {
      const float* line = from.data<const float>() + row * from.shape()[1];
      std::iota(order.begin(), order.end(), 0);
      std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
        if (is_larger(line[a], line[b])) return !smallest;
        return is_larger(line[b], line[a]) ? smallest : a < b;
      });
      positions = std::copy_n(order.begin(), count, positions);
      for (int64_t i = 0; i < count; ++i) *values++ = line[order[i]];
    }
  }

  void combine_integers(Binary binary, const Tensor& left, const Tensor& right,
                        const Tensor& to) const override {
    std::vector<int64_t> values = broadcast(left, to.shape()).to_vector<int64_t>();
    const std::vector<int64_t> others = broadcast(right, to.shape()).to_vector<int64_t>();
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = integer_result(binary, values[i], others[i]);
    to.copy_from(Tensor::borrow(values.data(), to.shape()));
  }

  void narrow(DType dtype, const Tensor& from, const Tensor& to) const override {
    std::vector<int64_t> values(from.elements());
    const auto cut = [&](const auto& all) {
      std::transform(all.begin(), all.end(), values.begin(), Narrowing(dtype));
    };
    is_floating(from.dtype()) ? cut(from.to_vector<float>()) : cut(from.to_vector<int64_t>());
    to.copy_from(Tensor::borrow(values.data(), to.shape()));
  }

  void gather(int axis, const Tensor& from, const Tensor& indices,
              const Tensor& to) const override {
    const Tensor source = from.contiguous();
    const Tensor result = Tensor::empty(to.shape(), to.dtype());
    for (int64_t i = 0; const int64_t place : places_named(axis, indices, from.shape()))
      element(result, i++).copy_from(element(source, place));
    to.copy_from(result);
  }

  void scatter(int axis, const Tensor& from, const Tensor& indices,
               const Tensor& to) const override {
    const Tensor source = from.contiguous();
    const Tensor result = to.contiguous();
    for (int64_t i = 0; const int64_t place : places_named(axis, indices, to.shape()))
      element(result, place).copy_from(element(source, i++));
    if (!to.is_contiguous()) to.copy_from(result);
  }

  void scatter_into_planes(const Tensor& from, const Tensor& indices,
                           const Tensor& to) const override {
    std::vector<double> results(to.elements());
    const std::vector<double> values = from.to_vector<double>();
    for (size_t i = 0; const int64_t index : indices.to_vector<int64_t>())
      results[checked_index(index, to.elements())] = values[i++];
    write(results, to);
  }

  void resample(const Tensor& from, const TapTable& rows, const TapTable& columns, float fill,
                const Tensor& to, Workspace& /*workspace*/) const override {
    const Shape& size = to.shape();
    std::vector<double> results(to.elements());
    for (int64_t i = 0; i < to.elements(); ++i) {
      const int64_t pixel = i / size[3];
      const std::vector<TapTable::Tap> down = taps_of(rows, pixel / size[2] % size[1]);
      const std::vector<TapTable::Tap> across = taps_of(columns, pixel % size[2]);
      if (down.empty() || across.empty()) results[i] = fill;
      for (const TapTable::Tap& row : down) {
        for (const TapTable::Tap& column : across) {
          results[i] +=
              static_cast<double>(row.weight) * column.weight *
              from.at({pixel / size[2] / size[1], row.source, column.source, i % size[3]});
        }
      }
    }
    write(results, to);
  }

  std::shared_ptr<const void> pack_matrix(const Tensor& /*right*/) const override { return {}; }

  void multiply(const MatrixProduct& product, const Tensor& to,
                Workspace& /*workspace*/) const override {
    const int64_t rows = to.shape()[to.rank() - 2];
    const int64_t columns = to.shape()[to.rank() - 1];
    const int64_t depth = product.left.shape()[to.rank() - 1];
    const std::vector<double> left = product.left.to_vector<double>();
    const std::vector<double> right = product.right.to_vector<double>();
    std::vector<double> sums = product.bias.defined() ? values_of(product.bias, to.shape())
                                                      : std::vector<double>(to.elements());
    for (int64_t i = 0; i < to.elements(); ++i) {
      const int64_t row = i / columns;
      for (int64_t k = 0; k < depth; ++k)
        sums[i] += left[row * depth + k] * right[(row / rows * depth + k) * columns + i % columns];
    }
    write(sums, to);
    elementwise(to, product.post_ops, to);
  }

  void normalise(const ColumnAffine& map, const float* input, const float* residual,
                 float* output) const override {
    for (int64_t i = 0; i < map.rows * map.channels; ++i) {
      const double y = mapped(map, input, i) + (residual != nullptr ? residual[i] : 0);
      output[i] = static_cast<float>(activate(map.activation, y));
    }
  }

  void normalisation_sums(const ColumnAffine& map, const float* input, const float* output_gradient,
                          double* sums, double* products, Workspace& /*workspace*/) const override {
    for (int64_t c = 0; c < map.channels; ++c) {
      sums[c] = products[c] = 0;
      for (int64_t i = c; i < map.rows * map.channels; i += map.channels) {
        const double gradient = unactivated(map, input, i, output_gradient[i]);
        sums[c] += gradient;
        products[c] += gradient * (static_cast<double>(input[i]) - map.mean[c]);
      }
    }
  }

  void normalisation_gradient(const NormGradient& norm, const float* output_gradient,
                              float* input_gradient) const override {
    for (int64_t i = 0; i < norm.map.rows * norm.map.channels; ++i) {
      input_gradient[i] = static_cast<float>(
          through_norm(norm, i, unactivated(norm.map, norm.input, i, output_gradient[i])));
    }
  }

  void max_pool(const SmallMaxPool& pool, const ColumnAffine* before, const float* input,
                const PoolResults& results) const override {
    for (int64_t i = 0; i < outputs_of(pool); ++i) {
      double best = -HUGE_VAL;
      int winner = SmallMaxPool::kNoWinner;
      for (int tap = 0; tap < pool.height.kernel * pool.width.kernel; ++tap) {
        const int64_t at = tap_of(pool, i, tap);
        if (at < 0) continue;
        const double value = before != nullptr ? mapped(*before, input, at) : input[at];
        if (value > best || winner == SmallMaxPool::kNoWinner) winner = tap;
        best = combine(Binary::maximum, best, value);
      }
      if (before != nullptr) results.winning_inputs[i] = input[tap_of(pool, i, winner)];
      const bool is_blocked = pool.relu && best <= 0;
      results.maxima[i] = is_blocked ? 0 : static_cast<float>(best);
      results.winners[i] = is_blocked ? SmallMaxPool::kNoWinner : winner;
    }
  }

  void max_pool_gradient(const SmallMaxPool& pool, const NormGradient* before,
                         const float* output_gradient, const uint8_t* winners,
                         float* input_gradient) const override {
    std::vector<double> sums(pool.images * pool.height.input * pool.width.input * pool.channels);
    for (int64_t i = 0; i < outputs_of(pool); ++i) {
      if (winners[i] != SmallMaxPool::kNoWinner)
        sums[tap_of(pool, i, winners[i])] += output_gradient[i];
    }
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      input_gradient[i] =
          static_cast<float>(before != nullptr ? through_norm(*before, i, sums[i]) : sums[i]);
    }
  }

  /// Each stretch of the values has a key, which MurmurHash3's finaliser mixes with the position.
  void drop(double rate, uint64_t seed, int64_t count, const float* input,
            float* output) const override {
    constexpr int64_t kStretch = 16384;
    const auto scale = static_cast<float>(rate < 1 ? 1 / (1 - rate) : 0);
    for (int64_t i = 0; i < count; ++i) {
      const uint64_t key = random_bits(seed, i / kStretch);
      auto bits = static_cast<uint32_t>(key + i % kStretch);
      bits = (bits ^ (bits >> 16)) * 0x85EBCA6BU + static_cast<uint32_t>(key >> 32);
      bits = (bits ^ (bits >> 13)) * 0xC2B2AE35U;
      bits = (bits ^ (bits >> 16)) * 0x85EBCA6BU;
      output[i] = bits >> 8 < static_cast<uint32_t>(rate * (1 << 24)) ? 0 : input[i] * scale;
    }
  }
};

}  // namespace

const LayerKernels& layer_kernels() {
  static const PlainKernels kernels;
  return kernels;
}

}  // namespace transom::reference
