#include "cuda/program.h"

#include <bit>
#include <cstdlib>
#include <stdexcept>
#include <string_view>

namespace fastmlp::cuda {
namespace {

bool fusion_is_allowed() {
  const char* setting = std::getenv("FASTMLP_CUDA_FUSED");
  return setting == nullptr || std::string_view(setting) != "0";
}

}  // namespace

CudaProgram::CudaProgram(const Plan& plan, const Parameters& parameters, Precision precision)
    : source_{plan, parameters.layout(), precision, parameters.data(State::parameters), {}},
      uses_(array_uses(plan)),
      may_fuse_(fusion_is_allowed()) {
  if (uses_.size() > max_arrays) throw std::runtime_error("the plan has too many arrays for a GPU");
  const auto resident = [&](const std::vector<double>& values) {
    return scalings_.emplace_back(DeviceMemory::copy_of(values)).data<const double>();
  };
  for (const Scaling& scaling : plan.scalings) {
    source_.scalings.push_back({resident(scaling.shift), resident(scaling.scale)});
  }
}

CudaProgram::Prepared CudaProgram::prepare(Index rows) {
  const auto roomy = static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(rows)));
  if (!fused_.contains(roomy)) {
    fused_.emplace(roomy, Reserved{may_fuse_ ? make_fused_pass(source_, roomy) : nullptr});
  }
  Reserved& chosen = fused_[roomy].pass ? fused_[roomy] : layered_;
  if (!chosen.pass) chosen.pass = make_layered_pass(source_);

  const Index wanted = lesser(roomy, chosen.pass->max_rows());
  if (chosen.rows < wanted) {
    graphs.clear();  // they hold the addresses of the memory that is about to go
    chosen.rows = 0;
    chosen.pass->reserve(wanted);
    chosen.rows = wanted;
  }
  return {*chosen.pass, lesser(rows, wanted)};
}

}  // namespace fastmlp::cuda
