// All that changes from one step to the next. Kernels find it in device memory, through a pointer
// that a graph can freeze, and the host fills a table of these before each replay.
#pragma once

#include <cstdint>

#include "core/backend.h"
#include "math/random.h"

namespace fastmlp::cuda {

inline constexpr int max_arrays = 4;

// What has gone wrong in a call. Steps are queued long before the host can see it, so each update
// looks here first.
struct Faults {
  static constexpr std::uint32_t never = 0xFFFFFFFFU;

  // The earliest `Batch::stop_before` or `stop_after` that a kernel asked for.
  std::uint32_t stop = never;
  std::uint32_t bad_arrays = 0;
};

// The samples of one pass: a whole batch, or a part of one that is too large for a single pass.
// Nothing writes a Batch, or the inputs that it names, while kernels run. So a kernel may read
// them before `ptx::await_previous_kernel`.
struct alignas(16) Batch {
  Index count = 0;
  Index first = 0;                     // sample i is at position first + i
  const std::int64_t* rows = nullptr;  // or null
  bool shuffled = false;
  std::uint8_t in_order = 0;  // bit a: sample i is simply row i of array a. Set for every output.
  std::uint32_t ordinal = 0;  // how many of the call's steps come before this one
  math::Shuffle shuffle{1, 0, 0};
  Array arrays[max_arrays];  // aligned, in this device's memory, in its byte order

  std::uint64_t seed = 0;
  Index step = 0;
  Index dropout_first = 0;  // dropout is keyed on dropout_first + i

  math::UpdateRule rule{};
  math::StepScalars scalars{};
  Faults* faults = nullptr;
  StepReport* report = nullptr;

  // The row that sample i reads in the arrays that are not in order.
  [[nodiscard]] FASTMLP_INLINE Index source_row(Index i) const {
    const Index position = shuffled ? shuffle(first + i) : first + i;
    return rows != nullptr ? rows[position] : position;
  }
  [[nodiscard]] FASTMLP_INLINE Index row(int array, Index i) const {
    return ((in_order >> array) & 1) != 0 ? i : source_row(i);
  }

  // The moments just before and just after this step's update, in the order in which they come.
  [[nodiscard]] FASTMLP_INLINE std::uint32_t stop_before() const { return 2 * ordinal; }
  [[nodiscard]] FASTMLP_INLINE std::uint32_t stop_after() const { return 2 * ordinal + 1; }
};

// A plan's Scaling, in device memory. Null pointers mean none.
struct ColumnScaling {
  const double* shift = nullptr;
  const double* scale = nullptr;
};

}  // namespace fastmlp::cuda
