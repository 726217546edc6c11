// Runs a pooling: cuts each block into patches of like windows. In a volume, the planes under a
// block are pooled as images, and then across, unless they are small averages.

#include <array>
#include <limits>

#include "kernels/cpu/arena.hpp"
#include "kernels/cpu/convert.hpp"
#include "kernels/cpu/instruction_set.hpp"
#include "kernels/cpu/pool/across_planes.hpp"
#include "kernels/cpu/pool/pool_blocks.hpp"
#include "kernels/cpu/pool/separable.hpp"
#include "kernels/kernel.hpp"
#include "runtime/parallel.hpp"
#include "tensor/volume_view.hpp"

namespace transom::cpu {
namespace {

template <class T>
class BlockedPool final : public PoolKernel, private PoolBlocks {
 public:
  explicit BlockedPool(const PoolProblem& problem)
      : PoolBlocks(problem, sizeof(T), reduction_kernels<T>(chosen_target()).lanes),
        target_(chosen_target()),
        kernels_(reduction_kernels<T>(target_)),
        simd_(Simd::chosen()),
        dtype_(problem.options.dtype) {
    scratch_bytes_ = count_scratch();
    // The first pass of a very tall window keeps that many rows of each of the block's columns.
    while (scratch_bytes_ > 2 * kMostBlockBytes && separable_ && !averages() &&
           block_[kColumns] > 1) {
      halve(kColumns);
      scratch_bytes_ = count_scratch();
    }
  }

  void run(const Tensor& input, const Tensor& output, const Tensor& indices,
           Workspace& workspace) const override {
    const int64_t blocks =
        pieces_[kImages] * pieces_[kChannels] * pieces_[kRows] * pieces_[kColumns];
    const int threads = static_cast<int>(std::min<int64_t>(threads_for(cycles_), blocks));
    std::byte* scratch = workspace.reserve(threads * scratch_bytes_);
    parallel_for(blocks, threads, [&](int64_t index, int worker) {
      std::array<Range, 4> block;
      for (const size_t axis : {kColumns, kRows, kChannels, kImages}) {
        block[axis] = piece_of(whole_[axis], granule(axis), pieces_[axis], index % pieces_[axis]);
        index /= pieces_[axis];
      }
      Arena arena(scratch + worker * scratch_bytes_, scratch_bytes_);
      if (is_volume_) return run_slab(block, input, output, indices, lay_out(arena));
      run_images(block, input, output, indices, lay_out(arena));
    });
  }

  std::string algorithm() const override {
    const bool along_rows = planar_ || whole_[kChannels] < kernels_.lanes;
    return std::string(separable_ ? "separable, " : "direct, ") +
           (along_rows ? "vectors along rows" : "vectors of channels");
  }

  int64_t scratch_bytes() const override { return scratch_bytes_; }

 private:
  struct Scratch {
    Segment* down;
    Segment* across;
    T* rows;
    T* padded;
    T* first_pass;
    int32_t* places;
    /// For a volume: the results of each plane of the windows.
    T* of_planes;
    int64_t* pixels_of_planes;
    /// For 16-bit floats.
    T* inputs;
    T* outputs;
  };

  bool widens() const { return is_16_bit_float(dtype_); }

  int64_t count_scratch() const {
    Arena counter;
    lay_out(counter);
    return counter.used();
  }

  Scratch lay_out(Arena& arena) const {
    const int64_t planes = block_[kImages] * planes_at_once() * block_[kChannels];
    const int64_t of_planes =
        is_volume_ ? planes_ * block_[kChannels] * block_[kRows] * block_[kColumns] : 0;
    const int64_t rows = separable_ && !averages() ? down_.span(block_[kRows]) : block_[kRows];
    int64_t every_column = (block_[kColumns] - 1) * across_.spacing + 1;
    if (!pads_columns()) {
      // Windows more than a vector apart are never reduced at the columns between them.
      every_column = std::min(
          {every_column, across_.span(block_[kColumns]), block_[kColumns] * kernels_.lanes});
    }
    const int64_t elements = planes * rows * every_column + kernels_.lanes + 16;
    const int64_t first_pass =
        planes * rows * (averages() ? across_.span(block_[kColumns]) : block_[kColumns]);
    return {arena.take<Segment>(block_[kRows]),
            arena.take<Segment>(block_[kColumns]),
            arena.take<T>(elements),
            arena.take<T>(pads_columns() ? planes * rows * (every_column + geometry().width.kernel)
                                         : 0),
            arena.take<T>(separable_ ? first_pass : 0),
            arena.take<int32_t>(locates_ ? elements : 0),
            arena.take<T>(of_planes),
            arena.take<int64_t>(locates_ ? of_planes : 0),
            arena.take<T>(
                widens() ? planes * down_.span(block_[kRows]) * across_.span(block_[kColumns]) : 0),
            arena.take<T>(widens() ? planes * block_[kRows] * block_[kColumns] : 0)};
  }

  /// `input` as T. Of 16-bit floats, only what lies under the block's windows may be read.
  ImageView<const T> readable(const std::array<Range, 4>& block,
                              const ImageView<const std::byte>& input,
                              const Scratch& scratch) const {
    if constexpr (std::is_same_v<T, float>) {
      if (widens()) {
        const Range rows = inputs_under(geometry().height, geometry().adaptive, block[kRows]);
        const Range columns = inputs_under(geometry().width, geometry().adaptive, block[kColumns]);
        const auto box = crop(input, {0, input.images}, rows, columns, {0, input.channels});
        ImageView<float> floats = stack_like(box, box.images, planar_, scratch.inputs);
        if (box.rows > 0 && box.columns > 0) widen(simd_, {box, dtype_}, floats);
        floats.data = floats.at(0, -rows.begin, -columns.begin);
        floats.rows = input.rows;
        floats.columns = input.columns;
        return floats;
      }
    }
    return view_as<const T>(input);
  }

  /// Has `pool(view)` write `output`, through scratch memory if that has 16 bits.
  template <class Pool>
  void write(const ImageView<std::byte>& output, const Scratch& scratch, const Pool& pool) const {
    const ImageView<T> view =
        widens() ? stack_like(output, output.images, planar_, scratch.outputs) : view_as<T>(output);
    pool(view);
    if constexpr (std::is_same_v<T, float>) {
      if (widens()) narrow(simd_, view, {output, dtype_});
    }
  }

  /// Pools `input`, which has a block's channels, into the block's `output` and `pixels`.
  template <class Divisor>
  void pool_images(const std::array<Range, 4>& block, const ImageView<const std::byte>& input,
                   const ImageView<T>& output, const ImageView<int64_t>& pixels,
                   const Scratch& scratch, const Divisor& divisor) const {
    Windowed<T> work = windows_of(block, readable(block, input, scratch), scratch);
    const PatchReducer<T> reducer(kernels_, scratch.rows);
    if (pads_columns())
      pad_columns(reducer, geometry().width, block[kColumns], work, scratch.padded);
    if (separable_) reduce_first_axis(reducer, averages(), work, scratch.first_pass);

    work.for_each_patch(output, [&](const Patch<T>& patch) {
      if (averages()) {
        reducer.average(patch, divisor(patch));
      } else if (locates_) {
        reducer.locate_max(patch, scratch.places,
                           crop(pixels, {0, patch.output.images}, patch.down.outputs,
                                patch.across.outputs, {0, patch.output.channels}));
      } else {
        reducer.max(patch);
      }
    });
  }

  /// One pass over consecutive channels widens 16-bit floats as it reads them, and needs no
  /// staging. Returns false for any other block.
  template <class Narrow>
  bool pool_in_place(const std::array<Range, 4>& block, const ImageView<const std::byte>& input,
                     const ImageView<std::byte>& output, const Scratch& scratch) const {
    const ReductionKernels<Narrow> kernels = reduction_kernels<Narrow>(target_);
    if (separable_ || locates_ || kernels.lanes == 0 || output.channels < kernels.lanes ||
        input.channel_stride != sizeof(Narrow) || output.channel_stride != sizeof(Narrow))
      return false;
    const PatchReducer<Narrow> reducer(kernels, nullptr);
    windows_of(block, view_as<const Narrow>(input), scratch)
        .for_each_patch(view_as<Narrow>(output), [&](const Patch<Narrow>& patch) {
          averages()
              ? reducer.average(patch,
                                static_cast<float>(divisor_of(pooling_, patch.down, patch.across)))
              : reducer.max(patch);
        });
    return true;
  }

  template <class Element>
  Windowed<Element> windows_of(const std::array<Range, 4>& block,
                               const ImageView<const Element>& input,
                               const Scratch& scratch) const {
    return {input, segments_of(pooling_, geometry().height, block[kRows], scratch.down),
            segments_of(pooling_, geometry().width, block[kColumns], scratch.across)};
  }

  void run_images(const std::array<Range, 4>& block, const Tensor& input, const Tensor& output,
                  const Tensor& indices, const Scratch& scratch) const {
    const auto own = [&](const auto& view) {
      return crop(view, block[kImages], block[kRows], block[kColumns], block[kChannels]);
    };
    const auto images =
        in_bytes(VolumeView<const std::byte>{image_view<const std::byte>(input)}, dtype_).planes;
    const auto results =
        in_bytes(VolumeView<std::byte>{image_view<std::byte>(output)}, dtype_).planes;
    const ImageView<int64_t> pixels = own(image_view<int64_t>(indices));
    const auto inputs = some_channels(some_images(images, block[kImages]), block[kChannels]);
    if (widens() &&
        (dtype_ == DType::float16 ? pool_in_place<Float16>(block, inputs, own(results), scratch)
                                  : pool_in_place<BFloat16>(block, inputs, own(results), scratch)))
      return;
    write(own(results), scratch, [&](const ImageView<T>& result) {
      pool_images(block, inputs, result, pixels, scratch, [&](const Patch<T>& patch) {
        return static_cast<float>(divisor_of(pooling_, patch.down, patch.across));
      });
    });
    if (locates_) renumber(block[kImages].begin, block[kChannels].begin, pixels);
  }

  void run_slab(const std::array<Range, 4>& block, const Tensor& input, const Tensor& output,
                const Tensor& indices, const Scratch& scratch) const {
    const Axis& depth = geometry().depth;
    const int64_t slabs = ceil_div(depth.output, slab_);
    const int64_t volume = block[kImages].begin / slabs;
    const int64_t first = block[kImages].begin % slabs * slab_;
    const Range outputs{first, std::min(first + slab_, depth.output)};
    const Window read = planes_under(geometry(), outputs);
    auto planes = in_bytes(volume_view<const std::byte>(input), dtype_)[volume];
    planes = crop(planes, {read.first, read.first + read.count}, {0, planes.rows},
                  {0, planes.columns}, block[kChannels]);
    planes.image_stride *= read.step;

    const auto own = [&](const auto& volumes, int64_t plane) {
      return crop(volumes[volume], {plane, plane + 1}, block[kRows], block[kColumns],
                  block[kChannels]);
    };
    const auto results = in_bytes(volume_view<std::byte>(output), dtype_);
    if (takes_one_pass() && read.count > 0) {
      const int64_t counted = counted_taps(pooling_, depth, first);
      return write(own(results, first), scratch, [&](const ImageView<T>& result) {
        pool_images(block, planes, result, {}, scratch, [&](const Patch<T>& patch) {
          return static_cast<float>(divisor_of(pooling_, patch.down, patch.across, counted));
        });
      });
    }
    const PooledPlanes<T> pooled{
        read, stack_like(own(results, first), read.count, planar_, scratch.of_planes),
        stack_like(own(results, first), read.count, planar_, scratch.pixels_of_planes)};
    for (int64_t done = 0; done < read.count; done += kPlanesAtOnce) {
      const Range some{done, std::min(done + kPlanesAtOnce, read.count)};
      pool_images(block, some_images(planes, some), some_images(pooled.values, some),
                  some_images(pooled.pixels, some), scratch,
                  [](const Patch<T>& /*patch*/) { return 1.0F; });
    }

    const PatchReducer<T> reducer(kernels_, scratch.rows);
    for (int64_t plane = outputs.begin; plane < outputs.end; ++plane) {
      const PooledPlanes<T> under = pooled.under(pool_window(depth, geometry().adaptive, plane));
      write(own(results, plane), scratch, [&](const ImageView<T>& result) {
        if (locates_) {
          const ImageView<int64_t> places = own(volume_view<int64_t>(indices), plane);
          under.locate_max(geometry(), result, places);
          renumber(volume, block[kChannels].begin, places);
        } else if (averages()) {
          under.average(reducer, pooling_, plane, block[kRows], block[kColumns], result);
        } else {
          reducer.max(across_planes(under.values, result));
        }
      });
    }
  }

  /// From pixel numbers to TensorFlow's, which count the channels too.
  void renumber(int64_t first_image, int64_t first_channel,
                const ImageView<int64_t>& indices) const {
    if (pooling_.indexing == Indexing::plane) return;
    for (int64_t image = 0; image < indices.images; ++image) {
      for (int64_t row = 0; row < indices.rows; ++row) {
        for (int64_t column = 0; column < indices.columns; ++column) {
          for (int64_t channel = 0; channel < indices.channels; ++channel) {
            int64_t& index = *indices.at(image, row, column, channel);
            if (index < 0) continue;
            index = element_index(pooling_, first_image + image, 0, index, first_channel + channel);
          }
        }
      }
    }
  }

  int64_t target_;
  ReductionKernels<T> kernels_;
  const Simd& simd_;
  /// Of the tensors. 16-bit floats are pooled as float32, a block at a time.
  DType dtype_;
  int64_t scratch_bytes_ = 0;
};

std::shared_ptr<const PoolKernel> plan_for_type(const PoolProblem& problem) {
  const DType dtype =
      is_16_bit_float(problem.options.dtype) ? DType::float32 : problem.options.dtype;
  const PoolGeometry& geometry = problem.pooling.geometry;
  if (problem.options.indices) {
    // The vector kernel numbers pixels in 32-bit lanes beside its floats.
    const bool fits =
        geometry.height.input <= std::numeric_limits<int32_t>::max() / geometry.width.input;
    return dtype == DType::float32 && fits ? std::make_shared<BlockedPool<float>>(problem)
                                           : nullptr;
  }
  if (dtype == DType::float32) return std::make_shared<BlockedPool<float>>(problem);
  if (problem.pooling.kind != Pooling::Kind::max) return nullptr;
  if (dtype == DType::uint8) return std::make_shared<BlockedPool<uint8_t>>(problem);
  if (dtype == DType::int8) return std::make_shared<BlockedPool<int8_t>>(problem);
  return nullptr;
}

}  // namespace

std::shared_ptr<const PoolKernel> plan_pool(const PoolProblem& problem) {
  if (!problem.options.algorithm.empty()) return nullptr;
  auto kernel = plan_for_type(problem);
  // Even the smallest block keeps something of each plane of its windows, and all the inputs that
  // it widens.
  constexpr int64_t kMostScratchBytes = 6 << 20;
  const bool follows_window =
      problem.pooling.geometry.spatial_axes == 3 || is_16_bit_float(problem.options.dtype);
  return kernel != nullptr && follows_window && kernel->scratch_bytes() > kMostScratchBytes
             ? nullptr
             : kernel;
}

}  // namespace transom::cpu
