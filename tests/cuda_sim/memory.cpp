// Allocations and copies.
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <span>
#include <vector>

#include "machine.h"

namespace sim {
namespace {

constexpr std::size_t alignment = 256;
const std::size_t page = getpagesize();

struct Allocation {
  std::size_t bytes;
  Space space;
  int device;
  bool exposed = false;
};
// Never destroyed, since Python may free arrays after the module's destructors have run.
auto& allocations = *new std::map<const char*, Allocation>;
std::size_t device_bytes_in_use;

std::size_t padded(std::size_t bytes, std::size_t unit) { return (bytes + unit - 1) / unit * unit; }

std::size_t free_device_bytes() {
  const auto total = static_cast<std::size_t>(settings.memory_bytes);
  return total - std::min(total, device_bytes_in_use);
}

// The pages that `map_guarded` put `data` in.
std::span<char> pages_of(const char* data, std::size_t bytes) {
  const std::size_t mapped = padded(bytes, page);
  return {const_cast<char*>(data) + padded(bytes, alignment) - mapped, mapped};
}

void protect(const char* data, std::size_t bytes, int access) {
  mprotect(pages_of(data, bytes).data(), pages_of(data, bytes).size(), access);
}

cudaError_t allocate(void** pointer, std::size_t bytes, Space space) {
  const Lock lock(machine);
  if (const cudaError_t error = forbid_in_capture("allocation")) return error;
  if (bytes == 0) {
    *pointer = nullptr;
    return cudaSuccess;
  }
  const bool fits = space != Space::device || bytes <= free_device_bytes();
  char* data = fits ? map_guarded(bytes) : nullptr;
  if (data == nullptr) return refuse(cudaErrorMemoryAllocation, "out of memory");
  Allocation& allocation = allocations[data] = {bytes, space, 0};
  cudaGetDevice(&allocation.device);
  if (space == Space::device) {
    protect(data, bytes, PROT_NONE);
    device_bytes_in_use += bytes;
  }
  ++counters.allocations;
  *pointer = data;
  return cudaSuccess;
}

// The bytes count as free at once, and are unmapped when the stream gets there.
cudaError_t release(void* pointer, Space space, cudaStream_t stream) {
  if (pointer == nullptr) return cudaSuccess;
  const Lock lock(machine);
  const auto found = allocations.find(static_cast<char*>(pointer));
  if (found == allocations.end() || found->second.space != space) {
    return refuse(cudaErrorInvalidValue, "freeing what was not allocated that way");
  }
  device_bytes_in_use -= space == Space::device ? found->second.bytes : 0;
  return enqueue(stream, [found] {
    unmap_guarded(found->first, found->second.bytes);
    allocations.erase(found);
    return nullptr;
  });
}

cudaError_t wait_and_release(void* pointer, Space space) {
  if (const cudaError_t error = cudaDeviceSynchronize()) return error;
  if (const cudaError_t error = release(pointer, space, nullptr)) return error;
  return cudaStreamSynchronize(nullptr);
}

// The allocation that holds all the bytes, or null.
const Allocation* find(const void* at, std::size_t bytes) {
  auto found = allocations.upper_bound(static_cast<const char*>(at));
  if (found == allocations.begin()) return nullptr;
  --found;
  const std::size_t offset = static_cast<const char*>(at) - found->first;
  return offset + bytes <= found->second.bytes ? &found->second : nullptr;
}

}  // namespace

void expose(const void* at) {
  for (auto& [data, allocation] : allocations) {
    const bool wanted = at == nullptr || (at >= data && at < data + allocation.bytes);
    if (wanted && allocation.space == Space::device && !exchange(&allocation.exposed, true)) {
      protect(data, allocation.bytes, PROT_READ | PROT_WRITE);
    }
  }
}

void hide_device_memory() {
  for (auto& [data, allocation] : allocations) {
    if (exchange(&allocation.exposed, false)) protect(data, allocation.bytes, PROT_NONE);
  }
}

char* map_guarded(std::size_t bytes) {
  const std::size_t mapped = padded(bytes, page);
  void* base = mmap(nullptr, mapped + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) return nullptr;
  char* first = static_cast<char*>(base) + page;
  char* data = first + mapped - padded(bytes, alignment);
  protect(data, bytes, PROT_READ | PROT_WRITE);
  std::memset(first, 0xFF, mapped);  // NaN as any float, and -1 as any integer
  ASAN_POISON_MEMORY_REGION(first, data - first);
  ASAN_POISON_MEMORY_REGION(data + bytes, padded(bytes, alignment) - bytes);
  return data;
}

void unmap_guarded(const char* data, std::size_t bytes) {
  const std::span<char> pages = pages_of(data, bytes);
  ASAN_UNPOISON_MEMORY_REGION(pages.data(), pages.size());
  munmap(pages.data() - page, pages.size() + 2 * page);
}

Space space_of(const void* at, std::size_t bytes) {
  const Allocation* allocation = find(at, bytes);
  return allocation != nullptr ? allocation->space : Space::pageable;
}

}  // namespace sim

using sim::Space;

cudaError_t cudaMalloc(void** pointer, std::size_t bytes) {
  return sim::allocate(pointer, bytes, Space::device);
}
cudaError_t cudaMallocHost(void** pointer, std::size_t bytes) {
  return sim::allocate(pointer, bytes, Space::pinned);
}
cudaError_t cudaFree(void* pointer) { return sim::wait_and_release(pointer, Space::device); }
cudaError_t cudaFreeHost(void* pointer) { return sim::wait_and_release(pointer, Space::pinned); }

// A pool keeps nothing back.
cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps*) {
  *pool = reinterpret_cast<cudaMemPool_t>(&sim::device_bytes_in_use);
  return cudaSuccess;
}
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return cudaSuccess; }
cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t, cudaMemPoolAttr, void* value) {
  *static_cast<std::uint64_t*>(value) = sim::device_bytes_in_use;
  return cudaSuccess;
}
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t, std::size_t) { return cudaSuccess; }
cudaError_t cudaMallocFromPoolAsync(void** pointer, std::size_t bytes, cudaMemPool_t,
                                    cudaStream_t) {
  return cudaMalloc(pointer, bytes);
}
cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  return sim::release(pointer, Space::device, stream);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const sim::Lock lock(sim::machine);
  const sim::Allocation* allocation = sim::find(pointer, 1);
  *attributes = {static_cast<cudaMemoryType>(sim::space_of(pointer, 1)),
                 allocation != nullptr ? allocation->device : -2};
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  const sim::Lock lock(sim::machine);
  *free = sim::free_device_bytes();
  *total = sim::settings.memory_bytes;
  return cudaSuccess;
}

// As on a GPU, a pageable source is read before the call returns and a pageable destination is
// filled by then. Pinned memory is read or written only when the stream gets there.
cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from,
                              std::size_t from_pitch, std::size_t width, std::size_t height,
                              cudaMemcpyKind kind, cudaStream_t stream) {
  if (width == 0 || height == 0) return cudaSuccess;
  const sim::Lock lock(sim::machine);
  const Space source = sim::space_of(from, 1);
  const Space target = sim::space_of(to, 1);
  if (width > std::min(to_pitch, from_pitch) ||
      source != sim::space_of(from, (height - 1) * from_pitch + width) ||
      target != sim::space_of(to, (height - 1) * to_pitch + width)) {
    return sim::refuse(cudaErrorInvalidValue, "a copy runs past its pitch or its allocation");
  }
  const int direction = (source == Space::device ? 2 : 0) + (target == Space::device ? 1 : 0);
  if (kind != cudaMemcpyDefault && kind != direction) {
    return sim::refuse(cudaErrorInvalidValue, "a copy's direction does not match its pointers");
  }
  if (source == Space::pageable || target == Space::pageable) {
    if (const cudaError_t error = sim::forbid_in_capture("a pageable copy")) return error;
  }
  const auto* first = static_cast<const char*>(from);
  std::vector<char> staged;
  for (std::size_t row = 0; source == Space::pageable && row < height; ++row) {
    staged.insert(staged.end(), first + row * from_pitch, first + row * from_pitch + width);
  }
  const cudaError_t error = sim::enqueue(stream, [=, staged = std::move(staged)] {
    sim::expose(to);
    sim::expose(from);
    for (std::size_t row = 0; row < height; ++row) {
      std::memcpy(static_cast<char*>(to) + row * to_pitch,
                  staged.empty() ? first + row * from_pitch : &staged[row * width], width);
    }
    const auto bytes = static_cast<std::int64_t>(width * height);
    if (direction == cudaMemcpyHostToDevice) sim::counters.bytes_to_device += bytes;
    if (direction == cudaMemcpyDeviceToHost) sim::counters.bytes_to_host += bytes;
    return nullptr;
  });
  return error == cudaSuccess && target == Space::pageable ? cudaStreamSynchronize(stream) : error;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  const cudaError_t error = cudaMemcpyAsync(to, from, bytes, kind, nullptr);
  return error == cudaSuccess ? cudaStreamSynchronize(nullptr) : error;
}

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  const sim::Lock lock(sim::machine);
  if (sim::space_of(to, bytes) == Space::pageable) {
    return sim::refuse(cudaErrorInvalidValue, "a memset outside any allocation");
  }
  return sim::enqueue(stream, [=] {
    sim::expose(to);
    std::memset(to, value, bytes);
    return nullptr;
  });
}
