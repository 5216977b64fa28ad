// Matrix products on a GPU, with what follows them fused in. These calls only launch kernels, on
// the current device, so a graph can capture them. The same shapes always give the same bits.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/array.h"
#include "core/backend.h"
#include "math/activations.h"

namespace fastmlp::cuda {

// Row i of the product is sample `*first_sample + i` of its batch, and column j is unit j.
// The pointers are to device memory, so that one graph serves every step.
struct DropoutSource {
  double rate = 0;  // 0 is no dropout
  int layer = 0;
  const std::uint64_t* seed = nullptr;
  const Index* step = nullptr;
  const Index* first_sample = nullptr;  // null is 0
};

// What becomes of each sum s. Every pointer may be null, and is to a matrix with the type, shape
// and strides of the product's `out`.
//   forward:   z = s + bias,  out = g(z) * mask,  Z = z,  slope = g'(z) * mask
//   backward:  out = s * times,  or out = s * g', where g' follows from `times_slope_at` = g(z)
//   gradient:  out = s, or out += s with `accumulate`
struct Epilogue {
  Array bias;  // one row or one column; null data is none
  math::Activation activation = math::Activation::identity;
  DropoutSource dropout;
  void* Z = nullptr;
  void* slope = nullptr;
  const void* times = nullptr;
  const void* times_slope_at = nullptr;
  bool accumulate = false;
  // A bfloat16 copy of `out`, with the same strides in elements, for a later product to read.
  void* rounded = nullptr;
};

// out = epilogue(A B). All arrays are in device memory, with any strides. An operand is read 16
// bytes at a time if it has a unit stride, and its address and other stride are multiples of 16
// bytes. `out` is float64 for Precision::float64 and otherwise float32. So are A and B, which may
// also be bfloat16 for Precision::bfloat16.
struct Product {
  Array A, B, out;
  Epilogue epilogue;
  // Optional: one row, which gets the sum of B's rows, never rounded, and obeys `accumulate`.
  // With A = A[l-1]^T and B = dZ[l], `out` is dW^T and this is db. B must have `out`'s type.
  Array column_sums;
  // Optional, for Precision::bfloat16: bfloat16 copies of A and B, which save making them.
  Array A_rounded, B_rounded;
};

// Device memory that `multiply` may overwrite, aligned to 256 bytes. It need not be cleared.
struct Workspace {
  void* data = nullptr;
  std::size_t bytes = 0;
};

// Enough for these products, and for the same ones with any dimension made smaller. It may be 0.
// Addresses matter only for the alignment of bfloat16 operands.
std::size_t workspace_bytes(std::span<const Product> products, Precision precision);

// Runs products that do not depend on each other, sharing launches where they can.
// Precision::bfloat16 needs compute capability 8.0.
void multiply(std::span<const Product> products, Precision precision, Workspace workspace,
              cudaStream_t stream);

}  // namespace fastmlp::cuda
