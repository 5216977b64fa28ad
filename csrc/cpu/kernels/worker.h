// One thread's part in a whole call: batches, their tiles, and the updates between them.
#pragma once

#include "cpu/float_mode.h"
#include "cpu/kernels/tile_runner.h"

namespace fastmlp::cpu {
namespace {

template <class S>
class Worker {
 public:
  Worker(Job<S>& job, int thread)
      : job_(job),
        split_(job.split),
        thread_(thread),
        team_(thread / split_.members),
        member_(thread % split_.members),
        runner_(job, thread),
        rows_(job.scratch[thread].rows[0]),
        next_rows_(job.scratch[thread].rows[1]) {}

  void work() {
    if (job_.task == Task::update) return report(update(job_.scalars[0], 1), 1);
    Batch batch = {job_.step, job_.batching.first};
    locate(tile_at(batch, team_rows(batch).begin), next_rows_);
    for (Index i = 0; i < job_.steps; ++i) {
      const Batch next = {batch.step + 1,
                          positions(batch).end == job_.samples.count ? 0 : batch.index + 1};
      if (!take_step(i, batch, i + 1 < job_.steps ? &next : nullptr)) return;
      batch = next;
    }
  }

 private:
  static constexpr Index steps_between_questions = 16;  // asking costs a tiny step 5%

  struct Batch {
    Index step;
    Index index;  // within its epoch
  };

  // Returns whether to go on.
  bool take_step(Index i, const Batch& batch, const Batch* next) {
    const bool training = job_.task == Task::train;
    // One team's last tile completes the gradient, so the update can be that product's epilogue.
    const bool fused = training && split_.teams == 1 && job_.rule.clip_norm == 0;
    const bool afresh = team_rows(batch).size() <= split_.tile_rows;
    if (i % steps_between_questions == steps_between_questions - 1) ask_whether_interrupted();
    const Tally pass = combine(run_tiles(batch, next, fused));
    const auto teams = static_cast<int>(lesser(split_.teams, positions(batch).size()));
    if (!training && teams > 1 && job_.schedule.op_count > job_.schedule.sample_ops) {
      for_my_parameters([&](const Layer&, Index, Range, Index offset, Index count) {
        reduce(offset, count, teams);
      });
    }
    if (!training || pass.interrupted || pass.bad_arrays != 0) return report(pass, i), false;
    if (!math::is_finite(pass.sum)) return report({.diverged = true}, i), false;

    const Tally updated =
        fused ? fused_update(job_.scalars[i], afresh) : update(job_.scalars[i], teams);
    if (thread_ == 0) job_.reports[i] = {pass.sum, updated.sum};
    report(updated, i + 1);
    return !updated.diverged;
  }

  // Runs the team's share of a batch; with `fused`, up to the last tile's weight operations.
  Tally run_tiles(const Batch& batch, const Batch* next, bool fused) {
    Tally tally;
    const Range mine = team_rows(batch);
    if (mine.size() == 0 && next != nullptr)
      locate(tile_at(*next, team_rows(*next).begin), next_rows_);
    for (Index first = mine.begin; first < mine.end; first += split_.tile_rows) {
      const bool last = first + split_.tile_rows >= mine.end;
      if (first > mine.begin) {
        ask_whether_interrupted();
        if (job_.crew->team_stops(team_)) break;
      }
      Index* const current = next_rows_;
      next_rows_ = rows_;
      rows_ = current;
      if (!last) look_ahead(tile_at(batch, first + split_.tile_rows));
      if (last && next != nullptr) look_ahead(tile_at(*next, team_rows(*next).begin));

      runner_.run_sample_ops(tile_at(batch, first), rows_, tally);
      if ((last && fused) || job_.schedule.op_count == job_.schedule.sample_ops) continue;
      job_.crew->meet_team(team_);
      runner_.run_weight_ops(first == mine.begin, last ? job_.gradient_store : Store::cached,
                             nullptr);
    }
    tally.interrupted = job_.crew->stopped();
    return tally;
  }

  // No weight changes while thread 0 is here, since an update starts with a meeting of all.
  void ask_whether_interrupted() {
    const auto interrupted = job_.samples.interrupted;
    if (thread_ == 0 && interrupted != nullptr && mode_.ask(interrupted)) job_.crew->request_stop();
  }

  [[nodiscard]] Range positions(const Batch& batch) const {
    const Index first = batch.index * job_.batching.size;
    return {first, lesser(first + job_.batching.size, job_.samples.count)};
  }

  // The team's samples, counted within the batch. A batch shorter than the teams leaves out the
  // last.
  [[nodiscard]] Range team_rows(const Batch& batch) const {
    const Index size = positions(batch).size();
    return team_ < size ? share(size, team_, lesser(split_.teams, size)) : Range{0, 0};
  }

  [[nodiscard]] Tile tile_at(const Batch& batch, Index first) const {
    return {batch.step, batch.step - batch.index, positions(batch).begin + first, first,
            lesser(split_.tile_rows, team_rows(batch).end - first)};
  }

  // The array rows of this member's share of a tile. Returns their number.
  Index locate(const Tile& tile, Index* __restrict rows) const {
    const Range mine = share(tile.rows, member_, split_.members);
    const Index first = tile.position + mine.begin, count = mine.size();
    if (job_.batching.shuffle) {
      const math::Shuffle shuffle(job_.samples.count, job_.samples.seed, tile.epoch_step);
      for (Index i = 0; i < count; ++i) rows[i] = shuffle.scramble(first + i);  // this vectorises
      for (Index i = 0; i < count; ++i) {
        if (rows[i] >= shuffle.count) rows[i] = shuffle(rows[i]);
      }
    } else {
      for (Index i = 0; i < count; ++i) rows[i] = first + i;
    }
    if (const auto* chosen = reinterpret_cast<const Index*>(job_.samples.rows.data)) {
      for (Index i = 0; i < count; ++i) rows[i] = chosen[rows[i]];
    }
    return count;
  }

  void look_ahead(const Tile& tile) {
    const Index count = locate(tile, next_rows_);
    for (std::size_t a = 1; job_.batching.shuffle && a < job_.samples.arrays.size(); ++a) {
      for (Index i = 0; i < count; ++i) {
        __builtin_prefetch(job_.arrays[a].at(next_rows_[i], 0), 0, 2);
        __builtin_prefetch(job_.arrays[a].at(next_rows_[i], 0) + sizeof(Vector<S>) - 1, 0, 2);
      }
    }
    runner_.lookahead.want(job_.arrays[0], next_rows_, count);
  }

  Tally fused_update(const math::StepScalars& scalars, bool afresh) {
    Updater<S> updater(job_.weights, job_.rule, scalars, 1, strip());
    runner_.run_weight_ops(afresh, Store::cached, &updater);
    return combine({.sum = updater.weight_squares(), .diverged = updater.diverged()});
  }

  // Reduce, clip, update.
  Tally update(const math::StepScalars& scalars, int teams) {
    double clip = 1;
    if (job_.rule.clip_norm > 0) {
      Tally squares;
      for_my_parameters([&](const Layer&, Index, Range, Index offset, Index count) {
        reduce(offset, count, teams);
        squares.sum += Updater<S>::sum_of_squares(job_.gradients + offset, count);
      });
      clip = math::clip_factor(job_.rule, scalars, combine(squares).sum);
      teams = 1;
    }
    Updater<S> updater(job_.weights, job_.rule, scalars, clip, strip());
    for_my_parameters([&](const Layer& layer, Index panel, Range rows, Index offset, Index count) {
      const S* gradient = teams == 1 ? job_.gradients + offset : strip();
      if (teams > 1) sum_rows<S>({teams, count}, team_gradients(offset), nullptr, strip());
      if (rows.begin == layer.fan_in) return updater.update_bias(layer, panel, gradient);
      updater.update_weights(layer, panel, rows, gradient);
    });
    return combine({.sum = updater.weight_squares(), .diverged = updater.diverged()});
  }

  [[nodiscard]] S* strip() const { return job_.scratch[thread_].gemm.strip; }

  [[nodiscard]] Rows<S> team_gradients(Index offset) const {
    return {job_.gradients + offset, job_.gradient_size};
  }

  void reduce(Index offset, Index count, int teams) {
    if (teams > 1)
      sum_rows<S>({teams, count}, team_gradients(offset), nullptr, job_.gradients + offset);
  }

  // Gives `visit` this thread's share of the parameters, a strip or a bias at a time.
  template <class Visit>
  void for_my_parameters(Visit&& visit) {
    // This order puts a thread's share inside the one whose gradient it computed.
    const int index = member_ * split_.teams + team_;
    for (Index l = 0; l < job_.weights.depth; ++l) {
      const Layer& layer = job_.weights.layers[l];
      for_share(layer.fan_in, lanes<S>, layer.outputs, index, split_.threads(),
                [&](const Block& block) {
                  const Index end = block.rows.end + (block.rows.end == layer.fan_in ? 1 : 0);
                  for (Index panel = block.panels.begin; panel < block.panels.end; ++panel) {
                    const Index width = layer.outputs.width(panel);
                    for (Range rows = {0, block.rows.begin}; rows.end < end;) {
                      rows = {rows.end, rows.end == layer.fan_in
                                            ? end
                                            : lesser(rows.end + strip_rows, block.rows.end)};
                      visit(layer, panel, rows, layer.panel_offset(panel) + rows.begin * width,
                            rows.size() * width);
                    }
                  }
                });
    }
  }

  Tally combine(const Tally& mine) { return job_.crew->combine(thread_, round_++, mine); }

  void report(const Tally& tally, Index steps_taken) {
    if (thread_ != 0) return;
    job_.outcome = {tally.sum, tally.bad_arrays, tally.diverged, tally.interrupted};
    *job_.engine_step = job_.step + steps_taken;
  }

  FlushDenormals mode_;
  Job<S>& job_;
  const Split split_;
  int thread_, team_, member_;
  Index round_ = 0;
  TileRunner<S> runner_;
  Index *rows_, *next_rows_;
};

}  // namespace
}  // namespace fastmlp::cpu
