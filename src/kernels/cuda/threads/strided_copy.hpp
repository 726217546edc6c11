#pragma once

#include "kernels/cuda/threads/thread_map.hpp"
#include "tensor/strides.hpp"

namespace transom::cuda {

/// One thread an element, in the order of the destination's memory.
template <class Word>
struct StridedCopy {
  struct Loop {
    FastDivisor size;
    int64_t source_stride = 0, destination_stride = 0;
  };

  const Word* source;
  Word* destination;
  int depth = 0;
  Loop loops[Shape::kMaxRank];

  TRANSOM_THREAD void operator()(int64_t thread) const {
    int64_t from = 0;
    int64_t to = 0;
    for (int i = 0; i < depth; ++i) {
      const int64_t index = loops[i].size.take(thread);
      from += index * loops[i].source_stride;
      to += index * loops[i].destination_stride;
    }
    Lanes<Word, 1>::load(source + from).store(destination + to);
  }
};

template <class Grid, class Word>
void copy_words(const Tensor& source, const Tensor& destination) {
  StridedCopy<Word> copy{static_cast<const Word*>(source.raw_data()),
                         static_cast<Word*>(destination.raw_data())};
  const Shape axes = memory_order(destination.shape(), destination.strides());
  for (int i = axes.rank() - 1; i >= 0; --i) {
    const auto axis = static_cast<int>(axes[i]);
    if (source.shape()[axis] == 1) continue;
    copy.loops[copy.depth++] = {FastDivisor(source.shape()[axis]), source.strides()[axis],
                                destination.strides()[axis]};
  }
  Grid::run(source.elements(), copy);
}

template <class Grid>
void launch_copy(const Tensor& source, const Tensor& destination) {
  switch (size_of(source.dtype())) {
    case 1:
      return copy_words<Grid, uint8_t>(source, destination);
    case 2:
      return copy_words<Grid, uint16_t>(source, destination);
    case 4:
      return copy_words<Grid, uint32_t>(source, destination);
    default:
      return copy_words<Grid, uint64_t>(source, destination);
  }
}

}  // namespace transom::cuda
