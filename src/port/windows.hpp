#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "port/script.hpp"

// How another framework's arguments can place a layer's windows.

namespace transom::porting {

/// Whether any of the axes has another number there.
bool differs_from(int64_t usual, const Axes& axes, int64_t Axis::*field);

/// One way that the target's arguments can place windows.
struct Form {
  SizeRule rule = SizeRule::floor;
  /// On both ends of each axis; unused under `SizeRule::same`.
  std::array<int64_t, kMaxSpatialAxes> padding{};
  /// What selects it.
  std::string argument;
};

/// Those of a convolution or a pooling.
struct Windows {
  Axes axes;
  SizeRule rule = SizeRule::floor;

  /// The first form that has these windows at every size, else the first that has them at this one,
  /// which is noted in `script`.
  std::optional<Form> choose_form(const std::vector<Form>& forms, Script& script) const;
  /// The same, but only a form that holds at every size.
  std::optional<Form> steady_form(const std::vector<Form>& forms) const;

  /// Whether the padding depends on the size, as SAME's may under a stride.
  bool padding_varies() const;
  /// The axes with the padding under which whole windows alone give the result. Notes in `script`
  /// if it varies.
  Axes padded(Script& script) const;

  /// For adaptive pooling: the plain windows that are the same, if there are any.
  std::optional<Axes> as_plain() const;
  bool is_global() const { return !differs_from(1, axes, &Axis::output); }
};

/// Of the node that `script` is at.
template <class Geometry>
Windows windows_of(const Geometry& geometry, const Script& script) {
  return {axes_of(geometry), script.source.size_rule(script.node())};
}

/// An average, for a target whose own counts no padding: pad by `counted`; then use `form` or,
/// without one, divide by the share of each window that is not `uncounted`; then `rescale`.
struct AverageSteps {
  Axes counted;
  std::optional<Form> form;
  Axes uncounted;
  /// Such as " * 9 / 7", or nothing.
  std::string rescale;
};
AverageSteps average_steps(const Pooling& pooling, const Form& valid, const Form& same,
                           Script& script);

/// What a padding adds to the spatial axes of a batch, if it adds to no other axis.
std::optional<Axes> padded_axes(const layers::Padding& padding, Layout layout);

bool is_padded(const Axes& axes);
bool is_dilated(const Axes& axes);
bool is_strided(const Axes& axes);
/// From the first input of a transposed convolution to the end of what its last one reaches.
int64_t full_size(const Axis& axis);

/// `axes` with the dilation as zeros after every tap. Those after the last also cover PyTorch's
/// largest output_padding.
Axes with_gaps_as_taps(Axes axes);
bool is_symmetric(const Axes& axes);
/// The order that makes PyTorch's filters of TensorFlow's.
Shape to_oihw(int spatial_axes);
/// The shape, with a -1, that makes depthwise filters those of a convolution with groups.
Shape as_grouped_filters(const Axes& axes);

std::string compact(const Axes& axes, int64_t Axis::*field);
/// Such as "$[:, 1:, :-2]", from a range for each spatial axis.
std::string sliced(const std::vector<std::string>& ranges, Layout layout);
/// The ranges that leave out the padding, and those that take one cell of each stride.
std::vector<std::string> cropping_ranges(const Axes& axes);
std::vector<std::string> striding_ranges(const Axes& axes);
/// ", NAME=NUMBERS", unless all are `usual`.
std::string keyword(std::string_view name, const Axes& axes, int64_t Axis::*field, int64_t usual);

/// The first of `choices` that samples as `resize` does. Only their filters, coordinates and
/// roundings count, and `by_size` gives them the scales that follow from the output's size.
std::optional<size_t> choose_sampling(const layers::Resize& resize, const Shape& input,
                                      const std::vector<layers::Resize>& choices, bool by_size);

/// The resizing of one axis as an `einsum` of a batch and a matrix, which has a row for each
/// output.
struct Resampling {
  std::string name;
  std::string equation;
  Tensor matrix;
};
Resampling resampling(const layers::Resize& resize, size_t index, const Shape& input,
                      Layout layout);

}  // namespace transom::porting
