// Engine and Program: check a call, release the GIL, and turn its outcome into an exception.
#include <pybind11/stl.h>

#include <array>
#include <chrono>
#include <stdexcept>
#include <tuple>

#include "bindings/bindings.h"
#include "bindings/engine_handle.h"
#include "bindings/names.h"
#include "core/array_uses.h"

namespace fastmlp::bindings {
namespace {

constexpr std::size_t max_arrays = 8;
constexpr std::chrono::milliseconds signal_interval{200};

using RuleTuple = std::tuple<std::string_view, double, double, double>;
using ScalarsTuple = std::array<double, sizeof(math::StepScalars) / sizeof(double)>;

math::UpdateRule to_rule(const RuleTuple& rule) {
  const auto& [method, beta1, beta2, clip_norm] = rule;
  return {parse<math::Method>(method_names, method), beta1, beta2, clip_norm};
}

using Clock = std::chrono::steady_clock;
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is constant
constinit thread_local Clock::time_point next_check;

// Runs Python's signal handlers now and then. One that raises leaves its exception set.
bool interrupted() {
  if (Clock::now() < next_check) return false;
  const PyGILState_STATE gil = take_gil_or_sleep(PyGILState_Ensure);
  next_check = Clock::now() + signal_interval;
  const bool raised = PyErr_CheckSignals() != 0;
  PyGILState_Release(gil);
  return raised;
}

[[noreturn]] void raise(const char* error, std::uint32_t argument) {
  py::module_::import("fastmlp.errors").attr(error)(argument);
  throw std::logic_error("fastmlp.errors did not raise");
}

// A signal handler can reach an engine in the middle of a call, past Python's re-entrant lock.
template <class Call>
Outcome call_alone(EngineHandle& handle, Call&& call) {
  if (handle.busy) throw std::runtime_error("this network is in the middle of another call");
  Outcome outcome;
  {
    handle.busy = true;
    const std::unique_ptr<bool, void (*)(bool*)> clear(&handle.busy, [](bool* on) { *on = false; });
    const ReleasedGil released;
    outcome = call(*handle.engine);
  }
  if (outcome.interrupted) throw py::error_already_set();
  if (outcome.bad_arrays != 0) raise("raise_bad_values", outcome.bad_arrays);
  if (outcome.diverged) raise("raise_divergence", 0);
  return outcome;
}

bool is_dense(const Array& array, DType dtype, Index cols) {
  const Index item_size = size_of(dtype);
  return array.dtype == dtype && !array.swapped && array.cols == cols &&
         (cols == 1 || array.col_stride == item_size) &&
         (array.rows <= 1 || array.row_stride == cols * item_size);
}

Array to_flat(const EngineHandle& handle, py::handle object, bool written) {
  const Array flat = to_array(object, written);
  if (flat.rows != handle.parameter_count || !is_dense(flat, handle.dtype, 1)) {
    throw py::value_error("expected one contiguous value of the engine's type per parameter");
  }
  return flat;
}

template <class Row>
std::span<Row> to_table(py::handle object, bool written) {
  const Array table = to_array(object, written);
  if (table.on_device || !is_dense(table, DType::f64, sizeof(Row) / 8)) {
    throw py::value_error("expected a contiguous float64 table");
  }
  return {reinterpret_cast<Row*>(table.data), static_cast<std::size_t>(table.rows)};
}

class ProgramHandle {
 public:
  ProgramHandle(std::shared_ptr<EngineHandle> engine, const Plan& plan)
      : engine_(std::move(engine)), uses_(array_uses(plan)) {
    if (uses_.size() > max_arrays) throw py::value_error("the plan has too many arrays");
    call_alone(*engine_, [&](Engine& native) {
      program_ = native.compile(plan);
      return Outcome{};
    });
  }

  double run(const py::tuple& arrays, py::handle rows, std::uint64_t seed, Index dropout_offset) {
    Arrays storage;
    Samples samples = to_samples(arrays, rows, seed, storage);
    samples.dropout_offset = dropout_offset;
    return call_alone(*engine_, [&](Engine& e) { return e.run(*program_, samples); }).loss;
  }

  void train(const py::tuple& arrays, py::handle rows, std::uint64_t seed, Index batch_size,
             Index first_batch, bool shuffle, const RuleTuple& rule, py::handle scalars_table,
             py::handle reports_table) {
    Arrays storage;
    const auto scalars = to_table<const math::StepScalars>(scalars_table, false);
    const auto reports = to_table<StepReport>(reports_table, true);
    if (reports.size() != scalars.size()) throw py::value_error("expected one report per step");
    // A call of the usual length leaves handlers to run after it, when the network is free.
    next_check = Clock::now() + signal_interval;
    replay(to_samples(arrays, rows, seed, storage), {batch_size, first_batch, shuffle}, rule,
           scalars, reports.data());
  }

  double train_step(const py::tuple& arrays, std::uint64_t seed, const RuleTuple& rule,
                    const ScalarsTuple& values) {
    Arrays storage;
    const Samples samples = to_samples(arrays, py::none(), seed, storage);
    const auto scalars = fastmlp::bit_cast<math::StepScalars>(values);
    StepReport report{};
    replay(samples, {samples.count, 0, false}, rule, {&scalars, 1}, &report);
    return report.loss;
  }

 private:
  using Arrays = std::array<Array, max_arrays>;

  void replay(const Samples& samples, const Batching& batching, const RuleTuple& rule_tuple,
              std::span<const math::StepScalars> scalars, StepReport* reports) {
    if (batching.size < 1 || batching.size > samples.count || batching.first < 0 ||
        batching.first >= batching.per_epoch(samples.count)) {
      throw py::value_error("the batches do not fit the samples");
    }
    const math::UpdateRule rule = to_rule(rule_tuple);
    call_alone(*engine_, [&](Engine& engine) {
      return engine.train(*program_, samples, batching, rule, scalars, reports);
    });
  }

  Samples to_samples(const py::tuple& objects, py::handle rows, std::uint64_t seed,
                     Arrays& arrays) const {
    if (objects.size() != uses_.size()) throw py::value_error("wrong number of arrays");
    for (std::size_t i = 0; i < uses_.size(); ++i) {
      arrays[i] = to_array(PyTuple_GET_ITEM(objects.ptr(), i), uses_[i].written);
    }
    Samples samples{.arrays = {arrays.data(), uses_.size()},
                    .count = arrays[0].rows,
                    .rows = to_array(rows),
                    .seed = seed,
                    .interrupted = interrupted};
    if (!rows.is_none()) {
      if (!is_dense(samples.rows, DType::i64, 1)) throw py::value_error("rows must be int64");
      samples.count = samples.rows.rows;
    }
    for (std::size_t i = 0; i < uses_.size(); ++i) {
      const Array& array = arrays[i];
      const bool fits = uses_[i].written ? array.rows == samples.count && !array.swapped &&
                                               array.dtype == engine_->dtype
                                         : array.rows == arrays[0].rows;
      if (!fits || array.cols < uses_[i].cols)
        throw py::value_error("an array does not fit the plan");
    }
    return samples;
  }

  std::shared_ptr<EngineHandle> engine_;
  std::unique_ptr<Program> program_;
  std::vector<ArrayUse> uses_;
};

void read_state(EngineHandle& handle, std::string_view name, py::handle object) {
  const auto state = parse<State>(state_names, name);
  const Array flat = to_flat(handle, object, true);
  const ReleasedGil released;
  handle.engine->read(state, flat);
}

void write_state(EngineHandle& handle, std::string_view name, py::handle object) {
  const auto state = parse<State>(state_names, name);
  const Array flat = to_flat(handle, object, false);
  call_alone(handle, [&](Engine& engine) {
    engine.write(state, flat);
    return Outcome{};
  });
}

void update(EngineHandle& handle, const RuleTuple& rule_tuple, const ScalarsTuple& values) {
  const math::UpdateRule rule = to_rule(rule_tuple);
  const auto scalars = fastmlp::bit_cast<math::StepScalars>(values);
  call_alone(handle, [&](Engine& engine) { return engine.update(rule, scalars); });
}

}  // namespace

void bind_engine(py::module_& module) {
  py::class_<ProgramHandle>(module, "Program", py::module_local())
      .def("run", &ProgramHandle::run)
      .def("train", &ProgramHandle::train)
      .def("train_step", &ProgramHandle::train_step);

  py::class_<EngineHandle, std::shared_ptr<EngineHandle>>(module, "Engine", py::module_local())
      .def("compile",
           [](std::shared_ptr<EngineHandle> engine, py::handle plan) {
             return std::make_unique<ProgramHandle>(std::move(engine), to_plan(plan));
           })
      .def("read", read_state)
      .def("write", write_state)
      .def("update", update)
      .def_property(
          "step", [](const EngineHandle& handle) { return handle.engine->step; },
          [](EngineHandle& handle, Index step) { handle.engine->step = step; });
}

}  // namespace fastmlp::bindings
