// Starting OpenMP threads, safely in any process.
#pragma once

#include "cpu/crew.h"

namespace fastmlp::cpu {

// How many threads a call may use now, by OpenMP's setting, the affinity mask and cgroup quotas.
int thread_limit();

// The CPU time that the process's cgroup allows, in cores.
void set_core_quota(int cores);

struct Region {
  int threads;
  void (*work)(void* context, int index);
  void* context;
  // Only the calling thread may ask whether it was interrupted. Where that thread is not thread 0,
  // `run_region` clears `*interrupted`, asks on the region's behalf, and stops the crew.
  bool (**interrupted)() = nullptr;
  Crew* crew = nullptr;
};

// Returns how many threads OpenMP granted. If that is fewer than were asked for, nothing has run.
int run_region(const Region& region);

// Calls `work(index, parts)` on as many threads as are granted, up to `threads`.
template <class Work>
void for_each_thread(int threads, const Work& work) {
  struct Call {
    const Work& work;
    int parts;
  } call{work, threads};
  const auto start = [](void* context, int index) {
    const Call& each = *static_cast<Call*>(context);
    each.work(index, each.parts);
  };
  while ((threads = run_region({call.parts, start, &call})) != call.parts) call.parts = threads;
}

}  // namespace fastmlp::cpu
