#include "cuda/transfer.h"

#include <cuda_runtime.h>

#include <cstring>
#include <type_traits>
#include <vector>

#include "cuda/check.h"

namespace fastmlp::cuda {
namespace {

// Long enough to run at the bus's speed, and short enough for packing and copying to overlap.
constexpr Index piece_bytes = Index{4} << 20;
// How many rows ahead a gather asks for memory.
constexpr Index prefetch_distance = 8;

bool has_dense_rows(const Array& array) {
  return array.cols == 1 || array.col_stride == size_of(array.dtype);
}

bool is_dense(const Array& array) {
  return has_dense_rows(array) && array.row_stride == array.cols * size_of(array.dtype);
}

// A part of a packed matrix that is contiguous: whole rows, or some of one very long row.
struct Piece {
  Index row, col, rows, cols;

  [[nodiscard]] Array of(Array array) const {
    array.data = array.at(row, col);
    array.rows = rows;
    array.cols = cols;
    return array;
  }
};

std::vector<Piece> cut_into_pieces(const Array& device, Lane& lane) {
  std::vector<Piece> pieces;
  if (device.rows == 0 || device.cols == 0) return pieces;
  const Index cols = lesser(device.cols, piece_bytes / device.col_stride);
  const Index rows = lesser(device.rows, piece_bytes / (cols * device.col_stride));
  for (Index i = 0; i < device.rows; i += rows) {
    for (Index j = 0; j < device.cols; j += cols) {
      pieces.push_back({i, j, lesser(rows, device.rows - i), lesser(cols, device.cols - j)});
    }
  }
  check(cudaStreamSynchronize(lane.stream));
  lane.reserve(rows * cols * device.col_stride);
  return pieces;
}

}  // namespace

Array packed(const Array& host, Index rows, char* data) {
  const DType dtype = host.dtype == DType::extended ? DType::f64 : host.dtype;
  const Index bytes = size_of(dtype);
  return {data, rows, host.cols, host.cols * bytes, bytes, dtype, false, true};
}

Array slice_rows(const Array& array, Index first, Index count) {
  return Piece{first, 0, count, array.cols}.of(array);
}

void copy_rows(const Array& from, const Array& to, std::span<const std::int64_t> rows) {
  const bool verbatim =
      from.dtype == to.dtype && !from.swapped && has_dense_rows(from) && has_dense_rows(to);
  const Index row_bytes = to.cols * size_of(to.dtype);
  if (verbatim && rows.empty() && is_dense(from) && is_dense(to)) {
    std::memcpy(to.data, from.data, to.rows * row_bytes);
    return;
  }
  with_dtype(from.dtype, [&]<class Element>(Tag<Element>) {
    using Stored = std::conditional_t<std::is_same_v<Element, long double>, double, Element>;
    for (Index i = 0; i < to.rows; ++i) {
      if (i + prefetch_distance < std::ssize(rows)) {
        __builtin_prefetch(from.at(rows[i + prefetch_distance], 0));
      }
      const Index row = rows.empty() ? i : rows[i];
      if (verbatim) {
        std::memcpy(to.at(i, 0), from.at(row, 0), row_bytes);
        continue;
      }
      for (Index j = 0; j < to.cols; ++j) {
        const auto value =
            static_cast<Stored>(read_element<Element>(from.at(row, j), from.swapped));
        std::memcpy(to.at(i, j), &value, sizeof value);
      }
    }
  });
}

void upload(const Array& host, const Array& device, Lane& lane) {
  const std::vector<Piece> pieces = cut_into_pieces(device, lane);
  for (std::size_t k = 0; k < pieces.size(); ++k) {
    const Lane::Slot& slot = lane.slots[k % 2];
    if (k >= 2) check(cudaEventSynchronize(slot.done));
    const Array part = pieces[k].of(host);
    const Array staged = packed(part, part.rows, slot.host.data());
    copy_rows(part, staged);
    check(cudaMemcpyAsync(pieces[k].of(device).data, staged.data, staged.rows * staged.row_stride,
                          cudaMemcpyHostToDevice, lane.stream));
    check(cudaEventRecord(slot.done, lane.stream));
  }
  check(cudaStreamSynchronize(lane.stream));
}

void download(const Array& device, const Array& host, Lane& lane) {
  const std::vector<Piece> pieces = cut_into_pieces(device, lane);
  const auto staged = [&](std::size_t k) {
    return packed(pieces[k].of(host), pieces[k].rows, lane.slots[k % 2].host.data());
  };
  // Piece k crosses the bus while piece k - 1 is unpacked.
  for (std::size_t k = 0; k <= pieces.size(); ++k) {
    if (k < pieces.size()) {
      const Array to = staged(k);
      check(cudaMemcpyAsync(to.data, pieces[k].of(device).data, to.rows * to.row_stride,
                            cudaMemcpyDeviceToHost, lane.stream));
      check(cudaEventRecord(lane.slots[k % 2].done, lane.stream));
    }
    if (k > 0) {
      check(cudaEventSynchronize(lane.slots[(k - 1) % 2].done));
      copy_rows(staged(k - 1), pieces[k - 1].of(host));
    }
  }
}

}  // namespace fastmlp::cuda
