// Turns a plan's operations into the fused kernel's steps, and gives each buffer a field.
#pragma once

#include <vector>

#include "cuda/fused_steps.h"

namespace fastmlp::cuda::fused {

// When a tile's weight gradients are taken.
enum class Order : std::uint8_t {
  // As the plan says. They run side by side, but every A and dZ must last until then.
  at_end,
  // As `by_layer`, but the output layer's waits for the first layer's. Both tend to be too small to
  // keep the warps busy alone.
  ends_together,
  // Each ahead of its layer's backward product, which can then write dZ over A.
  by_layer,
};

// The steps have their kind, fields and what the plan said. What depends on the tile is unset.
struct Lowered {
  std::vector<Step> steps;
  int record_bytes = 0;
};

// With `rounds`, products read bfloat16 fields. No buffer may be wider than `max_width`.
Lowered lower(const Plan& plan, bool rounds, Order order);

inline constexpr Index max_width = 4096;

}  // namespace fastmlp::cuda::fused
