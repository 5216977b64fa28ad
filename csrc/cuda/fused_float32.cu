#include "cuda/fused_kernel.cuh"

namespace fastmlp::cuda::fused {

Kernel float32_kernel() { return kernel<FmaTile, 16, 1>(); }

}  // namespace fastmlp::cuda::fused
