// Stands in for csrc/cuda/ptx.cuh, which says what each function does.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "cuda/lane_layouts.h"
#include "math/narrow_floats.h"

namespace sim {

// The running block's shared memory. An access that starts under `unrecorded` needs no more checks.
struct SharedMemory {
  char* data;
  std::size_t bytes, unrecorded;
};
inline SharedMemory shared;

// Faults unless the access is aligned and inside one allocation, and counts it.
void record_access(const void* at, int bytes, int alignment, bool written);

template <class T>
[[gnu::always_inline]] inline void check_access(const void* at, bool written) {
  const auto offset =
      reinterpret_cast<std::size_t>(at) - reinterpret_cast<std::size_t>(shared.data);
  if (offset < shared.unrecorded && offset % alignof(T) == 0) return;
  record_access(at, sizeof(T), alignof(T), written);
}

void mma_bf16(float* c, const std::uint32_t* a, std::uint32_t b0, std::uint32_t b1);
void load_matrices(std::uint32_t* to, const void* row, bool transposed);
void store_matrices(void* row, const std::uint32_t* from);
void sync_warps(int id, int warps);
void prefetch(const void* at);
void copy_async(void* to, const void* from, int bytes, int valid_bytes);
void commit_copies();
void await_copies(int pending);
void await_previous_kernel();

}  // namespace sim

namespace fastmlp::cuda {

template <class T>
T* shared_memory() {
  return reinterpret_cast<T*>(sim::shared.data);
}

namespace ptx {

template <class T>
[[gnu::always_inline]] inline T load(const void* from) {
  sim::check_access<T>(from, false);
  return *static_cast<const T*>(from);
}
template <class T>
[[gnu::always_inline]] inline void store(void* to, const T& value) {
  sim::check_access<T>(to, true);
  *static_cast<T*>(to) = value;
}

inline void conceal(const char*&) {}

inline void conceal(int&) {}

inline std::uint32_t pack_bf16(float low, float high) {
  return math::round_to_bfloat16(__float_as_uint(high)) |
         math::round_to_bfloat16(__float_as_uint(low)) >> 16;
}

inline std::uint32_t pack_bf16_relu(float low, float high) {
  return pack_bf16(low <= 0 ? 0 : low, high <= 0 ? 0 : high);
}

inline void keep_where_positive(float& low, float& high, std::uint32_t pair) {
  if (math::Half{static_cast<std::uint16_t>(pair)} <= 0.0F) low = 0;
  if (math::Half{static_cast<std::uint16_t>(pair >> 16)} <= 0.0F) high = 0;
}

inline std::uint32_t shared_address(const void* pointer) {
  return static_cast<const char*>(pointer) - sim::shared.data;
}
inline char* shared_pointer(std::uint32_t address) { return sim::shared.data + address; }

inline void mma_bf16(float (&c)[4], const std::uint32_t (&a)[4], std::uint32_t b0,
                     std::uint32_t b1) {
  sim::mma_bf16(c, a, b0, b1);
}

template <bool transposed = false>
void load_matrices(std::uint32_t (&to)[4], const void* row) {
  sim::load_matrices(to, row, transposed);
}

template <int bytes = 16>
[[gnu::always_inline]] inline void copy_async(void* to, const void* from, int valid_bytes = bytes) {
  static_assert(bytes == 4 || bytes == 8 || bytes == 16);
  sim::copy_async(to, from, bytes, valid_bytes);
}

template <int pending = 0>
void await_copies() {
  sim::await_copies(pending);
}

using sim::await_previous_kernel;
using sim::commit_copies;
using sim::prefetch;
using sim::store_matrices;
using sim::sync_warps;
inline void admit_next_kernel() {}

}  // namespace ptx
}  // namespace fastmlp::cuda
