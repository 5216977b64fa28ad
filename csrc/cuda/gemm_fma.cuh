// What the two float32 and float64 products share: a block's tile cut into slices of k, warp
// tiles and register tiles.
#pragma once

#include "cuda/gemm_epilogue.cuh"

namespace fastmlp::cuda::gemm {

struct FmaShape {
  int rows, cols, depth;         // of a block's tile, and of one stage
  int thread_rows, thread_cols;  // of a thread's sums
  int slices;                    // groups of threads that each cover the tile, for a part of k
  int stages, resident_blocks;
};

template <class T, FmaShape shape>
struct FmaLayout {
  using Sum = T;
  using Sums = T[shape.thread_rows][shape.thread_cols];
  static constexpr int rows = shape.rows, cols = shape.cols, depth = shape.depth;
  static constexpr int slices = shape.slices, stages = shape.stages;
  static constexpr int resident_blocks = shape.resident_blocks;
  static constexpr int per_chunk = Chunk<T>::size;
  static constexpr int slice_threads = rows / shape.thread_rows * (cols / shape.thread_cols);
  static constexpr int threads = slices * slice_threads;
  static constexpr int lanes_down = 4, lanes_across = slice_threads < warp_size ? 4 : 8;
  static constexpr int warps_across = cols / (lanes_across * shape.thread_cols);

  int slice = threadIdx.x / slice_threads;
  int thread = threadIdx.x % slice_threads;
  int warp_row = thread / warp_size / warps_across;
  int warp_col = thread / warp_size % warps_across;
  // Lanes lie in Z order. A 16-byte load from shared memory takes two passes instead of four when
  // every lane shares its address with lane ^ 1, as for A, or with lane ^ 2, as for B.
  int lane_row = (thread >> 1 & 1) | (thread >> 2 & 2);
  int lane_col = (thread & 1) | (thread >> 1 & 2) | (thread >> 2 & 4);

  // How far a lane's value i is from its first, when `lanes` take chunks in turn.
  static __device__ __forceinline__ constexpr int interleaved(int i, int lanes) {
    return i / per_chunk * per_chunk * lanes + i % per_chunk;
  }

  // An outer product, in zigzag order so that every multiply-add reuses an operand of the last.
  static __device__ __forceinline__ void add(Sums& sums, const T (&a)[shape.thread_rows],
                                             const T (&b)[shape.thread_cols]) {
#pragma unroll
    for (int i = 0; i < shape.thread_rows; ++i) {
#pragma unroll
      for (int n = 0; n < shape.thread_cols; ++n) {
        const int j = i % 2 == 0 ? n : shape.thread_cols - 1 - n;
        sums[i][j] += a[i] * b[j];
      }
    }
  }

  // Hands the sums to the TileWriter.
  template <class Tile, class A, class B>
  __device__ __forceinline__ void deliver(const Sums& sums, const A& a, const B& b) const {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < shape.thread_rows; ++i) {
#pragma unroll
      for (int j = 0; j < shape.thread_cols; ++j) {
        *TileWriter<Tile>::place(slice, a.index(i), b.index(j)) = in_own_register(sums[i][j]);
      }
    }
  }
};

}  // namespace fastmlp::cuda::gemm
