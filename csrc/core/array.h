// A caller's matrix, described where it lies: any element type, any strides.
#pragma once

#include <cstdint>

#include "core/portable.h"
#include "math/narrow_floats.h"

namespace fastmlp {

// `extended` is the host's long double. Booleans are read as u8.
enum class DType : std::uint8_t {
  f16,
  bf16,
  f32,
  f64,
  extended,
  i8,
  i16,
  i32,
  i64,
  u8,
  u16,
  u32,
  u64
};

template <class T>
inline constexpr DType dtype_of = sizeof(T) == 4 ? DType::f32 : DType::f64;

struct Array {
  char* data = nullptr;
  Index rows = 0, cols = 0;
  Index row_stride = 0, col_stride = 0;  // in bytes; may be zero or negative
  DType dtype = DType::f32;
  bool swapped = false;    // the other byte order; host arrays only
  bool on_device = false;  // in GPU memory

  [[nodiscard]] FASTMLP_INLINE char* at(Index row, Index col) const {
    return data + row * row_stride + col * col_stride;
  }
  [[nodiscard]] FASTMLP_INLINE Array transposed() const {
    return {data, cols, rows, col_stride, row_stride, dtype, swapped, on_device};
  }
};

// Calls `visit(Tag<element type>{})`. Every element type converts to float and to double.
template <class Visit>
FASTMLP_INLINE auto with_dtype(DType dtype, Visit&& visit) {
  switch (dtype) {
    case DType::f16:
      return visit(Tag<math::Half>{});
    case DType::bf16:
      return visit(Tag<math::BFloat16>{});
    case DType::f64:
      return visit(Tag<double>{});
#ifndef __CUDA_ARCH__
    case DType::extended:
      return visit(Tag<long double>{});
#endif
    case DType::i8:
      return visit(Tag<std::int8_t>{});
    case DType::i16:
      return visit(Tag<std::int16_t>{});
    case DType::i32:
      return visit(Tag<std::int32_t>{});
    case DType::i64:
      return visit(Tag<std::int64_t>{});
    case DType::u8:
      return visit(Tag<std::uint8_t>{});
    case DType::u16:
      return visit(Tag<std::uint16_t>{});
    case DType::u32:
      return visit(Tag<std::uint32_t>{});
    case DType::u64:
      return visit(Tag<std::uint64_t>{});
    default:
      return visit(Tag<float>{});
  }
}

FASTMLP_INLINE Index size_of(DType dtype) {
  return with_dtype(dtype, [](auto tag) { return Index{sizeof(typename decltype(tag)::Type)}; });
}

// Reads one element of a host array, which need not be aligned.
template <class Element>
FASTMLP_INLINE Element read_element(const char* at, bool swapped = false) {
  char bytes[sizeof(Element)];
  __builtin_memcpy(bytes, at, sizeof bytes);
  for (unsigned i = 0; swapped && i < sizeof bytes; ++i) bytes[i] = at[sizeof bytes - 1 - i];
  return bit_cast<Element>(bytes);
}

}  // namespace fastmlp
