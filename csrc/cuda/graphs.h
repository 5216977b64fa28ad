// Replays sequences of launches as CUDA graphs.
#pragma once

#include <cuda_runtime.h>

#include <compare>
#include <functional>
#include <map>
#include <memory>
#include <type_traits>

#include "cuda/batch.h"
#include "cuda/gpu.h"

namespace fastmlp::cuda {

class Graphs {
 public:
  // All that the launches depend on, other than memory that `clear` is called for.
  struct Key {
    const Batch* table;
    Index steps, rows;
    bool clip;

    auto operator<=>(const Key&) const = default;
  };

  // Queues what `launches` would. Making a graph costs more than running it, so that waits until a
  // key comes up for the second time.
  void replay(Gpu& gpu, const Key& key, cudaStream_t stream, const std::function<void()>& launches);
  void clear() { graphs_.clear(); }

 private:
  struct Destroy {
    void operator()(cudaGraph_t graph) const noexcept;
    void operator()(cudaGraphExec_t graph) const noexcept;
  };
  template <class Handle>
  using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy>;

  // Null if another library's thread spoilt the capture, as synchronising the device does.
  static Owned<cudaGraphExec_t> capture(Gpu& gpu, cudaStream_t stream,
                                        const std::function<void()>& launches);

  std::map<Key, Owned<cudaGraphExec_t>> graphs_;
};

}  // namespace fastmlp::cuda
