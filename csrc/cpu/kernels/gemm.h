// The blocked product that serves every pass and the stand-alone kernels.
#pragma once

#include "cpu/blocking.h"
#include "cpu/kernels/microkernel.h"

namespace fastmlp::cpu {
namespace {

// A (rows x depth) times B (depth x columns).
template <class S>
struct Product {
  Strided<const S> A;
  Index depth;
  const Panels& panels;
  Rounding rounding;
  // B is either packed already, each panel with `packed_rows` rows, or it lies in `B`.
  const S* packed_B = nullptr;
  Index packed_rows = 0;
  Strided<const S> B{};
  bool B_is_padded = false;  // to whole vectors

  bool fetch_A = false;  // it lies beyond this core's L2, with little between its rows
};

// Up to `strip_rows` rows of one panel of the result, in one pass over the depth.
struct Strip {
  Index row, height, panel, column, width;
  bool first_pass, last_pass;
};

// Copying an operand pays once it is read this many times.
constexpr Index reuses_worth_packing = 4;

template <class S>
FASTMLP_INLINE bool is_scattered(Index stride, Index depth) {
  constexpr Index stays_in_l1 = 32 << 10;
  return greater(stride, -stride) * depth * Index{sizeof(S)} > stays_in_l1;
}

template <class S>
FASTMLP_INLINE Rows<const S> panel_of_B(const Product<S>& product, Index panel, Range pass,
                                        Index rows, GemmScratch<S>& scratch) {
  const Index start = product.panels.start(panel), width = product.panels.width(panel);
  if (product.packed_B != nullptr) {
    const Index first = packed_depth(pass.begin, product.rounding);
    return {product.packed_B + start * product.packed_rows + first * width, width};
  }
  const Strided<const S> B = product.B.from(pass.begin, start);
  const Index used = product.panels.used(panel);
  const bool readable = product.rounding == Rounding::exact && B.col_stride == 1 &&
                        (product.B_is_padded || used == width);
  const bool slow = B.row_stride != width && is_scattered<S>(B.row_stride, pass.size());
  if (readable && !(slow && rows >= reuses_worth_packing * tallest_tile)) {
    return {B.data, B.row_stride};
  }
  pack_across(B, pass.size(), used, product.rounding, {scratch.b, width});
  return {scratch.b, width};
}

template <class S>
FASTMLP_INLINE Strided<const S> packed_A(Strided<const S> A, Index rows, Index depth,
                                         Rounding rounding, GemmScratch<S>& scratch) {
  if (A.col_stride == 1) {
    const Index pitch = geometry<S>.pitch(packed_depth(depth, rounding));
    pack_along(A, rows, depth, rounding, {scratch.a, pitch});
    return {scratch.a, pitch, 1};
  }
  const Index pitch = geometry<S>.pitch(rows);
  pack_across(A.transposed(), depth, rows, rounding, {scratch.a, pitch});
  return {scratch.a, 1, pitch};
}

// How many rows of A fit the scratch memory in either of `packed_A`'s layouts.
template <class S>
FASTMLP_INLINE Index packable_rows(Index depth, Rounding rounding) {
  constexpr Index padding = lanes<S> + cache_line / sizeof(S);
  const Index rows = GemmScratch<S>::a_size / (packed_depth(depth, rounding) + padding) - padding;
  return greater(rows / strip_rows, 1) * strip_rows;
}

// Runs the microkernel down a strip. With `fetch_A`, each tile fetches A for those after it.
template <class S>
FASTMLP_INLINE void multiply_strip(const TileProduct<S>& tiles, const Strip& strip,
                                   Rounding rounding, bool fetch_A, Lookahead& lookahead) {
  constexpr Index line = cache_line / sizeof(S), size = sizeof(S);
  const Index vectors = strip.width / lanes<S>, tallest = tile_height(vectors);
  const Strided<const S> A = tiles.a;
  for (Index done = 0, height = 0; done < strip.height; done += height) {
    // The last two tiles share their rows, since a very short tile waits on FMA latency.
    const Index left = strip.height - done;
    height = left <= tallest ? left : lesser(tallest, (left + 1) / 2);
    const auto ahead = [&]() -> PrefetchStream {
      if (fetch_A && A.col_stride == 1) return {A.at(done + height, 0), tallest * size + 1};
      if (fetch_A && done % line < height)
        return {A.at(done / line * line + 2 * line, 0), A.col_stride * size};
      return lookahead.take(tiles.depth);
    };
    microkernel_for<S>(height, vectors, rounding)(tiles, done, ahead());
  }
}

// Computes one block of the result. `destination(strip)` says where a strip goes, and
// `finish(strip)` is its epilogue.
template <class S, class Where, class Finish>
void multiply(const Product<S>& product, const Block& block, GemmScratch<S>& scratch,
              Lookahead& lookahead, Where destination, Finish finish) {
  const Rounding rounding = product.rounding;
  for (Index k = 0; k < product.depth || k == 0; k += block_depth) {
    const Range pass = {k, lesser(k + block_depth, product.depth)};
    const Index depth = packed_depth(pass.size(), rounding);
    const bool pack_A = rounding != Rounding::exact ||
                        (product.A.col_stride != 1 && block.panels.size() >= reuses_worth_packing &&
                         product.A.col_stride * sizeof(S) % 512 == 0);
    const Index most_rows = pack_A ? packable_rows<S>(pass.size(), rounding) : block.rows.size();

    for (Index top = block.rows.begin; top < block.rows.end; top += most_rows) {
      const Index rows = lesser(most_rows, block.rows.end - top);
      Strided<const S> A = product.A.from(top, k);
      if (pack_A) A = packed_A(A, rows, pass.size(), rounding, scratch);

      for (Index panel = block.panels.begin; panel < block.panels.end; ++panel) {
        const Rows<const S> B = panel_of_B(product, panel, pass, rows, scratch);
        for (Index row = 0; row < rows; row += strip_rows) {
          const Strip strip = {top + row,
                               lesser(strip_rows, rows - row),
                               panel,
                               product.panels.start(panel),
                               product.panels.width(panel),
                               k == 0,
                               pass.end == product.depth};
          multiply_strip<S>({depth, A.from(row, 0), B, destination(strip)}, strip, rounding,
                            product.fetch_A && !pack_A, lookahead);
          finish(strip);
        }
      }
    }
  }
}

}  // namespace
}  // namespace fastmlp::cpu
