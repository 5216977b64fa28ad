#include "cpu/partition.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/blocking.h"

namespace fastmlp::cpu {
namespace {

// A model of a recent core. Only the ratios matter, and those roughly.
constexpr double l2_size = l2_bytes;
constexpr double l3_bytes_per_cycle = 24;
constexpr double crossing_bytes_per_cycle = 8;  // of data that another core has just written
constexpr double update_bytes_per_cycle = 6;
constexpr double meeting_cycles = 1200;
constexpr double start_cycles = 8000;  // to enter and leave a parallel region

constexpr double most_tile_bytes = 32 << 20;

Index tile_rows(const Workload& work, Index team_rows, int members) {
  const double cache = l2_size * members / 2;
  const double weights = work.weight_bytes + work.backward_bytes;
  // A tile should stay in L2. But each one reads the weights and adds to the gradient, and where
  // those do not stay in L2 either, a long tile saves more.
  const double in_cache =
      std::clamp(cache / 2 / work.tile_bytes, 2.0 * strip_rows, 4.0 * strip_rows * members);
  const double longest = work.has_gradient ? most_tile_rows : 4.0 * strip_rows * members;
  const double wanted =
      std::min(weights > cache ? longest : in_cache, most_tile_bytes / work.tile_bytes);
  const Index most = std::clamp<Index>(static_cast<Index>(wanted), 1, most_tile_rows);
  if (team_rows <= std::min(most + most / 2, most_tile_rows)) return team_rows;
  const Index equal = ceil_div(team_rows, ceil_div(team_rows, most));
  return equal > strip_rows ? std::min(round_up(equal, strip_rows / 2), most_tile_rows) : equal;
}

double estimated_cycles(const Workload& work, Index rows, const Split& split) {
  const double teams = split.teams, members = split.members;
  const auto team_rows = static_cast<double>(ceil_div(rows, split.teams));
  const double tiles = std::ceil(team_rows / static_cast<double>(split.tile_rows));
  const double own_weights = (work.weight_bytes + work.backward_bytes) / members;

  double cycles = team_rows * work.cycles / members;
  if (own_weights > l2_size / 2) cycles += tiles * own_weights / l3_bytes_per_cycle;
  double crossing = 0;
  if (split.members > 1) {
    // Few members read all of each other's results. Many divide the rows too.
    crossing += team_rows * work.shared_bytes * (1 - 1 / members) / std::max(1.0, members / 4);
    cycles += tiles * work.meetings * meeting_cycles * std::log2(members);
  }
  if (work.has_gradient) {
    cycles += work.weight_bytes / split.threads() / update_bytes_per_cycle;
    // Other teams' gradients come in to be summed, and the new weights go back out to them.
    crossing += 2 * work.weight_bytes / members * (1 - 1 / teams);
    crossing += work.backward_bytes / members * (1 - 1.0 / split.threads());
  }
  return cycles + crossing / crossing_bytes_per_cycle + start_cycles * std::log2(split.threads());
}

}  // namespace

int useful_threads(double cycles) {
  return static_cast<int>(std::clamp(cycles / (2 * start_cycles), 1.0, 4096.0));
}

int useful_threads(const Workload& work, Index rows) {
  const double per_byte = work.has_gradient ? update_bytes_per_cycle : l3_bytes_per_cycle;
  return useful_threads(static_cast<double>(rows) * work.cycles + work.weight_bytes / per_byte);
}

Split choose_split(const Workload& work, Index rows, int threads) {
  Split best;
  double least = std::numeric_limits<double>::infinity();
  for (int members = 1; members <= threads; ++members) {
    for (int teams = 1; teams <= std::min<Index>(threads / members, rows); ++teams) {
      const Split split = {teams, members, tile_rows(work, ceil_div(rows, teams), members)};
      const double cycles = threads == 1 ? 0 : estimated_cycles(work, rows, split);
      if (cycles < least) least = cycles, best = split;
    }
  }
  return best;
}

}  // namespace fastmlp::cpu
