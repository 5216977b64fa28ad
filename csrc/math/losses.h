// Every loss, once, for one output of one sample: z is Z[L], a is A[L] and y the target.
// `value` is that output's term and `dA` its derivative with respect to a.
// A `paired` loss belongs to one output activation, and their joint derivative dZ is a - y.
#pragma once

#include <cstdint>

#include "math/activations.h"

namespace fastmlp::math {

#define FASTMLP_LOSSES(X)        \
  X(mse, SquaredError)           \
  X(mae, AbsoluteError)          \
  X(huber, Huber)                \
  X(log_loss, LogLoss)           \
  X(cross_entropy, CrossEntropy) \
  X(poisson, Poisson)

template <class T>
struct SquaredError {
  static constexpr bool paired = false;
  static FASTMLP_INLINE T value(T, T a, T y) { return (a - y) * (a - y); }
  static FASTMLP_INLINE T dA(T, T a, T y) { return 2 * (a - y); }
};

template <class T>
struct AbsoluteError {
  static constexpr bool paired = false;
  static FASTMLP_INLINE T value(T, T a, T y) { return Elementary<T>::abs(a - y); }
  static FASTMLP_INLINE T dA(T, T a, T y) {
    return a > y ? constant<T>(1) : (a < y ? constant<T>(-1) : a - y);
  }
};

// Quadratic within 1 of the target and linear beyond.
template <class T>
struct Huber {
  static constexpr bool paired = false;
  static FASTMLP_INLINE T dA(T, T a, T y) {
    const T one = constant<T>(1);
    const T error = a - y;
    return error > one ? one : (error < -one ? -one : error);
  }
  static FASTMLP_INLINE T value(T z, T a, T y) {
    const T clipped = dA(z, a, y);
    return clipped * (a - y - constant<T>(0.5) * clipped);
  }
};

template <class T>
struct LogLoss {
  using E = Elementary<T>;
  static constexpr bool paired = true;
  static FASTMLP_INLINE T value(T z, T, T y) {
    return z * (z > T{} ? 1 - y : -y) + E::log1p(E::exp(-E::abs(z)));
  }
  static FASTMLP_INLINE T dA(T z, T, T y) {
    return gated(1 + E::exp(z), 1 - y) - gated(1 + E::exp(-z), y);
  }
};

// Here z is log(a): the softmax operation leaves that beside A, so the loss never saturates.
template <class T>
struct CrossEntropy {
  static constexpr bool paired = true;
  static FASTMLP_INLINE T value(T z, T, T y) { return -y * z; }
  static FASTMLP_INLINE T dA(T, T a, T y) { return -gated(1 / a, y); }
};

// The negative log-likelihood, less log(y!), which no weight can change.
template <class T>
struct Poisson {
  static constexpr bool paired = true;
  static FASTMLP_INLINE T value(T z, T a, T y) { return a - y * z; }
  static FASTMLP_INLINE T dA(T, T a, T y) { return 1 - gated(1 / a, y); }
};

#define FASTMLP_ENUMERATOR(name, Type) name,
enum class Loss : std::uint8_t { FASTMLP_LOSSES(FASTMLP_ENUMERATOR) };
#undef FASTMLP_ENUMERATOR

// What the loss hands to the backward pass: dZ if it is paired, otherwise dA.
template <class L, class T>
FASTMLP_INLINE T loss_gradient(L, T z, T a, T y) {
  if constexpr (L::paired) {
    return a - y;
  } else {
    return L::dA(z, a, y);
  }
}

template <class T, class Visit>
FASTMLP_INLINE void with_loss(Loss loss, Visit&& visit) {
  switch (loss) {
#define FASTMLP_CASE(name, Type) \
  case Loss::name:               \
    return visit(Type<T>{});
    FASTMLP_LOSSES(FASTMLP_CASE)
#undef FASTMLP_CASE
  }
}

}  // namespace fastmlp::math
