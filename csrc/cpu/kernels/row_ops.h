// Epilogues, softmax and losses, over rows of a tile. Gradients are zero in the padding.
#pragma once

#include "cpu/kernels/vector_math.h"
#include "cpu/shapes.h"
#include "math/losses.h"
#include "math/random.h"

namespace fastmlp::cpu {
namespace {

// Rows, and values in each. An absent operand has null data.
struct Extent {
  Index rows, width;
};

template <class Visit>
FASTMLP_INLINE void for_vectors(Extent extent, Index lane_count, Visit&& visit) {
  for (Index i = 0; i < extent.rows; ++i) {
    for (Index col = 0; col < extent.width; col += lane_count) visit(i, col);
  }
}

// A = g(Z), and `slope` = g'(Z). A may be Z.
template <class S>
FASTMLP_APART void activate(math::Activation activation, Extent extent, Rows<S> Z, Rows<S> A,
                            Rows<S> slope) {
  math::with_activation<Vector<S>>(activation, [=](auto g) {
    if (slope.data == nullptr) {
      for_vectors(extent, lanes<S>,
                  [=](Index i, Index j) { store(A[i] + j, g.value(load(Z[i] + j))); });
      return;
    }
    for_vectors(extent, lanes<S>, [=](Index i, Index j) {
      const Vector<S> z = load(Z[i] + j), a = g.value(z);
      const Vector<S> derivative = g.slope(z, a);
      store(A[i] + j, a);
      store(slope[i] + j, derivative);
    });
  });
}

// Multiplies A and `slope` by the mask, where their first value is that of `sample` and `unit`.
template <class S>
FASTMLP_APART void drop_units(const math::Dropout& dropout, Index sample, Index unit, Extent extent,
                              Rows<S> A, Rows<S> slope) {
  using Words = Alongside<std::uint32_t, S>;
  const math::Dropout local = dropout;
  const Vector<S> gain = broadcast(static_cast<S>(dropout.gain));
  for (Index i = 0; i < extent.rows; ++i) {
    const std::uint32_t key = local.sample_key(sample + i);
    for (Index j = 0; j < extent.width; j += lanes<S>) {
      const Words units = lane_numbers<Words>() + static_cast<std::uint32_t>(unit + j);
      const Vector<S> mask =
          __builtin_convertvector(local.keeps(key, units), Mask<S>) ? gain : Vector<S>{};
      store(A[i] + j, load(A[i] + j) * mask);
      if (slope.data != nullptr) store(slope[i] + j, load(slope[i] + j) * mask);
    }
  }
}

// dZ = dA * g', from `slope` or else from A. dZ may be dA.
template <class S>
FASTMLP_APART void chain(math::Activation activation, Extent extent, Rows<S> dA, Rows<S> A,
                         Rows<S> slope, Rows<S> dZ) {
  const auto scale = [=](auto factor) {
    for_vectors(extent, lanes<S>,
                [=](Index i, Index j) { store(dZ[i] + j, load(dA[i] + j) * factor(i, j)); });
  };
  if (slope.data != nullptr) return scale([=](Index i, Index j) { return load(slope[i] + j); });
  math::with_activation<Vector<S>>(activation, [=](auto g) {
    if constexpr (!g.needs_z)
      scale([=](Index i, Index j) { return g.slope(Vector<S>{}, load(A[i] + j)); });
  });
}

template <class S>
FASTMLP_APART void softmax(Extent extent, Rows<S> Z, Rows<S> A, Rows<S> log_A) {
  using V = Vector<S>;
  using E = math::Elementary<V>;
  const Index last = (extent.width - 1) / lanes<S> * lanes<S>;
  const Mask<S> in_last = first_lanes<S>(extent.width - last);
  // A vector's worth of rows at a time, which share one division and one logarithm.
  for (Index top = 0; top < extent.rows; top += lanes<S>) {
    const Index rows = lesser(lanes<S>, extent.rows - top);
    S largest[lanes<S>];
    V sums = broadcast(S{1});
    for (Index i = 0; i < rows; ++i) {
      const S* z = Z[top + i];
      V high = in_last ? load(z + last) : broadcast(z[0]);
      for (Index j = 0; j < last; j += lanes<S>) high = larger(high, load(z + j));
      largest[i] = fold_max(high)[0];
    }
    for (Index i = 0; i < rows; ++i) {
      const S* z = Z[top + i];
      S* a = A[top + i];
      V sum = in_last ? E::exp(load(z + last) - largest[i]) : V{};
      store(a + last, sum);
      for (Index j = 0; j < last; j += lanes<S>) {
        const V e = E::exp(load(z + j) - largest[i]);
        store(a + j, e);
        sum += e;
      }
      sums = lane_numbers<V>() == static_cast<S>(i) ? fold_sum(sum) : sums;
    }
    const V inverses = 1 / sums;
    for_vectors({rows, extent.width}, lanes<S>, [&](Index i, Index j) {
      store(A[top + i] + j, load(A[top + i] + j) * inverses[i]);
    });
    if (log_A.data == nullptr) continue;
    const V logs = E::log(sums);
    for_vectors({rows, extent.width}, lanes<S>, [&](Index i, Index j) {
      store(log_A[top + i] + j, (load(Z[top + i] + j) - largest[i]) - logs[i]);
    });
  }
}

template <class S>
void softmax_backward(Extent extent, Rows<S> dA, Rows<S> A, Rows<S> dZ) {
  for (Index i = 0; i < extent.rows; ++i) {
    Vector<S> dot{};
    for (Index j = 0; j < extent.width; j += lanes<S>) dot += load(dA[i] + j) * load(A[i] + j);
    dot = fold_sum(dot);
    for (Index j = 0; j < extent.width; j += lanes<S>) {
      store(dZ[i] + j, load(A[i] + j) * (load(dA[i] + j) - dot));
    }
  }
}

template <class S>
struct LossOperands {
  Rows<S> Z, A, Y, weight, gradient, dA;
};

// Returns the weighted loss, summed over the rows.
template <class S>
FASTMLP_APART double loss(math::Loss kind, Extent extent, const LossOperands<S>& operands) {
  using V = Vector<S>;
  double sum = 0;
  math::with_loss<V>(kind, [&sum, extent, x = operands](auto loss) {
    Total<S> total;
    for_vectors(extent, lanes<S>, [&](Index i, Index j) {
      const V z = load(x.Z[i] + j), a = load(x.A[i] + j), y = load(x.Y[i] + j);
      const V weight = broadcast(x.weight.data == nullptr ? S{1} : x.weight[i][0]);
      const auto weighted = [&](V v) {
        return first_lanes<S>(extent.width - j) ? v * weight : V{};
      };
      total.add(weighted(loss.value(z, a, y)));
      if (x.gradient.data != nullptr)
        store(x.gradient[i] + j, weighted(math::loss_gradient(loss, z, a, y)));
      if (x.dA.data != nullptr) store(x.dA[i] + j, weighted(loss.dA(z, a, y)));
    });
    sum = total.value();
  });
  return sum;
}

// Adds up `rows` rows, onto `addend` if there is one.
template <class S>
void sum_rows(Extent extent, Rows<S> from, const S* addend, S* to) {
  for (Index j = 0; j < extent.width; j += lanes<S>) {
    Vector<S> sums[4] = {};
    Index i = 0;
    for (; i + 4 <= extent.rows; i += 4) {
      for (int n = 0; n < 4; ++n) sums[n] += load(from[i + n] + j);
    }
    for (; i < extent.rows; ++i) sums[0] += load(from[i] + j);
    const Vector<S> sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    store(to + j, addend == nullptr ? sum : sum + load(addend + j));
  }
}

}  // namespace
}  // namespace fastmlp::cpu
