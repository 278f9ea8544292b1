// y[rows, channels] = norm(total), where total = x + x_bias + residual, which is an output too.
// A row stays in one warp's registers, so it is read once, and rounds the same way however many rows
// there are. The stock kernel sums in another order once they are more than four for each SM.
//
// Grid: enough blocks to give each warp one row.
#include "ptx.cuh"

// `layer_norm.rs` fills this in. `residual`, `x_bias` and `total` may be null.
struct LayerNorm {
  const half *x, *gains, *bias, *residual, *x_bias;
  half *y, *total;
  int rows, channels;
  float epsilon;
};

// A lane holds up to this many runs of eight channels.
constexpr int RUNS = 8;

INLINE half8 load8_or_zeros(const half* values, int at) {
  return values ? load8(values + at) : half8{};
}

// Calls `work` with the index and the first channel of each of this lane's runs.
template <typename Work>
INLINE void each_run(int channels, Work work) {
#pragma unroll
  for (int run = 0; run < RUNS; run++) {
    const int channel = (32 * run + lane_index()) * 8;
    if (channel < channels) work(run, channel);
  }
}

extern "C" __global__ void layer_norm(const LayerNorm p) {
  const int row = blockIdx.x * warp_count() + warp_index(), start = row * p.channels;
  if (row >= p.rows) return;

  half8 values[RUNS], residuals[RUNS];
  each_run(p.channels, [&](int run, int channel) {
    values[run] = load8(p.x + start + channel);
    residuals[run] = load8_or_zeros(p.residual, start + channel);
  });
  float sum = 0, squares = 0;
  each_run(p.channels, [&](int run, int channel) {
    const half8 x_bias = load8_or_zeros(p.x_bias, channel);
#pragma unroll
    for (int j = 0; j < 4; j++) {
      half2& pair = values[run].pairs[j];
      pair = add(add(pair, x_bias.pairs[j]), residuals[run].pairs[j]);
      const float2 x = to_floats(pair);
      sum += x.x + x.y;
    }
    if (p.total) store8(p.total + start + channel, values[run]);
  });
  const float mean = sum_across<32>(sum) / p.channels;
  each_run(p.channels, [&](int run, int) {
#pragma unroll
    for (const half2 pair : values[run].pairs) {
      const float2 x = to_floats(pair);
      squares += (x.x - mean) * (x.x - mean) + (x.y - mean) * (x.y - mean);
    }
  });
  const float factor = rsqrtf(sum_across<32>(squares) / p.channels + p.epsilon);
  each_run(p.channels, [&](int run, int channel) {
    const half8 gains = load8(p.gains + channel), biases = load8(p.bias + channel);
#pragma unroll
    for (int j = 0; j < 4; j++) {
      const float2 x = to_floats(values[run].pairs[j]);
      const float2 gain = to_floats(gains.pairs[j]), bias = to_floats(biases.pairs[j]);
      values[run].pairs[j] = to_half2(
          (x.x - mean) * factor * gain.x + bias.x, (x.y - mean) * factor * gain.y + bias.y);
    }
    store8(p.y + start + channel, values[run]);
  });
}
