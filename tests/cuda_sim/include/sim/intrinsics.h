// CUDA's keywords, vector types and built-in functions, for the host compiler.
#pragma once

#include <math.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

#define __global__
#define __host__
#define __device__
#define __grid_constant__
#define __noinline__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) alignas(bytes)

#define SIM_VECTORS(name, T)                                 \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };         \
  struct alignas(16) name##4 { T x, y, z, w; };              \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
SIM_VECTORS(float, float)
SIM_VECTORS(double, double)
SIM_VECTORS(int, int)
SIM_VECTORS(uint, unsigned)
#undef SIM_VECTORS

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

// One simulated thread runs at a time, so these can be plain variables.
inline dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace sim {

// Ends the kernel. The next call that waits for it returns an error with this text.
[[noreturn]] void fault(const char* what);

// Runs once for a warp, on the operands of its 32 lanes. A lane that has exited gives null.
// Returns false if it needed such a lane.
using WarpInstruction = bool (*)(void* const* operands);
void meet_warp(WarpInstruction instruction, void* operands);
// Returns how many of the block's threads passed a true `vote`.
int meet_block(bool vote);
int lane();

std::uint64_t shuffle_bits(unsigned mask, std::uint64_t bits, int source_lane);
unsigned ballot(unsigned mask, bool vote);

template <class T>
T shuffle(unsigned mask, T value, int source_lane) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) >= 4);
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = shuffle_bits(mask, bits, source_lane);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
T exchange(T* at, T value) {
  const T old = *at;
  *at = value;
  return old;
}

}  // namespace sim

inline void __syncthreads() { sim::meet_block(false); }
inline int __syncthreads_or(int vote) { return sim::meet_block(vote != 0) > 0; }
inline void __syncwarp(unsigned mask = ~0U) { sim::ballot(mask, false); }
inline unsigned __ballot_sync(unsigned mask, int vote) { return sim::ballot(mask, vote != 0); }
inline int __any_sync(unsigned mask, int vote) { return sim::ballot(mask, vote != 0) != 0; }
inline int __all_sync(unsigned mask, int vote) { return sim::ballot(mask, vote == 0) == 0; }
inline void __threadfence() {}
[[noreturn]] inline void __trap() { sim::fault("the kernel trapped"); }

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return sim::shuffle(mask, value, (sim::lane() & -width) | (source & (width - 1)));
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flipped) {
  return sim::shuffle(mask, value, sim::lane() ^ flipped);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, int delta) {
  return sim::shuffle(mask, value, sim::lane() + (sim::lane() + delta < 32 ? delta : 0));
}

// Integers only: a floating-point atomic would make results depend on the order of blocks.
template <std::integral T>
T atomicAdd(T* at, std::type_identity_t<T> value) {
  return sim::exchange<T>(at, *at + value);
}
template <std::integral T>
T atomicOr(T* at, std::type_identity_t<T> value) {
  return sim::exchange<T>(at, *at | value);
}
template <std::integral T>
T atomicMin(T* at, std::type_identity_t<T> value) {
  return sim::exchange<T>(at, value < *at ? value : *at);
}
inline unsigned atomicInc(unsigned* at, unsigned last) {
  return sim::exchange(at, *at >= last ? 0 : *at + 1);
}

template <class T>
T __ldg(const T* at) {
  return *at;
}
template <class T>
T __ldcg(const T* at) {
  return *at;
}
template <std::integral T>
T min(T a, T b) {
  return a < b ? a : b;
}
template <std::integral T>
T max(T a, T b) {
  return a < b ? b : a;
}
inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
