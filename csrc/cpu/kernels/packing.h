// Copies of operands in the form that the microkernel reads, rounded to bfloat16 if asked.
#pragma once

#include "cpu/kernels/simd.h"
#include "cpu/shapes.h"
#include "math/narrow_floats.h"

namespace fastmlp::cpu {
namespace {

template <class S>
FASTMLP_INLINE Vector<S> rounded(Vector<S> v) {
  if constexpr (sizeof(S) == 4) {
    return bit_cast<Vector<S>>(math::round_to_bfloat16(bit_cast<Bits<S>>(v)));
  }
  return v;
}

// The bfloat16 instructions are written in assembly so that one build serves every AVX-512 CPU.
#ifdef __AVX512F__
template <class S>
constexpr bool can_pair = sizeof(S) == 4;

// All of `first` and then all of `second`, as bfloat16.
template <class V>
FASTMLP_INLINE V pair_in_sequence(V first, V second) {
  V both;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(first), "v"(second));
  return both;
}
template <class V>
FASTMLP_INLINE void add_pair_products(V& sum, V a, V b) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
}
#else
template <class S>
constexpr bool can_pair = false;
template <class V>
V pair_in_sequence(V first, V second);
template <class V>
void add_pair_products(V& sum, V a, V b);
#endif

// Each word holds a lane of `first` and the same lane of `second`.
template <class V>
FASTMLP_INLINE V pair_lanes(V first, V second) {
  const auto halves = bit_cast<Vector<std::uint16_t>>(pair_in_sequence(first, second));
  return bit_cast<V>(shuffle<Interleave<vector_bytes / 4, 0>>(halves, halves));
}

// Writes rows k and k + 1 of a packed operand; the second only if it `exists`.
template <class S>
FASTMLP_INLINE void pack_two(Vector<S> first, Vector<S> second, bool exists, Rounding rounding,
                             Rows<S> to, Index k, Index col) {
  if constexpr (can_pair<S>) {
    if (rounding == Rounding::paired) return store(to[k / 2] + col, pair_lanes(first, second));
  }
  const bool exact = rounding == Rounding::exact;
  store(to[k] + col, exact ? first : rounded<S>(first));
  if (exists) store(to[k + 1] + col, exact ? second : rounded<S>(second));
}

// Packs a depth x cols matrix, whose rows are the summed axis, padding its rows with zeros.
template <class S>
FASTMLP_APART void pack_across(Strided<const S> from, Index depth, Index cols, Rounding rounding, Rows<S> to) {
  constexpr Index n = lanes<S>;
  if (from.col_stride == 1 || from.row_stride != 1) {
    for (Index k = 0; k < depth; k += 2) {
      const bool two = k + 1 < depth;
      for (Index col = 0; col < cols; col += n) {
        const Vector<S> first = gather(from.at(k, col), from.col_stride, cols - col);
        const Vector<S> second =
            two ? gather(from.at(k + 1, col), from.col_stride, cols - col) : Vector<S>{};
        pack_two(first, second, two, rounding, to, k, col);
      }
    }
    return;
  }
  for (Index col = 0; col < cols; col += n) {
    for (Index k = 0; k < depth; k += n) {
      Vector<S> block[n];
      const bool whole = col + n <= cols && k + n <= depth;
#pragma GCC unroll 16
      for (Index i = 0; i < n; ++i) {
        block[i] = whole            ? load(from.at(k, col + i))
                   : col + i < cols ? gather(from.at(k, col + i), 1, depth - k)
                                    : Vector<S>{};
      }
      transpose<S>(block);
#pragma GCC unroll 8
      for (Index i = 0; i < n; i += 2) {
        if (k + i < depth)
          pack_two(block[i], block[i + 1], k + i + 1 < depth, rounding, to, k + i, col);
      }
    }
  }
}

// Rounds a matrix whose contiguous rows are the summed axis.
template <class S>
FASTMLP_APART void pack_along(Strided<const S> from, Index rows, Index depth, Rounding rounding, Rows<S> to) {
  constexpr Index n = lanes<S>;
  for (Index row = 0; row < rows; ++row) {
    const auto read = [&](Index k) { return gather(from.at(row, k), 1, depth - k); };
    if constexpr (can_pair<S>) {
      if (rounding == Rounding::paired) {
        for (Index k = 0; k < depth; k += 2 * n) {
          store(to[row] + k / 2,
                pair_in_sequence(read(k), k + n < depth ? read(k + n) : Vector<S>{}));
        }
        continue;
      }
    }
    for (Index k = 0; k < depth; k += n) store(to[row] + k, rounded<S>(read(k)));
  }
}

}  // namespace
}  // namespace fastmlp::cpu
