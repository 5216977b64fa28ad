// Where a thread of the fused kernel stands, and how it addresses shared memory.
#pragma once

#include "cuda/chunk.cuh"
#include "cuda/fused_steps.h"
#include "cuda/ptx.cuh"

namespace fastmlp::cuda::fused {

using Quad = Chunk<float, quad>;

__device__ __forceinline__ char* on_chip(int offset) { return shared_memory<char>() + offset; }

__device__ __forceinline__ const Batch& staged_batch() {
  return *reinterpret_cast<const Batch*>(on_chip(batch_offset));
}

__device__ __forceinline__ int lane_id() { return static_cast<int>(threadIdx.x) % warp_size; }

// A matrix in shared memory. Every pitch is an odd multiple of 16 bytes, so that the same 16 bytes
// of any 8 neighbouring rows lie in different banks.
struct View {
  int offset, pitch;

  [[nodiscard]] __device__ __forceinline__ View moved(int rows, int bytes) const {
    return {offset + rows * pitch + bytes, pitch};
  }
  [[nodiscard]] __device__ __forceinline__ char* at(int row, int bytes) const {
    return on_chip(offset + row * pitch + bytes);
  }
};

// The part of a partial gradient that one block of dW covers.
struct GradientWindow {
  float* data;
  int pitch, rows, cols;  // `rows` and `cols` may exceed the block; `cols` is a multiple of 8
};

// One lane's share of db.
struct ColumnSum {
  int column;  // or `none`
  float sum;
};

struct Place {
  int warp;
  int group, member;
  View records;  // of the group
  int first;     // the group's first sample
  int count;     // of the batch
  int parity;    // of how many tiles this block has finished
};

}  // namespace fastmlp::cuda::fused
