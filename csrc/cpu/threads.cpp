#include "cpu/threads.h"

#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <condition_variable>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <vector>

#include "cpu/shapes.h"
#include "cpu/waiting.h"

namespace fastmlp::cpu {
namespace {

// One parallel region that stays open between calls, on a thread of its own. Opening one per call
// has two faults. libgomp spins for milliseconds at each end, which ruins processes that share
// cores; and in a forked child it waits forever for the threads that the forking thread once had.
class OpenRegion {
 public:
  explicit OpenRegion(int wanted) : seats_(wanted), host_([this] { host(); }) {
    wait_until([this] { return granted_ != 0; });
  }
  OpenRegion(const OpenRegion&) = delete;
  OpenRegion& operator=(const OpenRegion&) = delete;
  ~OpenRegion() {
    work_ = nullptr;
    for (Seat& seat : seats_) call(seat);
    host_.join();
  }

  [[nodiscard]] int wanted() const { return static_cast<int>(seats_.size()); }
  [[nodiscard]] int granted() const { return granted_; }

  void run(int threads, void (*work)(const void*, int), const void* context) {
    work_ = work;
    context_ = context;
    working_ = threads - 1;
    for (int index = 1; index < threads; ++index) call(seats_[index]);
    running = true;
    work(context, 0);
    running = false;
    wait_until([this] { return working_ == 0; });
  }

  bool running = false;  // a signal handler may call in from thread 0's work

 private:
  struct alignas(2 * cache_line) Seat {
    std::atomic<bool> called{false};
    std::mutex mutex;
    std::condition_variable woken;
  };

  static void call(Seat& seat) {
    {
      const std::lock_guard lock(seat.mutex);
      seat.called = true;
    }
    seat.woken.notify_one();
  }

  // The host only sleeps: the calling thread works in its place.
  void host() {
#pragma omp parallel num_threads(wanted())
    {
      const int index = omp_get_thread_num();
      if (index == 0) granted_ = omp_get_num_threads();
      Seat& seat = seats_[index];
      const auto called = [&] { return seat.called.load(); };
      while (true) {
        if (index == 0 || !wait_briefly(called)) {
          std::unique_lock lock(seat.mutex);
          seat.woken.wait(lock, called);
        }
        seat.called = false;
        if (work_ == nullptr) break;
        work_(context_, index);
        --working_;
      }
    }
  }

  void (*work_)(const void*, int) = nullptr;
  const void* context_ = nullptr;
  std::atomic<int> working_{0}, granted_{0};
  std::vector<Seat> seats_;
  std::thread host_;
};

thread_local std::unique_ptr<OpenRegion> region;

// A child has none of the region's threads, so it can only abandon it.
[[maybe_unused]] const int forks_watched =
    pthread_atfork(nullptr, nullptr, [] { [[maybe_unused]] auto* abandoned = region.release(); });

// OpenMP's own choice, which knows nothing of quotas or of later changes to the affinity.
const int default_threads = std::getenv("OMP_NUM_THREADS") != nullptr ? 0 : omp_get_num_procs();
int core_quota = INT_MAX;

}  // namespace

int thread_limit() {
  const int threads = omp_get_max_threads();
  if (threads > default_threads) return threads;  // asked for in so many words
  return std::min({threads, omp_get_num_procs(), core_quota});
}

void set_core_quota(int cores) { core_quota = std::max(cores, 1); }

int reserve_threads(int wanted) {
  if (wanted == 1 || (region && region->running)) return 1;
  if (!region || region->wanted() < wanted) {
    region.reset();
    region = std::make_unique<OpenRegion>(wanted);
  }
  return std::min(wanted, region->granted());
}

void run_threads(int threads, void (*work)(const void*, int), const void* context) {
  region->run(threads, work, context);
}

}  // namespace fastmlp::cpu
#else
namespace fastmlp::cpu {

int thread_limit() { return 1; }

void set_core_quota(int) {}

int reserve_threads(int) { return 1; }

void run_threads(int, void (*work)(const void*, int), const void* context) { work(context, 0); }

}  // namespace fastmlp::cpu
#endif
