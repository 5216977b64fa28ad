// The pass that is one launch of the fused kernel, and the choice of its tile.
#include <algorithm>
#include <bit>
#include <limits>

#include "cuda/check.h"
#include "cuda/fused_schedule.h"
#include "cuda/lane_layouts.h"
#include "cuda/memory.h"

namespace fastmlp::cuda {
namespace {

using namespace fused;

// Where a large batch would get a smaller tile than this, the layered pass serves it.
constexpr int least_efficient_rows = 32;
// A larger tile is not worth copying weights for.
constexpr int most_rows_with_staging = 64;

bool has(const Plan& plan, OpKind kind) {
  return std::ranges::count(plan.ops, kind, &Op::kind) > 0;
}

class FusedPass final : public Pass {
 public:
  FusedPass(const PassSource& source, const Kernel& kernel, const Schedule& schedule)
      : source_(source), kernel_(kernel), schedule_(schedule) {}

  // The kernel numbers samples with an int.
  [[nodiscard]] Index max_rows() const override { return Index{1} << 30; }

  void reserve(Index rows) override {
    const auto for_each_block = [&](bool needed, std::size_t bytes) {
      return needed ? DeviceMemory(blocks(rows) * bytes) : DeviceMemory();
    };
    gradients_ = {};
    spills_ = {};
    gradients_ = for_each_block(has(source_.plan, OpKind::weight_gradient),
                                source_.layout.size * sizeof(float));
    spills_ = for_each_block(
        schedule_.spilled_blocks > 0 && rows > Index{multiprocessors_} * schedule_.tile_rows,
        sizeof(float) * schedule_.spilled_blocks * block_side * block_side);
    losses_ = for_each_block(has(source_.plan, OpKind::loss), sizeof(double));
  }

  Partials enqueue(const Batch* batch, Index rows, cudaStream_t stream) override {
    const Buffers buffers{batch, static_cast<const float*>(source_.parameters),
                          gradients_.data<float>(), spills_.data<float>(), losses_.data<double>()};
    const int count = blocks(rows);
    kernel_.launch(schedule_, buffers, count, stream);
    return {buffers.gradients, buffers.gradients != nullptr ? count : 0, buffers.losses,
            buffers.losses != nullptr ? count : 0};
  }

 private:
  [[nodiscard]] int blocks(Index rows) const {
    return static_cast<int>(lesser(ceil_div(rows, schedule_.tile_rows), multiprocessors_));
  }

  const PassSource& source_;
  Kernel kernel_;
  Schedule schedule_;
  int multiprocessors_ = device_attribute(cudaDevAttrMultiProcessorCount);
  DeviceMemory gradients_, spills_, losses_;
};

// Whether the plan has a product to fuse, and a Schedule's small integers can describe it.
bool is_candidate(const PassSource& source) {
  const Plan& plan = source.plan;
  const auto& layers = source.layout.layers;
  const auto is_narrow = [](const LayerLayout& layer) {
    return greater(layer.fan_in, layer.fan_out) <= max_width;
  };
  return source.precision != Precision::float64 &&
         (has(plan, OpKind::dense) || has(plan, OpKind::dense_backward)) &&
         plan.ops.size() <= max_steps && source.scalings.size() <= max_scalings &&
         layers.size() <= max_layers && std::ranges::all_of(layers, is_narrow);
}

Kernel choose_kernel(const PassSource& source) {
  if (source.precision == Precision::float32) return float32_kernel();
  int blocks = 0;
  for (const Op& op : source.plan.ops) {
    if (op.kind != OpKind::weight_gradient) continue;
    blocks += gradient_blocks(source.layout.layer(op.layer));
  }
  const Kernel usual = bfloat16_kernel(false);
  return blocks <= usual.warps * usual.slots ? usual : bfloat16_kernel(true);
}

// The smallest tile with which one round of the multiprocessors takes the whole batch.
int wanted_tile_rows(Index rows, const Kernel& kernel) {
  const Index each = ceil_div(rows, device_attribute(cudaDevAttrMultiProcessorCount));
  const Index most = Index{kernel.warps} * warp_size;
  return static_cast<int>(std::bit_ceil<std::uint64_t>(std::clamp<Index>(each, narrow, most)));
}

}  // namespace

std::unique_ptr<Pass> make_fused_pass(const PassSource& source, Index rows) {
  if (!is_candidate(source)) return nullptr;
  const Kernel kernel = choose_kernel(source);
  const bool rounds = source.precision == Precision::bfloat16;
  const Lowered orders[] = {lower(source.plan, rounds, Order::at_end),
                            lower(source.plan, rounds, Order::ends_together),
                            lower(source.plan, rounds, Order::by_layer)};
  const int limit = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  const int wanted = wanted_tile_rows(rows, kernel);
  for (int tile = wanted; tile >= std::min(wanted, least_efficient_rows); tile /= 2) {
    for (const Lowered& lowered : orders) {
      const bool is_leanest = &lowered == &orders[std::size(orders) - 1];
      const Tiling tiling{tile, is_leanest && tile <= most_rows_with_staging};
      if (const auto schedule = make_schedule(source, lowered, kernel, tiling, limit)) {
        return std::make_unique<FusedPass>(source, kernel, *schedule);
      }
    }
  }
  return nullptr;
}

}  // namespace fastmlp::cuda
