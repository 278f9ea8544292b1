// Makes a convolution's input in one pass over each signal `[rows, channels]`:
//
//   y = | past            |   the rows that a causal convolution needs of earlier pieces
//       | snake(x) * mask |   the mask is zero for the rows that lie beyond the ends of a clip
//
// Grid: (enough blocks to give each thread eight channels of one row of y, signals).
#include "activations.cuh"

// `snake.rs` fills this in.
struct Snake {
  const half* x;
  const float* alpha;  // [channels]
  const half* past;    // [signals, past_rows, channels]
  const half* mask;    // [signals, mask_rows], or null
  half* y;
  int rows, past_rows, mask_rows, channels;
};

extern "C" __global__ void snake_signal(const Snake p) {
  const int at = (blockIdx.x * blockDim.x + threadIdx.x) * 8;
  const int row = at / p.channels - p.past_rows, channel = at % p.channels;
  if (row >= p.rows) return;
  const int signal = blockIdx.y;
  half* y = p.y + signal * (p.past_rows + p.rows) * p.channels + at;
  if (row < 0) return store8(y, load8(p.past + signal * p.past_rows * p.channels + at));

  half8 values = load8(p.x + (signal * p.rows + row) * p.channels + channel);
  const float mask = p.mask ? to_float(p.mask[signal * p.mask_rows + row]) : 1.0f;
#pragma unroll
  for (int j = 0; j < 4; j++) {
    const float2 x = to_floats(values.pairs[j]);
    const float2 alphas = reinterpret_cast<const float2*>(p.alpha + channel)[j];
    values.pairs[j] = to_half2(snake(x.x, alphas.x) * mask, snake(x.y, alphas.y) * mask);
  }
  store8(y, values);
}
