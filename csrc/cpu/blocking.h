// The cache blocking of a product, and the scratch memory that it needs.
#pragma once

#include "cpu/shapes.h"

namespace fastmlp::cpu {

inline constexpr Index l2_bytes = 1 << 20;

// Values summed in one pass. A panel of B this deep is 256 KiB at most, and stays in L2.
inline constexpr Index block_depth = 1024;
// Rows that go to an epilogue together, still in L1. A multiple of every tile height and vector.
inline constexpr Index strip_rows = 48;
inline constexpr Index widest_panel_bytes = 256;

// One thread's copies of operands, and a strip of results.
template <class S>
struct GemmScratch {
  static constexpr Index a_size = (Index{512} << 10) / sizeof(S);
  static constexpr Index b_size = block_depth * widest_panel_bytes / sizeof(S);
  static constexpr Index strip_size = strip_rows * widest_panel_bytes / sizeof(S);

  alignas(cache_line) S strip[strip_size];
  alignas(cache_line) S b[b_size];
  alignas(cache_line) S a[a_size];
};

}  // namespace fastmlp::cpu
