// Elementary functions over a value type T: a scalar, on the host or a GPU, or a CPU vector.
#pragma once

#include <cmath>

#include "core/portable.h"

namespace fastmlp::math {

// Scalars use the platform's library. The CPU back end specialises this for its vectors.
template <class T>
struct Elementary {
  using Scalar = T;
  static FASTMLP_INLINE T abs(T x) { return std::fabs(x); }
  static FASTMLP_INLINE T sqrt(T x) { return std::sqrt(x); }
  static FASTMLP_INLINE T exp(T x) { return std::exp(x); }
  static FASTMLP_INLINE T expm1(T x) { return std::expm1(x); }
  static FASTMLP_INLINE T log(T x) { return std::log(x); }
  static FASTMLP_INLINE T log1p(T x) { return std::log1p(x); }
  static FASTMLP_INLINE T tanh(T x) { return std::tanh(x); }
  static FASTMLP_INLINE T sin(T x) { return std::sin(x); }
  static FASTMLP_INLINE T cos(T x) { return std::cos(x); }
  static FASTMLP_INLINE T erfc(T x) { return std::erfc(x); }
};

// `value` in every lane of a T.
template <class T>
FASTMLP_INLINE T constant(double value) {
  return static_cast<typename Elementary<T>::Scalar>(value) - T{};
}

// True, lane by lane, for all but NaN and the infinities.
template <class T>
FASTMLP_INLINE auto is_finite(T x) {
  return Elementary<T>::abs(x) < constant<T>(HUGE_VAL);
}

// x * gate, where a closed gate wins over an infinite x.
template <class T>
FASTMLP_INLINE T gated(T x, T gate) {
  return gate == T{} ? T{} : x * gate;
}

}  // namespace fastmlp::math
