// The CPU's engine: owns the memory, chooses the split, and starts the threads.
#include "cpu/engine.h"

#include <algorithm>
#include <utility>

#include "cpu/pages.h"
#include "cpu/program.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

namespace fastmlp::cpu {
namespace {

// Between what different teams write. Prefetchers run some pages past the end of a buffer.
constexpr Index gap_bytes = 32 << 10, page_bytes = 4096;

// Whether threads should hand over what they write through memory. AMD spreads its cores over
// dies, and a virtual machine cannot tell which. More threads would run short of bandwidth.
bool streaming_pays([[maybe_unused]] const Geometry& geometry, [[maybe_unused]] int threads) {
#ifdef __x86_64__
  constexpr int most_threads = 4;
  return threads > 1 && threads <= most_threads &&
         geometry.lanes * geometry.scalar_bytes == cache_line && __builtin_cpu_is("amd");
#else
  return false;
#endif
}

template <class S>
class CpuEngine final : public Engine {
 public:
  CpuEngine(const Kernels<S>& kernels, const std::vector<Index>& sizes, Rounding rounding,
            Split forced)
      : kernels_(kernels), rounding_(rounding), forced_(forced), layers_(sizes, kernels.geometry) {
    // The extra lines keep an element of each buffer out of one cache set.
    size_ = round_up(layers_.size, page_bytes / sizeof(S)) + 5 * cache_line / Index{sizeof(S)};
    const Index copies = rounding == Rounding::exact ? 3 : 4;
    S* state = state_.reserve(copies * size_ + layers_.backward_size);
    weights_ = {.layers = layers_.each.data(),
                .depth = std::ssize(layers_.each),
                .rounding = rounding,
                .parameters = state,
                .first_moment = state + size_,
                .second_moment = state + 2 * size_,
                .rounded = state + 3 * size_,
                .backward = state + copies * size_};
  }

  std::unique_ptr<Program> compile(const Plan& plan) override {
    return std::make_unique<CpuProgram>(plan, layers_.each, kernels_.geometry, rounding_);
  }

  Outcome run(Program& program, const Samples& samples) override {
    if (samples.count == 0) {
      if (static_cast<CpuProgram&>(program).workload.has_gradient)
        std::fill_n(buffer(State::gradient), size_, 0);
      return {};
    }
    Job<S> job = {.task = Task::run, .samples = samples, .batching = {samples.count}, .steps = 1};
    return run_batches(static_cast<CpuProgram&>(program), job);
  }

  Outcome train(Program& program, const Samples& samples, const Batching& batching,
                const math::UpdateRule& rule, std::span<const math::StepScalars> scalars,
                StepReport* reports) override {
    Job<S> job = {.task = Task::train,
                  .samples = samples,
                  .batching = batching,
                  .steps = std::ssize(scalars),
                  .rule = rule,
                  .scalars = scalars.data(),
                  .reports = reports};
    return run_batches(static_cast<CpuProgram&>(program), job);
  }

  Outcome update(const math::UpdateRule& rule, const math::StepScalars& scalars) override {
    Job<S> job = {.task = Task::update,
                  .gradients = buffer(State::gradient),
                  .rule = rule,
                  .scalars = &scalars};
    job.split = {1, threads_for(useful_threads(static_cast<double>(size_) / 2), forced_.threads())};
    return start(job);
  }

  void read(State state, const Array& flat) override {
    for_each_run(state, flat,
                 [](S* packed, S* plain, Index count) { std::copy_n(packed, count, plain); });
  }

  void write(State state, const Array& flat) override {
    // A pass that overflowed leaves NaN in the padding.
    if (state == State::gradient) std::fill_n(buffer(state), size_, 0);
    for_each_run(state, flat,
                 [](S* packed, S* plain, Index count) { std::copy_n(plain, count, packed); });
    if (state == State::parameters) forward_stale_ = backward_stale_ = first_stale_ = true;
  }

 private:
  static Index apart(Index size) {
    return round_up(size, page_bytes / sizeof(S)) + gap_bytes / Index{sizeof(S)};
  }

  Outcome run_batches(CpuProgram& program, Job<S>& job) {
    refresh_copies(program);
    job.schedule = program.schedule;
    job.arrays = job.samples.arrays.data();
    const Index rows = job.batching.size;
    const int threads = threads_for(useful_threads(program.workload, rows), forced_.threads());
    job.split = split_for(program, rows, threads);
    job.tile_size = apart(job.split.tile_rows * program.row_size);
    job.gradient_size = apart(size_);
    job.tiles = tiles_.reserve(job.split.teams * job.tile_size);
    if (program.workload.has_gradient)
      job.gradients = gradients_.reserve(job.split.teams * job.gradient_size);
    return start(job);
  }

  Split split_for(CpuProgram& program, Index rows, int threads) const {
    if (threads == forced_.threads()) {
      return forced_.tile_rows > 0
                 ? forced_
                 : with_tiles(program.workload, rows, forced_.teams, forced_.members);
    }
    if (program.split_rows != rows || program.split_threads != threads) {
      program.split = choose_split(program.workload, rows, threads);
      program.split_rows = rows;
      program.split_threads = threads;
    }
    return program.split;
  }

  Outcome start(Job<S>& job) {
    Crew crew(job.split.teams, job.split.members);
    const ScratchLease<S> scratch(job.split.threads());
    job.weights = weights_;
    choose_stores(job);
    job.crew = &crew;
    job.scratch = scratch.data();

    job.step = step;
    job.engine_step = &step;
    for_each_thread(job.split.threads(), [&](int index) { kernels_.work(job, index); });
    first_stale_ |= step > job.step;
    return job.outcome;
  }

  void choose_stores(Job<S>& job) const {
    if (job.gradients == nullptr || !streaming_pays(kernels_.geometry, job.split.threads())) return;
    job.weights.backward_store = Store::streamed;
    if (job.split.teams > 1) job.weights.forward_store = job.gradient_store = Store::streamed;
    if (job.split.members > 1) job.tile_store = Store::streamed;
  }

  void refresh_copies(const CpuProgram& program) {
    const bool forward = std::exchange(forward_stale_, false);
    const bool backward = program.goes_backward && std::exchange(backward_stale_, false);
    const bool first = program.reaches_input && std::exchange(first_stale_, false);
    for (std::size_t l = 0; (forward || backward || first) && l < layers_.each.size(); ++l) {
      kernels_.publish(weights_, layers_.each[l], forward, l == 0 ? first : backward);
    }
  }

  S* buffer(State state) {
    if (state == State::gradient) return gradients_.reserve(size_);
    if (state == State::parameters) return weights_.parameters;
    return state == State::first_moment ? weights_.first_moment : weights_.second_moment;
  }

  // Pairs each row of each panel with its place in the flat form.
  template <class Copy>
  void for_each_run(State state, const Array& flat, Copy copy) {
    S* packed = buffer(state);
    auto* plain = reinterpret_cast<S*>(flat.data);
    for (const Layer& layer : layers_.each) {
      for (Index row = 0; row <= layer.fan_in; ++row, plain += layer.fan_out) {
        for (Index panel = 0; panel < layer.outputs.count; ++panel) {
          copy(packed + layer.panel_offset(panel) + row * layer.outputs.width(panel),
               plain + layer.outputs.start(panel), layer.outputs.used(panel));
        }
      }
    }
  }

  const Kernels<S>& kernels_;
  Rounding rounding_;
  Split forced_;
  Layers layers_;
  Index size_ = 0;  // of a parameter-sized buffer
  Pages<S> state_, gradients_, tiles_;
  Weights<S> weights_{};
  // Which copies of W lag behind the parameters.
  bool forward_stale_ = false, backward_stale_ = false, first_stale_ = false;
};

}  // namespace

template <class S>
std::unique_ptr<Engine> make_engine(const Kernels<S>& kernels, const std::vector<Index>& sizes,
                                    Rounding rounding, Split forced) {
  return std::make_unique<CpuEngine<S>>(kernels, sizes, rounding, forced);
}

template std::unique_ptr<Engine> make_engine(const Kernels<float>&, const std::vector<Index>&,
                                             Rounding, Split);
template std::unique_ptr<Engine> make_engine(const Kernels<double>&, const std::vector<Index>&,
                                             Rounding, Split);

}  // namespace fastmlp::cpu
