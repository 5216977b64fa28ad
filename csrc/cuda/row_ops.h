// The operations of a plan other than large matrix products. Neighbours in the plan share one
// launch, in which a few threads take each sample through all of them.
#pragma once

#include <cuda_runtime.h>

#include "core/backend.h"
#include "cuda/batch.h"
#include "cuda/layout.h"

namespace fastmlp::cuda {

inline constexpr Index max_thin_outputs = 2 * row_alignment;

// A plan's buffer: one row per sample. Null data is none.
struct Rows {
  void* data = nullptr;
  Index pitch = 0;  // in elements; a multiple of `row_alignment`
};

// An Op, with its buffers found. A load whose result nobody reads has no `out`, and only checks.
struct RowOp {
  Rows source, out, Z, A, slope, log_A, Y, weight, dA;
  ColumnScaling scaling;
  Index width, column;
  double value;
  int array;
  OpKind kind;
  math::Activation activation;
  math::Loss loss;
  math::Domain domain;

  // Of a product, whose `width` is its layer's fan-out, which is at most `max_thin_outputs`.
  Rows W;  // and b, its last row
  int fan_in;
  bool rounds_operands;
};

struct RowStage {
  static constexpr int max_ops = 6;

  RowOp ops[max_ops];
  int count = 0;
  double* losses = nullptr;  // gets one sum for each block, if there is a loss
  // It shares no memory with the stream's previous kernel, and may run beside it.
  bool independent = false;
};

int max_row_stage_blocks();

// Samples from the batch's count up to `rows` load zeros, add no loss, and have a zero gradient.
// Returns the number of blocks.
int launch_row_stage(const RowStage& stage, const Batch* batch, Index rows, Precision precision,
                     cudaStream_t stream);

}  // namespace fastmlp::cuda
