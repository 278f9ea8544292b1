// Attention of up to eight queries that share their keys and values, by one block. The queries are
// the heads of a group in `decode_attention.cu`, and positions in `cross_attention.cu`.
//
// Keys and values are `[positions, size]`. Each is read once, straight into the operands of `mma`,
// and the warps take turns along the positions. For eight positions:
//
//   scores[query, position] = Q * K^T    K is the B operand: quad q reads position q
//   mixed^T[value, query]   = V^T * P^T  V is the A operand: lane t of each quad reads positions
//                                        2t and 2t + 1, and quad q their values 8q..8q + 7
//
// The scores come out of the first in the lanes where the second wants its weights P. Each warp
// keeps a running softmax in fp32, and the block joins those at the end.
//
// WIDTH is the head size rounded up to 64 or 128; the values past `size` are taken as zeros.
#pragma once
#include "ptx.cuh"

constexpr int QUERIES = 8, MAX_WARPS = 8;
// Runs of eight positions that a warp loads at once.
constexpr int RUNS = 256 / WIDTH;

struct Head {
  const half* keys;
  const half* values;
  int positions, size;
};

// `queries` is in shared memory, with zeros in all that is unused. Row r of `out` starts at
// `out[r * out_stride]`. `weights` is null, or gets the softmax as `[count, positions]`.
INLINE void attend(const half (&queries)[QUERIES][WIDTH], int count, const Head& head, half* out,
                   int out_stride, half* weights) {
  const int quad = quad_index(), lane = lane_in_quad(), last = head.positions - 1;
  const float scale = rsqrtf(head.size);
  const auto load = [&](const half* rows, int position, int value) {
    return value < head.size ? load8(rows + min(position, last) * head.size + value) : half8{};
  };

  // This quad's query has `peak` and `total`; `mixed` is for queries 2 * lane and 2 * lane + 1.
  float peak = MINUS_INFINITY, total = 0, mixed[WIDTH / 64][4][4] = {};
  for (int first = warp_index() * 8 * RUNS; first <= last; first += warp_count() * 8 * RUNS) {
    half8 keys[RUNS][WIDTH / 32], values[RUNS][WIDTH / 64][2];
#pragma unroll
    for (int run = 0; run < RUNS; run++) {
#pragma unroll
      for (int i = 0; i < WIDTH / 32; i++) {
        keys[run][i] = load(head.keys, first + 8 * run + quad, 32 * i + 8 * lane);
        values[run][i / 2][i % 2] =
            load(head.values, first + 8 * run + 2 * lane + i % 2, i / 2 * 64 + 8 * quad);
      }
    }

    float scores[RUNS][4] = {}, new_peak = peak;
#pragma unroll
    for (int i = 0; i < WIDTH / 32; i++) {
      const half8 query = load8(&queries[quad][32 * i + 8 * lane]);
#pragma unroll
      for (int j = 0; j < 4; j++) {
#pragma unroll
        for (int run = 0; run < RUNS; run++)
          mma(scores[run], query.pairs[j], 0, keys[run][i].pairs[j]);
      }
    }
#pragma unroll
    for (int i = 0; i < 2 * RUNS; i++) {
      const int position = first + i / 2 * 8 + 2 * lane + i % 2;
      float& score = scores[i / 2][i % 2];
      score = position <= last ? score * scale : MINUS_INFINITY;
      new_peak = fmaxf(new_peak, score);
      if (weights && quad < count && position <= last) {
        weights[quad * head.positions + position] = to_half(score);
      }
    }

    new_peak = quad_max(new_peak);
    const float decay = __expf(peak - new_peak);
    const float decays[2] = {__shfl_sync(ALL_LANES, decay, 8 * lane),
                             __shfl_sync(ALL_LANES, decay, 8 * lane + 4)};
    peak = new_peak;
    total *= decay;
#pragma unroll
    for (int i = 0; i < WIDTH / 4; i++) mixed[i / 16][i / 4 % 4][i % 4] *= decays[i % 2];
#pragma unroll
    for (int run = 0; run < RUNS; run++) {
      const float2 shares = {__expf(scores[run][0] - peak), __expf(scores[run][1] - peak)};
      total += shares.x + shares.y;
#pragma unroll
      for (int i = 0; i < WIDTH / 16; i++) {
        const half2 even = values[run][i / 4][0].pairs[i % 4],
                    odd = values[run][i / 4][1].pairs[i % 4];
        mma(mixed[i / 4][i % 4], firsts(even, odd), seconds(even, odd),
            to_half2(shares.x, shares.y));
      }
    }
  }

  // [warp][query][pair of values], padded to spread the banks. The launch gives its size.
  const auto warp_mixed = [&](int warp, int query) {
    return launch_shared + (warp * count + query) * (WIDTH / 2 + 1);
  };
  __shared__ float warp_peaks[MAX_WARPS][QUERIES], warp_totals[MAX_WARPS][QUERIES];
  total = sum_across<4>(total);
  if (lane == 0) {
    warp_peaks[warp_index()][quad] = peak;
    warp_totals[warp_index()][quad] = total;
  }
#pragma unroll
  for (int i = 0; i < WIDTH / 8; i++) {
    const float (&sums)[4] = mixed[i / 8][i / 2 % 4];
    if (2 * lane + i % 2 >= count) continue;
    warp_mixed(warp_index(), 2 * lane + i % 2)[i / 8 * 32 + 4 * quad + i / 2 % 4] = {
        sums[i % 2], sums[i % 2 + 2]};
  }
  __syncthreads();

  // The block's peak and total for a query.
  const auto join = [&](int query) {
    peak = MINUS_INFINITY, total = 0;
    for (int warp = 0; warp < warp_count(); warp++) peak = fmaxf(peak, warp_peaks[warp][query]);
    for (int warp = 0; warp < warp_count(); warp++) {
      total += warp_totals[warp][query] * __expf(warp_peaks[warp][query] - peak);
    }
  };
  for (int item = threadIdx.x; item < count * WIDTH / 2; item += blockDim.x) {
    const int query = item / (WIDTH / 2), pair = item % (WIDTH / 2);
    if (2 * pair >= head.size) continue;
    join(query);
    float2 sum = {};
    for (int warp = 0; warp < warp_count(); warp++) {
      const float share = __expf(warp_peaks[warp][query] - peak);
      sum.x += share * warp_mixed(warp, query)[pair].x;
      sum.y += share * warp_mixed(warp, query)[pair].y;
    }
    reinterpret_cast<half2*>(out + query * out_stride)[pair] =
        to_half2(sum.x / total, sum.y / total);
  }
  for (int query = 0; weights && query < count; query++) {
    join(query);
    half* row = weights + query * head.positions;
    for (int position = threadIdx.x; position <= last; position += blockDim.x) {
      row[position] = to_half(__expf(to_float(row[position]) - peak) / total);
    }
  }
}
