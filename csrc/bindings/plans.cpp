// Python's plans as Plans, and the facts about activations that Python needs to write them.
#include <pybind11/stl.h>

#include "bindings/bindings.h"
#include "bindings/names.h"

namespace fastmlp::bindings {
namespace {

Op to_op(const py::dict& fields) {
  Op op;
  for (const auto& [key_object, value] : fields) {
    const auto key = key_object.cast<std::string_view>();
    const auto name = [&value = value] { return value.cast<std::string_view>(); };
    const std::pair<std::string_view, int*> numbered[] = {
        {"source", &op.source}, {"out", &op.out},       {"Z", &op.Z},
        {"A", &op.A},           {"slope", &op.slope},   {"log_A", &op.log_A},
        {"Y", &op.Y},           {"weight", &op.weight}, {"dA", &op.dA},
        {"layer", &op.layer},   {"array", &op.array},   {"scaling", &op.scaling}};
    for (const auto& [field_name, field] : numbered) {
      if (key == field_name) *field = value.cast<int>();
    }
    if (key == "column") op.column = value.cast<Index>();
    if (key == "value") op.value = value.cast<double>();
    if (key == "dropout") op.dropout = value.cast<double>();
    if (key == "kind") op.kind = parse<OpKind>(op_names, name());
    if (key == "activation") op.activation = parse<math::Activation>(activation_names, name());
    if (key == "loss") op.loss = parse<math::Loss>(loss_names, name());
    if (key == "domain") op.domain = parse<math::Domain>(domain_names, name());
  }
  return op;
}

}  // namespace

Plan to_plan(py::handle source) {
  Plan plan;
  plan.widths = source.attr("widths").cast<std::vector<Index>>();
  for (const py::handle scaling : source.attr("scalings")) {
    auto [shift, scale] = scaling.cast<std::pair<std::vector<double>, std::vector<double>>>();
    plan.scalings.push_back({std::move(shift), std::move(scale)});
  }
  for (const py::handle op : source.attr("ops")) plan.ops.push_back(to_op(op.cast<py::dict>()));
  return plan;
}

void bind_names(py::module_& module) {
  const py::dict slope_needs_z;
  for (const std::string_view name : activation_names) {
    math::with_activation<float>(parse<math::Activation>(activation_names, name),
                                 [&](auto g) { slope_needs_z[py::str(name)] = g.needs_z; });
  }
  module.attr("SLOPE_NEEDS_Z") = slope_needs_z;
  module.attr("PROBABILITY_SUM_TOLERANCE") = math::probability_sum_tolerance;
}

}  // namespace fastmlp::bindings
