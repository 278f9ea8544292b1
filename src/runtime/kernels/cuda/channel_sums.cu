// The sums over time that a norm needs, for each part of a signal. See `signal.cuh`.
//
// Grid: (parts, blocks of channels, signals).
#include "signal.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 3) channel_sums(const ConvInput p) {
  __shared__ float2 warp_sums[THREADS / 32][BLOCK_CHANNELS];
  const int length = own_length(p.lengths, signal_index(), p.rows);
  const int first = blockIdx.x * part_rows(length), end = min(first + part_rows(length), length);
  if (first >= length) return;

  float origin[8], sums[8] = {}, squares[8] = {};
  load_channels(p, 0, origin);
#pragma unroll 4
  for (int row = first + threadIdx.x / 8; row < end; row += ROWS_AT_ONCE) {
    float x[8];
    load_channels(p, row, x);
#pragma unroll
    for (int i = 0; i < 8; i++) {
      sums[i] += x[i] - origin[i];
      squares[i] += (x[i] - origin[i]) * (x[i] - origin[i]);
    }
  }

#pragma unroll
  for (int i = 0; i < 8; i++) {
    for (int apart = 8; apart < 32; apart *= 2) {
      sums[i] += __shfl_xor_sync(ALL_LANES, sums[i], apart);
      squares[i] += __shfl_xor_sync(ALL_LANES, squares[i], apart);
    }
    if (lane_index() < 8) warp_sums[warp_index()][8 * lane_index() + i] = {sums[i], squares[i]};
  }
  __syncthreads();
  const int channel = blockIdx.y * BLOCK_CHANNELS + threadIdx.x;
  if (threadIdx.x >= BLOCK_CHANNELS || channel >= p.channels) return;
  float2 total = {};
#pragma unroll
  for (const auto& of_warp : warp_sums) {
    total = {total.x + of_warp[threadIdx.x].x, total.y + of_warp[threadIdx.x].y};
  }
  sums_of(p, blockIdx.x)[channel] = total;
}
