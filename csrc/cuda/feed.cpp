#include "cuda/feed.h"

#include <cuda_runtime.h>

#include <cstddef>
#include <cstring>
#include <new>

#include "cuda/check.h"
#include "cuda/transfer.h"

namespace fastmlp::cuda {
namespace {

// Counted in values and not in bytes, so that an array's type does not change how sums are cut up.
constexpr Index staged_values = Index{1} << 22;
// Keeps a window short enough for Ctrl-C.
constexpr Index resident_rows = Index{1} << 22;
constexpr Index part_alignment = 16;

Index part_bytes(const Array& part) {
  return round_up(part.rows * part.row_stride, part_alignment);
}

}  // namespace

Feed::Feed(Gpu& gpu, const Samples& samples, std::span<const ArrayUse> uses, Receive receive)
    : lane_(gpu), uses_(uses), receive_(std::move(receive)), rows_(samples.rows) {
  gpu.check_holds(rows_);
  bool reads_host = false;
  for (std::size_t a = 0; a < uses.size(); ++a) {
    arrays_[a] = samples.arrays[a];
    arrays_[a].cols = uses[a].cols;
    gpu.check_holds(arrays_[a]);
    if (uses[a].written) continue;
    reads_host |= !arrays_[a].on_device;
    sends_rows_ |= arrays_[a].on_device && rows_.data != nullptr;
  }
  if (rows_.on_device && reads_host) {
    downloaded_rows_.resize(rows_.rows);
    const Array host = packed(rows_, rows_.rows, reinterpret_cast<char*>(downloaded_rows_.data()));
    download(rows_, host, *lane_);
    rows_ = host;
    rows_.on_device = false;
  }
  sends_rows_ &= !rows_.on_device;
}

Index Feed::max_rows() const {
  Index values = sends_rows_ ? 1 : 0;
  for (std::size_t a = 0; a < uses_.size(); ++a)
    values += arrays_[a].on_device ? 0 : arrays_[a].cols;
  return values == 0 ? resident_rows : greater(staged_values / values, 1);
}

Index Feed::staged_bytes(Index rows, bool written) const {
  Index bytes = sends_rows_ && !written ? part_bytes(packed(rows_, rows, nullptr)) : 0;
  for (std::size_t a = 0; a < uses_.size(); ++a) {
    if (!arrays_[a].on_device && uses_[a].written == written) {
      bytes += part_bytes(packed(arrays_[a], rows, nullptr));
    }
  }
  return bytes;
}

void Feed::reserve(Index batches, Index rows_each) {
  header_at_ = staged_bytes(rows_each, true);
  table_at_ = header_at_ + static_cast<Index>(offsetof(Header, table));
  lane_->reserve(header_at_ + sizeof(Header) + batches * staged_bytes(rows_each, false));
}

void Feed::attach(Batch& batch, char* host, Index& inputs_end) {
  char* const device = lane_->staging.data();
  batch.rows = reinterpret_cast<const std::int64_t*>(rows_.data);
  const bool in_order = batch.rows == nullptr && !batch.shuffled;
  source_rows_.clear();
  const auto source_rows = [&]() -> std::span<const std::int64_t> {
    for (Index i = std::ssize(source_rows_); i < batch.count; ++i) {
      source_rows_.push_back(batch.source_row(i));
    }
    return source_rows_;
  };

  Index outputs_end = 0;
  for (std::size_t a = 0; a < uses_.size(); ++a) {
    const Array& array = arrays_[a];
    const bool written = uses_[a].written;
    const Array own = written || in_order ? slice_rows(array, batch.first, batch.count) : array;
    batch.in_order |= (written || in_order || !array.on_device ? 1U : 0U) << a;
    batch.arrays[a] = own;
    if (array.on_device) continue;
    Index& end = written ? outputs_end : inputs_end;
    batch.arrays[a] = packed(array, batch.count, device + end);
    if (!written) {
      copy_rows(own, packed(array, batch.count, host + end),
                in_order ? std::span<const std::int64_t>{} : source_rows());
    }
    end += part_bytes(batch.arrays[a]);
  }

  if (sends_rows_) {
    std::memcpy(host + inputs_end, source_rows().data(), batch.count * sizeof(std::int64_t));
    batch.rows = reinterpret_cast<const std::int64_t*>(device + inputs_end);
    batch.first = 0;
    batch.shuffled = false;
    inputs_end += part_bytes(packed(rows_, batch.count, nullptr));
  } else if (!rows_.on_device) {
    batch.rows = nullptr;
  }
}

void Feed::send(std::span<const Batch> batches, const std::function<void(const Batch*)>& launch) {
  if (sent_ - received_ == std::ssize(lane_->slots)) receive_oldest();
  const Lane::Slot& slot = lane_->slots[sent_ % 2];
  char* const host = slot.host.data();
  char* const device = lane_->staging.data();
  auto* const header = reinterpret_cast<Header*>(host + header_at_);
  auto* const device_header = reinterpret_cast<Header*>(device + header_at_);

  Index end = table_at_ + std::ssize(batches) * Index{sizeof(Batch)};
  for (std::size_t k = 0; k < batches.size(); ++k) {
    Batch& batch = *new (header->table + k) Batch(batches[k]);
    batch.faults = &device_header->faults;
    batch.report = device_header->reports + k;
    attach(batch, host, end);
  }
  // Faults last for the whole call, so only its first window clears them.
  const Index start = sent_ == 0 ? header_at_ : table_at_;
  std::memset(header->reports, 0, sizeof header->reports);
  header->faults = {};

  check(
      cudaMemcpyAsync(device + start, host + start, end - start, cudaMemcpyHostToDevice, stream()));
  launch(device_header->table);
  check(cudaMemcpyAsync(host, device, table_at_, cudaMemcpyDeviceToHost, stream()));
  check(cudaEventRecord(slot.done, stream()));
  windows_[sent_++ % 2].assign(batches.begin(), batches.end());
}

void Feed::receive_oldest() {
  const Lane::Slot& slot = lane_->slots[received_ % 2];
  const std::vector<Batch>& batches = windows_[received_++ % 2];
  check(cudaEventSynchronize(slot.done));
  char* output = slot.host.data();
  for (std::size_t a = 0; a < uses_.size(); ++a) {
    if (arrays_[a].on_device || !uses_[a].written) continue;
    const Array part = packed(arrays_[a], batches[0].count, output);
    copy_rows(part, slice_rows(arrays_[a], batches[0].first, part.rows));
    output += part_bytes(part);
  }
  const auto* header = reinterpret_cast<const Header*>(slot.host.data() + header_at_);
  faults_ = header->faults;
  for (std::size_t k = 0; k < batches.size(); ++k) receive_(batches[k], header->reports[k]);
}

void Feed::drain() {
  while (received_ < sent_) receive_oldest();
}

}  // namespace fastmlp::cuda
