// Fits lowered steps to a tile, a build of the kernel and a device's shared memory.
#pragma once

#include <optional>

#include "cuda/fused_lowering.h"
#include "cuda/pass.h"

namespace fastmlp::cuda::fused {

struct Tiling {
  int rows;  // a power of two, from 16 to 32 for each warp
  // Whether layers may take turns in one staging area, if they cannot all stay in shared memory.
  bool may_stage;
};

// How many 32 x 32 blocks cover its dW.
int gradient_blocks(const LayerLayout& layer);

// Nothing if it does not fit.
std::optional<Schedule> make_schedule(const PassSource& source, const Lowered& lowered,
                                      const Kernel& kernel, Tiling tiling, int shared_limit);

}  // namespace fastmlp::cuda::fused
