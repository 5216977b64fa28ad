// The float32 and float64 product for problems that are bound by latency. Tiles are small enough
// to occupy every multiprocessor, and a block's threads share out k, so that a deep stage puts
// many loads in flight at once. Panels keep the layout that their operands have.
#pragma once

#include "cuda/gemm_fma.cuh"

namespace fastmlp::cuda::gemm {

template <class T, FmaShape shape>
struct SmallTile : FmaLayout<T, shape> {
  using Layout = FmaLayout<T, shape>;
  using Layout::per_chunk, Layout::threads;
  using Layout::rows, Layout::cols, Layout::depth, Layout::slices, Layout::stages;
  static constexpr Family family = Family::small;
  static constexpr int sum_padding = per_chunk;
  static constexpr int a_bytes = Panel<T, rows, depth, true>::bytes;
  static constexpr int stage_bytes = a_bytes + Panel<T, cols, depth, true>::bytes;

  // A or B: how a thread copies it, and the thread's `count` rows or columns for a chunk of k.
  template <int outer, int count, int lanes, bool k_major>
  struct Side {
    using From = Panel<T, outer, depth, k_major>;
    using Copy = ChunkCopy<From, threads>;
    const Operand& operand;
    Cursor cursor;
    int first;
    T at[per_chunk][count];

    __device__ __forceinline__ Side(const Operand& operand, Index start, Index extent, Index k,
                                    int warp, int lane)
        : operand(operand),
          cursor(Copy::start(operand, start, extent, k)),
          first(warp * lanes * count + lane * (k_major ? 1 : per_chunk)) {}

    // Lanes interleave, by lines or by chunks, so that a warp's loads spread over the banks.
    [[nodiscard]] __device__ __forceinline__ int index(int i) const {
      return first + (k_major ? i * lanes : Layout::interleaved(i, lanes));
    }

    __device__ __forceinline__ void copy(char* panel, int depth_left) {
      if (operand.chunked) return Copy::copy(cursor, panel, depth_left);
      const Index stride = k_major ? operand.k_stride : operand.outer_stride;
#pragma unroll 1
      for (int pass = 0; pass < Copy::passes; ++pass, cursor.end_pass()) {
        char* to = Copy::place(cursor, panel, pass);
        if (operand.data == nullptr) {
          ptx::store(to, filled<T>(1));
          continue;
        }
        const int valid = Copy::valid(cursor, pass, depth_left);
#pragma unroll
        for (int i = 0; i < per_chunk; ++i) {
          ptx::copy_async<sizeof(T)>(to + i * sizeof(T), cursor.from + i * stride,
                                     i < valid ? sizeof(T) : 0);
        }
      }
      cursor.from += cursor.stage_stride;
    }

    // Rounds this thread's chunks to bfloat16 in place, once they have landed.
    __device__ __forceinline__ void round(char* panel) const {
#pragma unroll
      for (int pass = 0; pass < Copy::passes; ++pass) {
        auto chunk = ptx::load<Chunk<float>>(Copy::place(cursor, panel, pass));
#pragma unroll
        for (float& value : chunk.at) value = bit_cast<float>(ptx::pack_bf16(0, value));
        ptx::store(Copy::place(cursor, panel, pass), chunk);
      }
    }

    __device__ __forceinline__ void load(const char* panel, int k) {
#pragma unroll
      for (int n = 0; n < count; ++n) {
        const int step = k_major ? 0 : n % per_chunk;
        const int i = n - step;
        const int line = k_major ? index(i) : k + step;
        const int element = k_major ? k : index(i);
        const auto chunk = ptx::load<Chunk<T>>(panel + line * From::pitch + element * sizeof(T));
#pragma unroll
        for (int e = 0; e < per_chunk; ++e) (k_major ? at[e][i] : at[step][i + e]) = chunk.at[e];
      }
    }
  };

  static __device__ __forceinline__ void run(const Job& job, const Share<SmallTile>& share) {
    with_majors(job.A.k_major, job.B.k_major,
                [&](auto a, auto b) { run<decltype(a)::value, decltype(b)::value>(job, share); });
  }

  template <bool a_k_major, bool b_k_major>
  static __device__ __forceinline__ void run(const Job& job, const Share<SmallTile>& share) {
    const Layout seat;
    Side<rows, shape.thread_rows, Layout::lanes_down, a_k_major> a(
        job.A, share.row(), job.M, share.k, seat.warp_row, seat.lane_row);
    Side<cols, shape.thread_cols, Layout::lanes_across, b_k_major> b(
        job.B, share.col(), job.N, share.k, seat.warp_col, seat.lane_col);
    typename Layout::Sums sums = {};
    char* filling = shared_memory<char>();
#pragma unroll 1
    for (int stage = 1 - stages; stage < share.stages; ++stage) {
      char* const ready = next_stage<SmallTile>(filling);
      if (stage >= 0) {
        ptx::await_copies<stages - 2>();
        if (std::is_same_v<T, float> && job.round_operands) {
          a.round(ready);
          b.round(ready + a_bytes);
        }
        __syncthreads();
      }
      if (const int depth_left = share.depth_of(stage + stages - 1); depth_left > 0) {
        a.copy(filling, depth_left);
        b.copy(filling + a_bytes, depth_left);
      }
      ptx::commit_copies();
      filling = ready;
      if (stage < 0) continue;
#pragma unroll
      for (int k = 0; k < depth; k += slices * per_chunk) {
        if (k >= depth / 2 && k >= share.depth_of(stage)) break;
        a.load(ready, k + seat.slice * per_chunk);
        b.load(ready + a_bytes, k + seat.slice * per_chunk);
#pragma unroll
        for (int step = 0; step < per_chunk; ++step) Layout::add(sums, a.at[step], b.at[step]);
      }
    }
    seat.template deliver<SmallTile>(sums, a, b);
  }
};

}  // namespace fastmlp::cuda::gemm
