// How the CPU back end cuts matrices up: into panels of columns, and into shares for threads.
#pragma once

#include <cstdint>

#include "core/portable.h"

namespace fastmlp::cpu {

inline constexpr Index cache_line = 64;

// How products treat their operands. `paired` keeps two bfloat16 values in each 32-bit word, for
// vdpbf16ps; `rounded` gives the same rounding through the float32 kernel.
enum class Rounding : std::uint8_t { exact, rounded, paired };

// How to write lines that other cores hold copies of. A cached store must first take each line
// from them, which between dies is several times slower than going through memory.
enum class Store : std::uint8_t { cached, streamed };

// How many words `depth` values take along the summed axis.
FASTMLP_INLINE Index packed_depth(Index depth, Rounding rounding) {
  return rounding == Rounding::paired ? (depth + 1) / 2 : depth;
}

// What the kernels of one instruction set and type are built around.
struct Geometry {
  Index scalar_bytes;
  Index lanes;          // values in a vector
  Index panel_vectors;  // vectors across the microkernel

  // A row pitch of whole vectors. A multiple of 512 bytes would crowd a few cache sets.
  [[nodiscard]] FASTMLP_INLINE Index pitch(Index width) const {
    const Index padded = round_up(width, lanes);
    return padded * scalar_bytes % 512 == 0 ? padded + cache_line / scalar_bytes : padded;
  }
};

// A matrix that is padded to whole vectors in each row.
template <class S>
struct Rows {
  S* data;
  Index pitch;
  FASTMLP_INLINE S* operator[](Index row) const { return data + row * pitch; }
};

// A matrix with any strides, in elements.
template <class S>
struct Strided {
  S* data;
  Index row_stride, col_stride;
  [[nodiscard]] FASTMLP_INLINE S* at(Index row, Index col) const {
    return data + row * row_stride + col * col_stride;
  }
  [[nodiscard]] FASTMLP_INLINE Strided from(Index row, Index col) const {
    return {at(row, col), row_stride, col_stride};
  }
  [[nodiscard]] FASTMLP_INLINE Strided transposed() const { return {data, col_stride, row_stride}; }
};

struct Range {
  Index begin, end;
  [[nodiscard]] FASTMLP_INLINE Index size() const { return end - begin; }
};

// Part `index` of [0, count), cut into `parts` that differ by at most one.
FASTMLP_INLINE Range share(Index count, Index index, Index parts) {
  if (parts == 1) return {0, count};
  return {count * index / parts, count * (index + 1) / parts};
}

// Columns in panels of whole vectors, as equal as can be: 7 vectors are 4 + 3, and 5 are 3 + 2.
// A packed matrix holds its panels one after another, each row by row.
struct Panels {
  Index columns = 0, lanes = 1, count = 0, narrow = 0, wide_count = 0;

  Panels() = default;
  FASTMLP_INLINE Panels(Index columns, const Geometry& geometry)
      : columns(columns), lanes(geometry.lanes) {
    const Index vectors = ceil_div(columns, lanes);
    count = greater(ceil_div(vectors, geometry.panel_vectors), 1);
    narrow = vectors / count;
    wide_count = vectors % count;
  }
  [[nodiscard]] FASTMLP_INLINE Index start(Index panel) const {
    return (panel * narrow + lesser(panel, wide_count)) * lanes;
  }
  [[nodiscard]] FASTMLP_INLINE Index width(Index panel) const {
    return (narrow + (panel < wide_count ? 1 : 0)) * lanes;
  }
  // The width without padding.
  [[nodiscard]] FASTMLP_INLINE Index used(Index panel) const {
    return lesser(width(panel), columns - start(panel));
  }
  [[nodiscard]] FASTMLP_INLINE Index padded() const { return start(count); }
  [[nodiscard]] FASTMLP_INLINE Index containing(Index column) const {
    const Index vector = column / lanes, in_wide = wide_count * (narrow + 1);
    return vector < in_wide ? vector / (narrow + 1) : wide_count + (vector - in_wide) / narrow;
  }
};

struct Block {
  Range rows, panels;
};

// Gives `visit` the blocks, at most three, of one thread's equal share of a matrix. Shares run
// down each panel in turn, so a thread meets the same weights in every pass, and are cut at
// multiples of `grain` rows. With one panel and a grain of 1, they are those of `share`.
template <class Visit>
FASTMLP_INLINE void for_share(Index rows, Index grain, const Panels& panels, Index index,
                              Index parts, Visit&& visit) {
  Block blocks[3] = {{{0, rows}, {0, panels.count}}};
  if (parts > 1) {
    const Index grains = ceil_div(rows, grain), total = grains * panels.padded();
    Index panel[2], row[2];
    for (int side = 0; side < 2; ++side) {
      const Index cut = total * (index + side) / parts;
      panel[side] = panels.containing(cut / grains);
      const Index within = cut - panels.start(panel[side]) * grains;
      row[side] = lesser(within / panels.width(panel[side]) * grain, rows);
    }
    const bool one_panel = panel[0] == panel[1];
    const Index first_whole = panel[0] + (row[0] > 0 || one_panel ? 1 : 0);
    blocks[0] = {{row[0], one_panel ? row[1] : rows}, {panel[0], first_whole}};
    blocks[1] = {{0, rows}, {first_whole, panel[1]}};
    blocks[2] = {{0, one_panel ? 0 : row[1]}, {panel[1], panel[1] + 1}};
  }
  for (const Block& block : blocks) {
    if (block.rows.size() > 0 && block.panels.size() > 0) visit(block);
  }
}

}  // namespace fastmlp::cpu
