// How to divide a batch among threads.
#pragma once

#include "core/portable.h"

namespace fastmlp::cpu {

inline constexpr Index most_tile_rows = 1024;

// Teams divide the samples, and each sums a gradient of its own. A team takes its samples a tile
// at a time, and its members divide each operation, mostly by weights.
struct Split {
  int teams = 1, members = 1;
  Index tile_rows = 1;

  [[nodiscard]] FASTMLP_INLINE int threads() const { return teams * members; }
};

// What the partition knows of a plan. Counts are per sample.
struct Workload {
  double cycles = 0;           // of arithmetic
  double tile_bytes = 0;       // in all the buffers
  double shared_bytes = 0;     // that every member of a team reads, whoever wrote them
  double meetings = 0;         // of a team, per tile
  double weight_bytes = 0;     // not per sample: the parameters,
  double backward_bytes = 0;   // and their copy for the backward pass
  double straddled_bytes = 0;  // of the parameters, in panels that two members would share
  bool has_gradient = false;
};

// The number of threads past which `cycles` of divisible work gains nothing.
int useful_threads(double cycles);

// That many teams and members, with tiles that suit them.
Split with_tiles(const Workload& work, Index rows, int teams, int members);

// The split of `rows` samples with the least estimated time.
Split choose_split(const Workload& work, Index rows, int threads);

// The most threads that `choose_split` could use. It saves asking the system for small work.
int useful_threads(const Workload& work, Index rows);

}  // namespace fastmlp::cpu
