//! The host's arithmetic, on one lane. It has no branches, so a loop over lanes becomes vector code.

use super::number::{Arithmetic, Mode, Real, Word, primitives, two_to};
use super::{exponential, integer, logarithm};
use crate::ir::{Format, Ty};

macro_rules! compute {
    ($($name:ident($($arg:ident: $kind:ident),+) -> $out:ident, $op:expr => $host:expr;)+) => {
        $(#[inline(always)]
        fn $name($($arg: Self::$kind),+) -> Self::$out {
            $host
        })+
    };
}

macro_rules! arithmetics {
    ($($name:ident: $mode:ident $ty:ident $float:ty, $word:ty, $signed:ty;)+) => {$(
        #[derive(Clone, Copy)]
        pub struct $name;

        // One body serves both widths, so some of its casts change nothing.
        #[allow(clippy::unnecessary_cast)]
        impl Arithmetic for $name {
            type Float = $float;
            type Word = $word;
            type Signed = $signed;
            type Flag = bool;

            const FORMAT: Format = Format::of(Ty::$ty);

            #[inline(always)]
            fn mode() -> Mode {
                Mode::$mode
            }

            #[inline(always)]
            fn float(value: f64) -> $float {
                value as $float
            }

            #[inline(always)]
            fn word(value: u64) -> $word {
                value as $word
            }

            primitives!(compute);
        }
    )+};
}

arithmetics! {
    Single: Fused F32 f32, u32, i32;
    Double: Fused F64 f64, u64, i64;
    PinnedSingle: Pinned F32 f32, u32, i32;
    PinnedDouble: Pinned F64 f64, u64, i64;
}

/// The integer operations that processors have no vector instruction for.
trait Unsigned {
    fn high_product(self, other: Self) -> Self;

    /// By a divisor that is not zero.
    fn quotient(self, divisor: Self) -> Self;
}

impl Unsigned for u32 {
    #[inline(always)]
    fn high_product(self, other: u32) -> u32 {
        ((u64::from(self) * u64::from(other)) >> 32) as u32
    }

    /// A float64 has too many digits to round such a quotient up to a whole number.
    #[inline(always)]
    fn quotient(self, divisor: u32) -> u32 {
        low_word((f64::from(self) / f64::from(divisor)).floor())
    }
}

impl Unsigned for u64 {
    #[inline(always)]
    fn high_product(self, other: u64) -> u64 {
        integer::mul_high::<Double>(Word(self), Word(other)).0
    }

    /// Long division in two digits of 32 bits, each estimated from below in floats.
    #[inline(always)]
    fn quotient(self, divisor: u64) -> u64 {
        let inverse = (1.0 - two_to(-50)) / divisor as f64;
        let first = u64::from(low_word((self as f64 * inverse * two_to(-32)).floor())) << 32;
        let rest = self.wrapping_sub(first.wrapping_mul(divisor));
        let second = ((rest as f64 * inverse).floor() + two_to(52)).to_bits() & ((1 << 52) - 1);
        let rest = rest.wrapping_sub(second.wrapping_mul(divisor));
        first.wrapping_add(second).wrapping_add(u64::from(rest >= divisor))
    }
}

/// The low 32 bits of a whole number under 2^51 in magnitude. Rust's own casts to integers do not vectorise.
#[inline(always)]
pub fn low_word(whole: f64) -> u32 {
    (whole + Real::<Double>::ROUNDER).to_bits() as u32
}
