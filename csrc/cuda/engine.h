#pragma once

#include <memory>
#include <vector>

#include "core/backend.h"
#include "cuda/gpu.h"

namespace fastmlp::cuda {

// `gpu` must be current.
std::unique_ptr<Engine> make_engine(Gpu& gpu, const std::vector<Index>& sizes, Precision precision);

}  // namespace fastmlp::cuda
