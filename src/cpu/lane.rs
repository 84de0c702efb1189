//! The operations on one lane, free of branches so that a loop over lanes becomes vector code.

// Each method has the name of the `Op` that it computes, so that a rule's pattern is also its formula.
#![allow(non_snake_case)]

use bytemuck::{Pod, Zeroable};

use super::math::{double, single};
use crate::ir::Ty;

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
    FloorDiv(a, b) -> Self = if b == 0 { 0 } else {
        let rounded_up = a.wrapping_rem(b) != 0 && (a ^ b).Lt(0).0 != 0;
        a.wrapping_div(b).wrapping_sub(rounded_up as Self)
    };
    Mod(a, b) -> Self = if b == 0 { 0 } else { a.Sub(a.FloorDiv(b).Mul(b)) };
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
    Sqrt(a) -> Self = a.sqrt();
    Add(a, b) -> Self = a + b;
    Sub(a, b) -> Self = a - b;
    Mul(a, b) -> Self = a * b;
    Div(a, b) -> Self = a / b;
    AddError(a, b) -> Self = (a + b - a).IsFinite().Select(b - (a + b - a), 0.0);
    Min(a, b) -> Self = unless_nan(a.is_nan(), a, if a < b { a } else { b });
    Max(a, b) -> Self = unless_nan(a.is_nan(), a, if a > b { a } else { b });
    Fma(a, b, c) -> Self = a.mul_add(b, c);
});

/// This `if`, unlike `Select`, becomes a mask on the instruction that gives `ordered`.
#[inline(always)]
fn unless_nan<T>(is_nan: bool, nan: T, ordered: T) -> T {
    if is_nan { nan } else { ordered }
}

operations!(Exponential for f32 => {
    Exp(a) -> Self = single::exp(a);
    Exp2(a) -> Self = single::exp2(a);
    Exp2Flush(a) -> Self = single::exp2_flush(a);
});
operations!(@implement Exponential f64, {
    Exp(a) -> Self = double::exp(a);
    Exp2(a) -> Self = double::exp2(a);
    Exp2Flush(a) -> Self = double::exp2_flush(a);
});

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

/// The low 32 bits of a whole number under 2^51 in magnitude.
#[inline(always)]
pub fn low_word(whole: f64) -> u32 {
    (whole + (3u64 << 51) as f64).to_bits() as u32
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

/// The nearest `float16`, ties to even.
#[inline(always)]
pub fn to_f16(value: f32) -> u16 {
    let (sign, magnitude) = (value.to_bits() >> 16 & 0x8000, value.abs());
    // Beside one half, a float32's last place is that of a subnormal float16, so the addition rounds.
    let subnormal = (magnitude + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let normal = round_off(magnitude.to_bits(), 13).wrapping_sub(112 << 10).Min(0x7c00);
    let rounded = if magnitude < 1.0 / 16384.0 { subnormal } else { normal };
    (sign | if value.is_nan() { 0x7e00 } else { rounded }) as u16
}

#[inline(always)]
pub fn from_bf16(bits: u16) -> f32 {
    f32::from_bits((bits as u32) << 16)
}

/// The nearest `bfloat16`, ties to even.
#[inline(always)]
pub fn to_bf16(value: f32) -> u16 {
    (if value.is_nan() { 0x7fc0 } else { round_off(value.to_bits(), 16) }) as u16
}

/// `bits` without its lowest `count`, rounded to nearest, ties to even.
#[inline(always)]
fn round_off(bits: u32, count: u32) -> u32 {
    bits.wrapping_add((1 << (count - 1)) - 1 + (bits >> count & 1)) >> count
}
