// What the process keeps for each GPU that it uses, and how a call borrows it.
#pragma once

#include <cuda_runtime.h>

#include <array>
#include <cstddef>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <vector>

#include "core/array.h"
#include "cuda/memory.h"

namespace fastmlp::cuda {

// A stream, and the buffers through which it exchanges data with the host. The host fills one
// slot while the GPU works from the other. Calls that overlap have a lane each.
struct Lane {
  struct Slot {
    PinnedMemory host;
    cudaEvent_t done = nullptr;
  };

  cudaStream_t stream = nullptr;
  std::array<Slot, 2> slots;
  DeviceMemory staging;

  // Makes `staging` and both slots hold `bytes`. The stream must be idle.
  void reserve(std::size_t bytes);
};

// Never destroyed: at exit, the driver may be gone before any destructor could run.
class Gpu {
 public:
  // Throws if there is no such GPU, or if this process cannot use it.
  static Gpu& get(int index);
  static Gpu& current();

  // Waits for every stream of every library.
  void synchronize();
  [[nodiscard]] std::size_t free_bytes() const;
  // Throws std::invalid_argument for an array in another GPU's memory.
  void check_holds(const Array& array) const;

  const int index;
  cudaMemPool_t pool = nullptr;
  cudaStream_t memory_stream = nullptr;  // orders the pool
  // Shared while a graph is captured, since synchronising the device would break the capture.
  std::shared_mutex capture_mutex;

 private:
  friend class BorrowedLane;
  explicit Gpu(int index);

  std::mutex lanes_mutex_;
  std::vector<std::unique_ptr<Lane>> idle_lanes_;
};

// Makes a GPU current on this thread, and then restores the one that other libraries expect.
// Meanwhile, allocating and waiting do not spoil a graph that another library is capturing.
class CurrentDevice {
 public:
  explicit CurrentDevice(int index);
  ~CurrentDevice();
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;

 private:
  int index_;
  int previous_ = 0;
  cudaStreamCaptureMode capture_mode_ = cudaStreamCaptureModeRelaxed;
};

// A lane for the length of one call, with its GPU current. Even after an exception, its stream is
// idle once this is destroyed, so declare the call's temporary memory first.
class BorrowedLane {
 public:
  explicit BorrowedLane(Gpu& gpu);
  ~BorrowedLane();
  BorrowedLane(const BorrowedLane&) = delete;
  BorrowedLane& operator=(const BorrowedLane&) = delete;

  Lane& operator*() const { return *lane_; }
  Lane* operator->() const { return lane_.get(); }

 private:
  CurrentDevice current_;
  Gpu& gpu_;
  std::unique_ptr<Lane> lane_;
};

}  // namespace fastmlp::cuda
