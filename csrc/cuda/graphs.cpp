#include "cuda/graphs.h"

#include <exception>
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
  std::exception_ptr failure;
  try {
    launches();
  } catch (...) {
    failure = std::current_exception();  // the capture must end, or the stream stays unusable
  }
  const cudaError_t ending = cudaStreamEndCapture(stream, &graph);
  const Owned<cudaGraph_t> captured(graph);
  if (ending == cudaErrorStreamCaptureInvalidated) {
    cudaGetLastError();
    return nullptr;
  }
  if (failure) std::rethrow_exception(failure);
  check(ending);
  cudaGraphExec_t ready = nullptr;
  check(cudaGraphInstantiateWithFlags(&ready, graph, 0));
  return Owned<cudaGraphExec_t>(ready);
}

void Graphs::replay(Gpu& gpu, const Key& key, cudaStream_t stream,
                    const std::function<void()>& launches) {
  if (graphs_.size() >= max_graphs && !graphs_.contains(key)) clear();
  const auto [entry, is_new] = graphs_.try_emplace(key);
  if (!is_new && !entry->second) entry->second = capture(gpu, stream, launches);
  if (!entry->second) return launches();
  check(cudaGraphLaunch(entry->second.get(), stream));
}

}  // namespace fastmlp::cuda
