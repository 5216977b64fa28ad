#include "cpu/crew.h"

#include "cpu/waiting.h"

namespace fastmlp::cpu {

bool Barrier::wait(int threads, bool stop) {
#ifdef __x86_64__
  __builtin_ia32_sfence();  // a release does not promise to order streamed stores
#endif
  // This meeting cannot end before we arrive, so the count so far tells which it is.
  if (stop) stop_at_ = (arrivals_ / threads + 1) * threads;
  const std::uint64_t before = arrivals_.fetch_add(1, std::memory_order_acq_rel);
  const std::uint64_t all_here = (before / threads + 1) * threads;
  wait_until([&] { return arrivals_.load(std::memory_order_acquire) >= all_here; });
  return stop_at_ == all_here;
}

Crew::Crew(int teams, int members)
    : threads_(teams * members),
      members_(members),
      teams_(members > 1 ? teams : 0),
      tallies_(threads_ > 1 ? 2 * threads_ : 0) {}

void Crew::meet_team(int team) {
  if (members_ > 1) teams_[team].wait(members_);
}

bool Crew::team_stops(int team) {
  return members_ > 1 ? teams_[team].wait(members_, stopped()) : stopped();
}

void Crew::request_stop() { stop_ = true; }

bool Crew::stopped() const { return stop_; }

Tally Crew::combine(int thread, Index round, const Tally& mine) {
  if (threads_ == 1) return mine;
  // Rounds alternate between two sets, so that a fast thread cannot overwrite what a slow one
  // reads.
  Tally* tallies = &tallies_[round % 2 * threads_];
  tallies[thread] = mine;
  everyone_.wait(threads_);
  Tally total;
  for (int i = 0; i < threads_; ++i) {
    total.sum += tallies[i].sum;
    total.bad_arrays |= tallies[i].bad_arrays;
    total.diverged |= tallies[i].diverged;
    total.interrupted |= tallies[i].interrupted;
  }
  return total;
}

}  // namespace fastmlp::cpu
