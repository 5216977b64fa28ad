// The fused kernel's three products, over either kind of warp tile.
#pragma once

#include "cuda/fused_fma_tile.cuh"
#include "cuda/fused_tensor_tile.cuh"

namespace fastmlp::cuda::fused {

template <class Tile>
inline constexpr bool is_rounded = Tile::element_bytes == 2;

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
  const int row_bits = Tile::rows == narrow && p.group_rows > narrow ? 1 : 0;
  const int lane = place.lane;
  const View W{place.base + s.weights, s.weights_pitch};
  for (int job = place.member; job < s.jobs; job += p.members) {
    const View records = place.records.moved((job & row_bits) * Tile::rows, 0);
    const int col = (job >> row_bits) * Tile::cols;
    const auto field = [&](Field start, int element_bytes) {
      return records.moved(0, start + col * element_bytes);
    };
    const bool relu = is_forward && s.activation == math::Activation::relu;
    const int width = round_to_quad(s.width) - col;
    Tile tile{};
    if constexpr (is_forward) {
      tile.forward(records.moved(0, s.source), W.moved(0, col * bytes),
                   place.base + s.bias + col * 4, s.depth, lane);
    } else {
      tile.backward(records.moved(0, s.source), W.moved(col, 0), s.depth, lane);
      if (s.A != none) tile.times_relu_slope(field(s.A, bytes), width, lane);
    }

    if constexpr (is_rounded<Tile>) {
      if (s.rounded != none) {
        relu ? tile.template store_rounded<true>(field(s.rounded, bytes), lane)
             : tile.template store_rounded<false>(field(s.rounded, bytes), lane);
      }
      if (!is_forward && s.db_layer != none) {
        const int strip = (place.first & (p.tile_rows - 1)) / narrow + (job & row_bits);
        tile.add_column_sums(place.base + s.bias + (strip * padded(s.width) + col) * 4, lane);
      }
    }
    if (s.out == none) continue;
    if (relu) {
#pragma unroll
      for (int i = 0; i < sum_count<Tile>; ++i) {
        sum_at(tile, i) = math::Relu<float>::value(sum_at(tile, i));
      }
    }
    tile.template store_exact<is_forward>(field(s.out, 4), width, lane);
  }
}

// The sum down column `lane % 16` of some floats. The halves of the warp read rows that are 4
// apart, and so in different banks.
__device__ __forceinline__ float column_sum(const View& matrix, int rows, unsigned lane) {
  const View from = matrix.moved(lane / narrow * 4, lane % narrow * 4);
  float sums[4] = {};
#pragma unroll 2
  for (int first = 0; first < rows; first += 8) {
#pragma unroll
    for (int k = 0; k < 4; ++k) sums[k] += ptx::load<float>(from.at(first + k, 0));
  }
  const float sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  return sum + __shfl_xor_sync(all_lanes, sum, narrow);
}

// Adds a tile to db, unless a backward product has done so. The last tile also writes it out. The
// last warps have the fewest blocks of dW, so they come first here.
template <int warps>
__device__ __forceinline__ void add_bias_gradient(const Schedule& p, const Step& s,
                                                  const Place& place, float* db, bool is_last) {
  if (s.Z == none && !is_last) return;
  const Layer& layer = p.layers[s.layer];
  const View strips{place.base + layer.db, padded(layer.fan_out) * 4};
  for (int first = (warps - 1 - place.warp) * narrow; first < layer.fan_out;
       first += warps * narrow) {
    const View dZ{place.base + p.records + s.Z + first * 4, p.pitch};
    float sum = s.Z != none ? column_sum(dZ, p.tile_rows, place.lane) : 0;
    const int col = first + place.lane;
    if (place.lane >= narrow || col >= layer.fan_out) continue;
#pragma unroll 1
    for (int strip = 0; strip < layer.strips; ++strip) {
      sum += ptx::load<float>(strips.at(strip, col * 4));
    }
    is_last ? ptx::store(db + col, sum) : ptx::store(strips.at(0, col * 4), sum);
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
                                      const Place& place, bool is_first, bool is_last) {
    const int warp = place.warp, lane = place.lane;
    const Layer& layer = p.layers[s.layer];
    const View records{place.base + p.records, p.pitch};
    const View A = records.moved(0, s.A), dZ = records.moved(0, s.source);
    const auto partial = [&] {
      return buffers.gradients + (Index{blockIdx.x} * p.parameter_count + layer.offset);
    };
    const auto add_block = [&](Tile& tile, int block) {
      const int down = ((block - s.column) * layer.across_reciprocal) >> 16;
      const int row = down * block_side;
      const int col = (block - s.column - down * layer.across) * block_side;
      tile.add_gradient(A.moved(0, row * Tile::element_bytes),
                        dZ.moved(0, col * Tile::element_bytes), p.tile_rows, lane);
      if (!is_last) return;
      tile.store_gradient({partial() + (row * layer.pitch + col), layer.pitch, layer.fan_in - row,
                           layer.pitch - col},
                          lane);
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
      float* const own = buffers.spills + spill * (block_side * block_side) + lane * quad;
      Tile tile{};
      if (!is_first) unspill(tile, own);
      add_block(tile, block);
      if (!is_last) spill_to(own, tile);
    }

    add_bias_gradient<warps>(p, s, place, partial() + layer.fan_in * layer.pitch, is_last);
  }

 private:
  static __device__ __forceinline__ float copied(float sum) {
    return is_rounded<Tile> ? sum : in_own_register(sum);
  }

  static __device__ __forceinline__ void unspill(Tile& tile, const float* own) {
#pragma unroll
    for (int i = 0; i < sum_count<Tile>; i += quad) {
      const auto values = ptx::load<Quad>(own + i * warp_size);
#pragma unroll
      for (int e = 0; e < quad; ++e) sum_at(tile, i + e) = copied(values.at[e]);
    }
  }

  static __device__ __forceinline__ void spill_to(float* own, Tile& tile) {
#pragma unroll
    for (int i = 0; i < sum_count<Tile>; i += quad) {
      Quad values;
#pragma unroll
      for (int e = 0; e < quad; ++e) values.at[e] = copied(sum_at(tile, i + e));
      ptx::store(own + i * warp_size, values);
    }
  }

  Tile held_[slots] = {};
};

}  // namespace fastmlp::cuda::fused
