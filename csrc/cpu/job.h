// What the engine hands to the threads of one call, and the table through which it does so.
#pragma once

#include <atomic>

#include "core/backend.h"
#include "cpu/blocking.h"
#include "cpu/crew.h"
#include "cpu/partition.h"
#include "cpu/weights.h"

namespace fastmlp::cpu {

struct BufferLayout {
  Index width, pitch;
  Index offset;  // per row of the tile
};

struct ScalingColumns {
  const double *shift, *scale;
};

// A plan as plain arrays. The sample operations are the first `sample_ops`.
struct Schedule {
  const Op* ops;
  Index sample_ops, op_count;
  const BufferLayout* buffers;
  const ScalingColumns* scalings;
  Index multiply_adds;  // per sample
};

// One thread's own memory.
template <class S>
struct ThreadScratch {
  Index rows[2][most_tile_rows];  // the array rows of this tile's samples and of the next's
  GemmScratch<S> gemm;
};

enum class Task : std::uint8_t { run, train, update };

template <class S>
struct Job {
  Task task;
  Weights<S> weights;
  Split split;
  Crew* crew;
  ThreadScratch<S>* scratch;  // per thread
  S* tiles;                   // per team, `tile_size` apart
  S* gradients;               // per team, `gradient_size` apart
  Index tile_size, gradient_size;
  Store tile_store, gradient_store;  // for what other members, and other teams, go on to read

  Schedule schedule;
  const Array* arrays;
  Samples samples;
  Batching batching;
  Index step, steps;
  math::UpdateRule rule;
  const math::StepScalars* scalars;
  StepReport* reports;

  // Results, written by thread 0.
  alignas(2 * cache_line) Outcome outcome;
  Index* engine_step;  // kept current, since a signal handler may save the network
};

// A stand-alone out = g(A B + bias). The bias has out's shape through a zero stride.
template <class S>
struct Matmul {
  Strided<const S> A, B, bias;
  Strided<S> out;
  Index rows, depth, cols;
  math::Activation g;
  Rounding rounding;
};

// A stand-alone kernel over a matrix. Without `b`, it applies `what` and `g`.
template <class S>
struct Elementwise {
  Strided<const S> Z, b;
  Strided<S> out;
  Index rows, cols;
  Map what;
  math::Activation g;
};

// Each function does thread `index`'s share of `parts`.
template <class S>
struct Kernels {
  Geometry geometry;
  void (*work)(Job<S>& job, int index);
  // Brings a layer's rounded copy, its backward copy, or both, up to date.
  void (*publish)(const Weights<S>& weights, const Layer& layer, bool forward, bool backward);
  void (*matmul)(const Matmul<S>& product, GemmScratch<S>& scratch, int index, int parts);
  void (*elementwise)(const Elementwise<S>& job, int index, int parts);
  void (*row_means)(const Elementwise<S>& job, int index, int parts);
};

struct InstructionSet {
  const char* name;
  Kernels<float> single;
  Kernels<double> twice;
};

extern const InstructionSet baseline, avx2, avx512;

}  // namespace fastmlp::cpu
