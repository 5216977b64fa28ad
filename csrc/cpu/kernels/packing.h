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

// Writes two rows of a packed operand at `to`; the second only if it `exists`.
template <class S, Rounding rounding>
FASTMLP_INLINE void pack_two(Vector<S> first, Vector<S> second, bool exists, S* to, Index pitch,
                             Store how) {
  if constexpr (rounding == Rounding::paired) {
    store(to, pair_lanes(first, second), how);
  } else {
    constexpr bool exact = rounding == Rounding::exact;
    store(to, exact ? first : rounded<S>(first), how);
    if (exists) store(to + pitch, exact ? second : rounded<S>(second), how);
  }
}

template <class S, Rounding rounding>
FASTMLP_APART void pack_rows(Strided<const S> from, Index depth, Index cols, Rows<S> to,
                             Store how) {
  for (Index k = 0; k < depth; k += 2) {
    const S *first = from.at(k, 0), *second = from.at(k + 1, 0);
    S* out = to[packed_depth(k, rounding)];
    const bool two = k + 1 < depth;
    Index col = 0;
    for (; two && from.col_stride == 1 && col + lanes<S> <= cols; col += lanes<S>) {
      pack_two<S, rounding>(load(first + col), load(second + col), true, out + col, to.pitch, how);
    }
    for (; col < cols; col += lanes<S>) {
      const auto read = [&](const S* row) {
        return gather(row + col * from.col_stride, from.col_stride, cols - col);
      };
      pack_two<S, rounding>(read(first), two ? read(second) : Vector<S>{}, two, out + col, to.pitch,
                            how);
    }
  }
}

// `columns[j]` is column j of the operand.
template <class S, Rounding rounding>
FASTMLP_APART void pack_columns(Rows<const S> columns, Index depth, Index cols, Rows<S> to,
                                Store how) {
  constexpr Index n = lanes<S>;
  const auto pack_block = [&](Index k, Index col, Index height,
                              auto read) __attribute__((always_inline)) {
    Vector<S> block[n];
    const S* from = columns[col] + k;
#pragma GCC unroll 16
    for (Index i = 0; i < n; ++i, from += columns.pitch) block[i] = read(from, i);
    transpose<S>(block);
    S* out = to[packed_depth(k, rounding)] + col;
#pragma GCC unroll 8
    for (Index i = 0; i < n; i += 2, out += packed_depth(2, rounding) * to.pitch) {
      if (i < height)
        pack_two<S, rounding>(block[i], block[i + 1], i + 1 < height, out, to.pitch, how);
    }
  };
  for (Index col = 0; col < cols; col += n) {
    Index k = 0;
    for (; col + n <= cols && k + n <= depth; k += n) {
      pack_block(k, col, n, [](const S* at, Index) { return load(at); });
    }
    for (; k < depth; k += n) {
      const Index height = lesser(n, depth - k), width = cols - col;
      pack_block(k, col, height, [=](const S* at, Index i) {
        return i < width ? load_first(at, height) : Vector<S>{};
      });
    }
  }
}

// Packs a depth x cols matrix, whose rows are the summed axis, padding its rows with zeros.
template <class S>
FASTMLP_INLINE void pack_across(Strided<const S> from, Index depth, Index cols, Rounding rounding,
                                Rows<S> to, Store how = Store::cached) {
  const auto pack = [&]<Rounding as>() {
    if (from.col_stride == 1 || from.row_stride != 1)
      return pack_rows<S, as>(from, depth, cols, to, how);
    pack_columns<S, as>({from.data, from.col_stride}, depth, cols, to, how);
  };
  if constexpr (can_pair<S>) {
    if (rounding == Rounding::paired) return pack.template operator()<Rounding::paired>();
  }
  if constexpr (sizeof(S) == 4) {
    if (rounding == Rounding::rounded) return pack.template operator()<Rounding::rounded>();
  }
  pack.template operator()<Rounding::exact>();
}

// Rounds a matrix whose contiguous rows are the summed axis.
template <class S>
FASTMLP_APART void pack_along(Strided<const S> from, Index rows, Index depth, Rounding rounding,
                              Rows<S> to) {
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
