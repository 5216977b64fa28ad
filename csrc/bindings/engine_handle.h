#pragma once

#include <memory>
#include <vector>

#include "core/backend.h"

namespace fastmlp::bindings {

// Python's Engine: a back end's engine, and what it takes to check calls to it.
struct EngineHandle {
  std::unique_ptr<Engine> engine;
  Index parameter_count;
  DType dtype;
  bool busy = false;  // guarded by the GIL
};

}  // namespace fastmlp::bindings
