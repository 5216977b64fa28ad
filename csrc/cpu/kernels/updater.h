// One thread's part in an update: the optimizer, and the copies of W that follow from it.
#pragma once

#include "cpu/kernels/packing.h"
#include "cpu/kernels/vector_math.h"
#include "cpu/weights.h"
#include "math/update.h"

namespace fastmlp::cpu {
namespace {

// Brings the copies of some rows of a panel up to date. The rows start at a multiple of a vector,
// and `values` holds them.
template <class S>
void publish_rows(const Weights<S>& weights, const Layer& layer, Index panel, Range rows,
                  const S* values, bool forward, bool backward) {
  const Rounding rounding = weights.rounding;
  const Index width = layer.outputs.width(panel), offset = layer.panel_offset(panel);
  const Strided<const S> master = {values, width, 1};
  if (forward && rounding != Rounding::exact) {
    S* to = weights.rounded + offset + packed_depth(rows.begin, rounding) * width;
    pack_across(master, rows.size(), width, rounding, {to, width}, weights.forward_store);
  }
  const Index first = packed_depth(layer.outputs.start(panel), rounding);
  for (Index row = rows.begin; backward && row < rows.end;) {
    const Index target = layer.inputs.containing(row);
    const Index start = layer.inputs.start(target), pitch = layer.inputs.width(target);
    const Index count = lesser(rows.end, start + pitch) - row;
    S* to = weights.backward + layer.backward_offset + start * layer.fan_out;
    pack_across(master.from(row - rows.begin, 0).transposed(), layer.outputs.used(panel), count,
                rounding, {to + first * pitch + (row - start), pitch}, weights.backward_store);
    row += count;
  }
}

template <class S>
void publish(const Weights<S>& weights, const Layer& layer, bool forward, bool backward) {
  for (Index panel = 0; panel < layer.outputs.count; ++panel) {
    publish_rows(weights, layer, panel, {0, layer.fan_in},
                 weights.parameters + layer.panel_offset(panel), forward, backward);
  }
}

template <class S>
class Updater {
  using V = Vector<S>;

 public:
  // `strip` is scratch memory, which may also be where gradients are handed over.
  Updater(const Weights<S>& weights, const math::UpdateRule& rule, const math::StepScalars& scalars,
          double clip, S* strip)
      : weights_(weights),
        strip_(strip),
        method_(rule.method),
        penalised_(scalars.l2 != 0),
        update_(rule, scalars, clip, false) {}

  // `gradient` holds the summed gradient of those rows of the panel, and nothing between them.
  void update_weights(const Layer& layer, Index panel, Range rows, const S* gradient) {
    const Index width = layer.outputs.width(panel);
    const Index offset = layer.panel_offset(panel) + rows.begin * width,
                count = rows.size() * width;
    if (penalised_) squares_ += sum_of_squares(weights_.parameters + offset, count);
    S* const parameters = weights_.parameters + offset;
    const bool streamed =
        weights_.forward_store == Store::streamed && weights_.rounding == Rounding::exact;
    S* const updated = streamed ? strip_ : parameters;
    apply(offset, count, gradient, false, updated);
    for (Index i = 0; streamed && i < count; i += lanes<S>) {
      store(parameters + i, load(updated + i), Store::streamed);
    }
    publish_rows(weights_, layer, panel, rows, updated, true, &layer != weights_.layers);
  }

  void update_bias(const Layer& layer, Index panel, const S* gradient) {
    const Index width = layer.outputs.width(panel);
    const Index offset = layer.panel_offset(panel) + layer.fan_in * width;
    apply(offset, width, gradient, true, weights_.parameters + offset);
  }

  static double sum_of_squares(const S* values, Index count) {
    Total<S> total;
    for (Index i = 0; i < count; i += lanes<S>) total.add(load(values + i) * load(values + i));
    return total.value();
  }

  [[nodiscard]] double weight_squares() const { return squares_; }
  [[nodiscard]] bool diverged() const { return any(refused_ != 0); }

 private:
  FASTMLP_APART void apply(Index offset, Index count, const S* gradient, bool is_bias, S* updated) {
    math::with_method(method_, [&](auto tag) {
      constexpr math::Method method = decltype(tag)::value;
      constexpr int moments = math::moment_count(method);
      math::Update<V> update = update_;
      if (is_bias) update.l2 = V{};
      const S* parameters = weights_.parameters + offset;
      S* firsts = moments > 0 ? weights_.first_moment + offset : nullptr;
      S* seconds = moments > 1 ? weights_.second_moment + offset : nullptr;
      V refused = refused_;
      for (Index i = 0, end = count; i < end; i += lanes<S>) {
        V parameter = load(parameters + i);
        V first = moments > 0 ? load(firsts + i) : V{},
          second = moments > 1 ? load(seconds + i) : V{};
        const auto finite =
            update.template apply<method>(load(gradient + i), parameter, first, second);
        refused = finite ? refused : broadcast(S{1});
        store(updated + i, parameter);
        if constexpr (moments > 0) store(firsts + i, first);
        if constexpr (moments > 1) store(seconds + i, second);
      }
      refused_ = refused;
    });
  }

  const Weights<S>& weights_;
  S* strip_;
  math::Method method_;
  bool penalised_;
  math::Update<V> update_;
  double squares_ = 0;
  V refused_{};
};

}  // namespace
}  // namespace fastmlp::cpu
