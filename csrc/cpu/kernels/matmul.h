// The stand-alone product, whose operands and result lie wherever the caller has them.
#pragma once

#include "cpu/job.h"
#include "cpu/kernels/gemm.h"
#include "cpu/kernels/vector_math.h"

namespace fastmlp::cpu {
namespace {

// Up to this many columns, dot products along A's rows beat a vector that is mostly padding.
constexpr Index most_dot_columns = 4;

template <class S>
Matmul<S> transposed(const Matmul<S>& p) {
  return {p.B.transposed(),
          p.A.transposed(),
          p.bias.transposed(),
          p.out.transposed(),
          p.cols,
          p.depth,
          p.rows,
          p.g,
          p.rounding};
}

// Adds the bias to some of the result and applies the activation, in place.
template <class S>
void finish_in_place(const Matmul<S>& p, Range rows, Range cols) {
  if (p.bias.data == nullptr && p.g == math::Activation::identity) return;
  math::with_activation<Vector<S>>(p.g, [p, rows, cols](auto g) {
    for (Index i = rows.begin; i < rows.end; ++i) {
      for (Index j = cols.begin; j < cols.end; j += lanes<S>) {
        Vector<S> z = gather<S>(p.out.at(i, j), p.out.col_stride, cols.end - j);
        if (p.bias.data != nullptr) z += gather(p.bias.at(i, j), p.bias.col_stride, cols.end - j);
        scatter(p.out.at(i, j), p.out.col_stride, g.value(z), cols.end - j);
      }
    }
  });
}

// out (+)= A B for `height` rows, where `columns` holds B's columns as padded rows.
template <class S, int height, int cols>
void dot_tile(Strided<const S> A, Rows<S> columns, Index depth, Strided<S> out, bool add) {
  Vector<S> sums[height][cols] = {};
  const auto accumulate = [&](Index k, auto read) {
#pragma GCC unroll 8
    for (int i = 0; i < height; ++i) {
      const Vector<S> a = read(A.at(i, 0) + k);
#pragma GCC unroll 4
      for (int j = 0; j < cols; ++j) sums[i][j] += a * load(columns[j] + k);
    }
  };
  Index k = 0;
  for (; k + lanes<S> <= depth; k += lanes<S>) accumulate(k, [](const S* at) { return load(at); });
  if (k < depth) accumulate(k, [&](const S* at) { return load_first(at, depth - k); });
#pragma GCC unroll 32
  for (int n = 0; n < height * cols; ++n) {
    S* to = out.at(n / cols, n % cols);
    *to = fold_sum(sums[n / cols][n % cols])[0] + (add ? *to : 0);
  }
}

template <class S, int cols = 1>
void dot_products(const Matmul<S>& p, Range rows, GemmScratch<S>& scratch) {
  if constexpr (cols < most_dot_columns) {
    if (p.cols > cols) return dot_products<S, cols + 1>(p, rows, scratch);
  }
  constexpr int height = lesser(vector_registers / 2 / cols, 8);
  constexpr Index most_depth = GemmScratch<S>::b_size / most_dot_columns;
  for (Index k = 0; k < p.depth; k += most_depth) {
    const Index depth = lesser(most_depth, p.depth - k);
    const Rows<S> columns = {scratch.b, round_up(depth, lanes<S>)};
    pack_across(p.B.from(k, 0).transposed(), cols, depth, Rounding::exact, columns);
    Index i = rows.begin;
    for (; i + height <= rows.end; i += height) {
      dot_tile<S, height, cols>(p.A.from(i, k), columns, depth, p.out.from(i, 0), k > 0);
    }
    for (; i < rows.end; ++i)
      dot_tile<S, 1, cols>(p.A.from(i, k), columns, depth, p.out.from(i, 0), k > 0);
  }
  finish_in_place(transposed(p), {0, cols}, rows);
}

// sums (+)= A B over `depth` rows of B, from row k. A has at most `most_rows`.
template <class S, int most_rows, int depth>
FASTMLP_INLINE void add_scaled_rows(const Matmul<S>& p, Index k, Range cols, Rows<S> sums) {
  const Strided<const S> B = p.B.from(k, cols.begin);
  const Index rows = most_rows == 1 ? 1 : p.rows;
  S a[most_rows][depth];  // a copy that no store can alias, so that one row stays in registers
  for (Index i = 0; i < rows; ++i) {
    for (int n = 0; n < depth; ++n) a[i][n] = *p.A.at(i, k + n);
  }
  const auto add = [&](Index j, Index count) __attribute__((always_inline)) {
    Vector<S> b[depth];
#pragma GCC unroll 8
    for (int n = 0; n < depth; ++n) b[n] = gather(B.at(n, 0) + j, 1, count);
    for (Index i = 0; i < rows; ++i) {
      Vector<S> sum{};
#pragma GCC unroll 8
      for (int n = 0; n < depth; ++n) sum += a[i][n] * b[n];
      store(sums[i] + j, k == 0 ? sum : sum + load(sums[i] + j));
    }
  };
  Index j = 0;
  for (; j + lanes<S> <= cols.size(); j += lanes<S>) add(j, lanes<S>);
  if (j < cols.size()) add(j, cols.size() - j);
}

// With too few rows of A to reuse a panel, follow B's rows through memory instead. The sums stay
// in scratch memory, since in `out` neighbouring threads would fight over cache lines.
template <class S, int most_rows>
FASTMLP_APART void streamed_product(const Matmul<S>& p, Range mine, GemmScratch<S>& scratch) {
  constexpr int streams = 8;
  constexpr Index most_cols = GemmScratch<S>::b_size / tallest_tile / 2;
  for (Index first = mine.begin; first < mine.end; first += most_cols) {
    const Range cols = {first, lesser(first + most_cols, mine.end)};
    const Rows<S> sums = {scratch.b, geometry<S>.pitch(cols.size())};
    Index k = 0;
    for (; k + streams <= p.depth; k += streams)
      add_scaled_rows<S, most_rows, streams>(p, k, cols, sums);
    for (; k < p.depth; ++k) add_scaled_rows<S, most_rows, 1>(p, k, cols, sums);
    for (Index i = 0; i < p.rows; ++i) {
      __builtin_memcpy(p.out.at(i, first), sums[i], cols.size() * sizeof(S));
    }
    finish_in_place(p, {0, p.rows}, cols);
  }
}

template <class S>
void tiled_product(const Matmul<S>& p, GemmScratch<S>& scratch, int index, int parts) {
  const Panels panels(p.cols, geometry<S>);
  const Product<S> product = {
      .A = p.A, .depth = p.depth, .panels = panels, .rounding = p.rounding, .B = p.B};
  const auto in_place = [&](const Strip& strip) {
    return p.out.col_stride == 1 && panels.used(strip.panel) == strip.width;
  };
  const auto destination = [&](const Strip& strip) -> Destination<S> {
    if (!in_place(strip)) return {{scratch.strip, strip.width}, {nullptr, 0}};
    S* c = p.out.at(strip.row, strip.column);
    return {{c, p.out.row_stride}, {strip.first_pass ? nullptr : c, p.out.row_stride}};
  };
  const auto finish = [&](const Strip& strip) {
    const Index used = panels.used(strip.panel), stride = p.out.col_stride;
    for (Index i = 0; !in_place(strip) && i < strip.height; ++i) {
      for (Index j = 0; j < used; j += lanes<S>) {
        S* to = p.out.at(strip.row + i, strip.column + j);
        const Vector<S> sum = load(scratch.strip + i * strip.width + j);
        scatter(to, stride, strip.first_pass ? sum : sum + gather<S>(to, stride, used - j),
                used - j);
      }
    }
    if (!strip.last_pass) return;
    finish_in_place(p, {strip.row, strip.row + strip.height}, {strip.column, strip.column + used});
  };
  const auto run = [&](const Block& block) {
    Lookahead lookahead;
    multiply(product, block, scratch, lookahead, destination, finish);
  };
  if (p.rows <= p.cols) return for_share(p.rows, 1, panels, index, parts, run);
  // A tall product is divided by rows, a few hundred at a time, so that A is read from memory once.
  const Range mine = share(p.rows, index, parts);
  const Index most_rows = 16 * strip_rows;
  for (Index top = mine.begin; top < mine.end; top += most_rows) {
    run({{top, lesser(top + most_rows, mine.end)}, {0, panels.count}});
  }
}

// Estimated cycles of `tiled_product`: its FMAs, and the values that it moves one at a time.
template <class S>
double tiled_cost(const Matmul<S>& p) {
  const auto rows = static_cast<double>(p.rows), depth = static_cast<double>(p.depth);
  const auto cols = static_cast<double>(p.cols),
             vectors = static_cast<double>(ceil_div(p.cols, lanes<S>));
  const double packing = p.B.col_stride == 1 ? 1 : (p.B.row_stride == 1 ? 4 : lanes<S>);
  return depth * vectors * (rows / 2 + packing) + (p.out.col_stride == 1 ? 0 : 2 * rows * cols);
}

template <class S>
void matmul(const Matmul<S>& given, GemmScratch<S>& scratch, int index, int parts) {
  const Matmul<S> flipped = transposed(given);
  for (const Matmul<S>* p = &given; p != nullptr; p = p == &given ? &flipped : nullptr) {
    if (p->rounding != Rounding::exact || p->depth == 0) break;
    if (p->cols <= most_dot_columns && p->A.col_stride == 1 && p->depth >= lanes<S> * p->cols) {
      return dot_products(*p, share(p->rows, index, parts), scratch);
    }
    if (p->rows <= tallest_tile && p->B.col_stride == 1 && p->out.col_stride == 1 &&
        p->cols >= 4 * panel_vectors * lanes<S> * parts) {
      const Range cols = share(p->cols, index, parts);
      return p->rows == 1 ? streamed_product<S, 1>(*p, cols, scratch)
                          : streamed_product<S, tallest_tile>(*p, cols, scratch);
    }
  }
  tiled_product(tiled_cost(flipped) < tiled_cost(given) ? flipped : given, scratch, index, parts);
}

}  // namespace
}  // namespace fastmlp::cpu
