#pragma once

#include <memory>

#include "core/backend.h"

namespace fastmlp::cuda {

// Throws std::runtime_error, with the reason, if that GPU cannot be used.
std::unique_ptr<Device> open_device(int index);

}  // namespace fastmlp::cuda
