// The stand-alone kernels that pass over a matrix once.
#pragma once

#include "cpu/job.h"
#include "cpu/kernels/vector_math.h"

namespace fastmlp::cpu {
namespace {

// out = function(Z, b), over a thread's share of the rows or, if they are few, of the columns.
template <class S, class Function>
void transform(const Elementwise<S>& job, int index, int parts, Function function) {
  const bool by_rows = job.rows >= 8 * parts;
  const Range rows = by_rows ? share(job.rows, index, parts) : Range{0, job.rows};
  const Range cols = by_rows ? Range{0, job.cols} : share(job.cols, index, parts);
  const Strided<const S> Z = job.Z, b = job.b;
  const Strided<S> out = job.out;
  for (Index i = rows.begin; i < rows.end; ++i) {
    const auto bias = [&](Index j, Index count) { return gather(b.at(i, j), b.col_stride, count); };
    Index j = cols.begin;
    if (Z.col_stride == 1 && out.col_stride == 1) {
      const S* from = Z.at(i, 0);
      S* to = out.at(i, 0);
      for (; j + lanes<S> <= cols.end; j += lanes<S>) {
        store(to + j, function(load(from + j), [&] { return bias(j, lanes<S>); }));
      }
    }
    for (; j < cols.end; j += lanes<S>) {
      const Index count = cols.end - j;
      const Vector<S> z = gather(Z.at(i, j), Z.col_stride, count);
      scatter(out.at(i, j), out.col_stride, function(z, [&] { return bias(j, count); }), count);
    }
  }
}

template <class S>
void elementwise(const Elementwise<S>& job, int index, int parts) {
  using V = Vector<S>;
  const auto apply = [&](auto function) { transform(job, index, parts, function); };
  if (job.b.data != nullptr) return apply([](V z, auto bias) { return z + bias(); });
  if (job.what == Map::log) return apply([](V z, auto) { return math::Elementary<V>::log(z); });
  math::with_activation<V>(job.g, [&](auto g) {
    if (job.what == Map::activation) return apply([g](V z, auto) { return g.value(z); });
    apply([g](V z, auto) { return g.slope(z, g.value(z)); });
  });
}

// Sums of many short runs, added in float64, so that long float32 sums keep their digits.
template <class S>
void row_means(const Elementwise<S>& job, int index, int parts) {
  constexpr Index run = 32, band = 512;
  const Strided<const S> Z = job.Z;
  const Range rows = share(job.rows, index, parts);
  const auto count = static_cast<double>(job.cols);
  if (Z.row_stride != 1 || Z.col_stride == 1) {
    for (Index i = rows.begin; i < rows.end; ++i) {
      Total<S> total;
      for (Index j = 0; j < job.cols; j += lanes<S>)
        total.add(gather(Z.at(i, j), Z.col_stride, job.cols - j));
      *job.out.at(i, 0) = static_cast<S>(total.value() / count);
    }
    return;
  }
  for (Index top = rows.begin; top < rows.end; top += band) {
    const Index height = lesser(band, rows.end - top);
    double totals[band] = {};
    for (Index first = 0; first < job.cols; first += run) {
      for (Index i = 0; i < height; i += lanes<S>) {
        Vector<S> sum{};
        for (Index j = first; j < lesser(first + run, job.cols); ++j)
          sum += gather(Z.at(top + i, j), 1, height - i);
        for (Index lane = 0; lane < lanes<S>; ++lane) totals[i + lane] += sum[lane];
      }
    }
    for (Index i = 0; i < height; ++i) *job.out.at(top + i, 0) = static_cast<S>(totals[i] / count);
  }
}

}  // namespace
}  // namespace fastmlp::cpu
