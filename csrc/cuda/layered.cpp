// The pass that serves every plan: each matrix product is a launch, and buffers are in global
// memory.
#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "cuda/gemm.h"
#include "cuda/memory.h"
#include "cuda/pass.h"
#include "cuda/row_ops.h"

namespace fastmlp::cuda {
namespace {

// Enough rows for any product to fill a GPU. More samples take several passes.
constexpr Index scratch_bytes = Index{256} << 20;
constexpr Index tallest_tile = 256;
// Past these, reading a thin layer's weights once for each sample costs more than two launches.
constexpr Index max_thin_rows = 1024, max_thin_inputs = 512;

bool is_load(const Op& op) { return op.kind == OpKind::load || op.kind == OpKind::load_labels; }
bool is_gradient(const Op& op) { return op.kind == OpKind::weight_gradient; }
bool is_loss(const Op& op) { return op.kind == OpKind::loss; }
bool is_product(const Op& op) {
  return op.kind == OpKind::dense || op.kind == OpKind::dense_backward || is_gradient(op);
}

// The operations of one launch: one product, all the weight gradients, or a run of row operations.
struct Stage : std::span<const Op> {
  bool multiplies;
};

// With `thin`, the last layer's products count as row operations where those can do them.
std::vector<Stage> cut_into_stages(const PassSource& source, bool thin) {
  const auto multiplies = [&](const Op& op) {
    if (!is_product(op) || is_gradient(op) || !thin) return is_product(op);
    const LayerLayout& layer = source.layout.layer(op.layer);
    return op.layer == 1 || op.layer < std::ssize(source.layout.layers) ||
           layer.fan_out > max_thin_outputs || layer.fan_in > max_thin_inputs ||
           (op.kind == OpKind::dense && (op.slope != none || op.dropout > 0));
  };
  std::vector<Stage> stages;
  for (std::span<const Op> ops = source.plan.ops; !ops.empty();) {
    std::size_t length = 1;
    const auto joins = [&](const Op& op) {
      if (multiplies(ops[0])) return is_gradient(ops[0]) && is_gradient(op);
      return !multiplies(op) && length < RowStage::max_ops;
    };
    while (length < ops.size() && joins(ops[length])) ++length;
    stages.push_back({ops.first(length), multiplies(ops[0])});
    ops = ops.subspan(length);
  }
  return stages;
}

// Whether only `multiply` writes a buffer and a product reads it. In bfloat16, the first can then
// leave a rounded copy for the second.
bool passes_between_products(int buffer, std::span<const Stage> stages) {
  bool is_read = false;
  for (const Stage& stage : stages) {
    for (const Op& op : stage) {
      if (op.out == buffer && !stage.multiplies) return false;
      if (op.kind == OpKind::dense && (op.Z == buffer || op.slope == buffer)) return false;
      if (op.log_A == buffer || op.dA == buffer) return false;
      is_read |= is_product(op) && (op.source == buffer || (is_gradient(op) && op.A == buffer));
    }
  }
  return is_read;
}

class LayeredPass final : public Pass {
 public:
  explicit LayeredPass(const PassSource& source)
      : source_(source),
        plan_(source.plan),
        stages_(cut_into_stages(source, false)),
        thin_stages_(cut_into_stages(source, true)),
        dtype_(source.precision == Precision::float64 ? DType::f64 : DType::f32),
        element_bytes_(size_of(dtype_)),
        starts_(plan_.widths.size(), none),
        rounded_starts_(starts_),
        losses_(std::ranges::count_if(plan_.ops, is_loss) * max_row_stage_blocks() *
                sizeof(double)) {
    for (const Op& op : plan_.ops) {
      const int out = is_load(op) ? none : op.out;
      for (int b : {op.source, out, op.Z, op.A, op.slope, op.log_A, op.Y, op.weight, op.dA}) {
        if (b == none || starts_[b] != none) continue;
        starts_[b] = row_elements_;
        row_elements_ += pitch(b);
        if (source.precision == Precision::bfloat16 && passes_between_products(b, thin_stages_)) {
          rounded_starts_[b] = row_elements_;
          row_elements_ += pitch(b) / 2;
        }
      }
    }
    if (std::ranges::any_of(plan_.ops, is_gradient)) {
      gradient_ = DeviceMemory::zeroed(source.layout.size * element_bytes_);
    }
  }

  [[nodiscard]] Index max_rows() const override {
    const Index rows = greater(scratch_bytes / (greater(row_elements_, 1) * element_bytes_), 1);
    return rows < tallest_tile ? rows : rows - rows % tallest_tile;
  }

  void reserve(Index rows) override {
    scratch_ = {};
    workspace_ = {};
    capacity_ = rows;
    scratch_ = DeviceMemory(rows * row_elements_ * element_bytes_);
    std::size_t bytes = 0;
    for (const Stage stage : stages_) {
      if (!stage.multiplies) continue;
      bytes = std::max(bytes, workspace_bytes(products(stage, nullptr, rows), source_.precision));
    }
    workspace_ = DeviceMemory(bytes);
  }

  Partials enqueue(const Batch* batch, Index rows, cudaStream_t stream) override {
    Partials partials{gradient_.data(), gradient_.bytes() > 0 ? 1 : 0, losses_.data<double>(), 0};
    for (const Stage stage : rows <= max_thin_rows ? thin_stages_ : stages_) {
      if (stage.multiplies) {
        multiply(products(stage, batch, rows), source_.precision,
                 {workspace_.data(), workspace_.bytes()}, stream);
        continue;
      }
      RowStage row_stage{};
      for (const Op& op : stage) row_stage.ops[row_stage.count++] = row_op(op);
      // A gradient is always followed by a kernel of update.h, so the next gather can hide behind
      // it.
      row_stage.independent = partials.gradient_count > 0 && stage.data() == plan_.ops.data() &&
                              std::ranges::all_of(stage, is_load);
      const bool has_loss = std::ranges::any_of(stage, is_loss);
      if (has_loss) row_stage.losses = losses_.data<double>() + partials.loss_count;
      const int blocks = launch_row_stage(row_stage, batch, rows, source_.precision, stream);
      if (has_loss) partials.loss_count += blocks;
    }
    return partials;
  }

 private:
  // An Array has no read-only form.
  [[nodiscard]] char* parameters() const {
    return static_cast<char*>(const_cast<void*>(source_.parameters));
  }

  [[nodiscard]] Index pitch(int buffer) const {
    return round_up(plan_.widths[buffer], row_alignment);
  }

  [[nodiscard]] char* data(int buffer) const {
    if (buffer == none || starts_[buffer] == none) return nullptr;
    return scratch_.data() + starts_[buffer] * capacity_ * element_bytes_;
  }

  [[nodiscard]] Array matrix(char* data, Index rows, Index cols, Index pitch) const {
    return {data, rows, cols, pitch * element_bytes_, element_bytes_, dtype_, false, true};
  }

  // Null data if the buffer has no bfloat16 copy.
  [[nodiscard]] Array rounded(int buffer, Index rows) const {
    if (rounded_starts_[buffer] == none) return {};
    char* const copy = scratch_.data() + rounded_starts_[buffer] * capacity_ * element_bytes_;
    constexpr Index bytes = sizeof(math::BFloat16);
    return {copy, rows, plan_.widths[buffer], pitch(buffer) * bytes, bytes, DType::bf16};
  }

  [[nodiscard]] RowOp row_op(const Op& op) const {
    const auto rows = [&](int b) { return b == none ? Rows{} : Rows{data(b), pitch(b)}; };
    const int widest = is_loss(op) ? op.A : (op.kind == OpKind::store ? op.source : op.out);
    RowOp found{.source = rows(op.source),
                .out = rows(op.out),
                .Z = rows(op.Z),
                .A = rows(op.A),
                .slope = rows(op.slope),
                .log_A = rows(op.log_A),
                .Y = rows(op.Y),
                .weight = rows(op.weight),
                .dA = rows(op.dA),
                .scaling = source_.scaling(op),
                .width = plan_.widths[widest],
                .column = op.column,
                .value = op.value,
                .array = op.array,
                .kind = op.kind,
                .activation = op.activation,
                .loss = op.loss,
                .domain = op.domain};
    if (is_product(op)) {
      const LayerLayout& layer = source_.layout.layer(op.layer);
      found.W = {parameters() + layer.offset * element_bytes_, layer.pitch};
      found.width = layer.fan_out;
      found.fan_in = static_cast<int>(layer.fan_in);
      found.rounds_operands = source_.precision == Precision::bfloat16;
    }
    return found;
  }

  // Samples are rows here, so every matrix is the transpose of the one in the equations.
  [[nodiscard]] Product product(const Op& op, const Batch* batch, Index rows) const {
    const LayerLayout& layer = source_.layout.layer(op.layer);
    char* const flat = is_gradient(op) ? gradient_.data() : parameters();
    const Array W =
        matrix(flat + layer.offset * element_bytes_, layer.fan_in, layer.fan_out, layer.pitch);
    const Array b =
        matrix(flat + layer.bias_offset() * element_bytes_, 1, layer.fan_out, layer.pitch);
    const auto buffer = [&](int which) {
      return matrix(data(which), rows, plan_.widths[which], pitch(which));
    };

    Product p;
    if (is_gradient(op)) {
      p.A = buffer(op.A).transposed();
      p.B = buffer(op.source);
      p.A_rounded = rounded(op.A, rows).transposed();
      p.B_rounded = rounded(op.source, rows);
      p.out = W;
      p.column_sums = b;
      return p;
    }
    p.A = buffer(op.source);
    p.A_rounded = rounded(op.source, rows);
    p.out = buffer(op.out);
    Epilogue& then = p.epilogue;
    then.rounded = rounded(op.out, rows).data;
    if (op.kind == OpKind::dense) {
      p.B = W;
      then.bias = b;
      then.activation = op.activation;
      then.Z = data(op.Z);
      then.slope = data(op.slope);
      if (op.dropout > 0 && batch != nullptr) {
        then.dropout = {op.dropout, op.layer, &batch->seed, &batch->step, &batch->dropout_first};
      }
    } else {
      p.B = W.transposed();
      then.times = data(op.slope);
      if (op.slope == none && op.A != none) {
        then.times_slope_at = data(op.A);
        then.activation = op.activation;
      }
    }
    return p;
  }

  [[nodiscard]] std::vector<Product> products(Stage stage, const Batch* batch, Index rows) const {
    std::vector<Product> all;
    for (const Op& op : stage) all.push_back(product(op, batch, rows));
    return all;
  }

  const PassSource& source_;
  const Plan& plan_;
  std::vector<Stage> stages_, thin_stages_;
  DType dtype_;
  Index element_bytes_;
  std::vector<Index> starts_;  // of each buffer, in elements per sample; `none` if it is never read
  std::vector<Index> rounded_starts_;
  Index row_elements_ = 0;
  Index capacity_ = 0;
  DeviceMemory losses_, gradient_, scratch_, workspace_;
};

}  // namespace

std::unique_ptr<Pass> make_layered_pass(const PassSource& source) {
  return std::make_unique<LayeredPass>(source);
}

}  // namespace fastmlp::cuda
