// Fetches the next tile's samples from memory behind this tile's products.
#pragma once

#include <cstdint>

#include "core/array.h"
#include "cpu/shapes.h"

namespace fastmlp::cpu {
namespace {

// The microkernel prefetches `at` at each step of its sum, and then moves on by `step` bytes.
struct PrefetchStream {
  std::uintptr_t at;
  Index step;

  FASTMLP_INLINE PrefetchStream(const void* start, Index step)
      : at(reinterpret_cast<std::uintptr_t>(start)), step(step) {}

  FASTMLP_INLINE void advance() {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it may point past the buffer
    __builtin_prefetch(reinterpret_cast<const void*>(at), 0, 2);
    at += step;
  }
};

class Lookahead {
 public:
  // Rows that are not contiguous are left to the load.
  void want(const Array& array, const Index* rows, Index count) {
    const bool contiguous = array.col_stride > 0 && array.col_stride <= Index{sizeof(double)};
    array_ = &array;
    next_row_ = rows;
    rows_end_ = contiguous ? rows + count : rows;
  }

  // The stream for a tile that sums `depth` steps.
  FASTMLP_INLINE PrefetchStream take(Index depth) {
    if (bytes_left_ <= 0) {
      if (next_row_ == rows_end_) return {this, 0};
      row_ = array_->at(*next_row_++, 0);
      bytes_left_ = row_bytes_ = array_->cols * array_->col_stride + cache_line;
    }
    const Index step = bytes_left_ >= depth * fastest ? fastest : bytes_left_ / depth + 1;
    const PrefetchStream stream(row_ + (row_bytes_ - bytes_left_), step);
    bytes_left_ -= step * depth;
    return stream;
  }

 private:
  // Bytes per step. Any faster, and the products wait for memory.
  static constexpr Index fastest = 16;

  const Array* array_ = nullptr;
  const Index *next_row_ = nullptr, *rows_end_ = nullptr;
  const char* row_ = nullptr;
  Index row_bytes_ = 0, bytes_left_ = 0;
};

}  // namespace
}  // namespace fastmlp::cpu
