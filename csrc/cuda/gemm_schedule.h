// Picks a kernel and a split of k for a group of products, by estimating each one's time.
#pragma once

#include <span>
#include <vector>

#include "cuda/gemm_job.h"

namespace fastmlp::cuda::gemm {

// One product, with its output's rows as its own.
struct Task {
  Array A, B;                  // as given
  Array A_rounded, B_rounded;  // what the tensor cores can read in place, or null data
  Output output;
  bool sums_columns = false;  // A is a row of ones, with null data
};

struct Launch {
  const Kernel* kernel = nullptr;
  Index split_depth = 0;  // a block sums this much of k
  std::vector<Task> tasks;
  double cycles = 0;
};

std::vector<Launch> schedule(std::span<const Task> tasks, Precision precision);

// Partial results have padded rows, so that they are stored in chunks.
inline Index partial_pitch(Index cols) { return round_up(cols, 4); }

// No launch of these tasks, or of smaller ones, has more elements of partial results.
Index partial_elements_bound(std::span<const Task> tasks);

}  // namespace fastmlp::cuda::gemm
