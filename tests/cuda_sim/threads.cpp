// Runs a grid, one block at a time. A block's threads are fibers. Warps run in a shuffled order,
// each all the way to its next barrier, which is what exposes a missing one.
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "cuda/ptx.cuh"
#include "machine.h"

namespace sim {
namespace {

using fastmlp::cuda::warp_size;
constexpr int max_threads = 1024, barrier_count = 16;
// The odd part keeps the tops of the stacks in different cache sets.
constexpr std::size_t stack_bytes = (256 << 10) + 320;

enum class Status : std::uint8_t { ready, at_warp, at_block, exited };

struct Fiber {
  void* registers[5];  // for __builtin_setjmp, which is far quicker than swapcontext
  bool started = false;
  Status status = Status::exited;
  dim3 index;
  WarpInstruction instruction = nullptr;
  void* operands = nullptr;
};

std::array<Fiber, max_threads> fibers;
Fiber scheduler;
Fiber* running = &scheduler;
const std::function<void()>* kernel_body;
const char* fault_text;
int votes, counted_votes;
bool awaited;

// The barrier at which the running warp stopped. Barrier 0 waits for all that have not exited.
struct Arrival {
  int barrier = -1, warps = 0;
} arrival;

[[gnu::noinline, gnu::no_sanitize_address]] void jump(Fiber& to) {
  __builtin_longjmp(to.registers, 1);
}

void start(Fiber& fiber);

[[gnu::noinline, gnu::no_sanitize_address]] void switch_to(Fiber& next) {
  if (__builtin_setjmp(running->registers) != 0) return;
  running = &next;
  threadIdx = next.index;
  if (!next.started) start(next);
  jump(next);
}

void pause(Status status) {
  running->status = status;
  switch_to(scheduler);
}

void fiber_main() {
  for (;;) {
    (*kernel_body)();
    pause(Status::exited);
  }
}

void start(Fiber& fiber) {
  static auto* const stacks =
      static_cast<char*>(mmap(nullptr, max_threads * stack_bytes, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks + (&fiber - fibers.data()) * stack_bytes, 0, stack_bytes};
  makecontext(&context, fiber_main, 0);
  fiber.started = true;
  setcontext(&context);
}

// Runs until every lane has exited or is at a block barrier.
void run_warp(std::span<Fiber> warp, bool backwards) {
  for (;;) {
    std::array<void*, warp_size> operands{};
    WarpInstruction instruction = nullptr;
    bool diverged = false;
    bool at_block = false;
    for (std::size_t i = 0; i < warp.size(); ++i) {
      const std::size_t lane = backwards ? warp.size() - 1 - i : i;
      Fiber& fiber = warp[lane];
      if (fiber.status == Status::exited) continue;
      switch_to(fiber);
      if (fault_text != nullptr) return;
      at_block |= fiber.status == Status::at_block;
      if (fiber.status != Status::at_warp) continue;
      diverged |= instruction != nullptr && instruction != fiber.instruction;
      instruction = fiber.instruction;
      operands[lane] = fiber.operands;
    }
    settle_shared_accesses();
    if (instruction == nullptr) return;
    if (diverged || at_block || !instruction(operands.data())) {
      fault_text = "only part of a warp reached a warp-wide instruction";
      return;
    }
  }
}

// Warps that a barrier releases run before any others, so a group of them gets as far ahead of the
// rest as it can.
void run_block(std::span<Fiber> threads, std::mt19937& random) {
  for (Fiber& fiber : threads) fiber.status = Status::ready;
  std::memset(shared.data, 0xFF, shared.bytes);
  std::size_t live = fastmlp::ceil_div(std::ssize(threads), warp_size);
  std::vector<std::size_t> ready;
  std::array<std::vector<std::size_t>, barrier_count> waiting;
  const auto release = [&](std::vector<std::size_t>& warps) {
    std::ranges::shuffle(warps, random);
    ready.insert(ready.end(), warps.begin(), warps.end());
    warps.clear();
  };
  for (std::size_t warp = 0; warp < live; ++warp) waiting[0].push_back(warp);
  while (live > 0 && fault_text == nullptr) {
    if (waiting[0].size() == live) {
      counted_votes = exchange(&votes, 0);
      release(waiting[0]);
    }
    if (ready.empty()) {
      fault_text = "warps wait at barriers that the others never reach";
      return;
    }
    const std::size_t warp = ready.back();
    ready.pop_back();
    const auto rest = threads.subspan(warp * warp_size);
    arrival = {};
    run_warp(rest.first(std::min<std::size_t>(rest.size(), warp_size)), random() % 2 == 0);
    if (arrival.barrier < 0) {
      --live;
      continue;
    }
    waiting[arrival.barrier].push_back(warp);
    if (std::ssize(waiting[arrival.barrier]) == arrival.warps) release(waiting[arrival.barrier]);
  }
}

dim3 unflatten(std::size_t rank, dim3 shape) {
  return {static_cast<unsigned>(rank % shape.x), static_cast<unsigned>(rank / shape.x % shape.y),
          static_cast<unsigned>(rank / shape.x / shape.y)};
}

void run_blocks(std::span<Fiber> threads, bool early) {
  static std::uint32_t launch_number = 0;
  std::mt19937 random(settings.seed + launch_number++);
  const std::size_t blocks = std::size_t{gridDim.x} * gridDim.y * gridDim.z;
  const std::size_t first = random() % blocks;
  for (std::size_t i = 0; i < blocks && fault_text == nullptr; ++i) {
    blockIdx = unflatten((first + blocks - i) % blocks, gridDim);
    awaited = !early;
    run_block(threads, random);
    forget_copies();
    if (!awaited && fault_text == nullptr) {
      fault_text = "a block that was launched early never awaited the previous kernel";
    }
  }
}

}  // namespace

const char* run_grid(dim3 grid, dim3 block, std::size_t shared_bytes, bool early,
                     const std::function<void()>& body) {
  gridDim = grid;
  blockDim = block;
  kernel_body = &body;
  fault_text = nullptr;
  scheduler.started = true;
  const auto threads = std::span(fibers).first(std::size_t{block.x} * block.y * block.z);
  for (std::size_t i = 0; i < threads.size(); ++i) threads[i].index = unflatten(i, block);

  constexpr std::size_t widest_access = 16;
  const bool all_recorded = settings.count_bank_conflicts != 0 || shared_bytes < widest_access;
  shared = {map_guarded(shared_bytes), shared_bytes,
            all_recorded ? 0 : shared_bytes - widest_access};
  run_blocks(threads, early);
  unmap_guarded(shared.data, shared.bytes);

  // Threads that a fault left in mid-kernel start afresh.
  for (Fiber& fiber : threads) fiber.started &= fault_text == nullptr;
  return fault_text;
}

void fault(const char* what) {
  fault_text = what;
  pause(Status::exited);
  __builtin_unreachable();
}

void meet_warp(WarpInstruction instruction, void* operands) {
  running->instruction = instruction;
  running->operands = operands;
  pause(Status::at_warp);
}

int meet_block(bool vote) {
  votes += vote ? 1 : 0;
  arrival = {0, 0};
  pause(Status::at_block);
  return counted_votes;
}

void sync_warps(int id, int warps) {
  if (id < 1 || id >= barrier_count) fault("no such barrier");
  arrival = {id, warps};
  pause(Status::at_block);
}

int thread_rank() { return static_cast<int>(running - fibers.data()); }
int lane() { return thread_rank() % warp_size; }
void await_previous_kernel() { awaited = true; }

}  // namespace sim
