// The matmul for few rows, whose time is the time that it takes to read the weights.
// `matmul.cuh` has the formula and the layout of the weights.
//
// Weights go from memory straight to the tensor cores as the A operand, and eight rows of x are the
// B operand, so eight rows cost what one does. A block computes TILES x 16 outputs for
// ROW_TILES x 8 rows. Its warps take turns along the inputs, SPAN steps at a time:
//
//              inputs ->
//   tile 0   | warp 0 | warp 1 | warp 2 | warp 3 | warp 0 | ...
//   tile 1   | warp 0 | warp 1 | warp 2 | warp 3 | warp 0 | ...
//
// They add up their sums through shared memory in a fixed order, so results repeat exactly.
//
// Grid: (blocks of rows, blocks of outputs). Block: up to MAX_WARPS warps, with a `WarpSums` of
// shared memory for each.
#include "matmul.cuh"

constexpr int MAX_WARPS = 8;
// All the loads of a span are in flight at once, which hides the memory's latency. The largest
// blocks have registers for only two steps.
constexpr int SPAN = TILES == 4 || ROW_TILES == 4 ? 2 : 4;
// Two blocks on an SM leave a thread 128 registers.
constexpr int MIN_BLOCKS = TILES * ROW_TILES <= 4 ? 2 : 1;

using Sums = float[ROW_TILES][4];
// For one tile of rows at a time: [row][pair of outputs], padded to spread the banks.
using WarpSums = float2[8][TILES * 8 + 2];

// Adds the squares of x to `squares`, and then multiplies x by the norm's gains. The squares are
// the diagonal of x * x^T, for which a lane's B operand is also its A operand.
INLINE void apply_gains(half8& x, half8 gains, float (&squares)[4]) {
#pragma unroll
  for (int j = 0; j < 4; j++) {
    mma(squares, x.pairs[j], 0, x.pairs[j]);
    x.pairs[j] = multiply(x.pairs[j], gains.pairs[j]);
  }
}

INLINE bool has_norm(const MatMul& p) { return ROW_TILES == 1 && p.gains; }

// The norm's division commutes with the matmul, so it is applied to the sums.
INLINE float norm_factor(const MatMul& p, float sum_of_squares) {
  return has_norm(p) ? *p.gain_scale * rsqrtf(sum_of_squares / p.inputs + p.epsilon) : 1.0f;
}

// The codes are multiplied as they are, and each group's scale is applied to its sums.
template <int STEPS>
INLINE void accumulate(Sums& sums, const Weights (&weights)[STEPS],
                       const half8 (&x)[STEPS][ROW_TILES]) {
  Sums unscaled = {};
#pragma unroll
  for (int s = 0; s < STEPS; s++) {
#pragma unroll
    for (int j = 0; j < 4; j++) {
      half2 top, bottom;
      weights[s].unscaled(j, top, bottom);
#pragma unroll
      for (int r = 0; r < ROW_TILES; r++)
        mma(BITS < 16 ? unscaled[r] : sums[r], top, bottom, x[s][r].pairs[j]);
    }
    if (BITS < 16 && (GROUP_STEPS == 1 || s == STEPS - 1)) {
      const float2 scales = to_floats(weights[s].scales);
#pragma unroll
      for (int r = 0; r < ROW_TILES; r++) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
          sums[r][i] += unscaled[r][i] * (i < 2 ? scales.x : scales.y);
          unscaled[r][i] = 0;
        }
      }
    }
  }
}

// A lane's part of a block's work.
struct Lane {
  Tiles<TILES> tiles;
  // Where its eight values of the first step lie, for each tile of rows and for the gains.
  const half *rows[ROW_TILES], *gains;
  Sums sums[TILES];
  float squares[4];

  template <int STEPS>
  INLINE void multiply_span(const MatMul& p, unsigned step) {
    half8 x[STEPS][ROW_TILES];
    Weights weights[TILES][STEPS];
    tiles.load<READ_ONCE>(step, weights);
#pragma unroll
    for (int i = 0; i < STEPS * ROW_TILES; i++) {
      x[i % STEPS][i / STEPS] = load8(rows[i / STEPS] + size_t(step) * STEP + i % STEPS * STEP);
    }
    if (has_norm(p)) {
#pragma unroll
      for (int s = 0; s < STEPS; s++) {
        apply_gains(x[s][0], load8(gains + size_t(step) * STEP + s * STEP), squares);
      }
    }
#pragma unroll
    for (int t = 0; t < TILES; t++) accumulate(sums[t], weights[t], x);
  }
};

// Stores what `activate` gives for outputs `first` and `first + 1` of a row.
INLINE void store_two(const MatMul& p, int row, int first, half2 values) {
  if (first >= p.outputs) return;
  half* y = p.y + size_t(row) * p.y_stride;
  if (p.activation == SWIGLU) {
    y[first / 2] = values;
  } else if (p.y_stride % 2 == 0) {
    *reinterpret_cast<half2*>(y + first) = values;
  } else {
    y[first] = values;
    if (first + 1 < p.outputs) y[first + 1] = values >> 16;
  }
}

extern "C" __global__ void __launch_bounds__(32 * MAX_WARPS, MIN_BLOCKS) matvec(const MatMul p) {
  const int first_row = blockIdx.x * ROW_TILES * 8, first_tile = blockIdx.y * TILES;
  Lane lane = {};
  lane.tiles.open(p, first_tile);
  lane.gains = p.gains + lane_in_quad() * 8;
#pragma unroll
  for (int r = 0; r < ROW_TILES; r++) {
    // A row past the last stands for the last, and its sums are dropped.
    const int row = min(first_row + r * 8 + quad_index(), p.rows - 1);
    lane.rows[r] = p.x + (x_start(p, row) + lane_in_quad() * 8);
  }
  const unsigned steps = p.inputs / STEP, spans = steps / SPAN;
#pragma unroll 1
  for (unsigned span = warp_index(); span < spans; span += warp_count()) {
    lane.multiply_span<SPAN>(p, span * SPAN);
  }
#pragma unroll 1
  for (unsigned step = spans * SPAN + warp_index(); step < steps; step += warp_count()) {
    lane.multiply_span<1>(p, step);
  }

  WarpSums* warp_sums = reinterpret_cast<WarpSums*>(launch_shared);
  __shared__ float warp_squares[MAX_WARPS][8];
#pragma unroll
  for (int r = 0; r < ROW_TILES; r++) {
    if (r > 0) __syncthreads();
#pragma unroll
    for (int t = 0; t < TILES; t++) {
#pragma unroll
      for (int i = 0; i < 2; i++) {
        warp_sums[warp_index()][2 * lane_in_quad() + i][t * 8 + quad_index()] = {
            lane.sums[t][r][i], lane.sums[t][r][i + 2]};
      }
    }
    if (has_norm(p) && lane_in_quad() == quad_index() / 2) {
      warp_squares[warp_index()][quad_index()] =
          quad_index() % 2 ? lane.squares[1] : lane.squares[0];
    }
    __syncthreads();

#pragma unroll 1
    for (int item = threadIdx.x; item < 8 * TILES * 8; item += blockDim.x) {
      const int local_row = item / (TILES * 8), pair = item % (TILES * 8);
      const int row = first_row + r * 8 + local_row, first = first_tile * 16 + 2 * pair;
      if (row >= p.rows) break;
      const float2 bias = load_two(p, p.bias, first), alphas = load_alphas(p, first);
      const float2 residual = load_two(p, p.residual ? residual_row(p, row) : nullptr, first);
      float2 sum = {};
      float sum_of_squares = 0;
      for (int warp = 0; warp < warp_count(); warp++) {
        sum.x += warp_sums[warp][local_row][pair].x;
        sum.y += warp_sums[warp][local_row][pair].y;
        if (has_norm(p)) sum_of_squares += warp_squares[warp][local_row];
      }
      const float factor = norm_factor(p, sum_of_squares);
      sum = {sum.x * factor + bias.x + residual.x, sum.y * factor + bias.y + residual.y};
      store_two(p, row, first, activate(p.activation, sum, alphas));
    }
  }
}
