// Cuts a call's samples into batches, and queues a pass and an update for each.
#include "cuda/engine.h"

#include <cuda_runtime.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <utility>

#include "cuda/check.h"
#include "cuda/feed.h"
#include "cuda/program.h"
#include "cuda/update.h"

namespace fastmlp::cuda {
namespace {

// Asking about Ctrl-C leaves the GPU idle for a moment, so it is not done more often than this.
constexpr std::chrono::milliseconds time_between_pauses{100};
// Parameters times samples. A pause waits for two windows, which even float64 on a slow GPU then
// finishes in well under a second.
constexpr Index work_per_window = Index{1} << 33;
constexpr Index update_cost_in_samples = 32;

// Sends windows until `send_next` or `settle` returns false, or the caller gives up. `settle`
// follows each wait for all that was sent. Returns whether the caller gave up.
template <class SendNext, class Settle>
bool drive(Feed& feed, const Samples& samples, SendNext&& send_next, Settle&& settle) {
  using Clock = std::chrono::steady_clock;
  for (bool more = true; more;) {
    const Clock::time_point pause = Clock::now() + time_between_pauses;
    try {
      while (more && Clock::now() < pause) more = send_next();
    } catch (const std::bad_alloc&) {  // from making a graph; the earlier steps still happen
      feed.drain();
      settle();
      throw;
    }
    feed.drain();
    more &= settle();
    if (more && samples.interrupted != nullptr && samples.interrupted()) return true;
  }
  return false;
}

Outcome outcome_of_steps(const Faults& faults) {
  Outcome outcome;
  if (faults.stop == Faults::never) return outcome;
  const bool after_update = faults.stop % 2 == 1;
  outcome.bad_arrays = after_update ? 0 : faults.bad_arrays;
  outcome.diverged = outcome.bad_arrays == 0;
  return outcome;
}

Index steps_taken(const Faults& faults, Index queued) {
  return lesser(queued, (Index{faults.stop} + 1) / 2);
}

// Describes the batches of a call to `train`.
class Schedule {
 public:
  Schedule(const Samples& samples, const Batching& batching, const math::UpdateRule& rule,
           std::span<const math::StepScalars> scalars, Index first_step)
      : samples_(samples), batching_(batching), scalars_(scalars), first_step_(first_step) {
    batch_.seed = samples.seed;
    batch_.shuffled = batching.shuffle;
    batch_.dropout_first = samples.dropout_offset;
    batch_.rule = rule;
  }

  const Batch& at(Index ordinal) {
    const Index in_epoch = (batching_.first + ordinal) % batching_.per_epoch(samples_.count);
    batch_.ordinal = static_cast<std::uint32_t>(ordinal);
    batch_.step = first_step_ + ordinal;
    batch_.first = in_epoch * batching_.size;
    batch_.count = lesser(batching_.size, samples_.count - batch_.first);
    batch_.scalars = scalars_[ordinal];
    if (batching_.shuffle && (ordinal == 0 || in_epoch == 0)) {
      batch_.shuffle = math::Shuffle(samples_.count, samples_.seed, batch_.step - in_epoch);
    }
    return batch_;
  }

 private:
  const Samples& samples_;
  const Batching& batching_;
  std::span<const math::StepScalars> scalars_;
  Index first_step_;
  Batch batch_;
};

// Up to `rows` samples of a batch, after the first `done`.
Batch part_of(Batch batch, Index done, Index rows) {
  batch.first += done;
  batch.dropout_first += done;
  batch.count = lesser(rows, batch.count - done);
  return batch;
}

class CudaEngine final : public Engine {
 public:
  CudaEngine(Gpu& gpu, const std::vector<Index>& sizes, Precision precision)
      : gpu_(gpu), precision_(precision), parameters_(sizes, precision) {}

  std::unique_ptr<Program> compile(const Plan& plan) override {
    const CurrentDevice current(gpu_.index);
    return std::make_unique<CudaProgram>(plan, parameters_, precision_);
  }

  Outcome run(Program& compiled, const Samples& samples) override {
    auto& program = static_cast<CudaProgram&>(compiled);
    Outcome outcome;
    Feed feed(gpu_, samples, program.uses(),
              [&](const Batch&, const StepReport& report) { outcome.loss += report.loss; });
    if (samples.count == 0) {
      if (program.has_gradient()) parameters_.clear_gradient(feed.stream());
      return outcome;
    }
    const CudaProgram::Prepared ready = program.prepare(lesser(samples.count, feed.max_rows()));
    feed.reserve(1, ready.rows);

    Batch whole;
    whole.count = samples.count;
    whole.seed = samples.seed;
    whole.step = step;
    whole.dropout_first = samples.dropout_offset;
    Index done = 0;
    const auto send_next = [&] {
      const Batch part = part_of(whole, done, ready.rows);
      feed.send({&part, 1}, [&](const Batch* batch) {
        const Partials partials = ready.pass.enqueue(batch, part.count, feed.stream());
        parameters_.collect(batch, partials, done > 0, feed.stream());
      });
      done += part.count;
      return done < whole.count;
    };
    outcome.interrupted = drive(feed, samples, send_next, [] { return true; });
    outcome.bad_arrays = feed.faults().bad_arrays;
    return outcome;
  }

  Outcome train(Program& compiled, const Samples& samples, const Batching& batching,
                const math::UpdateRule& rule, std::span<const math::StepScalars> scalars,
                StepReport* reports) override {
    auto& program = static_cast<CudaProgram&>(compiled);
    const Index total = std::ssize(scalars);
    if (total == 0) return {};
    std::fill_n(reports, total, StepReport{});
    Feed feed(gpu_, samples, program.uses(), [&](const Batch& batch, const StepReport& report) {
      reports[batch.ordinal].loss += report.loss;
      if (batch.scalars.l2 != 0) reports[batch.ordinal].weight_squares = report.weight_squares;
    });
    const CudaProgram::Prepared ready = program.prepare(lesser(batching.size, feed.max_rows()));
    const bool in_parts = ready.rows < batching.size;
    const Index step_work = parameters_.layout().size * (ready.rows + update_cost_in_samples);
    const Index most_steps =
        std::min({in_parts ? 1 : total, Feed::max_batches, feed.max_rows() / ready.rows,
                  ceil_div(work_per_window, greater(step_work, 1))});
    feed.reserve(most_steps, ready.rows);

    const Index first_step = step;
    const bool clip = rule.clip_norm > 0;
    Schedule schedule(samples, batching, rule, scalars, first_step);
    Index queued = 0;
    Index done_of_batch = 0;
    std::vector<Batch> window;

    const auto send_steps = [&] {
      // A power of two, so that a few graphs serve any number of steps.
      const auto steps =
          static_cast<Index>(std::bit_floor<std::uint64_t>(lesser(most_steps, total - queued)));
      window.clear();
      for (Index k = 0; k < steps; ++k) window.push_back(schedule.at(queued + k));
      feed.send(window, [&](const Batch* table) {
        program.graphs.replay(gpu_, {table, steps, ready.rows, clip}, feed.stream(), [&] {
          for (const Batch* batch = table; batch < table + steps; ++batch) {
            const Partials partials = ready.pass.enqueue(batch, ready.rows, feed.stream());
            parameters_.update(batch, partials, false, clip, feed.stream());
          }
        });
      });
      queued += steps;
    };
    // Such a batch is so large that its launches cost nothing, and it needs no graph.
    const auto send_part = [&] {
      const Batch& whole = schedule.at(queued);
      const Batch part = part_of(whole, done_of_batch, ready.rows);
      const bool is_last = done_of_batch + part.count == whole.count;
      feed.send({&part, 1}, [&](const Batch* batch) {
        const Partials partials = ready.pass.enqueue(batch, part.count, feed.stream());
        if (!is_last) return parameters_.collect(batch, partials, done_of_batch > 0, feed.stream());
        parameters_.update(batch, partials, done_of_batch > 0, clip, feed.stream());
      });
      done_of_batch = is_last ? 0 : done_of_batch + part.count;
      queued += is_last ? 1 : 0;
    };
    const auto is_healthy = [&] { return feed.faults().stop == Faults::never; };
    const auto send_next = [&] {
      in_parts ? send_part() : send_steps();
      return queued < total && is_healthy();
    };
    const auto settle = [&] {
      step = first_step + steps_taken(feed.faults(), queued);
      return is_healthy();
    };
    const bool interrupted = drive(feed, samples, send_next, settle);
    Outcome outcome = outcome_of_steps(feed.faults());
    outcome.interrupted = interrupted;
    return outcome;
  }

  Outcome update(const math::UpdateRule& rule, const math::StepScalars& scalars) override {
    Feed feed(gpu_, {}, {}, [](const Batch&, const StepReport&) {});
    feed.reserve(1, 0);
    Batch only;
    only.rule = rule;
    only.scalars = scalars;
    feed.send({&only, 1}, [&](const Batch* batch) {
      parameters_.update(batch, {}, false, rule.clip_norm > 0, feed.stream());
    });
    feed.drain();
    ++step;
    return outcome_of_steps(feed.faults());
  }

  void read(State state, const Array& flat) override { copy(state, flat, true); }
  void write(State state, const Array& flat) override { copy(state, flat, false); }

 private:
  void copy(State state, const Array& flat, bool to_flat) {
    const BorrowedLane lane(gpu_);
    gpu_.check_holds(flat);
    const Index bytes = parameters_.element_bytes();
    char* dense = flat.data;
    for (const LayerLayout& layer : parameters_.layout().layers) {
      char* const padded = parameters_.data(state) + layer.offset * bytes;
      const Index width = layer.fan_out * bytes;
      const Index pitch = layer.pitch * bytes;
      const Index height = layer.fan_in + 1;
      check(cudaMemcpy2DAsync(to_flat ? dense : padded, to_flat ? width : pitch,
                              to_flat ? padded : dense, to_flat ? pitch : width, width, height,
                              cudaMemcpyDefault, lane->stream));
      dense += height * width;
    }
    check(cudaStreamSynchronize(lane->stream));
  }

  Gpu& gpu_;
  Precision precision_;
  Parameters parameters_;
};

}  // namespace

std::unique_ptr<Engine> make_engine(Gpu& gpu, const std::vector<Index>& sizes,
                                    Precision precision) {
  return std::make_unique<CudaEngine>(gpu, sizes, precision);
}

}  // namespace fastmlp::cuda
