// A way to take a batch through a plan: layer by layer, or in one fused kernel. A pass stops short
// of the sums over its blocks. The kernels of update.h finish those, and update.
#pragma once

#include <cuda_runtime.h>

#include <memory>
#include <vector>

#include "core/backend.h"
#include "cuda/batch.h"
#include "cuda/layout.h"

namespace fastmlp::cuda {

// Sums over parts of a batch, in device memory. The counts are 0 for what a plan does not compute.
struct Partials {
  const void* gradients = nullptr;  // one after another, each of Layout::size elements
  int gradient_count = 0;
  const double* losses = nullptr;
  int loss_count = 0;
};

// What a pass is made from. All of it outlives the pass.
struct PassSource {
  Plan plan;
  Layout layout;
  Precision precision;
  const void* parameters;               // float64 for Precision::float64, and otherwise float32
  std::vector<ColumnScaling> scalings;  // one for each of the plan's

  [[nodiscard]] ColumnScaling scaling(const Op& op) const {
    return op.scaling == none ? ColumnScaling{} : scalings[op.scaling];
  }
};

class Pass {
 public:
  virtual ~Pass() = default;

  // The most samples that one `enqueue` can take. Its scratch memory is bounded by this.
  [[nodiscard]] virtual Index max_rows() const = 0;

  // Allocates for up to `rows` samples. Called while the pass is idle, with ever more rows.
  // If it throws, it is called again before any `enqueue`, perhaps with fewer.
  virtual void reserve(Index rows) = 0;

  // Only launches kernels, so that a graph can capture it. `batch` is in device memory, and its
  // count is from 1 to `rows`: one graph serves an epoch's short last batch too.
  virtual Partials enqueue(const Batch* batch, Index rows, cudaStream_t stream) = 0;
};

std::unique_ptr<Pass> make_layered_pass(const PassSource& source);

// Null for a plan that does not fit on this device's chip. `rows` is the size of the batches, so
// that it can also decline where the layered pass is faster.
std::unique_ptr<Pass> make_fused_pass(const PassSource& source, Index rows);

}  // namespace fastmlp::cuda
