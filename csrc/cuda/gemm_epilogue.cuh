// What happens to the sums of every product: bias, activation, dropout, derivative and stores.
#pragma once

#include "cuda/activate.cuh"
#include "cuda/gemm_stage.cuh"
#include "math/random.h"

namespace fastmlp::cuda::gemm {

// Finishes a patch of the result: `count` neighbours in each of `height` rows, `row_step` apart.
// A taller patch shares out the cost of the branches. `fetch` is apart from `write`, so that its
// loads can be in flight early.
template <class T, int count, int height = 1, int row_step = 1>
class Writer {
 public:
  using Values = Chunk<T, count>;
  using Patch = Values[height];

  __device__ __forceinline__ Writer(const Job& job, Index offset)
      : job_(job), to_(job.output), offset_(offset) {
    const DropoutSource& from = to_.dropout;
    if (from.rate == 0) return;
    dropout_ = math::Dropout(from.rate, *from.seed, *from.step, from.layer);
    first_sample_ = from.first_sample == nullptr ? 0 : *from.first_sample;
  }

  static __device__ __forceinline__ void fetch(const Job& job, Index row, Index col, Patch& input) {
    const Output& to = job.output;
    each_row([&](int r) { input[r] = {}; });
    if (to.combine == Combine::nothing) return;
    const T* from =
        static_cast<const T*>(to.input) + row * to.input_row_stride + col * to.input_col_stride;
    each_row([&](int r) {
      if (row + r * row_step >= job.M) return;
      input[r] = load_chunk<count>(from + r * row_step * to.input_row_stride, to.input_col_stride,
                                   job.N - col, to.input_chunked);
    });
  }

  // Overwrites both patches.
  __device__ __forceinline__ void write(Index row, Index col, Patch& sums, Patch& input) const {
    if (row >= job_.M || col >= job_.N) return;
    if (to_.combine == Combine::multiply || to_.combine == Combine::multiply_by_slope) {
      if (to_.combine == Combine::multiply_by_slope) {
        each_row([&](int r) {
          input[r] = activate(to_.activation, Want::slope_from_value, input[r]).slope;
        });
      }
      each([&](int r, int c) { sums[r].at[c] *= input[r].at[c]; });
    } else {
      each([&](int r, int c) { sums[r].at[c] += input[r].at[c]; });
      if (to_.Z != nullptr) store(to_.Z, row, col, sums);
      Patch& slopes = input;
      const Want want = to_.slope == nullptr ? Want::value : Want::value_and_slope;
      each_row([&](int r) {
        const auto g = activate(to_.activation, want, sums[r]);
        sums[r] = g.a;
        slopes[r] = g.slope;
      });
      if (to_.dropout.rate != 0) drop(row, col, sums, slopes);
      if (to_.slope != nullptr) store(to_.slope, row, col, slopes);
    }
    store(to_.out, row, col, sums);
    if constexpr (std::is_same_v<T, float>) {
      if (to_.rounded == nullptr) return;
      Chunk<math::BFloat16, count> rounded[height];
      each_row([&](int r) { rounded[r] = to_bfloat16(sums[r]); });
      store(to_.rounded, row, col, rounded);
    }
  }

 private:
  template <class Visit>
  static __device__ __forceinline__ void each_row(Visit&& visit) {
#pragma unroll
    for (int r = 0; r < height; ++r) visit(r);
  }
  template <class Visit>
  static __device__ __forceinline__ void each(Visit&& visit) {
#pragma unroll
    for (int i = 0; i < height * count; ++i) visit(i / count, i % count);
  }

  template <class Element>
  __device__ __forceinline__ void store(void* matrix, Index row, Index col,
                                        const Chunk<Element, count> (&patch)[height]) const {
    Element* to =
        static_cast<Element*>(matrix) + offset_ + row * to_.row_stride + col * to_.col_stride;
    each_row([&](int r) {
      if (row + r * row_step >= job_.M) return;
      store_chunk(to + r * row_step * to_.row_stride, to_.col_stride, job_.N - col, to_.chunked,
                  patch[r]);
    });
  }

  __device__ __forceinline__ void drop(Index row, Index col, Patch& values, Patch& slopes) const {
    each([&](int r, int c) {
      const std::uint32_t key = dropout_.sample_key(first_sample_ + row + r * row_step);
      const bool kept = dropout_.keeps(key, static_cast<std::uint32_t>(col + c));
      const T mask = kept ? static_cast<T>(dropout_.gain) : T{};
      values[r].at[c] *= mask;
      slopes[r].at[c] *= mask;
    });
  }

  const Job& job_;
  const Output& to_;
  Index offset_;
  math::Dropout dropout_;
  Index first_sample_ = 0;
};

// A block's sums cross shared memory on their way out. That adds up its slices of k in a fixed
// order, turns any register layout into whole rows, and keeps the epilogue a short loop.
template <class Tile>
class TileWriter {
  using T = typename Tile::Sum;
  static constexpr int per_thread = Tile::rows * Tile::cols / Tile::threads;
  static constexpr int count = static_cast<int>(lesser(per_thread, Chunk<T>::size));
  static constexpr int across = Tile::cols / count;  // threads to a row
  static constexpr int rows_per_pass = Tile::threads / across;
  static constexpr int passes = Tile::rows / rows_per_pass;
  static constexpr int height = static_cast<int>(lesser(passes, 4));
  // A small tile is bound by latency, and has the registers to fetch before its main loop.
  static constexpr bool fetches_early = passes == 1;
  using Patches = Writer<T, count, height, rows_per_pass>;
  using Values = typename Patches::Values;

 public:
  static constexpr int pitch = Tile::cols + Tile::sum_padding;
  static constexpr int shared_bytes = Tile::slices * Tile::rows * pitch * sizeof(T);

  static __device__ __forceinline__ T* place(int slice, int row, int col) {
    return shared_memory<T>() + (slice * Tile::rows + row) * pitch + col;
  }

  __device__ __forceinline__ TileWriter(const Job& job, const Share<Tile>& share)
      : job_(job), share_(share) {
    if constexpr (fetches_early) fetch(0);
  }

  // Every thread calls this, after it has put its sums in their places.
  __device__ __forceinline__ void write() {
    const Patches writer(job_, share_.split * job_.split_stride);
    __syncthreads();
#pragma unroll 1
    for (int first = 0; first < passes; first += height) {
      if constexpr (!fetches_early) fetch(first);
      Values sums[height];
#pragma unroll
      for (int i = 0; i < height; ++i) sums[i] = total(first + i);
      writer.write(share_.row() + row(first), share_.col() + col(), sums, inputs_);
    }
  }

 private:
  static __device__ __forceinline__ int row(int pass) {
    return threadIdx.x / across + pass * rows_per_pass;
  }
  static __device__ __forceinline__ int col() { return threadIdx.x % across * count; }

  static __device__ __forceinline__ Values total(int pass) {
    auto sums = ptx::load<Values>(place(0, row(pass), col()));
#pragma unroll
    for (int slice = 1; slice < Tile::slices; ++slice) {
      const auto more = ptx::load<Values>(place(slice, row(pass), col()));
#pragma unroll
      for (int i = 0; i < count; ++i) sums.at[i] += more.at[i];
    }
    return sums;
  }

  __device__ __forceinline__ void fetch(int first) {
    Patches::fetch(job_, share_.row() + row(first), share_.col() + col(), inputs_);
  }

  const Job& job_;
  const Share<Tile>& share_;
  Values inputs_[height];
};

// A Tile has `run`, which leaves a block's sums in TileWriter's places.
template <class Tile>
__global__ void __launch_bounds__(Tile::threads, Tile::resident_blocks)
    product_kernel(const __grid_constant__ Jobs jobs) {
  const int index = job_of_block(jobs);
  const Job& job = jobs.job[index];
  const Share<Tile> share(job, blockIdx.x - jobs.first_block[index]);
  ptx::await_previous_kernel();
  // A long kernel has no launch worth hiding, and early blocks could crowd a few multiprocessors.
  if constexpr (Tile::family == Family::small) ptx::admit_next_kernel();
  TileWriter<Tile> writer(job, share);
  Tile::run(job, share);
  writer.write();
}

template <class Tile>
Kernel describe(int cycles_per_stage, int cycles_per_tile, int latency) {
  constexpr int bytes = greater(Tile::stages * Tile::stage_bytes, TileWriter<Tile>::shared_bytes);
  return {product_kernel<Tile>, Tile::family, Tile::rows,       Tile::cols,      Tile::depth,
          Tile::threads,        bytes,        cycles_per_stage, cycles_per_tile, latency};
}

}  // namespace fastmlp::cuda::gemm
