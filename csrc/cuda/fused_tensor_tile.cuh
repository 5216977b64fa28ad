// One warp's part of a product of bfloat16 matrices in shared memory, on the tensor cores.
#pragma once

#include <cstdint>

#include "cuda/fused_place.cuh"

namespace fastmlp::cuda::fused {

// ldmatrix and stmatrix move a 16 x 16 square as four quarters. The address that this lane gives,
// for the quarters in the order down and then across, or else across and then down.
template <bool down_first = true>
__device__ __forceinline__ View lane_row(const View& square, unsigned lane) {
  const int down = down_first ? lane / 8 % 2 : lane / 16;
  const int across = down_first ? lane / 16 : lane / 8 % 2;
  return square.moved(down * 8 + lane % 8, across * quad_bytes);
}

template <int tile_rows, int tile_cols>
struct TensorTile {
  static constexpr int rows = tile_rows, cols = tile_cols;
  static constexpr int element_bytes = 2;
  static constexpr int M = rows / narrow, N = cols / narrow;  // in squares
  static constexpr int square_bytes = narrow * element_bytes;

  float sums[M][2 * N][4];

  __device__ __forceinline__ void forward(const View& A, const View& W, int bias, int depth,
                                          unsigned lane) {
    for_pairs(lane, [&](int, int col, float& low, float& high) {
      const auto b = ptx::load<float2>(on_chip(bias + col * 4));
      low = b.x;
      high = b.y;
    });
    multiply<false, true>(A, W, depth, lane);
  }

  __device__ __forceinline__ void backward(const View& dZ, const View& W, int depth,
                                           unsigned lane) {
    multiply<false, false>(dZ, W, depth, lane);
  }

  __device__ __forceinline__ void add_gradient(const View& A, const View& dZ, int samples,
                                               unsigned lane) {
    multiply<true, true>(A, dZ, samples, lane);
  }

  // Rounding keeps A's sign, which is all that relu's slope needs.
  __device__ __forceinline__ void times_relu_slope(const View& A, int /*width*/, unsigned lane) {
    const View from = lane_row(A, lane);
    for_squares([&](int i, int j) {
      std::uint32_t a[4];
      ptx::load_matrices(a, from.at(i * narrow, j * square_bytes));
#pragma unroll
      for (int q = 0; q < 4; ++q) {
        ptx::keep_where_positive(quarter(i, j, q)[0], quarter(i, j, q)[1], a[q]);
      }
    });
  }

  template <bool relu>
  __device__ __forceinline__ void store_rounded(const View& out, unsigned lane) {
    const View to = lane_row(out, lane);
    for_squares([&](int i, int j) {
      std::uint32_t packed[4];
#pragma unroll
      for (int q = 0; q < 4; ++q) {
        const float* pair = quarter(i, j, q);
        packed[q] = relu ? ptx::pack_bf16_relu(pair[0], pair[1]) : ptx::pack_bf16(pair[0], pair[1]);
      }
      ptx::store_matrices(to.at(i * narrow, j * square_bytes), packed);
    });
  }

  template <bool /*after_forward*/>
  __device__ __forceinline__ void store_exact(const View& out, int width, unsigned lane) {
    for_pairs(lane, [&](int row, int col, float low, float high) {
      if (col < width) ptx::store(out.at(row, col * 4), float2{low, high});
    });
  }

  __device__ __forceinline__ void store_gradient(const GradientWindow& to, unsigned lane) {
    for_pairs(lane, [&](int row, int col, float low, float high) {
      if (row < to.rows && col < to.cols) {
        ptx::store(to.data + (row * to.pitch + col), float2{low, high});
      }
    });
  }

  // Adds the sum down each column to its float in `totals`. Eight lanes hold parts of a column. At
  // each exchange a lane hands half of its columns to another, so few shuffles are needed.
  __device__ __forceinline__ void add_column_sums(int totals, unsigned lane) {
    static_assert(M <= 2 && N <= 2);
    float own[4 * N];  // element e of the n-th 8 columns is at 2 n + e
#pragma unroll
    for (int v = 0; v < 4 * N; ++v) {
      own[v] = sums[0][v / 2][v % 2] + sums[0][v / 2][v % 2 + 2];
      if constexpr (M == 2) own[v] += sums[1][v / 2][v % 2] + sums[1][v / 2][v % 2 + 2];
    }
    int first = 0;  // which of the columns own[0] now stands for
#pragma unroll
    for (int bit = 16, half = 2 * N; bit >= 4; bit /= 2, half /= 2) {
      const bool upper = (lane & bit) != 0;
      if (half == 0) own[0] += __shfl_xor_sync(all_lanes, own[0], bit);
#pragma unroll
      for (int v = 0; v < half; ++v) {
        const float kept = upper ? own[v + half] : own[v], given = upper ? own[v] : own[v + half];
        own[v] = kept + __shfl_xor_sync(all_lanes, given, bit);
      }
      first += upper ? half : 0;
    }
    if (N == 1 && (lane & 4) != 0) return;
    const int col = first / 2 * mma_n + lanes::of_c(lane, first % 2).col;
    char* const total = on_chip(totals + col * 4);
    ptx::store(total, ptx::load<float>(total) + own[0]);
  }

 private:
  __device__ __forceinline__ float* quarter(int i, int j, int q) {
    return &sums[i][2 * j + q / 2][q % 2 * 2];
  }

  template <class Visit>
  __device__ __forceinline__ void for_squares(Visit&& visit) {
#pragma unroll
    for (int square = 0; square < M * N; ++square) visit(square / N, square % N);
  }

  template <class Visit>
  __device__ __forceinline__ void for_pairs(unsigned lane, Visit&& visit) {
    for_squares([&](int i, int j) {
#pragma unroll
      for (int q = 0; q < 4; ++q) {
        const lanes::Cell cell = lanes::of_a(lane, 2 * q);
        visit(i * narrow + cell.row, j * narrow + cell.col, quarter(i, j, q)[0],
              quarter(i, j, q)[1]);
      }
    });
  }

  // Square `i` of an operand, at step `k`. The terms of a sum run down its rows, or along them.
  template <bool k_down>
  static __device__ __forceinline__ void load_square(std::uint32_t (&to)[4], const View& from,
                                                     int i, int k) {
    ptx::load_matrices<k_down>(
        to, k_down ? from.at(k, i * square_bytes) : from.at(i * narrow, k * element_bytes));
  }

  // Adds `terms` terms, and moves the views past them.
  template <int terms, bool a_down, bool b_down>
  __device__ __forceinline__ void add_terms(View& a_rows, View& b_rows) {
#pragma unroll
    for (int k = 0; k < terms; k += mma_k) {
      std::uint32_t a[M][4], b[N][4];
#pragma unroll
      for (int i = 0; i < M; ++i) load_square<a_down>(a[i], a_rows, i, k);
#pragma unroll
      for (int j = 0; j < N; ++j) load_square<b_down>(b[j], b_rows, j, k);
      for_squares([&](int i, int j) {
        ptx::mma_bf16(sums[i][2 * j], a[i], b[j][0], b[j][1]);
        ptx::mma_bf16(sums[i][2 * j + 1], a[i], b[j][2], b[j][3]);
      });
    }
    a_rows = a_down ? a_rows.moved(terms, 0) : a_rows.moved(0, terms * element_bytes);
    b_rows = b_down ? b_rows.moved(terms, 0) : b_rows.moved(0, terms * element_bytes);
  }

  // `depth` is 16 or a multiple of 32. The first terms stand outside the loop, so that the first
  // mma can read the bias, or zero, with no copy into the sums.
  template <bool a_down, bool b_down>
  __device__ __forceinline__ void multiply(const View& A, const View& B, int depth, unsigned lane) {
    View a_rows = lane_row<!a_down>(A, lane), b_rows = lane_row<b_down>(B, lane);
    if (depth % 64 == 0) {
      add_terms<64, a_down, b_down>(a_rows, b_rows);
    } else if (depth == 16) {
      return add_terms<16, a_down, b_down>(a_rows, b_rows);
    } else {
      add_terms<32, a_down, b_down>(a_rows, b_rows);
    }
#pragma unroll 1
    for (; depth > 64; depth -= 64) add_terms<64, a_down, b_down>(a_rows, b_rows);
  }
};

}  // namespace fastmlp::cuda::fused
