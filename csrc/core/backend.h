// What a back end provides. The bindings check shapes before they call any of it,
// release the GIL around it, and never let two calls into one engine overlap, save that `read`
// may be called from inside `interrupted`.
// A back end throws std::bad_alloc when memory runs out, and std::runtime_error otherwise.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/array.h"
#include "core/plan.h"
#include "math/update.h"

namespace fastmlp {

// bfloat16 rounds both operands of every product; sums, biases and weights stay float32.
enum class Precision : std::uint8_t { float32, float64, bfloat16 };

// An engine's parameter-sized buffers, all zero at first. They cross the interface flat: for each
// layer, W transposed, row by row (fan_in x fan_out), and then b.
enum class State : std::uint8_t { parameters, gradient, first_moment, second_moment };

// The samples of one call. Position i reads row `rows[i]` of the input arrays, or row i if
// `rows.data` is null, and writes row i of the output arrays.
struct Samples {
  std::span<const Array> arrays;
  Index count = 0;
  Array rows;  // one contiguous column of int64, which Python keeps within range
  std::uint64_t seed = 0;
  Index dropout_offset = 0;  // added to a sample's position in its batch
  // Asks whether to give up. Call it from the calling thread, while no weight is changing, at
  // least every few tenths of a second. It is cheap until the call has run for a while.
  bool (*interrupted)() = nullptr;
};

// How `train` cuts the samples into batches. The last batch of an epoch may be short, and the
// next epoch follows it. With `shuffle`, position i stands for position
// `math::Shuffle(count, seed, step at which the epoch starts)(i)`.
struct Batching {
  Index size = 0;
  Index first = 0;  // the batch of its epoch at which this call starts
  bool shuffle = false;

  [[nodiscard]] FASTMLP_INLINE Index per_epoch(Index count) const { return ceil_div(count, size); }
};

// Both are taken before the step's update.
struct StepReport {
  double loss;            // summed over the batch
  double weight_squares;  // the sum of every W squared; may be left 0 when the step's l2 is 0
};

struct Outcome {
  double loss = 0;               // of `run`, summed over the samples
  std::uint32_t bad_arrays = 0;  // bit i: a load met a value of array i outside its domain
  bool diverged = false;         // of `train` and `update`: a loss or an update was not finite
  bool interrupted = false;
};

// A plan, made ready for one engine.
class Program {
 public:
  virtual ~Program() = default;
};

// One network's parameters and optimizer state, and the means to run plans on them.
class Engine {
 public:
  virtual ~Engine() = default;

  virtual std::unique_ptr<Program> compile(const Plan& plan) = 0;

  // Runs every sample, in scratch memory that does not grow with their number. A plan with weight
  // gradients leaves their sums in State::gradient. Dropout is keyed on `step`.
  virtual Outcome run(Program& program, const Samples& samples) = 0;

  // For each of `scalars`: runs the next batch, updates, fills a report and adds one to `step`.
  // Stops before the update of a batch with bad values or a loss that is not finite, and after an
  // update that was not finite. Leaves State::gradient undefined.
  virtual Outcome train(Program& program, const Samples& samples, const Batching& batching,
                        const math::UpdateRule& rule, std::span<const math::StepScalars> scalars,
                        StepReport* reports) = 0;

  // One update from State::gradient. Adds one to `step`.
  virtual Outcome update(const math::UpdateRule& rule, const math::StepScalars& scalars) = 0;

  // `flat` is one contiguous column, float64 for Precision::float64 and otherwise float32.
  virtual void read(State state, const Array& flat) = 0;
  virtual void write(State state, const Array& flat) = 0;

  Index step = 0;
};

enum class Map : std::uint8_t { activation, slope, log };

// The CPU, or one GPU. A kernel's arrays are aligned, have any strides and share one type,
// float32 or float64; `out` overlaps no input. A GPU also takes host arrays, and copies them.
class Device {
 public:
  virtual ~Device() = default;

  // `sizes` is n[0] to n[L]. With fewer than two, the engine has no parameters.
  virtual std::unique_ptr<Engine> make_engine(const std::vector<Index>& sizes,
                                              Precision precision) = 0;

  // out = g(A B + bias), where `bias` is one column, or has null data.
  virtual void matmul(const Array& A, const Array& B, const Array& bias, math::Activation g,
                      Precision precision, const Array& out) = 0;
  // out = Z + b, where b has Z's shape through a zero stride.
  virtual void add(const Array& Z, const Array& b, const Array& out) = 0;
  virtual void map(Map what, math::Activation g, const Array& Z, const Array& out) = 0;
  // `out`, one column, is the mean of each row.
  virtual void row_means(const Array& Z, const Array& out) = 0;
};

}  // namespace fastmlp
