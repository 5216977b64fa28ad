// Whether this process can use a GPU. None of this creates a context on one.
#pragma once

#include <exception>
#include <optional>
#include <string>

namespace fastmlp::cuda {

std::optional<std::string> unusable_reason();
// True in a child that was forked after its parent used CUDA. It must make no CUDA call at all.
bool is_forked_child();

// For destructors. A release fails only where there is nothing left to release: at exit, in a
// forked child, or after an error that has already been reported and has ended the context.
template <class Release>
void release_quietly(Release&& release) noexcept {
  try {
    if (!is_forked_child()) release();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

int device_count();
std::string device_name(int index);
std::string toolkit_version();

}  // namespace fastmlp::cuda
