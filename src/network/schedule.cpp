#include "network/schedule.hpp"

#include <algorithm>
#include <set>

#include "runtime/integer_math.hpp"
#include "tensor/memory.hpp"
#include "tensor/strides.hpp"

namespace transom::network {
namespace {

/// The order in memory that puts the channels of images last.
Shape channels_last(int rank, Layout layout) {
  return rank == 4 && layout == Layout::nchw ? Shape{0, 2, 3, 1} : all_axes(rank);
}

bool is_elementwise(const Layer& layer) {
  return as_function(layer) || layer.as<layers::Arithmetic>() || layer.as<layers::BatchNorm>();
}

/// Stretches of memory that values take turns in. Each is as large as the largest of its values.
class Buffers {
 public:
  /// The first that is free at `time`, which never goes back; else a new one.
  size_t first_free(size_t time) {
    while (!busy_.empty() && busy_.begin()->first < time) {
      idle_.insert(busy_.extract(busy_.begin()).value().second);
    }
    if (!idle_.empty()) return idle_.extract(idle_.begin()).value();
    buffers_.emplace_back();
    return buffers_.size() - 1;
  }

  void occupy(size_t index, int64_t bytes, size_t until) {
    Buffer& buffer = buffers_[index];
    busy_.erase({buffer.busy_until, index});
    buffer = {std::max(buffer.bytes, bytes), until};
    busy_.emplace(until, index);
  }

  /// Where each begins when they lie one after the other, and then where the last one ends.
  std::vector<int64_t> offsets() const {
    std::vector<int64_t> starts{0};
    for (const Buffer& buffer : buffers_)
      starts.push_back(checked_add(starts.back(), buffer.bytes));
    return starts;
  }

 private:
  struct Buffer {
    int64_t bytes = 0;
    size_t busy_until = 0;
  };

  std::vector<Buffer> buffers_;
  /// Until when, and which.
  std::set<std::pair<size_t, size_t>> busy_;
  std::set<size_t> idle_;
};

}  // namespace

Schedule::Schedule(std::vector<Stage> stages, const Shape& first_input, const Values& outputs,
                   const Options& options)
    : options_(options), slots_(1) {
  for (const Stage& stage : stages) slots_.resize(std::max(slots_.size(), stage.output + 1));
  for (const Value& output : outputs) outputs_.push_back(output.number);
  const auto reads_it = [](const Stage& stage) {
    return std::count(stage.inputs.begin(), stage.inputs.end(), 0) > 0;
  };
  if (std::any_of(stages.begin(), stages.end(), reads_it) ||
      std::count(outputs_.begin(), outputs_.end(), 0) > 0) {
    add_input(0, 0, first_input);
  }
  find_parts(stages);
  for (Stage& stage : stages) add(std::move(stage));
  place_values();
}

void Schedule::make_room(size_t value, const Shape& shape, const Shape& order) {
  slots_[value] = {.shape = shape, .owner = value, .view = {0, dense_strides(shape, order)}};
}

void Schedule::add_input(size_t value, size_t index, const Shape& shape) {
  make_room(value, shape, channels_last(shape.rank(), options_.layout));
  slots_[value].input = index;
  tasks_.push_back({.output = value});
}

/// Gives each concatenation of convolutions along their channels its room beforehand.
void Schedule::find_parts(const std::vector<Stage>& stages) {
  std::map<size_t, const Layer*> producers;
  for (const Stage& stage : stages) {
    producers[stage.output] = &stage.layer;
    const auto* concat = stage.layer.as<layers::Concat>();
    if (!concat || concat->axis != 1 || stage.layer.output.rank() != 4) continue;
    int64_t channel = 0;
    for (const size_t input : stage.inputs) {
      if (input != 0 && producers[input]->as<Convolution>() &&
          parts_.try_emplace(input, Part{stage.output, channel}).second) {
        make_room(stage.output, stage.layer.output, channels_last(4, Layout::nchw));
      }
      channel += (input == 0 ? slots_[0].shape : producers[input]->output)[1];
    }
  }
}

bool Schedule::place_as_part(const Stage& stage) {
  const auto found = parts_.find(stage.output);
  if (found == parts_.end()) return false;
  const Part& part = found->second;
  // A convolution does not write into memory that it reads.
  for (const size_t input : stage.inputs) {
    if (slots_[input].owner == part.whole) return false;
  }
  slots_[stage.output] = {.shape = stage.layer.output,
                          .owner = part.whole,
                          .view = {part.first_channel, slots_[part.whole].view.strides}};
  return true;
}

void Schedule::add(Stage stage) {
  const Layer& layer = stage.layer;
  if (const auto* input = layer.as<layers::Input>()) {
    return add_input(stage.output, input->index, layer.output);
  }
  if (layer.as<layers::Constant>()) {
    // A copy, as it may be a view of a tensor that the caller goes on to change.
    const Tensor constant = find(stage.parameters, "value").clone();
    slots_[stage.output] = {layer.output, constant.dtype(), stage.output, {0, constant.strides()}};
    slots_[stage.output].constant = constant;
    return;
  }
  Task task{.output = stage.output, .node = stage.node};
  const Slot source = slots_[stage.inputs[0]];
  if (layer.output.elements() == 0) {
    make_room(stage.output, layer.output, all_axes(layer.output.rank()));
  } else if (const std::optional<View> view = view_of(layer, source.view.strides)) {
    slots_[stage.output] = {layer.output,
                            source.dtype,
                            source.owner,
                            {source.view.offset + view->offset, view->strides}};
  } else {
    const Shape order = arrange(stage);
    const bool has_room = slots_[stage.output].owner == stage.output;
    if (!has_room && !place_as_part(stage)) make_room(stage.output, layer.output, order);
    slots_[stage.output].dtype = layer.index_type.value_or(DType::float32);
    task.kernel =
        make_kernel(layer, stage.parameters,
                    {.memory_order = layer.input.rank() == 4 ? Layout::nhwc : layer.layout,
                     .fusion = stage.fusion,
                     .exact = options_.exact});
    task.kernel.algorithm += stage.absorbed;
    if (is_elementwise(layer)) task.first_overwritable = 0;
    if (stage.fusion.residual && !stage.fusion.max_pool_2x2) task.first_overwritable = 1;
  }
  task.inputs = std::move(stage.inputs);
  tasks_.push_back(std::move(task));
}

/// Returns the order of the output's axes in memory, and has inputs copied that do not lie as the
/// kernel needs them.
Shape Schedule::arrange(Stage& stage) {
  const Layer& layer = stage.layer;
  const int rank = layer.output.rank();
  if (layer.as<Convolution>() || layer.as<Pooling>() || layer.as<layers::Upsampling>()) {
    return channels_last(rank, layer.layout);
  }
  if (layer.as<layers::Dense>() || layer.as<layers::MatrixProduct>()) {
    for (size_t& input : stage.inputs) input = rearranged(input, all_axes(rank), stage.node);
    return all_axes(rank);
  }
  if (layer.as<layers::Softmax>() || layer.as<layers::Resampling>()) {
    const Shape order = order_of(stage.inputs[0]);
    stage.inputs[0] = rearranged(stage.inputs[0], order, stage.node);
    return order;
  }
  if (layer.as<layers::Reshape>()) {
    // The kernel needs to see its output in the shape of its input.
    const Shape order = channels_last(rank, options_.layout);
    const bool suits =
        view_strides(layer.output, dense_strides(layer.output, order), layer.input).has_value();
    return suits ? order : all_axes(rank);
  }
  if (layer.as<layers::MaxPositions>()) return all_axes(rank);
  const auto weight = [&](size_t value) {
    const Slot& slot = slots_[value];
    return std::tuple(slot.shape.rank() == rank, !slots_[slot.owner].constant.defined(),
                      slot.shape.elements());
  };
  const size_t largest =
      *std::max_element(stage.inputs.begin(), stage.inputs.end(),
                        [&](size_t a, size_t b) { return weight(a) < weight(b); });
  return order_of(largest);
}

/// The value itself if it has no gaps and lies in this order, else such a copy.
size_t Schedule::rearranged(size_t value, const Shape& order, size_t node) {
  const Shape shape = slots_[value].shape;
  if (same_strides(shape, slots_[value].view.strides, dense_strides(shape, order))) return value;
  const size_t copy = slots_.size();
  slots_.emplace_back();
  make_room(copy, shape, order);
  tasks_.push_back(
      {make_kernel({layers::Reshape{}, Layout::nchw, shape, shape}, {}, {}), {value}, copy, node});
  return copy;
}

Shape Schedule::order_of(size_t value) const {
  return memory_order(slots_[value].shape, slots_[value].view.strides);
}

/// The owner of an input that ends with this task and lies exactly as its output does.
std::optional<size_t> Schedule::overwritten_by(const Task& task,
                                               const std::vector<size_t>& last_read,
                                               size_t time) const {
  const Slot& output = slots_[task.output];
  if (output.owner != task.output) return std::nullopt;
  for (size_t i = task.first_overwritable; i < task.inputs.size(); ++i) {
    const Slot& input = slots_[task.inputs[i]];
    const Slot& owner = slots_[input.owner];
    const auto shares = [&](size_t other) { return slots_[other].owner == input.owner; };
    if (last_read[input.owner] == time && !owner.input && !owner.constant.defined() &&
        input.shape == output.shape && input.view.offset == 0 &&
        same_strides(output.shape, input.view.strides, output.view.strides) &&
        std::count_if(task.inputs.begin(), task.inputs.end(), shares) == 1) {
      return input.owner;
    }
  }
  return std::nullopt;
}

/// Gives each value the first buffer that is free when it is made.
void Schedule::place_values() {
  std::vector<size_t> last_read(slots_.size());
  for (size_t time = 0; time < tasks_.size(); ++time) {
    last_read[slots_[tasks_[time].output].owner] = time;
    for (const size_t input : tasks_[time].inputs) last_read[slots_[input].owner] = time;
  }
  for (const size_t output : outputs_) last_read[slots_[output].owner] = tasks_.size();

  Buffers buffers;
  std::map<size_t, size_t> buffer_of;
  for (size_t time = 0; time < tasks_.size(); ++time) {
    const size_t value = slots_[tasks_[time].output].owner;
    const Slot& slot = slots_[value];
    if (buffer_of.contains(value) || slot.constant.defined()) continue;
    const std::optional<size_t> reused = overwritten_by(tasks_[time], last_read, time);
    const size_t index = reused ? buffer_of.at(*reused) : buffers.first_free(time);
    const int64_t lines = ceil_div(slot.shape.elements(), kCacheLineBytes / size_of(slot.dtype));
    buffers.occupy(index, checked_mul(lines, kCacheLineBytes), last_read[value]);
    buffer_of[value] = index;
  }
  const std::vector<int64_t> offsets = buffers.offsets();
  for (const auto& [value, index] : buffer_of) slots_[value].byte_offset = offsets[index];
  bytes_ = offsets.back();
}

void Schedule::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                   NetworkPlan::Memory& memory, const Observer& observer) const {
  std::byte* const base = memory.values.reserve(bytes_);
  const auto is_borrowed = [&](const Slot& slot) {
    return slot.input && inputs[*slot.input].dtype() == DType::float32 &&
           same_strides(slot.shape, inputs[*slot.input].strides(), slot.view.strides);
  };
  const auto view = [&](size_t value) {
    const Slot& slot = slots_[value];
    const Slot& owner = slots_[slot.owner];
    void* const start = owner.constant.defined() ? owner.constant.raw_data()
                        : is_borrowed(owner)     ? inputs[*owner.input].raw_data()
                                                 : base + owner.byte_offset;
    return Tensor::wrap(static_cast<std::byte*>(start) + slot.view.offset * size_of(slot.dtype),
                        slot.dtype, slot.shape, slot.view.strides);
  };

  std::vector<Tensor> operands;
  for (const Task& task : tasks_) {
    const Slot& slot = slots_[task.output];
    if (slot.input && !is_borrowed(slot)) kernels_.copy(inputs[*slot.input], view(task.output));
    if (task.kernel.run) {
      operands.clear();
      for (const size_t value : task.inputs) operands.push_back(view(value));
      task.kernel.run(operands, view(task.output), memory.scratch);
    }
    if (observer) observer(task, view(task.output));
  }
  for (size_t i = 0; i < outputs.size(); ++i) kernels_.copy(view(outputs_[i]), outputs[i]);
}

}  // namespace transom::network
