// A plan on one GPU: the passes that can run it, and their graphs.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "cuda/feed.h"
#include "cuda/graphs.h"
#include "cuda/pass.h"
#include "cuda/update.h"

namespace fastmlp::cuda {

class CudaProgram final : public Program {
 public:
  struct Prepared {
    Pass& pass;
    Index rows;  // how many of those asked for it can take at once
  };

  CudaProgram(const Plan& plan, const Parameters& parameters, Precision precision);

  // The fastest pass for batches of `rows`, with its memory allocated. No kernel may be running.
  Prepared prepare(Index rows);

  [[nodiscard]] std::span<const ArrayUse> uses() const { return uses_; }

  [[nodiscard]] bool has_gradient() const {
    return !source_.plan.ops.empty() && source_.plan.ops.back().kind == OpKind::weight_gradient;
  }

  Graphs graphs;

 private:
  struct Reserved {
    std::unique_ptr<Pass> pass;
    Index rows = 0;
  };

  PassSource source_;
  std::vector<ArrayUse> uses_;
  std::vector<DeviceMemory> scalings_;
  bool may_fuse_;
  Reserved layered_;
  std::map<Index, Reserved> fused_;  // by a power of two of rows; null where it declined
};

}  // namespace fastmlp::cuda
