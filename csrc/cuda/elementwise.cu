// One streaming kernel, for every operation that treats a matrix's elements independently.
#include <bit>
#include <cstdlib>

#include "cuda/activate.cuh"
#include "cuda/elementwise.h"
#include "cuda/launch.cuh"

namespace fastmlp::cuda {
namespace {

constexpr int threads = 256;
constexpr int resident_blocks =
    2;  // at least; this leaves registers for the activations in float64
// Each thread loads this much before it uses any, which keeps 32 KiB or more in flight from each
// multiprocessor: enough to cover the latency of device memory.
constexpr int bytes_in_flight = 64;

template <class T>
struct View {
  T* data;
  Index row_stride, col_stride;  // in elements

  explicit View(const Array& A)
      : data(reinterpret_cast<T*>(A.data)),
        row_stride(A.row_stride / Index{sizeof(T)}),
        col_stride(A.col_stride / Index{sizeof(T)}) {}
  [[nodiscard]] __device__ __forceinline__ T* at(Index row, Index col) const {
    return data + row * row_stride + col * col_stride;
  }
};

// A thread's chunks are `blockDim.x` chunks apart in a row, or else `blockDim.y` rows apart.
struct Sweep {
  Index rows, cols;
  unsigned blocks_across;
  bool repeats_across;
};

template <class T>
struct Add {
  using In = T;
  using Out = T;
  static constexpr bool binary = true;
  template <int count>
  __device__ __forceinline__ auto operator()(Chunk<T, count> z, Chunk<T, count> b) const {
#pragma unroll
    for (int i = 0; i < count; ++i) z.at[i] += b.at[i];
    return z;
  }
};

template <class T>
struct Apply {
  using In = T;
  using Out = T;
  static constexpr bool binary = false;
  Map what;
  math::Activation g;
  template <int count>
  __device__ __forceinline__ auto operator()(Chunk<T, count> z, Chunk<T, count>) const {
    if (what != Map::log) {
      const auto result = activate(g, what == Map::slope ? Want::slope : Want::value, z);
      return what == Map::slope ? result.slope : result.a;
    }
#pragma unroll
    for (T& value : z.at) value = math::Elementary<T>::log(value);
    return z;
  }
};

template <class T>
struct Round {
  using In = T;
  using Out = math::BFloat16;
  static constexpr bool binary = false;
  template <int count>
  __device__ __forceinline__ auto operator()(Chunk<T, count> z, Chunk<T, count>) const {
    if constexpr (std::is_same_v<T, Out>) {
      return z;
    } else {
      return to_bfloat16(z);
    }
  }
};

template <class Op, int count>
constexpr int repeats =
    static_cast<int>(lesser(bytes_in_flight / count / sizeof(typename Op::In), 8));

// With `count` above 1, the rows of Z and `out` are whole aligned chunks, and so are b's unless
// it is constant along them.
template <class Op, int count>
__global__ void __launch_bounds__(threads, resident_blocks)
    each_kernel(Op op, Sweep sweep, View<const typename Op::In> Z, View<const typename Op::In> b,
                View<typename Op::Out> out) {
  constexpr int n = repeats<Op, count>;
  const unsigned row_step = sweep.repeats_across ? 0 : blockDim.y;
  const unsigned col_step = sweep.repeats_across ? blockDim.x * count : 0;
  const Index row =
      Index{blockIdx.x / sweep.blocks_across} * (blockDim.y + (n - 1) * row_step) + threadIdx.y;
  const Index col =
      Index{blockIdx.x % sweep.blocks_across} * (blockDim.x * count + (n - 1) * col_step) +
      threadIdx.x * count;
  ptx::await_previous_kernel();
  ptx::admit_next_kernel();
  using Values = Chunk<typename Op::In, count>;
  Values first[n] = {}, second[n] = {};
#pragma unroll
  for (int i = 0; i < n; ++i) {
    const Index r = row + i * row_step, c = col + i * col_step;
    if (r >= sweep.rows || c >= sweep.cols) continue;
    first[i] = ptx::load<Values>(Z.at(r, c));
    if constexpr (Op::binary)
      second[i] = load_chunk<count>(b.at(r, c), 0, count, b.col_stride != 0);
  }
#pragma unroll
  for (int i = 0; i < n; ++i) {
    const Index r = row + i * row_step, c = col + i * col_step;
    if (r < sweep.rows && c < sweep.cols) ptx::store(out.at(r, c), op(first[i], second[i]));
  }
}

template <int count, class Op>
void launch_each(Op op, const Array& Z, const Array& b, const Array& out, cudaStream_t stream) {
  constexpr int n = repeats<Op, count>;
  const Index chunks = out.cols / count;
  // Against the grain of an input, a squarer block uses all of each sector that it reads.
  const bool transposes = out.rows > 1 && std::abs(Z.col_stride) > std::abs(Z.row_stride);
  const bool across =
      !transposes && (out.rows == 1 || chunks % (threads * n) == 0 || chunks > 8 * threads * n);
  const auto widest = static_cast<unsigned>(lesser(chunks, across ? threads : warp_size));
  const dim3 block(std::bit_ceil(widest), threads / std::bit_ceil(widest));
  const Sweep sweep{out.rows, out.cols, grid_size(ceil_div(chunks, block.x * (across ? n : 1))),
                    across};
  const Index blocks = ceil_div(out.rows, block.y * (across ? 1 : n)) * sweep.blocks_across;
  launch_early(each_kernel<Op, count>, grid_size(blocks), block, 0, stream, op, sweep,
               View<const typename Op::In>(Z), View<const typename Op::In>(b),
               View<typename Op::Out>(out));
}

// A unary operation passes Z again for b.
template <class Op>
void for_each(Op op, Array Z, Array b, Array out, cudaStream_t stream) {
  if (out.rows == 0 || out.cols == 0) return;
  const auto all = [&](auto test) { return test(Z) && test(b) && test(out); };
  if (out.cols == 1 || (out.rows > 1 && std::abs(out.col_stride) > std::abs(out.row_stride))) {
    for (Array* A : {&Z, &b, &out}) *A = A->transposed();
  }
  if (out.rows == 1 ||
      all([&](const Array& A) { return A.row_stride == out.cols * A.col_stride; })) {
    out.cols *= out.rows;
    out.rows = 1;
    for (Array* A : {&Z, &b, &out}) A->row_stride = 0;
  }
  constexpr int count = Chunk<typename Op::In>::size;
  if (out.cols % count == 0 && rows_are_chunked(Z) && rows_are_chunked(out) &&
      (b.col_stride == 0 || rows_are_chunked(b))) {
    return launch_each<count>(op, Z, b, out, stream);
  }
  launch_each<1>(op, Z, b, out, stream);
}

}  // namespace

void add(const Array& Z, const Array& b, const Array& out, cudaStream_t stream) {
  if (Z.dtype == DType::f64) return for_each(Add<double>{}, Z, b, out, stream);
  for_each(Add<float>{}, Z, b, out, stream);
}

void map(Map what, math::Activation g, const Array& Z, const Array& out, cudaStream_t stream) {
  if (Z.dtype == DType::f64) return for_each(Apply<double>{what, g}, Z, Z, out, stream);
  for_each(Apply<float>{what, g}, Z, Z, out, stream);
}

void round_to_bfloat16(const Array& Z, const Array& out, cudaStream_t stream) {
  if (Z.dtype == DType::bf16) return for_each(Round<math::BFloat16>{}, Z, Z, out, stream);
  for_each(Round<float>{}, Z, Z, out, stream);
}

}  // namespace fastmlp::cuda
