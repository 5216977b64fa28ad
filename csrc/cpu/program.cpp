#include "cpu/program.h"

#include <utility>

namespace fastmlp::cpu {
namespace {

constexpr double fmas_per_cycle = 2;
constexpr double cycles_per_vector = 4;  // of a load, an epilogue or another pass over a buffer

}  // namespace

Layers::Layers(const std::vector<Index>& sizes, const Geometry& geometry) {
  for (std::size_t l = 1; l < sizes.size(); ++l) {
    const Panels outputs(sizes[l], geometry), inputs(sizes[l - 1], geometry);
    each.push_back({sizes[l - 1], sizes[l], outputs, inputs, size, backward_size});
    size += (sizes[l - 1] + 1) * outputs.padded();
    backward_size += sizes[l] * inputs.padded();
  }
}

CpuProgram::CpuProgram(Plan plan, const std::vector<Layer>& layers, const Geometry& geometry,
                       Rounding rounding)
    : plan_(std::move(plan)) {
  for (const Index width : plan_.widths) {
    buffers_.push_back({width, geometry.pitch(width), row_size});
    row_size += geometry.pitch(width);
  }
  for (const Scaling& scaling : plan_.scalings) {
    scalings_.push_back({scaling.shift.data(), scaling.scale.data()});
  }
  schedule = {plan_.ops.data(), 0, std::ssize(plan_.ops), buffers_.data(), scalings_.data(), 0};
  workload.tile_bytes = static_cast<double>(row_size * geometry.scalar_bytes);
  for (const Op& op : plan_.ops) {
    if (op.kind != OpKind::weight_gradient) ++schedule.sample_ops;
    if (op.layer != none) add_product(op, layers.at(op.layer - 1), geometry, rounding);
    const Index width =
        plan_.widths.at(op.out != none ? op.out : (op.A != none ? op.A : op.source));
    workload.cycles += cycles_per_vector * static_cast<double>(ceil_div(width, geometry.lanes));
  }
}

void CpuProgram::add_product(const Op& op, const Layer& layer, const Geometry& geometry,
                             Rounding rounding) {
  const bool backward = op.kind == OpKind::dense_backward;
  const Panels& panels = backward ? layer.inputs : layer.outputs;
  const Index depth = backward ? layer.fan_out : layer.fan_in;
  const Index multiply_adds = packed_depth(depth, rounding) * panels.padded();
  const auto weight_bytes = static_cast<double>(depth * panels.padded() * geometry.scalar_bytes);
  schedule.multiply_adds += multiply_adds;
  workload.cycles +=
      static_cast<double>(multiply_adds) / static_cast<double>(geometry.lanes) / fmas_per_cycle;
  if (op.kind == OpKind::weight_gradient) {
    workload.has_gradient = true;
    // Where the panels do not divide evenly, members meet in one, and it crosses after each update.
    if (panels.count % 2 == 1 || panels.wide_count > 0)
      workload.straddled_bytes += weight_bytes / static_cast<double>(panels.count);
    if (panels.count == 1)
      workload.shared_bytes += static_cast<double>(panels.padded() * geometry.scalar_bytes);
    return;
  }
  (backward ? workload.backward_bytes : workload.weight_bytes) += weight_bytes;
  goes_backward |= backward;
  reaches_input |= backward && op.layer == 1;
  workload.meetings += 1;
  const double read = panels.count > 1 ? 1 : 0.5;
  workload.shared_bytes += read * static_cast<double>(depth * geometry.scalar_bytes);
}

}  // namespace fastmlp::cpu
