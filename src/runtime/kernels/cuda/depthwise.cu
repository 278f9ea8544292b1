// A convolution of each channel by itself, with no padding:
//
//   y[row, channel] = bias[channel] + the sum over k of x[row + k, channel] * taps[k, channel]
//
// Grid: (enough blocks to give each thread two channels of one row of y, signals).
#include "ptx.cuh"

// `depthwise.rs` fills this in. `rows` are those of one signal of y.
struct Depthwise {
  const half2 *x, *taps, *bias;
  half2* y;
  int rows, channels, kernel;
};

extern "C" __global__ void depthwise(const Depthwise p) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x, pairs = p.channels / 2, pair = at % pairs;
  if (at >= p.rows * pairs) return;
  const half2* signal = p.x + blockIdx.y * (p.rows + p.kernel - 1) * pairs;
  float2 sum = to_floats(p.bias[pair]);
#pragma unroll 7
  for (int k = 0; k < p.kernel; k++) {
    const float2 x = to_floats(signal[at + k * pairs]), taps = to_floats(p.taps[pair + k * pairs]);
    sum = {sum.x + x.x * taps.x, sum.y + x.y * taps.y};
  }
  p.y[blockIdx.y * p.rows * pairs + at] = to_half2(sum.x, sum.y);
}
