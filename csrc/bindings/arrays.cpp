// NumPy arrays as Arrays.
#include <pybind11/numpy.h>

#include <bit>

#include "bindings/bindings.h"

namespace fastmlp::bindings {
namespace {

DType to_dtype(const py::dtype& dtype) {
  constexpr DType floats[] = {DType::f16, DType::f16, DType::f32, DType::f64};
  constexpr DType integers[] = {DType::i8, DType::i16, DType::i32, DType::i64};
  constexpr DType naturals[] = {DType::u8, DType::u16, DType::u32, DType::u64};
  const int log_size = std::countr_zero(static_cast<std::size_t>(dtype.itemsize()));
  switch (dtype.kind()) {
    case 'f':
      return dtype.char_() == 'g' ? DType::extended : floats[log_size];
    case 'i':
      return integers[log_size];
    case 'u':
    case 'b':
      return naturals[log_size];
    default:
      throw py::type_error("expected an array of real numbers");
  }
}

}  // namespace

Array to_array(py::handle object, bool written) {
  if (object.is_none()) return {};
  if (!py::isinstance<py::array>(object)) return foreign_array(object, written);
  auto array = py::reinterpret_borrow<py::array>(object);
  const py::ssize_t ndim = array.ndim();
  if (ndim != 1 && ndim != 2) throw py::value_error("expected an array of one or two dimensions");
  const py::dtype dtype = array.dtype();
  constexpr char other_order = std::endian::native == std::endian::little ? '>' : '<';
  return {
      .data = static_cast<char*>(written ? array.mutable_data() : const_cast<void*>(array.data())),
      .rows = array.shape()[0],
      .cols = ndim == 2 ? array.shape()[1] : 1,
      .row_stride = array.strides()[0],
      .col_stride = ndim == 2 ? array.strides()[1] : dtype.itemsize(),
      .dtype = to_dtype(dtype),
      .swapped = dtype.byteorder() == other_order,
  };
}

}  // namespace fastmlp::bindings
