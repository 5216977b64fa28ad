// Where a network's parameters lie: packed for the microkernel, and so never packed per call.
#pragma once

#include "cpu/shapes.h"

namespace fastmlp::cpu {

// In a parameter-sized buffer, a layer is W transposed with b as its last row, packed in panels
// over the outputs. Padding is zero, and stays so because its gradient is zero.
struct Layer {
  Index fan_in, fan_out;
  Panels outputs, inputs;
  Index offset;           // in a parameter-sized buffer, and in `Weights::rounded`
  Index backward_offset;  // in `Weights::backward`

  [[nodiscard]] FASTMLP_INLINE Index panel_offset(Index panel) const {
    return offset + outputs.start(panel) * (fan_in + 1);
  }
};

template <class S>
struct Weights {
  const Layer* layers;  // from index 0
  Index depth;
  Rounding rounding;
  S* parameters;
  S* first_moment;
  S* second_moment;
  // Copies of W that an update keeps current.
  S* rounded;   // for the forward pass, unless `rounding` is exact
  S* backward;  // W itself, in panels over the inputs. Training needs none of the first layer's.
  // How an update writes what the forward and the backward products read.
  Store forward_store = Store::cached, backward_store = Store::cached;
};

}  // namespace fastmlp::cpu
