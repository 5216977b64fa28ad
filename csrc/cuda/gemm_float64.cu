// The float64 kernels. docs/gpu-kernels.md explains their shapes.
#include "cuda/gemm_large.cuh"
#include "cuda/gemm_small.cuh"

namespace fastmlp::cuda::gemm {

std::span<const Kernel> float64_kernels() {
  static const Kernel kernels[] = {
      describe<SmallTile<double, FmaShape{16, 16, 64, 4, 4, 16, 3, 1}>>(520, 500, 2500),
      describe<LargeTile<double, FmaShape{64, 64, 16, 8, 4, 1, 3, 2}>>(1300, 2500, 4000),
  };
  return kernels;
}

}  // namespace fastmlp::cuda::gemm
