#pragma once

#include <array>
#include <optional>
#include <set>
#include <vector>

#include "explain/words.hpp"
#include "graph/operator.hpp"
#include "transom/layer.hpp"
#include "transom/size_rules.hpp"

// Every window operator seen from its outputs: which inputs does each of them read?

namespace transom::explaining {

struct Tap {
  /// Along the input. In the padding it is negative, or beyond the last input.
  int64_t position = 0;
  /// Along the kernel.
  int64_t index = 0;
};

/// One axis of a layer. `geometry` is always that of the forward operator.
struct WindowAxis {
  Axis geometry;
  /// The layer runs the geometry from its output to its input: it is transposed, or unpools.
  bool backward = false;
  bool adaptive = false;
  PadMode pad_mode = PadMode::zeros;

  int64_t inputs() const { return backward ? geometry.output : geometry.input; }
  int64_t outputs() const { return backward ? geometry.input : geometry.output; }
  /// The most positions from the first that an output reads to the last.
  int64_t span() const;
  /// How far the last window reaches beyond the padding.
  int64_t overhang() const;
  /// The positions from `first_cell` up to `end_cell` are the input with its padding and overhang.
  int64_t first_cell() const;
  int64_t end_cell() const;
  /// The input whose value lies at `position`, or `kZeroPadding`.
  int64_t source(int64_t position) const;
  /// Takes time in proportion to the kernel's size.
  std::vector<Tap> taps(int64_t output) const;
};

/// A layer's spatial axes, outermost first.
using WindowAxes = std::vector<WindowAxis>;

/// One number of each axis, such as "3x3". With `may_shorten`, "3" stands for all of them alike.
std::string axes_text(const WindowAxes& axes, int64_t Axis::*member, bool may_shorten = false);
bool is_dilated(const WindowAxes& axes);

/// As `graph::layer_of`, and the pooling of a node that also gives the indices.
std::optional<Layer> layer_at(graph::NodeRef node);

/// Nothing for a layer without a window.
std::optional<WindowAxes> window_axes(const Layer& layer);

/// What a walk along an axis finds.
struct Survey {
  /// Inputs that no window reads; for a backward axis, outputs that no input reaches.
  std::vector<SizeRange> untouched;
  /// Windows with a tap outside the input.
  int64_t partial_windows = 0;
  /// For an average: every share that this axis has in a divisor. Of very many, only the extremes.
  std::set<int64_t> divisors;

  bool is_untouched(int64_t position) const;
};

/// Nothing for an axis of over 2^18 cells, which takes too long to walk.
std::optional<Survey> survey(const Layer& layer, const WindowAxis& axis);

/// How few and how many inputs reach an output of a transposed convolution, away from its edges.
SizeRange overlap(const Axis& axis);

/// The output sizes that a backward layer's kernel, stride and padding allow.
SizeRange possible_sizes(const Layer& layer, const Axis& axis);

using graph::Cost;
using graph::cost_of;

/// Of a layer with the windows of this convolution, but weights of its own at every position.
Cost locally_connected_cost(const Layer& layer);
/// Of a layer that joins every input of an image with every output.
Cost fully_connected_cost(const Layer& layer);

}  // namespace transom::explaining
