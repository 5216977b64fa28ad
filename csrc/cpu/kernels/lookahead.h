// Fetches the next tile's samples from memory, a few lines at a time, behind this tile's products.
#pragma once

#include "core/array.h"
#include "cpu/shapes.h"

namespace fastmlp::cpu {
namespace {

class Lookahead {
 public:
  // Spreads the rows over `work` units. Rows that are not contiguous are left to the load.
  void start(const Array& array, const Index* rows, Index count, Index work) {
    const Index row_bytes = array.cols * array.col_stride;
    const bool contiguous = array.col_stride > 0 && array.col_stride <= Index{sizeof(double)};
    array_ = &array;
    row_ = rows;
    rows_left_ = contiguous ? count : 0;
    lines_per_row_ = row_bytes / cache_line + 2;
    lines_left_ = credit_ = 0;
    work_per_line_ = greater(work / greater(count * lines_per_row_, 1), 1);
  }

  FASTMLP_INLINE void advance(Index work) {
    for (credit_ += work; credit_ > 0; credit_ -= work_per_line_) {
      if (lines_left_ == 0) {
        if (rows_left_ == 0) return;
        --rows_left_;
        next_ = reinterpret_cast<std::uintptr_t>(array_->at(*row_++, 0));
        lines_left_ = lines_per_row_;
      }
      __builtin_prefetch(reinterpret_cast<const void*>(next_), 0,
                         2);  // NOLINT(performance-no-int-to-ptr)
      next_ += cache_line;
      --lines_left_;
    }
  }

 private:
  const Array* array_ = nullptr;
  const Index* row_ = nullptr;
  std::uintptr_t next_ = 0;
  Index rows_left_ = 0, lines_per_row_ = 0, lines_left_ = 0, credit_ = 0, work_per_line_ = 1;
};

}  // namespace
}  // namespace fastmlp::cpu
