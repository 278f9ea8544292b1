// The first half of a prompt's attention: it writes the new keys and values to the KV cache, and
// leaves the normed and rotated queries in `out`, where `flash_attention.cu` replaces them with its
// results. `cache.cuh` has the layouts.
//
// Grid: (length, batch). Block: any number of warps, which take a head each in turn.
#include "cache.cuh"

extern "C" __global__ void append(const CachedAttention p) {
  const int index = blockIdx.x, row = blockIdx.y;
  half* queries = p.out + size_t(row * p.length + index) * p.heads * p.size;
  for (int head = warp_index(); head < p.heads + 2 * p.kv_heads; head += warp_count()) {
    prepare_head(p, row, index, head, queries + head * p.size);
  }
}
