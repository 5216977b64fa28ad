// What the parts of the simulator share.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <functional>
#include <mutex>
#include <string>

namespace sim {

// Python mirrors these two structs, field for field.
struct Settings {
  std::int64_t compute_capability = 90;
  std::int64_t multiprocessors = 3;
  std::int64_t memory_bytes = std::int64_t{2} << 30;
  std::int64_t shared_bytes = 227 << 10;  // the most that a block can opt in to
  std::int64_t device_count = 1;
  std::int64_t driver_version = CUDART_VERSION;  // 0 is no driver
  std::int64_t seed = 0;                         // of the order in which blocks and warps run
  std::int64_t count_bank_conflicts = 0;         // slow, so off unless a test asks
};

struct Counters {
  std::int64_t launches, graph_launches, synchronizations, allocations;
  std::int64_t bytes_to_device, bytes_to_host;
  // These four see only what goes through cuda/ptx.cuh.
  std::int64_t global_bytes_read, global_bytes_written, shared_accesses, bank_conflicts;
  std::int64_t mma_instructions;
};

inline Settings settings;
inline Counters counters;

// Every runtime call holds this.
inline std::recursive_mutex machine;
using Lock = std::lock_guard<std::recursive_mutex>;

// Records and returns the error. cudaGetErrorString will give `why`.
cudaError_t refuse(cudaError_t error, const std::string& why);

// Work waits in its stream until something waits for it, so a missing wait gives stale data.
// A piece of work returns null, or what went wrong.
using Work = std::function<const char*()>;
cudaError_t enqueue(cudaStream_t stream, Work work);
// Fails, and spoils the capture, if this thread is capturing a graph.
cudaError_t forbid_in_capture(const char* call);

// Touching device memory is a segmentation fault, except between `expose`, of the allocation that
// holds an address or else of all, and `hide_device_memory`.
void expose(const void* at = nullptr);
void hide_device_memory();

enum class Space : std::uint8_t { pageable, pinned, device };  // as in cudaMemoryType
// `pageable` unless all the bytes are inside one allocation.
Space space_of(const void* at, std::size_t bytes);

// Poisoned memory, 256-byte aligned, that ends just before an unmapped page.
char* map_guarded(std::size_t bytes);
void unmap_guarded(const char* data, std::size_t bytes);

// Runs every block, and returns null or the fault.
const char* run_grid(dim3 grid, dim3 block, std::size_t shared_bytes, bool early,
                     const std::function<void()>& body);
int thread_rank();

// For run_grid to call. The first counts the conflicts among a warp's accesses since the last.
void settle_shared_accesses();
void forget_copies();

}  // namespace sim
