// The norm of a matmul's input x[rows, inputs], for more rows than `matvec.cu` fuses it for.
// There every block would repeat it, at the cost of a fifth of the matmul.
//
// Grid: enough blocks to give each warp one row.
#include "ptx.cuh"

// `matmul.rs` fills this in. The gains are as in `matmul.cuh`.
struct RmsNorm {
  const half *x, *gains;
  const float* gain_scale;
  half* y;
  int rows, inputs;
  float epsilon;
};

extern "C" __global__ void rms_norm(const RmsNorm p) {
  const int row = blockIdx.x * warp_count() + warp_index(), start = row * p.inputs;
  if (row >= p.rows) return;
  float squares = 0;
#pragma unroll 4
  for (int at = lane_index() * 8; at < p.inputs; at += 32 * 8) {
    const half8 values = load8(p.x + start + at);
#pragma unroll
    for (const half2 pair : values.pairs) {
      const float2 x = to_floats(pair);
      squares += x.x * x.x + x.y * x.y;
    }
  }
  const float factor = *p.gain_scale * rsqrtf(sum_across<32>(squares) / p.inputs + p.epsilon);
#pragma unroll 4
  for (int at = lane_index() * 8; at < p.inputs; at += 32 * 8) {
    half8 values = load8(p.x + start + at);
    const half8 gains = load8(p.gains + at);
#pragma unroll
    for (int j = 0; j < 4; j++) {
      const float2 x = to_floats(values.pairs[j]), gain = to_floats(gains.pairs[j]);
      values.pairs[j] = to_half2(x.x * factor * gain.x, x.y * factor * gain.y);
    }
    store8(p.y + start + at, values);
  }
}
