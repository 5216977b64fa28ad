// What the values of an input may be. Every domain excludes NaN and the infinities.
#pragma once

#include <cstdint>

#include "math/elementary.h"

namespace fastmlp::math {

// A row of `probabilities` is in [0, 1] and also sums to 1.
enum class Domain : std::uint8_t { real, non_negative, unit_interval, probabilities };

// Wide enough for soft labels that were stored as float16.
inline constexpr double probability_sum_tolerance = 1e-3;

template <class T>
FASTMLP_INLINE auto in_domain(Domain domain, T x) {
  if (domain == Domain::real) return is_finite(x);
  if (domain == Domain::non_negative) return x >= T{} && is_finite(x);
  return x >= T{} && x <= constant<T>(1);
}

FASTMLP_INLINE bool sums_to_one(double sum) {
  return sum >= 1 - probability_sum_tolerance && sum <= 1 + probability_sum_tolerance;
}

FASTMLP_INLINE bool is_label(double value, Index classes) {
  return value >= 0 && value < static_cast<double>(classes) &&
         value == static_cast<double>(static_cast<Index>(value));
}

}  // namespace fastmlp::math
