// The vector of the instruction set being compiled, in GCC's and Clang's vector extensions.
// Everything under kernels/ has internal linkage, since it is compiled once per instruction set.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include <cstdint>
#include <type_traits>
#include <utility>

#include "cpu/shapes.h"

// Keeps a kernel's loops out of its callers, where they would compete for registers.
#define FASTMLP_APART __attribute__((noinline))

namespace fastmlp::cpu {
namespace {

#if defined(__AVX512F__)
constexpr int vector_bytes = 64, vector_registers = 32;
#elif defined(__AVX2__)
constexpr int vector_bytes = 32, vector_registers = 16;
#elif defined(__aarch64__)
constexpr int vector_bytes = 16, vector_registers = 32;
#else
constexpr int vector_bytes = 16, vector_registers = 16;
#endif

template <class S>
constexpr Index lanes = vector_bytes / sizeof(S);

template <class Element, int bytes>
struct VectorType {
  typedef Element Type __attribute__((vector_size(bytes)));  // NOLINT(modernize-use-using)
};
template <class S>
using Vector = typename VectorType<S, vector_bytes>::Type;
// As many lanes as a Vector<S>, of another type.
template <class Element, class S>
using Alongside = typename VectorType<Element, lanes<S> * sizeof(Element)>::Type;
template <class S>
using Mask = Vector<std::conditional_t<sizeof(S) == 4, std::int32_t, std::int64_t>>;
template <class S>
using Bits = Vector<std::conditional_t<sizeof(S) == 4, std::uint32_t, std::uint64_t>>;
template <class V>
using LaneOf = std::remove_cvref_t<decltype(std::declval<V>()[0])>;

template <class S>
FASTMLP_INLINE Vector<S> broadcast(S value) {
  return value - Vector<S>{};
}

template <class S>
FASTMLP_INLINE Vector<S> load(const S* from) {
  Vector<S> v;
  __builtin_memcpy(&v, static_cast<const void*>(from), sizeof v);
  return v;
}

template <class S>
FASTMLP_INLINE void store(S* to, Vector<S> v) {
  __builtin_memcpy(to, &v, sizeof v);
}

// Only a vector that fills its cache line is worth streaming.
constexpr bool can_stream = vector_bytes == cache_line;

// `to` is aligned. Other threads see a streamed store after the next Barrier.
template <class S>
FASTMLP_INLINE void store(S* to, Vector<S> v, [[maybe_unused]] Store how) {
#ifdef __AVX512F__
  if (how == Store::streamed)
    return _mm512_stream_ps(reinterpret_cast<float*>(to), bit_cast<__m512>(v));
#endif
  store(to, v);
}

template <class V, std::size_t... lane>
FASTMLP_INLINE V lane_numbers(std::index_sequence<lane...>) {
  return V{lane...};
}
template <class V>
FASTMLP_INLINE V lane_numbers() {
  return lane_numbers<V>(std::make_index_sequence<sizeof(V) / sizeof(LaneOf<V>)>{});
}

template <class S>
FASTMLP_INLINE Mask<S> first_lanes(Index count) {
  return lane_numbers<Vector<S>>() < broadcast(static_cast<S>(count));
}

// Reads `count` values, at most a vector, and no memory past them. The other lanes are zero.
template <class S>
FASTMLP_INLINE Vector<S> load_first(const S* from, Index count) {
#if defined(__AVX512F__)
  return bit_cast<Vector<S>>(_mm512_maskz_loadu_epi32((1U << (count * sizeof(S) / 4)) - 1, from));
#elif defined(__AVX2__)
  const auto mask = bit_cast<__m256i>(first_lanes<S>(count));
  return bit_cast<Vector<S>>(_mm256_maskload_epi32(reinterpret_cast<const int*>(from), mask));
#else
  Vector<S> v{};
  for (Index i = 0; i < lanes<S>; ++i) {
    S value = 0;
    if (i < count) __builtin_memcpy(&value, static_cast<const void*>(from + i), sizeof value);
    v[i] = value;
  }
  return v;
#endif
}

template <class S>
FASTMLP_INLINE void store_first(S* to, Vector<S> v, Index count) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_epi32(to, (1U << (count * sizeof(S) / 4)) - 1, bit_cast<__m512i>(v));
#else
  for (Index i = 0; i < lanes<S> - 1; ++i) {
    if (i < count) to[i] = v[i];
  }
#endif
}

// Up to a vector of values that lie `stride` apart. Lanes past `count` are zero.
template <class S>
FASTMLP_INLINE Vector<S> gather(const S* from, Index stride, Index count) {
  if (stride == 1) return count >= lanes<S> ? load(from) : load_first(from, count);
  if (stride == 0 && count >= lanes<S>) return broadcast(*from);
  Vector<S> v{};
  for (Index i = 0; i < lesser(count, lanes<S>); ++i) v[i] = from[i * stride];
  return v;
}

template <class S>
FASTMLP_INLINE void scatter(S* to, Index stride, Vector<S> v, Index count) {
  if (stride == 1) return count >= lanes<S> ? store(to, v) : store_first(to, v, count);
  for (Index i = 0; i < lesser(count, lanes<S>); ++i) to[i * stride] = v[i];
}

// Lane i of the result is lane Pick(i) of a and b laid end to end.
template <class Pick, class V, std::size_t... lane>
FASTMLP_INLINE V shuffle(V a, V b, std::index_sequence<lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pick{}(lane)...);
#else
  return __builtin_shuffle(a, b, decltype(a == b){Pick{}(lane)...});
#endif
}
template <class Pick, class V>
FASTMLP_INLINE V shuffle(V a, V b) {
  return shuffle<Pick>(a, b, std::make_index_sequence<sizeof(V) / sizeof(LaneOf<V>)>{});
}

template <int distance>
struct Partner {
  constexpr int operator()(int lane) const { return lane ^ distance; }
};
template <int count, int first>
struct Interleave {
  constexpr int operator()(int lane) const { return first + lane / 2 + lane % 2 * count; }
};

// Combines all lanes, and leaves the result in each.
template <class V, class Combine, int distance = sizeof(V) / sizeof(LaneOf<V>) / 2>
FASTMLP_INLINE V fold(V v, Combine combine) {
  v = combine(v, shuffle<Partner<distance>>(v, v));
  if constexpr (distance > 1) return fold<V, Combine, distance / 2>(v, combine);
  return v;
}
// These give `b` if either is NaN, as x86's instructions do. GCC does not find those by itself.
template <class V>
FASTMLP_INLINE V larger(V a, V b) {
#ifdef __AVX2__
  if constexpr (sizeof(a[0]) == 4) asm("vmaxps %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
  if constexpr (sizeof(a[0]) == 8) asm("vmaxpd %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
  return a;
#else
  return a > b ? a : b;
#endif
}
template <class V>
FASTMLP_INLINE V smaller(V a, V b) {
#ifdef __AVX2__
  if constexpr (sizeof(a[0]) == 4) asm("vminps %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
  if constexpr (sizeof(a[0]) == 8) asm("vminpd %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
  return a;
#else
  return a < b ? a : b;
#endif
}
template <class V>
FASTMLP_INLINE V fold_sum(V v) {
  return fold(v, [](V a, V b) { return a + b; });
}
template <class V>
FASTMLP_INLINE V fold_max(V v) {
  return fold(v, [](V a, V b) { return larger(a, b); });
}
template <class M>
FASTMLP_INLINE bool any(M mask) {
  return fold(mask, [](M a, M b) { return a | b; })[0] != 0;
}

template <class S>
FASTMLP_INLINE void transpose(Vector<S> (&rows)[lanes<S>]) {
  constexpr int n = lanes<S>;
#pragma GCC unroll 4
  for (int span = 1; span < n; span *= 2) {
    Vector<S> next[n];
#pragma GCC unroll 8
    for (int i = 0; i < n / 2; ++i) {
      next[2 * i] = shuffle<Interleave<n, 0>>(rows[i], rows[i + n / 2]);
      next[2 * i + 1] = shuffle<Interleave<n, n / 2>>(rows[i], rows[i + n / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < n; ++i) rows[i] = next[i];
  }
}

// A float64 running total of vectors, so that long float32 sums keep their digits.
template <class S>
class Total {
 public:
  FASTMLP_INLINE void add(Vector<S> v) {
    recent_ += v;
    if (++pending_ == 32) flush();
  }
  FASTMLP_INLINE double value() {
    flush();
    return total_;
  }

 private:
  FASTMLP_INLINE void flush() {
    total_ += fold_sum(recent_)[0];
    recent_ = Vector<S>{};
    pending_ = 0;
  }
  Vector<S> recent_{};
  double total_ = 0;
  int pending_ = 0;
};

}  // namespace
}  // namespace fastmlp::cpu
