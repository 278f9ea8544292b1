// Makes a convolution's input in one pass, after `channel_sums.cu` if it has a norm. See
// `signal.cuh`.
//
// Grid: (parts of y's rows, blocks of its channels, signals).
#include "activations.cuh"
#include "signal.cuh"

// The factor and the term that stand for a channel's norm, gain and shift.
INLINE float2 affine_of(const ConvInput& p, int channel, int length) {
  if (channel >= p.channels || length == 0) return {};
  if (!p.gain) return {1.0f, 0.0f};
  float2 total = {};
  const int parts = (length + part_rows(length) - 1) / part_rows(length);
#pragma unroll 4
  for (int part = 0; part < parts; part++) {
    const float2 sums = sums_of(p, part)[channel];
    total = {total.x + sums.x, total.y + sums.y};
  }
  const float offset = total.x / length, mean = to_float(row_of(p, 0)[channel]) + offset;
  const float variance = fmaxf(total.y / length - offset * offset, 0.0f);
  const int at = signal_index() * p.channels + channel;
  const float factor = to_float(p.gain[at]) * rsqrtf(variance + p.epsilon);
  return {factor, to_float(p.shift[at]) - mean * factor};
}

extern "C" __global__ void __launch_bounds__(THREADS, 3) conv_input(const ConvInput p) {
  __shared__ float2 block_affines[BLOCK_CHANNELS];
  const int length = own_length(p.lengths, signal_index(), p.rows);
  if (threadIdx.x < BLOCK_CHANNELS) {
    block_affines[threadIdx.x] = affine_of(p, blockIdx.y * BLOCK_CHANNELS + threadIdx.x, length);
  }
  __syncthreads();
  if (thread_channel() >= p.width) return;

  float2 affines[8];
  float alphas[8];
#pragma unroll
  for (int i = 0; i < 8; i++) {
    affines[i] = block_affines[threadIdx.x % 8 * 8 + i];
    alphas[i] = p.alpha ? p.alpha[min(thread_channel() + i, p.channels - 1)] : 0.0f;
  }
  const int first = blockIdx.x * part_rows(p.padded_rows);
  const int end = min(first + part_rows(p.padded_rows), p.padded_rows);
#pragma unroll 2
  for (int row = first + threadIdx.x / 8; row < end; row += ROWS_AT_ONCE) {
    half8 values = {};
    if (row >= p.padding && row < p.padding + length) {
      float x[8];
      load_channels(p, row - p.padding, x);
#pragma unroll
      for (int i = 0; i < 8; i++) {
        const float normed = x[i] * affines[i].x + affines[i].y;
        x[i] = p.alpha ? snake(normed, alphas[i]) : normed < 0 ? normed * p.slope : normed;
      }
#pragma unroll
      for (int j = 0; j < 4; j++) values.pairs[j] = to_half2(x[2 * j], x[2 * j + 1]);
    }
    store8(p.y + (signal_index() * p.padded_rows + row) * p.width + thread_channel(), values);
  }
}
