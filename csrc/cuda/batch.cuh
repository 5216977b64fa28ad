// How a kernel reads and writes the caller's arrays, and reports what it finds.
#pragma once

#include <cuda_runtime.h>

#include "cuda/batch.h"
#include "cuda/ptx.cuh"
#include "math/elementary.h"

namespace fastmlp::cuda {

// One element of any type. Use T = double for a label, or ahead of a scaling.
template <class T>
__device__ __forceinline__ T read_value(const char* at, DType dtype) {
  if (dtype == DType::f32) return static_cast<T>(ptx::load<float>(at));
  return with_dtype(
      dtype, [&](auto tag) { return static_cast<T>(ptx::load<typename decltype(tag)::Type>(at)); });
}

// What a load gives for the element at `at`, which is column `unit` of its buffer.
template <class T>
__device__ __forceinline__ T load_value(const char* at, DType dtype, const ColumnScaling& scaling,
                                        Index unit) {
  if (scaling.scale == nullptr) return read_value<T>(at, dtype);
  return static_cast<T>((read_value<double>(at, dtype) - scaling.shift[unit]) *
                        scaling.scale[unit]);
}

// Outputs have the engine's own type.
template <class T>
__device__ __forceinline__ void store_value(char* at, T value, const ColumnScaling& scaling,
                                            Index unit) {
  if (scaling.scale != nullptr) {
    value = static_cast<T>(value * scaling.scale[unit] + scaling.shift[unit]);
  }
  ptx::store(at, value);
}

// Any thread calls this on meeting a value outside its domain. The step's update is then refused.
__device__ __forceinline__ void report_bad_array(const Batch& batch, int array) {
  if (atomicMin(&batch.faults->stop, batch.stop_before()) >= batch.stop_before()) {
    atomicOr(&batch.faults->bad_arrays, 1U << array);
  }
}

// One thread of each block calls this with the block's share of the loss.
__device__ __forceinline__ void report_loss(const Batch& batch, double* partial, double loss) {
  *partial = loss;
  if (!math::is_finite(loss)) atomicMin(&batch.faults->stop, batch.stop_before());
}

}  // namespace fastmlp::cuda
