#pragma once

#include <cstdint>

#include "core/portable.h"

namespace fastmlp::cpu {

// Flushes denormals to zero and rounds to nearest on this thread, for as long as it lives.
// Adam's moments decay into denormals, which are many times slower.
class FlushDenormals {
 public:
  FASTMLP_INLINE FlushDenormals() : saved_(mode()) { set_mode(flushing); }
  FASTMLP_INLINE ~FlushDenormals() { set_mode(saved_); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

  // Calls back to Python in the caller's own mode.
  FASTMLP_INLINE bool ask(bool (*question)()) const {
    set_mode(saved_);
    const bool answer = question();
    set_mode(flushing);
    return answer;
  }

 private:
#if defined(__x86_64__)
  // MXCSR: flush to zero, denormals are zero, and every exception masked.
  static constexpr std::uint32_t flushing = 0x9FC0;
  static FASTMLP_INLINE std::uint64_t mode() { return __builtin_ia32_stmxcsr(); }
  static FASTMLP_INLINE void set_mode(std::uint32_t bits) {
    asm volatile("ldmxcsr %0" : : "m"(bits) : "memory");
  }
#elif defined(__aarch64__)
  static constexpr std::uint64_t flushing = 1U << 24;  // FPCR.FZ
  static FASTMLP_INLINE std::uint64_t mode() {
    std::uint64_t bits;
    asm volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }
  static FASTMLP_INLINE void set_mode(std::uint64_t bits) {
    asm volatile("msr fpcr, %0" : : "r"(bits) : "memory");
  }
#else
#error "fastmlp supports x86-64 and aarch64"
#endif
  std::uint64_t saved_;
};

}  // namespace fastmlp::cpu
