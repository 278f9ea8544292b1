// y = x * sigmoid(x), for a Conformer's feed-forward layers, whose matmuls are cuBLAS's.
//
// Grid: enough blocks to give each thread RUNS runs of eight values.
#include "activations.cuh"

// `silu.rs` fills this in. `runs` counts the runs of eight values in x.
struct Silu {
  const half* x;
  half* y;
  int runs;
};

constexpr int RUNS = 4;

extern "C" __global__ void silu(const Silu p) {
  const auto run = [&](int i) { return int((blockIdx.x * RUNS + i) * blockDim.x + threadIdx.x); };
  half8 values[RUNS];
#pragma unroll
  for (int i = 0; i < RUNS; i++) values[i] = load8(p.x + 8 * min(run(i), p.runs - 1));
#pragma unroll
  for (int i = 0; i < RUNS; i++) {
#pragma unroll
    for (half2& pair : values[i].pairs) {
      const float2 x = to_floats(pair);
      pair = to_half2(x.x * sigmoid(x.x), x.y * sigmoid(x.y));
    }
    if (run(i) < p.runs) store8(p.y + 8 * run(i), values[i]);
  }
}
