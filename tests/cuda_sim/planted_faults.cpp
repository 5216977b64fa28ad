// Small programs that are each right, or wrong in one way. `planted_faults NAME [broken]` runs one,
// and prints "ok" or what the simulator made of it.
#include <cstdio>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "cuda/launch.cuh"
#include "machine.h"

namespace {

using namespace fastmlp::cuda;
constexpr int threads = 128;
constexpr std::size_t bytes = threads * sizeof(float);

// Each kernel below writes its input, reversed.

__global__ void reverse_through_shared(const float* in, float* out, bool skip_barrier, int stride) {
  float* tile = shared_memory<float>();
  ptx::store(tile + threadIdx.x * stride, in[threadIdx.x]);
  if (!skip_barrier) __syncthreads();
  out[threadIdx.x] = ptx::load<float>(tile + (threads - 1 - threadIdx.x) * stride);
}

__global__ void reverse_async(const float* in, float* out, bool skip_wait) {
  float* tile = shared_memory<float>();
  ptx::copy_async<4>(tile + threadIdx.x, in + threadIdx.x);
  ptx::commit_copies();
  if (!skip_wait) ptx::await_copies();
  __syncthreads();
  out[threadIdx.x] = tile[threads - 1 - threadIdx.x];
}

__global__ void reverse_checked(const float* in, float* out, int shift_bytes, bool await) {
  if (await) ptx::await_previous_kernel();
  const auto* from = reinterpret_cast<const char*>(in + threads - 1 - threadIdx.x);
  out[threadIdx.x] = ptx::load<float>(from + shift_bytes);
}

__global__ void reverse_plain(const float* in, float* out, int shift) {
  out[threadIdx.x] = in[threads - 1 - threadIdx.x + shift];
}

__global__ void reverse_by_shuffle(const float* in, float* out, bool diverge) {
  float value = in[(threads - 1 - threadIdx.x) ^ 1];
  if (!diverge || threadIdx.x % 2 == 0) value = __shfl_xor_sync(all_lanes, value, 1);
  __syncthreads();
  out[threadIdx.x] = value;
}

// The first two warps swap, and so do the last two, behind a barrier for each pair.
__global__ void reverse_in_pairs(const float* in, float* out, int warps_awaited) {
  constexpr int pair = 2 * warp_size;
  float* tile = shared_memory<float>();
  tile[threadIdx.x] = in[threadIdx.x ^ pair];
  ptx::sync_warps(1 + static_cast<int>(threadIdx.x) / pair, warps_awaited);
  out[threadIdx.x] = tile[threadIdx.x ^ (pair - 1)];
}

float *in, *out;
cudaStream_t stream;

void through_shared(bool skip_barrier, int stride, std::size_t shared_bytes) {
  launch(reverse_through_shared, 1, threads, shared_bytes, stream, in, out, skip_barrier, stride);
}

void in_a_graph(bool synchronize) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t ready = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  launch(reverse_plain, 1, threads, 0, stream, in, out, 0);
  if (synchronize) check(cudaStreamSynchronize(stream));
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiateWithFlags(&ready, graph));
  check(cudaGraphLaunch(ready, stream));
}

void on_another_stream(bool skip_wait) {
  cudaStream_t other = nullptr;
  cudaEvent_t done = nullptr;
  check(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
  check(cudaEventCreateWithFlags(&done, cudaEventDisableTiming));
  launch(reverse_plain, 1, threads, 0, other, in, out, 0);
  check(cudaEventRecord(done, other));
  if (!skip_wait) check(cudaStreamWaitEvent(stream, done));
}

void with_stride(int stride) {
  sim::settings.count_bank_conflicts = 1;
  through_shared(false, stride, stride * bytes);
  check(cudaStreamSynchronize(stream));
  if (sim::counters.bank_conflicts > 0) {
    throw std::runtime_error(std::to_string(sim::counters.bank_conflicts) + " bank conflicts");
  }
}

const std::map<std::string, void (*)(bool)> programs{
    {"barrier", [](bool bad) { through_shared(bad, 1, bytes); }},
    {"deadlock",
     [](bool bad) { launch(reverse_in_pairs, 1, threads, bytes, stream, in, out, bad ? 3 : 2); }},
    {"shared_overrun", [](bool bad) { through_shared(false, 1, bad ? bytes - 4 : bytes); }},
    {"shared_limit", [](bool bad) { through_shared(false, 1, (bad ? 228 : 227) << 10); }},
    {"bank_conflict", [](bool bad) { with_stride(bad ? 32 : 33); }},
    {"copy_wait", [](bool bad) { launch(reverse_async, 1, threads, bytes, stream, in, out, bad); }},
    {"over_read",
     [](bool bad) { launch(reverse_checked, 1, threads, 0, stream, in, out, bad ? 4 : 0, false); }},
    {"misaligned",
     [](bool bad) { launch(reverse_checked, 1, threads, 0, stream, in, out, bad ? 2 : 0, false); }},
    {"early_launch",
     [](bool bad) { launch_early(reverse_checked, 1, threads, 0, stream, in, out, 0, !bad); }},
    {"plain_over_read",
     [](bool bad) { launch(reverse_plain, 1, threads, 0, stream, in, out, bad ? 1 : 0); }},
    {"block_limit",
     [](bool bad) { launch(reverse_plain, 1, bad ? 1025 : threads, 0, stream, in, out, 0); }},
    {"grid_limit",
     [](bool bad) {
       launch(reverse_plain, {1, bad ? 65536U : 2U}, threads, 0, stream, in, out, 0);
     }},
    {"divergence",
     [](bool bad) { launch(reverse_by_shuffle, 1, threads, 0, stream, in, out, bad); }},
    {"capture", in_a_graph},
    {"stream_order", on_another_stream},
    {"host_access",
     [](bool bad) {
       if (bad) *in = 0;
       through_shared(false, 1, bytes);
     }},
};

}  // namespace

int main(int count, char** arguments) try {
  std::vector<float> given(threads);
  std::vector<float> received(threads);
  std::iota(given.begin(), given.end(), 0.0F);
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  check(cudaMalloc(&in, bytes));
  check(cudaMalloc(&out, bytes));
  check(cudaMemcpy(in, given.data(), bytes, cudaMemcpyHostToDevice));
  programs.at(arguments[1])(count > 2);
  check(cudaMemcpyAsync(received.data(), out, bytes, cudaMemcpyDeviceToHost, stream));
  std::puts(std::equal(given.rbegin(), given.rend(), received.begin()) ? "ok" : "a wrong result");
} catch (const std::exception& error) {
  std::puts(error.what());
}
