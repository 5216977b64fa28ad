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

// Whether a Schedule's small integers can describe it at all.
bool is_describable(const PassSource& source) {
  const Plan& plan = source.plan;
  return source.layout.layers.size() <= max_layers && source.scalings.size() <= max_scalings &&
         plan.ops.size() <= max_steps &&
         std::ranges::all_of(source.layout.layers, [](const LayerLayout& layer) {
           return greater(layer.fan_in, layer.fan_out) <= max_width;
         });
}

}  // namespace

std::unique_ptr<Pass> make_fused_pass(const PassSource& source, Index rows) {
  const Plan& plan = source.plan;
  const bool has_product = has(plan, OpKind::dense) || has(plan, OpKind::dense_backward);
  if (source.precision == Precision::float64 || !has_product || !is_describable(source))
    return nullptr;
  const bool rounds = source.precision == Precision::bfloat16;
  int blocks = 0;
  for (const Op& op : plan.ops) {
    if (op.kind == OpKind::weight_gradient)
      blocks += gradient_blocks(source.layout.layer(op.layer));
  }
  const Kernel kernel = rounds ? bfloat16_kernel(blocks > 16) : float32_kernel();
  const Lowered orders[] = {lower(plan, rounds, Order::at_end),
                            lower(plan, rounds, Order::by_layer)};
  const int limit = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  const Index share = ceil_div(rows, device_attribute(cudaDevAttrMultiProcessorCount));
  const int wanted = std::clamp<int>(std::bit_ceil<unsigned>(lesser(share, 1024)), narrow,
                                     kernel.warps * warp_size);
  for (int tile = wanted; tile >= std::min(wanted, 32); tile /= 2) {
    for (const bool may_stage : {false, true}) {
      if (may_stage && tile > 64) continue;
      for (const Lowered& lowered : orders) {
        if (const auto schedule =
                make_schedule(source, lowered, kernel, {tile, may_stage}, limit)) {
          return std::make_unique<FusedPass>(source, kernel, *schedule);
        }
      }
    }
  }
  return nullptr;
}

}  // namespace fastmlp::cuda
