#pragma once

#include <cstdint>

#include <span>

#include "kernels/cpu/pool/segments.hpp"
#include "kernels/cpu/simd/reductions.hpp"

namespace transom::cpu {

/// The outputs of one row segment and one column segment, in some images and channels.
template <class T>
struct Patch {
  /// Whole rows and columns.
  ImageView<const T> input;
  /// The patch's outputs alone.
  ImageView<T> output;
  Segment down;
  Segment across;
  /// More than one if the input's images are the planes of the windows, for one image of outputs.
  int64_t planes = 1;
};

/// Inputs, and the windows on them along both axes.
template <class T>
struct Windowed {
  ImageView<const T> input;
  std::span<Segment> down;
  std::span<Segment> across;

  template <class Body>
  void for_each_patch(const ImageView<T>& output, const Body& body) const {
    // The widest goes first: it reads memory in order, and leaves the borders' inputs in cache.
    const auto widest = std::max_element(
        across.begin(), across.end(),
        [](const Segment& a, const Segment& b) { return a.outputs.size() < b.outputs.size(); });
    for (const Segment& rows : down) {
      const auto visit = [&](const Segment& columns) {
        body(Patch<T>{
            input,
            crop(output, {0, output.images}, rows.outputs, columns.outputs, {0, output.channels}),
            rows, columns, output.images == 1 ? input.images : 1});
      };
      std::for_each(widest, across.end(), visit);
      std::for_each(across.begin(), widest, visit);
    }
  }
};

/// Runs one reduction over patches, in whichever way fills the vectors.
///
/// With enough consecutive channels, those are the lanes. Otherwise (NCHW, or a picture's three
/// channels) a row is treated as one long pixel: the window is reduced at every column, at full
/// width and without a shuffle, and the columns that the stride keeps are then picked out.
template <class T>
class PatchReducer {
 public:
  using Kernel = typename ReductionKernels<T>::Kernel;

  /// `scratch` has room for the inputs that a patch spans, and a vector more.
  PatchReducer(const ReductionKernels<T>& kernels, T* scratch)
      : kernels_(kernels), scratch_(scratch) {}

  void max(const Patch<T>& patch) const;
  void average(const Patch<T>& patch, float divisor) const;
  /// Writes the pixel number `row * columns + column` of each maximum, or -1 for an empty window.
  /// `places` is as large as the scratch memory.
  void locate_max(const Patch<T>& patch, int32_t* places, const ImageView<int64_t>& pixels) const;

 private:
  /// Whether reducing at every column takes fewer instructions than reducing each pixel.
  bool runs_along_rows(const Reduction<T>& reduction, const Patch<T>& patch) const;
  void run(Kernel kernel, const Patch<T>& patch, float divisor) const;
  /// Sends the results to scratch memory, and returns the copy from there to where they were to go.
  Reduction<T> divert(Reduction<T>& reduction, const Patch<T>& patch) const;

  const ReductionKernels<T>& kernels_;
  T* scratch_;
};

}  // namespace transom::cpu
