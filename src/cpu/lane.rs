//! The operations on one lane, free of branches so that a loop over lanes becomes vector code.

// Each method has the name of the `Op` that it computes, so that a rule's pattern is also its formula.
#![allow(non_snake_case)]

use bytemuck::{Pod, Zeroable};

use crate::ir::Ty;
use crate::ir::library::{Double, Routine, Single, Word, low_word, table};

/// What a register holds in each lane.
pub trait Lane: Pod {
    const TY: Ty;
}

/// A `Bool`, as 0 or 1.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Flag(pub u32);

macro_rules! lanes {
    ($($lane:ty => $ty:ident),+) => { $(impl Lane for $lane { const TY: Ty = Ty::$ty; })+ };
}
lanes!(Flag => Bool, i32 => I32, u32 => U32, i64 => I64, u64 => U64, f32 => F32, f64 => F64);

/// Declares a trait, and implements it for each of some types with the same bodies.
macro_rules! operations {
    ($name:ident for $($lane:ty),+ => $methods:tt) => {
        operations!(@declare $name $methods);
        $(operations!(@implement $name $lane, $methods);)+
    };
    (@declare $name:ident { $($op:ident($first:ident $(, $arg:ident)*) -> $out:ty = $body:expr;)+ }) => {
        pub trait $name: Lane {
            $(fn $op(self $(, $arg: Self)*) -> $out;)+
        }
    };
    (@implement $name:ident $lane:ty, { $($op:ident($first:ident $(, $arg:ident)*) -> $out:ty = $body:expr;)+ }) => {
        impl $name for $lane {
            $(#[inline(always)]
            fn $op(self $(, $arg: Self)*) -> $out {
                let $first = self;
                $body
            })+
        }
    };
}

operations!(Equality for Flag, i32, u32, i64, u64, f32, f64 => {
    Eq(a, b) -> Flag = Flag((a == b) as u32);
    Ne(a, b) -> Flag = Flag((a != b) as u32);
});

operations!(Order for i32, u32, i64, u64, f32, f64 => {
    Lt(a, b) -> Flag = Flag((a < b) as u32);
    Le(a, b) -> Flag = Flag((a <= b) as u32);
});

operations!(Logic for Flag => {
    Not(a) -> Self = Flag(a.0 ^ 1);
    And(a, b) -> Self = Flag(a.0 & b.0);
    Or(a, b) -> Self = Flag(a.0 | b.0);
    Xor(a, b) -> Self = Flag(a.0 ^ b.0);
});

operations!(Integer for i32, u32, i64, u64 => {
    Neg(a) -> Self = a.wrapping_neg();
    Abs(a) -> Self = a.abs_diff(0) as Self;
    Not(a) -> Self = !a;
    Add(a, b) -> Self = a.wrapping_add(b);
    Sub(a, b) -> Self = a.wrapping_sub(b);
    Mul(a, b) -> Self = a.wrapping_mul(b);
    Min(a, b) -> Self = if a < b { a } else { b };
    Max(a, b) -> Self = if a > b { a } else { b };
    And(a, b) -> Self = a & b;
    Or(a, b) -> Self = a | b;
    Xor(a, b) -> Self = a ^ b;
    Shl(a, b) -> Self = a.wrapping_shl(b as u32);
    Shr(a, b) -> Self = a.wrapping_shr(b as u32);
});

operations!(Float for f32, f64 => {
    Neg(a) -> Self = -a;
    Abs(a) -> Self = a.abs();
    IsNan(a) -> Flag = Flag(a.is_nan() as u32);
    IsFinite(a) -> Flag = Flag((a.abs() < Self::INFINITY) as u32);
    Floor(a) -> Self = a.floor();
    Ceil(a) -> Self = a.ceil();
    Trunc(a) -> Self = a.trunc();
    Round(a) -> Self = a.round_ties_even();
    Add(a, b) -> Self = a + b;
    Sub(a, b) -> Self = a - b;
    Mul(a, b) -> Self = a * b;
    Div(a, b) -> Self = a / b;
    Min(a, b) -> Self = unless_nan(a.is_nan(), a, if a < b { a } else { b });
    Max(a, b) -> Self = unless_nan(a.is_nan(), a, if a > b { a } else { b });
    Fma(a, b, c) -> Self = a.mul_add(b, c);
});

operations!(Truncation for i64 => {
    Cast(a) -> i32 = a as i32;
});

/// This `if`, unlike `Select`, becomes a mask on the instruction that gives `ordered`.
#[inline(always)]
fn unless_nan<T>(is_nan: bool, nan: T, ordered: T) -> T {
    if is_nan { nan } else { ordered }
}

// The library's routines that fused rules take in.
operations!(Exponential for f32, f64 => {
    Exp(a) -> Self = a.apply::<table::Exp>();
    Exp2Flush(a) -> Self = a.apply::<table::Exp2Flush>();
});

trait Apply {
    /// A routine of one float that has no rare path.
    fn apply<R: Routine>(self) -> Self;
}

macro_rules! apply {
    ($($float:ty => $arithmetic:ty),+) => {$(
        impl Apply for $float {
            #[inline(always)]
            fn apply<R: Routine>(self) -> Self {
                Self::from_bits(R::usual::<$arithmetic>([Word(self.to_bits()); 3]).0)
            }
        }
    )+};
}
apply!(f32 => Single, f64 => Double);

impl Flag {
    /// Given an `if`, the compiler chooses between the operands' addresses, and gathers.
    #[inline(always)]
    pub fn Select<T>(self, a: T, b: T) -> T {
        std::hint::select_unpredictable(self.0 != 0, a, b)
    }
}

/// The whole part of `value` within these bounds, and 0 for NaN. Rust's own casts to integers do not vectorise.
#[inline(always)]
pub fn truncated(value: f64, least: f64, most: f64) -> f64 {
    let value = if value.is_nan() { 0.0 } else { value };
    let value = if value < most { value } else { most };
    if value > least { value } else { least }.trunc()
}

/// Whether [`small_whole`] takes `value`.
#[inline(always)]
pub fn is_small(value: f32) -> bool {
    value.abs() < (1 << 22) as f32
}

/// The whole part of a small `value`, which this sum leaves in its low bits.
#[inline(always)]
pub fn small_whole(value: f32) -> i32 {
    const ROUNDER: f32 = (3 << 22) as f32;
    (value.trunc() + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i32
}

/// The bits of a saturating cast to the 64-bit integers from `least` to `most`.
#[inline(always)]
pub fn to_64_bits(value: f64, least: i128, most: i128) -> u64 {
    const WORD: f64 = (1u64 << 32) as f64;
    // As a float, `most` rounds up.
    let whole = truncated(value, least as f64, most as f64);
    let high = (whole / WORD).floor();
    let bits = u64::from(low_word(high)) << 32 | u64::from(low_word(whole - high * WORD));
    if whole < most as f64 { bits } else { most as u64 }
}

/// A `float16` as a `float32`, with no arithmetic on subnormals, which is slow on some processors.
#[inline(always)]
pub fn from_f16(bits: u16) -> f32 {
    let (sign, magnitude) = ((bits as u32 & 0x8000) << 16, bits as u32 & 0x7fff);
    let rebias = if magnitude >= 0x7c00 { 224 << 23 } else { 112 << 23 };
    let subnormal = (magnitude as i32 as f32 * (1.0 / 16_777_216.0)).to_bits();
    f32::from_bits(sign | if magnitude < 0x400 { subnormal } else { (magnitude << 13) + rebias })
}

#[inline(always)]
pub fn to_f16(value: f32) -> u16 {
    value.apply::<table::Float16Bits>().to_bits() as u16
}

#[inline(always)]
pub fn from_bf16(bits: u16) -> f32 {
    f32::from_bits((bits as u32) << 16)
}

#[inline(always)]
pub fn to_bf16(value: f32) -> u16 {
    value.apply::<table::Bfloat16Bits>().to_bits() as u16
}
