// One thread's part in taking one tile of samples through a plan.
#pragma once

#include "cpu/kernels/gemm.h"
#include "cpu/kernels/lookahead.h"
#include "cpu/kernels/row_ops.h"
#include "cpu/kernels/transfer.h"
#include "cpu/kernels/updater.h"

namespace fastmlp::cpu {
namespace {

struct Tile {
  Index step, epoch_step;  // this one, and the one at which its epoch began
  Index position;          // of its first sample, among all the samples
  Index in_batch;          // and within its batch
  Index rows;
};

template <class S>
class TileRunner {
 public:
  TileRunner(const Job<S>& job, int thread)
      : job_(job),
        members_(job.split.members),
        team_(thread / members_),
        member_(thread % members_),
        tiles_(job.tiles + team_ * job.tile_size),
        scratch_(job.scratch[thread].gemm),
        buffers_are_far_(members_ > 1 || job.tile_size * Index{sizeof(S)} > l2_bytes) {}

  // `rows` are the array rows of this member's share of the tile.
  void run_sample_ops(const Tile& tile, const Index* rows, Tally& tally) {
    tile_ = tile;
    bool previous_by_rows = true;
    for (Index i = 0; i < job_.schedule.sample_ops; ++i) {
      const Op& op = job_.schedule.ops[i];
      // Members that keep to their own rows have no need to wait for each other.
      const bool by_rows = members_ == 1 || divides_by_rows(op);
      if (!by_rows || !previous_by_rows) job_.crew->meet_team(team_);
      previous_by_rows = by_rows;
      run(op, rows, tally);
    }
  }

  // Adds the tile's gradient to the team's, or starts that afresh. With an updater, the total goes
  // straight to it, while it is still in L1.
  void run_weight_ops(bool afresh, Store how, Updater<S>* updater) {
    for (Index i = job_.schedule.sample_ops; i < job_.schedule.op_count; ++i) {
      weight_gradient(job_.schedule.ops[i], afresh, how, updater);
    }
  }

  Lookahead lookahead;

 private:
  [[nodiscard]] const Layer& layer_of(const Op& op) const {
    return job_.weights.layers[op.layer - 1];
  }

  [[nodiscard]] bool divides_by_rows(const Op& op) const {
    if (op.kind == OpKind::dense) return layer_of(op).outputs.count == 1;
    return op.kind != OpKind::dense_backward || layer_of(op).inputs.count == 1;
  }

  [[nodiscard]] FASTMLP_INLINE Rows<S> buffer(int index, Index row = 0, Index column = 0) const {
    if (index == none) return {nullptr, 0};
    const BufferLayout& layout = job_.schedule.buffers[index];
    return {tiles_ + layout.offset * job_.split.tile_rows + row * layout.pitch + column,
            layout.pitch};
  }

  [[nodiscard]] FASTMLP_INLINE Strided<const S> operand(int index) const {
    const Rows<S> rows = buffer(index);
    return {rows.data, rows.pitch, 1};
  }

  [[nodiscard]] Transfer<S> transfer(const Op& op, int index, Range mine, Index array_row) const {
    Array array = job_.arrays[op.array];
    array.data = array.at(array_row, op.column);
    return {array,
            mine.size(),
            job_.schedule.buffers[index].width,
            buffer(index, mine.begin),
            op.scaling == none ? nullptr : job_.schedule.scalings + op.scaling,
            op.array == 0 ? job_.tile_store : Store::cached};
  }

  void run(const Op& op, const Index* rows, Tally& tally) {
    if (op.kind == OpKind::dense) return dense(op);
    if (op.kind == OpKind::dense_backward) return dense_backward(op);
    const Range mine = share(tile_.rows, member_, members_);
    if (mine.size() == 0) return;
    const auto at = [&](int index) { return buffer(index, mine.begin); };
    const auto extent = [&](int index) {
      return Extent{mine.size(), job_.schedule.buffers[index].width};
    };
    const auto check = [&](bool valid) { tally.bad_arrays |= valid ? 0 : 1U << op.array; };
    switch (op.kind) {
      case OpKind::load:
        return check(load_rows(transfer(op, op.out, mine, 0), rows, op.domain));
      case OpKind::load_labels:
        return check(load_labels(transfer(op, op.out, mine, 0), rows));
      case OpKind::unit:
        for (Index i = 0; i < mine.size(); ++i) {
          set_unit_row(at(op.out)[i], extent(op.out).width, op.column, static_cast<S>(op.value));
        }
        return;
      case OpKind::store:
        return store_rows(transfer(op, op.source, mine, tile_.position + mine.begin));
      case OpKind::softmax:
        return softmax(extent(op.out), at(op.source), at(op.out), at(op.log_A));
      case OpKind::softmax_backward:
        return softmax_backward(extent(op.out), at(op.source), at(op.A), at(op.out));
      case OpKind::chain:
        return chain(op.activation, extent(op.out), at(op.source), at(op.A), at(op.slope),
                     at(op.out));
      case OpKind::loss:
        tally.sum += loss<S>(op.loss, extent(op.A),
                             {at(op.Z), at(op.A), at(op.Y), at(op.weight), at(op.out), at(op.dA)});
        return;
      default:
        return;
    }
  }

  [[nodiscard]] FASTMLP_INLINE Product<S> product_of(const Op& op) const {
    const Weights<S>& weights = job_.weights;
    const Layer& layer = layer_of(op);
    if (op.kind == OpKind::dense_backward) {
      return {operand(op.source),
              layer.fan_out,
              layer.inputs,
              weights.rounding,
              weights.backward + layer.backward_offset,
              layer.fan_out};
    }
    const S* W = weights.rounding == Rounding::exact ? weights.parameters : weights.rounded;
    return {operand(op.source), layer.fan_in,     layer.outputs,
            weights.rounding,   W + layer.offset, layer.fan_in + 1};
  }

  // This member's share of a product that goes to buffer `target`. `adjust` completes a strip's
  // destination, and `epilogue` receives the finished strip.
  template <class Adjust, class Epilogue>
  FASTMLP_INLINE void multiply_into(int target, const Op& op, Adjust adjust, Epilogue epilogue) {
    Product<S> product = product_of(op);
    product.fetch_A = buffers_are_far_;
    const auto destination = [&](const Strip& strip) {
      const Rows<S> c = buffer(target, strip.row, strip.column);
      Destination<S> to = {c, {strip.first_pass ? nullptr : c.data, c.pitch}};
      adjust(strip, to);
      return to;
    };
    const auto finish = [&](const Strip& strip) {
      const auto at = [&](int index) { return buffer(index, strip.row, strip.column); };
      if (strip.last_pass) epilogue(strip, Extent{strip.height, strip.width}, at);
    };
    for_share(tile_.rows, 1, product.panels, member_, members_, [&](const Block& block) {
      multiply(product, block, scratch_, lookahead, destination, finish);
    });
  }

  FASTMLP_APART void dense(const Op& op) {
    const Weights<S>& weights = job_.weights;
    const Layer& layer = layer_of(op);

    const bool only_A = op.Z == none && op.slope == none;
    const bool rectify = only_A && op.activation == math::Activation::relu;
    const bool activated = rectify || (only_A && op.activation == math::Activation::identity);
    const int Z = op.Z == none ? op.out : op.Z;
    const auto adjust = [&](const Strip& strip, Destination<S>& to) {
      const Index bias = layer.panel_offset(strip.panel) + layer.fan_in * strip.width;
      if (strip.first_pass) to.addend = {weights.parameters + bias, 0};
      to.rectify = rectify && strip.last_pass;
      if (to.rectify && op.dropout == 0) to.how = job_.tile_store;
    };
    multiply_into(Z, op, adjust, [&](const Strip& strip, Extent extent, auto at) {
      if (!activated) activate(op.activation, extent, at(Z), at(op.out), at(op.slope));
      if (op.dropout == 0) return;
      const Index sample = job_.samples.dropout_offset + tile_.in_batch + strip.row;
      drop_units({op.dropout, job_.samples.seed, tile_.step, op.layer}, sample, strip.column,
                 extent, at(op.out), at(op.slope));
    });
  }

  FASTMLP_APART void dense_backward(const Op& op) {
    const bool gated = op.slope == none && op.activation == math::Activation::relu;
    const auto adjust = [&](const Strip& strip, Destination<S>& to) {
      const Rows<S> A = buffer(op.A, strip.row, strip.column);
      if (!gated || !strip.last_pass) return;
      to.gate = {A.data, A.pitch};
      to.how = job_.tile_store;
    };
    multiply_into(op.out, op, adjust, [&](const Strip&, Extent extent, auto at) {
      if (gated || (op.A == none && op.slope == none)) return;
      chain(op.activation, extent, at(op.out), at(op.A), at(op.slope), at(op.out));
    });
  }

  FASTMLP_APART void weight_gradient(const Op& op, bool afresh, Store how, Updater<S>* updater) {
    const Layer& layer = layer_of(op);
    const Product<S> product = {.A = operand(op.A).transposed(),
                                .depth = tile_.rows,
                                .panels = layer.outputs,
                                .rounding = job_.weights.rounding,
                                .B = operand(op.source),
                                .B_is_padded = true,
                                .fetch_A = buffers_are_far_};
    static_assert(most_tile_rows <= block_depth, "a strip must be whole after one pass");
    const auto row_of = [&](const Strip& strip, Index row) -> Destination<S> {
      const Index offset =
          team_ * job_.gradient_size + layer.panel_offset(strip.panel) + row * strip.width;
      return {.c = {updater == nullptr ? job_.gradients + offset : scratch_.strip, strip.width},
              .addend = {afresh ? nullptr : job_.gradients + offset, strip.width},
              .how = how};
    };
    const auto destination = [&](const Strip& strip) { return row_of(strip, strip.row); };
    const auto finish = [&](const Strip& strip) {
      const Range rows = {strip.row, strip.row + strip.height};
      if (updater != nullptr) updater->update_weights(layer, strip.panel, rows, scratch_.strip);
      if (rows.end < layer.fan_in) return;
      const Destination<S> db = row_of(strip, layer.fan_in);
      sum_rows({tile_.rows, strip.width}, buffer(op.source, 0, strip.column), db.addend.data,
               db.c.data);
      if (updater != nullptr) updater->update_bias(layer, strip.panel, db.c.data);
    };
    for_share(layer.fan_in, lanes<S>, layer.outputs, member_, members_, [&](const Block& block) {
      multiply(product, block, scratch_, lookahead, destination, finish);
    });
  }

  const Job<S>& job_;
  int members_, team_, member_;
  S* tiles_;
  GemmScratch<S>& scratch_;
  bool buffers_are_far_;
  Tile tile_{};
};

}  // namespace
}  // namespace fastmlp::cpu
