#include "cuda/row_ops.h"

#include <bit>
#include <span>

#include "cuda/batch.cuh"
#include "cuda/chunk.cuh"
#include "cuda/launch.cuh"
#include "cuda/row_products.cuh"
#include "cuda/sums.cuh"

namespace fastmlp::cuda {
namespace {

// Small blocks, so that a small batch still spreads over many multiprocessors.
constexpr int threads = 128;
constexpr int blocks_per_multiprocessor = 4;  // which allows 128 registers
// With 32 lanes, one round trip to memory gathers a row of 1024 floats.
constexpr int chunks_in_flight = 8;

// One thread's part of one sample: every `lanes`-th column. Threads past the last row have no
// columns, but still take part in the warp's shuffles.
template <class T>
struct Sample {
  const Batch& batch;
  Index row;
  int lane, lanes;
  bool exists;   // in the buffers
  bool is_real;  // in the batch

  [[nodiscard]] __device__ T* in(const Rows& buffer) const {
    return buffer.data == nullptr ? nullptr : static_cast<T*>(buffer.data) + row * buffer.pitch;
  }
  template <class Visit>
  __device__ __forceinline__ void for_columns(Index width, Visit&& visit, Index first = 0) const {
    for (Index j = first + lane; exists && j < width; j += lanes) visit(j);
  }
};

// Copies as much as it can of a row that needs no conversion, and returns how many columns that is.
template <class T>
__device__ __forceinline__ Index load_chunks(const RowOp& op, const Sample<T>& s,
                                             const Array& array, const char* from, bool& valid) {
  if (array.dtype != dtype_of<T> || array.col_stride != sizeof(T) || op.scaling.scale != nullptr ||
      op.domain != math::Domain::real ||
      reinterpret_cast<std::uintptr_t>(from) % chunk_bytes != 0) {
    return 0;
  }
  const Index count = op.width / Chunk<T>::size;
  T* out = s.in(op.out);
  for (Index first = s.lane; first < count; first += chunks_in_flight * s.lanes) {
    Chunk<T> chunks[chunks_in_flight];
#pragma unroll
    for (int k = 0; k < chunks_in_flight; ++k) {
      const Index v = first + k * s.lanes;
      chunks[k] = v < count ? ptx::load<Chunk<T>>(from + v * chunk_bytes) : Chunk<T>{};
    }
#pragma unroll
    for (int k = 0; k < chunks_in_flight; ++k) {
      const Index v = first + k * s.lanes;
      for (const T value : chunks[k].at) valid &= math::in_domain(math::Domain::real, value);
      if (v < count && out != nullptr) ptx::store(out + v * Chunk<T>::size, chunks[k]);
    }
  }
  return count * Chunk<T>::size;
}

template <class T>
__device__ __forceinline__ void fill_one_hot(const RowOp& op, const Sample<T>& s, Index column,
                                             T value) {
  T* out = s.in(op.out);
  if (out != nullptr) s.for_columns(op.width, [&](Index j) { out[j] = j == column ? value : 0; });
}

template <class T>
__device__ __forceinline__ void load(const RowOp& op, const Sample<T>& s) {
  bool valid = true;
  T sum = 0;
  if (s.is_real) {
    const Array array = s.batch.arrays[op.array];
    const char* from = array.at(s.batch.row(op.array, s.row), op.column);
    T* out = s.in(op.out);
    const auto convert = [&](Index j) {
      const T value = load_value<T>(from + j * array.col_stride, array.dtype, op.scaling, j);
      valid &= math::in_domain(op.domain, value);
      sum += value;
      if (out != nullptr) out[j] = value;
    };
    s.for_columns(op.width, convert, load_chunks(op, s, array, from, valid));
  } else {
    fill_one_hot(op, s, none, T{});
  }
  if (op.domain == math::Domain::probabilities) {
    valid &= math::sums_to_one(lane_sum(double{sum}, s.lanes));
  }
  if (s.is_real && !valid) report_bad_array(s.batch, op.array);
}

template <class T>
__device__ __forceinline__ void load_labels(const RowOp& op, const Sample<T>& s) {
  Index label = none;
  if (s.is_real) {
    const Array& array = s.batch.arrays[op.array];
    const auto value = read_value<double>(array.at(s.batch.row(op.array, s.row), 0), array.dtype);
    if (math::is_label(value, op.width)) {
      label = static_cast<Index>(value);
    } else {
      report_bad_array(s.batch, op.array);
    }
  }
  fill_one_hot(op, s, label, T{1});
}

template <class T>
__device__ __forceinline__ void store(const RowOp& op, const Sample<T>& s) {
  if (!s.is_real) return;
  const Array array = s.batch.arrays[op.array];
  const T* source = s.in(op.source);
  s.for_columns(op.width, [&](Index j) {
    store_value(array.at(s.row, op.column + j), source[j], op.scaling, j);
  });
}

template <class T>
__device__ __forceinline__ void softmax(const RowOp& op, const Sample<T>& s) {
  using E = math::Elementary<T>;
  const auto larger = [](T a, T b) { return a < b ? b : a; };
  const T* Z = s.in(op.source);
  T top = -math::constant<T>(HUGE_VAL);
  s.for_columns(op.width, [&](Index j) { top = larger(top, Z[j]); });
  top = across_lanes(top, s.lanes, larger);
  T sum = 0;
  s.for_columns(op.width, [&](Index j) { sum += E::exp(Z[j] - top); });
  sum = lane_sum(sum, s.lanes);
  T *A = s.in(op.out), *log_A = s.in(op.log_A);
  const T log_sum = E::log(sum);
  s.for_columns(op.width, [&](Index j) {
    const T shifted = Z[j] - top;
    A[j] = E::exp(shifted) / sum;
    if (log_A != nullptr) log_A[j] = shifted - log_sum;
  });
}

// Returns this thread's part of the sample's weighted loss.
template <class T>
__device__ __forceinline__ T loss(const RowOp& op, const Sample<T>& s) {
  const T *Z = s.in(op.Z), *A = s.in(op.A), *Y = s.in(op.Y);
  T *out = s.in(op.out), *dA = s.in(op.dA);
  const T weight = !s.is_real ? 0 : (op.weight.data != nullptr ? *s.in(op.weight) : 1);
  T sum = 0;
  math::with_loss<T>(op.loss, [&](auto f) {
    s.for_columns(op.width, [&](Index j) {
      const T z = Z[j], a = A[j], y = Y[j];
      sum += f.value(z, a, y);
      if (out != nullptr) out[j] = math::gated(math::loss_gradient(f, z, a, y), weight);
      if (dA != nullptr) dA[j] = math::gated(f.dA(z, a, y), weight);
    });
  });
  return math::gated(sum, weight);
}

// `value` times g' at column j, or just `value` if the operation names neither A nor its slope.
template <class T>
__device__ __forceinline__ T chained(const RowOp& op, const Sample<T>& s, Index j, T value) {
  if (op.slope.data != nullptr) return value * s.in(op.slope)[j];
  if (op.A.data == nullptr) return value;
  const Chunk<T, 1> a{s.in(op.A)[j]};
  return value * activate(op.activation, Want::slope_from_value, a).slope.at[0];
}

template <class T>
__device__ __forceinline__ void chain(const RowOp& op, const Sample<T>& s) {
  s.for_columns(op.width,
                [&](Index j) { s.in(op.out)[j] = chained(op, s, j, s.in(op.source)[j]); });
}

template <class T>
__device__ __forceinline__ void thin_product(const RowOp& op, const Sample<T>& s) {
  if (!s.exists) return;
  const ThinLayer<T> layer(op, s.lane);
  T* out = s.in(op.out);
  if (op.kind == OpKind::dense) return layer.forward(s.in(op.source), s.in(op.Z), out);
  layer.backward(s.in(op.source), [&](int k, T dA) { out[k] = chained(op, s, k, dA); });
}

template <class T>
__device__ __forceinline__ void softmax_backward(const RowOp& op, const Sample<T>& s) {
  const T *dA = s.in(op.source), *A = s.in(op.A);
  T* dZ = s.in(op.out);
  T mean = 0;
  s.for_columns(op.width, [&](Index j) { mean += dA[j] * A[j]; });
  mean = lane_sum(mean, s.lanes);
  s.for_columns(op.width, [&](Index j) { dZ[j] = A[j] * (dA[j] - mean); });
}

template <class T>
__global__ void __launch_bounds__(threads, blocks_per_multiprocessor)
    row_stage_kernel(const __grid_constant__ RowStage stage, const Batch* batch, Index rows,
                     int lanes) {
  const Index count = batch->count;
  if (!stage.independent) ptx::await_previous_kernel();
  ptx::admit_next_kernel();

  const int thread = static_cast<int>(threadIdx.x), rows_per_block = threads / lanes;
  double losses = 0;
  for (Index first = Index{blockIdx.x} * rows_per_block; first < rows;
       first += Index{gridDim.x} * rows_per_block) {
    const Index row = first + thread / lanes;
    const Sample<T> s{*batch, row, thread % lanes, lanes, row < rows, row < count};
    for (int k = 0; k < stage.count; ++k) {
      const RowOp& op = stage.ops[k];
      switch (op.kind) {
        case OpKind::load:
          load(op, s);
          break;
        case OpKind::load_labels:
          load_labels(op, s);
          break;
        case OpKind::unit:
          fill_one_hot(op, s, op.column, static_cast<T>(op.value));
          break;
        case OpKind::store:
          store(op, s);
          break;
        case OpKind::softmax:
          softmax(op, s);
          break;
        case OpKind::loss:
          losses += loss(op, s);
          break;
        case OpKind::chain:
          chain(op, s);
          break;
        case OpKind::softmax_backward:
          softmax_backward(op, s);
          break;
        default:
          thin_product(op, s);
      }
      __syncwarp();
    }
  }
  if (stage.losses != nullptr) {
    losses = block_sum(losses);
    if (thread == 0) report_loss(*batch, stage.losses + blockIdx.x, losses);
  }
  // The next kernel waits only for this one, and relies on all before it being done as well.
  if (stage.independent) ptx::await_previous_kernel();
}

// A lane for each column is quickest while the GPU has threads to spare. Past that, fewer lanes
// keep more samples in flight.
int lanes_per_sample(const RowStage& stage, Index rows) {
  constexpr int fewest_lanes = 4, most_columns_each = 16;
  Index widest = 1;
  for (const RowOp& op : std::span(stage.ops, stage.count)) {
    if (op.W.data != nullptr) return warp_size;
    widest = greater(widest, op.width);
  }
  auto lanes = static_cast<int>(std::bit_ceil<std::size_t>(lesser(widest, warp_size)));
  const Index resident_threads = Index{max_row_stage_blocks()} * threads;
  while (lanes > fewest_lanes && rows * lanes > resident_threads &&
         widest <= lanes / 2 * most_columns_each) {
    lanes /= 2;
  }
  return lanes;
}

}  // namespace

int max_row_stage_blocks() {
  return blocks_per_multiprocessor * device_attribute(cudaDevAttrMultiProcessorCount);
}

int launch_row_stage(const RowStage& stage, const Batch* batch, Index rows, Precision precision,
                     cudaStream_t stream) {
  const int lanes = lanes_per_sample(stage, rows);
  const auto blocks =
      static_cast<int>(lesser(ceil_div(rows * lanes, threads), max_row_stage_blocks()));
  launch_early(precision == Precision::float64 ? row_stage_kernel<double> : row_stage_kernel<float>,
               blocks, threads, threads / warp_size * sizeof(double), stream, stage, batch, rows,
               lanes);
  return blocks;
}

}  // namespace fastmlp::cuda
