// What `decode_attention.cu` and `append.cu` share: a position's queries, keys and values on their
// way into attention and the KV cache.
//
//   joined  [batch, length, heads + 2 * kv_heads, size]   queries, then keys, then values
//   keys    [batch, kv_heads, capacity, size]             the cache, and likewise values
//   out     [batch, length, heads, size]
#pragma once
#include "ptx.cuh"

// `cached_attention.rs` fills this in.
struct CachedAttention {
  const half* joined;
  half *keys, *values, *out;
  // [batch]: where each row's last new position goes. If null, it is `last` for all rows.
  const int* last_positions;
  const half *query_gains, *key_gains;  // [size], for an RMS norm of each head, or null
  const half *cos, *sin;                // [positions, size / 2], or null
  int last, length, heads, kv_heads, size, capacity;
  // Rotary pairs are (2i, 2i + 1) rather than (i, i + size / 2).
  int adjacent;
  // The new position that `decode_attention` takes, counted from the first.
  int index;
  float epsilon;
};

// Where a row's new position `index` goes. Whatever the input, that lies inside the cache.
INLINE int position_of(const CachedAttention& p, int row, int index) {
  const int last = p.last_positions ? p.last_positions[row] : p.last;
  return max(min(last, p.capacity - 1), p.length - 1) - (p.length - 1) + index;
}

INLINE size_t cache_offset(const CachedAttention& p, int row, int kv_head) {
  return size_t(row * p.kv_heads + kv_head) * p.capacity * p.size;
}

// A warp takes one head of `joined`, of any of the three kinds. It norms and rotates a query or a
// key, in fp32. A query goes to `query`, and a key or a value to the cache.
INLINE void prepare_head(const CachedAttention& p, int row, int index, int head, half* query) {
  const int position = position_of(p, row, index), pairs = p.size / 2;
  const bool is_query = head < p.heads, is_value = head >= p.heads + p.kv_heads;
  const half* from =
      p.joined + (size_t(row * p.length + index) * (p.heads + 2 * p.kv_heads) + head) * p.size;
  const half* gains = is_value ? nullptr : is_query ? p.query_gains : p.key_gains;
  const int kv_head = head - p.heads - (is_value ? p.kv_heads : 0);
  half* to =
      is_query ? query
               : (is_value ? p.values : p.keys) + cache_offset(p, row, kv_head) + position * p.size;

  // A head has at most 64 pairs, so two for each lane.
  float2 x[2] = {}, gain[2] = {{1, 1}, {1, 1}}, turn[2] = {{1, 0}, {1, 0}};
  const int stride = p.adjacent ? 2 : 1, partner = p.adjacent ? 1 : pairs;
  float squares = 0;
#pragma unroll
  for (int i = 0; i < 2; i++) {
    const int pair = 32 * i + lane_index(), at = pair * stride;
    if (pair >= pairs) continue;
    x[i] = {to_float(from[at]), to_float(from[at + partner])};
    if (gains) gain[i] = {to_float(gains[at]), to_float(gains[at + partner])};
    if (p.cos && !is_value) {
      turn[i] = {to_float(p.cos[position * pairs + pair]),
                 to_float(p.sin[position * pairs + pair])};
    }
    squares += x[i].x * x[i].x + x[i].y * x[i].y;
  }
  const float factor = gains ? rsqrtf(sum_across<32>(squares) / p.size + p.epsilon) : 1.0f;
#pragma unroll
  for (int i = 0; i < 2; i++) {
    const int pair = 32 * i + lane_index(), at = pair * stride;
    if (pair >= pairs) continue;
    const float first = x[i].x * factor * gain[i].x, second = x[i].y * factor * gain[i].y;
    to[at] = to_half(first * turn[i].x - second * turn[i].y);
    to[at + partner] = to_half(second * turn[i].x + first * turn[i].y);
  }
}
