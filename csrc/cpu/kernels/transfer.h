// Between the caller's arrays and a tile's buffers.
#pragma once

#include "cpu/job.h"
#include "cpu/kernels/vector_math.h"

namespace fastmlp::cpu {
namespace {

// Some rows of an array, and the part of a buffer that mirrors them.
template <class S>
struct Transfer {
  Array array;  // from the first column in use
  Index count, width;
  Rows<S> buffer;
  const ScalingColumns* scaling;
  Store how;
};

// Rows to look ahead by, since shuffled rows defeat the hardware's prefetcher.
constexpr Index rows_ahead = 8;

template <class S, class Element>
FASTMLP_INLINE S converted(Element element, const ScalingColumns* scaling, Index col) {
  if (scaling == nullptr) return static_cast<S>(element);
  return static_cast<S>((static_cast<double>(element) - scaling->shift[col]) * scaling->scale[col]);
}

template <class S, class Element>
void convert_rows(Array array, Index count, Index width, Rows<S> buffer,
                  const ScalingColumns* scaling, const Index* rows) {
  for (Index i = 0; i < count; ++i)
    store(buffer[i] + (width - 1) / lanes<S> * lanes<S>, Vector<S>{});
  if (array.col_stride == sizeof(Element) && !array.swapped) {
    for (Index i = 0; i < count; ++i) {
      const char* ahead = array.at(rows[lesser(i + rows_ahead, count - 1)], 0);
      for (Index byte = 0; byte < width * array.col_stride; byte += cache_line)
        __builtin_prefetch(ahead + byte);
      const char* __restrict from = array.at(rows[i], 0);
      S* __restrict to = buffer[i];
      for (Index col = 0; col < width; ++col) {
        to[col] = converted<S>(read_element<Element>(from + col * sizeof(Element)), scaling, col);
      }
    }
    return;
  }
  // Column by column, so that a column-major array is read along its lines and pages.
  const auto convert_columns = [&](auto swapped) {
    for (Index col = 0; col < width; ++col) {
      const char *from = array.at(0, col), *ahead = array.at(0, lesser(col + 1, width - 1));
      for (Index i = 0; i < count; ++i) {
        const Index offset = rows[i] * array.row_stride;
        __builtin_prefetch(ahead + offset, 0, 2);
        buffer[i][col] = converted<S>(read_element<Element>(from + offset, swapped), scaling, col);
      }
    }
  };
  array.swapped ? convert_columns(std::true_type{}) : convert_columns(std::false_type{});
}

// Copies and checks in one pass. x * 0 is 0 unless x is not finite.
template <class S>
bool copy_finite_rows(const Transfer<S>& transfer, const Index* rows) {
  const auto [array, count, width, buffer, scaling, how] = transfer;
  const Index whole = width / lanes<S> * lanes<S>;
  Bits<S> seen{};
  for (Index i = 0; i < count; ++i) {
    const auto* ahead =
        reinterpret_cast<const S*>(array.at(rows[lesser(i + rows_ahead, count - 1)], 0));
    const auto* from = reinterpret_cast<const S*>(array.at(rows[i], 0));
    S* to = buffer[i];
    const auto put = [&, how = how](Index col, Vector<S> v) {  // Clang 14 cannot capture a binding
      __builtin_prefetch(ahead + col);
      store(to + col, v, how);
      seen |= bit_cast<Bits<S>>(v * 0);
    };
    for (Index col = 0; col < whole; col += lanes<S>) put(col, load(from + col));
    if (whole < width) put(whole, load_first(from + whole, width - whole));
  }
  return !any(bit_cast<Vector<S>>(seen) != 0);
}

template <class S>
bool rows_in_domain(const Transfer<S>& transfer, math::Domain domain) {
  Mask<S> outside{};
  bool sums_right = true;
  for (Index i = 0; i < transfer.count; ++i) {
    Total<S> total;
    for (Index col = 0; col < transfer.width; col += lanes<S>) {
      const Vector<S> v = load(transfer.buffer[i] + col);
      outside |= ~math::in_domain(domain, v);
      if (domain == math::Domain::probabilities) total.add(v);
    }
    if (domain == math::Domain::probabilities) sums_right &= math::sums_to_one(total.value());
  }
  return sums_right && !any(outside);
}

// Returns whether every value was in the domain.
template <class S>
FASTMLP_APART bool load_rows(const Transfer<S>& transfer, const Index* rows, math::Domain domain) {
  const Array& array = transfer.array;
  if (array.dtype == dtype_of<S> && !array.swapped && transfer.scaling == nullptr &&
      (array.col_stride == sizeof(S) || transfer.width == 1)) {
    const bool finite = copy_finite_rows(transfer, rows);
    if (domain == math::Domain::real) return finite;
  } else {
    with_dtype(array.dtype, [&](auto tag) {
      convert_rows<S, typename decltype(tag)::Type>(array, transfer.count, transfer.width,
                                                    transfer.buffer, transfer.scaling, rows);
    });
  }
  return rows_in_domain(transfer, domain);
}

template <class S>
FASTMLP_INLINE void set_unit_row(S* row, Index width, Index column, S value) {
  for (Index col = 0; col < width; col += lanes<S>) {
    const auto here = lane_numbers<Vector<S>>() == static_cast<S>(column - col);
    store(row + col, here ? broadcast(value) : Vector<S>{});
  }
}

template <class S>
FASTMLP_APART bool load_labels(const Transfer<S>& transfer, const Index* rows) {
  return with_dtype(transfer.array.dtype, [&](auto tag) {
    using Element = typename decltype(tag)::Type;
    const auto [array, count, width, buffer, scaling, how] = transfer;
    bool valid = true;
    for (Index i = 0; i < count; ++i) {
      const auto label =
          static_cast<double>(read_element<Element>(array.at(rows[i], 0), array.swapped));
      const bool is_label = math::is_label(label, width);
      valid &= is_label;
      set_unit_row<S>(buffer[i], width, is_label ? static_cast<Index>(label) : 0, 1);
    }
    return valid;
  });
}

// The array's row 0 takes the buffer's row 0.
template <class S>
FASTMLP_APART void store_rows(const Transfer<S>& transfer) {
  const auto [array, count, width, buffer, scaling, how] = transfer;
  const Index stride = array.col_stride / Index{sizeof(S)};
  for (Index i = 0; i < count; ++i) {
    S* to = reinterpret_cast<S*>(array.at(i, 0));
    if (scaling == nullptr) {
      for (Index col = 0; col < width; col += lanes<S>) {
        scatter(to + col * stride, stride, load(buffer[i] + col), width - col);
      }
      continue;
    }
    for (Index col = 0; col < width; ++col) {
      to[col * stride] = static_cast<S>(buffer[i][col] * scaling->scale[col] + scaling->shift[col]);
    }
  }
}

}  // namespace
}  // namespace fastmlp::cpu
