// Compares cuda/lane_layouts.h with CuTe's layouts, so that the kernels and the simulator cannot
// share a misreading. Prints how many elements were compared, and how many of them differ.
#include <cstdio>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/copy_traits_sm90.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

#include "cuda/lane_layouts.h"

namespace {

using namespace fastmlp::cuda;
int compared = 0;
int different = 0;

void compare(int ours, int theirs) {
  ++compared;
  different += ours != theirs ? 1 : 0;
}

// CuTe maps (lane, element) to an index in which the first of (m, k), (n, k) or (m, n) is fastest.
void compare_mma(int lane) {
  using Traits = cute::MMA_Traits<cute::SM80_16x8x16_F32BF16BF16F32_TN>;
  for (int e = 0; e < 8; ++e) {
    const lanes::Cell a = lanes::of_a(lane, e);
    compare(a.row + mma_m * a.col, Traits::ALayout{}(lane, e));
  }
  for (int e = 0; e < 4; ++e) {
    const lanes::Cell b = lanes::of_b(lane, e);
    const lanes::Cell c = lanes::of_c(lane, e);
    compare(b.col + mma_n * b.row, Traits::BLayout{}(lane, e));
    compare(c.row + mma_m * c.col, Traits::CLayout{}(lane, e));
  }
}

// CuTe maps (lane, bit) to a common index, for the rows that lanes name and for their registers.
template <class Rows, class Registers>
void compare_matrices(int lane, bool transposed) {
  constexpr int bits = 16;
  for (int e = 0; e < 8; ++e) {
    const lanes::Cell cell = lanes::of_matrix(lane, e % 2, transposed);
    const int naming_lane = e / 2 * 8 + cell.row;
    compare(Rows{}(naming_lane, cell.col * bits), Registers{}(lane, e * bits));
  }
}

}  // namespace

int main() {
  using Load = cute::Copy_Traits<cute::SM75_U32x4_LDSM_N>;
  using Transposed = cute::Copy_Traits<cute::SM75_U16x8_LDSM_T>;
  using Store = cute::Copy_Traits<cute::SM90_U32x4_STSM_N>;
  for (int lane = 0; lane < warp_size; ++lane) {
    compare_mma(lane);
    compare_matrices<Load::SrcLayout, Load::DstLayout>(lane, false);
    compare_matrices<Transposed::SrcLayout, Transposed::DstLayout>(lane, true);
    compare_matrices<Store::DstLayout, Store::SrcLayout>(lane, false);
  }
  std::printf("%d compared, %d different\n", compared, different);
}
