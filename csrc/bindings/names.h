// Python's names for the native enumerations.
#pragma once

#include <pybind11/pybind11.h>

#include <string>
#include <string_view>

#include "core/backend.h"

namespace fastmlp::bindings {

#define FASTMLP_NAME(name, Type) #name,
inline constexpr std::string_view activation_names[] = {FASTMLP_ACTIVATIONS(FASTMLP_NAME)};
inline constexpr std::string_view loss_names[] = {FASTMLP_LOSSES(FASTMLP_NAME)};
#undef FASTMLP_NAME

// Each list is in the order of its enumeration.
inline constexpr std::string_view op_names[] = {
    "load",  "load_labels",      "unit",           "store",          "dense", "softmax", "loss",
    "chain", "softmax_backward", "dense_backward", "weight_gradient"};
inline constexpr std::string_view domain_names[] = {"real", "non_negative", "unit_interval",
                                                    "probabilities"};
inline constexpr std::string_view method_names[] = {"sgd", "momentum", "nesterov", "adam"};
inline constexpr std::string_view precision_names[] = {"float32", "float64", "bfloat16"};
inline constexpr std::string_view state_names[] = {"parameters", "gradient", "first_moment",
                                                   "second_moment"};
inline constexpr std::string_view map_names[] = {"activation", "slope", "log"};

template <class Enum>
Enum parse(std::span<const std::string_view> names, std::string_view name) {
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i] == name) return static_cast<Enum>(i);
  }
  throw pybind11::value_error("unknown name: " + std::string(name));
}

}  // namespace fastmlp::bindings
