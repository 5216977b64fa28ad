// Checked kernel launches. Both work while a stream is being captured.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

#include "cuda/check.h"
#include "cuda/ptx.cuh"

namespace fastmlp::cuda {

// Lets `kernel` have `shared_bytes` of shared memory. The limit goes to the device's maximum, so
// that a later, smaller launch cannot lower it under a graph or another thread.
template <class... Parameters>
void allow_shared_memory(void (*kernel)(Parameters...), std::size_t shared_bytes) {
  constexpr std::size_t default_limit = std::size_t{48} << 10;
  if (shared_bytes <= default_limit) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)));
}

// The kernel starts once the stream's earlier work is done.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), dim3 grid, dim3 block, std::size_t shared_bytes,
            cudaStream_t stream, const Arguments&... arguments) {
  allow_shared_memory(kernel, shared_bytes);
  const cudaLaunchConfig_t config{grid, block, shared_bytes, stream, nullptr, 0};
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

// Programmatic dependent launch, which hides the launch behind the stream's previous kernel.
// Every thread must call ptx::await_previous_kernel() before it touches global memory.
template <class... Parameters, class... Arguments>
void launch_early(void (*kernel)(Parameters...), dim3 grid, dim3 block, std::size_t shared_bytes,
                  cudaStream_t stream, const Arguments&... arguments) {
  allow_shared_memory(kernel, shared_bytes);
  // Only code compiled for sm_90 or later holds the wait, and graphs capture it from CUDA 12.3 on.
  cudaFuncAttributes compiled{};
  check(cudaFuncGetAttributes(&compiled, kernel));
  const bool supported = compiled.ptxVersion >= 90 && CUDART_VERSION >= 12030;
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{grid, block, shared_bytes, stream, &early, supported ? 1U : 0U};
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

}  // namespace fastmlp::cuda
