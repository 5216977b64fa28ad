// Applies an activation that is chosen at run time to a chunk of values.
#pragma once

#include <cstdint>

#include "cuda/chunk.cuh"
#include "math/activations.h"

namespace fastmlp::cuda {

template <class Values>
struct Activated {
  Values a, slope;
};

enum class Want : std::uint8_t { value, slope, value_and_slope, slope_from_value };

// Out of line, so that a kernel holds one copy of the activations, away from its hot code.
template <class T, int count>
__device__ __noinline__ Activated<Chunk<T, count>> activate_any(math::Activation activation,
                                                                Want want, Chunk<T, count> x) {
  Activated<Chunk<T, count>> result{x, {}};
  math::with_activation<T>(activation, [&](auto g) {
    if (want != Want::slope_from_value && (want != Want::slope || !g.needs_z)) {
#pragma unroll
      for (int i = 0; i < count; ++i) result.a.at[i] = g.value(x.at[i]);
    }
    if (want != Want::value) {
#pragma unroll
      for (int i = 0; i < count; ++i) result.slope.at[i] = g.slope(x.at[i], result.a.at[i]);
    }
  });
  return result;
}

template <class T, int count>
__device__ __forceinline__ Activated<Chunk<T, count>> activate(math::Activation activation,
                                                               Want want, Chunk<T, count> x) {
  using math::Activation;
  if (activation != Activation::identity && activation != Activation::relu) {
    return activate_any(activation, want, x);
  }
  Activated<Chunk<T, count>> result;
#pragma unroll
  for (int i = 0; i < count; ++i) {
    const bool relu = activation == Activation::relu;
    result.a.at[i] = relu ? math::Relu<T>::value(x.at[i]) : x.at[i];
    result.slope.at[i] = relu ? math::Relu<T>::slope(x.at[i], result.a.at[i]) : 1;
  }
  return result;
}

}  // namespace fastmlp::cuda
