#include "cuda/fused_lowering.h"

#include <algorithm>

namespace fastmlp::cuda::fused {
namespace {

using math::Activation;

// Room in a record, from the step that writes it to the last that reads it.
struct Room {
  int bytes = 0;
  int written = 0, last_read = none;
  int shares = none;  // an earlier room that it takes over in place
  int offset = none;
};

// Each write of a buffer makes a new value, with two rooms: number `value` for float32, and the
// next for bfloat16. Only those that something reads get space. Until `place_rooms`, the fields of
// the steps hold these numbers.
class Lowering {
 public:
  Lowering(const Plan& plan, bool rounds, Order order)
      : plan_(plan), rounds_(rounds), values_(plan.widths.size(), none) {
    std::vector<Op> ops = plan.ops;
    if (order != Order::at_end) move_gradients_forward(ops, order == Order::ends_together ? 1 : 0);
    for (const Op& op : ops) add(op);
  }

  Lowered finish() {
    for (const Step& step : steps_) reuse_in_place(step);
    const int end = place_rooms();
    for (Step& s : steps_) {
      for (Field* field :
           {&s.source, &s.Z, &s.A, &s.slope, &s.Y, &s.weight, &s.out, &s.rounded, &s.second}) {
        if (*field != none) *field = static_cast<Field>(rooms_[owner(*field)].offset);
      }
    }
    return {std::move(steps_), end};
  }

 private:
  static void move_gradients_forward(std::vector<Op>& ops, int left_at_end) {
    for (auto gradient = ops.begin(); gradient != ops.end() - left_at_end; ++gradient) {
      if (gradient->kind != OpKind::weight_gradient) continue;
      const auto backward = std::find_if(ops.begin(), gradient, [&](const Op& op) {
        return op.kind == OpKind::dense_backward && op.source == gradient->source;
      });
      std::rotate(backward, gradient, gradient + 1);
    }
  }

  void add(const Op& op) {
    switch (op.kind) {
      case OpKind::load:
        return add_load(op);
      case OpKind::load_labels:
        return write(begin(Kind::load_labels, op, op.out), op.out);
      case OpKind::unit:
        return write(begin(Kind::unit, op, op.out), op.out);
      case OpKind::store:
        begin(Kind::store, op, op.source).source = exact(op.source);
        return;
      case OpKind::dense:
        return add_dense(op);
      case OpKind::dense_backward:
        return add_dense_backward(op);
      case OpKind::softmax:
        return add_row_step(Kind::softmax, op, op.log_A);
      case OpKind::loss:
        return add_row_step(Kind::loss, op, op.dA);
      case OpKind::chain:
        return add_row_step(Kind::chain, op, none);
      case OpKind::softmax_backward:
        return add_row_step(Kind::softmax_backward, op, none);
      case OpKind::weight_gradient:
        return add_gradient(op);
    }
  }

  // db sums dZ unrounded. A product does that from its registers, so as to need no float32 field.
  void add_gradient(const Op& op) {
    Step& step = begin(Kind::gradient, op, op.source);
    step.source = operand(op.source);
    step.A = operand(op.A);
    Step& producer = steps_[rooms_[values_[op.source]].written];
    if (rounds_ && producer.kind == Kind::backward) {
      producer.db_layer = step.layer;
    } else {
      step.Z = exact(op.source);
    }
  }

  void add_load(const Op& op) {
    write(begin(Kind::load, op, op.out), op.out);
    if (op.domain == math::Domain::real) return;
    begin(Kind::check_domain, op, op.out).source = exact(op.out);
  }

  // A product finishes identity and relu in its registers. The rest take a step of their own.
  void add_dense(const Op& op) {
    const bool simple = op.activation == Activation::identity || op.activation == Activation::relu;
    const bool whole = simple && op.dropout == 0 && op.Z == none && op.slope == none;
    const int sums = op.Z != none ? op.Z : op.out;
    Step& product = begin(Kind::forward, op, op.out);
    product.source = operand(op.source);
    write(product, sums);
    if (whole) return;
    product.activation = Activation::identity;
    Step& step = begin(Kind::activate, op, op.out);
    step.value = op.dropout;
    step.source = exact(sums);
    write(step, op.out, op.slope);
  }

  void add_dense_backward(const Op& op) {
    Step& product = begin(Kind::backward, op, op.out);
    product.source = operand(op.source);
    const bool from_A = op.slope == none && op.A != none;
    const bool relu = from_A && op.activation == Activation::relu;
    if (relu) product.A = operand(op.A);
    write(product, op.out);
    if (op.slope == none && (!from_A || relu || op.activation == Activation::identity)) return;
    Op chain = op;
    chain.source = op.out;
    add_row_step(Kind::chain, chain, none);
  }

  void add_row_step(Kind kind, const Op& op, int second) {
    Step& step = begin(kind, op, op.out != none ? op.out : op.A);
    step.source = exact(op.source);
    step.Z = exact(op.Z);
    step.slope = exact(op.slope);
    step.A = exact(op.slope == none ? op.A : none);
    step.Y = exact(op.Y);
    step.weight = exact(op.weight);
    write(step, op.out, second);
  }

  Step& begin(Kind kind, const Op& op, int as_wide_as) {
    Step& step = steps_.emplace_back();
    step.kind = kind;
    step.activation = op.activation;
    step.loss = op.loss;
    step.domain = op.domain;
    step.layer = static_cast<std::int8_t>(op.layer == none ? none : op.layer - 1);
    step.array = static_cast<std::int8_t>(op.array);
    step.scaling = static_cast<std::int8_t>(op.scaling);
    step.width = static_cast<std::int16_t>(plan_.widths[as_wide_as]);
    step.column = static_cast<int>(op.column);
    step.value = op.value;
    return step;
  }

  [[nodiscard]] int now() const { return static_cast<int>(steps_.size()) - 1; }

  Field read(int room) {
    rooms_[room].last_read = now();
    return static_cast<Field>(room);
  }
  Field exact(int buffer) { return buffer == none ? Field{none} : read(values_[buffer]); }
  Field operand(int buffer) { return read(values_[buffer] + (rounds_ ? 1 : 0)); }

  Field new_value(int buffer) {
    const auto width = static_cast<int>(plan_.widths[buffer]);
    values_[buffer] = static_cast<int>(rooms_.size());
    rooms_.push_back({round_to_quad(width) * 4, now()});
    rooms_.push_back({padded(width) * 2, now()});
    return static_cast<Field>(values_[buffer]);
  }

  void write(Step& step, int out, int second = none) {
    if (second != none) step.second = new_value(second);
    if (out == none) return;
    step.out = new_value(out);
    step.rounded = static_cast<Field>(step.out + 1);
  }

  // In these steps, whoever writes an element has just read the same element of one input.
  void reuse_in_place(const Step& step) {
    const auto take_over = [&](Field result, Field input) {
      if (result == none || input == none) return false;
      Room& room = rooms_[result];
      if (room.last_read == none || rooms_[input].last_read != room.written) return false;
      room.shares = owner(input);
      rooms_[room.shares].last_read = room.last_read;
      return true;
    };
    if (step.kind == Kind::backward) take_over(rounds_ ? step.rounded : step.out, step.A);
    if (step.kind == Kind::loss) take_over(step.out, step.Y);
    if (step.kind == Kind::activate || step.kind == Kind::chain) {
      if (!take_over(step.out, step.source)) take_over(step.second, step.source);
    }
  }

  [[nodiscard]] int owner(int room) const {
    return rooms_[room].shares == none ? room : rooms_[room].shares;
  }

  // Largest first, each at the lowest offset that is free for its whole life. Returns the end.
  int place_rooms() {
    std::vector<Room*> waiting;
    for (Room& room : rooms_) {
      if (room.last_read != none && room.shares == none) waiting.push_back(&room);
    }
    std::ranges::stable_sort(waiting, std::greater{}, &Room::bytes);
    std::vector<const Room*> placed;  // by offset
    int end = record_header_bytes;
    for (Room* room : waiting) {
      room->offset = record_header_bytes;
      for (const Room* other : placed) {
        const bool together =
            other->written <= room->last_read && room->written <= other->last_read;
        if (together && other->offset < room->offset + room->bytes) {
          room->offset = std::max(room->offset, other->offset + other->bytes);
        }
      }
      placed.insert(std::ranges::upper_bound(placed, room->offset, {}, &Room::offset), room);
      end = std::max(end, room->offset + room->bytes);
    }
    return end;
  }

  const Plan& plan_;
  bool rounds_;
  std::vector<int> values_;  // each buffer's latest
  std::vector<Room> rooms_;
  std::vector<Step> steps_;
};

}  // namespace

Lowered lower(const Plan& plan, bool rounds, Order order) {
  return Lowering(plan, rounds, order).finish();
}

}  // namespace fastmlp::cuda::fused
