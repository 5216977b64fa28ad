// Turns the result of a CUDA runtime call into the exception that core/backend.h promises.
#pragma once

#include <cuda_runtime.h>

#include <new>
#include <source_location>
#include <stdexcept>
#include <string>

namespace fastmlp::cuda {

struct OutOfMemory : std::bad_alloc {
  [[nodiscard]] const char* what() const noexcept override { return "the GPU is out of memory"; }
};

inline void check(cudaError_t status,
                  std::source_location where = std::source_location::current()) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report this error again
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory();
  const std::string path = where.file_name();
  throw std::runtime_error("CUDA error at " + path.substr(path.rfind('/') + 1) + ":" +
                           std::to_string(where.line()) + ": " + cudaGetErrorString(status));
}

// A property of the calling thread's current device.
inline int device_attribute(cudaDeviceAttr attribute) {
  int device = 0;
  int value = 0;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&value, attribute, device));
  return value;
}

}  // namespace fastmlp::cuda
