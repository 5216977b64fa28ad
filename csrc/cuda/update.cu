#include "cuda/update.h"

#include <algorithm>
#include <vector>

#include "cuda/chunk.cuh"
#include "cuda/launch.cuh"
#include "cuda/sums.cuh"
#include "math/update.h"

namespace fastmlp::cuda {
namespace {

constexpr int threads = 256;
constexpr int blocks_per_multiprocessor = 2;  // which allows 128 registers
// A thread has this many partial gradients in flight, and more threads share any beyond that.
constexpr int partials_per_thread = 8;
// Leaves each slice of a block 128 contiguous bytes, a whole cache line.
constexpr int max_slices = 32;

template <class T>
__device__ __forceinline__ void operator+=(Chunk<T>& sum, const Chunk<T>& term) {
#pragma unroll
  for (int e = 0; e < Chunk<T>::size; ++e) sum.at[e] += term.at[e];
}

// What a chunk holds. A table of these costs less than finding the chunk's layer, row and column.
struct Role {
  std::uint8_t used : 7;  // the rest of it is padding
  std::uint8_t is_bias : 1;
};

// One double for each block follows it.
struct GridSum {
  double gradient_squares;
  unsigned blocks_done;
};

// Threads in the same column of a block share a chunk, and each slice sums some of its partials.
// One more block, the last, has no chunks and sums the loss.
template <class T>
struct SweepArguments {
  const Batch* batch;
  Partials partials;
  Chunk<T>*parameters, *gradient, *first_moment, *second_moment;
  const Role* roles;
  GridSum* grid_sum;
  Index chunks;
  int slices;
  bool accumulate, wants_norm;

  [[nodiscard]] __device__ int columns() const { return threads / slices; }
  [[nodiscard]] __device__ int slice() const { return static_cast<int>(threadIdx.x) / columns(); }
};

// The chunk's whole sum, in the threads of slice 0.
template <class T>
__device__ __forceinline__ Chunk<T> sum_gradients(const SweepArguments<T>& a, Index chunk) {
  const auto* partials = static_cast<const Chunk<T>*>(a.partials.gradients);
  Chunk<T> sum{};
  if (chunk < a.chunks) {
#pragma unroll partials_per_thread
    for (int p = a.slice(); p < a.partials.gradient_count; p += a.slices) {
      sum += ptx::load<Chunk<T>>(partials + p * a.chunks + chunk);
    }
  }
  if (a.slices == 1) return sum;
  auto* shared = shared_memory<Chunk<T>>();
  __syncthreads();
  shared[threadIdx.x] = sum;
  __syncthreads();
  if (a.slice() == 0) {
#pragma unroll 8
    for (int s = 1; s < a.slices; ++s) sum += shared[s * a.columns() + threadIdx.x];
  }
  return sum;
}

// Calls `visit(chunk, owns)` in every thread, so that it may hold barriers. One thread owns a
// chunk.
template <class T, class Visit>
__device__ __forceinline__ void for_each_chunk(const SweepArguments<T>& a, Visit&& visit) {
  const Index workers = gridDim.x - 1;
  if (blockIdx.x < workers) {
    for (Index first = Index{blockIdx.x} * a.columns(); first < a.chunks;
         first += workers * a.columns()) {
      const Index chunk = first + threadIdx.x % a.columns();
      visit(chunk, a.slice() == 0 && chunk < a.chunks);
    }
  } else if (a.partials.loss_count > 0) {
    double loss = 0;
    for (int p = threadIdx.x; p < a.partials.loss_count; p += threads) loss += a.partials.losses[p];
    loss = block_sum(loss);
    if (threadIdx.x == 0) a.batch->report->loss = loss;
  }
}

// Sums `value` over the grid. Whichever block ends last adds the blocks' sums, in their order.
__device__ __forceinline__ void write_grid_sum(double value, GridSum* scratch, double* total) {
  volatile double* of_blocks = reinterpret_cast<double*>(scratch + 1);
  value = block_sum(value);
  bool is_last = false;
  if (threadIdx.x == 0) {
    of_blocks[blockIdx.x] = value;
    __threadfence();
    is_last = atomicAdd(&scratch->blocks_done, 1U) == gridDim.x - 1;
    __threadfence();
  }
  if (block_sum(is_last ? 1 : 0) == 0) return;
  double sum = 0;
  for (unsigned block = threadIdx.x; block < gridDim.x; block += threads) sum += of_blocks[block];
  sum = block_sum(sum);
  if (threadIdx.x == 0) {
    *total = sum;
    scratch->blocks_done = 0;
  }
}

template <class T>
__device__ __forceinline__ double squares(const Chunk<T>& chunk, Role role) {
  double sum = 0;
#pragma unroll
  for (int e = 0; e < Chunk<T>::size; ++e) {
    if (e < role.used) sum += double{chunk.at[e]} * chunk.at[e];
  }
  return sum;
}

template <class T>
__global__ void __launch_bounds__(threads, blocks_per_multiprocessor)
    collect_kernel(const SweepArguments<T> a) {
  ptx::await_previous_kernel();
  ptx::admit_next_kernel();
  double gradient_squares = 0;
  for_each_chunk(a, [&](Index chunk, bool owns) {
    Chunk<T> sum = sum_gradients(a, chunk);
    if (!owns) return;
    if (a.accumulate) sum += ptx::load<Chunk<T>>(a.gradient + chunk);
    ptx::store(a.gradient + chunk, sum);
    if (a.wants_norm) gradient_squares += squares(sum, a.roles[chunk]);
  });
  if (a.wants_norm) write_grid_sum(gradient_squares, a.grid_sum, &a.grid_sum->gradient_squares);
}

template <class T>
__global__ void __launch_bounds__(threads, blocks_per_multiprocessor)
    update_kernel(const SweepArguments<T> a) {
  const math::UpdateRule rule = a.batch->rule;
  const math::StepScalars scalars = a.batch->scalars;
  Faults* const faults = a.batch->faults;
  const std::uint32_t stop_before = a.batch->stop_before();
  const int moments = math::moment_count(rule.method);
  ptx::await_previous_kernel();
  ptx::admit_next_kernel();

  // Kernels that run beside this one ask only for later stops, so every thread decides alike.
  const std::uint32_t stop = *static_cast<volatile std::uint32_t*>(&faults->stop);
  const double clip =
      rule.clip_norm > 0 ? math::clip_factor(rule, scalars, a.grid_sum->gradient_squares) : 1;
  double weight_squares = 0;
  bool finite = true;
  for_each_chunk(a, [&](Index chunk, bool owns) {
    // Asked for first, so that they arrive with the gradient and not after it.
    Chunk<T> parameter{}, first{}, second{};
    Role role{};
    if (owns) {
      role = a.roles[chunk];
      parameter = ptx::load<Chunk<T>>(a.parameters + chunk);
      if (moments > 0) first = ptx::load<Chunk<T>>(a.first_moment + chunk);
      if (moments > 1) second = ptx::load<Chunk<T>>(a.second_moment + chunk);
    }
    const Chunk<T> gradient = sum_gradients(a, chunk);
    if (!owns) return;
    if (scalars.l2 != 0 && !role.is_bias) weight_squares += squares(parameter, role);
    if (stop <= stop_before) return;

    const math::Update<T> update(rule, scalars, clip, role.is_bias);
    math::with_method(rule.method, [&](auto method) {
#pragma unroll
      for (int e = 0; e < Chunk<T>::size; ++e) {
        if (e >= role.used) continue;
        finite &= update.template apply<decltype(method)::value>(gradient.at[e], parameter.at[e],
                                                                 first.at[e], second.at[e]);
      }
    });
    ptx::store(a.parameters + chunk, parameter);
    if (moments > 0) ptx::store(a.first_moment + chunk, first);
    if (moments > 1) ptx::store(a.second_moment + chunk, second);
  });
  if (!finite) atomicMin(&faults->stop, a.batch->stop_after());
  if (scalars.l2 != 0) write_grid_sum(weight_squares, a.grid_sum, &a.batch->report->weight_squares);
}

std::vector<Role> make_roles(const Layout& layout, Index chunk_size) {
  std::vector<Role> roles;
  roles.reserve(layout.size / chunk_size);
  for (const LayerLayout& layer : layout.layers) {
    for (Index row = 0; row <= layer.fan_in; ++row) {
      for (Index col = 0; col < layer.pitch; col += chunk_size) {
        const Index used = std::clamp<Index>(layer.fan_out - col, 0, chunk_size);
        roles.push_back({static_cast<std::uint8_t>(used), row == layer.fan_in});
      }
    }
  }
  return roles;
}

}  // namespace

Parameters::Parameters(const std::vector<Index>& sizes, Precision precision)
    : layout_(sizes),
      element_bytes_(precision == Precision::float64 ? sizeof(double) : sizeof(float)),
      max_blocks_(blocks_per_multiprocessor * device_attribute(cudaDevAttrMultiProcessorCount)) {
  for (DeviceMemory& state : states_) state = DeviceMemory::zeroed(layout_.size * element_bytes_);
  roles_ = DeviceMemory::copy_of(make_roles(layout_, chunk_bytes / element_bytes_));
  grid_sum_ = DeviceMemory::zeroed(sizeof(GridSum) + (max_blocks_ + 1) * sizeof(double));
}

void Parameters::clear_gradient(cudaStream_t stream) const {
  check(cudaMemsetAsync(data(State::gradient), 0, layout_.size * element_bytes_, stream));
  check(cudaStreamSynchronize(stream));
}

void Parameters::collect(const Batch* batch, const Partials& partials, bool accumulate,
                         cudaStream_t stream) const {
  if (partials.gradient_count > 0 || partials.loss_count > 0) {
    sweep(Sweep::collect, batch, partials, accumulate, stream);
  }
}

void Parameters::update(const Batch* batch, const Partials& partials, bool accumulate, bool clip,
                        cudaStream_t stream) const {
  const Partials collected{data(State::gradient), 1, nullptr, 0};
  const Partials& source = partials.gradient_count > 0 ? partials : collected;
  const bool needs_whole_gradient = accumulate || clip;
  if (needs_whole_gradient) sweep(Sweep::collect_norm, batch, source, accumulate, stream);
  sweep(Sweep::update, batch, needs_whole_gradient ? collected : source, false, stream);
}

void Parameters::sweep(Sweep what, const Batch* batch, const Partials& partials, bool accumulate,
                       cudaStream_t stream) const {
  const Index chunks =
      partials.gradient_count > 0 ? layout_.size * element_bytes_ / chunk_bytes : 0;
  int slices = 1;
  while (slices < max_slices && slices * partials_per_thread < partials.gradient_count &&
         2 * slices * chunks <= Index{max_blocks_} * threads) {
    slices *= 2;
  }
  const auto blocks =
      static_cast<unsigned>(lesser(ceil_div(chunks * slices, threads), max_blocks_));
  const auto launch_as = [&]<class T>(Tag<T>) {
    const auto state = [&](State which) { return reinterpret_cast<Chunk<T>*>(data(which)); };
    const SweepArguments<T> arguments{batch,
                                      partials,
                                      state(State::parameters),
                                      state(State::gradient),
                                      state(State::first_moment),
                                      state(State::second_moment),
                                      roles_.data<Role>(),
                                      grid_sum_.data<GridSum>(),
                                      chunks,
                                      slices,
                                      accumulate,
                                      what == Sweep::collect_norm};
    launch_early(what == Sweep::update ? update_kernel<T> : collect_kernel<T>, blocks + 1, threads,
                 threads * chunk_bytes, stream, arguments);
  };
  element_bytes_ == sizeof(double) ? launch_as(Tag<double>{}) : launch_as(Tag<float>{});
}

}  // namespace fastmlp::cuda
