// Where each layer lies in a parameter-sized buffer: the weights, a gradient or a moment.
#pragma once

#include <cstddef>
#include <vector>

#include "core/portable.h"

namespace fastmlp::cuda {

// Rows start on 16 bytes, even in a bfloat16 copy.
inline constexpr Index row_alignment = 8;

// A matrix of fan_in + 1 rows, `pitch` elements apart: W transposed, and then b.
// Past fan_out, the parameters are zero and stay so. A gradient may hold anything there.
struct LayerLayout {
  Index fan_in, fan_out, pitch, offset;

  [[nodiscard]] FASTMLP_INLINE Index bias_offset() const { return offset + fan_in * pitch; }
};

struct Layout {
  std::vector<LayerLayout> layers;
  Index size = 0;  // in elements

  explicit Layout(const std::vector<Index>& sizes) {
    for (std::size_t l = 1; l < sizes.size(); ++l) {
      layers.push_back({sizes[l - 1], sizes[l], round_up(sizes[l], row_alignment), size});
      size += (sizes[l - 1] + 1) * layers.back().pitch;
    }
  }

  // Layers count from 1.
  [[nodiscard]] const LayerLayout& layer(int l) const { return layers[l - 1]; }
};

}  // namespace fastmlp::cuda
