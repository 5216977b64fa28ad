// Runs a function on OpenMP's threads, safely in any process and cheaply on a busy machine.
#pragma once

#include <algorithm>

namespace fastmlp::cpu {

// How many threads a call may use now, by OpenMP's setting, the affinity mask and cgroup quotas.
int thread_limit();

// The CPU time that the process's cgroup allows, in cores.
void set_core_quota(int cores);

// How many of `wanted` threads OpenMP grants to the calling thread, which counts as one of them.
int reserve_threads(int wanted);

// The threads for work that could use `useful` of them, reserved. `forced` overrides that, if not
// 0.
inline int threads_for(int useful, int forced) {
  if (forced > 0) return reserve_threads(forced);
  return useful == 1 ? 1 : reserve_threads(std::min(useful, thread_limit()));
}

// Calls `work(context, index)` on that many reserved threads. The calling thread has index 0.
void run_threads(int threads, void (*work)(const void* context, int index), const void* context);

template <class Work>
void for_each_thread(int threads, const Work& work) {
  if (threads == 1) return work(0);
  run_threads(
      threads, [](const void* context, int index) { (*static_cast<const Work*>(context))(index); },
      &work);
}

}  // namespace fastmlp::cpu
