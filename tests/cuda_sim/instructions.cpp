// Warp-wide instructions, asynchronous copies, and the checks and counts of memory accesses.
#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <span>
#include <vector>

#include "cuda/ptx.cuh"
#include "machine.h"

namespace sim {
namespace {

using namespace fastmlp::cuda;
constexpr int bank_count = 32, bank_bytes = 4, matrix_row_bytes = 16;

template <class Operands>
std::span<Operands* const, warp_size> as(void* const* operands) {
  return std::span<Operands* const, warp_size>(reinterpret_cast<Operands* const*>(operands),
                                               warp_size);
}

bool all_present(void* const* operands) {
  return std::find(operands, operands + warp_size, nullptr) == operands + warp_size;
}

void require_full_mask(unsigned mask) {
  if (mask != all_lanes) fault("the simulator takes only full warp masks");
}

bool in_shared(const void* at, int bytes) {
  const auto offset =
      reinterpret_cast<std::size_t>(at) - reinterpret_cast<std::size_t>(shared.data);
  return offset < shared.bytes && offset + bytes <= shared.bytes;
}

// What the lanes of a warp asked of shared memory at one place in the code, in order.
struct Site {
  int bytes;
  std::array<std::vector<std::size_t>, warp_size> offsets;
};
std::map<const void*, Site> sites;

// Shared memory serves 128 bytes' worth of lanes at a time. Each extra word in a bank is a replay.
void count_conflicts(const Site& site, std::size_t turn) {
  const int group = bank_count * bank_bytes / std::clamp(site.bytes, bank_bytes, 16);
  ++counters.shared_accesses;
  for (int first = 0; first < warp_size; first += group) {
    std::array<std::set<std::size_t>, bank_count> words;
    std::size_t deepest = 1;
    for (const auto& offsets : std::span(site.offsets).subspan(first, group)) {
      if (turn >= offsets.size()) continue;
      auto& bank = words[offsets[turn] / bank_bytes % bank_count];
      bank.insert(offsets[turn] / bank_bytes);
      deepest = std::max(deepest, bank.size());
    }
    counters.bank_conflicts += static_cast<std::int64_t>(deepest) - 1;
  }
}

void check_alignment(const void* at, int alignment) {
  if (reinterpret_cast<std::size_t>(at) % alignment != 0) fault("a misaligned access");
}

void record_shared(const void* at, int bytes, const void* site) {
  if (!in_shared(at, bytes)) fault("an access outside the block's shared memory");
  if (settings.count_bank_conflicts == 0) return;
  sites[site].bytes = bytes;
  sites[site].offsets[lane()].push_back(static_cast<const char*>(at) - shared.data);
}

void record_global(const void* at, int bytes, bool written) {
  if (space_of(at, bytes) == Space::pageable) fault("an access outside any allocation");
  (written ? counters.global_bytes_written : counters.global_bytes_read) += bytes;
}

struct Shuffle {
  std::uint64_t given, received;
  int source;
};

bool run_shuffle(void* const* operands) {
  const auto warp = as<Shuffle>(operands);
  for (Shuffle* one : warp) {
    if (one == nullptr) continue;
    if (warp[one->source] == nullptr) return false;
    one->received = warp[one->source]->given;
  }
  return true;
}

bool run_ballot(void* const* operands) {
  const auto warp = as<unsigned>(operands);
  unsigned all = 0;
  for (const unsigned* vote : warp) all |= vote != nullptr ? *vote : 0;
  for (unsigned* vote : warp) {
    if (vote != nullptr) *vote = all;
  }
  return true;
}

struct Mma {
  float* c;
  fastmlp::math::BFloat16 a[8], b[4];
};

bool run_mma(void* const* operands) {
  if (!all_present(operands)) return false;
  const auto warp = as<Mma>(operands);
  using Row = float __attribute__((vector_size(mma_n * sizeof(float))));
  float a[mma_m][mma_k];
  Row b[mma_k];
  Row c[mma_m] = {};
  for (int lane = 0; lane < warp_size; ++lane) {
#pragma GCC unroll 8
    for (int e = 0; e < 8; ++e)
      a[lanes::of_a(lane, e).row][lanes::of_a(lane, e).col] = warp[lane]->a[e];
#pragma GCC unroll 4
    for (int e = 0; e < 4; ++e)
      b[lanes::of_b(lane, e).row][lanes::of_b(lane, e).col] = warp[lane]->b[e];
  }
  for (int k = 0; k < mma_k; ++k) {
#pragma GCC unroll 16
    for (int row = 0; row < mma_m; ++row) c[row] += a[row][k] * b[k];
  }
  for (int lane = 0; lane < warp_size; ++lane) {
#pragma GCC unroll 4
    for (int e = 0; e < 4; ++e)
      warp[lane]->c[e] += c[lanes::of_c(lane, e).row][lanes::of_c(lane, e).col];
  }
  ++counters.mma_instructions;
  return true;
}

struct MatrixLoad {
  std::uint32_t* to;
  const std::uint16_t* row;
};

template <bool transposed>
bool run_matrix_load(void* const* operands) {
  if (!all_present(operands)) return false;
  const auto warp = as<MatrixLoad>(operands);
  for (int lane = 0; lane < warp_size; ++lane) {
#pragma GCC unroll 4
    for (int matrix = 0; matrix < 4; ++matrix) {
      const auto element = [&](int e) -> std::uint32_t {
        const lanes::Cell cell = lanes::of_matrix(lane, e, transposed);
        return warp[8 * matrix + cell.row]->row[cell.col];
      };
      warp[lane]->to[matrix] = element(0) | element(1) << 16;
    }
  }
  return true;
}

struct MatrixStore {
  std::uint16_t* row;
  std::uint16_t from[8];
};

bool run_matrix_store(void* const* operands) {
  if (!all_present(operands)) return false;
  const auto warp = as<MatrixStore>(operands);
  for (int lane = 0; lane < warp_size; ++lane) {
#pragma GCC unroll 8
    for (int e = 0; e < 8; ++e) {
      const lanes::Cell cell = lanes::of_matrix(lane, e % 2);
      warp[e / 2 * 8 + cell.row]->row[cell.col] = warp[lane]->from[e];
    }
  }
  return true;
}

struct Copy {
  void* to;
  const void* from;
  int bytes, valid_bytes;
  int age;  // how many commits have followed it
};
std::array<std::vector<Copy>, 1024> copies;
bool any_copies;

}  // namespace

std::uint64_t shuffle_bits(unsigned mask, std::uint64_t bits, int source_lane) {
  require_full_mask(mask);
  Shuffle operands{bits, 0, source_lane % warp_size};
  meet_warp(run_shuffle, &operands);
  return operands.received;
}

unsigned ballot(unsigned mask, bool vote) {
  require_full_mask(mask);
  unsigned bits = vote ? 1U << lane() : 0;
  meet_warp(run_ballot, &bits);
  return bits;
}

void mma_bf16(float* c, const std::uint32_t* a, std::uint32_t b0, std::uint32_t b1) {
  if (settings.compute_capability < 80) fault("bfloat16 mma needs sm_80");
  Mma operands{c, {}, {}};
  const std::uint32_t b[] = {b0, b1};
  std::memcpy(operands.a, a, sizeof operands.a);
  std::memcpy(operands.b, b, sizeof operands.b);
  meet_warp(run_mma, &operands);
}

void load_matrices(std::uint32_t* to, const void* row, bool transposed) {
  check_alignment(row, matrix_row_bytes);
  record_shared(row, matrix_row_bytes, __builtin_return_address(0));
  MatrixLoad operands{to, static_cast<const std::uint16_t*>(row)};
  meet_warp(transposed ? run_matrix_load<true> : run_matrix_load<false>, &operands);
}

void store_matrices(void* row, const std::uint32_t* from) {
  check_alignment(row, matrix_row_bytes);
  record_shared(row, matrix_row_bytes, __builtin_return_address(0));
  MatrixStore operands{static_cast<std::uint16_t*>(row), {}};
  std::memcpy(operands.from, from, sizeof operands.from);
  meet_warp(run_matrix_store, &operands);
}

void prefetch(const void* at) {
  if (space_of(at, 1) == Space::pageable) fault("a prefetch outside any allocation");
}

void record_access(const void* at, int bytes, int alignment, bool written) {
  check_alignment(at, alignment);
  if (in_shared(at, 1)) return record_shared(at, bytes, __builtin_return_address(0));
  record_global(at, bytes, written);
}

void settle_shared_accesses() {
  for (const auto& [address, site] : sites) {
    std::size_t turns = 0;
    for (const auto& offsets : site.offsets) turns = std::max(turns, offsets.size());
    for (std::size_t turn = 0; turn < turns; ++turn) count_conflicts(site, turn);
  }
  sites.clear();
}

// A copy may land at any time before its wait. So the destination is spoilt at once, and filled
// only at the wait.
void copy_async(void* to, const void* from, int bytes, int valid_bytes) {
  if (valid_bytes < 0 || valid_bytes > bytes) fault("cp.async with a bad source size");
  check_alignment(to, bytes);
  check_alignment(from, bytes);
  record_shared(to, bytes, __builtin_return_address(0));
  if (valid_bytes > 0) record_global(from, valid_bytes, false);
  std::memset(to, 0xFF, bytes);
  copies[thread_rank()].push_back({to, from, bytes, valid_bytes, 0});
  any_copies = true;
}

void commit_copies() {
  for (Copy& copy : copies[thread_rank()]) ++copy.age;
}

void await_copies(int pending) {
  std::erase_if(copies[thread_rank()], [&](const Copy& copy) {
    if (copy.age <= pending) return false;
    std::memset(copy.to, 0, copy.bytes);
    if (copy.valid_bytes > 0) std::memcpy(copy.to, copy.from, copy.valid_bytes);
    return true;
  });
}

void forget_copies() {
  if (!exchange(&any_copies, false)) return;
  for (auto& unfinished : copies) unfinished.clear();
}

}  // namespace sim
