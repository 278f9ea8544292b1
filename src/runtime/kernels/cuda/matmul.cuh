// What `matvec.cu` and `gemm.cu` share. Both compute
//
//   y = activation(rms_norm(x)[rows, inputs] * W[outputs, inputs]^T + bias) + residual
//
// where every part but the matmul is optional, from weights of BITS bits: 16, 8 or 4. The norm is
// fused for up to eight rows. For more, `rms_norm.cu` runs first and `gains` is null.
//
// W is cut into tiles of 16 outputs, and a tile into steps of 32 inputs. A step is the A operand of
// four `mma`, and is stored in the order in which the lanes hold it, so a warp reads it as one run:
//
//                     inputs 0..7   8..15     16..23    24..31
//   outputs  0,  1  |   lane 0   |  lane 1  |  lane 2  |  lane 3  |     Output 2q is the quad's
//   outputs  2,  3  |   lane 4   |  lane 5  |  lane 6  |  lane 7  |     top row of A, and output
//        ...                                                            2q + 1 its bottom row.
//   outputs 14, 15  |   lane 28  |  lane 29 |  lane 30 |  lane 31 |
//
// Four tiles make a panel, whose steps lie in one run of memory. With T0..T7 for a lane's top row
// and B0..B7 for its bottom row, lowest address or bit first:
//
//   fp16 codes  [panel][step][tile][2][lane]  T0 T1 B0 B1 T2 T3 B2 B3, then T4 T5 B4 B5 T6 T7 B6 B7
//   int8 codes  [panel][step][tile][lane]     T0 T1 B0 B1 T2 T3 B2 B3 T4 T5 B4 B5 T6 T7 B6 B7
//   int4 codes  [panel][step][tile][lane]     T0 B0 T2 B2 T1 B1 T3 B3 T4 B4 T6 B6 T5 B5 T7 B7
//   scales      [panel][group][quad][tile]    top, bottom; a group is 4 steps in int8, 1 in int4
//   zeros       [panel][step][quad][tile]     top, bottom; int4 only, as int8's zero point is 128
//
// Outputs are padded to whole panels, and inputs are whole steps. The exporter's `packing.py`
// writes this layout.
#pragma once
#include "activations.cuh"
#include "ptx.cuh"

enum Activation { NONE, GELU, SWIGLU, SNAKE };

// Divides by a multiplication. `matmul.rs` works out the two numbers.
struct Divisor {
  unsigned factor, shift;
};

INLINE unsigned operator/(unsigned count, Divisor by) {
  return __umulhi(2 * count, by.factor) >> by.shift;
}

// `matmul.rs` fills this in.
struct MatMul {
  const half* x;
  const unsigned* codes;
  const half2* scales;
  const unsigned char* zeros;
  const half* bias;  // [outputs]
  // [inputs]: the norm's gains divided by *gain_scale, so that x times a gain can't overflow.
  const half* gains;
  const float* gain_scale;
  const float* alpha;    // [outputs], for SNAKE
  const half* residual;  // [rows, y_stride]; never together with a norm or an activation
  // [signals], or null: the rows of y before each one's filler, which `gemm` may leave unwritten.
  const int* lengths;
  half* y;  // [rows, y_stride]
  int rows, inputs, outputs, y_stride;
  // Row r starts at x[r * x_stride]. In a convolution it is a window over a signal. A dilated
  // one, which only `gemm` takes, skips `gap` values after each `run_steps` steps.
  int x_stride, gap;
  Divisor run_steps;
  // There may be several signals, which give `signal_rows` rows each. Between two of them, x and
  // the residual skip so many values.
  int signal_rows;
  Divisor by_signal_rows;
  int x_between, residual_between;
  Activation activation;
  float epsilon;
};

INLINE unsigned x_start(const MatMul& p, int row) {
  return row * p.x_stride + row / p.by_signal_rows * p.x_between;
}

INLINE const half* residual_row(const MatMul& p, int row) {
  return p.residual + (row * p.y_stride + row / p.by_signal_rows * p.residual_between);
}

constexpr int STEP = 32;
constexpr int GROUP_STEPS = BITS == 8 ? 4 : 1;

// A lane's share of one step.
struct Weights {
  unsigned codes[BITS / 2];
  half2 scales;
  // The byte of the two zero points, in each half.
  unsigned zeros;

  // The codes less their zero point, which fp16 holds exactly, as the A operand of `mma` j.
  // 0x6400 is 1024, whose last bit is worth 1, and 0x5400 is 64, whose fifth bit is.
  INLINE void unscaled(int j, half2& top, half2& bottom) const {
    if constexpr (BITS == 16) {
      top = codes[2 * j];
      bottom = codes[2 * j + 1];
    } else if constexpr (BITS == 8) {
      top = subtract(__byte_perm(codes[j], 0x64646464, 0x4140), 0x64806480);
      bottom = subtract(__byte_perm(codes[j], 0x64646464, 0x4342), 0x64806480);
    } else {
      const unsigned nibbles = codes[j / 2] >> (j % 2 * 8);
      top = subtract(mask_and_set(nibbles, 0x000f000f, 0x64006400),
                     mask_and_set(zeros, 0x000f000f, 0x64006400));
      bottom = subtract(mask_and_set(nibbles, 0x00f000f0, 0x54005400),
                        mask_and_set(zeros, 0x00f000f0, 0x54005400));
    }
  }

  // The weights themselves, rounded to fp16.
  INLINE void scaled(int j, half2& top, half2& bottom) const {
    unscaled(j, top, bottom);
    if constexpr (BITS < 16) {
      top = multiply(top, firsts(scales, scales));
      bottom = multiply(bottom, seconds(scales, scales));
    }
  }
};

// A lane's place in COUNT neighbouring tiles of one panel.
template <int COUNT>
struct Tiles {
  static constexpr int WORDS = BITS / 2, PIECE = WORDS < 4 ? WORDS : 4;
  const unsigned* codes;
  const half2* scales;
  const unsigned char* zeros;

  // `first` is a multiple of COUNT.
  INLINE void open(const MatMul& p, unsigned first) {
    const unsigned panel = first / 4, tile = first % 4, steps = p.inputs / STEP;
    const unsigned groups = (steps + GROUP_STEPS - 1) / GROUP_STEPS;
    codes = p.codes + (size_t(panel * steps * 4 + tile) * 32 * WORDS + lane_index() * PIECE);
    scales = p.scales + (panel * groups * 32 + quad_index() * 4 + tile);
    zeros = p.zeros + (panel * steps * 32 + quad_index() * 4 + tile);
  }

  // Has the L2 cache fetch the codes of two steps. Each half of the warp takes one.
  INLINE void prefetch_two(unsigned step) const {
    const unsigned* first = codes - lane_index() * PIECE + size_t(step) * 4 * 32 * WORDS;
    prefetch_to_l2(first + (lane_index() / 16 * 4 * 32 + lane_index() % 16 * 2 * COUNT) * WORDS);
  }

  // Loads STEPS steps from `step` on, which is a multiple of STEPS.
  template <Access ACCESS, int STEPS>
  INLINE void load(unsigned step, Weights (&to)[COUNT][STEPS]) const {
    const unsigned* from = codes + size_t(step) * 4 * 32 * WORDS;
#pragma unroll
    for (int s = 0; s < STEPS; s++) {
#pragma unroll
      for (int t = 0; t < COUNT; t++) {
#pragma unroll
        for (int word = 0; word < WORDS; word += PIECE) {
          load_words<PIECE, ACCESS>(to[t][s].codes + word,
                                      from + ((s * 4 + t) * WORDS + word) * 32);
        }
      }
      if constexpr (BITS < 16) {
        const auto group =
            load_array<COUNT>(scales + size_t(step / GROUP_STEPS) * 32 + s / GROUP_STEPS * 32);
        const unsigned bytes =
            BITS == 4 ? load_bytes<COUNT>(zeros + size_t(step) * 32 + s * 32) : 0;
#pragma unroll
        for (int t = 0; t < COUNT; t++) {
          to[t][s].scales = group.values[t];
          to[t][s].zeros = __byte_perm(bytes, 0, 0x4040 + 0x0101 * t);
        }
      }
    }
  }
};

// Values `first` and `first + 1` of a row of outputs; zeros where there are none.
INLINE float2 load_two(const MatMul& p, const half* row, int first) {
  return {row && first < p.outputs ? to_float(__ldg(row + first)) : 0.0f,
          row && first + 1 < p.outputs ? to_float(__ldg(row + first + 1)) : 0.0f};
}

INLINE float2 load_alphas(const MatMul& p, int first) {
  if (p.activation != SNAKE) return {};
  return {__ldg(p.alpha + min(first, p.outputs - 1)),
          __ldg(p.alpha + min(first + 1, p.outputs - 1))};
}

// Activates two neighbouring outputs. Under SWIGLU they are a gate and its other factor, and give
// only the first value.
INLINE half2 activate(Activation activation, float2 sums, float2 alphas) {
  if (activation == SWIGLU) return to_half(sums.x * sigmoid(sums.x) * sums.y);
  if (activation == GELU) sums = {gelu(sums.x), gelu(sums.y)};
  if (activation == SNAKE) sums = {snake(sums.x, alphas.x), snake(sums.y, alphas.y)};
  return to_half2(sums.x, sums.y);
}
