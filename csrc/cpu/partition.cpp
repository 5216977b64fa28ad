#include "cpu/partition.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/blocking.h"

namespace fastmlp::cpu {
namespace {

// A model of a recent core. Only the ratios matter, and those roughly. Cores are taken to be far
// apart, on different dies, so that a thread is added only where it is sure to pay.
constexpr double l2_size = l2_bytes, l3_share = 6 << 20;
constexpr double l3_bytes_per_cycle = 24;
constexpr double crossing_bytes_per_cycle = 2.5;  // of data that another core has just written
constexpr double update_bytes_per_cycle = 6;
constexpr double meeting_cycles = 2000;
constexpr double start_cycles = 8000;  // to hand out work and collect it

Index tile_rows(const Workload& work, Index team_rows, int members) {
  // A tile should stay in L2. But each one reads the weights and adds to the gradient, and where
  // those do not stay in L2 either, a long tile that stays in L3 saves more.
  const bool weights_stay = work.weight_bytes + work.backward_bytes <= l2_size / 2 * members;
  const double bytes = (weights_stay ? l2_size / 4 : l3_share) * members;
  const double longest =
      weights_stay || !work.has_gradient ? 4 * strip_rows * members : most_tile_rows;
  const double shortest = std::clamp(4 * l3_share / work.tile_bytes, 1.0, 2.0 * strip_rows);
  const Index wanted = std::min(
      static_cast<Index>(std::clamp(bytes / work.tile_bytes, shortest, longest)), most_tile_rows);
  if (team_rows <= std::min(2 * wanted, most_tile_rows)) return team_rows;
  const Index equal = ceil_div(team_rows, ceil_div(team_rows, wanted));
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
    crossing += 2 * work.backward_bytes / members * (1 - 1.0 / split.threads());
    if (split.members > 1) crossing += work.straddled_bytes / 2;
    cycles += start_cycles * std::log2(split.threads());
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

Split with_tiles(const Workload& work, Index rows, int teams, int members) {
  return {teams, members, tile_rows(work, ceil_div(rows, teams), members)};
}

Split choose_split(const Workload& work, Index rows, int threads) {
  Split best;
  double least = std::numeric_limits<double>::infinity();
  for (int members = 1; members <= threads; ++members) {
    // Each team has a gradient, so large weights must be shared among enough members.
    const bool one_team = work.has_gradient && work.weight_bytes > l3_share * members;
    for (int teams = 1; teams <= std::min<Index>(threads / members, one_team ? 1 : rows); ++teams) {
      const Split split = with_tiles(work, rows, teams, members);
      const double cycles = threads == 1 ? 0 : estimated_cycles(work, rows, split);
      if (cycles < least) least = cycles, best = split;
    }
  }
  return best;
}

}  // namespace fastmlp::cpu
