//! AVX-512 with VNNI, where a vector is one register, and AVX2, where it is two.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{Kernel, LANES, Pair, Simd};

/// Defines a type that only detection can make, and its methods, whose bodies use its instructions.
macro_rules! instruction_set {
    (
        $name:ident: $($feature:tt),+;
        type Floats = $floats:ty;
        type Integers = $integers:ty;
        const REGISTERS = $registers:literal;
        $(fn $method:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block)+
    ) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name(());

        impl $name {
            pub fn detect() -> Option<Self> {
                ($(is_x86_feature_detected!($feature))&&+).then_some(Self(()))
            }

            pub fn run(self, kernel: impl Kernel) {
                $(#[target_feature(enable = $feature)])+
                fn enabled(simd: $name, kernel: impl Kernel) {
                    kernel.run(simd);
                }
                // SAFETY: `self` came from `detect`.
                unsafe { enabled(self, kernel) }
            }
        }

        impl Simd for $name {
            type Floats = $floats;
            type Integers = $integers;
            const REGISTERS: usize = $registers;

            $(#[inline(always)]
            #[allow(clippy::missing_transmute_annotations)]
            fn $method(self, $($argument: $type),*) -> $result {
                // SAFETY: `self` came from `detect`. No body reads through a pointer, and those that
                // transmute do so between vectors and arrays of numbers, which take any bits.
                unsafe { $body }
            })+
        }
    };
}

const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;

instruction_set! {
    Avx512: "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni";
    type Floats = __m512;
    type Integers = __m512i;
    const REGISTERS = 32;

    fn splat(value: f32) -> __m512 { _mm512_set1_ps(value) }
    fn load(values: &[f32; LANES]) -> __m512 { transmute(*values) }
    fn to_array(a: __m512) -> [f32; LANES] { transmute(a) }
    fn add(a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
    fn sub(a: __m512, b: __m512) -> __m512 { _mm512_sub_ps(a, b) }
    fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
    fn max(a: __m512, b: __m512) -> __m512 { _mm512_max_ps(a, b) }
    fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
    fn round(a: __m512) -> __m512 { _mm512_roundscale_ps::<NEAREST>(a) }
    fn sum(a: __m512) -> f32 { sum_of_halves(transmute(a)) }
    fn to_pairs(a: __m512) -> [Pair; LANES / 2] {
        transmute(_mm512_cvtsepi32_epi16(_mm512_cvtps_epi32(a)))
    }
    fn splat_pair(pair: &Pair) -> __m512i { _mm512_set1_epi32(transmute(*pair)) }
    fn load_pairs(pairs: &[Pair; LANES]) -> __m512i { transmute(*pairs) }
    // No sum saturates, but LLVM splits the plain instruction in two.
    fn dot(sums: __m512i, a: __m512i, b: __m512i) -> __m512i { _mm512_dpwssds_epi32(sums, a, b) }
    fn to_floats(sums: __m512i) -> __m512 { _mm512_cvtepi32_ps(sums) }
    fn prefetch(address: *const f32) -> () { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
}

type Floats = [__m256; 2];
type Integers = [__m256i; 2];

/// Applies an intrinsic to the low halves of its arguments, and to the high ones.
macro_rules! halves {
    ($intrinsic:expr, $($argument:expr),+) => {
        [$intrinsic($($argument[0]),+), $intrinsic($($argument[1]),+)]
    };
}

instruction_set! {
    Avx2: "avx2", "fma";
    type Floats = Floats;
    type Integers = Integers;
    const REGISTERS = 8;

    fn splat(value: f32) -> Floats { [_mm256_set1_ps(value); 2] }
    fn load(values: &[f32; LANES]) -> Floats { transmute(*values) }
    fn to_array(a: Floats) -> [f32; LANES] { transmute(a) }
    fn add(a: Floats, b: Floats) -> Floats { halves!(_mm256_add_ps, a, b) }
    fn sub(a: Floats, b: Floats) -> Floats { halves!(_mm256_sub_ps, a, b) }
    fn mul(a: Floats, b: Floats) -> Floats { halves!(_mm256_mul_ps, a, b) }
    fn max(a: Floats, b: Floats) -> Floats { halves!(_mm256_max_ps, a, b) }
    fn mul_add(a: Floats, b: Floats, c: Floats) -> Floats { halves!(_mm256_fmadd_ps, a, b, c) }
    fn round(a: Floats) -> Floats { halves!(_mm256_round_ps::<NEAREST>, a) }
    fn sum(a: Floats) -> f32 { sum_of_halves(a) }
    fn to_pairs(a: Floats) -> [Pair; LANES / 2] {
        let [low, high] = halves!(_mm256_cvtps_epi32, a);
        // Packing interleaves its arguments, four values at a time.
        transmute(_mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packs_epi32(low, high)))
    }
    fn splat_pair(pair: &Pair) -> Integers { [_mm256_set1_epi32(transmute(*pair)); 2] }
    fn load_pairs(pairs: &[Pair; LANES]) -> Integers { transmute(*pairs) }
    fn dot(sums: Integers, a: Integers, b: Integers) -> Integers {
        let products = halves!(_mm256_madd_epi16, a, b);
        halves!(_mm256_add_epi32, sums, products)
    }
    fn to_floats(sums: Integers) -> Floats { halves!(_mm256_cvtepi32_ps, sums) }
    fn prefetch(address: *const f32) -> () { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
}

#[inline]
#[target_feature(enable = "avx2")]
fn sum_of_halves([low, high]: Floats) -> f32 {
    let eight = _mm256_add_ps(low, high);
    let four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps::<1>(eight));
    let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
}
