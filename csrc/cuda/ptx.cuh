// Every instruction that plain C++ cannot express. This is the one header that the simulator in
// tests/cuda_sim replaces. lane_layouts.h says which lane holds which element.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "cuda/lane_layouts.h"
#include "math/narrow_floats.h"

namespace fastmlp::cuda {

// The block's dynamic shared memory. Kernels declare no other.
template <class T>
__device__ __forceinline__ T* shared_memory() {
  extern __shared__ __align__(128) char dynamic_shared_memory[];
  return reinterpret_cast<T*>(dynamic_shared_memory);
}

namespace ptx {

// One aligned access to shared or global memory, as in `load<float4>(pointer)`. Hot loops use
// these, because the simulator can check them and count their bytes and bank conflicts.
template <class T>
__device__ __forceinline__ T load(const void* from) {
  return *static_cast<const T*>(from);
}
template <class T>
__device__ __forceinline__ void store(void* to, const T& value) {
  *static_cast<T*>(to) = value;
}

// Hides a pointer's history from the optimiser, which would otherwise keep every multiple of a
// loop's stride in registers.
__device__ __forceinline__ void conceal(const char*& pointer) { asm volatile("" : "+l"(pointer)); }

__device__ __forceinline__ void conceal(int& value) { asm volatile("" : "+r"(value)); }

// Two floats, each rounded to the nearest bfloat16.
__device__ __forceinline__ std::uint32_t pack_bf16(float low, float high) {
#if __CUDA_ARCH__ >= 800
  std::uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return math::round_to_bfloat16(__float_as_uint(high)) |
         math::round_to_bfloat16(__float_as_uint(low)) >> 16;
#endif
}

// pack_bf16 of math::Relu's values, in the one instruction. Needs sm_80.
__device__ __forceinline__ std::uint32_t pack_bf16_relu(float low, float high) {
  std::uint32_t pair = 0;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.relu.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#endif
  return pair;
}

// Zeroes each float unless its half of `pair` is a positive bfloat16, or a NaN. Read as float16,
// those same bits are positive or NaN too, and every GPU compares both halves in one instruction.
__device__ __forceinline__ void keep_where_positive(float& low, float& high, std::uint32_t pair) {
  asm("{ .reg .pred p, q; setp.gtu.f16x2 p|q, %2, %3;"
      "  selp.f32 %0, %0, 0f00000000, p; selp.f32 %1, %1, 0f00000000, q; }"
      : "+f"(low), "+f"(high)
      : "r"(pair), "r"(0U));
}

// c += a b on the tensor cores, with bfloat16 operands. The host refuses GPUs before sm_80.
__device__ __forceinline__ void mma_bf16(float (&c)[4], const std::uint32_t (&a)[4],
                                         std::uint32_t b0, std::uint32_t b1) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
  __trap();
#endif
}

__device__ __forceinline__ std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

__device__ __forceinline__ char* shared_pointer(std::uint32_t address) {
  return static_cast<char*>(__cvta_shared_to_generic(address));
}

// ldmatrix: four 8 x 8 matrices of 16-bit elements. Each lane names one 16-byte row.
template <bool transposed = false>
__device__ __forceinline__ void load_matrices(std::uint32_t (&to)[4], const void* row) {
  if constexpr (transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
}

// stmatrix, the inverse of load_matrices. Before sm_90 it takes four stores.
__device__ __forceinline__ void store_matrices(void* row, const std::uint32_t (&from)[4]) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
      "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
      : "memory");
#else
  const lanes::Cell cell = lanes::of_matrix(static_cast<int>(threadIdx.x) % warp_size, 0);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const std::uint32_t start = __shfl_sync(all_lanes, shared_address(row), 8 * i + cell.row);
    asm volatile("st.shared.b32 [%0], %1;" ::"r"(start + 2 * cell.col), "r"(from[i]) : "memory");
  }
#endif
}

// A barrier for some of a block's warps. `id` is from 1 to 15; __syncthreads uses 0.
__device__ __forceinline__ void sync_warps(int id, int warps) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(warps * warp_size) : "memory");
}

// Starts to bring one 128-byte line of global memory into the L2 cache.
__device__ __forceinline__ void prefetch(const void* at) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(at)));
}

// cp.async: starts to copy `bytes` (4, 8 or 16, and aligned to that) from global to shared memory.
// Only the first `valid_bytes` are read, and the rest become zero. Before sm_80 it copies at once.
template <int bytes = 16>
__device__ __forceinline__ void copy_async(void* to, const void* from, int valid_bytes = bytes) {
#if __CUDA_ARCH__ >= 800
  if constexpr (bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(__cvta_generic_to_global(from)), "r"(valid_bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(to)),
                 "l"(__cvta_generic_to_global(from)), "n"(bytes), "r"(valid_bytes)
                 : "memory");
  }
#else
  struct alignas(bytes) Chunk {
    std::uint32_t words[bytes / 4];
  };
  if (valid_bytes == bytes) return store(to, load<Chunk>(from));
  store(to, Chunk{});
#pragma unroll 1
  for (int i = 0; i < valid_bytes; ++i) {
    static_cast<char*>(to)[i] = static_cast<const char*>(from)[i];
  }
#endif
}

// Closes the group of this thread's copies since the last call.
__device__ __forceinline__ void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but the newest `pending` of this thread's groups. Others see them after a barrier.
template <int pending = 0>
__device__ __forceinline__ void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
#endif
}

// For `launch_early`: waits until the previous kernel has finished and its writes are visible.
__device__ __forceinline__ void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Once every block has called this, or ended, a next kernel that was launched early may start.
__device__ __forceinline__ void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace ptx
}  // namespace fastmlp::cuda
