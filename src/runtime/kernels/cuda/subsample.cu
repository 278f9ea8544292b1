// A 3 x 3 convolution of stride 2 and padding 1, over images [windows, time, bands, channels]. Each
// output channel reads the same channel of x, or the only one that x has:
//
//   y[t, b] = the sum over i and j of x[2t + i - 1, 2b + j - 1] * mask[2t + i - 1] * taps[3i + j]
//
// The mask holds only 0 and 1. With a bias, the result is relu(y + bias).
//
// Grid: (enough blocks to give each thread eight channels of one band, rows of y, windows).
#include "ptx.cuh"

// `subsample.rs` fills this in. `time` and `bands` are those of x, and are even.
struct Subsample {
  const half *x, *taps, *mask, *bias;
  half* y;
  int time, bands, channels, has_one_input;
};

extern "C" __global__ void subsample(const Subsample p) {
  const int at = (blockIdx.x * blockDim.x + threadIdx.x) * 8;
  const int band = at / p.channels, channel = at % p.channels;
  if (band >= p.bands / 2) return;

  float2 sums[4] = {};
#pragma unroll
  for (int i = 0; i < 3; i++) {
    const int time = 2 * int(blockIdx.y) + i - 1, row = blockIdx.z * p.time + time;
    if (time < 0 || to_float(p.mask[row]) == 0) continue;
#pragma unroll
    for (int j = 0; j < 3; j++) {
      if (2 * band + j == 0) continue;
      const int pixel = row * p.bands + 2 * band + j - 1;
      half8 x;
      if (p.has_one_input) {
        for (half2& pair : x.pairs) pair = firsts(p.x[pixel], p.x[pixel]);
      } else {
        x = load8(p.x + pixel * p.channels + channel);
      }
      const half8 taps = load8(p.taps + (3 * i + j) * p.channels + channel);
#pragma unroll
      for (int k = 0; k < 4; k++) {
        const float2 a = to_floats(x.pairs[k]), b = to_floats(taps.pairs[k]);
        sums[k] = {sums[k].x + a.x * b.x, sums[k].y + a.y * b.y};
      }
    }
  }

  const half8 biases = p.bias ? load8(p.bias + channel) : half8{};
  const float least = p.bias ? 0.0f : MINUS_INFINITY;
  // `fmaxf` would turn a NaN, which tells of an overflow, into a number.
  const auto rectify = [&](float value) { return value < least ? least : value; };
  half8 y;
#pragma unroll
  for (int k = 0; k < 4; k++) {
    const float2 bias = to_floats(biases.pairs[k]);
    y.pairs[k] = to_half2(rectify(sums[k].x + bias.x), rectify(sums[k].y + bias.y));
  }
  const int row = blockIdx.z * (p.time / 2) + blockIdx.y;
  store8(p.y + row * (p.bands / 2) * p.channels + at, y);
}
