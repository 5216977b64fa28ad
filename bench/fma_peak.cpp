// Prints the GFLOP/s of nothing but multiply-adds on every core: float32, float64 and bfloat16.
#include <omp.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#if defined(__AVX512F__)
constexpr int vector_bytes = 64;
#elif defined(__AVX__)
constexpr int vector_bytes = 32;
#else
constexpr int vector_bytes = 16;
#endif
// Enough independent sums to hide the latency of two pipes, and few enough for 16 registers.
constexpr int chains = 14;
constexpr long iterations = 1'000'000;
constexpr int trials = 30;

// The compiler can see neither the operands nor what becomes of the result, so it keeps every step.
volatile double opaque = 0.5;

template <class T, class Accumulate, int... chain>
double run_chains(Accumulate accumulate, std::integer_sequence<int, chain...>) {
  typedef T Vector __attribute__((vector_size(vector_bytes)));
  const Vector a = Vector{} + T(opaque);
  return [&](auto... sums) {
    for (long i = 0; i < iterations; ++i) (accumulate(sums, a), ...);
    const Vector total = (sums + ...);
    double result = 0;
    for (unsigned lane = 0; lane < vector_bytes / sizeof(T); ++lane) result += total[lane];
    return result;
  }(a * T(chain + 2)...);
}

template <class T, class Accumulate>
double peak(int products_per_lane, Accumulate accumulate) {
  double best = 0;
  for (int trial = 0; trial < trials; ++trial) {
    const double start = omp_get_wtime();
    double result = 0;
#pragma omp parallel reduction(+ : result)
    result += run_chains<T>(accumulate, std::make_integer_sequence<int, chains>{});
    opaque = result > 0 ? 0.5 : 0.25;
    const double flops = 2.0 * products_per_lane * vector_bytes / sizeof(T) * chains * iterations;
    best = std::max(best, flops * omp_get_max_threads() / (omp_get_wtime() - start) / 1e9);
  }
  return best;
}

int main() {
  const auto fma = [](auto& sum, auto a) { sum = sum * a + a; };
  const double float32 = peak<float>(1, fma);
  double bfloat16 = float32;
#if defined(__AVX512BF16__)
  const auto pairs = [](auto& sum, auto a) { asm("vdpbf16ps %1, %1, %0" : "+v"(sum) : "v"(a)); };
  bfloat16 = std::max(float32, peak<float>(2, pairs));
#endif
  std::printf("%f %f %f\n", float32, peak<double>(1, fma), bfloat16);
}
