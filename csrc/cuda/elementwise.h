// The stand-alone kernels behind Device::add, map and row_means. These calls only launch. Arrays
// are in device memory, have any strides, and share one type, float32 or float64.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

#include "core/array.h"
#include "core/backend.h"
#include "cuda/gemm.h"

namespace fastmlp::cuda {

void add(const Array& Z, const Array& b, const Array& out, cudaStream_t stream);
void map(Map what, math::Activation g, const Array& Z, const Array& out, cudaStream_t stream);

std::size_t row_means_workspace_bytes(const Array& Z);
void row_means(const Array& Z, const Array& out, Workspace workspace, cudaStream_t stream);

// The one exception to the shared type: `out` is bfloat16, and Z is float32 or bfloat16.
void round_to_bfloat16(const Array& Z, const Array& out, cudaStream_t stream);

}  // namespace fastmlp::cuda
