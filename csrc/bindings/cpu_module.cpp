#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include "bindings/bindings.h"
#include "cpu/device.h"
#include "cpu/program.h"
#include "cpu/threads.h"
#include "math/random.h"

namespace fastmlp::bindings {

Array foreign_array(py::handle, bool) { throw py::type_error("the CPU takes NumPy arrays only"); }

namespace {

std::unique_ptr<Device> open_device(std::string_view cap, int teams, int members, Index tile_rows) {
  if (teams > 0 && (members < 1 || tile_rows < 0 || tile_rows > cpu::most_tile_rows)) {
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

// The next two let tests see the partition for more cores than they have, as on AVX-512.
constexpr cpu::Geometry widest = {4, 16, 4};

py::tuple chosen_split(py::handle plan, Index rows, int threads) {
  const cpu::Layers layers(plan.attr("sizes").cast<std::vector<Index>>(), widest);
  const cpu::CpuProgram program(to_plan(plan), layers.each, widest, cpu::Rounding::exact);
  const int useful = std::min(threads, useful_threads(program.workload, rows));
  const cpu::Split split = choose_split(program.workload, greater(rows, 1), std::max(useful, 1));
  return py::make_tuple(split.teams, split.members, split.tile_rows);
}

// A thread's blocks, each as (first row, end row, first column, end column).
py::list share_of(Index rows, Index grain, Index columns, Index index, Index parts) {
  if (std::min({rows, grain, columns, index + 1, parts - index}) < 1)
    throw py::value_error("no such share");
  const cpu::Panels panels(columns, widest);
  py::list blocks;
  for_share(rows, grain, panels, index, parts, [&](const cpu::Block& block) {
    blocks.append(py::make_tuple(block.rows.begin, block.rows.end, panels.start(block.panels.begin),
                                 panels.start(block.panels.end)));
  });
  return blocks;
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
  module.def("chosen_split", chosen_split);
  module.def("share_of", share_of);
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
