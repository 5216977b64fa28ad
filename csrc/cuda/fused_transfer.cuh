// What the fused kernel moves between global and shared memory: samples, results and weights.
#pragma once

#include "cuda/batch.cuh"
#include "cuda/fused_rows.cuh"
#include "math/domains.h"

namespace fastmlp::cuda::fused {

// Loads that a thread has in flight.
inline constexpr int rows_in_flight = 4, weights_in_flight = 8;

__device__ __forceinline__ char* source_row_of(const View& records, int row, int parity) {
  return records.at(row, parity * static_cast<int>(sizeof(Index)));
}

__device__ __forceinline__ bool is_in_order(const Place& place, int array) {
  return ((place.batch().in_order >> array) & 1) != 0;
}

// Works out which rows a group will read for the samples from `first` on, and starts them on
// their way to the L2 cache. One warp of the group does so, a whole tile ahead.
__device__ __forceinline__ void look_ahead(const Schedule& p, const Place& place, int first,
                                           int parity) {
  constexpr int line_bytes = 128;
  const int sample = first + place.lane;
  if (place.member != p.members - 1 || place.lane >= p.group_rows) return;
  const Index source_row = sample < place.count ? place.batch().source_row(sample) : 0;
  ptx::store(source_row_of(place.records, place.lane, parity), source_row);
  if (sample >= place.count) return;
  for (int k = 0; k < p.load_count; ++k) {
    const Step& s = p.steps[k];  // a load, or the check of one
    const Array& array = place.batch().arrays[s.array];
    const char* const from = array.at(is_in_order(place, s.array) ? sample : source_row, s.column);
    const bool is_run = s.kind == Kind::load && array.col_stride > 0 && array.col_stride <= 8;
    const int last = is_run ? (s.width - 1) * static_cast<int>(array.col_stride) : 0;
#pragma unroll 1
    for (int at = 0; at < last; at += line_bytes) ptx::prefetch(from + at);
    ptx::prefetch(from + last);
  }
}

// The rows of one of the call's arrays, for the samples of a group.
struct Gather {
  const Place& place;
  const char* data;
  Index row_stride, col_stride;
  DType dtype;
  bool in_order;

  __device__ __forceinline__ Gather(const Step& s, const Place& where)
      : place(where), in_order(is_in_order(place, s.array)) {
    const Array& array = place.batch().arrays[s.array];
    data = array.at(0, s.column);
    row_stride = array.row_stride;
    col_stride = array.col_stride;
    dtype = array.dtype;
  }

  [[nodiscard]] __device__ __forceinline__ bool has(int row) const {
    return place.first + row < place.count;
  }
  // A row that the batch lacks gives an address that must not be used.
  [[nodiscard]] __device__ __forceinline__ char* at(int row, int col) const {
    const Index source = in_order
                             ? place.first + row
                             : ptx::load<Index>(source_row_of(place.records, row, place.parity));
    return const_cast<char*>(data) + col * col_stride + source * row_stride;
  }
  [[nodiscard]] __device__ __forceinline__ bool has_quads() const {
    return col_stride == 4 && ((reinterpret_cast<Index>(data) | row_stride) % quad_bytes) == 0;
  }
};

__device__ __forceinline__ ColumnScaling scaling_of(const Schedule& p, const Step& s) {
  return s.scaling == none ? ColumnScaling{} : p.scalings[s.scaling];
}

// Fills a field from `fetch(address, col)`, which gives a quad.
template <int in_flight, class Fetch>
__device__ __forceinline__ void gather_quads(const Share& t, const Gather& from, Fetch&& fetch) {
  const int present = min(t.rows, from.place.count - from.place.first);
  float poison = 0;  // stays zero, unless a NaN or an infinity is multiplied in
  t.for_quads([&](int col) {
#pragma unroll 1
    for (int first = t.first_row; first < t.rows; first += in_flight * t.row_step) {
      Quad values[in_flight] = {};
#pragma unroll
      for (int k = 0; k < in_flight; ++k) {
        const int row = first + k * t.row_step;
        const char* const at = from.at(min(row, t.rows - 1), col);
        if (row < present) values[k] = fetch(at, col);
      }
#pragma unroll
      for (int k = 0; k < in_flight; ++k) {
        const int row = first + k * t.row_step;
#pragma unroll
        for (const float value : values[k].at) poison = fmaf(value, 0, poison);
        if (row < t.rows) t.write(row, col, values[k]);
      }
    }
  });
  if (poison != 0) report_bad_array(from.place.batch(), t.s.array);
}

__device__ __forceinline__ void load_rows(const Schedule& p, const Share& t, const Place& place) {
  const Gather from(t.s, place);
  const bool is_plain = from.dtype == DType::f32 && t.s.scaling == none;
  if (is_plain && from.has_quads() && t.s.width % quad == 0) {
    gather_quads<rows_in_flight>(t, from, [](const char* at, int) { return ptx::load<Quad>(at); });
  } else if (is_plain) {
    gather_quads<rows_in_flight / 2>(t, from, [&](const char* at, int col) {
      return t.make(col, [&](int e) { return ptx::load<float>(at + e * from.col_stride); });
    });
  } else {
    const ColumnScaling scaling = scaling_of(p, t.s);
    gather_quads<1>(t, from, [&](const char* at, int col) {
      return t.make(col, [&](int e) {
        return load_value<float>(at + e * from.col_stride, from.dtype, scaling, col + e);
      });
    });
  }
}

__device__ __forceinline__ void load_label_rows(const Share& t, const Place& place) {
  const Gather from(t.s, place);
  t.for_rows([&](int row) {
    const double label = from.has(row) ? read_value<double>(from.at(row, 0), from.dtype) : 0;
    if (!math::is_label(label, t.s.width)) report_bad_array(place.batch(), t.s.array);
    t.write_one_hot(row, math::is_label(label, t.s.width) ? static_cast<int>(label) : none, 1);
  });
}

// Zero, which fills the padding, is in every domain.
__device__ __forceinline__ void check_rows(const Share& t, const Place& place) {
  t.for_rows([&](int row) {
    bool valid = true;
    const float sum = t.row_sum([&](int col) {
      const Quad values = t.read(t.s.source, row, col);
#pragma unroll
      for (const float value : values.at) valid &= math::in_domain(t.s.domain, value);
      return values;
    });
    if (t.s.domain == math::Domain::probabilities) valid &= math::sums_to_one(sum);
    if (!valid && place.first + row < place.count) report_bad_array(place.batch(), t.s.array);
  });
}

__device__ __forceinline__ void store_rows(const Schedule& p, const Share& t, const Place& place) {
  const Gather to(t.s, place);
  const ColumnScaling scaling = scaling_of(p, t.s);
  const bool contiguous = to.has_quads() && t.s.scaling == none;
  t.for_quads([&](int col) {
    t.for_rows([&](int row) {
      if (!to.has(row)) return;
      const Quad values = t.read(t.s.source, row, col);
      char* const at = to.at(row, col);
      if (contiguous && col + quad <= t.s.width) return ptx::store(at, values);
#pragma unroll
      for (int e = 0; e < quad; ++e) {
        if (col + e < t.s.width)
          store_value(at + e * to.col_stride, values.at[e], scaling, col + e);
      }
    });
  });
}

// The two below copy with the whole block, pad with zeros, and may leave copies in flight.

__device__ __forceinline__ void stage_bias(const Layer& layer, const float* parameters, int base) {
  const float* const b = parameters + layer.offset + layer.fan_in * layer.pitch;
  for (int col = threadIdx.x * quad; col < padded(layer.fan_out); col += blockDim.x * quad) {
    const bool inside = col < layer.pitch;
    ptx::copy_async(on_chip(base + layer.bias + col * 4), inside ? b + col : b,
                    inside ? quad_bytes : 0);
  }
}

template <bool rounds>
__device__ __forceinline__ void stage_weights(const Layer& layer, const float* parameters,
                                              int base) {
  const float* const W = parameters + layer.offset;
  const View to{base + layer.weights, layer.weights_pitch};
  const int lanes = 1 << layer.lane_bits, row_step = blockDim.x >> layer.lane_bits;
  const int first_row = threadIdx.x >> layer.lane_bits, rows = padded(layer.fan_in);
  for (int col = (threadIdx.x & (lanes - 1)) * quad; col < padded(layer.fan_out);
       col += lanes * quad) {
    const auto inside = [&](int row) { return row < layer.fan_in && col < layer.pitch; };
    const auto from = [&](int row) { return W + (row * layer.pitch + col); };
    if constexpr (rounds) {
#pragma unroll 1
      for (int first = first_row; first < rows; first += weights_in_flight * row_step) {
        Quad values[weights_in_flight] = {};
#pragma unroll
        for (int k = 0; k < weights_in_flight; ++k) {
          const int row = first + k * row_step;
          if (inside(row)) values[k] = ptx::load<Quad>(from(row));
        }
#pragma unroll
        for (int k = 0; k < weights_in_flight; ++k) {
          const int row = first + k * row_step;
          if (row < rows) ptx::store(to.at(row, col * 2), to_bfloat16(values[k]));
        }
      }
    } else {
#pragma unroll 2
      for (int row = first_row; row < rows; row += row_step) {
        ptx::copy_async(to.at(row, col * 4), inside(row) ? from(row) : W,
                        inside(row) ? quad_bytes : 0);
      }
    }
  }
}

}  // namespace fastmlp::cuda::fused
