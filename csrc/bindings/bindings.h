// What the two extension modules, _cpu and _cuda, share.
#pragma once

#include <pybind11/pybind11.h>

#include "bindings/gil.h"
#include "core/backend.h"

namespace fastmlp::bindings {

namespace py = pybind11;

// Describes a NumPy array, a 1-D one as a column, and hands anything else to `foreign_array`.
// None gives an Array with null data.
Array to_array(py::handle object, bool written = false);
// Each module defines this for the arrays of its own device.
Array foreign_array(py::handle object, bool written);

Plan to_plan(py::handle plan);

// The activations, and the facts from csrc/math that Python needs.
void bind_names(py::module_& module);
// Device, with its kernels. Call bind_engine first.
void bind_device(py::module_& module);
// Engine and Program.
void bind_engine(py::module_& module);

}  // namespace fastmlp::bindings
