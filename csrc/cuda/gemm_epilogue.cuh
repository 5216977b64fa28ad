// What happens to the sums of every product: bias, activation, dropout, derivative and stores.
#pragma once

#include "cuda/activate.cuh"
#include "cuda/gemm_stage.cuh"
#include "math/random.h"

namespace fastmlp::cuda::gemm {

// Finishes `count` neighbours in a row at a time. `fetch` is apart from `write`, so that its
// loads can be in flight early.
template <class T, int count>
class Writer {
 public:
  using Values = Chunk<T, count>;

  __device__ __forceinline__ Writer(const Job& job, Index offset)
      : job_(job), to_(job.output), offset_(offset) {
    const DropoutSource& from = to_.dropout;
    if (from.rate == 0) return;
    dropout_ = math::Dropout(from.rate, *from.seed, *from.step, from.layer);
    first_sample_ = from.first_sample == nullptr ? 0 : *from.first_sample;
  }

  static __device__ __forceinline__ Values fetch(const Job& job, Index row, Index col) {
    const Output& to = job.output;
    if (to.combine == Combine::nothing || row >= job.M) return {};
    const T* from =
        static_cast<const T*>(to.input) + row * to.input_row_stride + col * to.input_col_stride;
    return load_chunk<count>(from, to.input_col_stride, job.N - col, to.input_chunked);
  }

  __device__ __forceinline__ void write(Index row, Index col, Values sums, Values input) const {
    if (row >= job_.M || col >= job_.N) return;
    const Index at = offset_ + row * to_.row_stride + col * to_.col_stride;
    const auto store = [&]<class Element>(void* matrix, const Chunk<Element, count>& values) {
      store_chunk(static_cast<Element*>(matrix) + at, to_.col_stride, job_.N - col, to_.chunked,
                  values);
    };

    if (to_.combine == Combine::multiply || to_.combine == Combine::multiply_by_slope) {
      if (to_.combine == Combine::multiply_by_slope) {
        input = activate(to_.activation, Want::slope_from_value, input).slope;
      }
#pragma unroll
      for (int i = 0; i < count; ++i) sums.at[i] *= input.at[i];
    } else {
#pragma unroll
      for (int i = 0; i < count; ++i) sums.at[i] += input.at[i];
      if (to_.Z != nullptr) store(to_.Z, sums);
      const Want want = to_.slope == nullptr ? Want::value : Want::value_and_slope;
      Activated<Values> result = activate(to_.activation, want, sums);
      if (to_.dropout.rate != 0) drop(row, col, result);
      if (to_.slope != nullptr) store(to_.slope, result.slope);
      sums = result.a;
    }
    store(to_.out, sums);
    if constexpr (std::is_same_v<T, float>) {
      if (to_.rounded != nullptr) store(to_.rounded, to_bfloat16(sums));
    }
  }

 private:
  __device__ __forceinline__ void drop(Index row, Index col, Activated<Values>& result) const {
    const std::uint32_t key = dropout_.sample_key(first_sample_ + row);
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const bool kept = dropout_.keeps(key, static_cast<std::uint32_t>(col + i));
      const T mask = kept ? static_cast<T>(dropout_.gain) : T{};
      result.a.at[i] *= mask;
      result.slope.at[i] *= mask;
    }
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
  static constexpr int batch = static_cast<int>(lesser(passes, 4));  // passes fetched together
  // A small tile is bound by latency, and has the registers to fetch before its main loop.
  static constexpr bool fetches_early = passes <= 2;
  using Values = Chunk<T, count>;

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
    const Writer<T, count> writer(job_, share_.split * job_.split_stride);
    __syncthreads();
#pragma unroll 1
    for (int first = 0; first < passes; first += batch) {
      if constexpr (!fetches_early) fetch(first);
#pragma unroll 1
      for (int pass = first; pass < first + batch; ++pass) {
        writer.write(share_.row() + row(pass), share_.col() + col(), total(pass), inputs_[0]);
#pragma unroll
        for (int i = 1; i < batch; ++i) inputs_[i - 1] = inputs_[i];
      }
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
    if constexpr (Tile::swaps_pairs) {
#pragma unroll
      for (int i = 0; i < count; i += 2) { const T t = sums.at[i]; sums.at[i] = sums.at[i + 1]; sums.at[i + 1] = t; }
    }
    return sums;
  }

  __device__ __forceinline__ void fetch(int first) {
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      inputs_[i] = Writer<T, count>::fetch(job_, share_.row() + row(first + i), share_.col() + col());
    }
  }

  const Job& job_;
  const Share<Tile>& share_;
  Values inputs_[batch];
};

// A Tile has `run`, which leaves a block's sums in TileWriter's places.
template <class Tile>
__global__ void __launch_bounds__(Tile::threads, Tile::resident_blocks)
    product_kernel(const __grid_constant__ Jobs jobs) {
  const int index = job_of_block(jobs);
  const Job& job = jobs.job[index];
  const Share<Tile> share(job, blockIdx.x - jobs.first_block[index]);
  if (jobs.admit == 1) ptx::admit_next_kernel();
  ptx::await_previous_kernel();
  if (jobs.admit == 2) ptx::admit_next_kernel();
  TileWriter<Tile> writer(job, share);
  Tile::run(job, share);
  if (jobs.admit == 0) ptx::admit_next_kernel();
  writer.write();
}

template <class Tile>
Kernel describe(int cycles_per_stage, int cycles_per_tile, int latency) {
  constexpr int bytes = greater(Tile::stages * Tile::stage_bytes, TileWriter<Tile>::shared_bytes);
  return {product_kernel<Tile>, Tile::family, Tile::rows, Tile::cols, Tile::depth, Tile::threads,
          bytes, cycles_per_stage, cycles_per_tile, latency};
}

}  // namespace fastmlp::cuda::gemm
