#include <pybind11/numpy.h>

#include "bindings/bindings.h"
#include "cpu/device.h"
#include "cpu/threads.h"
#include "math/random.h"

namespace fastmlp::bindings {

Array foreign_array(py::handle, bool) { throw py::type_error("the CPU takes NumPy arrays only"); }

namespace {

std::unique_ptr<Device> open_device(std::string_view cap, int teams, int members, Index tile_rows) {
  if (teams > 0 && (members < 1 || tile_rows < 1 || tile_rows > cpu::most_tile_rows)) {
    throw py::value_error("not a possible split");
  }
  return std::make_unique<cpu::CpuDevice>(cap, cpu::Split{teams, members, tile_rows});
}

// Positions [start, stop) of the order in which an epoch that begins at `step` visits its samples.
py::array_t<Index> shuffled(Index count, std::uint64_t seed, Index step, Index start, Index stop) {
  if (start < 0 || stop < start || stop > count) throw py::value_error("positions out of range");
  py::array_t<Index> order(stop - start);
  Index* rows = order.mutable_data();
  const math::Shuffle shuffle(count, seed, step);
  for (Index i = start; i < stop; ++i) rows[i - start] = shuffle(i);
  return order;
}

}  // namespace

PYBIND11_MODULE(_cpu, module) {
  bind_names(module);
  bind_engine(module);
  bind_device(module);
  module.def("open_device", open_device, py::arg("instruction_set_cap"), py::arg("teams") = 0,
             py::arg("members") = 0, py::arg("tile_rows") = 0);
  module.def("instruction_set", [](Device& device) {
    return dynamic_cast<cpu::CpuDevice&>(device).instruction_set();
  });
  module.def("thread_count", cpu::thread_limit);
  module.def("set_core_quota", cpu::set_core_quota);
  module.def("shuffled", shuffled);
#ifdef __clang__
  module.attr("COMPILER") = __VERSION__;
#else
  module.attr("COMPILER") = "GCC " __VERSION__;
#endif
#ifdef _OPENMP
  module.attr("OPENMP") = _OPENMP;
#else
  module.attr("OPENMP") = 0;
#endif
}

}  // namespace fastmlp::bindings
