// The layers of quantised networks by their definitions.

#include <algorithm>
#include <cmath>

#include "geometry/divisor.hpp"
#include "kernels/integer_kernels.hpp"
#include "kernels/kernel.hpp"
#include "tensor/volume_view.hpp"

namespace transom::reference {
namespace {

uint8_t code_of(float value, const CodeRange& range) {
  if (std::isnan(value)) return static_cast<uint8_t>(range.min);
  return static_cast<uint8_t>(
      std::clamp<double>(std::nearbyint(double{value}) + range.zero_point, range.min, range.max));
}

uint8_t after_step(const CodeStep& step, uint8_t code, uint8_t operand) {
  if (!step.has_operand()) return step.table[code];
  const auto a = static_cast<float>(code - step.zero_point);
  const auto b = static_cast<float>(operand - step.operand_zero_point);
  const bool adds = step.kind == CodeStep::Kind::add;
  return code_of(adds ? a * step.factor + b * step.operand_factor : a * b * step.factor,
                 step.range);
}

/// Fills `to` with `function(value, index)` of each value of `from`, in row-major order.
template <class From, class To, class Function>
void map(const Tensor& from, const Tensor& to, const Function& function) {
  const Tensor values = from.clone();
  const Tensor results = Tensor::empty(to.shape(), dtype_of<To>());
  const From* value = values.data<const From>();
  To* result = results.data<To>();
  for (int64_t i = 0, count = to.elements(); i < count; ++i) result[i] = function(value[i], i);
  to.copy_from(results);
}

void apply_step(const CodeStep& step, const Tensor& from, const Tensor& operand, const Tensor& to) {
  const Tensor operands = (step.has_operand() ? operand : from).clone();
  const auto* codes = operands.data<const uint8_t>();
  map<uint8_t, uint8_t>(from, to,
                        [&](uint8_t code, int64_t i) { return after_step(step, code, codes[i]); });
}

/// The plain convolution in int64, between whole copies of its tensors.
class PlainIntegerConv final : public IntegerConv {
 public:
  explicit PlainIntegerConv(const IntegerConvProblem& problem)
      : problem_(problem),
        sums_(plan_conv({problem.geometry, problem.transposed, problem.weights.to(DType::int64)})) {
  }

  void run(const Tensor& input, const Tensor& output, std::span<const Tensor> operands,
           Workspace& workspace) const override {
    const IntegerConvProblem& p = problem_;
    const Tensor centred = Tensor::empty(input.shape(), DType::int64);
    map<uint8_t, int64_t>(input, centred,
                          [&](uint8_t code, int64_t) { return code - p.input_zero_point; });
    const Tensor sums = Tensor::empty(output.shape(), DType::int64);
    sums_->run(centred, sums, {}, workspace);

    const int64_t channels = output.shape()[output.rank() - 1];
    const auto biased = [&](int64_t sum, int64_t i) {
      return static_cast<int32_t>(sum + (p.bias.empty() ? 0 : p.bias[i % channels]));
    };
    const auto scaled = [&](int64_t sum, int64_t i) {
      return static_cast<float>(biased(sum, i)) * p.factors[i % channels];
    };
    if (p.result == DType::int32) return map<int64_t, int32_t>(sums, output, biased);
    if (p.result == DType::float32) return map<int64_t, float>(sums, output, scaled);
    map<int64_t, uint8_t>(sums, output,
                          [&](int64_t sum, int64_t i) { return code_of(scaled(sum, i), p.range); });
    for (size_t operand = 0; const CodeStep& step : p.steps)
      apply_step(step, output, step.has_operand() ? operands[operand++] : Tensor(), output);
  }

  std::string algorithm() const override { return "reference"; }

 private:
  IntegerConvProblem problem_;
  std::shared_ptr<const ConvKernel> sums_;
};

class PlainIntegerKernels final : public IntegerKernels {
 public:
  std::shared_ptr<const IntegerConv> plan_conv(const IntegerConvProblem& problem) const override {
    return std::make_shared<PlainIntegerConv>(problem);
  }

  void quantise(const Tensor& from, Quantisation q, const Tensor& to) const override {
    map<float, uint8_t>(
        from, to, [&](float value, int64_t) { return code_of(value / q.scale, {q.zero_point}); });
  }

  void dequantise(const Tensor& from, Quantisation q, const Tensor& to) const override {
    map<uint8_t, float>(from, to, [&](uint8_t code, int64_t) {
      return static_cast<float>(code - q.zero_point) * q.scale;
    });
  }

  void apply(const CodeStep& step, const Tensor& from, const Tensor& operand,
             const Tensor& to) const override {
    apply_step(step, from, operand, to);
  }

  void average(const Pooling& pooling, const Tensor& from, int32_t zero_point, float factor,
               CodeRange range, const Tensor& to) const override {
    const auto input = volume_view<const uint8_t>(from);
    const auto output = volume_view<uint8_t>(to);
    for (int64_t image = 0; image < output.volumes; ++image) {
      for_each_point(box_of(output.sizes()), [&](const Point& at) {
        const Box window = pool_box(pooling.geometry, at);
        const float share =
            count_points(window) == 0 ? 0 : factor / static_cast<float>(divisor_of(pooling, at));
        for (int64_t channel = 0; channel < output.planes.channels; ++channel) {
          int64_t sum = 0;
          for_each_point(window, [&](const Point& point) {
            sum += *input.at(image, point, channel) - zero_point;
          });
          *output.at(image, at, channel) = code_of(static_cast<float>(sum) * share, range);
        }
      });
    }
  }
};

}  // namespace

const IntegerKernels& integer_kernels() {
  static const PlainIntegerKernels kernels;
  return kernels;
}

}  // namespace transom::reference
