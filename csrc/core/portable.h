#pragma once

// Always inlined: no out-of-line copy built for one instruction set can be shared with another.
#ifdef __CUDACC__
#define FASTMLP_INLINE __host__ __device__ __forceinline__
#else
#define FASTMLP_INLINE inline __attribute__((always_inline))
#endif

#include <cstdint>

namespace fastmlp {

using Index = std::int64_t;

FASTMLP_INLINE constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
FASTMLP_INLINE constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }
FASTMLP_INLINE constexpr Index lesser(Index a, Index b) { return a < b ? a : b; }
FASTMLP_INLINE constexpr Index greater(Index a, Index b) { return a < b ? b : a; }

template <class To, class From>
FASTMLP_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

// Names a type, so that a generic lambda can receive it.
template <class T>
struct Tag {
  using Type = T;
};

}  // namespace fastmlp
