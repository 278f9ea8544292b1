// The matmul for many rows, whose time is the tensor cores' time: prompts, and convolutions, whose
// windows it reads from the signal itself. `matmul.cuh` has the formula and the layout of the
// weights. x is already normed.
//
// A block computes 96 outputs, since the codecs' widths are multiples of 96, for 64 or 128 rows:
//
//                             outputs 0..47   48..95
//   ROW_TILES x 8 rows      |    warp 0     | warp 1 |
//   the next ROW_TILES x 8  |    warp 2     | warp 3 |
//
// Each step's 32 inputs of those rows pass through shared memory. Weights are already in the lanes'
// order, so they go straight to registers. sm_75 has no asynchronous copy, so the next step waits
// in registers while this one is multiplied.
//
// Grid: (blocks of rows, blocks of outputs). Block: 128 threads.
#include "matmul.cuh"

// A warp's tiles of 16 outputs.
constexpr int TILES = 3;
constexpr int THREADS = 128, BLOCK_ROWS = 2 * ROW_TILES * 8;
// Each quad brings one row of x at a time.
constexpr int QUADS = THREADS / 4, ROWS_PER_QUAD = BLOCK_ROWS / QUADS;

using Sums = float[TILES][ROW_TILES][4];

// What a thread loads for one step.
struct Loaded {
  Weights weights[TILES][1][1];
  half8 x[ROWS_PER_QUAD];
};

// `activation` is a parameter of the template so that the unrolled loop has no branches on it.
template <Activation ACTIVATION>
INLINE void store_all(const MatMul& p, const Sums& sums, int first_row, int first_tile) {
#pragma unroll
  for (int t = 0; t < TILES; t++) {
    const int first = (first_tile + t) * 16 + 2 * quad_index();
    const float2 bias = load_two(p, p.bias, first), alphas = load_alphas(p, first);
#pragma unroll
    for (int r = 0; r < ROW_TILES; r++) {
#pragma unroll
      for (int i = 0; i < 2; i++) {
        const int row = r * 8 + 2 * lane_in_quad() + i;
        const float2 sum = {sums[t][r][i] + bias.x, sums[t][r][i + 2] + bias.y};
        store_two(p, ACTIVATION, first_row + row, first, sum, alphas);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, ROW_TILES == 8 ? 2 : 3) gemm(const MatMul p) {
  // Two steps, so that one is written while the other is read: [step % 2][row][8 inputs].
  __shared__ half8 shared_x[2][BLOCK_ROWS][4];

  const int block_row = blockIdx.x * BLOCK_ROWS, warp_row = warp_index() / 2 * ROW_TILES * 8;
  const int first_tile = (blockIdx.y * 2 + warp_index() % 2) * TILES, quad = threadIdx.x / 4;
  // A tile or a row past the last stands for the last, and its sums are dropped.
  Tiles<1> tiles[TILES];
#pragma unroll
  for (int t = 0; t < TILES; t++) tiles[t].open(p, min(first_tile + t, (p.outputs - 1) / 16));
  const half* rows[ROWS_PER_QUAD];
#pragma unroll
  for (int i = 0; i < ROWS_PER_QUAD; i++) {
    rows[i] =
        p.x + (min(block_row + i * QUADS + quad, p.rows - 1) * p.x_stride + lane_in_quad() * 8);
  }

  // Loads the steps in order.
  const unsigned steps = p.inputs / STEP;
  unsigned loaded = 0, offset = 0, run_end = p.run_steps;
  const auto load = [&](Loaded& to) {
#pragma unroll
    for (int i = 0; i < ROWS_PER_QUAD; i++) to.x[i] = load8(rows[i] + offset);
#pragma unroll
    for (int t = 0; t < TILES; t++) tiles[t].load<CACHED>(loaded, to.weights[t]);
    // After the last step it loads that again, which spares the loop a branch.
    if (loaded + 1 == steps) return;
    offset += ++loaded == run_end ? STEP + p.gap : STEP;
    if (loaded == run_end) run_end += p.run_steps;
  };
  Loaded even = {}, odd = {};
  load(even);

  // Starting from the residual lets all its loads be in flight at once.
  Sums sums = {};
  if (p.residual) {
#pragma unroll
    for (int r = 0; r < 2 * ROW_TILES; r++) {
      const int row =
          min(block_row + warp_row + r / 2 * 8 + 2 * lane_in_quad() + r % 2, p.rows - 1);
#pragma unroll
      for (int t = 0; t < TILES; t++) {
        const int first = min((first_tile + t) * 16 + 2 * quad_index(), p.outputs - 2);
        const half* pair = p.residual + row * p.y_stride + first;
        const float2 residual = to_floats(__ldg(reinterpret_cast<const half2*>(pair)));
        sums[t][r / 2][r % 2] = residual.x;
        sums[t][r / 2][r % 2 + 2] = residual.y;
      }
    }
  }

  const auto multiply_step = [&](Loaded& now, half8(&x)[BLOCK_ROWS][4], Loaded& next) {
#pragma unroll
    for (int i = 0; i < ROWS_PER_QUAD; i++) x[i * QUADS + quad][lane_in_quad()] = now.x[i];
    load(next);
    __syncthreads();

    half2 tops[TILES][4], bottoms[TILES][4];
#pragma unroll
    for (int i = 0; i < 4 * TILES; i++) {
      now.weights[i / 4][0][0].scaled(i % 4, tops[i / 4][i % 4], bottoms[i / 4][i % 4]);
    }
#pragma unroll
    for (int r = 0; r < ROW_TILES; r++) {
      const half8 b = x[warp_row + r * 8 + quad_index()][lane_in_quad()];
#pragma unroll
      for (int j = 0; j < 4; j++) {
#pragma unroll
        for (int t = 0; t < TILES; t++) mma(sums[t][r], tops[t][j], bottoms[t][j], b.pairs[j]);
      }
    }
  };
  // Two steps a turn, so that no register is copied from `next` to `now`. The loop has one exit, or
  // the compiler would put off the loads until the step that needs them.
#pragma unroll 1
  for (unsigned pair = 0; pair < steps / 2; pair++) {
    multiply_step(even, shared_x[0], odd);
    multiply_step(odd, shared_x[1], even);
  }
  if (steps % 2) multiply_step(even, shared_x[0], odd);

  const int first_row = block_row + warp_row;
  switch (p.activation) {
    case NONE:
      return store_all<NONE>(p, sums, first_row, first_tile);
    case GELU:
      return store_all<GELU>(p, sums, first_row, first_tile);
    case SWIGLU:
      return store_all<SWIGLU>(p, sums, first_row, first_tile);
    case SNAKE:
      return store_all<SNAKE>(p, sums, first_row, first_tile);
  }
}
