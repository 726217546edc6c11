// The C interface, over `Network` and `prepare_pixels`.

#include "transom/transom.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "inputs/pixels.hpp"
#include "io/picture.hpp"
#include "runtime/fail.hpp"
#include "runtime/out_of_memory.hpp"
#include "transom/runtime.hpp"

struct transom_model {
  transom::Network network;
  /// Their names point into `network`.
  std::vector<transom_port> inputs;
  std::vector<transom_port> outputs;
};

namespace transom {
namespace {

static_assert(TRANSOM_MAX_RANK == Shape::kMaxRank);

/// In the order of `transom_dtype`.
constexpr std::array kDTypes{DType::float32, DType::float64, DType::float16, DType::bfloat16,
                             DType::int8,    DType::uint8,   DType::int16,   DType::uint16,
                             DType::int32,   DType::uint32,  DType::int64};

/// Apart from other errors, which get the status of the function that they come from.
class InvalidArgument : public Error {
 public:
  using Error::Error;
};

thread_local std::string last_error;

transom_status failure(transom_status status, const char* message) noexcept {
  try {
    last_error = message;
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";  // Short enough to need none.
  }
  return status;
}

/// Calls `work`, and turns what it throws into a status: `usual` for an `Error`.
template <class Work>
transom_status guarded(transom_status usual, const Work& work) noexcept {
  try {
    work();
    return TRANSOM_OK;
  } catch (const InvalidArgument& error) {
    return failure(TRANSOM_INVALID_ARGUMENT, error.what());
  } catch (const OutOfMemory& error) {
    return failure(TRANSOM_OUT_OF_MEMORY, error.what());
  } catch (const Error& error) {
    return failure(usual, error.what());
  } catch (const std::bad_alloc&) {
    return failure(TRANSOM_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return failure(TRANSOM_INTERNAL_ERROR, error.what());
  } catch (...) {
    return failure(TRANSOM_INTERNAL_ERROR, "an unknown exception");
  }
}

template <class T>
T* required(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail<InvalidArgument>("`{}` is NULL", name);
  return pointer;
}

/// The entry that a C enumerator stands for.
template <class Table>
auto entry(const Table& table, int32_t code, std::string_view type) {
  if (code < 0 || code >= std::ssize(table)) fail<InvalidArgument>("{} is no {}", code, type);
  return table[code];
}

/// For a tensor and a port alike.
template <class Described>
Described described(DType dtype, const Shape& shape) {
  Described result{};
  result.dtype = std::find(kDTypes.begin(), kDTypes.end(), dtype) - kDTypes.begin();
  result.rank = shape.rank();
  std::copy(shape.begin(), shape.end(), result.shape);
  return result;
}

std::vector<transom_port> ports_of(const std::vector<Port>& ports) {
  std::vector<transom_port> result;
  for (const Port& port : ports) {
    transom_port& added =
        result.emplace_back(described<transom_port>(port.dtype, port.shape.value_or(Shape())));
    added.name = port.name.c_str();
    if (!port.shape) added.rank = -1;
  }
  return result;
}

Tensor borrowed(const transom_tensor& tensor) {
  const DType dtype = entry(kDTypes, tensor.dtype, "transom_dtype");
  if (tensor.rank < 0 || tensor.rank > TRANSOM_MAX_RANK) {
    fail<InvalidArgument>("a tensor has up to {} axes, not {}", Shape::kMaxRank, tensor.rank);
  }
  const Shape shape(std::span(tensor.shape, tensor.rank));
  if (shape.elements() > 0) required(tensor.data, "data");
  if (reinterpret_cast<uintptr_t>(tensor.data) % size_of(dtype) != 0) {
    fail<InvalidArgument>("`data` is not aligned for {}", name_of(dtype));
  }
  return Tensor::wrap(tensor.data, dtype, shape, contiguous_strides(shape));
}

transom_tensor handed_over(const Tensor& tensor) {
  auto result = described<transom_tensor>(tensor.dtype(), tensor.shape());
  auto* owner = new Tensor(tensor.contiguous());
  result.data = owner->raw_data();
  result.owner = owner;
  return result;
}

template <class Read>
transom_status load_with(const transom_load_options* given, transom_model** model,
                         const Read& read) {
  return guarded(TRANSOM_INVALID_MODEL, [&] {
    *required(model, "model") = nullptr;
    const transom_load_options options = given != nullptr ? *given : transom_load_options{};
    Context context;
    if (options.threads != 0) context.threads = options.threads;
    try {
      const ContextScope checked(context);
    } catch (const Error& error) {
      throw InvalidArgument(error.what());
    }
    const Network network = read(NetworkOptions{.exact = options.exact != 0, .context = context});
    *model = new transom_model{network, ports_of(network.inputs()), ports_of(network.outputs())};
  });
}

struct PixelFormat {
  int64_t bytes;
  ChannelOrder order;
};

/// In the order of `transom_pixel_format`.
constexpr std::array<PixelFormat, 5> kFormats{{{3, ChannelOrder::rgb},
                                               {3, ChannelOrder::bgr},
                                               {4, ChannelOrder::rgb},
                                               {4, ChannelOrder::bgr},
                                               {1, ChannelOrder::rgb}}};

Tensor borrowed(const transom_pixels& pixels, PixelFormat format) {
  check_picture_size(pixels.height, pixels.width);
  const int64_t row_bytes = pixels.width * format.bytes;
  const int64_t stride = pixels.row_stride != 0 ? pixels.row_stride : row_bytes;
  if (stride > -row_bytes && stride < row_bytes) {
    fail("`row_stride` is {}, but a row has {} bytes", stride, row_bytes);
  }
  return Tensor::borrow(required(pixels.data, "data"), {pixels.height, pixels.width, format.bytes},
                        {stride, format.bytes, 1});
}

PixelOptions pixel_options(const transom_pixel_options& given, const InputRules& rules,
                           PixelFormat format) {
  constexpr std::array<std::optional<Fit>, 4> kFits{std::nullopt, Fit::stretch, Fit::crop,
                                                    Fit::letterbox};
  PixelOptions options{
      .order = format.order,
      .model_order = given.model_takes_bgr != 0 ? ChannelOrder::bgr : ChannelOrder::rgb,
      .fit = entry(kFits, given.fit, "transom_fit"),
      .pictures = {.imagenet = given.imagenet != 0}};
  if (given.crop_share != 0) options.crop_share = given.crop_share;
  if (given.border != nullptr) options.border = *given.border;
  if (given.antialias != 0) options.antialias = given.antialias > 0;
  if (given.height != 0 || given.width != 0) options.pictures.resize = {given.height, given.width};
  const int64_t channels = prepared_channels(format.bytes, rules, options.pictures);
  const auto listed = [&](const float* values) {
    return values != nullptr ? std::vector(values, values + channels) : std::vector<float>();
  };
  options.pictures.mean = listed(given.mean);
  options.pictures.deviation = listed(given.deviation);
  return options;
}

}  // namespace
}  // namespace transom

using namespace transom;

const char* transom_version() {
  return version().data();
}

const char* transom_last_error() {
  return last_error.c_str();
}

int transom_num_threads() {
  int count = 1;
  guarded(TRANSOM_INTERNAL_ERROR, [&] { count = num_threads(); });
  return count;
}

transom_status transom_set_num_threads(int count) {
  return guarded(TRANSOM_INVALID_ARGUMENT, [&] { set_num_threads(count); });
}

void transom_tensor_free(transom_tensor* tensor) {
  if (tensor == nullptr) return;
  delete static_cast<Tensor*>(tensor->owner);
  *tensor = {};
}

transom_status transom_load(const char* path, const transom_load_options* options,
                            transom_model** model) {
  const transom_status status = load_with(
      options, model, [&](const NetworkOptions& how) { return load(required(path, "path"), how); });
  const bool is_missing =
      status == TRANSOM_INVALID_MODEL && access(path, F_OK) != 0 && errno != EACCES;
  return is_missing ? TRANSOM_FILE_NOT_FOUND : status;
}

transom_status transom_load_bytes(const void* bytes, size_t size,
                                  const transom_load_options* options, transom_model** model) {
  return load_with(options, model, [&](const NetworkOptions& how) {
    return load_bytes({static_cast<const char*>(required(bytes, "bytes")), size}, how);
  });
}

void transom_model_free(transom_model* model) {
  delete model;
}

size_t transom_input_count(const transom_model* model) {
  return model != nullptr ? model->inputs.size() : 0;
}

size_t transom_output_count(const transom_model* model) {
  return model != nullptr ? model->outputs.size() : 0;
}

const transom_port* transom_input(const transom_model* model, size_t index) {
  return index < transom_input_count(model) ? &model->inputs[index] : nullptr;
}

const transom_port* transom_output(const transom_model* model, size_t index) {
  return index < transom_output_count(model) ? &model->outputs[index] : nullptr;
}

transom_status transom_run(const transom_model* model, const transom_tensor* inputs,
                           size_t input_count, transom_tensor* outputs, size_t output_count) {
  // Apart from `outputs` until the end, as a caller may pass one struct as input and as output.
  std::vector<transom_tensor> made;
  const transom_status status = guarded(TRANSOM_INVALID_INPUT, [&] {
    required(outputs, "outputs");
    if (input_count != required(model, "model")->inputs.size() ||
        output_count != model->outputs.size()) {
      fail<InvalidArgument>(
          "the counts of inputs and outputs are {} and {}, but the model's {} and {}", input_count,
          output_count, model->inputs.size(), model->outputs.size());
    }
    std::vector<Tensor> given;
    for (const transom_tensor& input : std::span(required(inputs, "inputs"), input_count)) {
      given.push_back(borrowed(input));
    }
    made.reserve(output_count);
    for (const Tensor& result : model->network.run(given)) made.push_back(handed_over(result));
  });
  if (status == TRANSOM_OK) {
    std::copy(made.begin(), made.end(), outputs);
  } else if (outputs != nullptr) {
    for (transom_tensor& tensor : made) transom_tensor_free(&tensor);
    std::fill_n(outputs, output_count, transom_tensor{});
  }
  return status;
}

transom_status transom_prepare_pixels(const transom_model* model, const transom_pixels* pixels,
                                      const transom_pixel_options* options, transom_tensor* input,
                                      transom_placement* placement) {
  return guarded(TRANSOM_INVALID_ARGUMENT, [&] {
    *required(input, "input") = {};
    const Network& network = required(model, "model")->network;
    const ContextScope scope(network.options().context);
    const InputRules rules = input_rules(network);
    const PixelFormat format =
        entry(kFormats, required(pixels, "pixels")->format, "transom_pixel_format");
    const auto [tensor, at] = prepare_pixels(
        borrowed(*pixels, format), rules,
        pixel_options(options != nullptr ? *options : transom_pixel_options{}, rules, format));
    *input = handed_over(tensor);
    if (placement != nullptr) *placement = {at.scale_x, at.scale_y, at.offset_x, at.offset_y};
  });
}
