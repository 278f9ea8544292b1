// A decoder's attention to an encoder's frames.
//
//   queries, out   [batch, length, heads, size]
//   keys, values   [batch, heads, frames, size]
//   weights        [batch, heads, length, frames]   the softmax, from which word times are made
//
// Grid: (heads, batch, blocks of eight positions). Block: up to MAX_WARPS warps.
#include "attend.cuh"

// `cross_attention.rs` fills this in.
struct CrossAttention {
  const half *queries, *keys, *values;
  half *out, *weights;  // `weights` may be null.
  int length, heads, frames, size;
};

extern "C" __global__ void __launch_bounds__(32 * MAX_WARPS, 2)
    cross_attention(const CrossAttention p) {
  __shared__ alignas(16) half queries[QUERIES][WIDTH];
  const int first = blockIdx.z * QUERIES, count = min(QUERIES, p.length - first);
  const int width = p.heads * p.size;
  const size_t start = size_t(blockIdx.y * p.length + first) * width + blockIdx.x * p.size;
  for (int at = threadIdx.x; at < QUERIES * WIDTH; at += blockDim.x) {
    const int query = at / WIDTH, value = at % WIDTH;
    const bool is_used = query < count && value < p.size;
    queries[query][value] = is_used ? p.queries[start + query * width + value] : 0;
  }
  __syncthreads();

  const size_t index = blockIdx.y * p.heads + blockIdx.x, frames = index * p.frames * p.size;
  half* weights = p.weights ? p.weights + (index * p.length + first) * p.frames : nullptr;
  attend(queries, count, {p.keys + frames, p.values + frames, p.frames, p.size}, p.out + start,
         width, weights);
}
