#include "kernels/cuda/cudnn.hpp"

#include <cudnn.h>

#include <algorithm>
#include <array>
#include <limits>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "kernels/cuda/runtime.hpp"
#include "kernels/cuda/threads/frame.hpp"
#include "runtime/fail.hpp"

namespace transom::cuda {
namespace {

// Planning takes milliseconds, and a one-shot call cannot keep its plan. This many of the latest
// are kept for each GPU: three each for the layers of a large network, at a few kilobytes apiece.
constexpr size_t kKeptPlans = 512;

// Most of cuDNN's engines index with 32 bits. Larger batches are run in parts.
constexpr int64_t kMaxElements = std::numeric_limits<int32_t>::max();

// Scratch memory may be this many times the three tensors, plus the allowance. That admits copies
// in another layout and sums split across the GPU, but not the im2col matrix of a 3x3 layer.
constexpr int64_t kScratchFactor = 3;
constexpr int64_t kScratchAllowance = int64_t{256} << 20;

constexpr int64_t kAlignment = 16;
constexpr std::array<int64_t, 3> kTensorIds{'x', 'w', 'y'};

void check(cudnnStatus_t status, std::string_view doing) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size());
  fail("cuDNN failed in {}: {} {}", doing, cudnnGetErrorString(status), detail.data());
}

/// One of cuDNN's objects: made, given attributes, finalised, and then only read.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t raw = nullptr;
    check(cudnnBackendCreateDescriptor(type, &raw), "creating a descriptor");
    raw_.reset(raw, cudnnBackendDestroyDescriptor);
  }

  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                  const T& value) {
    return set_array(name, type, std::array{value});
  }
  template <class T, size_t kCount>
  Descriptor& set_array(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                        const std::array<T, kCount>& values) {
    check(cudnnBackendSetAttribute(raw(), name, type, kCount, values.data()),
          "setting an attribute");
    return *this;
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& part) {
    return keep(part).set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, part.raw());
  }
  /// Keeps alive a descriptor that this one may refer to.
  Descriptor& keep(const Descriptor& part) {
    parts_.push_back(part.raw_);
    parts_.insert(parts_.end(), part.parts_.begin(), part.parts_.end());
    return *this;
  }

  bool try_finalize() const { return cudnnBackendFinalize(raw()) == CUDNN_STATUS_SUCCESS; }
  const Descriptor& finalize() const {
    check(cudnnBackendFinalize(raw()), "describing a convolution");
    return *this;
  }

  /// Reads up to `room` values and returns how many there are.
  int64_t get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t room,
              void* values) const {
    int64_t count = 0;
    check(cudnnBackendGetAttribute(raw(), name, type, room, &count, values),
          "reading an attribute");
    return count;
  }
  int64_t get_number(cudnnBackendAttributeName_t name) const {
    int64_t value = 0;
    get(name, CUDNN_TYPE_INT64, 1, &value);
    return value;
  }

  cudnnBackendDescriptor_t raw() const { return raw_.get(); }

 private:
  std::vector<std::shared_ptr<void>> parts_;
  std::shared_ptr<void> raw_;
};

/// What all threads share for one GPU. Neither a handle nor an execution plan may be used by two
/// threads at once, and the mutex is held only while work is planned or queued.
struct Library {
  std::mutex mutex;
  cudnnHandle_t handle = nullptr;
  std::list<std::pair<CudnnProblem, std::shared_ptr<const CudnnConvolution>>> latest_plans;
};

Library& library_for(Device device) {
  static std::mutex mutex;
  // Never destroyed: at exit the driver may be gone before static destructors run.
  static auto& libraries = *new std::map<int, Library>;
  const std::lock_guard lock(mutex);
  Library& library = libraries[device.index];
  if (library.handle == nullptr) check(cudnnCreate(&library.handle), "starting");
  return library;
}

cudnnDataType_t data_type(DType dtype) {
  switch (dtype) {
    case DType::float16:
      return CUDNN_DATA_HALF;
    case DType::bfloat16:
      return CUDNN_DATA_BFLOAT16;
    case DType::float32:
      return CUDNN_DATA_FLOAT;
    case DType::float64:
      return CUDNN_DATA_DOUBLE;
    default:
      fail<TypeError>("on a GPU a convolution needs a floating type, but got {}", name_of(dtype));
  }
}

/// cuDNN lists axes as N, C, H, W whatever their order in memory.
Descriptor describe_tensor(const CudnnProblem& problem, const Shape& nhwc, int64_t id) {
  const int64_t rows = nhwc[1], columns = nhwc[2], channels = nhwc[3];
  const int64_t image = rows * columns * channels;
  const auto strides = problem.planar
                           ? std::array<int64_t, 4>{image, rows * columns, columns, 1}
                           : std::array<int64_t, 4>{image, 1, columns * channels, channels};
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, data_type(problem.dtype))
      .set_array(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64,
                 std::array{nhwc[0], channels, rows, columns})
      .set_array(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, kAlignment)
      .finalize();
}

/// The number of groups is no attribute: it follows from the channels of input and weights.
Descriptor describe_windows(const CudnnProblem& problem) {
  const auto both = [&](int64_t Axis::*field) {
    return std::array{problem.geometry.height.*field, problem.geometry.width.*field};
  };
  const cudnnDataType_t sums =
      problem.dtype == DType::float64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, sums)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, int64_t{2})
      .set_array(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, both(&Axis::pad_before))
      .set_array(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, both(&Axis::pad_after))
      .set_array(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, both(&Axis::dilation))
      .set_array(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, both(&Axis::stride))
      .finalize();
}

struct OperationNames {
  cudnnBackendDescriptorType_t type;
  cudnnBackendAttributeName_t input, weights, output, windows, alpha, beta;
};

// In the order of `Unknown`.
constexpr OperationNames kOperations[] = {
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA}};

Descriptor describe_graph(const CudnnProblem& problem, cudnnHandle_t handle) {
  const OperationNames& names = kOperations[static_cast<int>(problem.unknown)];
  const ConvGeometry& geometry = problem.geometry;
  Descriptor operation(names.type);
  operation.set(names.input, describe_tensor(problem, input_shape(geometry), kTensorIds[0]))
      .set(names.weights, describe_tensor(problem, weight_shape(geometry), kTensorIds[1]))
      .set(names.output, describe_tensor(problem, output_shape(geometry), kTensorIds[2]))
      .set(names.windows, describe_windows(problem));
  if (problem.dtype == DType::float64) {
    operation.set(names.alpha, CUDNN_TYPE_DOUBLE, 1.0).set(names.beta, CUDNN_TYPE_DOUBLE, 0.0);
  } else {
    operation.set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F).set(names.beta, CUDNN_TYPE_FLOAT, 0.0F);
  }
  return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation.finalize())
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .finalize();
}

/// Engine configurations, the likely fastest first.
std::vector<Descriptor> suggestions(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  if (!heuristics.try_finalize()) return {};
  const int64_t room =
      heuristics.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
  if (room == 0) return {};
  std::vector<Descriptor> configurations;
  std::vector<cudnnBackendDescriptor_t> raw;
  raw.reserve(room);
  for (int64_t i = 0; i < room; ++i) {
    raw.push_back(
        configurations.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).keep(heuristics).raw());
  }
  const int64_t count = heuristics.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                                       room, raw.data());
  configurations.erase(configurations.begin() + std::min(count, room), configurations.end());
  return configurations;
}

/// What cuDNN says of the engine of a configuration.
class Engine {
 public:
  explicit Engine(const Descriptor& configuration) {
    const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    cudnnBackendDescriptor_t raw = engine.raw();
    configuration.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &raw);
    number_ = engine.get_number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
    notes_.resize(engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                             static_cast<int64_t>(notes_.size()), notes_.data()));
  }

  bool suits(const CudnnProblem& problem) const {
    if (has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) ||
        has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) ||
        has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION)) {
      return false;
    }
    // Tensor cores take float32 only as TF32.
    if (problem.dtype == DType::float32 && !problem.allow_tf32 &&
        has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE)) {
      return false;
    }
    // These carry a NaN or an outlier to outputs whose windows do not hold it.
    return !has(CUDNN_NUMERICAL_NOTE_FFT) && !has(CUDNN_NUMERICAL_NOTE_WINOGRAD);
  }

  std::string name() const {
    return fmt::format("engine {}{}", number_,
                       has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE) ? ", tensor cores" : "");
  }

 private:
  bool has(cudnnBackendNumericalNote_t note) const {
    return std::find(notes_.begin(), notes_.end(), note) != notes_.end();
  }

  int64_t number_;
  std::vector<cudnnBackendNumericalNote_t> notes_ =
      std::vector<cudnnBackendNumericalNote_t>(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
};

/// The most images that cuDNN is given at once; it divides the batch.
int64_t images_at_once(const CudnnProblem& problem) {
  const ConvGeometry& geometry = problem.geometry;
  const int64_t largest =
      std::max(input_shape(geometry).elements(), output_shape(geometry).elements());
  if (largest <= kMaxElements) return geometry.batch;
  int64_t images = kMaxElements / (largest / geometry.batch);
  if (images == 0 || problem.unknown == Unknown::weights) {
    fail("on a GPU {} has at most {} elements, but this one has {}",
         images == 0 ? "an image of a convolution" : "the batch of a weight gradient", kMaxElements,
         images == 0 ? largest / geometry.batch : largest);
  }
  while (geometry.batch % images != 0) --images;
  return images;
}

struct Choice {
  Descriptor plan;
  std::string engine;
  int64_t scratch_bytes;
};

/// The first suitable engine whose scratch memory is in proportion, else the one that needs least.
std::optional<Choice> choose_engine(const CudnnProblem& problem, cudnnHandle_t handle) {
  const ConvGeometry& geometry = problem.geometry;
  const int64_t elements = input_shape(geometry).elements() + weight_shape(geometry).elements() +
                           output_shape(geometry).elements();
  const int64_t allowed = kScratchAllowance + kScratchFactor * elements * size_of(problem.dtype);
  // The stream of the latest run may have been destroyed since.
  check(cudnnSetStream(handle, current_stream()), "selecting a stream");
  const Descriptor graph = describe_graph(problem, handle);
  std::optional<Choice> least;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& configuration : suggestions(graph, mode)) {
      const Engine engine(configuration);
      if (!engine.suits(problem)) continue;
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
          .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
      if (!plan.try_finalize()) continue;
      const int64_t bytes = plan.get_number(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
      if (!least || bytes < least->scratch_bytes) least = Choice{plan, engine.name(), bytes};
      if (bytes <= allowed) return least;
    }
  }
  return least;
}

class ExecutionPlan final : public CudnnConvolution {
 public:
  /// `part` is the problem for one of `parts` equal parts of the batch.
  ExecutionPlan(Library& library, Choice choice, const CudnnProblem& part, int64_t parts)
      : library_(library),
        choice_(std::move(choice)),
        parts_(parts),
        input_bytes_(input_shape(part.geometry).elements() * size_of(part.dtype)),
        output_bytes_(output_shape(part.geometry).elements() * size_of(part.dtype)) {
    if (parts > 1 && (input_bytes_ % kAlignment != 0 || output_bytes_ % kAlignment != 0)) {
      fail("on a GPU this convolution cannot take {} images at once; split the batch",
           parts * part.geometry.batch);
    }
  }

  void run(void* input, void* weights, void* output, void* scratch) const override {
    const std::lock_guard lock(library_.mutex);
    check(cudnnSetStream(library_.handle, current_stream()), "selecting a stream");
    for (int64_t part = 0; part < parts_; ++part) {
      const std::array<void*, 3> tensors{static_cast<std::byte*>(input) + part * input_bytes_,
                                         weights,
                                         static_cast<std::byte*>(output) + part * output_bytes_};
      Descriptor pointers(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
      pointers.set_array(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, tensors)
          .set_array(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, kTensorIds)
          .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, scratch)
          .finalize();
      check(cudnnBackendExecute(library_.handle, choice_.plan.raw(), pointers.raw()),
            "running a convolution");
    }
  }

  int64_t scratch_bytes() const override { return choice_.scratch_bytes; }
  std::string engine() const override { return choice_.engine; }

 private:
  Library& library_;
  Choice choice_;
  int64_t parts_, input_bytes_, output_bytes_;
};

/// The library's mutex is held.
std::shared_ptr<const CudnnConvolution> make_plan(const CudnnProblem& problem, Library& library) {
  CudnnProblem part = problem;
  part.geometry.batch = images_at_once(problem);
  std::optional<Choice> choice = choose_engine(part, library.handle);
  if (!choice) return nullptr;
  return std::make_shared<ExecutionPlan>(library, std::move(*choice), part,
                                         problem.geometry.batch / part.geometry.batch);
}

}  // namespace

std::shared_ptr<const CudnnConvolution> CudnnConvolution::plan(const CudnnProblem& problem) {
  Library& library = library_for(problem.device);
  const std::lock_guard lock(library.mutex);
  auto& plans = library.latest_plans;
  const auto found = std::find_if(plans.begin(), plans.end(),
                                  [&](const auto& entry) { return entry.first == problem; });
  if (found != plans.end()) {
    plans.splice(plans.begin(), plans, found);
  } else {
    plans.emplace_front(problem, make_plan(problem, library));
    if (plans.size() > kKeptPlans) {
      drain(problem.device);  // A plan owns the kernels that it compiled, which may be running.
      plans.pop_back();
    }
  }
  return plans.front().second;
}

}  // namespace transom::cuda
