// The fused kernel's steps that work on a sample's record, four columns at a time.
#pragma once

#include "cuda/activate.cuh"
#include "cuda/batch.cuh"
#include "cuda/fused_place.cuh"
#include "cuda/sums.cuh"
#include "math/losses.h"

namespace fastmlp::cuda::fused {

// One thread's share of its group's records: every `row_step`-th row, and in each, every
// `lanes`-th quad. The lanes of a warp all have the same number of rows.
struct Share {
  const Step& s;
  View records;
  int first_row, row_step, rows;
  int first_col, lanes;

  __device__ __forceinline__ Share(const Schedule& p, const Step& step, const Place& place)
      : s(step), records(place.records), rows(p.group_rows), lanes(1 << step.lane_bits) {
    const int thread = place.member * warp_size + place.lane;
    first_row = thread >> s.lane_bits;
    row_step = (p.members * warp_size) >> s.lane_bits;
    first_col = (thread & (lanes - 1)) * quad;
  }

  template <class Visit>
  __device__ __forceinline__ void for_rows(Visit&& visit) const {
#pragma unroll 1
    for (int row = first_row; row < rows; row += row_step) visit(row);
  }
  template <class Visit>
  __device__ __forceinline__ void for_quads(Visit&& visit) const {
#pragma unroll 1
    for (int col = first_col; col < s.width; col += lanes * quad) visit(col);
  }

  [[nodiscard]] __device__ __forceinline__ Quad read(Field field, int row, int col) const {
    return ptx::load<Quad>(records.at(row, field + col * 4));
  }

  // `value(e)` for each column of the quad, and zero in the padding.
  template <class Value>
  [[nodiscard]] __device__ __forceinline__ Quad make(int col, Value&& value) const {
    Quad values;
#pragma unroll
    for (int e = 0; e < quad; ++e) values.at[e] = col + e < s.width ? value(e) : 0.0F;
    return values;
  }

  // The padding of `values` must be zero.
  __device__ __forceinline__ void write(int row, int col, const Quad& values) const {
    if (s.out != none) ptx::store(records.at(row, s.out + col * 4), values);
    if (s.rounded != none) ptx::store(records.at(row, s.rounded + col * 2), to_bfloat16(values));
  }
  // What lies past the last quad of the rounded field.
  __device__ __forceinline__ void clear_padding() const {
#pragma unroll 1
    for (int col = round_to_quad(s.width) + first_col; col < s.depth; col += lanes * quad) {
      for_rows([&](int row) { ptx::store(records.at(row, s.rounded + col * 2), uint2{0, 0}); });
    }
  }
  __device__ __forceinline__ void write_second(int row, int col, const Quad& values) const {
    ptx::store(records.at(row, s.second + col * 4), values);
  }

  // The sum over a row of the quads `terms(col)`, in each of the row's lanes.
  template <class Terms>
  [[nodiscard]] __device__ __forceinline__ float row_sum(Terms&& terms) const {
    float sum = 0;
    for_quads([&](int col) { sum += total(terms(col)); });
    return lane_sum(sum, lanes);
  }
  static __device__ __forceinline__ float total(const Quad& q) {
    return (q.at[0] + q.at[1]) + (q.at[2] + q.at[3]);
  }

  __device__ __forceinline__ void write_one_hot(int row, int column, float value) const {
    for_quads([&](int col) {
      write(row, col, make(col, [&](int e) { return col + e == column ? value : 0; }));
    });
  }
};

__device__ __forceinline__ void activate_rows(const Share& t, const Place& place) {
  const Step& s = t.s;
  const Batch& batch = place.batch();
  const bool drops = s.value > 0;
  const auto dropout =
      drops ? math::Dropout(s.value, batch.seed, batch.step, s.layer + 1) : math::Dropout();
  const auto gain = static_cast<float>(dropout.gain);
  const Want want = s.second != none ? Want::value_and_slope : Want::value;
  t.for_rows([&](int row) {
    const auto key = drops ? dropout.sample_key(batch.dropout_first + place.first + row) : 0;
    t.for_quads([&](int col) {
      auto g = activate(s.activation, want, t.read(s.source, row, col));
      if (drops) {
#pragma unroll
        for (int e = 0; e < quad; ++e) {
          const float mask = dropout.keeps(key, static_cast<std::uint32_t>(col + e)) ? gain : 0;
          g.a.at[e] *= mask;
          g.slope.at[e] *= mask;
        }
      }
      t.write(row, col, t.make(col, [&](int e) { return g.a.at[e]; }));
      if (s.second != none) t.write_second(row, col, g.slope);
    });
  });
}

__device__ __forceinline__ void chain_rows(const Share& t) {
  const Step& s = t.s;
  t.for_rows([&](int row) {
    t.for_quads([&](int col) {
      const Quad slope =
          s.slope != none
              ? t.read(s.slope, row, col)
              : activate(s.activation, Want::slope_from_value, t.read(s.A, row, col)).slope;
      const Quad dA = t.read(s.source, row, col);
      t.write(row, col, t.make(col, [&](int e) { return dA.at[e] * slope.at[e]; }));
    });
  });
}

__device__ __forceinline__ void softmax_rows(const Share& t) {
  using E = math::Elementary<float>;
  const Step& s = t.s;
  const auto larger = [](float a, float b) { return a < b ? b : a; };
  t.for_rows([&](int row) {
    float top = -math::constant<float>(HUGE_VAL);
    t.for_quads([&](int col) {
      const Quad z = t.read(s.source, row, col);
#pragma unroll
      for (int e = 0; e < quad; ++e) top = col + e < s.width ? larger(top, z.at[e]) : top;
    });
    top = across_lanes(top, t.lanes, larger);
    const auto exponentials = [&](int col) {
      const Quad z = t.read(s.source, row, col);
      return t.make(col, [&](int e) { return E::exp(z.at[e] - top); });
    };
    const float sum = t.row_sum(exponentials), log_sum = E::log(sum);
    t.for_quads([&](int col) {
      const Quad z = t.read(s.source, row, col), powers = exponentials(col);
      t.write(row, col, t.make(col, [&](int e) { return powers.at[e] / sum; }));
      if (s.second == none) return;
      t.write_second(row, col, t.make(col, [&](int e) { return z.at[e] - top - log_sum; }));
    });
  });
}

__device__ __forceinline__ void softmax_backward_rows(const Share& t) {
  const Step& s = t.s;
  t.for_rows([&](int row) {
    const float mean = t.row_sum([&](int col) {
      const Quad dA = t.read(s.source, row, col), a = t.read(s.A, row, col);
      return t.make(col, [&](int e) { return dA.at[e] * a.at[e]; });
    });
    t.for_quads([&](int col) {
      const Quad dA = t.read(s.source, row, col), a = t.read(s.A, row, col);
      t.write(row, col, t.make(col, [&](int e) { return a.at[e] * (dA.at[e] - mean); }));
    });
  });
}

// Rows past the batch's end weigh nothing, so their gradients are zero.
__device__ __forceinline__ void loss_rows(const Share& t, const Place& place) {
  const Step& s = t.s;
  float losses = 0;
  math::with_loss<float>(s.loss, [&](auto f) {
    t.for_rows([&](int row) {
      float weight = s.weight != none ? ptx::load<float>(t.records.at(row, s.weight)) : 1;
      if (place.first + row >= place.count) weight = 0;
      float sum = 0;
      t.for_quads([&](int col) {
        const Quad a = t.read(s.A, row, col), y = t.read(s.Y, row, col);
        const Quad z = f.paired ? t.read(s.Z, row, col) : a;
        sum += t.total(t.make(col, [&](int e) { return f.value(z.at[e], a.at[e], y.at[e]); }));
        t.write(row, col, t.make(col, [&](int e) {
          return math::gated(math::loss_gradient(f, z.at[e], a.at[e], y.at[e]), weight);
        }));
        if (s.second == none) return;
        t.write_second(row, col, t.make(col, [&](int e) {
          return math::gated(f.dA(z.at[e], a.at[e], y.at[e]), weight);
        }));
      });
      losses += math::gated(sum, weight);
    });
  });
  losses = lane_sum(losses, warp_size);
  if (place.lane == 0) place.loss_of(place.warp) += losses;
}

}  // namespace fastmlp::cuda::fused
