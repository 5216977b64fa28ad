// What a plan does with each of a call's arrays.
#pragma once

#include <iterator>
#include <vector>

#include "core/plan.h"

namespace fastmlp {

struct ArrayUse {
  Index cols = 0;  // it touches none past these
  bool written = false;
};

inline std::vector<ArrayUse> array_uses(const Plan& plan) {
  std::vector<ArrayUse> uses;
  for (const Op& op : plan.ops) {
    if (op.array == none) continue;
    uses.resize(greater(std::ssize(uses), op.array + 1));
    ArrayUse& use = uses.at(op.array);
    use.written = op.kind == OpKind::store;
    const Index width = plan.widths.at(use.written ? op.source : op.out);
    use.cols = greater(use.cols, op.kind == OpKind::load_labels ? 1 : op.column + width);
  }
  return uses;
}

}  // namespace fastmlp
