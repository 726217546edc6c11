#include "kernels/cpu/chunks.hpp"
#include "kernels/cpu/instruction_set.hpp"
#include "kernels/cpu/layers/kernels.hpp"
#include "kernels/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/layers/batch_norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/layers/activations-inl.hpp"
#include "kernels/cpu/layers/column_affine-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace transom::cpu::HWY_NAMESPACE {

/// Calls `body` with the map's activation, and with the function that takes a gradient back through
/// it at an input. Working that input out again costs less than reading it.
template <class Body>
HWY_INLINE void with_activation(const ColumnAffine& map, const Body& body) {
  using Kind = layers::Activation::Kind;
  const float alpha = map.activation.alpha;
  const float beta = map.activation.beta;
  if (map.activation.kind == Kind::clip) {
    // An infinite input passes where there is no bound.
    const auto bound = [](float limit) { return std::isinf(limit) ? NAN : limit; };
    return body([=](Vector x) TRANSOM_VECTOR_LAMBDA { return clamp(Floats(), x, alpha, beta); },
                [min = bound(alpha), max = bound(beta)](Vector dy, Vector x)
                    TRANSOM_VECTOR_LAMBDA { return where_inside(x, min, max, dy); });
  }
  if (map.activation.kind == Kind::hard_swish) {
    return body([=](Vector x) TRANSOM_VECTOR_LAMBDA { return hn::Mul(x, ramp(x, alpha, beta)); },
                [=](Vector dy, Vector x)
                    TRANSOM_VECTOR_LAMBDA { return through_hard_swish(dy, x, alpha, beta); });
  }
  body([=](Vector x) TRANSOM_VECTOR_LAMBDA { return swish(x, alpha); },
       [=](Vector dy, Vector x)
           TRANSOM_VECTOR_LAMBDA { return hn::Mul(dy, swish_slope(x, alpha)); });
}

void normalise_rows(const ColumnAffine map, int64_t begin, int64_t end, const float* input,
                    const float* residual, float* output) {
  with_activation(map, [&](auto activate, auto /*through*/) TRANSOM_VECTOR_LAMBDA {
    for (int64_t at = begin; at < end; at += map.channels) {
      for_each_part(map.channels, [&](auto part) TRANSOM_VECTOR_LAMBDA {
        Vector y = scale_and_shift(map, part, centre(map, part, part.load(input + at)));
        if (residual != nullptr) y = hn::Add(y, part.load(residual + at));
        part.store(activate(y), output + at);
      });
    }
  });
}

/// `sums` has two rows, `pitch` apart, with room for whole vectors.
void gradient_sums(const ColumnAffine map, int64_t begin, int64_t end, const float* input,
                   const float* gradients, float* sums, int64_t pitch) {
  constexpr int64_t kRows = 4;  // Their sums stay in registers.
  std::fill_n(sums, 2 * pitch, 0.0F);
  with_activation(map, [&](auto /*activate*/, auto through) TRANSOM_VECTOR_LAMBDA {
    for (int64_t first = begin; first < end; first += kRows * map.channels) {
      const int64_t last = std::min(first + kRows * map.channels, end);
      for_each_part(map.channels, [&](auto part) TRANSOM_VECTOR_LAMBDA {
        Vector sum = hn::Zero(Floats());
        Vector products = sum;
        for (int64_t at = first; at < last; at += map.channels) {
          const Vector centred = centre(map, part, part.load(input + at));
          const Vector gradient =
              through(part.load(gradients + at), scale_and_shift(map, part, centred));
          sum = hn::Add(sum, gradient);
          products = hn::MulAdd(gradient, centred, products);
        }
        const WholeVector own{part.first};
        own.store(hn::Add(own.load(sums), sum), sums);
        own.store(hn::Add(own.load(sums + pitch), products), sums + pitch);
      });
    }
  });
}

void input_gradient_rows(const NormGradient norm, int64_t begin, int64_t end, const float* from,
                         float* to) {
  const ColumnAffine& map = norm.map;
  with_activation(map, [&](auto /*activate*/, auto through) TRANSOM_VECTOR_LAMBDA {
    for (int64_t at = begin; at < end; at += map.channels) {
      for_each_part(map.channels, [&](auto part) TRANSOM_VECTOR_LAMBDA {
        const Vector centred = centre(map, part, part.load(norm.input + at));
        const Vector gradient = through(part.load(from + at), scale_and_shift(map, part, centred));
        part.store(input_gradient(norm, part, centred, gradient), to + at);
      });
    }
  });
}

}  // namespace transom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace transom::cpu {

void VectorKernels::normalise(const ColumnAffine& map, const float* input, const float* residual,
                              float* output) const {
  const auto kernel = TRANSOM_FOR_TARGET(chosen_target(), normalise_rows);
  Chunks(map.rows, map.channels).run([&](int64_t, int64_t first, int64_t count) {
    kernel(map, first * map.channels, (first + count) * map.channels, input, residual, output);
  });
}

void VectorKernels::normalisation_sums(const ColumnAffine& map, const float* input,
                                       const float* output_gradient, double* sums, double* products,
                                       Workspace& workspace) const {
  const auto kernel = TRANSOM_FOR_TARGET(chosen_target(), gradient_sums);
  const int64_t channels = map.channels;
  const int64_t pitch = round_up(channels, 16);
  const Chunks chunks(map.rows, channels);
  auto* partial =
      reinterpret_cast<float*>(workspace.reserve(chunks.count() * 2 * pitch * sizeof(float)));
  chunks.run([&](int64_t chunk, int64_t first, int64_t count) {
    kernel(map, first * channels, (first + count) * channels, input, output_gradient,
           partial + chunk * 2 * pitch, pitch);
  });
  std::fill_n(sums, channels, 0.0);
  std::fill_n(products, channels, 0.0);
  for (int64_t chunk = 0; chunk < chunks.count(); ++chunk, partial += 2 * pitch) {
    for (int64_t c = 0; c < channels; ++c) {
      sums[c] += partial[c];
      products[c] += partial[pitch + c];
    }
  }
}

void VectorKernels::normalisation_gradient(const NormGradient& norm, const float* output_gradient,
                                           float* input_gradient) const {
  const auto kernel = TRANSOM_FOR_TARGET(chosen_target(), input_gradient_rows);
  const int64_t channels = norm.map.channels;
  Chunks(norm.map.rows, channels).run([&](int64_t, int64_t first, int64_t count) {
    kernel(norm, first * channels, (first + count) * channels, output_gradient, input_gradient);
  });
}

}  // namespace transom::cpu
#endif
