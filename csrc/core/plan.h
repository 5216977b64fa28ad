// A plan: the kernel calls that python/fastmlp/passes.py emits, over numbered buffers.
// A buffer holds one row of `widths[buffer]` values per sample; how is the back end's choice.
// python/fastmlp/plan.py states what each operation computes.
#pragma once

#include <cstdint>
#include <vector>

#include "math/activations.h"
#include "math/domains.h"
#include "math/losses.h"

namespace fastmlp {

enum class OpKind : std::uint8_t {
  load,
  load_labels,
  unit,
  store,
  dense,
  softmax,
  loss,
  chain,
  softmax_backward,
  dense_backward,
  weight_gradient,
};

inline constexpr int none = -1;

struct Op {
  OpKind kind = OpKind::load;
  // Buffers, or `none`.
  int source = none, out = none;
  int Z = none, A = none, slope = none, log_A = none, Y = none, weight = none, dA = none;

  int layer = none;    // from 1
  int array = none;    // which of the call's arrays
  int scaling = none;  // which of the plan's scalings
  Index column = 0;    // of a load or a store: the array's first; of a unit: the one that is set
  double value = 0;
  double dropout = 0;
  math::Activation activation = math::Activation::identity;
  math::Loss loss = math::Loss::mse;
  math::Domain domain = math::Domain::real;
};

// Per column, in float64. A load gives (x - shift) * scale, and a store x * scale + shift.
struct Scaling {
  std::vector<double> shift, scale;
};

// Operations run in order. Loads come first and weight gradients last. No operation writes a
// buffer that it reads, but a later one may write it again.
struct Plan {
  std::vector<Index> widths;
  std::vector<Scaling> scalings;
  std::vector<Op> ops;
};

}  // namespace fastmlp
