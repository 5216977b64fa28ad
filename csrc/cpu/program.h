#pragma once

#include <vector>

#include "cpu/job.h"

namespace fastmlp::cpu {

// A network's layers, laid out one after another.
struct Layers {
  Layers(const std::vector<Index>& sizes, const Geometry& geometry);

  std::vector<Layer> each;
  Index size = 0, backward_size = 0;
};

// A plan with its buffers laid out and its work estimated.
class CpuProgram final : public Program {
 public:
  CpuProgram(Plan plan, const std::vector<Layer>& layers, const Geometry& geometry,
             Rounding rounding);

  Schedule schedule{};
  Workload workload;
  Index row_size = 0;          // of all the buffers together
  bool goes_backward = false;  // through any layer
  bool reaches_input = false;  // through the first

  // The last split chosen, since calls tend to repeat.
  Index split_rows = 0;
  int split_threads = 0;
  Split split;

 private:
  void add_product(const Op& op, const Layer& layer, const Geometry& geometry, Rounding rounding);

  Plan plan_;
  std::vector<BufferLayout> buffers_;
  std::vector<ScalingColumns> scalings_;
};

}  // namespace fastmlp::cpu
