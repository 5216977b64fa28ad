#pragma once

#include <chrono>
#include <thread>

namespace fastmlp::cpu {

// Spins for a microsecond or two, and then offers the core to others for about a millisecond.
// Returns whether `done()` came true in that time.
template <class Done>
bool wait_briefly(Done done) {
  constexpr int spins = 96, yields = 4000;
  for (int tries = 0; tries < spins + yields; ++tries) {
    if (done()) return true;
    if (tries >= spins) {
      std::this_thread::yield();
      continue;
    }
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    asm volatile("yield");
#endif
  }
  return false;
}

template <class Done>
void wait_until(Done done) {
  if (wait_briefly(done)) return;
  while (!done()) std::this_thread::sleep_for(std::chrono::microseconds(50));
}

}  // namespace fastmlp::cpu
