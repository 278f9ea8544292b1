// y[rows, channels] = gelu(x + bias), for an encoder's MLP, whose matmul is cuBLAS's.
//
// Grid: (blocks of rows, blocks of channels). A thread takes eight channels of ROWS rows.
#include "activations.cuh"

// `bias_gelu.rs` fills this in.
struct BiasGelu {
  const half *x, *bias;
  half* y;
  int rows, channels;
};

constexpr int ROWS = 4;

extern "C" __global__ void bias_gelu(const BiasGelu p) {
  const int first_row = blockIdx.x * ROWS, channel = (blockIdx.y * blockDim.x + threadIdx.x) * 8;
  if (channel >= p.channels) return;
  const half8 bias = load8(p.bias + channel);
  half8 values[ROWS];
#pragma unroll
  for (int r = 0; r < ROWS; r++) {
    values[r] = load8(p.x + min(first_row + r, p.rows - 1) * p.channels + channel);
  }
#pragma unroll
  for (int r = 0; r < ROWS; r++) {
#pragma unroll
    for (int j = 0; j < 4; j++) {
      const float2 sums = to_floats(add(values[r].pairs[j], bias.pairs[j]));
      values[r].pairs[j] = to_half2(gelu(sums.x), gelu(sums.y));
    }
    if (first_row + r < p.rows) store8(p.y + (first_row + r) * p.channels + channel, values[r]);
  }
}
