// A few neighbouring values that move in one aligned access.
#pragma once

#include <cstdint>
#include <limits>
#include <stdexcept>

#include "core/array.h"
#include "cuda/ptx.cuh"

namespace fastmlp::cuda {

inline constexpr int chunk_bytes = 16;  // the widest access

inline bool is_aligned(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer) % chunk_bytes == 0;
}

// Whether every row is contiguous and starts on a chunk's boundary.
inline bool rows_are_chunked(const Array& A) {
  return A.col_stride == size_of(A.dtype) && A.row_stride % chunk_bytes == 0 && is_aligned(A.data);
}

inline unsigned grid_size(Index blocks) {
  if (blocks > std::numeric_limits<int>::max()) throw std::runtime_error("too large for a GPU");
  return static_cast<unsigned>(blocks);
}

template <class T, int count = chunk_bytes / sizeof(T)>
struct alignas(count * sizeof(T)) Chunk {
  static constexpr int size = count;
  T at[count];
};

template <class T>
__device__ __forceinline__ Chunk<T> filled(T value) {
  Chunk<T> chunk;
#pragma unroll
  for (T& element : chunk.at) element = value;
  return chunk;
}

// A 16-byte store wants four registers in a row, which would put each sum in the same bank as its
// operand and halve the rate of FFMA. The compiler may not drop this addition, so it copies.
template <class T>
__device__ __forceinline__ T in_own_register(T sum) {
  return sum + T{};
}

// The first `valid` of the values that lie `stride` apart; the rest are zero. `contiguous`
// promises a unit stride and an aligned address.
template <int count, class T>
__device__ __forceinline__ Chunk<T, count> load_chunk(const T* from, Index stride, Index valid,
                                                      bool contiguous) {
  if (count > 1 && contiguous && valid >= count) return ptx::load<Chunk<T, count>>(from);
  Chunk<T, count> chunk{};
#pragma unroll
  for (int i = 0; i < count; ++i) {
    if (i < valid) chunk.at[i] = ptx::load<T>(from + i * stride);
  }
  return chunk;
}

template <class T, int count>
__device__ __forceinline__ void store_chunk(T* to, Index stride, Index valid, bool contiguous,
                                            const Chunk<T, count>& chunk) {
  if (count > 1 && contiguous && valid >= count) return ptx::store(to, chunk);
#pragma unroll
  for (int i = 0; i < count; ++i) {
    if (i < valid) ptx::store(to + i * stride, chunk.at[i]);
  }
}

template <int count>
__device__ __forceinline__ Chunk<math::BFloat16, count> to_bfloat16(
    const Chunk<float, count>& chunk) {
  if constexpr (count == 1) {
    return {{{static_cast<std::uint16_t>(ptx::pack_bf16(chunk.at[0], 0))}}};
  } else {
    Chunk<std::uint32_t, count / 2> pairs;
#pragma unroll
    for (int i = 0; i < count / 2; ++i) {
      pairs.at[i] = ptx::pack_bf16(chunk.at[2 * i], chunk.at[2 * i + 1]);
    }
    return bit_cast<Chunk<math::BFloat16, count>>(pairs);
  }
}

}  // namespace fastmlp::cuda
