// The tensor-core kernels. docs/gpu-kernels.md explains their shapes.
#include "cuda/gemm_tensor.cuh"

namespace fastmlp::cuda::gemm {

std::span<const Kernel> tensor_kernels() {
  static const Kernel kernels[] = {
      describe<TensorTile<TensorShape{64, 64, 64, 32, 32, 3, 3}>>(400, 1000, 3500),
      describe<TensorTile<TensorShape{128, 64, 64, 64, 32, 4, 2}>>(600, 1600, 3500),
      describe<TensorTile<TensorShape{128, 128, 64, 64, 64, 3, 2}>>(950, 2800, 3500),
      describe<TensorTile<TensorShape{128, 256, 64, 64, 64, 3, 1}>>(1700, 6000, 3500),
  };
  return kernels;
}

}  // namespace fastmlp::cuda::gemm
