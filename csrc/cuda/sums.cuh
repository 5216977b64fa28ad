// Sums across threads, always in the same order, so that the same inputs give the same bits.
#pragma once

#include <cuda_runtime.h>

#include "cuda/ptx.cuh"

namespace fastmlp::cuda {

// Combines `value` over every `stride`-th lane of each group of `lanes` neighbours. Both are powers
// of two. The whole warp calls it.
template <class T, class Combine>
__device__ __forceinline__ T across_lanes(T value, int lanes, Combine combine, int stride = 1) {
  for (int distance = lanes / 2; distance >= stride; distance /= 2) {
    value = combine(value, __shfl_xor_sync(0xFFFFFFFFU, value, distance));
  }
  return value;
}

template <class T>
__device__ __forceinline__ T lane_sum(T value, int lanes, int stride = 1) {
  return across_lanes(value, lanes, [](T a, T b) { return a + b; }, stride);
}

// Every thread gets the sum. Overwrites the start of shared memory: one double for each warp.
__device__ __forceinline__ double block_sum(double value) {
  double* of_warps = shared_memory<double>();
  value = lane_sum(value, warp_size);
  __syncthreads();
  if (threadIdx.x % warp_size == 0) of_warps[threadIdx.x / warp_size] = value;
  __syncthreads();
  double sum = 0;
  for (unsigned warp = 0; warp < blockDim.x / warp_size; ++warp) sum += of_warps[warp];
  return sum;
}

}  // namespace fastmlp::cuda
