// A layer norm of x[rows, channels] that rounds the same way however many rows there are. The stock
// one sums in another order once they are more than four for each SM.
//
// Grid: enough blocks to give each warp one row.
#include "ptx.cuh"

// `layer_norm.rs` fills this in.
struct LayerNorm {
  const half *x, *gains, *bias;
  half* y;
  int rows, channels;
  float epsilon;
};

INLINE float2 load_pair(const half* values) {
  return to_floats(*reinterpret_cast<const half2*>(values));
}

extern "C" __global__ void layer_norm(const LayerNorm p) {
  const int row = blockIdx.x * warp_count() + warp_index(), start = row * p.channels;
  if (row >= p.rows) return;
  float sum = 0, squares = 0;
  for (int at = 2 * lane_index(); at < p.channels; at += 64) {
    const float2 x = load_pair(p.x + start + at);
    sum += x.x + x.y;
  }
  const float mean = sum_across<32>(sum) / p.channels;
  for (int at = 2 * lane_index(); at < p.channels; at += 64) {
    const float2 x = load_pair(p.x + start + at);
    squares += (x.x - mean) * (x.x - mean) + (x.y - mean) * (x.y - mean);
  }
  const float factor = rsqrtf(sum_across<32>(squares) / p.channels + p.epsilon);
  for (int at = 2 * lane_index(); at < p.channels; at += 64) {
    const float2 x = load_pair(p.x + start + at);
    const float2 gain = load_pair(p.gains + at), bias = load_pair(p.bias + at);
    *reinterpret_cast<half2*>(p.y + start + at) = to_half2(
        (x.x - mean) * factor * gain.x + bias.x, (x.y - mean) * factor * gain.y + bias.y);
  }
}
