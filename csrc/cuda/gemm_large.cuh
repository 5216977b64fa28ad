// The float32 and float64 product for problems that are bound by arithmetic. Both panels hold one
// line per k, whatever the operands' layouts, so that one loop of outer products serves them all.
#pragma once

#include "cuda/gemm_fma.cuh"

namespace fastmlp::cuda::gemm {

// Fills a panel one element at a time, from any strides. A warp reads a run of k from each of a
// few rows, and the panel's padding sends those elements to different banks.
template <class To, int threads>
struct TransposingCopy {
  using T = typename To::Element;
  static constexpr int run = 8;
  static constexpr int outer_per_pass = threads / run;
  static constexpr int passes = To::outer / outer_per_pass;

  static __device__ __forceinline__ int outer() { return threadIdx.x / run; }
  static __device__ __forceinline__ int k() { return threadIdx.x % run; }

  static __device__ __forceinline__ Cursor start(const Operand& operand, Index first, Index extent,
                                                 Index first_k) {
    Cursor cursor = Cursor::at<To>(operand, first, extent, first_k, outer(), k());
    cursor.to = k() * To::pitch + outer() * sizeof(T);
    cursor.pass_stride = outer_per_pass * operand.outer_stride;
    cursor.stage_stride = To::depth * operand.k_stride - passes * cursor.pass_stride;
    return cursor;
  }

  template <bool edge>
  static __device__ __forceinline__ void copy_pass(Cursor& cursor, char* panel, int pass,
                                                   Index k_stride, int depth_left) {
    const bool inside = pass * outer_per_pass + outer() < cursor.outer_left;
#pragma unroll
    for (int line = 0; line < To::depth; line += run) {
      const bool valid = !edge || (inside && line + k() < depth_left);
      char* to = panel + cursor.to + line * To::pitch + pass * outer_per_pass * sizeof(T);
      ptx::copy_async<sizeof(T)>(to, cursor.from + line * k_stride, valid ? sizeof(T) : 0);
    }
    cursor.end_pass();
  }

  static __device__ __forceinline__ void copy(Cursor& cursor, char* panel, const Operand& operand,
                                              bool unit_stride, int depth_left) {
    if (unit_stride && cursor.outer_left == To::outer && depth_left == To::depth) {
#pragma unroll
      for (int pass = 0; pass < passes; ++pass) {
        copy_pass<false>(cursor, panel, pass, sizeof(T), depth_left);
      }
    } else {
#pragma unroll 1
      for (int pass = 0; pass < passes; ++pass) {
        copy_pass<true>(cursor, panel, pass, operand.k_stride, depth_left);
      }
    }
    cursor.from += cursor.stage_stride;
  }
};

template <class T, FmaShape shape>
struct LargeTile : FmaLayout<T, shape> {
  using Layout = FmaLayout<T, shape>;
  using Layout::per_chunk, Layout::threads;
  using Layout::rows, Layout::cols, Layout::depth, Layout::slices, Layout::stages;
  static constexpr Family family = Family::large;
  static constexpr int sum_padding = 0;  // so that 128 x 128 sums fit the 64 KiB of sm_75
  template <int outer>
  using PanelOf = Panel<T, outer, depth, false, true>;
  static constexpr int a_bytes = PanelOf<rows>::bytes;
  static constexpr int stage_bytes = a_bytes + PanelOf<cols>::bytes;
  static constexpr int steps = depth / slices;  // of one k each, in a stage
  static_assert(steps % 2 == 0);

  // A or B: how a thread copies it, and the thread's `count` rows or columns for two steps. One
  // loads while the other multiplies.
  template <int outer, int count, int lanes>
  struct Side {
    using From = PanelOf<outer>;
    using Chunks = ChunkCopy<From, threads>;
    using Elements = TransposingCopy<From, threads>;
    const Operand& operand;
    bool by_chunks, unit_stride;
    Cursor cursor;
    int first, offset;
    T at[2][count];

    __device__ __forceinline__ Side(const Operand& operand, Index start, Index extent, Index k,
                                    int slice, int warp, int lane)
        : operand(operand),
          by_chunks(operand.chunked && !operand.k_major),
          unit_stride(operand.k_stride == sizeof(T)),
          cursor(by_chunks ? Chunks::start(operand, start, extent, k)
                           : Elements::start(operand, start, extent, k)),
          first(warp * lanes * count + lane * per_chunk),
          offset(slice * steps * From::pitch + first * sizeof(T)) {}

    [[nodiscard]] __device__ __forceinline__ int index(int i) const {
      return first + Layout::interleaved(i, lanes);
    }

    __device__ __forceinline__ void copy(char* panel, int depth_left) {
      if (by_chunks) return Chunks::copy(cursor, panel, depth_left);
      Elements::copy(cursor, panel, operand, unit_stride, depth_left);
    }

    __device__ __forceinline__ void load(const char* panel, int step) {
#pragma unroll
      for (int i = 0; i < count; i += per_chunk) {
        const auto chunk = ptx::load<Chunk<T>>(panel + offset + step * From::pitch +
                                               Layout::interleaved(i, lanes) * sizeof(T));
#pragma unroll
        for (int e = 0; e < per_chunk; ++e) at[step % 2][i + e] = chunk.at[e];
      }
    }
  };

  static __device__ __forceinline__ void run(const Job& job, const Share<LargeTile>& share) {
    const Layout seat;
    Side<rows, shape.thread_rows, Layout::lanes_down> a(job.A, share.row(), job.M, share.k,
                                                        seat.slice, seat.warp_row, seat.lane_row);
    Side<cols, shape.thread_cols, Layout::lanes_across> b(job.B, share.col(), job.N, share.k,
                                                          seat.slice, seat.warp_col, seat.lane_col);
    const auto copy = [&](char* to, int stage) {
      if (const int depth_left = share.depth_of(stage); depth_left > 0) {
        a.copy(to, depth_left);
        b.copy(to + a_bytes, depth_left);
      }
      ptx::commit_copies();
    };
    char* ready = shared_memory<char>();
#pragma unroll 1
    for (int stage = 0; stage < stages; ++stage) copy(ready + stage * stage_bytes, stage);
    ptx::await_copies<stages - 1>();
    __syncthreads();
    a.load(ready, 0);
    b.load(ready + a_bytes, 0);

    typename Layout::Sums sums = {};
    const auto multiply = [&](int step) {
      a.load(ready, (step + 1) % steps);
      b.load(ready + a_bytes, (step + 1) % steps);
      Layout::add(sums, a.at[step % 2], b.at[step % 2]);
    };
    // The barrier comes before a stage's last step, whose products hide the next one's loads.
#pragma unroll 1
    for (int stage = 0; stage < share.stages; ++stage) {
#pragma unroll
      for (int step = 0; step < steps - 1; ++step) multiply(step);
      ptx::await_copies<stages - 2>();
      __syncthreads();
      char* const used = ready;
      ready = next_stage<LargeTile>(ready);
      multiply(steps - 1);
      copy(used, stage + stages);
    }
    seat.template deliver<LargeTile>(sums, a, b);
  }
};

}  // namespace fastmlp::cuda::gemm
