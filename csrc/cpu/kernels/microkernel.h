// The one microkernel: a tile of sums in registers, from broadcasts of A and vectors of B.
#pragma once

#include "cpu/kernels/lookahead.h"
#include "cpu/kernels/packing.h"
#include "cpu/kernels/vector_math.h"
#include "math/activations.h"

namespace fastmlp::cpu {
namespace {

// Sums, one row of B and a broadcast must fit the registers: 6 x 4 + 4 + 1, or 6 x 2 + 2 + 1.
constexpr int panel_vectors = vector_registers / 8;
// Narrower panels take 8 rows, the fewest that cover the latency of two FMA units.
constexpr int tallest_tile = 8;
constexpr int tile_height(Index vectors) { return vectors == panel_vectors ? 6 : tallest_tile; }

template <class S>
constexpr Geometry geometry = {sizeof(S), lanes<S>, panel_vectors};

// Where a product goes: c = a b + addend. An operand is absent if its data is null.
template <class S>
struct Destination {
  Rows<S> c;
  Rows<const S> addend;  // a bias if its pitch is 0
  // ReLU costs less than another pass over c would, so it alone is applied in registers:
  bool rectify = false;  // going forward,
  Rows<const S> gate{};  // and going backward, where this is its output
  Store how = Store::cached;
};

template <class S>
struct TileProduct {
  Index depth;
  Strided<const S> a;
  Rows<const S> b;
  Destination<S> to;
};

template <class S, bool paired, int height, int vectors>
void microkernel(const TileProduct<S>& product, Index first_row, PrefetchStream ahead) {
  using V = Vector<S>;
  V sums[height][vectors];
#pragma GCC unroll 32
  for (int i = 0; i < height * vectors; ++i) sums[i / vectors][i % vectors] = V{};

  const Index row_stride = product.a.row_stride, a_step = product.a.col_stride;
  const Index b_step = product.b.pitch;
  const S* a = product.a.at(first_row, 0);
  const S* b = product.b.data;
#pragma GCC unroll 1
  for (Index k = product.depth; k > 0; --k, a += a_step, b += b_step) {
    ahead.advance();
    V b_row[vectors];
#pragma GCC unroll 4
    for (int j = 0; j < vectors; ++j) b_row[j] = load(b + j * lanes<S>);
#pragma GCC unroll 8
    for (int i = 0; i < height; ++i) {
      const V a_value = broadcast(a[i * row_stride]);
#pragma GCC unroll 4
      for (int j = 0; j < vectors; ++j) {
        if constexpr (paired) {
          add_pair_products(sums[i][j], a_value, b_row[j]);
        } else {
          sums[i][j] += a_value * b_row[j];
        }
      }
    }
  }

  const Destination<S> to = product.to;
  const auto each_sum = [&](auto rows, auto apply) __attribute__((always_inline)) {
#pragma GCC unroll 32
    for (int n = 0; n < height * vectors; ++n) {
      apply(sums[n / vectors][n % vectors], rows[first_row + n / vectors] + n % vectors * lanes<S>);
    }
  };
  using Relu = math::Relu<V>;
  if (to.addend.data != nullptr) each_sum(to.addend, [](V& sum, const S* at) { sum += load(at); });
  if (to.rectify) {
    each_sum(to.c, [](V& sum, S*) { sum = Relu::value(sum); });
  } else if (to.gate.data != nullptr) {
    each_sum(to.gate, [](V& sum, const S* at) { sum *= Relu::slope(V{}, load(at)); });
  }
  if (can_stream && to.how == Store::streamed) {
    each_sum(to.c, [](V sum, S* at) { store(at, sum, Store::streamed); });
  } else {
    each_sum(to.c, [](V sum, S* at) { store(at, sum); });
  }
}

template <class S, bool paired, std::size_t... index>
FASTMLP_INLINE auto microkernel_for(Index height, Index vectors, std::index_sequence<index...>) {
  constexpr int n = tallest_tile;
  static constexpr void (*table[])(const TileProduct<S>&, Index, PrefetchStream) = {
      microkernel<S, paired, lesser(index % n + 1, tile_height(index / n + 1)), index / n + 1>...};
  return table[(vectors - 1) * n + height - 1];
}

template <class S>
FASTMLP_INLINE auto microkernel_for(Index height, Index vectors, Rounding rounding) {
  constexpr auto shapes = std::make_index_sequence<tallest_tile * panel_vectors>{};
  if constexpr (can_pair<S>) {
    if (rounding == Rounding::paired) return microkernel_for<S, true>(height, vectors, shapes);
  }
  return microkernel_for<S, false>(height, vectors, shapes);
}

}  // namespace
}  // namespace fastmlp::cpu
