// The mean of each row, in a fixed order. Long rows are cut into spans, whose sums a further
// launch of the same kernel adds up.
#include <bit>
#include <cstdlib>
#include <stdexcept>

#include "cuda/chunk.cuh"
#include "cuda/elementwise.h"
#include "cuda/launch.cuh"

namespace fastmlp::cuda {
namespace {

constexpr int threads = 256;
constexpr int loads_in_flight = 4;
constexpr Index most_loads = 64;  // by one thread: short chains keep the rounding error small

// A block takes one span of `lanes` groups of rows. `parts` threads share each group's span.
// Neighbouring threads, and the elements of a chunk, go along the smaller stride.
struct Cut {
  bool along_rows;
  int count;  // elements in a chunk
  unsigned lanes, parts;
  Index span, spans;

  explicit Cut(const Array& Z)
      : along_rows(Z.rows == 1 ||
                   (Z.cols > 1 && std::abs(Z.col_stride) <= std::abs(Z.row_stride))) {
    Array lines = along_rows ? Z : Z.transposed();
    if (lines.rows == 1) lines.row_stride = 0;
    const Index per_chunk = chunk_bytes / size_of(Z.dtype);
    count =
        static_cast<int>(rows_are_chunked(lines) && lines.cols % per_chunk == 0 ? per_chunk : 1);
    const auto up_to = [](Index wanted, Index most) {
      return std::bit_ceil(static_cast<unsigned>(lesser(greater(wanted, 1), most)));
    };
    const Index chunks = lines.cols / count;
    parts = along_rows ? up_to(chunks / (2 * loads_in_flight), threads)
                       : threads / up_to(chunks, Z.cols < threads ? threads : warp_size);
    lanes = threads / parts;
    span = most_loads * parts * cols_per_load();
    spans = greater(ceil_div(Z.cols, span), 1);
  }

  [[nodiscard]] FASTMLP_INLINE int rows_per_load() const { return along_rows ? 1 : count; }
  [[nodiscard]] FASTMLP_INLINE int cols_per_load() const { return along_rows ? count : 1; }
};

// Column s of `out` gets the sums of span s, over `divisor`.
template <class T, int count>
__global__ void __launch_bounds__(threads)
    span_sums_kernel(Array Z, Cut cut, unsigned row_blocks, T divisor, Array out) {
  using Values = Chunk<T, count>;
  const unsigned part = cut.along_rows ? threadIdx.x % cut.parts : threadIdx.x / cut.lanes;
  const unsigned lane = cut.along_rows ? threadIdx.x / cut.parts : threadIdx.x % cut.lanes;
  const Index row = (Index{blockIdx.x % row_blocks} * cut.lanes + lane) * cut.rows_per_load();
  const Index span = blockIdx.x / row_blocks;
  const Index end = row < Z.rows ? lesser((span + 1) * cut.span, Z.cols) : 0;
  const Index step = Index{cut.parts} * cut.cols_per_load();
  Values sums{};
  const auto add = [&](const Values& more) {
#pragma unroll
    for (int i = 0; i < count; ++i) sums.at[i] += more.at[i];
  };
  ptx::await_previous_kernel();
  ptx::admit_next_kernel();
#pragma unroll 1
  for (Index col = span * cut.span + part * cut.cols_per_load(); col < end;) {
    Values loaded[loads_in_flight] = {};
#pragma unroll
    for (int i = 0; i < loads_in_flight; ++i, col += step) {
      if (col < end) loaded[i] = ptx::load<Values>(Z.at(row, col));
    }
#pragma unroll
    for (const Values& more : loaded) add(more);
  }

  Values* const mine = shared_memory<Values>() + threadIdx.x;
  for (unsigned half = cut.parts / 2; half > 0; half /= 2) {
    if (part >= half && part < 2 * half) *mine = sums;
    __syncthreads();
    if (part < half) add(mine[cut.along_rows ? half : half * cut.lanes]);
  }
  if (part > 0 || row >= Z.rows) return;
#pragma unroll
  for (int i = count - 1; i >= 0; --i) {
    if (cut.along_rows && i > 0) {
      sums.at[0] += sums.at[i];
    } else {
      ptx::store(out.at(row + i, span), sums.at[i] / divisor);
    }
  }
}

// Where the sums of Z's spans go, with the same direction as Z.
Array span_sums(const Array& Z, const Cut& cut, char* data) {
  const Index size = size_of(Z.dtype);
  const Index pitch = round_up((cut.along_rows ? cut.spans : Z.rows) * size, chunk_bytes);
  return cut.along_rows ? Array{data, Z.rows, cut.spans, pitch, size, Z.dtype}
                        : Array{data, Z.rows, cut.spans, size, pitch, Z.dtype};
}

Index bytes_of(const Array& A) { return greater(A.rows * A.row_stride, A.cols * A.col_stride); }

template <class T>
void means(Array Z, const Array& out, char* scratch, cudaStream_t stream) {
  const auto cols = static_cast<T>(Z.cols);
  for (bool last = false; !last;) {
    const Cut cut(Z);
    last = cut.spans == 1;
    const Array to = last ? out : span_sums(Z, cut, scratch);
    const unsigned row_blocks = grid_size(ceil_div(Z.rows, Index{cut.lanes} * cut.rows_per_load()));
    launch_early(cut.count == 1 ? span_sums_kernel<T, 1> : span_sums_kernel<T, Chunk<T>::size>,
                 grid_size(row_blocks * cut.spans), threads, threads * chunk_bytes, stream, Z, cut,
                 row_blocks, last ? cols : T{1}, to);
    if (!last) scratch += bytes_of(to);
    Z = to;
  }
}

}  // namespace

std::size_t row_means_workspace_bytes(const Array& Z) {
  const Cut cut(Z);
  if (Z.rows == 0 || cut.spans == 1) return 0;
  const Array sums = span_sums(Z, cut, nullptr);
  return bytes_of(sums) + row_means_workspace_bytes(sums);
}

void row_means(const Array& Z, const Array& out, Workspace workspace, cudaStream_t stream) {
  if (Z.rows == 0) return;
  if (workspace.bytes < row_means_workspace_bytes(Z)) {
    throw std::runtime_error("the workspace of row_means is too small");
  }
  char* const scratch = static_cast<char*>(workspace.data);
  if (Z.dtype == DType::f64) return means<double>(Z, out, scratch, stream);
  means<float>(Z, out, scratch, stream);
}

}  // namespace fastmlp::cuda
