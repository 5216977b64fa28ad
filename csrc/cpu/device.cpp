// Chooses the instruction set, and starts the stand-alone kernels.
#include "cpu/device.h"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "cpu/engine.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

namespace fastmlp::cpu {
namespace {

const InstructionSet& best_instruction_set(std::string_view cap) {
  if (!cap.empty() && cap != "avx512" && cap != "avx2" && cap != "baseline") {
    throw std::invalid_argument("FASTMLP_ISA must be one of avx512, avx2, baseline; got '" +
                                std::string(cap) + "'");
  }
#ifdef __x86_64__
  if (cap == "baseline" || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
    return baseline;
  }
  const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                    __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  return wide && cap != "avx2" ? avx512 : avx2;
#else
  return baseline;
#endif
}

Rounding bfloat16_rounding([[maybe_unused]] const InstructionSet& set) {
#ifdef __x86_64__
  // vdpbf16ps doubles the rate on Zen 4 and 5, and is reported slower than float32 on Xeons.
  if (&set == &avx512 && __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd")) {
    return Rounding::paired;
  }
#endif
  return Rounding::rounded;
}

template <class S>
Strided<S> strided(const Array& array) {
  constexpr Index size = sizeof(S);
  return {reinterpret_cast<S*>(array.data), array.row_stride / size, array.col_stride / size};
}

// The stride of an axis of length one means nothing, so call it contiguous.
template <class S>
Strided<S> tidied(const Array& array) {
  Strided<S> matrix = strided<S>(array);
  if (array.cols == 1) matrix.col_stride = 1;
  if (array.rows == 1) matrix.row_stride = 1;
  return matrix;
}

double elements(const Array& array) {
  return static_cast<double>(array.rows) * static_cast<double>(array.cols);
}

}  // namespace

CpuDevice::CpuDevice(std::string_view cap, Split forced)
    : set_(best_instruction_set(cap)), bfloat16_(bfloat16_rounding(set_)), forced_(forced) {}

int CpuDevice::threads_for(double cycles) const {
  return cpu::threads_for(useful_threads(cycles), forced_.threads());
}

template <class Call>
void CpuDevice::with_kernels(const Array& out, Call&& call) const {
  if (out.rows == 0 || out.cols == 0) return;
  out.dtype == DType::f32 ? call(set_.single) : call(set_.twice);
}

std::unique_ptr<Engine> CpuDevice::make_engine(const std::vector<Index>& sizes,
                                               Precision precision) {
  if (precision == Precision::float64)
    return cpu::make_engine(set_.twice, sizes, Rounding::exact, forced_);
  const Rounding rounding = precision == Precision::bfloat16 ? bfloat16_ : Rounding::exact;
  return cpu::make_engine(set_.single, sizes, rounding, forced_);
}

void CpuDevice::matmul(const Array& A, const Array& B, const Array& bias, math::Activation g,
                       Precision precision, const Array& out) {
  with_kernels(out, [&]<class S>(const Kernels<S>& kernels) {
    const Strided<const S> column = {reinterpret_cast<const S*>(bias.data),
                                     strided<S>(bias).row_stride, 0};
    const Matmul<S> product = {tidied<const S>(A),
                               tidied<const S>(B),
                               column,
                               tidied<S>(out),
                               out.rows,
                               A.cols,
                               out.cols,
                               g,
                               precision == Precision::bfloat16 ? bfloat16_ : Rounding::exact};
    const double vectors = elements(out) * static_cast<double>(A.cols) / 2 +
                           2 * (elements(A) + elements(B) + elements(out));
    const int threads = threads_for(vectors / static_cast<double>(kernels.geometry.lanes));
    const ScratchLease<S> scratch(threads);
    for_each_thread(threads, [&](int index) {
      kernels.matmul(product, scratch.data()[index].gemm, index, threads);
    });
  });
}

void CpuDevice::transform(Map what, math::Activation g, Array Z, Array b, Array out) const {
  // Run along whichever axis is the closer packed, and along all rows at once if they adjoin.
  if (out.cols == 1 || (out.rows > 1 && std::abs(out.row_stride) < std::abs(out.col_stride))) {
    for (Array* array : {&Z, &b, &out}) *array = array->transposed();
  }
  const auto adjoining = [&](const Array& array) {
    return array.row_stride == out.cols * array.col_stride;
  };
  if (adjoining(Z) && adjoining(b) && adjoining(out)) out.cols *= std::exchange(out.rows, 1);
  with_kernels(out, [&]<class S>(const Kernels<S>& kernels) {
    const Elementwise<S> job = {
        strided<const S>(Z), strided<const S>(b), strided<S>(out), out.rows, out.cols, what, g};
    const bool cheap = what != Map::log && g <= math::Activation::leaky_relu;
    const double cycles =
        elements(out) / static_cast<double>(kernels.geometry.lanes) * (cheap ? 3 : 10);
    const int threads = threads_for(cycles);
    for_each_thread(threads, [&](int index) { kernels.elementwise(job, index, threads); });
  });
}

void CpuDevice::add(const Array& Z, const Array& b, const Array& out) {
  transform(Map::activation, math::Activation::identity, Z, b, out);
}

void CpuDevice::map(Map what, math::Activation g, const Array& Z, const Array& out) {
  transform(what, g, Z, {}, out);
}

void CpuDevice::row_means(const Array& Z, const Array& out) {
  with_kernels(out, [&]<class S>(const Kernels<S>& kernels) {
    const Elementwise<S> job = {strided<const S>(Z), {}, strided<S>(out), Z.rows, Z.cols};
    const double cycles = 2 * elements(Z) / static_cast<double>(kernels.geometry.lanes);
    const int threads = threads_for(cycles);
    for_each_thread(threads, [&](int index) { kernels.row_means(job, index, threads); });
  });
}

}  // namespace fastmlp::cpu
