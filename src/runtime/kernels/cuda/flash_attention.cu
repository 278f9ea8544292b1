// Attention for many queries, of a prompt or an encoder, with a running softmax in fp32 so that no
// score is stored (https://arxiv.org/abs/2307.08691).
//
// A block takes one head, and each of its four warps QUERY_TILES x 16 queries, which stay in
// registers. KEYS keys and values at a time pass through shared memory:
//
//                   keys 0..KEYS-1   the next KEYS, waiting in registers
//   warp 0's queries  [ scores ]  ->  [ scores ]  -> ...
//   warp 1's queries  [ scores ]  ->  [ scores ]  -> ...
//
// Scores leave the first `mma` in the lanes where the second wants them as its A operand.
// WIDTH is the head size rounded up to 64 or 128; the values past `size` are taken as zeros.
// With RELATIVE, each score has a term for the distance from its query to its key, and one for its key.
//
// Grid: (blocks of queries, heads, batch). Block: 128 threads.
#include "ptx.cuh"

// `attention.rs` fills this in. Strides count values.
struct FlashAttention {
  const half* queries;  // [batch, length, query_stride], with the heads side by side
  const half *keys, *values;
  half* out;  // [batch, length, heads, size]; it may be `queries` itself
  // [heads, size], or null. A bias of the keys would add the same to all of a query's scores.
  const half *query_bias, *value_bias;
  // Under RELATIVE, [batch, heads, length, 2 * length] for distances from length - 1 down, and
  // [batch, length]. Both are added to the scaled scores.
  const half *by_distance, *by_key;
  // [batch]: under `causal`, the position of each row's last query. If null, it is `last`.
  const int* last_positions;
  // [batch], or null: without `causal`, the positions that each row has before its filler.
  const int* lengths;
  int last, causal;
  int length, heads, group, size, query_stride;
  // Under `causal`, how many keys the cache can hold.
  int positions;
  int kv_row_stride, kv_head_stride, kv_position_stride;
};

constexpr int KEYS = 32, QUERY_TILES = WIDTH == 64 ? 2 : 1;
constexpr int THREADS = 128, BLOCK_QUERIES = 4 * 16 * QUERY_TILES;
// Each thread brings this many runs of eight values, of the keys and of the values.
constexpr int RUNS = KEYS * WIDTH / 8 / THREADS;
constexpr float LOG2_E = 1.44269504f;
// A term may reach 2^HEADROOM, far inside fp16.
constexpr float HEADROOM = 8;

INLINE half2 load2(const half* values) { return *reinterpret_cast<const half2*>(values); }

extern "C" __global__ void __launch_bounds__(THREADS, 2) flash_attention(const FlashAttention p) {
  // Padded, so that the eight rows of a matrix lie in different banks.
  __shared__ alignas(16) half keys[KEYS][WIDTH + 8], values[KEYS][WIDTH + 8];

  const int head = blockIdx.y, row = blockIdx.z, column = 2 * lane_in_quad();
  const int block_query = blockIdx.x * BLOCK_QUERIES;
  const int warp_query = block_query + warp_index() * 16 * QUERY_TILES;
  // The lane's queries are numbered 2 * tile + (0 for the top row, 1 for the bottom).
  const auto query_of = [&](int i) { return warp_query + 8 * i + quad_index(); };
  // Query i sees the keys before `seen_by(i)`.
  const int last = p.last_positions ? p.last_positions[row] : p.last;
  const int past = max(min(last + 1, p.positions) - p.length, 0);
  const int length = own_length(p.lengths, row, p.length);
  const auto seen_by = [&](int query) { return p.causal ? past + min(query + 1, length) : length; };
  const int end = seen_by(block_query + BLOCK_QUERIES - 1);

  half8 next_keys[RUNS], next_values[RUNS];
  const size_t start = size_t(row) * p.kv_row_stride + head / p.group * p.kv_head_stride;
  const auto load = [&](int first) {
#pragma unroll
    for (int i = 0; i < RUNS; i++) {
      const int at = (i * THREADS + threadIdx.x) * 8, key = first + at / WIDTH, value = at % WIDTH;
      const size_t offset = start + key * p.kv_position_stride + value;
      const bool is_used = key < end && value < p.size;
      next_keys[i] = is_used ? load8(p.keys + offset) : half8{};
      next_values[i] = is_used ? load8(p.values + offset) : half8{};
    }
  };
  load(0);

  half2 queries[2 * QUERY_TILES][WIDTH / 8] = {};
#pragma unroll
  for (int i = 0; i < 2 * QUERY_TILES; i++) {
    const half* query = p.queries + size_t(row * p.length + query_of(i)) * p.query_stride;
#pragma unroll
    for (int j = 0; j < WIDTH / 8; j++) {
      const int at = head * p.size + 8 * j + column;
      if (query_of(i) >= length || 8 * j >= p.size) continue;
      queries[i][j] = add(load2(query + at), p.query_bias ? load2(p.query_bias + at) : 0);
    }
  }

  const float scale = rsqrtf(p.size) * LOG2_E;
  float mixed[QUERY_TILES][WIDTH / 8][4] = {}, totals[2 * QUERY_TILES] = {}, bases[2 * QUERY_TILES];
#pragma unroll
  for (float& base : bases) base = MINUS_INFINITY;

  for (int first = 0; first < end; first += KEYS) {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < RUNS; i++) {
      const int at = (i * THREADS + threadIdx.x) * 8;
      store8(&keys[at / WIDTH][at % WIDTH], next_keys[i]);
      store8(&values[at / WIDTH][at % WIDTH], next_values[i]);
    }
    __syncthreads();
    load(first + KEYS);

    const int matrix_row = lane_index() % 8, matrix_column = lane_index() / 8 * 8;
    float scores[QUERY_TILES][KEYS / 8][4] = {};
#pragma unroll
    for (int j = 0; j < WIDTH / 8; j += 4) {
#pragma unroll
      for (int k = 0; k < KEYS / 8; k++) {
        const half8 b = load_matrices<false>(&keys[8 * k + matrix_row][8 * j + matrix_column]);
#pragma unroll
        for (int m = 0; m < 4; m++) {
#pragma unroll
          for (int t = 0; t < QUERY_TILES; t++) {
            mma(scores[t][k], queries[2 * t][j + m], queries[2 * t + 1][j + m], b.pairs[m]);
          }
        }
      }
    }

    if constexpr (RELATIVE) {
      const float unscale = LOG2_E / scale;
#pragma unroll
      for (int i = 0; i < 2 * QUERY_TILES; i++) {
        // Queries and keys past the last read its terms, and their scores are never used.
        const int query = min(query_of(i), p.length - 1);
        const int terms_row = (row * p.heads + head) * p.length + query;
        const half* terms = p.by_distance + terms_row * 2 * p.length + p.length - 1 - query;
#pragma unroll
        for (int k = 0; k < KEYS / 4; k++) {
          const int key = min(first + column + k / 2 * 8 + k % 2, p.length - 1);
          const float term = to_float(terms[key]) + to_float(p.by_key[row * p.length + key]);
          scores[i / 2][k / 2][i % 2 * 2 + k % 2] += term * unscale;
        }
      }
    }

    // Only the last keys of a warp need a mask.
    if (first + KEYS > seen_by(warp_query)) {
#pragma unroll
      for (int i = 0; i < 2 * QUERY_TILES; i++) {
        const int seen = seen_by(query_of(i)) - first - column;
#pragma unroll
        for (int k = 0; k < KEYS / 4; k++) {
          if (k / 2 * 8 + k % 2 >= seen) scores[i / 2][k / 2][i % 2 * 2 + k % 2] = MINUS_INFINITY;
        }
      }
    }

    // A softmax may be taken from any base that keeps its terms in range. So the bases, which the
    // sums so far must follow, are raised only when a score passes one by far.
    float highest[2 * QUERY_TILES];
    bool is_far_above = false;
#pragma unroll
    for (int i = 0; i < 2 * QUERY_TILES; i++) {
      highest[i] = MINUS_INFINITY;
#pragma unroll
      for (int k = 0; k < KEYS / 4; k++)
        highest[i] = fmaxf(highest[i], scores[i / 2][k / 2][i % 2 * 2 + k % 2]);
      is_far_above |= highest[i] * scale > bases[i] + HEADROOM;
    }
    if (__any_sync(ALL_LANES, is_far_above)) {
#pragma unroll
      for (int i = 0; i < 2 * QUERY_TILES; i++) {
        const float base = fmaxf(bases[i], quad_max(highest[i]) * scale);
        const float decay = power_of_two(bases[i] - base);
        bases[i] = base;
        totals[i] *= decay;
#pragma unroll
        for (int j = 0; j < WIDTH / 4; j++) mixed[i / 2][j / 2][i % 2 * 2 + j % 2] *= decay;
      }
    }

    half2 shares[2 * QUERY_TILES][KEYS / 8];
#pragma unroll
    for (int i = 0; i < 2 * QUERY_TILES; i++) {
#pragma unroll
      for (int k = 0; k < KEYS / 8; k++) {
        const float* two = &scores[i / 2][k][i % 2 * 2];
        const float2 pair = {power_of_two(two[0] * scale - bases[i]),
                             power_of_two(two[1] * scale - bases[i])};
        totals[i] += pair.x + pair.y;
        shares[i][k] = to_half2(pair.x, pair.y);
      }
    }

#pragma unroll
    for (int k = 0; k < KEYS / 8; k++) {
#pragma unroll
      for (int j = 0; j < WIDTH / 8; j += 4) {
        const half8 b = load_matrices<true>(&values[8 * k + matrix_row][8 * j + matrix_column]);
#pragma unroll
        for (int m = 0; m < 4; m++) {
#pragma unroll
          for (int t = 0; t < QUERY_TILES; t++) {
            mma(mixed[t][j + m], shares[2 * t][k], shares[2 * t + 1][k], b.pairs[m]);
          }
        }
      }
    }
  }

#pragma unroll
  for (int i = 0; i < 2 * QUERY_TILES; i++) {
    const float factor = 1.0f / sum_across<4>(totals[i]);
    half* out = p.out + size_t(row * p.length + query_of(i)) * p.heads * p.size;
#pragma unroll
    for (int j = 0; j < WIDTH / 8; j++) {
      const int at = head * p.size + 8 * j + column;
      if (query_of(i) >= length || 8 * j >= p.size) continue;
      // The weights sum to one, so the values' bias can be added to their mean.
      const float2 bias = to_floats(p.value_bias ? load2(p.value_bias + at) : 0);
      const float* sums = &mixed[i / 2][j][i % 2 * 2];
      *reinterpret_cast<half2*>(out + at) =
          to_half2(sums[0] * factor + bias.x, sums[1] * factor + bias.y);
    }
  }
}
