#include "kernels/cpu/layers/elementwise.hpp"

#include "kernels/cpu/instruction_set.hpp"
#include "kernels/cpu/layers/kernels.hpp"
#include "runtime/parallel.hpp"
#include "tensor/broadcast.hpp"
#include "tensor/memory.hpp"

namespace transom::cpu {
namespace {

// The results between steps, an operand and the destination together fit the first-level cache.
constexpr int64_t kTileFloats = 2048;
// With room to round a tile up to whole vectors.
constexpr int64_t kBufferFloats = kTileFloats + 16;

constexpr size_t kTo = 0;
constexpr size_t kFrom = 1;

bool is_rectifier(const PostOp& step) {
  return step.is_clip() || (step.kind == PostOp::Kind::activation &&
                            step.activation.kind == layers::Activation::Kind::leaky_relu);
}

}  // namespace

ElementwisePass::ElementwisePass(const StepKernel& kernel, std::span<const PostOp> steps,
                                 const Shape& shape, const Views& views)
    : kernel_(kernel),
      steps_(steps),
      data_(views.data_),
      nest_(shape, std::span(views.strides_).first(views.count_)),
      tile_columns_(std::min(nest_.loops[0].size, kTileFloats)),
      tile_rows_(std::min(nest_.loops[1].size, kTileFloats / tile_columns_)),
      tiles_across_(ceil_div(nest_.loops[0].size, tile_columns_)),
      tiles_down_(ceil_div(nest_.loops[1].size, tile_rows_)) {}

double ElementwisePass::cycles_per_tile() const {
  double cycles = 0.4;  // To move a float from one shared cache line to another.
  for (const PostOp& step : steps_)
    cycles += step.kind == PostOp::Kind::binary || step.is_clip() ? 0.2 : 1;
  return cycles * static_cast<double>(tile_rows_ * tile_columns_);
}

void ElementwisePass::run(int64_t first_tile, int64_t end_tile) const {
  for (int64_t index = first_tile; index < end_tile; ++index) {
    const int64_t column = index % tiles_across_ * tile_columns_;
    const int64_t row = index / tiles_across_ % tiles_down_ * tile_rows_;
    Tile tile{nest_.offsets_from(2, index / tiles_across_ / tiles_down_),
              std::min(tile_rows_, nest_.loops[1].size - row),
              std::min(tile_columns_, nest_.loops[0].size - column)};
    for (size_t view = 0; view < tile.offsets.size(); ++view) {
      tile.offsets[view] +=
          row * nest_.loops[1].strides[view] + column * nest_.loops[0].strides[view];
    }
    run_tile(tile);
  }
}

void ElementwisePass::run_tile(const Tile& tile) const {
  alignas(kCacheLineBytes) float results[kBufferFloats];
  if (tile.columns < kernel_.lanes || nest_.loops[0].strides[kTo] != 1) {
    apply_steps(tile, /*gathers_all=*/true, results, 0);
    return scatter(results, tile);
  }
  // The last vector of a row overlaps the one before. It is computed first and stored last, since
  // the destination may be a source.
  const int64_t rest = tile.columns % kernel_.lanes;
  Tile last{tile.offsets, tile.rows, kernel_.lanes};
  if (rest > 0) {
    for (size_t view = 0; view < last.offsets.size(); ++view) {
      last.offsets[view] += (tile.columns - last.columns) * nest_.loops[0].strides[view];
    }
    apply_steps(last, /*gathers_all=*/false, results, last.columns);
  }
  apply_steps({tile.offsets, tile.rows, tile.columns - rest}, /*gathers_all=*/false,
              const_cast<float*>(data_[kTo]) + tile.offsets[kTo], nest_.loops[1].strides[kTo]);
  if (rest > 0) scatter(results, last);
}

/// With `gathers_all`, the tile is treated as one row, which fills vectors however narrow it is.
void ElementwisePass::apply_steps(const Tile& tile, bool gathers_all, float* to,
                                  int64_t to_stride) const {
  alignas(kCacheLineBytes) float between[kBufferFloats];
  alignas(kCacheLineBytes) float gathered[kBufferFloats];
  const Nest::Offsets& across = nest_.loops[0].strides;
  const Nest::Offsets& down = nest_.loops[1].strides;
  StepRows rows{
      .rows = gathers_all ? 1 : tile.rows,
      .columns = gathers_all ? round_up(tile.rows * tile.columns, kernel_.lanes) : tile.columns,
      .from = data_[kFrom] + tile.offsets[kFrom],
      .from_stride = down[kFrom]};
  if (gathers_all || across[kFrom] != 1) {
    gather(kFrom, tile, between);
    rows.from = between;
    rows.from_stride = tile.columns;
  }
  size_t view = kFrom;
  const auto is_column = [&](size_t own) {
    return across[own] == 0 && (!gathers_all || down[own] == 0);
  };
  const auto needs_gathering = [&](size_t own) {
    return !is_column(own) && (gathers_all || across[own] != 1);
  };
  const auto take_operand = [&]() -> StepOperand {
    if (!needs_gathering(++view))
      return {data_[view] + tile.offsets[view], down[view], is_column(view)};
    gather(view, tile, gathered);
    return {gathered, tile.columns, false};
  };
  for (auto next = steps_.begin(); next != steps_.end();) {
    // Memory streams best while each value is loaded and stored once, so some steps run as one.
    const auto is_ahead = [&](int place, Binary binary) {
      return place < steps_.end() - next && next[place].is(binary) &&
             !needs_gathering(view + 1 + place);
    };
    const bool centres = is_ahead(0, Binary::subtract) && !next->reversed &&
                         is_ahead(1, Binary::multiply) && is_ahead(2, Binary::add);
    rows.subtrahend = centres ? take_operand() : StepOperand{};
    if (centres) ++next;
    const PostOp& step = *next++;
    rows.operand = step.has_operand() ? take_operand() : StepOperand{};
    const bool adds = step.is(Binary::multiply) && is_ahead(0, Binary::add);
    rows.addend = adds ? take_operand() : StepOperand{};
    if (adds) ++next;
    const bool rectifies =
        (adds || step.is(Binary::add)) && next != steps_.end() && is_rectifier(*next);
    rows.rectifier = rectifies ? &next++->activation : nullptr;
    const bool is_last = next == steps_.end();
    rows.to = is_last ? to : between;
    rows.to_stride = is_last ? to_stride : tile.columns;
    // Rows that continue each other are one long row, which saves starting each.
    const auto continues = [&](const StepOperand& operand) {
      return operand.data == nullptr || operand.stride == (operand.is_column ? 0 : rows.columns);
    };
    const bool joins = rows.from_stride == rows.columns && rows.to_stride == rows.columns &&
                       continues(rows.operand) && continues(rows.addend) &&
                       continues(rows.subtrahend);
    const std::pair size(rows.rows, rows.columns);
    if (joins) rows.columns *= std::exchange(rows.rows, 1);
    kernel_.apply(step, rows);
    std::tie(rows.rows, rows.columns) = size;
    rows.from = rows.to;
    rows.from_stride = rows.to_stride;
  }
}

void ElementwisePass::gather(size_t view, const Tile& tile, float* buffer) const {
  const int64_t across = nest_.loops[0].strides[view];
  for (int64_t row = 0; row < tile.rows; ++row) {
    const float* from = data_[view] + tile.offsets[view] + row * nest_.loops[1].strides[view];
    for (int64_t column = 0; column < tile.columns; ++column) *buffer++ = from[column * across];
  }
  std::fill_n(buffer, kernel_.lanes - 1, 0.0F);
}

void ElementwisePass::scatter(const float* buffer, const Tile& tile) const {
  const int64_t across = nest_.loops[0].strides[kTo];
  for (int64_t row = 0; row < tile.rows; ++row) {
    float* to =
        const_cast<float*>(data_[kTo]) + tile.offsets[kTo] + row * nest_.loops[1].strides[kTo];
    for (int64_t column = 0; column < tile.columns; ++column) to[column * across] = *buffer++;
  }
}

void VectorKernels::elementwise(const Tensor& from, const PostOps& post_ops,
                                const Tensor& to) const {
  if (post_ops.steps.empty()) return copy(broadcast(from, to.shape()), to);
  ElementwisePass::Views views;
  const auto add = [&](const Tensor& tensor) {
    views.add(tensor.data<const float>(),
              broadcast_strides(tensor.shape(), tensor.strides(), to.shape()));
  };
  add(to);
  add(from);
  for (const Tensor& operand : post_ops.operands) add(operand);
  const ElementwisePass pass(step_kernel(chosen_target()), post_ops.steps, to.shape(), views);
  parallel_ranges(pass.tiles(), pass.cycles_per_tile(),
                  [&](int64_t begin, int64_t end) { pass.run(begin, end); });
}

const LayerKernels& layer_kernels() {
  static const VectorKernels kernels;
  return kernels;
}

}  // namespace transom::cpu
