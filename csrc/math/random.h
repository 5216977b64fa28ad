// Counter-based randomness. Dropout masks and shuffles are functions of the seed and the step,
// so every thread and device agrees on them, and a saved model has no generator to restore.
#pragma once

#include <cstdint>

#include "core/portable.h"

namespace fastmlp::math {

// A new key from a key and a counter, by SplitMix64's finaliser.
FASTMLP_INLINE std::uint64_t derive_key(std::uint64_t key, std::uint64_t counter) {
  std::uint64_t x = key + (counter + 1) * 0x9E3779B97F4A7C15ULL;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
  return x ^ (x >> 31);
}

// Mixes a 32-bit word, or a vector of them, with the multipliers of Wellons's lowbias32.
template <class Word>
FASTMLP_INLINE Word mix(Word x) {
  x = (x ^ (x >> 16)) * 0x7FEB352DU;
  return (x ^ (x >> 15)) * 0x846CA68BU;
}

// The masks of one layer at one step. Layers count from 1; stream 0 of a step is its shuffle.
struct Dropout {
  std::uint64_t key = 0;
  std::uint32_t threshold = 0;
  double gain = 1;  // what a kept unit is multiplied by

  Dropout() = default;
  FASTMLP_INLINE Dropout(double rate, std::uint64_t seed, Index step, int layer)
      : key(derive_key(derive_key(seed, step), layer)),
        threshold(static_cast<std::uint32_t>(rate * 0x1p32)),
        gain(1 / (1 - rate)) {}

  // `sample` is the position in the batch.
  [[nodiscard]] FASTMLP_INLINE std::uint32_t sample_key(Index sample) const {
    return static_cast<std::uint32_t>(derive_key(key, sample));
  }
  template <class Word>
  [[nodiscard]] FASTMLP_INLINE auto keeps(std::uint32_t sample_key, Word unit) const {
    return mix(unit * 0x9E3779B9U + sample_key) >= threshold;
  }
};

// A random permutation of [0, count) that needs no memory: a Feistel network over a rectangle
// that just covers the count, applied again whenever it lands outside.
struct Shuffle {
  static constexpr int rounds = 3;  // each changes both coordinates
  Index count;
  int low_bits = 0;
  std::uint32_t high_count;
  std::uint32_t low_keys[rounds], high_keys[rounds];

  // `step` is the step at which the epoch starts.
  FASTMLP_INLINE Shuffle(Index count, std::uint64_t seed, Index step) : count(count) {
    while ((Index{4} << (2 * low_bits)) <= count || low_bits < 2) ++low_bits;
    high_count = static_cast<std::uint32_t>(greater(((count - 1) >> low_bits) + 1, 4));
    const std::uint64_t key = derive_key(derive_key(seed, step), 0);
    for (int round = 0; round < rounds; ++round) {
      const std::uint64_t both = derive_key(key, round);
      low_keys[round] = static_cast<std::uint32_t>(both);
      high_keys[round] = static_cast<std::uint32_t>(both >> 32);
    }
  }

  // One pass through the network. The result may be past `count`.
  [[nodiscard]] FASTMLP_INLINE Index scramble(Index position) const {
    auto low = static_cast<std::uint32_t>(position) & ((1U << low_bits) - 1);
    auto high = static_cast<std::uint32_t>(position >> low_bits);
    for (int round = 0; round < rounds; ++round) {
      low ^= mix(high + low_keys[round]) >> (32 - low_bits);
      high += static_cast<std::uint32_t>(
          (std::uint64_t{mix(low + high_keys[round])} * high_count) >> 32);
      high -= high >= high_count ? high_count : 0;
    }
    return (Index{high} << low_bits) | low;
  }

  FASTMLP_INLINE Index operator()(Index position) const {
    do {
      position = scramble(position);
    } while (position >= count);
    return position;
  }
};

}  // namespace fastmlp::math
