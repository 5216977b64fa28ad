#include "cuda/fused_kernel.cuh"

namespace fastmlp::cuda::fused {

Kernel bfloat16_kernel(bool many_slots) {
  return many_slots ? kernel<TensorTile, 8, 5>() : kernel<TensorTile, 16, 1>();
}

}  // namespace fastmlp::cuda::fused
