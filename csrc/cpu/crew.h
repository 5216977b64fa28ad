// How the threads of one call wait for each other.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "cpu/shapes.h"

namespace fastmlp::cpu {

// Unlike OpenMP's, which spins for milliseconds, this soon gives the core away.
class Barrier {
 public:
  // Returns whether any thread has come to this meeting to `stop`.
  bool wait(int threads, bool stop = false);

 private:
  alignas(2 * cache_line) std::atomic<std::uint64_t> arrivals_{0};
  std::atomic<std::uint64_t> stop_at_{UINT64_MAX};
};

// What threads add up between the phases of a step.
struct alignas(2 * cache_line) Tally {
  double sum = 0;
  std::uint32_t bad_arrays = 0;
  bool diverged = false, interrupted = false;
};

class Crew {
 public:
  Crew(int teams, int members);

  // Waits for the team's other members.
  void meet_team(int team);
  // Meets the team, and tells every member alike whether a stop was requested.
  bool team_stops(int team);
  // Waits for every thread, and gives each the same total. `round` counts the caller's calls.
  Tally combine(int thread, Index round, const Tally& mine);

  void request_stop();
  [[nodiscard]] bool stopped() const;

 private:
  int threads_, members_;
  std::atomic<bool> stop_{false};
  Barrier everyone_;
  std::vector<Barrier> teams_;
  std::vector<Tally> tallies_;
};

}  // namespace fastmlp::cpu
