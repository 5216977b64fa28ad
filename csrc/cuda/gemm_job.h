// A product as the kernels see it, and the table from which the host picks a kernel.
#pragma once

#include <cstdint>
#include <span>

#include "cuda/gemm.h"

namespace fastmlp::cuda::gemm {

// A, or B transposed: element (outer, k) is at data + outer * outer_stride + k * k_stride.
struct Operand {
  const char* data;  // null is a matrix of ones
  Index outer_stride, k_stride;
  bool k_major;  // neighbours in k are neighbours in memory
  bool chunked;  // it can be read in aligned chunks
};

// How a sum meets the one further value that its epilogue reads.
enum class Combine : std::uint8_t { nothing, add, multiply, multiply_by_slope };

// Strides are in elements.
struct Output {
  void *out, *Z, *slope, *rounded;
  Index row_stride, col_stride;
  const void* input;
  Index input_row_stride, input_col_stride;
  Combine combine;
  math::Activation activation;
  bool chunked, input_chunked;
  DropoutSource dropout;
};

// Block (split, tile) sums `split_depth` values of k. With several splits, `output` is the first
// of as many partial results, `split_stride` elements apart, which a second launch adds up.
struct Job {
  Operand A, B;
  Index M, N, K, split_depth, split_stride;
  unsigned tile_rows, tile_cols, splits;
  bool round_operands;
  Output output;
};

// The jobs of one launch. It travels as the kernel's argument, which may take 4 KiB.
struct Jobs {
  static constexpr int capacity = 8;
  unsigned first_block[capacity + 1];  // after the last job's, the number of blocks
  Job job[capacity];
};

// Only small kernels round float32 operands, or take a matrix of ones.
enum class Family : std::uint8_t { small, large, tensor };

struct Kernel {
  void (*entry)(Jobs);
  Family family;
  int rows, cols, depth;  // of a block's tile, and of one stage
  int threads, shared_bytes;
  // For the planner, in cycles: what a block takes of its multiprocessor, and what a launch adds
  // however many blocks it has.
  int cycles_per_stage, cycles_per_tile, latency;
};

std::span<const Kernel> float32_kernels();
std::span<const Kernel> float64_kernels();
std::span<const Kernel> tensor_kernels();

}  // namespace fastmlp::cuda::gemm
