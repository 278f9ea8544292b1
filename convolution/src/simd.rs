//! Vectors of sixteen lanes, on each instruction set. Every operation gives the same bits on all.
//!
//! Code that is generic over [`Simd`] must be inlined into [`InstructionSet::run`], where the
//! instructions are enabled. So it has `#[inline(always)]`, and calls no vector in a closure.

#[cfg(target_arch = "x86_64")]
mod x86;

use std::fmt;

pub const LANES: usize = 16;

/// A vector in memory, which fills one line of the cache.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Line(pub [f32; LANES]);

/// Two neighbouring channels of a row, or their weights for one output.
pub type Pair = [i16; 2];

/// A value of this type proves that the processor has its instructions.
pub trait Simd: Copy {
    type Floats: Copy;
    /// A [`Pair`] in each lane, or a 32-bit sum.
    type Integers: Copy;
    /// How many vectors its registers hold.
    const REGISTERS: usize;

    fn splat(self, value: f32) -> Self::Floats;
    fn load(self, values: &[f32; LANES]) -> Self::Floats;
    fn to_array(self, a: Self::Floats) -> [f32; LANES];
    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn sub(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn max(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + c`, rounded once.
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// To the nearest whole number.
    fn round(self, a: Self::Floats) -> Self::Floats;
    fn sum(self, a: Self::Floats) -> f32;
    /// To the nearest 16-bit integers.
    fn to_pairs(self, a: Self::Floats) -> [Pair; LANES / 2];

    fn splat_pair(self, pair: &Pair) -> Self::Integers;
    fn load_pairs(self, pairs: &[Pair; LANES]) -> Self::Integers;
    /// Adds the two products of each lane's pairs to its sum.
    fn dot(self, sums: Self::Integers, a: Self::Integers, b: Self::Integers) -> Self::Integers;
    fn to_floats(self, sums: Self::Integers) -> Self::Floats;

    /// Starts to bring a value into the cache.
    fn prefetch(self, address: *const f32);
}

/// Work that is written once for every instruction set.
pub trait Kernel {
    fn run<S: Simd>(self, simd: S);
}

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InstructionSet(Set);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Set {
    #[cfg(target_arch = "x86_64")]
    Avx512(x86::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2),
}

impl InstructionSet {
    /// All that the convolution can use here, the fastest first.
    pub fn available() -> Vec<Self> {
        let sets: &[Option<Set>] = &[
            #[cfg(target_arch = "x86_64")]
            x86::Avx512::detect().map(Set::Avx512),
            #[cfg(target_arch = "x86_64")]
            x86::Avx2::detect().map(Set::Avx2),
        ];
        sets.iter().flatten().copied().map(Self).collect()
    }

    /// `avx512-vnni` or `avx2`.
    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Set::Avx512(_) => "avx512-vnni",
            #[cfg(target_arch = "x86_64")]
            Set::Avx2(_) => "avx2",
        }
    }

    pub(crate) fn run(self, kernel: impl Kernel) {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Set::Avx512(simd) => simd.run(kernel),
            #[cfg(target_arch = "x86_64")]
            Set::Avx2(simd) => simd.run(kernel),
        }
    }
}

impl fmt::Display for InstructionSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
