// The optimizers' update rules, once, for one parameter or a vector of them.
#pragma once

#include <cstdint>
#include <type_traits>

#include "math/elementary.h"

namespace fastmlp::math {

enum class Method : std::uint8_t { sgd, momentum, nesterov, adam };

// How many moment buffers the method keeps.
FASTMLP_INLINE constexpr int moment_count(Method method) {
  return method == Method::adam ? 2 : (method == Method::sgd ? 0 : 1);
}

// What stays the same from step to step.
struct UpdateRule {
  Method method;
  double beta1;  // Adam's, or the momentum
  double beta2;
  double clip_norm;  // 0 is no clipping
};

// What Python supplies for each step, schedules and bias corrections included.
struct StepScalars {
  double gradient_scale;  // turns a sum over the batch into its mean
  double rate;
  double epsilon;  // Adam
  double gain;     // SGD: multiplies the gradient before it enters the velocity
  double l2;       // l2 * W joins the gradient, after clipping; biases are exempt
  double shrink;   // decoupled decay: every parameter is first multiplied by this
};

// The factor that brings the mean gradient's norm down to `clip_norm`.
FASTMLP_INLINE double clip_factor(const UpdateRule& rule, const StepScalars& step,
                                  double summed_gradient_squares) {
  const double norm = step.gradient_scale * std::sqrt(summed_gradient_squares);
  if (!is_finite(norm)) return norm * 0;  // NaN, which the update reports as divergence
  return norm > rule.clip_norm ? rule.clip_norm / norm : 1;
}

template <class T>
struct Update {
  // Anything less would be flushed to zero, and a zero gradient would give 0 / 0.
  static constexpr double smallest_normal =
      sizeof(typename Elementary<T>::Scalar) == 4 ? 0x1p-126 : 0x1p-1022;

  T gradient_scale, rate, epsilon, gain, l2, shrink, beta1, beta2, rest1, rest2;

  FASTMLP_INLINE Update(const UpdateRule& rule, const StepScalars& step, double clip, bool is_bias)
      : gradient_scale(constant<T>(step.gradient_scale * clip)),
        rate(constant<T>(step.rate)),
        epsilon(constant<T>(step.epsilon > smallest_normal ? step.epsilon : smallest_normal)),
        gain(constant<T>(step.gain)),
        l2(constant<T>(is_bias ? 0 : step.l2)),
        shrink(constant<T>(step.shrink)),
        beta1(constant<T>(rule.beta1)),
        beta2(constant<T>(rule.beta2)),
        rest1(constant<T>(1 - rule.beta1)),
        rest2(constant<T>(1 - rule.beta2)) {}

  // Updates a parameter and its moments from the gradient summed over the batch. Where the result
  // would not be finite, leaves all three as they were and returns false.
  template <Method method>
  FASTMLP_INLINE auto apply(T summed_gradient, T& parameter, T& first, T& second) const {
    const T g = summed_gradient * gradient_scale + l2 * parameter;
    T m = T{}, v = T{}, direction = gain * g;
    if constexpr (method == Method::adam) {
      m = beta1 * first + rest1 * g;
      v = beta2 * second + rest2 * g * g;
      direction = m / (Elementary<T>::sqrt(v) + epsilon);
    } else if constexpr (method != Method::sgd) {
      m = beta1 * first + direction;
      direction = method == Method::nesterov ? direction + beta1 * m : m;
    }
    const T moved = shrink * parameter - rate * direction;
    const auto finite = is_finite(moved + v);
    parameter = finite ? moved : parameter;
    if constexpr (moment_count(method) > 0) first = finite ? m : first;
    if constexpr (moment_count(method) > 1) second = finite ? v : second;
    return finite;
  }
};

// Calls `visit` with the method as a compile-time constant, `decltype(tag)::value`.
template <class Visit>
FASTMLP_INLINE void with_method(Method method, Visit&& visit) {
  switch (method) {
    case Method::sgd:
      return visit(std::integral_constant<Method, Method::sgd>{});
    case Method::momentum:
      return visit(std::integral_constant<Method, Method::momentum>{});
    case Method::nesterov:
      return visit(std::integral_constant<Method, Method::nesterov>{});
    case Method::adam:
      return visit(std::integral_constant<Method, Method::adam>{});
  }
}

}  // namespace fastmlp::math
