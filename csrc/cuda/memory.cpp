#include "cuda/memory.h"

#include <cuda_runtime.h>

#include "cuda/availability.h"
#include "cuda/check.h"
#include "cuda/gpu.h"

namespace fastmlp::cuda {

constexpr std::size_t large_bytes = std::size_t{1} << 30;

// A pool, because cudaMalloc can cost more than a whole prediction, and cudaFree waits for every
// stream. Synchronising makes the block valid on all streams.
DeviceMemory::DeviceMemory(std::size_t bytes) : bytes_(bytes) {
  if (bytes == 0) return;
  const Gpu& gpu = Gpu::current();
  // Or the pool might take all that there is, from every program, before it gave up.
  if (bytes > large_bytes && bytes > gpu.free_bytes()) throw OutOfMemory();
  void* data = nullptr;
  check(cudaMallocFromPoolAsync(&data, bytes, gpu.pool, gpu.memory_stream));
  data_ = {data, Free{gpu.index}};
  check(cudaStreamSynchronize(gpu.memory_stream));
}

DeviceMemory DeviceMemory::zeroed(std::size_t bytes) {
  DeviceMemory memory(bytes);
  if (bytes == 0) return memory;
  cudaStream_t stream = Gpu::current().memory_stream;
  check(cudaMemsetAsync(memory.data(), 0, bytes, stream));
  check(cudaStreamSynchronize(stream));
  return memory;
}

DeviceMemory DeviceMemory::copy_of(const void* host, std::size_t bytes) {
  DeviceMemory memory(bytes);
  if (bytes == 0) return memory;
  cudaStream_t stream = Gpu::current().memory_stream;
  check(cudaMemcpyAsync(memory.data(), host, bytes, cudaMemcpyHostToDevice, stream));
  check(cudaStreamSynchronize(stream));
  return memory;
}

void DeviceMemory::Free::operator()(void* data) const noexcept {
  release_quietly([&] {
    const CurrentDevice current(device);
    cudaStream_t stream = Gpu::current().memory_stream;
    check(cudaFreeAsync(data, stream));
    check(cudaStreamSynchronize(stream));  // the pool gives memory back only at such a wait
  });
}

PinnedMemory::PinnedMemory(std::size_t bytes) : bytes_(bytes) {
  void* data = nullptr;
  check(cudaMallocHost(&data, bytes));
  data_.reset(data);
}

void PinnedMemory::Free::operator()(void* data) const noexcept {
  release_quietly([&] { check(cudaFreeHost(data)); });
}

}  // namespace fastmlp::cuda
