// Keeps a stream supplied with batches, and brings back what they produce.
//
// Batches travel in windows. One copy takes a window's Batch table and its rows of every host
// input to the GPU, and one brings back its host outputs, reports and faults. The host packs the
// next window meanwhile, and never waits for a single step.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "core/array_uses.h"
#include "core/backend.h"
#include "cuda/batch.h"
#include "cuda/gpu.h"

namespace fastmlp::cuda {

class Feed {
 public:
  static constexpr Index max_batches = 128;  // in a window
  using Receive = std::function<void(const Batch&, const StepReport&)>;

  // `receive` gets every batch's report, in order.
  Feed(Gpu& gpu, const Samples& samples, std::span<const ArrayUse> uses, Receive receive);

  [[nodiscard]] cudaStream_t stream() const { return lane_->stream; }
  // The most samples in one window.
  [[nodiscard]] Index max_rows() const;
  // Call once, before `send`. A plan with outputs has one batch in each window.
  void reserve(Index batches, Index rows_each);

  // Fills in the batches' arrays, rows, faults and reports, and sends them. `launch` gets their
  // table in device memory, and queues their kernels.
  void send(std::span<const Batch> batches, const std::function<void(const Batch*)>& launch);
  // Waits for every window.
  void drain();
  // As of the last window that came back.
  [[nodiscard]] const Faults& faults() const { return faults_; }

 private:
  // Between the outputs and the inputs, so that each direction is one contiguous copy.
  struct Header {
    StepReport reports[max_batches];
    Faults faults;
    Batch table[max_batches];
  };

  [[nodiscard]] Index staged_bytes(Index rows, bool written) const;
  void attach(Batch& batch, char* host, Index& inputs_end);
  void receive_oldest();

  BorrowedLane lane_;
  std::span<const ArrayUse> uses_;
  Receive receive_;
  std::array<Array, max_arrays> arrays_;
  Array rows_;
  std::vector<std::int64_t> downloaded_rows_, source_rows_;
  bool sends_rows_ = false;  // they are on the host, and index an array on the device
  Index header_at_ = 0, table_at_ = 0;
  Index sent_ = 0, received_ = 0;
  std::array<std::vector<Batch>, 2> windows_;
  Faults faults_;
};

}  // namespace fastmlp::cuda
