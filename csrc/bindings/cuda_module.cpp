// fastmlp._cuda
#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include "bindings/bindings.h"
#include "bindings/cuda_memory.h"
#include "cuda/availability.h"
#include "cuda/device.h"
#include "cuda/gpu.h"

namespace fastmlp::bindings {

// A GpuArray.
Array foreign_array(py::handle object, bool written) {
  if (!py::hasattr(object, "memory")) throw py::type_error("expected a NumPy array or a GpuArray");
  if (written && object.attr("memory").cast<const Memory&>().read_only) {
    throw py::value_error("the GPU array is read-only");
  }
  const auto shape = object.attr("shape").cast<std::vector<Index>>();
  const auto strides = object.attr("strides").cast<std::vector<Index>>();
  if (shape.size() != 1 && shape.size() != 2) {
    throw py::value_error("expected an array of one or two dimensions");
  }
  const py::dtype numpy_type = object.attr("dtype");
  const DType dtype =
      numpy_type.has_fields() ? DType::bf16 : to_array(py::array(numpy_type, 0)).dtype;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python holds addresses as integers
  return {.data = reinterpret_cast<char*>(object.attr("address").cast<std::uintptr_t>()),
          .rows = shape[0],
          .cols = shape.size() == 2 ? shape[1] : 1,
          .row_stride = strides.at(0),
          .col_stride = shape.size() == 2 ? strides.at(1) : size_of(dtype),
          .dtype = dtype,
          .on_device = true};
}

}  // namespace fastmlp::bindings

PYBIND11_MODULE(_cuda, module) {
  using namespace fastmlp;
  bindings::bind_engine(module);
  bindings::bind_device(module);
  bindings::bind_memory(module);
  module.def("unusable_reason", cuda::unusable_reason);
  module.def("device_count", cuda::device_count);
  module.def("device_name", cuda::device_name);
  module.def("toolkit_version", cuda::toolkit_version);
  module.def("open_device", cuda::open_device);
  module.def("free_bytes", [](int device) { return cuda::Gpu::get(device).free_bytes(); });
}
