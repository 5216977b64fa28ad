// Moves matrices between the host, where they may have any layout, and a GPU.
#pragma once

#include <cstdint>
#include <span>

#include "core/array.h"
#include "cuda/gpu.h"

namespace fastmlp::cuda {

// `rows` of a host array as a GPU takes them: contiguous at `data`, in the native byte order, and
// with long doubles narrowed to float64.
Array packed(const Array& host, Index rows, char* data);
// The rows from `first` on.
Array slice_rows(const Array& array, Index first, Index count);

// On the host: row i of `to` gets row `rows[i]` of `from`, or row i if `rows` is empty. `to` has
// the type that `packed` gives, and any strides.
void copy_rows(const Array& from, const Array& to, std::span<const std::int64_t> rows = {});

// `device` comes from `packed`. Both wait for the stream, and use a bounded part of the lane.
void upload(const Array& host, const Array& device, Lane& lane);
void download(const Array& device, const Array& host, Lane& lane);

}  // namespace fastmlp::cuda
