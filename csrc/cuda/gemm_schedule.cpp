#include "cuda/gemm_schedule.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <stdexcept>
#include <string>

#include "cuda/check.h"

namespace fastmlp::cuda::gemm {
namespace {

constexpr Index least_split_depth = 128;  // a multiple of every kernel's depth
constexpr int most_split_rounds = 4;      // k is split only to fill this many rounds of blocks
constexpr Index partials_per_multiprocessor = 2 * 128 * 128;  // elements
// Cycles of the helper launches, which are bound by latency and then by L2.
constexpr double helper_latency = 3000;
constexpr double cycles_per_merged_split = 40;
constexpr double helper_bytes_per_cycle = 16;  // for each multiprocessor
constexpr double never = std::numeric_limits<double>::infinity();

class Planner {
 public:
  explicit Planner(Precision precision) {
    const int shared_bytes = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
    const auto offer = [&](std::span<const Kernel> kernels) {
      for (const Kernel& kernel : kernels) {
        const bool unrounded = kernel.family == Family::large && precision == Precision::bfloat16;
        if (kernel.shared_bytes <= shared_bytes && !unrounded) kernels_.push_back(&kernel);
      }
    };
    offer(precision == Precision::float64 ? float64_kernels() : float32_kernels());
    if (precision == Precision::bfloat16) offer(tensor_kernels());
    // For tests and for tuning. A task that the tile cannot run keeps its choice.
    if (const char* name = std::getenv("FASTMLP_CUDA_TILE"); name != nullptr && *name != 0) {
      const auto named = std::ranges::find_if(kernels_, [&](const Kernel* kernel) {
        return std::to_string(kernel->rows) + "x" + std::to_string(kernel->cols) == name;
      });
      if (named == kernels_.end()) {
        throw std::runtime_error(std::string("FASTMLP_CUDA_TILE: this GPU has no tile ") + name +
                                 " for this precision");
      }
      forced_ = *named;
    }
  }

  // The quickest launch of all of `tasks`. It takes `never` if no kernel can run them all.
  [[nodiscard]] Launch best(std::span<const Task> tasks) const {
    Launch best{nullptr, 0, {tasks.begin(), tasks.end()}, never};
    Index K = 1;
    for (const Task& task : tasks) K = greater(K, task.A.cols);
    for (const Kernel* kernel : kernels_) {
      if (!std::ranges::all_of(tasks, [&](const Task& task) { return suits(*kernel, task); })) {
        continue;
      }
      Index tiles = 0;
      for (const Task& task : tasks) tiles += tiles_of(*kernel, task);
      for (int rounds = 0; rounds <= most_split_rounds; ++rounds) {
        const Index splits = greater(rounds * multiprocessors_ / tiles, 1);
        const Index depth =
            round_up(greater(ceil_div(K, splits), least_split_depth), kernel->depth);
        if (const double cycles = estimate(*kernel, tasks, depth); cycles < best.cycles) {
          best.kernel = kernel;
          best.split_depth = depth;
          best.cycles = cycles;
        }
      }
    }
    return best;
  }

 private:
  static Index tiles_of(const Kernel& kernel, const Task& task) {
    return ceil_div(task.A.rows, kernel.rows) * ceil_div(task.B.cols, kernel.cols);
  }

  static bool can_run(const Kernel& kernel, const Task& task) {
    if (kernel.family != Family::small) return !task.sums_columns;
    return task.A.dtype != DType::bf16 && task.B.dtype != DType::bf16;
  }

  [[nodiscard]] bool suits(const Kernel& kernel, const Task& task) const {
    return forced_ != nullptr && can_run(*forced_, task) ? &kernel == forced_
                                                         : can_run(kernel, task);
  }

  [[nodiscard]] double helper_cycles(Index bytes) const {
    return helper_latency + static_cast<double>(bytes) / helper_bytes_per_cycle /
                                static_cast<double>(multiprocessors_);
  }

  [[nodiscard]] double estimate(const Kernel& kernel, std::span<const Task> tasks,
                                Index split_depth) const {
    Index blocks = 0, stages = 0, most_splits = 1, partials = 0;
    double cycles = kernel.latency;
    for (const Task& task : tasks) {
      const Index K = task.A.cols;
      const Index splits = greater(ceil_div(K, split_depth), 1);
      blocks += tiles_of(kernel, task) * splits;
      stages = greater(stages, ceil_div(lesser(K, split_depth), kernel.depth));
      most_splits = greater(most_splits, splits);
      if (splits > 1) partials += splits * task.A.rows * partial_pitch(task.B.cols);
      if (kernel.family != Family::tensor) continue;
      constexpr int read_and_written = 6;
      if (task.A_rounded.data == nullptr)
        cycles += helper_cycles(task.A.rows * K * read_and_written);
      if (task.B_rounded.data == nullptr)
        cycles += helper_cycles(task.B.cols * K * read_and_written);
    }
    if (partials > multiprocessors_ * partials_per_multiprocessor) return never;
    if (most_splits > 1) {
      cycles +=
          helper_cycles(partials * 4) + cycles_per_merged_split * static_cast<double>(most_splits);
    }
    const Index per_block = stages * kernel.cycles_per_stage + kernel.cycles_per_tile;
    return cycles + static_cast<double>(ceil_div(blocks, multiprocessors_) * per_block);
  }

  Index multiprocessors_ = device_attribute(cudaDevAttrMultiProcessorCount);
  std::vector<const Kernel*> kernels_;
  const Kernel* forced_ = nullptr;
};

}  // namespace

// Each task joins an earlier launch if that is quicker than a launch of its own.
std::vector<Launch> schedule(std::span<const Task> tasks, Precision precision) {
  const Planner planner(precision);
  std::vector<Launch> launches;
  for (const Task& task : tasks) {
    Launch chosen = planner.best({&task, 1});
    Launch* replaced = nullptr;
    double added = chosen.cycles;
    for (Launch& launch : launches) {
      if (launch.tasks.size() == Jobs::capacity) continue;
      std::vector<Task> joined = launch.tasks;
      joined.push_back(task);
      if (Launch together = planner.best(joined); together.cycles - launch.cycles < added) {
        added = together.cycles - launch.cycles;
        chosen = std::move(together);
        replaced = &launch;
      }
    }
    if (chosen.kernel == nullptr) throw std::runtime_error("this GPU has too little shared memory");
    (replaced == nullptr ? launches.emplace_back() : *replaced) = std::move(chosen);
  }
  return launches;
}

Index partial_elements_bound(std::span<const Task> tasks) {
  const Index limit =
      device_attribute(cudaDevAttrMultiProcessorCount) * partials_per_multiprocessor;
  Index elements = 0;
  for (const Task& task : tasks) {
    const Index splits = lesser(ceil_div(task.A.cols, least_split_depth), limit);
    if (splits > 1) elements += splits * lesser(task.A.rows * partial_pitch(task.B.cols), limit);
  }
  return lesser(elements, limit);
}

}  // namespace fastmlp::cuda::gemm
