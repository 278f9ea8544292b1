// All that a Conformer's convolution module does between its two matmuls. A row of x has the content
// of every channel, and then their gates:
//
//   gated[t] = content[t] * sigmoid(gate[t]) * mask[t], and 0 outside the window
//   y[t]     = silu(bias + the sum over k of gated[t + k - kernel / 2] * taps[k])
//
// A block takes 64 channels of BLOCK_ROWS rows, and gates each row that they read once, into shared
// memory.
//
// Grid: (blocks of rows, blocks of channels, windows). Block: 256 threads.
#include "activations.cuh"

// `gated_conv.rs` fills this in. `rows` are those of one window.
struct GatedConv {
  const half2 *x, *taps, *bias;
  const half* mask;
  half2* y;
  int rows, channels, kernel;
};

constexpr int WARPS = 8, WARP_ROWS = 4, BLOCK_ROWS = WARPS * WARP_ROWS, MOST_TAPS = 31;

extern "C" __global__ void gated_conv(const GatedConv p) {
  __shared__ float2 gated[BLOCK_ROWS + MOST_TAPS - 1][32];

  const int pairs = p.channels / 2, lane = lane_index();
  // Lanes past the last channel repeat it, and write the same values.
  const int pair = min(int(blockIdx.y * 32 + lane), pairs - 1);
  const int block_row = blockIdx.x * BLOCK_ROWS, window_row = blockIdx.z * p.rows;

  for (int r = warp_index(); r < BLOCK_ROWS + p.kernel - 1; r += WARPS) {
    const int row = block_row + r - p.kernel / 2;
    float2 value = {};
    if (row >= 0 && row < p.rows) {
      const half2* x = p.x + (window_row + row) * 2 * pairs + pair;
      const float2 content = to_floats(x[0]), gate = to_floats(x[pairs]);
      const float mask = to_float(p.mask[window_row + row]);
      value = {content.x * sigmoid(gate.x) * mask, content.y * sigmoid(gate.y) * mask};
    }
    gated[r][lane] = value;
  }
  __syncthreads();

  const int first = warp_index() * WARP_ROWS;
  float2 sums[WARP_ROWS];
#pragma unroll
  for (float2& sum : sums) sum = to_floats(p.bias[pair]);
#pragma unroll 3
  for (int k = 0; k < p.kernel; k++) {
    const float2 tap = to_floats(p.taps[k * pairs + pair]);
#pragma unroll
    for (int r = 0; r < WARP_ROWS; r++) {
      const float2 x = gated[first + r + k][lane];
      sums[r] = {sums[r].x + x.x * tap.x, sums[r].y + x.y * tap.y};
    }
  }
#pragma unroll
  for (int r = 0; r < WARP_ROWS; r++) {
    const int row = block_row + first + r;
    const half2 y = to_half2(sums[r].x * sigmoid(sums[r].x), sums[r].y * sigmoid(sums[r].y));
    if (row < p.rows) p.y[(window_row + row) * pairs + pair] = y;
  }
}
