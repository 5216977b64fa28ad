// The elementary functions on vectors, each within a few ulp.
// Polynomials are Chebyshev fits (mpmath.chebyfit) of the function named, highest power first.
#pragma once

#include <limits>

#include "cpu/kernels/simd.h"
#include "math/elementary.h"

namespace fastmlp::cpu {
namespace {

template <class S>
struct Constants;

template <>
struct Constants<float> {
  // (expm1(r) - r) / r^2 for |r| <= log(2) / 2
  static constexpr float expm1[] = {0.00139262508, 0.00836323288, 0.0416665542, 0.166665767, 0.5};
  // (2 atanh(s) / s - 2) / s^2 in s^2, for |s| <= 0.172
  static constexpr float log[] = {0.295809859, 0.399887577, 0.666666851};
  // (sin(r) / r - 1) / r^2 in r^2, for |r| <= pi / 2
  static constexpr float sin[] = {-2.40763731e-8, 2.75362983e-6, -1.98410844e-4, 0.00833333276,
                                  -0.166666667};
  // erfc(x) exp(x^2) / t in 2 t - 1, where t = 3 / (3 + x), for 0 <= x <= 28
  static constexpr float erfc[] = {9.46481271e-5, -1.34407006e-4, -0.00102859296, -4.29532434e-4,
                                   0.00895320016, 0.039848212,    0.103486887,    0.196742339,
                                   0.294464934,   0.358002308};
  // Sums of parts so short that their products with the integers in use are exact.
  static constexpr float log2[] = {0x1.62e4p-1, 1.4286068203094172e-6};
  static constexpr float half_pi[] = {0x1.92p+0, 0x1.fb4p-12, 0x1.444p-24, 0x1.68cp-39,
                                      0x1.1a6264p-54};
  static constexpr float sin_limit = 0x1p13, exp_limit = 105, expm1_limit = 80;
};

template <>
struct Constants<double> {
  static constexpr double expm1[] = {2.0914755325893202e-9,
                                     2.5105312729622102e-8,
                                     2.755727347871858e-7,
                                     2.7557255170000887e-6,
                                     2.4801587325677462e-5,
                                     1.9841269875002279e-4,
                                     0.0013888888888883711,
                                     0.0083333333333260831,
                                     0.04166666666666667,
                                     0.16666666666666671,
                                     0.5};
  static constexpr double log[] = {0.14617807153417325, 0.15331611722055008, 0.18182892432536871,
                                   0.22222211089379496, 0.28571428626253838, 0.39999999999898891,
                                   0.66666666666666697};
  static constexpr double sin[] = {2.7311288666722242e-15, -7.6439449109889182e-13,
                                   1.6058976515758236e-10, -2.5052107604683422e-8,
                                   2.7557319219066356e-6,  -1.9841269841254614e-4,
                                   0.0083333333333333154,  -0.16666666666666667};
  static constexpr double erfc[] = {
      9.9665736147048443e-10, -4.5419461595876912e-10, -1.2372526695740131e-8,
      1.4191724315238332e-8,  7.1947114173160541e-8,   -1.337049833558627e-7,
      -3.2833958015118428e-7, 9.1978121709086187e-7,   1.5807708763065809e-6,
      -5.8225082016513401e-6, -1.0131977866680998e-5,  3.5853520981524663e-5,
      9.2259128469764013e-5,  -1.8276984106957399e-4,  -0.0010113539808825467,
      -4.0413888157457992e-4, 0.0089424115400990667,   0.039842587096069307,
      0.10348908730023586,    0.19674278570136111,     0.29446481772329407,
      0.35800230236277992};
  static constexpr double log2[] = {0x1.62e42fefa3p-1, 2.8235290563031577e-13};
  static constexpr double half_pi[] = {0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69,
                                       0x1.b839a252049c1p-104};
  static constexpr double sin_limit = 0x1p20, exp_limit = 750, expm1_limit = 700;
};

template <class S>
class VectorMath {
  using V = Vector<S>;
  using B = Bits<S>;
  using C = Constants<S>;
  using Limits = std::numeric_limits<S>;

 public:
  using Scalar = S;

  static FASTMLP_INLINE V abs(V x) { return bit_cast<V>(bits(x) & ~sign_bit()); }

  static FASTMLP_INLINE V sqrt(V x) {
    V root;
    for (Index i = 0; i < lanes<S>; ++i) {
      root[i] = sizeof(S) == 4 ? __builtin_sqrtf(x[i]) : __builtin_sqrt(x[i]);
    }
    return root;
  }

  static FASTMLP_INLINE V exp(V x) {
    V n;
    const V mantissa = 1 + reduced_expm1(clamp(x, C::exp_limit), n);
#ifdef __AVX512F__
    if constexpr (sizeof(S) == 4) return _mm512_maskz_scalef_ps(-1, mantissa, n);
    if constexpr (sizeof(S) == 8) return _mm512_maskz_scalef_pd(-1, mantissa, n);
#else
    // In two halves, so that overflow and gradual underflow come out right.
    const V half = nearest(n * S{0.5});
    return mantissa * power_of_two(half) * power_of_two(n - half);
#endif
  }

  // Every caller's argument is at most 0. Past `expm1_limit` the result stops growing.
  static FASTMLP_INLINE V expm1(V x) {
    V n;
    const V reduced = reduced_expm1(clamp(x, C::expm1_limit), n);
    const V scale = power_of_two(n);
    return scale * reduced + (scale - 1);
  }

  static FASTMLP_INLINE V log(V x) {
    constexpr S lift = S{1} / Limits::epsilon();
    const auto subnormal = x < Limits::min();
    const V result =
        normal_log(subnormal ? x * lift : x, subnormal ? broadcast<S>(-mantissa_bits) : V{});
    const V ordinary = x < infinity ? result : x;
    return x <= 0 ? (x == 0 ? broadcast(-infinity) : broadcast(not_a_number)) : ordinary;
  }

  // For x in [0, 1], as every caller's is. The second term restores what 1 + x rounded away.
  static FASTMLP_INLINE V log1p(V x) {
    const V sum = 1 + x;
    return normal_log(sum, V{}) + (x - (sum - 1)) * (1 - S{0.5} * x);
  }

  static FASTMLP_INLINE V tanh(V x) {
    const V e = expm1(-2 * abs(x));
    return bit_cast<V>(bits(abs(e / (e + 2))) | (bits(x) & sign_bit()));
  }

  static FASTMLP_INLINE V sin(V x) { return sine<0>(x); }
  static FASTMLP_INLINE V cos(V x) { return x == 0 ? broadcast(S{1}) : sine<1>(x); }

  static FASTMLP_INLINE V erfc(V x) {
    const V size = abs(clamp(x, 28));
    const V t = 3 / (3 + size);
    const V tail = exp(-size * size) * t * polynomial(2 * t - 1, C::erfc);
    return x < 0 ? 2 - tail : tail;
  }

 private:
  static constexpr int mantissa_bits = Limits::digits - 1;
  static constexpr S infinity = Limits::infinity(), not_a_number = Limits::quiet_NaN();
  // Adding this rounds a small number to an integer, and leaves that in the low bits.
  static constexpr S rounder = S{1.5} / Limits::epsilon();

  static FASTMLP_INLINE B bits(V x) { return bit_cast<B>(x); }
  static FASTMLP_INLINE B sign_bit() { return bits(-V{}); }
  static FASTMLP_INLINE V nearest(V x) { return (x + rounder) - rounder; }

  static FASTMLP_INLINE V clamp(V x, S limit) {
    return larger(broadcast(-limit), smaller(broadcast(limit), x));
  }

  static FASTMLP_INLINE V power_of_two(V n) {
    return bit_cast<V>(bits(n + (rounder + (Limits::max_exponent - 1))) << mantissa_bits);
  }

  template <int count>
  static FASTMLP_INLINE V polynomial(V x, const S (&coefficients)[count]) {
    V sum = broadcast(coefficients[0]);
#pragma GCC unroll 32
    for (int i = 1; i < count; ++i) sum = sum * x + coefficients[i];
    return sum;
  }

  // expm1(r), where x = n log(2) + r.
  static FASTMLP_INLINE V reduced_expm1(V x, V& n) {
    n = nearest(x * static_cast<S>(1.4426950408889634));
    const V r = (x - n * C::log2[0]) - n * C::log2[1];
    return r + r * r * polynomial(r, C::expm1);
  }

  // log(x 2^extra) for a normal x, which is 2^n (1 + f) with 1 + f within a factor sqrt(2) of 1.
  static FASTMLP_INLINE V normal_log(V x, V extra) {
    const B one = bits(broadcast(S{1}));
    const B shifted = bits(x) + (one - bits(broadcast(static_cast<S>(0.7071067811865476))));
    const B exponent = shifted >> mantissa_bits;
    const V f = bit_cast<V>(bits(x) + one - (exponent << mantissa_bits)) - 1;
    const V biased = bit_cast<V>(bits(broadcast(rounder)) + exponent);
    const V n = biased - (rounder + (Limits::max_exponent - 1)) + extra;
    const V s = f / (2 + f);
    const V small = s * (s * s * polynomial(s * s, C::log) - f) + n * C::log2[1];
    return (f + small) + n * C::log2[0];
  }

  // sin(x + quarter_turns pi / 2), where x + quarter_turns pi / 2 = n pi + r.
  template <int quarter_turns>
  static FASTMLP_INLINE V sine(V x) {
    const V turns = x * static_cast<S>(0.3183098861837907);
    const V rounded = (quarter_turns == 0 ? turns : turns + S{0.5}) + rounder;
    const V k = 2 * (rounded - rounder) - quarter_turns;
    V r = x;
#pragma GCC unroll 8
    for (const S part : C::half_pi) r -= k * part;
    r = bit_cast<V>(bits(r) ^ (bits(rounded) << (8 * sizeof(S) - 1)));
    const V result = r + r * (r * r) * polynomial(r * r, C::sin);
    if (any(abs(x) > C::sin_limit)) [[unlikely]]
      return huge_sine(x, result, quarter_turns);
    return result;
  }

  static FASTMLP_APART V huge_sine(V x, V result, int quarter_turns) {
    for (Index i = 0; i < lanes<S>; ++i) {
      if (x[i] >= -C::sin_limit && x[i] <= C::sin_limit) continue;
      result[i] = quarter_turns == 0 ? __builtin_sin(x[i]) : __builtin_cos(x[i]);
    }
    return result;
  }
};

}  // namespace
}  // namespace fastmlp::cpu

template <>
struct fastmlp::math::Elementary<fastmlp::cpu::Vector<float>> : cpu::VectorMath<float> {};
template <>
struct fastmlp::math::Elementary<fastmlp::cpu::Vector<double>> : cpu::VectorMath<double> {};
