// cuDNN's real heuristics on GPUs that are only described, which needs no driver. The linker sends
// four of cuDNN's functions through the wrappers below: they stand in for the handle, the stream
// and execution, and pass everything else on.

#ifdef TRANSOM_CUDA

#include <cudnn.h>
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <array>
#include <string>

#include "kernels/cuda/cudnn.hpp"

static_assert(CUDNN_VERSION >= 90800, "These tests need cuDNN 9.8, which reads described devices");

namespace {

/// Null outside the tests of this file.
cudnnBackendDescriptor_t described_gpu = nullptr;
int executions = 0;

}  // namespace

extern "C" {

decltype(cudnnCreate) __real_cudnnCreate;
decltype(cudnnSetStream) __real_cudnnSetStream;
decltype(cudnnBackendExecute) __real_cudnnBackendExecute;
decltype(cudnnBackendSetAttribute) __real_cudnnBackendSetAttribute;

cudnnStatus_t __wrap_cudnnCreate(cudnnHandle_t* handle) {
  return described_gpu ? CUDNN_STATUS_SUCCESS : __real_cudnnCreate(handle);
}

cudnnStatus_t __wrap_cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return described_gpu ? CUDNN_STATUS_SUCCESS : __real_cudnnSetStream(handle, stream);
}

cudnnStatus_t __wrap_cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                         cudnnBackendDescriptor_t pointers) {
  if (!described_gpu) return __real_cudnnBackendExecute(handle, plan, pointers);
  ++executions;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t __wrap_cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                              cudnnBackendAttributeName_t name,
                                              cudnnBackendAttributeType_t type, int64_t count,
                                              const void* values) {
  const auto set_gpu = [&](cudnnBackendAttributeName_t attribute) {
    return __real_cudnnBackendSetAttribute(descriptor, attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                           static_cast<const void*>(&described_gpu));
  };
  if (described_gpu) {
    if (name == CUDNN_ATTR_OPERATIONGRAPH_HANDLE) return CUDNN_STATUS_SUCCESS;
    if (name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE) {
      return set_gpu(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
    }
    if (name == CUDNN_ATTR_ENGINEHEUR_MODE) {
      const cudnnStatus_t status = set_gpu(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP);
      if (status != CUDNN_STATUS_SUCCESS) return status;
    }
  }
  return __real_cudnnBackendSetAttribute(descriptor, name, type, count, values);
}

}  // extern "C"

namespace transom::cuda {
namespace {

/// The figures in which the GPUs differ, from NVIDIA's data sheets.
struct Gpu {
  const char* name;
  int version, multiprocessors, shared_kib, l2_mib, core_mhz, memory_mhz;
};

constexpr Gpu kA100{"A100", 800, 108, 163, 40, 1410, 1593};
constexpr Gpu kH100{"H100", 900, 132, 227, 50, 1980, 2619};

std::string description_of(const Gpu& gpu) {
  return fmt::format(
      R"({{"deviceName": "{}", "deviceVer": {}, "driverVer": {}, "multiProcessorCount": {},
           "maxSharedMemoryPerBlockOptin": {}, "l2CacheSize": {}, "smClockRateKHz": {},
           "memClockRateKHz": {}, "totalGlobalMem": 85899345920, "cudaDeviceId": 0,
           "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1, "warpSize": 32,
           "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64],
           "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "maxCtasPerSM": 32,
           "regsPerBlock": 65536, "maxRegistersPerSM": 65536, "maxSharedMemoryPerBlock": 49152,
           "reservedSharedMemoryPerBlock": 1024, "oversizedSharedMemoryPerBlock": 0}})",
      gpu.name, gpu.version, CUDART_VERSION, gpu.multiprocessors, gpu.shared_kib << 10,
      gpu.l2_mib << 20, gpu.core_mhz * 1000, gpu.memory_mhz * 1000);
}

ConvGeometry square(int64_t batch, int64_t inputs, int64_t outputs, int64_t groups, int64_t size,
                    int64_t kernel, int64_t stride = 1, int64_t dilation = 1) {
  const int64_t pad = dilation * (kernel - 1) / 2;
  const int64_t output = (size + 2 * pad - dilation * (kernel - 1) - 1) / stride + 1;
  const Axis axis{size, kernel, stride, dilation, pad, pad, output};
  return {batch, inputs, outputs, groups, axis, axis};
}

class CudnnPlanning : public testing::TestWithParam<Gpu> {
 protected:
  void SetUp() override {
    const std::string json = description_of(GetParam());
    ASSERT_EQ(cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &described_gpu),
              CUDNN_STATUS_SUCCESS);
    ASSERT_EQ(cudnnBackendSetAttribute(described_gpu, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                       CUDNN_TYPE_CHAR, std::ssize(json), json.data()),
              CUDNN_STATUS_SUCCESS);
    ASSERT_EQ(cudnnBackendFinalize(described_gpu), CUDNN_STATUS_SUCCESS);
  }

  // The descriptor is not destroyed, as the plans that the library keeps may refer to it.
  void TearDown() override { described_gpu = nullptr; }

  /// Plans are kept for each device, so this has a number that no real one has.
  static Device device() { return Device::cuda(GetParam().version); }
};

TEST_P(CudnnPlanning, FindsAnEngineForEveryTypeDirectionAndLayout) {
  const std::array layers{square(8, 64, 64, 1, 56, 3),      square(8, 3, 64, 1, 224, 7, 2),
                          square(8, 256, 64, 1, 14, 1),     square(8, 96, 96, 96, 28, 3),
                          square(2, 6, 10, 2, 17, 3, 1, 2), square(1, 1, 1, 1, 5, 3)};
  for (const ConvGeometry& geometry : layers) {
    for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
      for (const Unknown unknown : {Unknown::output, Unknown::input, Unknown::weights}) {
        for (const bool planar : {false, true}) {
          SCOPED_TRACE(fmt::format("{} to {} channels, {}, unknown {}, planar {}",
                                   geometry.in_channels, geometry.out_channels, name_of(dtype),
                                   static_cast<int>(unknown), planar));
          const auto plan = CudnnConvolution::plan({geometry, unknown, dtype, device(), planar});
          EXPECT_NE(plan, nullptr);
        }
      }
    }
  }
}

TEST_P(CudnnPlanning, GivesFloat32ToTensorCoresOnlyWithLeave) {
  for (const Unknown unknown : {Unknown::output, Unknown::input, Unknown::weights}) {
    for (const bool allow_tf32 : {false, true}) {
      const auto plan = CudnnConvolution::plan({.geometry = square(32, 64, 64, 1, 56, 3),
                                                .unknown = unknown,
                                                .device = device(),
                                                .allow_tf32 = allow_tf32});
      ASSERT_NE(plan, nullptr);
      EXPECT_EQ(plan->engine().ends_with("tensor cores"), allow_tf32) << plan->engine();
    }
  }
}

TEST_P(CudnnPlanning, RunsABatchOfOver32BitsInParts) {
  // Each image has 2^28 elements, so seven would fit, and four is the most that divides the batch.
  const auto plan =
      CudnnConvolution::plan({.geometry = square(16, 64, 64, 1, 2048, 3), .device = device()});
  ASSERT_NE(plan, nullptr);
  alignas(256) static std::array<std::byte, 256> unread;
  executions = 0;
  plan->run(unread.data(), unread.data(), unread.data(), unread.data());
  EXPECT_EQ(executions, 4);
}

INSTANTIATE_TEST_SUITE_P(Described, CudnnPlanning, testing::Values(kA100, kH100),
                         [](const auto& gpu) { return gpu.param.name; });

}  // namespace
}  // namespace transom::cuda

#endif
