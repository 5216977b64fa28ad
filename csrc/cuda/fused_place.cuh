// Where a thread of the fused kernel stands, and how it addresses shared memory.
#pragma once

#include "cuda/chunk.cuh"
#include "cuda/fused_steps.h"
#include "cuda/ptx.cuh"

namespace fastmlp::cuda::fused {

using Quad = Chunk<float, quad>;

__device__ __forceinline__ char* on_chip(int address) { return ptx::shared_pointer(address); }

// A matrix in shared memory. Every pitch is an odd multiple of 16 bytes, so that the same 16 bytes
// of any 8 neighbouring rows lie in different banks.
struct View {
  int address, pitch;

  [[nodiscard]] __device__ __forceinline__ View moved(int rows, int bytes) const {
    return {address + rows * pitch + bytes, pitch};
  }
  [[nodiscard]] __device__ __forceinline__ char* at(int row, int bytes) const {
    return on_chip(address + row * pitch + bytes);
  }
};

// The part of a partial gradient that one block of dW covers.
struct GradientWindow {
  float* data;
  int pitch, rows, cols;  // `rows` and `cols` may exceed the block; `cols` is a multiple of 8
};

struct Place {
  int base;  // the address of shared memory, to which a Schedule's offsets are added
  int warp, lane;
  int member;    // of its group
  View records;  // of the group
  int first;     // the group's first sample
  int count;     // of the batch
  int parity;    // of how many tiles this block has finished

  [[nodiscard]] __device__ __forceinline__ double& loss_of(int any_warp) const {
    return reinterpret_cast<double*>(on_chip(base))[any_warp];
  }
  [[nodiscard]] __device__ __forceinline__ const Batch& batch() const {
    return *reinterpret_cast<const Batch*>(on_chip(base + batch_offset));
  }
};

}  // namespace fastmlp::cuda::fused
