// What the fused kernel runs: a plan, lowered to steps over a tile of samples in shared memory.
// Each sample of the tile has one record, and each buffer of the plan is a field of that record.
// docs/gpu-fused.md explains the scheme and its sizes.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "core/plan.h"
#include "cuda/batch.h"

namespace fastmlp::cuda::fused {

// A Schedule is the kernel's argument, which may have 4 KB.
inline constexpr int max_steps = 52, max_layers = 16, max_scalings = 3;

inline constexpr int quad = 4;  // floats in one 16-byte access
inline constexpr int quad_bytes = 16;
// A warp takes products in multiples of 16 x 16, and sums dW in blocks of 32 x 32.
inline constexpr int narrow = 16, block_side = 32;

// Shared memory starts with the loss of each warp, and then the Batch.
inline constexpr int batch_offset = 128;
// A record starts with the rows that its sample reads, in this tile and in the next.
inline constexpr int record_header_bytes = 2 * sizeof(Index);

// A width, rounded up to whole warp tiles.
FASTMLP_INLINE constexpr int padded(int width) {
  return width <= narrow ? narrow : (width + block_side - 1) & -block_side;
}

FASTMLP_INLINE constexpr int round_to_quad(int width) { return (width + quad - 1) & -quad; }

enum class Kind : std::uint8_t {
  // A group of warps takes its own samples through these.
  forward,   // source W + b, and relu if that is the activation
  backward,  // source W^T, times relu's slope at A if that is given
  load,      // checks only that the values are finite
  load_labels,
  check_domain,
  unit,
  store,
  activate,  // g(source) * mask, with the slope in `second`
  chain,
  softmax,  // with log_A in `second`
  softmax_backward,
  loss,  // with dA in `second`
  // The whole block works on these.
  gradient,  // dW from source and A, and db from Z, which is the source unrounded
  stage_weights,
};

enum class Barrier : std::uint8_t { none, group, block };

// Rows x columns of the part of a product that one warp takes at a time.
enum class Shape : std::uint8_t { small, square };  // 16 x 16 and 32 x 32

// A byte offset within a record, or `none`. Products read bfloat16 fields in a bfloat16 network.
// All other fields are float32. Padding is zero: up to `padded` in bfloat16, or else to a quad.
using Field = std::int16_t;

struct Step {
  Kind kind = Kind::load;
  Barrier then = Barrier::group;
  Shape shape = Shape::small;
  std::uint8_t lane_bits = 0;  // 2 ** lane_bits lanes share a sample, outside products
  math::Activation activation = math::Activation::identity;
  math::Loss loss = math::Loss::mse;
  math::Domain domain = math::Domain::real;
  std::int8_t layer = none, array = none, scaling = none;
  std::int8_t db_layer = none;  // of a backward product that adds its result to that layer's db

  std::int16_t width = 0;  // of the result
  // The terms in a product's sums, or the width of another step's `rounded`, with the padding.
  std::int16_t depth = 0;
  Field source = none, Z = none, A = none, slope = none, Y = none, weight = none;
  Field out = none, rounded = none, second = none;  // `rounded` is `out` in bfloat16

  std::int16_t weights_pitch = 0;
  std::int16_t jobs = 0;      // warp tiles in a group's product, or blocks in a gradient
  int weights = 0, bias = 0;  // in shared memory; `bias` is db in a backward product
  int column = 0;             // as in Op; of a gradient, the number of its first block
  double value = 0;           // of a unit, or the dropout rate
};

struct Layer {
  int offset = 0;                     // as in LayerLayout
  int weights = 0, bias = 0, db = 0;  // in shared memory
  int across_reciprocal = 0;          // 2 ** 16 / across, rounded up
  std::int16_t fan_in = 0, fan_out = 0, pitch = 0, weights_pitch = 0;
  std::uint8_t lane_bits = 0;
  std::uint8_t strips = 0;  // copies of db: one, or one for each 16 samples of the tile
  std::uint8_t across = 0;  // blocks in a row of dW
  bool resident = false;    // or else a step stages it before each use
};

struct Schedule {
  int tile_rows = 0;
  // The tile is cut into `groups` of `group_rows` samples, and each has `members` warps.
  int groups = 0, group_rows = 0, members = 0;
  int records = 0, pitch = 0;  // where the tile starts, and the size of a record
  int db_begin = 0, db_end = 0;
  int shared_bytes = 0;
  int step_count = 0, load_count = 0, layer_count = 0;
  int spilled_blocks = 0;  // blocks of dW that the registers cannot hold
  int parameter_count = 0;
  ColumnScaling scalings[max_scalings];
  Layer layers[max_layers];
  Step steps[max_steps];
};

// Global memory. All but the first two have a part for each block, and are null if unused.
struct Buffers {
  const Batch* batch;
  const float* parameters;
  float* gradients;
  float* spills;
  double* losses;
};

// One build of the kernel.
struct Kernel {
  void (*launch)(const Schedule&, const Buffers&, int blocks, cudaStream_t);
  int warps;
  int slots;  // blocks of dW that each warp keeps in registers
};

Kernel float32_kernel();
// With more registers for each warp, if `many_slots`.
Kernel bfloat16_kernel(bool many_slots);

}  // namespace fastmlp::cuda::fused
