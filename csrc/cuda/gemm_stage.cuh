// Finds a block's share of a launch, and copies its operands to shared memory, stage by stage.
#pragma once

#include <type_traits>

#include "cuda/chunk.cuh"
#include "cuda/gemm_job.h"

namespace fastmlp::cuda::gemm {

__device__ __forceinline__ int job_of_block(const Jobs& jobs) {
  int index = 0;
#pragma unroll 1
  while (blockIdx.x >= jobs.first_block[index + 1]) ++index;
  return index;
}

template <class Tile>
struct Share {
  // Blocks that run together cover a band of this many rows of tiles, and so share lines in L2.
  static constexpr unsigned band = 8;

  Index k;  // where it starts
  unsigned tile_row, tile_col, split = 0;
  int stages, last_depth;

  __device__ __forceinline__ Share(const Job& job, unsigned block) {
    if (job.splits > 1) {
      split = block / (job.tile_rows * job.tile_cols);
      block %= job.tile_rows * job.tile_cols;
    }
    const unsigned top = block / band / job.tile_cols * band;
    const unsigned height = job.tile_rows - top < band ? job.tile_rows - top : band;
    block -= top * job.tile_cols;
    tile_row = top + block % height;
    tile_col = block / height;
    k = split * job.split_depth;
    const Index depth = lesser(job.split_depth, job.K - k);
    stages = static_cast<int>(ceil_div(depth, Tile::depth));
    last_depth = static_cast<int>(depth - Index{stages - 1} * Tile::depth);
  }

  [[nodiscard]] __device__ __forceinline__ Index row() const {
    return Index{tile_row} * Tile::rows;
  }
  [[nodiscard]] __device__ __forceinline__ Index col() const {
    return Index{tile_col} * Tile::cols;
  }
  [[nodiscard]] __device__ __forceinline__ int depth_of(int stage) const {
    return stage < stages - 1 ? Tile::depth : (stage < stages ? last_depth : 0);
  }
};

// Calls `visit` with the two flags as types.
template <class Visit>
__device__ __forceinline__ void with_majors(bool a, bool b, Visit&& visit) {
  if (a && b) return visit(std::true_type{}, std::true_type{});
  if (a) return visit(std::true_type{}, std::false_type{});
  if (b) return visit(std::false_type{}, std::true_type{});
  visit(std::false_type{}, std::false_type{});
}

// One operand's part of a stage: `outer` x `depth` elements, in lines along k if `k_major`.
// Against bank conflicts, ldmatrix gets an XOR swizzle, and plain loads, whose offsets must be
// constants, get a chunk of padding after each line.
template <class T, int outer_, int depth_, bool k_major_, bool padded = k_major_ && sizeof(T) != 2>
struct Panel {
  using Element = T;
  static constexpr int outer = outer_, depth = depth_;
  static constexpr bool k_major = k_major_, swizzled = sizeof(T) == 2;
  static constexpr int per_chunk = chunk_bytes / sizeof(T);
  static constexpr int lines = k_major ? outer : depth;
  static constexpr int chunks = (k_major ? depth : outer) / per_chunk;  // in a line
  static constexpr int pitch = (chunks + (padded ? 1 : 0)) * chunk_bytes;
  static constexpr int bytes = lines * pitch;

  static __device__ __forceinline__ unsigned offset(unsigned line, unsigned chunk) {
    if constexpr (swizzled) chunk ^= chunks >= 8 ? line % 8 : line % 8 * chunks / 8;
    return line * pitch + chunk * chunk_bytes;
  }
};

// Where a thread is in an operand. It moves on by `pass_stride` after each copy, and by
// `stage_stride` more after each stage.
struct Cursor {
  const char* from;
  Index pass_stride, stage_stride;
  unsigned to;     // in a panel
  int outer_left;  // in the block's tile

  __device__ __forceinline__ void end_pass() {
    from += pass_stride;
    ptx::conceal(from);
  }

  // Starts at (outer, k) of the tile that starts at (first, first_k).
  template <class To>
  static __device__ __forceinline__ Cursor at(const Operand& operand, Index first, Index extent,
                                              Index first_k, int outer, int k) {
    const Index offset = (first + outer) * operand.outer_stride + (first_k + k) * operand.k_stride;
    return {operand.data + offset, 0, 0, 0, static_cast<int>(lesser(extent - first, To::outer))};
  }
};

// Fills a panel whose lines run as the operand's do. A thread owns one chunk in `passes` lines.
template <class To, int threads>
struct ChunkCopy {
  using T = typename To::Element;
  static constexpr int lines_per_pass = threads / To::chunks;
  static constexpr int passes = To::lines / lines_per_pass;
  static_assert(To::lines % lines_per_pass == 0 && (!To::swizzled || lines_per_pass % 8 == 0));

  static __device__ __forceinline__ int line() { return threadIdx.x / To::chunks; }
  static __device__ __forceinline__ int element() {
    return threadIdx.x % To::chunks * To::per_chunk;
  }

  static __device__ __forceinline__ Cursor start(const Operand& operand, Index first, Index extent,
                                                 Index k) {
    Cursor cursor = Cursor::at<To>(operand, first, extent, k, To::k_major ? line() : element(),
                                   To::k_major ? element() : line());
    cursor.to = To::offset(line(), threadIdx.x % To::chunks);
    cursor.pass_stride = lines_per_pass * (To::k_major ? operand.outer_stride : operand.k_stride);
    if (To::k_major)
      cursor.stage_stride = To::depth * operand.k_stride - passes * cursor.pass_stride;
    return cursor;
  }

  static __device__ __forceinline__ char* place(const Cursor& cursor, char* panel, int pass) {
    return panel + cursor.to + pass * lines_per_pass * To::pitch;
  }

  // How many elements of this pass's chunk are in the matrix.
  static __device__ __forceinline__ int valid(const Cursor& cursor, int pass, int depth_left) {
    const int lines = (To::k_major ? cursor.outer_left : depth_left) - line();
    const int left = (To::k_major ? depth_left : cursor.outer_left) - element();
    const int elements = left < 0 ? 0 : (left < To::per_chunk ? left : To::per_chunk);
    return pass * lines_per_pass < lines ? elements : 0;
  }

  // For a chunked operand. At an `edge`, what lies outside the matrix becomes zero.
  template <bool edge>
  static __device__ __forceinline__ void copy_pass(Cursor& cursor, char* panel, int pass,
                                                   int depth_left) {
    const int elements = edge ? valid(cursor, pass, depth_left) : To::per_chunk;
    ptx::copy_async(place(cursor, panel, pass), cursor.from, elements * sizeof(T));
    cursor.end_pass();
    if (To::k_major && pass == passes - 1) cursor.from += cursor.stage_stride;
  }

  static __device__ __forceinline__ void copy(Cursor& cursor, char* panel, int depth_left) {
    if (cursor.outer_left == To::outer && depth_left == To::depth) {
#pragma unroll
      for (int pass = 0; pass < passes; ++pass) copy_pass<false>(cursor, panel, pass, depth_left);
    } else {
#pragma unroll
      for (int pass = 0; pass < passes; ++pass) copy_pass<true>(cursor, panel, pass, depth_left);
    }
  }
};

// Stages are a ring in shared memory.
template <class Tile>
__device__ __forceinline__ char* next_stage(char* stage) {
  char* const first = shared_memory<char>();
  return stage == first + (Tile::stages - 1) * Tile::stage_bytes ? first
                                                                 : stage + Tile::stage_bytes;
}

}  // namespace fastmlp::cuda::gemm
