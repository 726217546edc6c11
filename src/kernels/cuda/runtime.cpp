// GPUs, their memory, and copies to and from it.

#include "kernels/cuda/runtime.hpp"

#include <map>
#include <mutex>

#include "kernels/cuda/launches.hpp"
#include "tensor/memory.hpp"

namespace transom {
namespace cuda {
namespace {

constexpr double kGiB = 1 << 30;

// Freed memory is kept for reuse up to this fraction of a GPU's. Mapping it afresh takes longer
// than most operators, but a framework in the same process needs the rest.
constexpr int kKeptFraction = 8;

/// Runs `action` with `device` current, ignoring errors: the driver may be shutting down.
template <class Action>
void quietly_on(Device device, const Action& action) noexcept {
  int outer = 0;
  if (cudaGetDevice(&outer) != cudaSuccess || cudaSetDevice(device.index) != cudaSuccess) return;
  action();
  if (outer != device.index) cudaSetDevice(outer);
}

/// A pool of our own, so that the settings of the device's default pool stay the application's.
cudaMemPool_t memory_pool(Device device) {
  static std::mutex mutex;
  static std::map<int, cudaMemPool_t> pools;
  const std::lock_guard lock(mutex);
  cudaMemPool_t& pool = pools[device.index];
  if (pool != nullptr) return pool;

  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, device.index};
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "reading the size of memory");
  check(cudaMemPoolCreate(&pool, &properties), "creating a memory pool");
  uint64_t kept = total / kKeptFraction;
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept),
        "creating a memory pool");
  return pool;
}

/// Both tensors are row-major without gaps.
void copy_bytes(const Tensor& source, const Tensor& destination, cudaMemcpyKind kind) {
  check(cudaMemcpyAsync(destination.raw_data(), source.raw_data(),
                        source.elements() * size_of(source.dtype()), kind, current_stream()),
        "copying a tensor");
  // Host memory may be read or freed as soon as we return.
  if (kind != cudaMemcpyDeviceToDevice) {
    check(cudaStreamSynchronize(current_stream()), "copying a tensor");
  }
}

}  // namespace

void check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Clears it, so that later calls are not blamed.
  fail("CUDA failed in {}: {} ({})", doing, cudaGetErrorString(status), cudaGetErrorName(status));
}

DeviceScope::DeviceScope(Device device) : inner_(device.index) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    cudaGetLastError();
    fail("{} was asked for, but no GPU can be used: {}", to_string(device),
         cudaGetErrorString(status));
  }
  if (device.index < 0 || device.index >= count) {
    fail("{} was asked for, but the last GPU here is cuda:{}", to_string(device), count - 1);
  }
  check(cudaGetDevice(&outer_), "finding the current GPU");
  check(cudaSetDevice(inner_), "selecting a GPU");
}

DeviceScope::~DeviceScope() {
  // A failure is cleared, so that later calls are not blamed.
  if (outer_ != inner_ && cudaSetDevice(outer_) != cudaSuccess) cudaGetLastError();
}

void drain(Device device) noexcept {
  quietly_on(device, cudaDeviceSynchronize);
}

std::shared_ptr<void> allocate(int64_t bytes, Device device) {
  const DeviceScope scope(device);
  cudaStream_t stream = current_stream();
  void* memory = nullptr;
  const cudaError_t status =
      cudaMallocFromPoolAsync(&memory, std::max<int64_t>(bytes, 1), memory_pool(device), stream);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    fail("out of memory on {}: {:.2f} GiB could not be allocated", to_string(device), bytes / kGiB);
  }
  check(status, "allocating memory");
  return {memory, [device, stream](void* block) {
            // Outside its scope the stream may be gone, and other streams may have used the block.
            if (current_stream() != stream) drain(device);
            quietly_on(device, [&] {
              cudaFreeAsync(block, current_stream() == stream ? stream : nullptr);
            });
          }};
}

void copy(const Tensor& source, const Tensor& destination) {
  const Device from = source.device();
  const Device to = destination.device();
  if (from != to && !from.is_cpu() && !to.is_cpu()) {
    return copy(source.to(Device::cpu()), destination);
  }
  const DeviceScope scope(to.is_cpu() ? from : to);
  const Shape axes = memory_order(destination.shape(), destination.strides());
  const Tensor ordered_source = source.permute(axes);
  const Tensor ordered = destination.permute(axes);
  if (from == to) {
    if (!ordered_source.is_contiguous() || !ordered.is_contiguous()) {
      return launch_copy<DeviceGrid>(source, destination);
    }
    return copy_bytes(ordered_source, ordered, cudaMemcpyDeviceToDevice);
  }
  const cudaMemcpyKind kind = to.is_cpu() ? cudaMemcpyDeviceToHost : cudaMemcpyHostToDevice;
  if (ordered.is_contiguous()) return copy_bytes(ordered_source.contiguous(), ordered, kind);
  const Tensor landed = Tensor::empty(ordered.shape(), ordered.dtype(), to);
  copy_bytes(ordered_source.contiguous(), landed, kind);
  ordered.copy_from(landed);
}

}  // namespace cuda

int cuda_device_count() {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
}

void synchronize(Device device) {
  if (device.is_cpu()) return;
  const cuda::DeviceScope scope(device);
  cuda::check(cudaStreamSynchronize(cuda::current_stream()), "waiting for a stream");
}

}  // namespace transom
