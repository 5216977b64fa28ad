#include "cuda/graphs.h"

#include <shared_mutex>

#include "cuda/availability.h"
#include "cuda/check.h"

namespace fastmlp::cuda {
namespace {

// Keeps memory flat when the batch size keeps changing.
constexpr std::size_t max_graphs = 32;

}  // namespace

void Graphs::Destroy::operator()(cudaGraph_t graph) const noexcept {
  release_quietly([&] { check(cudaGraphDestroy(graph)); });
}

// A graph that is still running is freed when it ends.
void Graphs::Destroy::operator()(cudaGraphExec_t graph) const noexcept {
  release_quietly([&] { check(cudaGraphExecDestroy(graph)); });
}

Graphs::Owned<cudaGraphExec_t> Graphs::capture(Gpu& gpu, cudaStream_t stream,
                                               const std::function<void()>& launches) {
  const std::shared_lock lock(gpu.capture_mutex);
  cudaGraph_t graph = nullptr;
  // The default mode would forbid other threads to allocate meanwhile.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  try {
    launches();
  } catch (...) {
    cudaStreamEndCapture(stream, &graph);  // or the stream would stay unusable
    const Owned<cudaGraph_t> unfinished(graph);
    throw;
  }
  check(cudaStreamEndCapture(stream, &graph));
  const Owned<cudaGraph_t> finished(graph);
  cudaGraphExec_t ready = nullptr;
  check(cudaGraphInstantiateWithFlags(&ready, graph, 0));
  return Owned<cudaGraphExec_t>(ready);
}

void Graphs::replay(Gpu& gpu, const Key& key, cudaStream_t stream,
                    const std::function<void()>& launches) {
  if (graphs_.size() >= max_graphs && !graphs_.contains(key)) clear();
  const auto [entry, is_new] = graphs_.try_emplace(key);
  if (is_new) return launches();
  if (!entry->second) entry->second = capture(gpu, stream, launches);
  check(cudaGraphLaunch(entry->second.get(), stream));
}

}  // namespace fastmlp::cuda
