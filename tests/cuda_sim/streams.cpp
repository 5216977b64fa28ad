// Streams, events and graphs. Work runs as late as CUDA's ordering rules allow.
#include <algorithm>
#include <deque>
#include <memory>
#include <vector>

#include "machine.h"

namespace sim {

struct Queue {
  std::deque<Work> waiting;
  std::size_t issued = 0;
};

// A point in a stream.
struct Mark {
  std::shared_ptr<Queue> queue;
  std::size_t position = 0;
};

}  // namespace sim

struct CUstream_st {
  std::shared_ptr<sim::Queue> queue = std::make_shared<sim::Queue>();
};
struct CUevent_st {
  sim::Mark mark;
  bool captured = false;
};
struct CUgraph_st {
  std::vector<sim::Work> nodes;
};
struct CUgraphExec_st {
  std::shared_ptr<const CUgraph_st> graph;
};

namespace sim {
namespace {

// Streams that a capture has reached through events add to one list, in the order of the calls.
struct Capture {
  std::vector<cudaStream_t> streams;
  CUgraph_st graph;
  bool spoilt = false;
};
thread_local std::unique_ptr<Capture> capture;

auto& default_stream = *new CUstream_st;
auto& streams = *new std::vector<cudaStream_t>{&default_stream};
const char* unreported_fault;

// Every created stream is non-blocking, so the default streams need no rules of their own.
CUstream_st& resolve(cudaStream_t stream) {
  const bool is_default =
      stream == nullptr || stream == cudaStreamLegacy || stream == cudaStreamPerThread;
  return is_default ? default_stream : *stream;
}

Mark end_of(cudaStream_t stream) { return {resolve(stream).queue, resolve(stream).queue->issued}; }

bool capturing(cudaStream_t stream) {
  return capture != nullptr && std::ranges::count(capture->streams, stream) > 0;
}

void run_to(const Mark& mark) {
  while (mark.queue != nullptr && mark.queue->issued - mark.queue->waiting.size() < mark.position) {
    const Work work = std::move(mark.queue->waiting.front());
    mark.queue->waiting.pop_front();
    const char* fault = unreported_fault == nullptr ? work() : nullptr;
    if (fault != nullptr) unreported_fault = fault;
  }
}

// Unlike a GPU's, a fault is reported once, so that later tests can go on.
cudaError_t wait_for(const std::vector<Mark>& marks) {
  if (const cudaError_t error = forbid_in_capture("waiting")) return error;
  ++counters.synchronizations;
  for (const Mark& mark : marks) run_to(mark);
  hide_device_memory();
  const char* fault = exchange<const char*>(&unreported_fault, nullptr);
  return fault == nullptr ? cudaSuccess : refuse(cudaErrorLaunchFailure, fault);
}

}  // namespace

cudaError_t forbid_in_capture(const char* call) {
  if (capture == nullptr) return cudaSuccess;
  capture->spoilt = true;
  return refuse(cudaErrorStreamCaptureUnsupported, std::string(call) + " during a capture");
}

cudaError_t enqueue(cudaStream_t stream, Work work) {
  const Lock lock(machine);
  if (capturing(stream)) {
    capture->graph.nodes.push_back(std::move(work));
    return cudaSuccess;
  }
  if (&resolve(stream) == &default_stream) {
    if (const cudaError_t error = forbid_in_capture("using the default stream")) return error;
  }
  resolve(stream).queue->waiting.push_back(std::move(work));
  ++resolve(stream).queue->issued;
  return cudaSuccess;
}

}  // namespace sim

using sim::capture;
using sim::Lock;
using sim::machine;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  if (flags != cudaStreamNonBlocking) {
    return sim::refuse(cudaErrorInvalidValue, "the simulator makes only non-blocking streams");
  }
  const Lock lock(machine);
  *stream = sim::streams.emplace_back(new CUstream_st);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const Lock lock(machine);
  sim::run_to(sim::end_of(stream));
  sim::hide_device_memory();
  std::erase(sim::streams, stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const Lock lock(machine);
  return sim::wait_for({sim::end_of(stream)});
}

cudaError_t cudaStreamQuery(cudaStream_t stream) { return cudaStreamSynchronize(stream); }

cudaError_t cudaDeviceSynchronize() {
  const Lock lock(machine);
  std::vector<sim::Mark> ends;
  std::ranges::transform(sim::streams, std::back_inserter(ends), sim::end_of);
  return sim::wait_for(ends);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  const Lock lock(machine);
  if (event->captured && capture != nullptr) {
    capture->streams.push_back(stream);
    return cudaSuccess;
  }
  if (sim::capturing(stream)) return sim::forbid_in_capture("waiting for outside work");
  return sim::enqueue(stream, [mark = event->mark] {
    sim::run_to(mark);
    return nullptr;
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const Lock lock(machine);
  *event = {sim::end_of(stream), sim::capturing(stream)};
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const Lock lock(machine);
  if (event->captured) return sim::refuse(cudaErrorInvalidValue, "the event is part of a graph");
  return sim::wait_for({event->mark});
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return cudaEventSynchronize(event); }

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  if (const cudaError_t error = sim::forbid_in_capture("a second capture")) return error;
  if (&sim::resolve(stream) == &sim::default_stream) {
    return sim::refuse(cudaErrorStreamCaptureUnsupported, "capturing the default stream");
  }
  capture = std::make_unique<sim::Capture>();
  capture->streams.push_back(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = nullptr;
  if (!sim::capturing(stream)) return sim::refuse(cudaErrorInvalidValue, "no capture to end");
  const auto ended = std::move(capture);
  if (ended->spoilt) return sim::refuse(cudaErrorStreamCaptureInvalidated, "a spoilt capture");
  *graph = new CUgraph_st(std::move(ended->graph));
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph,
                                          unsigned long long) {
  *ready = new CUgraphExec_st{std::make_shared<CUgraph_st>(*graph)};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) {
  if (const cudaError_t error = sim::forbid_in_capture("launching a graph")) return error;
  return sim::enqueue(stream, [graph = ready->graph]() -> const char* {
    ++sim::counters.graph_launches;
    for (const sim::Work& node : graph->nodes) {
      if (const char* fault = node()) return fault;
    }
    return nullptr;
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) {
  delete ready;
  return cudaSuccess;
}
