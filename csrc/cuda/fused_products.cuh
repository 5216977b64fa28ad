// The fused kernel's three products, over either kind of warp tile.
#pragma once

#include "cuda/fused_fma_tile.cuh"
#include "cuda/fused_tensor_tile.cuh"

namespace fastmlp::cuda::fused {

template <class Tile>
inline constexpr bool is_rounded = Tile::element_bytes == 2;

template <class Tile>
__device__ __forceinline__ float apart(float x) {
  return is_rounded<Tile> ? x : in_own_register(x);
}

// A tile's sums, in an order that means nothing.
template <class Tile>
inline constexpr int sum_count = sizeof(Tile) / sizeof(float);
template <class Tile>
__device__ __forceinline__ float& sum_at(Tile& tile, int index) {
  constexpr int per_row = sizeof(tile.sums[0]) / sizeof(float);
  return tile.sums[index / per_row][index % per_row / quad][index % quad];
}

template <class Tile, bool is_forward>
__device__ __forceinline__ void product(const Schedule& p, const Step& s, const Place& place) {
  constexpr int bytes = Tile::element_bytes;
  const int row_bits = Tile::rows < p.group_rows ? 1 : 0;
  const View W{s.weights, s.weights_pitch};
  for (int job = place.member; job < s.jobs; job += p.members) {
    const View records = place.records.moved((job & row_bits) * Tile::rows, 0);
    const int col = (job >> row_bits) * Tile::cols;
    const int width = ((s.width + quad - 1) & -quad) - col;
    const bool relu = is_forward && s.activation == math::Activation::relu;
    Tile tile{};
    if constexpr (is_forward) {
      tile.forward(records.moved(0, s.source), W.moved(0, col * bytes), s.bias + col * 4, s.depth);
    } else {
      tile.backward(records.moved(0, s.source), W.moved(col, 0), s.depth);
      if (s.A != none) tile.times_relu_slope(records.moved(0, s.A + col * bytes), width);
    }
    if constexpr (is_rounded<Tile>) {
      const View out = records.moved(0, s.rounded + col * bytes);
      if (s.rounded != none) {
        relu ? tile.template store_rounded<true>(out) : tile.template store_rounded<false>(out);
      }
    }
    if (s.out == none) continue;
    if (relu) {
#pragma unroll
      for (int i = 0; i < sum_count<Tile>; ++i) {
        sum_at(tile, i) = math::Relu<float>::value(sum_at(tile, i));
      }
    }
    tile.template store_exact<is_forward>(records.moved(0, s.out + col * 4), width);
  }
}

// dW and db, summed over all the tiles of one block of threads. The blocks of dW, over all layers,
// are dealt to the warps in turn. Each warp keeps its first `slots` in registers, and the rest go
// through global memory. Every sum has one owner, so its order is fixed.
template <class Tile, int warps, int slots>
class GradientSums {
 public:
  // The last tile writes the block's partial gradient.
  __device__ __forceinline__ void add(const Schedule& p, const Step& s, const Buffers& buffers,
                                      int warp, bool is_first, bool is_last) {
    const Layer& layer = p.layers[s.layer];
    const View A{p.records + s.A, p.pitch}, dZ{p.records + s.source, p.pitch};
    const auto partial = [&] {
      return buffers.gradients + (Index{blockIdx.x} * p.parameter_count + layer.offset);
    };
    const auto add_block = [&](Tile& tile, int block) {
      const unsigned across = (layer.fan_out + block_side - 1) / block_side;
      const int row = (block - s.column) / across * block_side;
      const int col = (block - s.column) % across * block_side;
      tile.add_gradient(A.moved(0, row * Tile::element_bytes),
                        dZ.moved(0, col * Tile::element_bytes), p.tile_rows);
      if (!is_last) return;
      tile.store_gradient({partial() + (row * layer.pitch + col), layer.pitch, layer.fan_in - row,
                           layer.pitch - col});
    };

    const int end = s.column + s.jobs;
#pragma unroll
    for (int slot = 0; slot < slots; ++slot) {
      const int block = slot * warps + warp;
      if (block >= s.column && block < end) add_block(held_[slot], block);
    }
    const int first_spilled = max(s.column, slots * warps);
    for (int block = first_spilled + ((warp - first_spilled) & (warps - 1)); block < end;
         block += warps) {
      const Index spill = Index{blockIdx.x} * p.spilled_blocks + (block - slots * warps);
      float* const own = buffers.spills + spill * (block_side * block_side) + lane_id() * quad;
      Tile tile{};
      if (!is_first) unspill(tile, own);
      add_block(tile, block);
      if (!is_last) spill_to(own, tile);
    }

    // The last warps have the fewest blocks, so they take db.
    for (int col = (warps - 1 - warp) * narrow; col < layer.fan_out; col += warps * narrow) {
      auto [column, sum] = Tile::sum_columns(dZ.moved(0, col * Tile::element_bytes), p.tile_rows);
      if (column == none || col + column >= layer.fan_out) continue;
      char* const total = on_chip(layer.bias + (padded(layer.fan_out) + col + column) * 4);
      if (!is_first) sum += ptx::load<float>(total);
      ptx::store(total, sum);
      if (is_last) ptx::store(partial() + (layer.fan_in * layer.pitch + col + column), sum);
    }
  }

 private:
  static __device__ __forceinline__ void unspill(Tile& tile, const float* own) {
#pragma unroll
    for (int i = 0; i < sum_count<Tile>; i += quad) {
      const auto values = ptx::load<Quad>(own + i * warp_size);
#pragma unroll
      for (int e = 0; e < quad; ++e) sum_at(tile, i + e) = apart<Tile>(values.at[e]);
    }
  }

  static __device__ __forceinline__ void spill_to(float* own, Tile& tile) {
#pragma unroll
    for (int i = 0; i < sum_count<Tile>; i += quad) {
      Quad values;
#pragma unroll
      for (int e = 0; e < quad; ++e) values.at[e] = apart<Tile>(sum_at(tile, i + e));
      ptx::store(own + i * warp_size, values);
    }
  }

  Tile held_[slots > 0 ? slots : 1] = {};
};

}  // namespace fastmlp::cuda::fused
