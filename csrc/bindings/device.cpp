// Device: the stand-alone kernels, and the maker of engines.
#include <pybind11/stl.h>

#include "bindings/bindings.h"
#include "bindings/engine_handle.h"
#include "bindings/names.h"

namespace fastmlp::bindings {
namespace {

// fastmlp.kernels explains mistakes to users; this only keeps them from reaching memory.
void require(bool fits) {
  if (!fits) throw py::value_error("the kernel's arrays do not fit each other");
}

Array to_output(py::handle object) {
  const Array out = to_array(object, true);
  require(!object.is_none() && !out.swapped &&
          (out.dtype == DType::f32 || out.dtype == DType::f64));
  return out;
}

bool matches(const Array& array, Index rows, Index cols, DType dtype) {
  const Index offsets = reinterpret_cast<std::intptr_t>(array.data) |
                        (rows > 1 ? array.row_stride : 0) | (cols > 1 ? array.col_stride : 0);
  const bool aligned = offsets % size_of(dtype) == 0 || rows == 0 || cols == 0;
  return array.rows == rows && array.cols == cols && array.dtype == dtype && !array.swapped &&
         aligned;
}

std::shared_ptr<EngineHandle> make_engine(Device& device, const std::vector<Index>& sizes,
                                          std::string_view precision_name) {
  const auto precision = parse<Precision>(precision_names, precision_name);
  Index count = 0;
  for (std::size_t l = 1; l < sizes.size(); ++l) count += (sizes[l - 1] + 1) * sizes[l];
  const ReleasedGil released;
  return std::make_shared<EngineHandle>(
      EngineHandle{device.make_engine(sizes, precision), count,
                   precision == Precision::float64 ? DType::f64 : DType::f32});
}

void matmul(Device& device, py::handle left, py::handle right, py::handle bias_object,
            std::string_view activation, bool bfloat16, py::handle out_object) {
  const Array A = to_array(left);
  const Array B = to_array(right);
  const Array bias = to_array(bias_object);
  const Array out = to_output(out_object);
  const bool rounded_already = bfloat16 && A.on_device && A.dtype == DType::bf16;
  const DType operands = rounded_already ? DType::bf16 : out.dtype;
  require(matches(A, out.rows, A.cols, operands) && matches(B, A.cols, out.cols, operands));
  require(bias_object.is_none() || matches(bias, out.rows, 1, out.dtype));
  require(!bfloat16 || out.dtype == DType::f32);
  const Precision exact = out.dtype == DType::f32 ? Precision::float32 : Precision::float64;
  const auto g = parse<math::Activation>(activation_names, activation);
  const ReleasedGil released;
  device.matmul(A, B, bias, g, bfloat16 ? Precision::bfloat16 : exact, out);
}

void add(Device& device, py::handle Z_object, py::handle b_object, py::handle out_object) {
  const Array Z = to_array(Z_object);
  Array b = to_array(b_object);
  const Array out = to_output(out_object);
  if (b.rows == 1) b.rows = out.rows, b.row_stride = 0;
  if (b.cols == 1) b.cols = out.cols, b.col_stride = 0;
  require(matches(Z, out.rows, out.cols, out.dtype) && matches(b, out.rows, out.cols, out.dtype));
  const ReleasedGil released;
  device.add(Z, b, out);
}

void map(Device& device, std::string_view what_name, std::string_view activation,
         py::handle Z_object, py::handle out_object) {
  const Array Z = to_array(Z_object);
  const Array out = to_output(out_object);
  require(matches(Z, out.rows, out.cols, out.dtype));
  const auto what = parse<Map>(map_names, what_name);
  const auto g = parse<math::Activation>(activation_names, activation);
  const ReleasedGil released;
  device.map(what, g, Z, out);
}

void row_means(Device& device, py::handle Z_object, py::handle out_object) {
  const Array Z = to_array(Z_object);
  const Array out = to_output(out_object);
  require(out.cols == 1 && matches(Z, out.rows, Z.cols, out.dtype));
  const ReleasedGil released;
  device.row_means(Z, out);
}

}  // namespace

void bind_device(py::module_& module) {
  py::class_<Device>(module, "Device", py::module_local())
      .def("make_engine", make_engine, py::keep_alive<0, 1>())
      .def("matmul", matmul)
      .def("add", add)
      .def("map", map)
      .def("row_means", row_means);
}

}  // namespace fastmlp::bindings
