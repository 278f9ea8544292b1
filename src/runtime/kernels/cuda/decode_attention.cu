// A decoder step's whole attention: the heads' norms, rotary positions, the write to the KV cache,
// and attention over the positions in use. `cache.cuh` has the layouts.
//
// A block takes one KV head of one row, with all the query heads of its group.
//
// Grid: (kv_heads, batch). Block: up to MAX_WARPS warps.
#include "attend.cuh"
#include "cache.cuh"

extern "C" __global__ void __launch_bounds__(32 * MAX_WARPS, 2)
    decode_attention(const CachedAttention p) {
  __shared__ alignas(16) half queries[QUERIES][WIDTH];
  const int kv_head = blockIdx.x, row = blockIdx.y, group = p.heads / p.kv_heads;
  for (int at = threadIdx.x; at < QUERIES * WIDTH; at += blockDim.x) {
    if (at / WIDTH >= group || at % WIDTH >= p.size) queries[at / WIDTH][at % WIDTH] = 0;
  }
  // The group's queries, then its key, then its value.
  for (int i = warp_index(); i < group + 2; i += warp_count()) {
    const int head = i < group ? kv_head * group + i : p.heads + (i - group) * p.kv_heads + kv_head;
    prepare_head(p, row, p.index, head, queries[min(i, group - 1)]);
  }
  // Only this block reads the key and the value that it has just written.
  __syncthreads();

  const size_t cached = cache_offset(p, row, kv_head);
  const Head head = {p.keys + cached, p.values + cached, position_of(p, row, p.index) + 1, p.size};
  half* out = p.out + (size_t(row * p.length + p.index) * p.heads + kv_head * group) * p.size;
  attend(queries, group, head, out, p.size, nullptr);
}
