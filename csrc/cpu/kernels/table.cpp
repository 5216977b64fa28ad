// Compiled once per instruction set. The table is all that each build exports.
#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/matmul.h"
#include "cpu/kernels/worker.h"

#define FASTMLP_QUOTE(name) #name
#define FASTMLP_NAME_OF(name) FASTMLP_QUOTE(name)

namespace fastmlp::cpu {
namespace {

template <class S>
void work(Job<S>& job, int thread) {
  Worker<S>(job, thread).work();
}

template <class S>
constexpr Kernels<S> kernels = {geometry<S>, work<S>,        publish<S>,
                                matmul<S>,   elementwise<S>, row_means<S>};

}  // namespace

constinit const InstructionSet FASTMLP_ISA = {FASTMLP_NAME_OF(FASTMLP_ISA), kernels<float>,
                                              kernels<double>};

}  // namespace fastmlp::cpu
