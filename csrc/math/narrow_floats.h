// The two 16-bit floating-point formats, as storage.
#pragma once

#include <cstdint>

#include "core/portable.h"

namespace fastmlp::math {

// The bits of a float32 (or of a vector of them), rounded to the nearest bfloat16, ties to even.
template <class Bits>
FASTMLP_INLINE Bits round_to_bfloat16(Bits bits) {
  const Bits rounded = bits + 0x7FFFU + ((bits >> 16) & 1U);
  return ((bits & 0x7FFFFFFFU) > 0x7F800000U ? bits | 0x00400000U : rounded) & 0xFFFF0000U;
}

struct BFloat16 {
  std::uint16_t bits;
  FASTMLP_INLINE operator float() const { return bit_cast<float>(std::uint32_t{bits} << 16); }
};

struct Half {
  std::uint16_t bits;
  FASTMLP_INLINE operator float() const {
    const std::uint32_t magnitude = bits & 0x7FFFU;
    const std::uint32_t rebias = magnitude >= 0x7C00U ? 224U << 23 : 112U << 23;
    // Subnormal halves go through an integer, which flush-to-zero modes leave alone.
    const float value = magnitude < 0x400U ? static_cast<float>(magnitude) * 0x1p-24F
                                           : bit_cast<float>((magnitude << 13) + rebias);
    return (bits & 0x8000U) != 0 ? -value : value;
  }
};

}  // namespace fastmlp::math
