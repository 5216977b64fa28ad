// The bfloat16 product on tensor cores: cp.async, swizzled panels, ldmatrix and mma.sync.
// Both operands are bfloat16 and chunked.
#pragma once

#include "cuda/gemm_epilogue.cuh"

namespace fastmlp::cuda::gemm {

struct TensorShape {
  int rows, cols, depth;  // of a block's tile, and of one stage
  int warp_rows, warp_cols;
  int stages, resident_blocks;
};

template <TensorShape shape>
struct TensorTile {
  using Sum = float;
  using Element = math::BFloat16;
  static constexpr Family family = Family::tensor;
  static constexpr int rows = shape.rows, cols = shape.cols, depth = shape.depth;
  static constexpr int slices = 1, stages = shape.stages;
  static constexpr int resident_blocks = shape.resident_blocks;
  static constexpr int sum_padding = 8;  // four lanes hold 8 sums of a row
  static constexpr int warps_across = cols / shape.warp_cols;
  static constexpr int threads = rows / shape.warp_rows * warps_across * warp_size;
  static constexpr int a_bytes = rows * depth * sizeof(Element);
  static constexpr int stage_bytes = a_bytes + cols * depth * sizeof(Element);
  static constexpr int steps = depth / mma_k;  // in a stage
  static constexpr int square = 16;            // the side of what one ldmatrix loads
  static_assert(steps % 2 == 0);

  // A warp's squares of A or B, for two steps: one loads while the other multiplies.
  template <int outer, int warp_outer, bool k_major, bool is_a>
  struct Fragments {
    using From = Panel<Element, outer, depth, k_major>;
    static constexpr int squares = warp_outer / square;
    // The swizzle is an XOR, so a move along a line is one too. Moves across lines are constants.
    unsigned offset;
    std::uint32_t at[2][squares][4];

    __device__ __forceinline__ Fragments(int warp, int lane) {
      // A's registers go along the outer dimension first, and B's along k.
      const int outer_half = is_a ? lane / 8 % 2 : lane / 16;
      const int k_half = is_a ? lane / 16 : lane / 8 % 2;
      const int first = warp * warp_outer + outer_half * 8;
      offset = k_major ? From::offset(first + lane % 8, k_half)
                       : From::offset(k_half * 8 + lane % 8, first / 8);
    }

    __device__ __forceinline__ void load(const char* panel, int step) {
#pragma unroll
      for (int i = 0; i < squares; ++i) {
        const unsigned along = (k_major ? step : i) * square * sizeof(Element);
        const unsigned across = (k_major ? i : step) * square * From::pitch;
        ptx::load_matrices<!k_major>(at[step % 2][i], panel + (offset ^ along) + across);
      }
    }
  };

  static __device__ __forceinline__ void run(const Job& job, const Share<TensorTile>& share) {
    with_majors(job.A.k_major, job.B.k_major,
                [&](auto a, auto b) { run<decltype(a)::value, decltype(b)::value>(job, share); });
  }

  // A stage's copies are spread over its steps but the last, so that products hide their issue.
  template <class Copy>
  static __device__ __forceinline__ void copy_inside(Cursor& cursor, char* panel, int step) {
#pragma unroll
    for (int pass = 0; pass < Copy::passes; ++pass) {
      if (pass * (steps - 1) / Copy::passes != step) continue;
      Copy::template copy_pass<false>(cursor, panel, pass, depth);
    }
  }

  // Unrolled, the checks would take more registers than the largest tile leaves.
  template <class Copy>
  static __device__ __forceinline__ void copy_edge(Cursor& cursor, char* panel, int depth_left) {
    if (depth_left == 0) return;
#pragma unroll 2
    for (int pass = 0; pass < Copy::passes; ++pass) {
      Copy::template copy_pass<true>(cursor, panel, pass, depth_left);
    }
  }

  template <bool a_k_major, bool b_k_major>
  static __device__ __forceinline__ void run(const Job& job, const Share<TensorTile>& share) {
    const int lane = threadIdx.x % warp_size;
    const int warp_row = threadIdx.x / warp_size / warps_across;
    const int warp_col = threadIdx.x / warp_size % warps_across;
    Fragments<rows, shape.warp_rows, a_k_major, true> a(warp_row, lane);
    Fragments<cols, shape.warp_cols, b_k_major, false> b(warp_col, lane);
    using CopyA = ChunkCopy<typename decltype(a)::From, threads>;
    using CopyB = ChunkCopy<typename decltype(b)::From, threads>;
    Cursor in_a = CopyA::start(job.A, share.row(), job.M, share.k);
    Cursor in_b = CopyB::start(job.B, share.col(), job.N, share.k);
    char* const shared = shared_memory<char>();

#pragma unroll 1
    for (int stage = 0; stage < stages - 1; ++stage) {
      CopyA::copy(in_a, shared + stage * stage_bytes, share.depth_of(stage));
      CopyB::copy(in_b, shared + stage * stage_bytes + a_bytes, share.depth_of(stage));
      ptx::commit_copies();
    }
    ptx::await_copies<stages - 2>();
    __syncthreads();
    a.load(shared, 0);
    b.load(shared + a_bytes, 0);

    float sums[shape.warp_rows / mma_m][shape.warp_cols / mma_n][4] = {};
    int ready = 0, filling = (stages - 1) * stage_bytes;
    // The barrier comes before a stage's last step, whose products hide the next one's loads.
    const auto run_stage = [&](auto edge, int depth_left) {
#pragma unroll
      for (int step = 0; step < steps; ++step) {
        if (step == steps - 1) {
          ptx::commit_copies();
          ptx::await_copies<stages - 2>();
          __syncthreads();
          filling = ready;
          ready = ready == (stages - 1) * stage_bytes ? 0 : ready + stage_bytes;
        }
        a.load(shared + ready, (step + 1) % steps);
        b.load(shared + ready + a_bytes, (step + 1) % steps);
        if constexpr (!decltype(edge)::value) {
          copy_inside<CopyA>(in_a, shared + filling, step);
          copy_inside<CopyB>(in_b, shared + filling + a_bytes, step);
        } else {
          if (step == 0) copy_edge<CopyA>(in_a, shared + filling, depth_left);
          if (step == steps - 2) copy_edge<CopyB>(in_b, shared + filling + a_bytes, depth_left);
        }
#pragma unroll
        for (int i = 0; i < shape.warp_rows / mma_m; ++i) {
#pragma unroll
          for (int n = 0; n < shape.warp_cols / mma_n; ++n) {
            const int j = i % 2 == 0 ? n : shape.warp_cols / mma_n - 1 - n;
            const std::uint32_t* pair = &b.at[step % 2][j / 2][j % 2 * 2];
            ptx::mma_bf16(sums[i][j], a.at[step % 2][i], pair[0], pair[1]);
          }
        }
      }
    };
    int stage = 0;
    const bool inside = in_a.outer_left == rows && in_b.outer_left == cols;
    const int unchecked = inside ? share.stages - stages : 0;
#pragma unroll 1
    for (; stage < unchecked; ++stage) run_stage(std::false_type{}, depth);
#pragma unroll 1
    for (; stage < share.stages; ++stage) {
      run_stage(std::true_type{}, share.depth_of(stage + stages - 1));
    }

    ptx::await_copies();
    __syncthreads();
#pragma unroll
    for (int i = 0; i < shape.warp_rows / mma_m; ++i) {
#pragma unroll
      for (int j = 0; j < shape.warp_cols / mma_n; ++j) {
#pragma unroll
        for (int e = 0; e < 4; e += 2) {
          const lanes::Cell cell = lanes::of_c(lane, e);
          const int row = warp_row * shape.warp_rows + i * mma_m + cell.row;
          const int col = warp_col * shape.warp_cols + j * mma_n + cell.col;
          ptx::store(TileWriter<TensorTile>::place(0, row, col),
                     Chunk<float, 2>{{sums[i][j][e], sums[i][j][e + 1]}});
        }
      }
    }
  }
};

}  // namespace fastmlp::cuda::gemm
