// The products of a layer with very few outputs, one warp to a sample. They let the last layer,
// the loss and the way back through that layer share a launch.
//
// The warp reads W in the order in which it lies, a chunk to a lane. A row is a power of two of
// chunks, so each lane keeps to the same few columns.
#pragma once

#include <type_traits>

#include "cuda/activate.cuh"
#include "cuda/row_ops.h"
#include "cuda/sums.cuh"

namespace fastmlp::cuda {

template <class T>
class ThinLayer {
 public:
  __device__ __forceinline__ ThinLayer(const RowOp& op, int lane)
      : op_(op),
        lanes_across_(static_cast<int>(op.W.pitch) / Chunk<T>::size),
        lanes_down_(warp_size / lanes_across_),
        lane_row_(lane / lanes_across_),
        lane_col_(lane % lanes_across_),
        columns_left_(op.width - lane_col_ * Chunk<T>::size) {}

  // A = g(W source + b). `Z` may be null. Both have W's pitch, and get their padding written too.
  __device__ __forceinline__ void forward(const T* source, T* Z, T* A) const {
    const Chunk<T> b = weights(op_.fan_in);
    Chunk<T> sums{};
    for (int first = lane_row_; first < op_.fan_in; first += rows_in_flight * lanes_down_) {
      Chunk<T> W[rows_in_flight];
      T x[rows_in_flight];
#pragma unroll
      for (int i = 0; i < rows_in_flight; ++i) {
        const int k = first + i * lanes_down_;
        W[i] = k < op_.fan_in ? weights(k) : Chunk<T>{};
        x[i] = k < op_.fan_in ? source[k] : 0;
      }
#pragma unroll
      for (int i = 0; i < rows_in_flight; ++i) {
#pragma unroll
        for (int e = 0; e < Chunk<T>::size; ++e) sums.at[e] += operand(x[i]) * operand(W[i].at[e]);
      }
    }
#pragma unroll
    for (int e = 0; e < Chunk<T>::size; ++e) {
      sums.at[e] = lane_sum(sums.at[e], warp_size, lanes_across_) + b.at[e];
    }
    if (lane_row_ != 0) return;
    const int column = lane_col_ * Chunk<T>::size;
    if (Z != nullptr) ptx::store(Z + column, sums);
    ptx::store(A + column, activate(op_.activation, Want::value, sums).a);
  }

  // Calls `deliver(k, row k of W^T dZ)` for every k, in one lane or another.
  template <class Deliver>
  __device__ __forceinline__ void backward(const T* dZ, Deliver&& deliver) const {
    const auto mine =
        load_chunk<Chunk<T>::size>(dZ + lane_col_ * Chunk<T>::size, 1, columns_left_, true);
    for (int first = 0; first < op_.fan_in; first += warp_size) {
      T kept = 0;
#pragma unroll 4
      for (int i = 0; i < lanes_across_; ++i) {
        const Chunk<T> W = weights(lesser(first + i * lanes_down_ + lane_row_, op_.fan_in));
        T sum = 0;
#pragma unroll
        for (int e = 0; e < Chunk<T>::size; ++e) sum += operand(mine.at[e]) * operand(W.at[e]);
        sum = lane_sum(sum, lanes_across_);
        if (i == lane_col_) kept = sum;
      }
      const int k = first + lane_col_ * lanes_down_ + lane_row_;
      if (k < op_.fan_in) deliver(k, kept);
    }
  }

 private:
  static constexpr int rows_in_flight = 8;

  [[nodiscard]] __device__ __forceinline__ Chunk<T> weights(Index row) const {
    return ptx::load<Chunk<T>>(static_cast<const Chunk<T>*>(op_.W.data) + row * lanes_across_ +
                               lane_col_);
  }

  [[nodiscard]] __device__ __forceinline__ T operand(T value) const {
    if constexpr (std::is_same_v<T, float>) {
      if (op_.rounds_operands) return bit_cast<float>(ptx::pack_bf16(0, value));
    }
    return value;
  }

  const RowOp& op_;
  int lanes_across_, lanes_down_, lane_row_, lane_col_;
  Index columns_left_;
};

}  // namespace fastmlp::cuda
