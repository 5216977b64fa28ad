// The float32 kernels. docs/gpu-kernels.md explains their shapes.
#include "cuda/gemm_large.cuh"
#include "cuda/gemm_small.cuh"

namespace fastmlp::cuda::gemm {

std::span<const Kernel> float32_kernels() {
  static const Kernel kernels[] = {
      describe<SmallTile<float, FmaShape{16, 16, 128, 4, 4, 16, 3, 2}>>(550, 900, 2500),
      describe<SmallTile<float, FmaShape{32, 32, 64, 4, 4, 4, 3, 2}>>(900, 1000, 2500),
      describe<LargeTile<float, FmaShape{64, 64, 32, 8, 8, 4, 3, 2}>>(1400, 1500, 4000),
      describe<LargeTile<float, FmaShape{128, 64, 32, 8, 8, 2, 3, 2}>>(2600, 2000, 4000),
      describe<LargeTile<float, FmaShape{128, 128, 16, 16, 8, 1, 3, 2}>>(2400, 3000, 4000),
  };
  return kernels;
}

}  // namespace fastmlp::cuda::gemm
