// The recurrence of a bidirectional LSTM. A matmul has already made what the inputs and the biases
// add to the gates.
//
// A block takes one direction of up to eight signals, which are the columns of each `mma`, so eight
// cost what one does. It reads the direction's weights from the L2 cache for each position. They
// have the layout of `matmul.cuh`, and a warp takes one panel, whose tiles are the gates of 16 units:
//
//            tile 0   tile 1   tile 2   tile 3
//   warp 0 | input  | output | forget | cell   |   of units 0..15
//   warp 1 | input  | output | forget | cell   |   of units 16..31
//
// So a lane has every gate of two units for two signals, and keeps their cells in fp32.
//
// Grid: (groups of eight signals, 2 directions). Block: a warp for each 16 units.
#include "matmul.cuh"

// `lstm.rs` fills this in.
struct Lstm {
  const half* gates;      // [signals, rows, direction, 4 * units], in the order of the weights' rows
  const unsigned* codes;  // A matrix [direction * 4 * units, units]
  const int* lengths;     // [signals], or null if there is no filler
  half* y;                // [signals, rows, direction, units]; its filler is not written
  int signals, rows, units;
};

constexpr int MOST_UNITS = 256, GATES = 4;

INLINE float tanh_of(float x) { return 2.0f * sigmoid(2.0f * x) - 1.0f; }

extern "C" __global__ void __launch_bounds__(2 * MOST_UNITS, 1) lstm(const Lstm p) {
  // [signal][unit], padded so that two rows lie in different banks. One is written while the other
  // is read.
  __shared__ alignas(16) half states[2][8][MOST_UNITS + STEP];
  const int direction = blockIdx.y, unit = 16 * warp_index() + 2 * quad_index();
  const int first_signal = 8 * blockIdx.x + 2 * lane_in_quad();

  int lengths[2];
#pragma unroll
  for (int s = 0; s < 2; s++) {
    const int signal = first_signal + s;
    lengths[s] = signal < p.signals ? own_length(p.lengths, signal, p.rows) : 0;
    *reinterpret_cast<half2*>(&states[0][signal % 8][unit]) = 0;
  }
  const int longest = quad_max(max(lengths[0], lengths[1]));

  MatMul matrix = {};
  matrix.codes = p.codes;
  matrix.inputs = p.units;
  Tiles<GATES> tiles;
  tiles.open(matrix, GATES * (direction * warp_count() + warp_index()));

  // [signal][unit]
  float cells[2][2] = {};
  for (int at = 0; at < longest; at++) {
    const auto place = [&](int s) {
      return ((first_signal + s) * p.rows + (direction ? lengths[s] - 1 - at : at)) * 2 + direction;
    };
    half2 given[2][GATES];
#pragma unroll
    for (int i = 0; i < 2 * GATES; i++) {
      const int s = i / GATES, output = 16 * (GATES * warp_index() + i % GATES) + 2 * quad_index();
      const half* pair = p.gates + place(s) * GATES * p.units + output;
      given[s][i % GATES] = at < lengths[s] ? *reinterpret_cast<const half2*>(pair) : 0;
    }

    __syncthreads();
    float sums[GATES][4] = {};
#pragma unroll 1
    for (int step = 0; step < p.units / STEP; step++) {
      Weights weights[GATES][1];
      tiles.load<READ_ONCE>(step, weights);
      const half8 state = load8(&states[at % 2][quad_index()][step * STEP + 8 * lane_in_quad()]);
#pragma unroll
      for (int i = 0; i < 4 * GATES; i++) {
        half2 top, bottom;
        weights[i % GATES][0].scaled(i / GATES, top, bottom);
        mma(sums[i % GATES], top, bottom, state.pairs[i / GATES]);
      }
    }

#pragma unroll
    for (int s = 0; s < 2; s++) {
      float outputs[2];
#pragma unroll
      for (int u = 0; u < 2; u++) {
        const auto gate = [&](int g) { return sums[g][2 * u + s] + to_float(given[s][g] >> 16 * u); };
        cells[s][u] = sigmoid(gate(2)) * cells[s][u] + sigmoid(gate(0)) * tanh_of(gate(3));
        outputs[u] = sigmoid(gate(1)) * tanh_of(cells[s][u]);
      }
      const half2 pair = to_half2(outputs[0], outputs[1]);
      *reinterpret_cast<half2*>(&states[(at + 1) % 2][(first_signal + s) % 8][unit]) = pair;
      if (at < lengths[s]) *reinterpret_cast<half2*>(p.y + place(s) * p.units + unit) = pair;
    }
  }
}
