// One warp's part of a product of float32 matrices in shared memory.
#pragma once

#include "cuda/fused_place.cuh"
#include "math/activations.h"

namespace fastmlp::cuda::fused {

// The lanes form an 8 x 4 grid. A lane's row ignores bit 0 and its column ignores bit 1, so
// neighbours share their 16-byte loads, which shared memory then serves at twice the rate.
__device__ __forceinline__ int grid_row(unsigned lane) { return lane / 2 % 2 * 4 + lane / 8; }
__device__ __forceinline__ int grid_col(unsigned lane) { return lane / 4 % 2 * 2 + lane % 2; }

template <int tile_rows, int tile_cols>
struct FmaTile {
  static constexpr int rows = tile_rows, cols = tile_cols;
  static constexpr int element_bytes = 4;
  static constexpr int M = rows / 8, N = cols / narrow;
  static constexpr int narrow_bytes = narrow * element_bytes;

  // Each product places these so that its loads are free of bank conflicts. [i][j][e] is at
  //   forward:   row 8 i + grid_row,  column 16 j + 4 grid_col + e
  //   backward:  row 8 i + grid_row,  column 16 j + 4 e + grid_col
  //   gradient:  row 4 grid_row + i,  column 16 j + 4 grid_col + e
  float sums[M][N][quad];

  __device__ __forceinline__ void forward(const View& A, const View& W, int bias, int depth,
                                          unsigned lane) {
    const View a_rows = A.moved(grid_row(lane), 0),
               w_rows = W.moved(0, grid_col(lane) * quad_bytes);
#pragma unroll 1
    for (int k = 0; k < depth; k += quad) {
      Quad a[M];
      load_rows(a, a_rows, k);
#pragma unroll
      for (int t = 0; t < quad; ++t) {
        add_outer([&](int i) { return a[i].at[t]; }, w_rows.at(k + t, 0));
      }
    }
    for_quads([&](int i, int j) {
      const auto b =
          ptx::load<Quad>(on_chip(bias + j * narrow_bytes + grid_col(lane) * quad_bytes));
#pragma unroll
      for (int e = 0; e < quad; ++e) sums[i][j][e] += b.at[e];
    });
  }

  __device__ __forceinline__ void backward(const View& dZ, const View& W, int depth,
                                           unsigned lane) {
    const View a_rows = dZ.moved(grid_row(lane), 0), w_rows = W.moved(grid_col(lane), 0);
#pragma unroll 1
    for (int k = 0; k < depth; k += quad) {
      Quad a[M];
      load_rows(a, a_rows, k);
#pragma unroll
      for (int c = 0; c < N * quad; ++c) {
        const auto w = ptx::load<Quad>(w_rows.at(c * quad, k * element_bytes));
#pragma unroll
        for (int term = 0; term < quad * M; ++term) {
          float& sum = sums[term % M][c / quad][c % quad];
          sum = fmaf(a[term % M].at[term / M], w.at[term / M], sum);
        }
      }
    }
  }

  __device__ __forceinline__ void add_gradient(const View& A, const View& dZ, int samples,
                                               unsigned lane) {
    static_assert(M == quad);
    const View a_rows = A.moved(0, grid_row(lane) * quad_bytes);
    const View b_rows = dZ.moved(0, grid_col(lane) * quad_bytes);
    constexpr int unrolled = 8;  // divides every tile
#pragma unroll 1
    for (int first = 0; first < samples; first += unrolled) {
#pragma unroll
      for (int k = 0; k < unrolled; ++k) {
        const auto a = ptx::load<Quad>(a_rows.at(first + k, 0));
        add_outer([&](int i) { return a.at[i]; }, b_rows.at(first + k, 0));
      }
    }
  }

  __device__ __forceinline__ void times_relu_slope(const View& A, int width, unsigned lane) {
    for_backward_elements(A, width, lane, [](float& sum, const char* at) {
      sum *= math::Relu<float>::slope(0, ptx::load<float>(at));
    });
  }

  template <bool after_forward>
  __device__ __forceinline__ void store_exact(const View& out, int width, unsigned lane) {
    if constexpr (after_forward) {
      const View to = out.moved(grid_row(lane), grid_col(lane) * quad_bytes);
      for_quads([&](int i, int j) {
        if (j * narrow + grid_col(lane) * quad < width) {
          ptx::store(to.at(8 * i, j * narrow_bytes), get(i, j));
        }
      });
    } else {
      for_backward_elements(out, width, lane, [](float sum, char* at) { ptx::store(at, sum); });
    }
  }

  __device__ __forceinline__ void store_gradient(const GradientWindow& to, unsigned lane) {
    for_quads([&](int i, int j) {
      const int row = grid_row(lane) * quad + i, col = j * narrow + grid_col(lane) * quad;
      if (row < to.rows && col < to.cols) ptx::store(to.data + (row * to.pitch + col), get(i, j));
    });
  }

 private:
  __device__ __forceinline__ Quad get(int i, int j) const {
    Quad values;
#pragma unroll
    for (int e = 0; e < quad; ++e) values.at[e] = in_own_register(sums[i][j][e]);
    return values;
  }

  template <class Visit>
  __device__ __forceinline__ void for_quads(Visit&& visit) {
#pragma unroll
    for (int q = 0; q < M * N; ++q) visit(q % M, q / M);
  }

  template <class Visit>
  __device__ __forceinline__ void for_backward_elements(const View& field, int width, unsigned lane,
                                                        Visit&& visit) {
    const View at = field.moved(grid_row(lane), grid_col(lane) * element_bytes);
    for_quads([&](int i, int j) {
#pragma unroll
      for (int e = 0; e < quad; ++e) {
        const int col = j * narrow + e * quad;
        if (col < width) visit(sums[i][j][e], at.at(8 * i, col * element_bytes));
      }
    });
  }

  static __device__ __forceinline__ void load_rows(Quad (&to)[M], const View& from, int k) {
#pragma unroll
    for (int i = 0; i < M; ++i) to[i] = ptx::load<Quad>(from.at(8 * i, k * element_bytes));
  }

  // Adds the outer product of `column(i)` and this lane's quads of one row.
  template <class Column>
  __device__ __forceinline__ void add_outer(Column&& column, const char* row) {
    Quad b[N];
#pragma unroll
    for (int j = 0; j < N; ++j) b[j] = ptx::load<Quad>(row + j * narrow_bytes);
    for_quads([&](int i, int j) {
#pragma unroll
      for (int e = 0; e < quad; ++e) sums[i][j][e] = fmaf(column(i), b[j].at[e], sums[i][j][e]);
    });
  }
};

}  // namespace fastmlp::cuda::fused
