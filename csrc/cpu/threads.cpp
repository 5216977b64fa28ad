#include "cpu/threads.h"

#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <cstdlib>
#include <fstream>
#include <future>
#include <sstream>
#include <string>
#include <utility>

namespace fastmlp::cpu {
namespace {

// Linux marks a process that was forked and has not called exec since, which tells us of a fork
// from before this module was loaded. The flags are the ninth field; see proc(5).
bool started_as_fork() {
  constexpr unsigned forked_without_exec = 0x40;
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line);
  std::istringstream after_name(line.substr(line.rfind(')') + 1));
  std::string skipped;
  for (int field = 3; field < 9; ++field) after_name >> skipped;
  unsigned flags = 0;
  after_name >> flags;
  return (flags & forked_without_exec) != 0;
}

bool forked = started_as_fork();
[[maybe_unused]] const int watching = pthread_atfork(nullptr, nullptr, [] { forked = true; });

// OpenMP's own choice, which knows nothing of quotas or of later changes to the affinity.
const int default_threads = std::getenv("OMP_NUM_THREADS") != nullptr ? 0 : omp_get_num_procs();
int core_quota = INT_MAX;

int run_openmp(const Region& region) {
  int granted = 0;
#pragma omp parallel num_threads(region.threads)
  {
    if (omp_get_thread_num() == 0) granted = omp_get_num_threads();
    if (omp_get_num_threads() == region.threads) region.work(region.context, omp_get_thread_num());
  }
  return granted;
}

// libgomp keeps a pool for each thread that starts regions. A fork copies the pool's records but
// not its threads, and waiting for them never ends. A new thread gets a new pool.
int run_openmp_on_new_thread(const Region& region) {
  const auto interrupted =
      region.interrupted != nullptr ? std::exchange(*region.interrupted, nullptr) : nullptr;
  std::future<int> granted = std::async(std::launch::async, run_openmp, region);
  while (granted.wait_for(std::chrono::milliseconds(200)) != std::future_status::ready) {
    if (interrupted != nullptr && !region.crew->stopped() && interrupted())
      region.crew->request_stop();
  }
  if (region.interrupted != nullptr) *region.interrupted = interrupted;
  return granted.get();
}

}  // namespace

int thread_limit() {
  const int threads = omp_get_max_threads();
  if (threads > default_threads) return threads;  // asked for in so many words
  return std::min({threads, omp_get_num_procs(), core_quota});
}

void set_core_quota(int cores) { core_quota = std::max(cores, 1); }

int run_region(const Region& region) {
  if (region.threads > 1) return forked ? run_openmp_on_new_thread(region) : run_openmp(region);
  region.work(region.context, 0);
  return 1;
}

}  // namespace fastmlp::cpu
#else
namespace fastmlp::cpu {

int thread_limit() { return 1; }

void set_core_quota(int) {}

int run_region(const Region& region) {
  if (region.threads == 1) region.work(region.context, 0);
  return 1;
}

}  // namespace fastmlp::cpu
#endif
