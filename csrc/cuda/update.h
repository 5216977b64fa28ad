// The end of a step: sum a pass's partial results in a fixed order, clip, and update.
#pragma once

#include <cuda_runtime.h>

#include <array>

#include "core/backend.h"
#include "cuda/layout.h"
#include "cuda/memory.h"
#include "cuda/pass.h"

namespace fastmlp::cuda {

// A network's four parameter-sized buffers, and the kernels that sweep over them. Each of those
// lets the next kernel start only once all earlier ones have finished.
class Parameters {
 public:
  Parameters(const std::vector<Index>& sizes, Precision precision);

  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] Index element_bytes() const { return element_bytes_; }
  [[nodiscard]] char* data(State state) const { return states_[static_cast<int>(state)].data(); }

  // Complete on return.
  void clear_gradient(cudaStream_t stream) const;

  // Sums the partial losses into the batch's report, and the partial gradients into, or onto,
  // State::gradient.
  void collect(const Batch* batch, const Partials& partials, bool accumulate,
               cudaStream_t stream) const;

  // `collect`, and then the batch's update, unless a fault has stopped the call. It takes one
  // launch if there is nothing to accumulate or clip. With no partial gradients, it uses
  // State::gradient as it stands.
  void update(const Batch* batch, const Partials& partials, bool accumulate, bool clip,
              cudaStream_t stream) const;

 private:
  enum class Sweep : std::uint8_t { collect, collect_norm, update };
  void sweep(Sweep what, const Batch* batch, const Partials& partials, bool accumulate,
             cudaStream_t stream) const;

  Layout layout_;
  Index element_bytes_;
  int max_blocks_;
  std::array<DeviceMemory, 4> states_;
  DeviceMemory roles_;
  DeviceMemory grid_sum_;
};

}  // namespace fastmlp::cuda
