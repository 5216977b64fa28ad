#include "cuda/gpu.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <exception>
#include <map>
#include <stdexcept>
#include <string>

#include "cuda/availability.h"
#include "cuda/check.h"

namespace fastmlp::cuda {
namespace {

// The pool keeps freed memory for reuse while it holds less than this share of the GPU's.
constexpr std::size_t cached_share_divisor = 32;
// Pinning is slow, so a lane starts large enough for most calls.
constexpr std::size_t least_lane_bytes = std::size_t{256} << 10;

cudaStream_t make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

std::unique_ptr<Lane> make_lane() {
  auto lane = std::make_unique<Lane>();
  lane->stream = make_stream();
  for (Lane::Slot& slot : lane->slots) {
    check(cudaEventCreateWithFlags(&slot.done, cudaEventDisableTiming));
  }
  return lane;
}

void require_usable() {
  if (const auto reason = unusable_reason()) {
    throw std::runtime_error("cannot use a GPU: " + *reason);
  }
}

}  // namespace

void Lane::reserve(std::size_t bytes) {
  const std::size_t size = std::max(std::bit_ceil(bytes), least_lane_bytes);
  if (staging.bytes() < bytes) staging = DeviceMemory(size);
  for (Slot& slot : slots) {
    if (slot.host.bytes() < bytes) slot.host = PinnedMemory(size);
  }
}

Gpu& Gpu::get(int index) {
  require_usable();
  static auto& mutex = *new std::mutex;
  static auto& opened = *new std::map<int, Gpu*>;
  const std::lock_guard lock(mutex);
  if (const auto found = opened.find(index); found != opened.end()) return *found->second;
  if (index < 0 || index >= device_count()) {
    throw std::runtime_error("there is no cuda:" + std::to_string(index) + "; the GPUs go up to " +
                             "cuda:" + std::to_string(device_count() - 1));
  }
  return *opened.emplace(index, new Gpu(index)).first->second;
}

Gpu& Gpu::current() {
  int index = 0;
  check(cudaGetDevice(&index));
  return get(index);
}

Gpu::Gpu(int index) : index(index) {
  const CurrentDevice current(index);
  memory_stream = make_stream();

  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = index;
  check(cudaMemPoolCreate(&pool, &properties));
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total));
  std::uint64_t cached = total / cached_share_divisor;
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &cached));
}

void Gpu::synchronize() {
  const CurrentDevice current(index);
  const std::lock_guard lock(capture_mutex);
  check(cudaDeviceSynchronize());
}

std::size_t Gpu::free_bytes() const {
  const CurrentDevice current(index);
  std::size_t free = 0;
  std::size_t total = 0;
  std::uint64_t reserved = 0;
  std::uint64_t used = 0;
  check(cudaMemGetInfo(&free, &total));
  check(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, &reserved));
  check(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used));
  return free + reserved - std::min(used, reserved);
}

void Gpu::check_holds(const Array& array) const {
  if (!array.on_device || array.rows == 0 || array.cols == 0) return;
  cudaPointerAttributes where{};
  check(cudaPointerGetAttributes(&where, array.data));
  if (where.type == cudaMemoryTypeDevice && where.device != index) {
    throw std::invalid_argument("an array on cuda:" + std::to_string(where.device) +
                                " cannot be used on cuda:" + std::to_string(index));
  }
}

CurrentDevice::CurrentDevice(int index) : index_(index) {
  require_usable();
  check(cudaGetDevice(&previous_));
  check(cudaSetDevice(index));
  check(cudaThreadExchangeStreamCaptureMode(&capture_mode_));
}

CurrentDevice::~CurrentDevice() {
  cudaThreadExchangeStreamCaptureMode(&capture_mode_);
  if (previous_ != index_) cudaSetDevice(previous_);
}

BorrowedLane::BorrowedLane(Gpu& gpu) : current_(gpu.index), gpu_(gpu) {
  const std::lock_guard lock(gpu.lanes_mutex_);
  if (gpu.idle_lanes_.empty()) gpu.idle_lanes_.push_back(make_lane());
  lane_ = std::move(gpu.idle_lanes_.back());
  gpu.idle_lanes_.pop_back();
}

BorrowedLane::~BorrowedLane() {
  // A call that succeeds has already waited. One that failed is reporting its own error.
  if (std::uncaught_exceptions() > 0) {
    cudaStreamSynchronize(lane_->stream);
    cudaGetLastError();
  }
  const std::lock_guard lock(gpu_.lanes_mutex_);
  gpu_.idle_lanes_.push_back(std::move(lane_));
}

}  // namespace fastmlp::cuda
