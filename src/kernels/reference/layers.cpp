// The layers between convolutions, by their definitions, on one thread. Unlike the vector kernels,
// these keep their sums on the heap.

#include <cmath>

#include "kernels/layer_kernels.hpp"
#include "kernels/reference/post_ops.hpp"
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

/// Where one corner of output `i`'s square lies in the input.
int64_t corner_of(const MaxPool2x2& pool, int64_t i, int corner) {
  const int64_t pixel = i / pool.channels;
  const int64_t line = pixel / (pool.columns / 2);
  const int64_t row = line / (pool.rows / 2) * pool.rows + line % (pool.rows / 2) * 2 + corner / 2;
  return (row * pool.columns + pixel % (pool.columns / 2) * 2 + corner % 2) * pool.channels +
         i % pool.channels;
}

int64_t outputs_of(const MaxPool2x2& pool) {
  return pool.images * (pool.rows / 2) * (pool.columns / 2) * pool.channels;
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
    const std::vector<double> terms = from.permute(order).to_vector<double>();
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

  void normalise(const ColumnAffine& map, const float* input, float* output) const override {
    for (int64_t i = 0; i < map.rows * map.channels; ++i) {
      const double y = mapped(map, input, i);
      output[i] = static_cast<float>(map.relu && y <= 0 ? 0 : y);
    }
  }

  void normalisation_gradient(const ColumnAffine& map, const float* inverse_deviation,
                              const float* input, const float* output_gradient,
                              float* input_gradient, float* weight_gradient, float* bias_gradient,
                              Workspace& /*workspace*/) const override {
    const int64_t elements = map.rows * map.channels;
    for (int64_t c = 0; c < map.channels; ++c) {
      const auto gradient = [&](int64_t i) -> double {
        return map.relu && mapped(map, input, i) <= 0 ? 0 : output_gradient[i];
      };
      const auto standard = [&](int64_t i) {
        return (static_cast<double>(input[i]) - map.mean[c]) * inverse_deviation[c];
      };
      double sum = 0;
      double products = 0;
      for (int64_t i = c; i < elements; i += map.channels) {
        sum += gradient(i);
        products += gradient(i) * standard(i);
      }
      if (bias_gradient != nullptr) bias_gradient[c] = static_cast<float>(sum);
      if (weight_gradient != nullptr) weight_gradient[c] = static_cast<float>(products);
      for (int64_t i = c; input_gradient != nullptr && i < elements; i += map.channels) {
        input_gradient[i] = static_cast<float>(
            map.scale[c] * (gradient(i) - (sum + standard(i) * products) / map.rows));
      }
    }
  }

  void max_pool_2x2(const MaxPool2x2& pool, const float* input, float* output,
                    uint8_t* corners) const override {
    for (int64_t i = 0; i < outputs_of(pool); ++i) {
      output[i] = input[corner_of(pool, i, corners[i] = 0)];
      for (uint8_t corner = 1; corner < 4; ++corner) {
        const float value = input[corner_of(pool, i, corner)];
        if (value > output[i]) corners[i] = corner;
        output[i] = static_cast<float>(combine(Binary::maximum, output[i], value));
      }
      if (!pool.relu || !(output[i] <= 0)) continue;
      output[i] = 0;
      corners[i] = MaxPool2x2::kNoCorner;
    }
  }

  void max_pool_2x2_gradient(const MaxPool2x2& pool, const float* output_gradient,
                             const uint8_t* corners, float* input_gradient) const override {
    std::fill_n(input_gradient, pool.images * pool.rows * pool.columns * pool.channels, 0.0F);
    for (int64_t i = 0; i < outputs_of(pool); ++i) {
      if (corners[i] != MaxPool2x2::kNoCorner)
        input_gradient[corner_of(pool, i, corners[i])] = output_gradient[i];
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
