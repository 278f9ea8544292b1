// The sm_75 instructions that the kernels use. NVRTC comes without CUDA's headers, so fp16 values
// are plain bits: a `half` is one value, a `half2` two with the first in its low bits, and a
// `half8` eight, which is the widest load.
#pragma once

using half = unsigned short;
using half2 = unsigned;

struct alignas(16) half8 {
  half2 pairs[4];
};

constexpr unsigned ALL_LANES = 0xffffffff;
#define MINUS_INFINITY __int_as_float(0xff800000)
#define INLINE __device__ __forceinline__

// The tensor cores see a warp as eight quads of four lanes.
INLINE int warp_index() { return threadIdx.x / 32; }
INLINE int warp_count() { return blockDim.x / 32; }
INLINE int lane_index() { return threadIdx.x % 32; }
INLINE int quad_index() { return threadIdx.x % 32 / 4; }
INLINE int lane_in_quad() { return threadIdx.x % 4; }

// C[16, 8] += A[16, 8] * B[8, 8], with fp16 factors and fp32 sums. Lane t of quad q holds:
//
//   a_top     A[q,     2t : 2t + 2]        c[0], c[1]   C[q,     2t : 2t + 2]
//   a_bottom  A[q + 8, 2t : 2t + 2]        c[2], c[3]   C[q + 8, 2t : 2t + 2]
//   b         B[2t : 2t + 2, q]
//
// The order of a sum's terms is free as long as A and B agree on it. So where a lane loads eight
// neighbouring values of a row, they serve as its pairs in four such steps.
INLINE void mma(float (&c)[4], half2 a_top, half2 a_bottom, half2 b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
      "{%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a_top), "r"(a_bottom), "r"(b));
}

// Reads four 8 x 8 matrices from shared memory. Lane 8m + r gives the address of row r of matrix m.
// Lane t of quad q gets [q, 2t : 2t + 2] of each, or [2t : 2t + 2, q] if TRANSPOSED.
template <bool TRANSPOSED>
INLINE half8 load_matrices(const half* row) {
  const unsigned address = __cvta_generic_to_shared(row);
  half8 m;
  if constexpr (TRANSPOSED) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m.pairs[0]), "=r"(m.pairs[1]), "=r"(m.pairs[2]), "=r"(m.pairs[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m.pairs[0]), "=r"(m.pairs[1]), "=r"(m.pairs[2]), "=r"(m.pairs[3])
                 : "r"(address)
                 : "memory");
  }
  return m;
}

INLINE float to_float(half value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value));
  return wide;
}

INLINE float2 to_floats(half2 pair) {
  float2 wide;
  asm("{.reg .b16 x, y; mov.b32 {x, y}, %2; cvt.f32.f16 %0, x; cvt.f32.f16 %1, y;}"
      : "=f"(wide.x), "=f"(wide.y)
      : "r"(pair));
  return wide;
}

INLINE half to_half(float value) {
  half narrow;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(value));
  return narrow;
}

INLINE half2 to_half2(float first, float second) {
  half2 pair;
  asm("{.reg .b16 x, y; cvt.rn.f16.f32 x, %1; cvt.rn.f16.f32 y, %2; mov.b32 %0, {x, y};}"
      : "=r"(pair)
      : "f"(first), "f"(second));
  return pair;
}

INLINE half2 add(half2 a, half2 b) {
  asm("add.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

INLINE half2 subtract(half2 a, half2 b) {
  asm("sub.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

INLINE half2 multiply(half2 a, half2 b) {
  asm("mul.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

// The first values of two pairs as one pair, and likewise the second values.
INLINE half2 firsts(half2 a, half2 b) { return __byte_perm(a, b, 0x5410); }
INLINE half2 seconds(half2 a, half2 b) { return __byte_perm(a, b, 0x7632); }

// (bits & mask) | set, as one instruction.
INLINE unsigned mask_and_set(unsigned bits, unsigned mask, unsigned set) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(mask), "r"(set));
  return bits;
}

INLINE float power_of_two(float exponent) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
  return exponent;
}

// Unlike a division, it spends no instructions on values too small for fp16 to hold.
INLINE float reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

INLINE half8 load8(const half* values) {
  const uint4 bits = *reinterpret_cast<const uint4*>(values);
  return {{bits.x, bits.y, bits.z, bits.w}};
}

INLINE void store8(half* to, half8 values) {
  const half2* pairs = values.pairs;
  *reinterpret_cast<uint4*>(to) = {pairs[0], pairs[1], pairs[2], pairs[3]};
}

template <int COUNT>
struct alignas(4 * COUNT) Array {
  unsigned values[COUNT];
};

// One, two or four words in one load.
template <int COUNT>
INLINE Array<COUNT> load_array(const unsigned* from) {
  return *reinterpret_cast<const Array<COUNT>*>(from);
}

// One, two or four bytes in one load.
template <int COUNT>
INLINE unsigned load_bytes(const unsigned char* from) {
  if constexpr (COUNT == 4) return *reinterpret_cast<const unsigned*>(from);
  return COUNT == 2 ? *reinterpret_cast<const unsigned short*>(from) : *from;
}

// READ_ONCE keeps out of the L1 cache, where the bytes would just push others out. The compiler may
// move such a load past a barrier, but not one that is IN_ORDER.
enum Access { READ_ONCE, IN_ORDER };

// Two or four words of memory that no kernel writes.
template <int WORDS, Access ACCESS>
INLINE void load_words(unsigned* to, const unsigned* from) {
#define LOAD(policy)                                                  \
  if constexpr (WORDS == 4) {                                         \
    asm volatile("ld.global" policy ".v4.u32 {%0,%1,%2,%3}, [%4];"    \
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) \
                 : "l"(from));                                        \
  } else {                                                            \
    asm volatile("ld.global" policy ".v2.u32 {%0,%1}, [%2];"          \
                 : "=r"(to[0]), "=r"(to[1])                           \
                 : "l"(from));                                        \
  }
  if constexpr (ACCESS == READ_ONCE) {
    LOAD(".nc.L1::no_allocate")
  } else {
    LOAD("")
  }
#undef LOAD
}

INLINE void prefetch_to_l2(const void* at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); }

// The rows that one of several signals has before its filler. With no `lengths` it has no filler.
INLINE int own_length(const int* lengths, int signal, int rows) {
  return lengths ? min(max(lengths[signal], 0), rows) : rows;
}

// The shared memory whose size the launch gives.
extern __shared__ float2 launch_shared[];

// Over each run of LANES lanes: 4 for a quad, 32 for the warp.
template <int LANES>
INLINE float sum_across(float value) {
  for (int apart = 1; apart < LANES; apart *= 2) value += __shfl_xor_sync(ALL_LANES, value, apart);
  return value;
}

INLINE float quad_max(float value) {
  value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, 1));
  return fmaxf(value, __shfl_xor_sync(ALL_LANES, value, 2));
}
