#include "cuda/fused_schedule.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <span>

#include "cuda/lane_layouts.h"

namespace fastmlp::cuda::fused {
namespace {

// A block of dW reads 32 columns of a field, however narrow, and drops what the extra ones gave.
constexpr int over_read_bytes = block_side * sizeof(float);

// See View.
int pitch_for(int bytes) { return bytes | quad_bytes; }

std::uint8_t lane_bits_for(int width, int fewest_lanes) {
  const auto quads =
      static_cast<unsigned>(std::clamp<Index>(ceil_div(width, quad), fewest_lanes, warp_size));
  return static_cast<std::uint8_t>(std::bit_width(quads - 1));
}

int weight_bytes(const Layer& layer) { return padded(layer.fan_in) * layer.weights_pitch; }

bool is_product(const Step& s) { return s.kind == Kind::forward || s.kind == Kind::backward; }
bool is_load(const Step& s) { return s.kind == Kind::load || s.kind == Kind::load_labels; }
bool is_block_wide(const Step& s) {
  return s.kind == Kind::gradient || s.kind == Kind::stage_weights;
}

void describe_layers(Schedule& p, const Layout& layout, int element_bytes) {
  for (const LayerLayout& given : layout.layers) {
    Layer& layer = p.layers[p.layer_count++];
    layer.offset = static_cast<int>(given.offset);
    layer.fan_in = static_cast<std::int16_t>(given.fan_in);
    layer.fan_out = static_cast<std::int16_t>(given.fan_out);
    layer.pitch = static_cast<std::int16_t>(given.pitch);
    layer.weights_pitch =
        static_cast<std::int16_t>(pitch_for(padded(layer.fan_out) * element_bytes));
    layer.lane_bits = lane_bits_for(padded(layer.fan_out), 1);
    layer.across = static_cast<std::uint8_t>(ceil_div(layer.fan_out, block_side));
    layer.across_reciprocal = static_cast<int>(ceil_div(1 << 16, layer.across));
    layer.resident = true;
  }
}

// Biases and resident weights, db, the staging area, and then the tile.
void map_shared_memory(Schedule& p) {
  const auto layers = std::span(p.layers).first(p.layer_count);
  int end = batch_offset + sizeof(Batch);
  const auto take = [&](int bytes) { return (end += bytes) - bytes; };
  int staging_bytes = 0;
  for (Layer& layer : layers) {
    layer.bias = take(padded(layer.fan_out) * 4);
    if (layer.resident) {
      layer.weights = take(weight_bytes(layer));
    } else {
      staging_bytes = std::max(staging_bytes, weight_bytes(layer));
    }
  }
  p.db_begin = end;
  for (Layer& layer : layers) layer.db = take(layer.strips * padded(layer.fan_out) * 4);
  p.db_end = end;
  const int staging = take(staging_bytes);
  for (Layer& layer : layers) layer.weights = layer.resident ? layer.weights : staging;
  p.records = take(p.tile_rows * p.pitch);
  p.shared_bytes = end + over_read_bytes;
}

// Gives up the largest resident layer until the rest fits.
bool fit_shared_memory(Schedule& p, bool may_stage, int shared_limit) {
  for (map_shared_memory(p); p.shared_bytes > shared_limit; map_shared_memory(p)) {
    Layer& largest = *std::ranges::max_element(
        p.layers, {}, [](const Layer& layer) { return layer.resident ? weight_bytes(layer) : 0; });
    if (!may_stage || !largest.resident) return false;
    largest.resident = false;
  }
  return true;
}

// The larger warp tile loads less for each product, so take it if that leaves enough warps busy.
void shape_product(Step& s, const Schedule& p) {
  constexpr int enough_warps = 8;  // two for each scheduler
  const int cols = padded(s.width), squares = p.group_rows / block_side * (cols / block_side);
  s.shape = p.groups * squares >= enough_warps ? Shape::square : Shape::small;
  const int jobs = s.shape == Shape::square ? squares : p.group_rows / narrow * (cols / narrow);
  s.jobs = static_cast<std::int16_t>(jobs);
}

std::vector<Step> with_staging(const std::vector<Step>& lowered, const Schedule& p) {
  std::vector<Step> steps;
  std::int8_t staged = none;
  for (const Step& step : lowered) {
    if (is_product(step) && !p.layers[step.layer].resident && step.layer != staged) {
      staged = step.layer;
      // Ahead of a gradient, the copy is hidden behind it.
      const bool hidden = !steps.empty() && steps.back().kind == Kind::gradient;
      steps.insert(steps.end() - (hidden ? 1 : 0),
                   {.kind = Kind::stage_weights, .layer = step.layer});
    }
    steps.push_back(step);
  }
  return steps;
}

// Steps of the whole block write no field, and loads read none, so each kind can run side by side.
// The last step is followed by the first, for the next tile.
void place_barriers(std::span<Step> steps) {
  for (std::size_t k = 0; k < steps.size(); ++k) {
    Step& step = steps[k];
    const Step& next = steps[(k + 1) % steps.size()];
    if (is_block_wide(step) != is_block_wide(next)) {
      step.then = Barrier::block;
    } else if (is_block_wide(step) || (is_load(step) && is_load(next))) {
      step.then = Barrier::none;
    }
  }
}

}  // namespace

std::optional<Schedule> make_schedule(const PassSource& source, const Lowered& lowered,
                                      const Kernel& kernel, Tiling tiling, int shared_limit) {
  const bool rounds = source.precision == Precision::bfloat16;
  Schedule p;
  p.tile_rows = tiling.rows;
  p.group_rows = std::min(tiling.rows, warp_size);
  p.groups = p.tile_rows / p.group_rows;
  p.members = kernel.warps / p.groups;
  p.pitch = pitch_for(lowered.record_bytes);
  p.parameter_count = static_cast<int>(source.layout.size);
  std::ranges::copy(source.scalings, p.scalings);
  describe_layers(p, source.layout, rounds ? 2 : 4);
  for (const Step& s : lowered.steps) {
    if (s.kind != Kind::gradient) continue;
    p.layers[s.layer].strips = static_cast<std::uint8_t>(s.Z != none ? 1 : p.tile_rows / narrow);
  }
  if (p.pitch > std::numeric_limits<Field>::max()) return std::nullopt;
  if (!fit_shared_memory(p, tiling.may_stage, shared_limit)) return std::nullopt;

  std::vector<Step> steps = with_staging(lowered.steps, p);
  if (steps.size() > max_steps) return std::nullopt;
  place_barriers(steps);
  int blocks = 0;
  for (Step& s : steps) {
    // Every lane of a warp needs a row.
    s.lane_bits = lane_bits_for(s.width, warp_size / p.group_rows);
    if (is_product(s)) {
      const Layer& layer = p.layers[s.layer];
      const int terms = s.kind == Kind::forward ? layer.fan_in : layer.fan_out;
      s.depth = static_cast<std::int16_t>(rounds ? padded(terms) : round_to_quad(terms));
      s.weights = layer.weights;
      s.weights_pitch = layer.weights_pitch;
      s.bias = s.db_layer != none ? p.layers[s.db_layer].db : layer.bias;
      shape_product(s, p);
    } else if (s.kind == Kind::gradient) {
      s.column = blocks;
      s.jobs = static_cast<std::int16_t>(gradient_blocks(source.layout.layers[s.layer]));
      blocks += s.jobs;
    } else if (s.rounded != none) {
      s.depth = static_cast<std::int16_t>(padded(s.width));
    }
    p.steps[p.step_count++] = s;
    if (is_load(s)) p.load_count = p.step_count;
  }
  p.spilled_blocks = std::max(0, blocks - kernel.warps * kernel.slots);
  return p;
}

int gradient_blocks(const LayerLayout& layer) {
  return static_cast<int>(ceil_div(layer.fan_in, block_side) * ceil_div(layer.fan_out, block_side));
}

}  // namespace fastmlp::cuda::fused
