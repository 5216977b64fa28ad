// The fused kernel. Each block stays on its multiprocessor and takes one tile of samples after
// another through a Schedule's steps, so no activation ever reaches global memory.
#pragma once

#include "cuda/fused_products.cuh"
#include "cuda/fused_transfer.cuh"
#include "cuda/launch.cuh"

namespace fastmlp::cuda::fused {

__device__ __forceinline__ void meet(Barrier barrier, const Schedule& p, const Place& place) {
  if (barrier == Barrier::block) {
    ptx::commit_copies();
    ptx::await_copies();
    __syncthreads();
  } else if (barrier == Barrier::group) {
    p.members == 1 ? __syncwarp() : ptx::sync_warps((place.warp & (p.groups - 1)) + 1, p.members);
  }
}

__device__ __forceinline__ void run_row_step(const Schedule& p, const Step& s, const Place& place) {
  const Share share(p, s, place);
  share.clear_padding();
  switch (s.kind) {
    case Kind::load:
      return load_rows(p, share, place);
    case Kind::load_labels:
      return load_label_rows(share, place);
    case Kind::check_domain:
      return check_rows(share, place);
    case Kind::store:
      return store_rows(p, share, place);
    case Kind::activate:
      return activate_rows(share, place);
    case Kind::chain:
      return chain_rows(share);
    case Kind::softmax:
      return softmax_rows(share);
    case Kind::softmax_backward:
      return softmax_backward_rows(share);
    case Kind::loss:
      return loss_rows(share, place);
    default:
      share.for_rows(
          [&](int row) { share.write_one_hot(row, s.column, static_cast<float>(s.value)); });
  }
}

template <template <int, int> class Tile, bool is_forward>
__device__ __forceinline__ void run_product(const Schedule& p, const Step& s, const Place& place) {
  if (s.shape == Shape::square) return product<Tile<32, 32>, is_forward>(p, s, place);
  product<Tile<16, 16>, is_forward>(p, s, place);
}

// Does all that needs no weights, which can overlap the previous step's update.
__device__ __forceinline__ Place take_place(const Schedule& p, const Batch* batch) {
  static_assert(sizeof(Batch) % quad_bytes == 0);
  if (const int at = threadIdx.x * quad_bytes; at < static_cast<int>(sizeof(Batch))) {
    ptx::store(shared_memory<char>() + batch_offset + at,
               ptx::load<uint4>(reinterpret_cast<const char*>(batch) + at));
  }
  __syncthreads();
  Place place{};
  // A shuffle shows the compiler that all lanes agree, and keeps it from working a value out again.
  place.base =
      __shfl_sync(all_lanes, static_cast<int>(ptx::shared_address(shared_memory<char>())), 0);
  place.warp = __shfl_sync(all_lanes, static_cast<int>(threadIdx.x) / warp_size, 0);
  place.lane = static_cast<int>(threadIdx.x) % warp_size;
  // The first members of the groups are neighbours, and so on different schedulers.
  const int group = place.warp % p.groups;
  place.member = place.warp / p.groups;
  place.records = View{place.base + p.records, p.pitch}.moved(group * p.group_rows, 0);
  place.first = static_cast<int>(blockIdx.x) * p.tile_rows + group * p.group_rows;
  place.count = static_cast<int>(place.batch().count);
  if (place.lane == 0) place.loss_of(place.warp) = 0;
  for (int at = p.db_begin + threadIdx.x * quad_bytes; at < p.db_end;
       at += blockDim.x * quad_bytes) {
    ptx::store(on_chip(place.base + at), Quad{});
  }
  look_ahead(p, place, place.first, 0);
  return place;
}

template <template <int, int> class Tile, int warps, int slots>
__global__ void __launch_bounds__(warps* warp_size, 1)
    run_tiles(const __grid_constant__ Schedule p, const __grid_constant__ Buffers buffers) {
  using Block = Tile<block_side, block_side>;
  Place place = take_place(p, buffers.batch);
  ptx::await_previous_kernel();
  ptx::admit_next_kernel();
  for (int l = 0; l < p.layer_count; ++l) {
    stage_bias(p.layers[l], buffers.parameters, place.base);
    if (p.layers[l].resident) {
      stage_weights<is_rounded<Block>>(p.layers[l], buffers.parameters, place.base);
    }
  }
  meet(Barrier::block, p, place);

  GradientSums<Block, warps, slots> gradients;
  // A block with no samples still takes one tile, so that its partial sums are zero.
  for (bool is_first = true, is_last = false; !is_last; is_first = false) {
    const int next = place.first + static_cast<int>(gridDim.x) * p.tile_rows;
    is_last = (next & -p.tile_rows) >= place.count;
    look_ahead(p, place, next, place.parity ^ 1);
#pragma unroll 1
    for (int k = 0; k < p.step_count; ++k) {
      const Step& s = p.steps[k];
      // Or all that any step derives from the lane would be kept in registers throughout.
      ptx::conceal(place.lane);
      if (s.kind == Kind::forward) {
        run_product<Tile, true>(p, s, place);
      } else if (s.kind == Kind::backward) {
        run_product<Tile, false>(p, s, place);
      } else if (s.kind == Kind::gradient) {
        gradients.add(p, s, buffers, place, is_first, is_last);
      } else if (s.kind == Kind::stage_weights) {
        stage_weights<is_rounded<Block>>(p.layers[s.layer], buffers.parameters, place.base);
      } else {
        run_row_step(p, s, place);
      }
      meet(s.then, p, place);
    }
    place.first = next;
    place.parity ^= 1;
  }

  if (buffers.losses == nullptr) return;
  __syncthreads();
  if (threadIdx.x != 0) return;
  double loss = 0;
  for (int warp = 0; warp < warps; ++warp) loss += place.loss_of(warp);
  report_loss(place.batch(), buffers.losses + blockIdx.x, loss);
}

template <template <int, int> class Tile, int warps, int slots>
Kernel kernel() {
  const auto launch = [](const Schedule& p, const Buffers& buffers, int blocks,
                         cudaStream_t stream) {
    launch_early(run_tiles<Tile, warps, slots>, blocks, warps * warp_size, p.shared_bytes, stream,
                 p, buffers);
  };
  return {launch, warps, slots};
}

}  // namespace fastmlp::cuda::fused
