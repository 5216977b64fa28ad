// Errors, device properties, launch limits, and the two symbols through which Python sees them.
#include <algorithm>
#include <map>

#include "machine.h"

namespace sim {
namespace {

constexpr std::size_t default_shared_limit = 48 << 10;
constexpr int reserved_shared_bytes = 1 << 10;

thread_local cudaError_t last_error = cudaSuccess;
thread_local std::string last_reason;
thread_local int current_device = 0;
std::map<KernelId, std::size_t> shared_limits;

cudaError_t check_device(int device) {
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count)) return error;
  return device >= 0 && device < count ? cudaSuccess
                                       : refuse(cudaErrorInvalidDevice, "invalid device ordinal");
}

bool within(dim3 shape, dim3 limit) {
  return shape.x - 1 < limit.x && shape.y - 1 < limit.y && shape.z - 1 < limit.z;
}

}  // namespace

cudaError_t refuse(cudaError_t error, const std::string& why) {
  last_reason = why;
  return last_error = error;
}

cudaError_t set_shared_limit(KernelId kernel, int bytes) {
  if (bytes > settings.shared_bytes) {
    return refuse(cudaErrorInvalidValue, "more shared memory than the device has");
  }
  const Lock lock(machine);
  shared_limits[kernel] = bytes;
  return cudaSuccess;
}

cudaError_t describe_kernel(cudaFuncAttributes* attributes) {
  attributes->ptxVersion = static_cast<int>(settings.compute_capability);
  return check_device(current_device);
}

cudaError_t launch(KernelId kernel, const cudaLaunchConfig_t& config, std::function<void()> body) {
  const Lock lock(machine);
  const dim3 block = config.blockDim;
  if (!within(block, {1024, 1024, 64}) || block.x * block.y * block.z > 1024 ||
      !within(config.gridDim, {0x7FFFFFFF, 0xFFFF, 0xFFFF})) {
    return refuse(cudaErrorInvalidConfiguration, "an empty or oversized grid or block");
  }
  const std::size_t limit = shared_limits.try_emplace(kernel, default_shared_limit).first->second;
  if (config.dynamicSmemBytes > std::min<std::size_t>(limit, settings.shared_bytes)) {
    return refuse(cudaErrorInvalidValue, "more shared memory than the kernel is allowed");
  }
  return enqueue(config.stream, [config, body = std::move(body)] {
    ++counters.launches;
    expose();
    return run_grid(config.gridDim, config.blockDim, config.dynamicSmemBytes, config.numAttrs > 0,
                    body);
  });
}

}  // namespace sim

using sim::settings;

extern "C" {
[[gnu::visibility("default")]] sim::Settings* sim_settings() { return &settings; }
[[gnu::visibility("default")]] sim::Counters* sim_counters() { return &sim::counters; }
}

cudaError_t cudaGetLastError() { return sim::exchange(&sim::last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaSuccess ? "no error" : sim::last_reason.c_str();
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = static_cast<int>(settings.driver_version);
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

// Like the real call, it leaves the count unwritten when it fails.
cudaError_t cudaGetDeviceCount(int* count) {
  if (settings.driver_version / 1000 < CUDART_VERSION / 1000) {
    return sim::refuse(cudaErrorInsufficientDriver, "the driver is missing or too old");
  }
  if (settings.device_count == 0) return sim::refuse(cudaErrorNoDevice, "no device");
  *count = static_cast<int>(settings.device_count);
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = sim::current_device;
  return sim::check_device(0);
}

cudaError_t cudaSetDevice(int device) {
  if (const cudaError_t error = sim::check_device(device)) return error;
  sim::current_device = device;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  const std::map<cudaDeviceAttr, std::int64_t> values{
      {cudaDevAttrMultiProcessorCount, settings.multiprocessors},
      {cudaDevAttrComputeCapabilityMajor, settings.compute_capability / 10},
      {cudaDevAttrComputeCapabilityMinor, settings.compute_capability % 10},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, settings.shared_bytes},
      {cudaDevAttrMemoryPoolsSupported, 1},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor,
       settings.shared_bytes + sim::reserved_shared_bytes},
  };
  *value = static_cast<int>(values.at(attribute));
  return sim::check_device(device);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {"simulated GPU",
                 static_cast<std::size_t>(settings.memory_bytes),
                 static_cast<std::size_t>(settings.shared_bytes),
                 static_cast<int>(settings.compute_capability / 10),
                 static_cast<int>(settings.compute_capability % 10),
                 static_cast<int>(settings.multiprocessors)};
  return sim::check_device(device);
}
