#include "cuda/availability.h"

#include <cuda_runtime.h>
#include <pthread.h>

#include <algorithm>

#include "cuda/check.h"

namespace fastmlp::cuda {
namespace {

// As 100 * major + 10 * minor. Only nvcc knows the list, which is why it compiles this file.
#ifdef __CUDA_ARCH_LIST__
constexpr int oldest_architecture = std::min({__CUDA_ARCH_LIST__});
#else
constexpr int oldest_architecture = 0;
#endif

bool forked = false;

constexpr const char* fork_advice =
    "CUDA cannot be used in a forked child of a process that used it; start workers with the "
    "\"spawn\" or \"forkserver\" method";

std::string dotted(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

std::optional<std::string> refusal_of_first_device() {
  int major = 0;
  int minor = 0;
  int has_pools = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, 0));
  check(cudaDeviceGetAttribute(&has_pools, cudaDevAttrMemoryPoolsSupported, 0));
  if (100 * major + 10 * minor < oldest_architecture) {
    return "the GPU has compute capability " + dotted(1000 * major + 10 * minor) +
           ", and this build needs " + dotted(10 * oldest_architecture) + " or later";
  }
  if (has_pools == 0) return "the GPU's driver does not support CUDA memory pools";
  return std::nullopt;
}

std::optional<std::string> probe() {
  int driver = 0;
  check(cudaDriverGetVersion(&driver));
  if (driver == 0) return "no NVIDIA driver is installed";
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  cudaGetLastError();
  if (status == cudaErrorInsufficientDriver) {
    return "the NVIDIA driver is too old: it supports CUDA " + dotted(driver) +
           ", and fastmlp was built with CUDA " + toolkit_version();
  }
  if (status == cudaErrorNoDevice || (status == cudaSuccess && count == 0)) {
    return "the NVIDIA driver shows no GPU (check CUDA_VISIBLE_DEVICES)";
  }
  // What a child gets when another library, such as PyTorch, had used CUDA in the parent.
  if (status == cudaErrorInitializationError) {
    return std::string("CUDA failed to initialise. ") + fork_advice;
  }
  if (status != cudaSuccess) return std::string("CUDA says: ") + cudaGetErrorString(status);
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  return refusal_of_first_device();
}

}  // namespace

std::optional<std::string> unusable_reason() {
  static const std::optional<std::string> reason = probe();
  return forked ? fork_advice : reason;
}

bool is_forked_child() { return forked; }

int device_count() {
  int count = 0;
  if (!unusable_reason()) check(cudaGetDeviceCount(&count));
  return count;
}

std::string device_name(int index) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index));
  return std::string(properties.name) + " (sm_" + std::to_string(properties.major) +
         std::to_string(properties.minor) + ", " + std::to_string(properties.totalGlobalMem >> 20) +
         " MiB)";
}

std::string toolkit_version() { return dotted(CUDART_VERSION); }

}  // namespace fastmlp::cuda
