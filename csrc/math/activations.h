// Every activation, once: `value(z)` is g(z) and `slope(z, a)` is g'(z), given a = g(z).
// Where `needs_z` is false, `slope` ignores z, so the backward pass needs only A.
// Comparisons are written so that a NaN stays a NaN.
#pragma once

#include <cstdint>

#include "math/elementary.h"

namespace fastmlp::math {

#define FASTMLP_ACTIVATIONS(X) \
  X(identity, Identity)        \
  X(relu, Relu)                \
  X(leaky_relu, LeakyRelu)     \
  X(tanh, Tanh)                \
  X(sigmoid, Sigmoid)          \
  X(softplus, Softplus)        \
  X(elu, Elu)                  \
  X(selu, Selu)                \
  X(silu, Silu)                \
  X(gelu, Gelu)                \
  X(mish, Mish)                \
  X(sin, Sin)                  \
  X(exp, Exp)

template <class T>
struct Identity {
  static constexpr bool needs_z = false;
  static FASTMLP_INLINE T value(T z) { return z; }
  static FASTMLP_INLINE T slope(T, T) { return constant<T>(1); }
};

template <class T>
struct Relu {
  static constexpr bool needs_z = false;
  static FASTMLP_INLINE T value(T z) { return z < T{} ? T{} : z; }
  static FASTMLP_INLINE T slope(T, T a) { return a > T{} ? constant<T>(1) : a; }
};

template <class T>
struct LeakyRelu {
  static constexpr bool needs_z = false;
  static constexpr double leak = 0.01;
  static FASTMLP_INLINE T value(T z) { return z < T{} ? z * constant<T>(leak) : z; }
  static FASTMLP_INLINE T slope(T, T a) {
    return a > T{} ? constant<T>(1) : (a <= T{} ? constant<T>(leak) : a);
  }
};

template <class T>
struct Tanh {
  static constexpr bool needs_z = false;
  static FASTMLP_INLINE T value(T z) { return Elementary<T>::tanh(z); }
  static FASTMLP_INLINE T slope(T, T a) { return 1 - a * a; }
};

template <class T>
struct Sigmoid {
  using E = Elementary<T>;
  static constexpr bool needs_z = false;
  static FASTMLP_INLINE T value(T z) {
    const T e = E::exp(-E::abs(z));
    return (z < T{} ? e : constant<T>(1)) / (1 + e);
  }
  static FASTMLP_INLINE T slope(T, T a) { return a * (1 - a); }
};

template <class T>
struct Softplus {
  using E = Elementary<T>;
  static constexpr bool needs_z = true;
  static FASTMLP_INLINE T value(T z) { return Relu<T>::value(z) + E::log1p(E::exp(-E::abs(z))); }
  static FASTMLP_INLINE T slope(T z, T) { return Sigmoid<T>::value(z); }
};

template <class T>
struct Elu {
  static constexpr bool needs_z = false;
  static FASTMLP_INLINE T value(T z) { return z > T{} ? z : Elementary<T>::expm1(z); }
  static FASTMLP_INLINE T slope(T, T a) { return a > T{} ? constant<T>(1) : a + 1; }
};

// Constants from Klambauer et al., "Self-Normalizing Neural Networks".
template <class T>
struct Selu {
  static constexpr bool needs_z = false;
  static constexpr double scale = 1.0507009873554805, floor = scale * 1.6732632423543772;
  static FASTMLP_INLINE T value(T z) {
    return z > T{} ? z * constant<T>(scale) : Elementary<T>::expm1(z) * constant<T>(floor);
  }
  static FASTMLP_INLINE T slope(T, T a) {
    return a > T{} ? constant<T>(scale) : a + constant<T>(floor);
  }
};

template <class T>
struct Silu {
  static constexpr bool needs_z = true;
  static FASTMLP_INLINE T value(T z) { return gated(z, Sigmoid<T>::value(z)); }
  static FASTMLP_INLINE T slope(T z, T) {
    const T s = Sigmoid<T>::value(z);
    return s + gated(z, s * (1 - s));
  }
};

// The exact form, z * Phi(z).
template <class T>
struct Gelu {
  using E = Elementary<T>;
  static constexpr bool needs_z = true;
  static FASTMLP_INLINE T cdf(T z) {
    return constant<T>(0.5) * E::erfc(z * constant<T>(-0.7071067811865476));
  }
  static FASTMLP_INLINE T value(T z) { return gated(z, cdf(z)); }
  static FASTMLP_INLINE T slope(T z, T) {
    const T density = constant<T>(0.3989422804014327) * E::exp(constant<T>(-0.5) * z * z);
    return cdf(z) + gated(z, density);
  }
};

// z tanh(softplus(z)). With e = exp(z) and n = e (e + 2), the tanh is n / (n + 2).
template <class T>
struct Mish {
  static constexpr bool needs_z = true;
  static constexpr double saturation = 21;  // past it the tanh is 1, even in float64
  static FASTMLP_INLINE T capped(T z) {
    return z > constant<T>(saturation) ? constant<T>(saturation) : z;
  }
  static FASTMLP_INLINE T value(T z) {
    const T e = Elementary<T>::exp(capped(z));
    const T n = e * (e + 2);
    return gated(z, n / (n + 2));
  }
  static FASTMLP_INLINE T slope(T z, T) {
    const T e = Elementary<T>::exp(capped(z));
    const T n = e * (e + 2);
    const T inverse = 1 / (n + 2);
    return (n + gated(capped(z), 4 * e * (e + 1) * inverse)) * inverse;
  }
};

template <class T>
struct Sin {
  static constexpr bool needs_z = true;
  static FASTMLP_INLINE T value(T z) { return Elementary<T>::sin(z); }
  static FASTMLP_INLINE T slope(T z, T) { return Elementary<T>::cos(z); }
};

template <class T>
struct Exp {
  static constexpr bool needs_z = false;
  static FASTMLP_INLINE T value(T z) { return Elementary<T>::exp(z); }
  static FASTMLP_INLINE T slope(T, T a) { return a; }
};

#define FASTMLP_ENUMERATOR(name, Type) name,
enum class Activation : std::uint8_t { FASTMLP_ACTIVATIONS(FASTMLP_ENUMERATOR) };
#undef FASTMLP_ENUMERATOR

// Calls `visit` with the activation's struct over T. Call it once per tile, not per element.
template <class T, class Visit>
FASTMLP_INLINE void with_activation(Activation activation, Visit&& visit) {
  switch (activation) {
#define FASTMLP_CASE(name, Type) \
  case Activation::name:         \
    return visit(Type<T>{});
    FASTMLP_ACTIVATIONS(FASTMLP_CASE)
#undef FASTMLP_CASE
  }
}

}  // namespace fastmlp::math
