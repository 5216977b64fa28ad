// Turns products into launches: rounding, the tiles, and the merge of a split k.
#include <cstdlib>
#include <stdexcept>
#include <vector>

#include "cuda/elementwise.h"
#include "cuda/gemm_epilogue.cuh"
#include "cuda/gemm_schedule.h"
#include "cuda/launch.cuh"

namespace fastmlp::cuda {
namespace gemm {
namespace {

constexpr Index workspace_alignment = 256;
constexpr int merge_threads = 256;

// Adds up partial results in order, and applies the epilogue. Each job's `A` describes the first.
template <class T>
__global__ void __launch_bounds__(merge_threads) merge_kernel(const __grid_constant__ Jobs jobs) {
  const int index = job_of_block(jobs);
  const Job& job = jobs.job[index];
  const unsigned element = (blockIdx.x - jobs.first_block[index]) * merge_threads + threadIdx.x;
  const Index row = element / static_cast<unsigned>(job.N);
  const Index col = element % static_cast<unsigned>(job.N);
  ptx::await_previous_kernel();
  ptx::admit_next_kernel();
  if (row >= job.M) return;
  typename Writer<T, 1>::Patch input, sum = {};
  Writer<T, 1>::fetch(job, row, col, input);
  const T* partial = reinterpret_cast<const T*>(job.A.data + row * job.A.outer_stride) + col;
#pragma unroll 16
  for (unsigned split = 0; split < job.splits; ++split) {
    sum[0].at[0] += ptx::load<T>(partial + split * job.split_stride);
  }
  Writer<T, 1>(job, 0).write(row, col, sum, input);
}

// `A` has the outer dimension for its rows.
Operand operand(const Array& A) {
  const bool along_k = rows_are_chunked(A);
  const bool along_outer = rows_are_chunked(A.transposed());
  const bool k_major =
      along_k || (!along_outer && std::abs(A.col_stride) <= std::abs(A.row_stride));
  return {A.data, A.row_stride, A.col_stride, k_major, along_k || along_outer};
}

Array ready_for_tensor_cores(const Array& given, const Array& rounded) {
  const Array& A = rounded.data == nullptr ? given : rounded;
  return A.dtype == DType::bf16 && operand(A).chunked ? A : Array{};
}

Output output_of(const Array& out, const Epilogue& epilogue) {
  Combine combine = Combine::nothing;
  Array input = out;
  const auto read = [&](Combine how, const void* data) {
    combine = how;
    input.data = static_cast<char*>(const_cast<void*>(data));
  };
  if (epilogue.bias.data != nullptr) {
    input = epilogue.bias;
    if (input.rows == 1) input.row_stride = 0;
    if (input.cols == 1) input.col_stride = 0;
    combine = Combine::add;
  } else if (epilogue.times != nullptr) {
    read(Combine::multiply, epilogue.times);
  } else if (epilogue.times_slope_at != nullptr) {
    read(Combine::multiply_by_slope, epilogue.times_slope_at);
  } else if (epilogue.accumulate) {
    read(Combine::add, out.data);
  }
  const Index size = size_of(out.dtype);
  const bool others_aligned =
      is_aligned(epilogue.Z) && is_aligned(epilogue.slope) && is_aligned(epilogue.rounded);
  return {out.data,
          epilogue.Z,
          epilogue.slope,
          epilogue.rounded,
          out.row_stride / size,
          out.col_stride / size,
          input.data,
          input.row_stride / size,
          input.col_stride / size,
          combine,
          epilogue.activation,
          rows_are_chunked(out) && others_aligned,
          rows_are_chunked(input),
          epilogue.dropout};
}

// Tiles are stored row by row, so a column-major result is computed as its transpose.
Product by_rows(Product p) {
  if (std::abs(p.out.col_stride) <= std::abs(p.out.row_stride) || p.epilogue.dropout.rate != 0) {
    return p;
  }
  p.epilogue.bias = p.epilogue.bias.transposed();
  return {p.B.transposed(),         p.A.transposed(),        p.out.transposed(), p.epilogue, {},
          p.B_rounded.transposed(), p.A_rounded.transposed()};
}

std::vector<Task> tasks_of(std::span<const Product> products) {
  std::vector<Task> tasks;
  for (const Product& product : products) {
    const Product p = by_rows(product);
    tasks.push_back({p.A, p.B, ready_for_tensor_cores(p.A, p.A_rounded),
                     ready_for_tensor_cores(p.B, p.B_rounded), output_of(p.out, p.epilogue)});
  }
  for (const Product& p : products) {
    if (p.column_sums.data == nullptr) continue;
    const Array ones{.rows = 1, .cols = p.B.rows, .dtype = p.B.dtype};
    tasks.push_back(
        {ones, p.B, {}, {}, output_of(p.column_sums, {.accumulate = p.epilogue.accumulate}), true});
  }
  std::erase_if(tasks, [](const Task& task) { return task.A.rows == 0 || task.B.cols == 0; });
  return tasks;
}

// Hands out a workspace piece by piece.
class Pieces {
 public:
  explicit Pieces(Workspace workspace) : workspace_(workspace) {}
  char* take(Index bytes) {
    const Index start = round_up(used_, workspace_alignment);
    used_ = start + bytes;
    if (bytes > 0 && used_ > static_cast<Index>(workspace_.bytes)) {
      throw std::runtime_error("a product's workspace is too small");
    }
    return static_cast<char*>(workspace_.data) + start;
  }

 private:
  Workspace workspace_;
  Index used_ = 0;
};

// Lines of a rounded copy start on 128-byte boundaries, whichever way they run.
Index rounded_pitch(Index elements) { return round_up(2 * elements, 128); }
Index rounded_bytes(const Array& A) {
  return greater(A.rows * rounded_pitch(A.cols), A.cols * rounded_pitch(A.rows));
}

// The copy's lines run as the original's do, so that making it is a streaming pass.
Array rounded_copy(const Array& A, Pieces& pieces, cudaStream_t stream) {
  const bool flipped = std::abs(A.col_stride) > std::abs(A.row_stride);
  const Array from = flipped ? A.transposed() : A;
  const Index pitch = rounded_pitch(from.cols);
  const Array to{pieces.take(from.rows * pitch), from.rows, from.cols, pitch, 2, DType::bf16};
  round_to_bfloat16(from, to, stream);
  return flipped ? to.transposed() : to;
}

// Collects the jobs of one launch.
struct JobList {
  Jobs jobs{};
  int count = 0;
  Index blocks = 0;

  void add(const Job& job, Index job_blocks) {
    blocks += job_blocks;
    jobs.job[count] = job;
    jobs.first_block[++count] = grid_size(blocks);
  }
};

void run(const Launch& launch, Precision precision, Workspace workspace, cudaStream_t stream) {
  const Kernel& kernel = *launch.kernel;
  const Index size = precision == Precision::float64 ? sizeof(double) : sizeof(float);
  Pieces pieces(workspace);
  JobList tiles, merges;
  for (const Task& task : launch.tasks) {
    const auto readable = [&](const Array& given, const Array& rounded) {
      if (kernel.family != Family::tensor) return given;
      return rounded.data == nullptr ? rounded_copy(given, pieces, stream) : rounded;
    };
    const Index M = task.A.rows, N = task.B.cols, K = task.A.cols;
    const Index splits = greater(ceil_div(K, launch.split_depth), 1);
    Job job{.A = operand(readable(task.A, task.A_rounded)),
            .B = operand(readable(task.B, task.B_rounded).transposed()),
            .M = M,
            .N = N,
            .K = K,
            .split_depth = launch.split_depth,
            .split_stride = M * partial_pitch(N),
            .tile_rows = grid_size(ceil_div(M, kernel.rows)),
            .tile_cols = grid_size(ceil_div(N, kernel.cols)),
            .splits = grid_size(splits),
            .round_operands = precision == Precision::bfloat16 && !task.sums_columns,
            .output = task.output};
    if (splits > 1) {
      char* partials = pieces.take(splits * job.split_stride * size);
      Job merge = job;
      merge.A = {.data = partials, .outer_stride = partial_pitch(N) * size};
      merges.add(merge, ceil_div(M * N, merge_threads));
      job.output = {
          .out = partials, .row_stride = partial_pitch(N), .col_stride = 1, .chunked = true};
    }
    tiles.add(job, Index{job.tile_rows} * job.tile_cols * splits);
  }
  launch_early(kernel.entry, grid_size(tiles.blocks), kernel.threads, kernel.shared_bytes, stream,
               tiles.jobs);
  if (merges.count == 0) return;
  launch_early(precision == Precision::float64 ? merge_kernel<double> : merge_kernel<float>,
               grid_size(merges.blocks), merge_threads, 0, stream, merges.jobs);
}

}  // namespace
}  // namespace gemm

std::size_t workspace_bytes(std::span<const Product> products, Precision precision) {
  const std::vector<gemm::Task> tasks = gemm::tasks_of(products);
  Index bytes = gemm::partial_elements_bound(tasks) * (precision == Precision::float64 ? 8 : 4);
  for (const gemm::Task& task : tasks) {
    if (precision != Precision::bfloat16 || task.sums_columns) continue;
    if (task.A_rounded.data == nullptr) bytes += gemm::rounded_bytes(task.A);
    if (task.B_rounded.data == nullptr) bytes += gemm::rounded_bytes(task.B);
  }
  constexpr Index pieces_per_task = 3;
  return bytes == 0 ? 0 : bytes + tasks.size() * pieces_per_task * gemm::workspace_alignment;
}

void multiply(std::span<const Product> products, Precision precision, Workspace workspace,
              cudaStream_t stream) {
  for (const gemm::Launch& launch : gemm::schedule(gemm::tasks_of(products), precision)) {
    gemm::run(launch, precision, workspace, stream);
  }
}

}  // namespace fastmlp::cuda
