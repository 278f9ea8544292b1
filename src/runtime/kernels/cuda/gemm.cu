// The matmul for many rows, whose time is the tensor cores' time: prompts, and convolutions, whose
// windows it reads from the signal itself. `matmul.cuh` has the formula and the layout of the
// weights. x is already normed, and under any activation but SWIGLU y has an even width.
//
// A block takes ROW_TILES x 8 rows, and each of its WARPS warps takes 32 of their outputs:
//
//                        outputs ->
//   ROW_TILES x 8 rows | warp 0 | warp 1 | warp 2 | ...
//
// So a weight is unpacked once for the block. Weights are already in the lanes' order, and go
// straight to registers a step ahead. The rows of x pass through shared memory, a stage of two
// steps at a time. sm_75 has no asynchronous copy, so in one turn of the loop:
//
//   stage s is multiplied | stage s + 1 goes from registers to shared memory | s + 2 is loaded
//
// Grid: (blocks of rows, blocks of outputs).
#include "matmul.cuh"

// A warp's tiles of 16 outputs.
constexpr int TILES = 2;
constexpr int THREADS = 32 * WARPS, ROWS = 8 * ROW_TILES;
// What a T4's SM has registers for, with no spills.
constexpr int MIN_BLOCKS = (ROW_TILES <= 4 ? 16 : ROW_TILES <= 8 ? 12 : 8) / WARPS;
// Eight threads bring a row's 64 values of a stage, so the block brings this many rows at a time.
constexpr int ROWS_AT_ONCE = THREADS / 8, PIECES = ROWS / ROWS_AT_ONCE;
static_assert(ROWS % ROWS_AT_ONCE == 0);
// The weights are asked of the L2 cache this many steps ahead, which is the memory's latency.
constexpr int STEPS_AHEAD = 4;
// The other blocks have no registers to spare for that.
constexpr bool PREFETCHES = ROW_TILES <= 6 || ROW_TILES == 10;

using Sums = float[TILES][ROW_TILES][4];
using StepWeights = Weights[TILES][1];
// [step][row][8 inputs]
using Stage = half8[2 * ROWS * 4];

// Where a lane's eight inputs lie in a stage. The second step swaps each pair of rows, which
// spreads the banks.
INLINE int place(int step, int row) { return (step * ROWS + (row ^ step)) * 4 + lane_in_quad(); }

INLINE void multiply_step(Sums& sums, const StepWeights& weights, const Stage& stage, int step) {
  const half8* x = stage + place(step, quad_index());
  half2 tops[TILES][4], bottoms[TILES][4];
#pragma unroll
  for (int i = 0; i < 4 * TILES; i++) {
    weights[i / 4][0].scaled(i % 4, tops[i / 4][i % 4], bottoms[i / 4][i % 4]);
  }
#pragma unroll
  for (int r = 0; r < ROW_TILES; r++) {
    const half8 b = x[r * 8 * 4];
#pragma unroll
    for (int j = 0; j < 4; j++) {
#pragma unroll
      for (int t = 0; t < TILES; t++) mma(sums[t][r], tops[t][j], bottoms[t][j], b.pairs[j]);
    }
  }
}

// A lane holds two neighbouring outputs of each tile, for 2 x ROW_TILES rows. This is the distance
// of row i of those from the first.
INLINE int row_distance(int i) { return i / 2 * 8 + i % 2; }

INLINE void load_residual(const MatMul& p, Sums& sums, int lane_row, int lane_output) {
#pragma unroll
  for (int i = 0; i < 2 * ROW_TILES; i++) {
    const half* row = residual_row(p, min(lane_row + row_distance(i), p.rows - 1));
#pragma unroll
    for (int t = 0; t < TILES; t++) {
      const half* pair = row + min(lane_output + t * 16, p.outputs - 2);
      const float2 residual = to_floats(__ldg(reinterpret_cast<const half2*>(pair)));
      sums[t][i / 2][i % 2] = residual.x;
      sums[t][i / 2][i % 2 + 2] = residual.y;
    }
  }
}

// `ACTIVATION` is a parameter of the template so that the unrolled loop has no branches on it.
template <Activation ACTIVATION>
INLINE void store_all(const MatMul& p, const Sums& sums, int lane_row, int lane_output) {
#pragma unroll
  for (int t = 0; t < TILES; t++) {
    const int first = lane_output + t * 16;
    if (first >= p.outputs) return;
    const float2 bias = load_two(p, p.bias, first), alphas = load_alphas(p, first);
    half* y = p.y + (lane_row * p.y_stride + (ACTIVATION == SWIGLU ? first / 2 : first));
#pragma unroll
    for (int i = 0; i < 2 * ROW_TILES; i++) {
      const float2 sum = {sums[t][i / 2][i % 2] + bias.x, sums[t][i / 2][i % 2 + 2] + bias.y};
      const half2 values = activate(ACTIVATION, sum, alphas);
      half* to = y + row_distance(i) * p.y_stride;
      if (row_distance(i) >= p.rows - lane_row) continue;
      if (ACTIVATION == SWIGLU) {
        *to = values;
      } else {
        *reinterpret_cast<half2*>(to) = values;
      }
    }
  }
}

// Whether all of a block's rows lie in one signal's filler.
INLINE bool is_filler(const MatMul& p, int first_row) {
  const int signal = first_row / p.by_signal_rows, row = first_row - signal * p.signal_rows;
  return p.lengths && row >= p.lengths[signal] && row + ROWS <= p.signal_rows;
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS) gemm(const MatMul p) {
  // One is written while the other is read.
  __shared__ Stage stages[2];
  const int first_row = blockIdx.x * ROWS, first_tile = (blockIdx.y * WARPS + warp_index()) * TILES;
  const int lane_row = first_row + 2 * lane_in_quad();
  const int lane_output = first_tile * 16 + 2 * quad_index();
  const unsigned steps = p.inputs / STEP;
  if (is_filler(p, first_row)) return;

  // A tile, a row or a step past the last stands for the last, and is not used.
  Tiles<TILES> tiles;
  tiles.open(p, min(first_tile, (p.outputs - 1) / (16 * TILES) * TILES));
  const int own_row = threadIdx.x / 8, own_step = threadIdx.x / 4 % 2;
  unsigned start_bytes[PIECES];
#pragma unroll
  for (int i = 0; i < PIECES; i++) {
    const int row = min(first_row + i * ROWS_AT_ONCE + own_row, p.rows - 1);
    start_bytes[i] = (x_start(p, row) + lane_in_quad() * 8) * sizeof(half);
  }

  half8 pieces[PIECES];
  const auto load_stage = [&](unsigned stage) {
    const unsigned step = min(2 * stage + own_step, steps - 1);
    const auto x = reinterpret_cast<const char*>(p.x + (step * STEP + step / p.run_steps * p.gap));
#pragma unroll
    for (int i = 0; i < PIECES; i++) {
      pieces[i] = load8(reinterpret_cast<const half*>(x + start_bytes[i]));
    }
  };
  const auto share_stage = [&](Stage& to) {
#pragma unroll
    for (int i = 0; i < PIECES; i++) to[place(own_step, own_row) + i * ROWS_AT_ONCE * 4] = pieces[i];
  };

  StepWeights even, odd;
  Sums sums = {};
  load_stage(0);
  tiles.load<IN_ORDER>(0, even);
  // Starting from the residual lets all its loads be in flight at once.
  if (p.residual) load_residual(p, sums, lane_row, lane_output);
  share_stage(stages[0]);
  load_stage(1);
  // Without each `__syncwarp`, the compiler puts the loads before it off until they are needed.
#pragma unroll 1
  for (unsigned stage = 0; stage < steps / 2; stage++) {
    __syncthreads();
    share_stage(stages[(stage + 1) % 2]);
    tiles.load<IN_ORDER>(2 * stage + 1, odd);
    load_stage(stage + 2);
    if (PREFETCHES) tiles.prefetch_two(min(2 * stage + STEPS_AHEAD, steps - 2));
    __syncwarp();
    multiply_step(sums, even, stages[stage % 2], 0);
    tiles.load<IN_ORDER>(min(2 * stage + 2, steps - 1), even);
    __syncwarp();
    multiply_step(sums, odd, stages[stage % 2], 1);
  }
  if (steps % 2) {
    __syncthreads();
    multiply_step(sums, even, stages[steps / 2 % 2], 0);
  }

  switch (p.activation) {
    case NONE:
      return store_all<NONE>(p, sums, lane_row, lane_output);
    case GELU:
      return store_all<GELU>(p, sums, lane_row, lane_output);
    case SWIGLU:
      return store_all<SWIGLU>(p, sums, lane_row, lane_output);
    case SNAKE:
      return store_all<SNAKE>(p, sums, lane_row, lane_output);
  }
}
