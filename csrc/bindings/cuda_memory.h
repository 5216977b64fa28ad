// The GPU memory behind a fastmlp.cuda.GpuArray: ours, or another library's.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "bindings/bindings.h"

namespace fastmlp::bindings {

// Needs no GIL to be destroyed, since another library may let go of it on any thread.
struct Memory {
  std::shared_ptr<void> owner;
  std::uintptr_t address = 0;
  int device = 0;
  bool read_only = false;
  std::atomic<bool> lent = false;

  ~Memory();
};

// Memory, and its exchange through DLPack.
void bind_memory(py::module_& module);

}  // namespace fastmlp::bindings
