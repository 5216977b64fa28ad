#pragma once

#include "cpu/job.h"

namespace fastmlp::cpu {

// `forced` replaces the chosen split, for tests and tuning, unless it has no teams.
template <class S>
std::unique_ptr<Engine> make_engine(const Kernels<S>& kernels, const std::vector<Index>& sizes,
                                    Rounding rounding, Split forced);

}  // namespace fastmlp::cpu
