// Which lane of a warp holds which element, for mma.m16n8k16 and ldmatrix. The kernels and the
// simulator both follow this header, and tests/cuda_sim checks it against CuTe.
// Elements of 16 bits come two to a register: element e is half e % 2 of register e / 2.
#pragma once

#include "core/portable.h"

namespace fastmlp::cuda {

inline constexpr int warp_size = 32;
inline constexpr unsigned all_lanes = 0xFFFFFFFFU;

// C (mma_m x mma_n) += A (mma_m x mma_k) B (mma_k x mma_n)
inline constexpr int mma_m = 16, mma_n = 8, mma_k = 16;

namespace lanes {

struct Cell {
  int row, col;
};

// Of one 8 x 8 matrix that ldmatrix loads: 2 elements per lane. Lanes 8 i to 8 i + 7 give the
// addresses of the rows of matrix i, which lands in register i.
FASTMLP_INLINE constexpr Cell of_matrix(int lane, int element, bool transposed = false) {
  const int major = lane / 4;
  const int minor = lane % 4 * 2 + element;
  return transposed ? Cell{minor, major} : Cell{major, minor};
}

// 8 elements per lane. The registers are the quarters: top left, bottom left, then the right two.
FASTMLP_INLINE constexpr Cell of_a(int lane, int element) {
  const Cell cell = of_matrix(lane, element % 2);
  return {cell.row + element / 2 % 2 * 8, cell.col + element / 4 * 8};
}

// 4 elements per lane; `row` is k. The registers are the top half and the bottom half.
FASTMLP_INLINE constexpr Cell of_b(int lane, int element) {
  const Cell cell = of_matrix(lane, element % 2, true);
  return {cell.row + element / 2 * 8, cell.col};
}

// 4 floats per lane, placed like the left half of A.
FASTMLP_INLINE constexpr Cell of_c(int lane, int element) { return of_a(lane, element); }

}  // namespace lanes
}  // namespace fastmlp::cuda
