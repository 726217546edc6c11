#pragma once

#include <array>

// The matrices of Winograd's minimal filtering, derived at compile time.
//
// Along one axis, m outputs y of a filter g of r taps over inputs x are
//
//     y = output * ((filter * g) . (input * x))        where . multiplies element by element,
//
// with m + r - 1 multiplications in place of m * r. This is the transpose of multiplying two
// polynomials by evaluating them at m + r - 1 points and interpolating (Toom-Cook).

namespace transom::cpu::winograd {

/// With eight points along both axes, float32 misses the promised accuracy on deep layers.
constexpr int kMostPartPoints = 6;

/// A filter along one axis, and how many outputs a tile makes of it.
struct Tiling {
  int outputs;
  int taps;
  int stride;
  /// Only for filters of one row. The errors of two axes multiply, so one alone can have more
  /// points.
  bool is_long = false;

  constexpr int inputs() const { return (outputs - 1) * stride + taps; }
  /// A filter is the sum of dense parts. Those of a strided one each take every `stride`-th tap
  /// and input. One that would need more than `kMostPartPoints` is cut in the middle.
  constexpr int parts() const {
    return stride == 1 && !is_long && inputs() > kMostPartPoints ? 2 : stride;
  }
  constexpr int part_taps(int part) const { return (taps - part + parts() - 1) / parts(); }
  constexpr int first_tap(int part) const { return stride == 1 ? part * part_taps(0) : part; }
  constexpr int points() const { return parts() * (outputs - 1) + taps; }
};

/// The tilings that are compiled.
inline constexpr std::array<Tiling, 14> kTilings{{
    {1, 1, 1},  // No transform, for the short side of a 1xN filter.
    {4, 2, 1},  // The phases of transposed convolutions.
    {2, 3, 1},
    {3, 3, 1},
    {4, 3, 1},
    {2, 5, 1},
    {4, 3, 2},
    {4, 4, 2},
    {3, 5, 2},
    {3, 7, 1},
    {6, 3, 1, true},
    {4, 5, 1, true},
    {4, 7, 1, true},
    {5, 6, 1, true},
}};

/// Along one axis.
constexpr int kMostOutputs = 6;
constexpr int kMostPoints = 11;

struct Matrix {
  int rows = 0;
  int columns = 0;
  std::array<std::array<double, kMostPoints>, kMostPoints> at{};

  constexpr Matrix transposed() const {
    Matrix result{columns, rows};
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < columns; ++j) result.at[j][i] = at[i][j];
    }
    return result;
  }
};

struct Matrices {
  Matrix input;
  Matrix filter;
  Matrix output;
};

constexpr double magnitude(double value) {
  return value < 0 ? -value : value;
}

/// The finite ones of `count` interpolation points; the last point is infinity. Pairs of opposite
/// points make the transforms cheap, and points near 1 keep their powers alike, which keeps the
/// rounding error small: a third of that of 0, +-1, +-2.
constexpr std::array<double, 9> finite_points(int count) {
  constexpr double kRoot2 = 1.4142135623730951;
  if (count == 6) return {0, kRoot2 / 2, -kRoot2 / 2, kRoot2, -kRoot2};
  if (count == 8) return {0, 1, -1, 0.5, -0.5, 2, -2};
  // The sixteenths nearest to the points with the least error, which a search found.
  if (count == 10) return {0, 0.4375, -0.4375, 0.8125, -0.8125, 1.25, -1.25, 2.25, -2.25};
  return {0, 1, -1, 2};
}

/// The coefficients, lowest first, of the product of (x - point) over the points but `skipped`.
constexpr std::array<double, kMostPoints> polynomial_with_roots(int count, int skipped) {
  std::array<double, kMostPoints> coefficients{1};
  for (int i = 0; i < count - 1; ++i) {
    if (i == skipped) continue;
    for (int power = count - 1; power >= 0; --power) {
      coefficients[power] =
          (power > 0 ? coefficients[power - 1] : 0) - finite_points(count)[i] * coefficients[power];
    }
  }
  // Terms that cancel exactly should cost no instruction.
  for (double& value : coefficients) value = magnitude(value) < 1e-12 ? 0 : value;
  return coefficients;
}

constexpr Matrices dense_matrices(int outputs, int taps) {
  const int count = outputs + taps - 1;
  Matrices m{{count, count}, {count, taps}, {outputs, count}};
  if (taps == 1) {
    for (int i = 0; i < count; ++i) m.input.at[i][i] = m.filter.at[i][0] = m.output.at[i][i] = 1;
    return m;
  }
  const int infinity = count - 1;
  for (int i = 0; i < count; ++i) m.input.at[i] = polynomial_with_roots(count, i);
  m.filter.at[infinity][taps - 1] = 1;
  m.output.at[outputs - 1][infinity] = 1;
  for (int i = 0; i < infinity; ++i) {
    const double point = finite_points(count)[i];
    double lagrange_scale = 1;
    for (int j = 0; j < infinity; ++j)
      lagrange_scale *= j == i ? 1 : point - finite_points(count)[j];
    double power = 1;
    for (int exponent = 0; exponent < count; ++exponent, power *= point) {
      if (exponent < taps) m.filter.at[i][exponent] = power / lagrange_scale;
      if (exponent < outputs) m.output.at[exponent][i] = power;
    }
  }
  return m;
}

constexpr Matrices matrices(Tiling tiling) {
  Matrices m{{tiling.points(), tiling.inputs()},
             {tiling.points(), tiling.taps},
             {tiling.outputs, tiling.points()}};
  for (int part = 0, point = 0; part < tiling.parts(); ++part) {
    const Matrices dense = dense_matrices(tiling.outputs, tiling.part_taps(part));
    for (int i = 0; i < dense.input.rows; ++i, ++point) {
      for (int j = 0; j < dense.input.columns; ++j) {
        m.input.at[point][tiling.first_tap(part) + j * tiling.stride] = dense.input.at[i][j];
      }
      for (int j = 0; j < dense.filter.columns; ++j) {
        m.filter.at[point][tiling.first_tap(part) + j * tiling.stride] = dense.filter.at[i][j];
      }
      for (int j = 0; j < tiling.outputs; ++j) m.output.at[j][point] = dense.output.at[j][i];
    }
  }
  return m;
}

/// A matrix as the product `second * first` of two sparser ones.
struct Factors {
  Matrix first;
  Matrix second;

  constexpr Factors transposed() const { return {second.transposed(), first.transposed()}; }
};

/// The rows of opposite points differ only in signs. Their even and odd terms are summed once, and
/// then added and subtracted.
constexpr Factors share_opposite_rows(const Matrix& matrix) {
  Factors factors{matrix, {matrix.rows, matrix.rows}};
  for (int i = 0; i < matrix.rows; ++i) {
    factors.second.at[i][i] = 1;
    bool opposite = i + 1 < matrix.rows && matrix.at[i] != matrix.at[i + 1];
    for (int j = 0; opposite && j < matrix.columns; ++j) {
      opposite = magnitude(magnitude(matrix.at[i][j]) - magnitude(matrix.at[i + 1][j])) < 1e-12;
    }
    if (!opposite) continue;
    for (int j = 0; j < matrix.columns; ++j) {
      const bool even = matrix.at[i][j] * matrix.at[i + 1][j] > 0;
      factors.first.at[i][j] = even ? matrix.at[i][j] : 0;
      factors.first.at[i + 1][j] = even ? 0 : matrix.at[i][j];
    }
    factors.second.at[i][i + 1] = factors.second.at[i + 1][i] = 1;
    factors.second.at[i + 1][i + 1] = -1;
    ++i;
  }
  return factors;
}

}  // namespace transom::cpu::winograd
