// What `channel_sums.cu` and `conv_input.cu` share. Together they compute, for each signal,
//
//   y = | zeros                                 |   `padding` rows
//       | activation(norm(x) * gain + shift)    |   the signal's own `length` rows
//       | zeros                                 |   in place of its filler, and after that
//
// where the norm is over time, and everything but the zeros is optional. y may have more channels
// than x, which are zeros too.
//
// A block takes 64 channels of a run of rows. Its thread t has eight of them, from 8 * (t % 8) on,
// in every 32nd row from t / 8 on.
#pragma once
#include "ptx.cuh"

// `conv_input.rs` fills this in.
struct ConvInput {
  const half* x;             // [signals, rows, channels]
  const int* lengths;        // [signals], or null if there is no filler
  const half *gain, *shift;  // [signals, channels], or null
  const float* alpha;        // [channels] for a snake, or null for a leaky ReLU
  // [signals, parts, width]: each part's sums of d and of d^2, where d is x less its first row.
  // Sums of x itself would cancel if its mean were far from zero.
  float2* sums;
  half* y;  // [signals, padded_rows, width]
  int rows, channels, padded_rows, width, padding, parts;
  float slope, epsilon;
};

constexpr int THREADS = 256, BLOCK_CHANNELS = 64, ROWS_AT_ONCE = 32;
constexpr int MOST_PARTS = 32, LEAST_PART = 256;

INLINE int signal_index() { return blockIdx.z; }
INLINE int thread_channel() { return blockIdx.y * BLOCK_CHANNELS + threadIdx.x % 8 * 8; }

// The rows in each of the parts that so many are cut into. A signal's sums are cut by its own length,
// so they round the same way in any batch.
INLINE int part_rows(int rows) { return max(LEAST_PART, (rows + MOST_PARTS - 1) / MOST_PARTS); }

INLINE const half* row_of(const ConvInput& p, int row) {
  return p.x + (signal_index() * p.rows + row) * p.channels;
}

INLINE float2* sums_of(const ConvInput& p, int part) {
  return p.sums + (signal_index() * p.parts + part) * p.width;
}

// The thread's channels of a row, with zeros past the last.
INLINE void load_channels(const ConvInput& p, int row, float (&to)[8]) {
  const half* from = row_of(p, row) + thread_channel();
  const int count = p.channels - thread_channel();
  if (p.channels % 8 == 0) {
    const half8 values = count > 0 ? load8(from) : half8{};
#pragma unroll
    for (int j = 0; j < 4; j++) {
      const float2 pair = to_floats(values.pairs[j]);
      to[2 * j] = pair.x;
      to[2 * j + 1] = pair.y;
    }
  } else {
#pragma unroll
    for (int i = 0; i < 8; i++) to[i] = i < count ? to_float(from[i]) : 0.0f;
  }
}
