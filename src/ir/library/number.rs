//! The numbers that the library computes with, over any [`Arithmetic`]: the host's, or one that records a formula.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Shl, Shr, Sub};

use super::polynomials::Polynomial;
use crate::ir::Format;

/// What the library may assume of a device's rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// A multiply-add rounds once.
    Fused,
    /// A multiply-add may round twice.
    Unfused,
    /// Only what every device does alike is used: no multiply-add, and none of its own quotients or functions.
    Pinned,
}

/// Calls `$then!` with the operations that all else is made of: each with the `Op` that it is, and its value on the host.
macro_rules! primitives {
    ($then:ident $($first:tt)*) => {
        $then! { $($first)*
            add(a: Float, b: Float) -> Float, Op::Add => a + b;
            sub(a: Float, b: Float) -> Float, Op::Sub => a - b;
            mul(a: Float, b: Float) -> Float, Op::Mul => a * b;
            fma(a: Float, b: Float, c: Float) -> Float, Op::Fma => a.mul_add(b, c);
            div(a: Float, b: Float) -> Float, Op::Div => a / b;
            quick_div(a: Float, b: Float) -> Float, Op::QuickDiv => a / b;
            pinned_div(a: Float, b: Float) -> Float, Op::Pinned(&Op::Div) => Real::<Self>(a / b).flushed_if_pinned().0;
            sqrt(a: Float) -> Float, Op::Sqrt => a.sqrt();
            pinned_sqrt(a: Float) -> Float, Op::Pinned(&Op::Sqrt) => a.sqrt();
            quick_exp2(a: Float) -> Float, Op::Math(Math::Exp2Flush) => exponential::exp2_flush(Real::<Self>(a)).0;
            quick_log(a: Float) -> Float, Op::Math(Math::Log) => logarithm::log(Real::<Self>(a)).0;
            neg(a: Float) -> Float, Op::Neg => -a;
            abs(a: Float) -> Float, Op::Abs => a.abs();
            floor(a: Float) -> Float, Op::Floor => a.floor();
            round(a: Float) -> Float, Op::Round => a.round_ties_even();
            opaque(a: Float) -> Float, Op::Opaque => a;
            lt(a: Float, b: Float) -> Flag, Op::Lt => a < b;
            eq(a: Float, b: Float) -> Flag, Op::Eq => a == b;
            is_nan(a: Float) -> Flag, Op::IsNan => a.is_nan();
            is_finite(a: Float) -> Flag, Op::IsFinite => a.abs() < Self::Float::INFINITY;
            select(c: Flag, a: Float, b: Float) -> Float, Op::Select => if c { a } else { b };

            word_add(a: Word, b: Word) -> Word, Op::Add => a.wrapping_add(b);
            word_sub(a: Word, b: Word) -> Word, Op::Sub => a.wrapping_sub(b);
            word_mul(a: Word, b: Word) -> Word, Op::Mul => a.wrapping_mul(b);
            word_mul_high(a: Word, b: Word) -> Word, Op::MulHigh => a.high_product(b);
            word_div(a: Word, b: Word) -> Word, Op::Div => a.quotient(b);
            word_and(a: Word, b: Word) -> Word, Op::And => a & b;
            word_or(a: Word, b: Word) -> Word, Op::Or => a | b;
            word_xor(a: Word, b: Word) -> Word, Op::Xor => a ^ b;
            word_shl(a: Word, b: Word) -> Word, Op::Shl => a.wrapping_shl(b as u32);
            word_shr(a: Word, b: Word) -> Word, Op::Shr => a.wrapping_shr(b as u32);
            word_lt(a: Word, b: Word) -> Flag, Op::Lt => a < b;
            word_eq(a: Word, b: Word) -> Flag, Op::Eq => a == b;
            word_select(c: Flag, a: Word, b: Word) -> Word, Op::Select => if c { a } else { b };
            signed_shr(a: Signed, b: Signed) -> Signed, Op::Shr => a.wrapping_shr(b as u32);
            signed_lt(a: Signed, b: Signed) -> Flag, Op::Lt => a < b;

            and(a: Flag, b: Flag) -> Flag, Op::And => a & b;
            or(a: Flag, b: Flag) -> Flag, Op::Or => a | b;
            xor(a: Flag, b: Flag) -> Flag, Op::Xor => a ^ b;
            not(a: Flag) -> Flag, Op::Not => !a;

            float_bits(a: Float) -> Word, Op::Bitcast => a.to_bits();
            bits_as_float(a: Word) -> Float, Op::Bitcast => Self::Float::from_bits(a);
            signed_bits(a: Signed) -> Word, Op::Bitcast => a.cast_unsigned();
            bits_as_signed(a: Word) -> Signed, Op::Bitcast => a.cast_signed();
            word_to_float(a: Word) -> Float, Op::Cast => a as Self::Float;
            signed_to_float(a: Signed) -> Float, Op::Cast => a as Self::Float;
        }
    };
}
pub(super) use primitives;

macro_rules! declare {
    ($($name:ident($($arg:ident: $kind:ident),+) -> $out:ident, $op:expr => $host:expr;)+) => {
        $(fn $name($($arg: Self::$kind),+) -> Self::$out;)+
    };
}

/// Floats and integers of one width.
pub trait Arithmetic: Copy + 'static {
    type Float: Copy;
    /// An unsigned integer.
    type Word: Copy;
    type Signed: Copy;
    type Flag: Copy;

    const FORMAT: Format;
    const BITS: u32 = Self::FORMAT.width();
    /// The width of a float's fraction field.
    const FRACTION: u32 = Self::FORMAT.fraction as u32;
    const BIAS: u64 = Self::FORMAT.bias as u64;

    /// Whether [`Real::at_most`] and [`Real::at_least`] take one instruction each, as in a processor's vectors.
    const CLAMPS_QUICKLY: bool = true;

    fn mode() -> Mode;

    /// The nearest float.
    fn float(value: f64) -> Self::Float;

    /// The low bits.
    fn word(value: u64) -> Self::Word;

    /// Suggests a name for a value in generated source.
    #[inline(always)]
    fn name_float(_: Self::Float, _: &'static str) {}

    #[inline(always)]
    fn name_word(_: Self::Word, _: &'static str) {}

    /// `state`, whose fields have these names, after `step` has been applied to it this many times.
    #[inline(always)]
    fn repeat<const N: usize>(
        times: u32,
        _: [&'static str; N],
        mut state: [Word<Self>; N],
        step: impl Fn([Word<Self>; N]) -> [Word<Self>; N],
    ) -> [Word<Self>; N] {
        for _ in 0..times {
            state = step(state);
        }
        state
    }

    primitives!(declare);
}

/// The first for 32 bits, and the second for 64.
#[inline(always)]
pub fn by_width<A: Arithmetic, T>(single: T, double: T) -> T {
    if A::BITS == 32 { single } else { double }
}

/// Two to this power, which is within float64's normal range.
#[inline(always)]
pub const fn two_to(power: i32) -> f64 {
    f64::from_bits(((power + 1023) as u64) << 52)
}

#[derive(Clone, Copy)]
pub struct Real<A: Arithmetic>(pub A::Float);

/// An integer that wraps. It is unsigned, except to the methods that say otherwise.
#[derive(Clone, Copy)]
pub struct Word<A: Arithmetic>(pub A::Word);

#[derive(Clone, Copy)]
pub struct Flag<A: Arithmetic>(pub A::Flag);

impl<A: Arithmetic> From<f64> for Real<A> {
    #[inline(always)]
    fn from(value: f64) -> Self {
        Real(A::float(value))
    }
}

impl<A: Arithmetic> From<u64> for Word<A> {
    #[inline(always)]
    fn from(value: u64) -> Self {
        Word(A::word(value))
    }
}

/// Implements operators on a number, whose other operand is one too, or else a literal on either side.
macro_rules! operators {
    ($number:ident $literal:ty: $($trait:ident $method:ident($a:ident, $b:ident) = $body:expr;)+) => {$(
        impl<A: Arithmetic, T: Into<$number<A>>> $trait<T> for $number<A> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: T) -> Self {
                let ($a, $b): (Self, Self) = (self, other.into());
                $body
            }
        }

        impl<A: Arithmetic> $trait<$number<A>> for $literal {
            type Output = $number<A>;

            #[inline(always)]
            fn $method(self, other: $number<A>) -> $number<A> {
                $number::from(self).$method(other)
            }
        }
    )+};
}

operators! { Real f64:
    Add add(a, b) = Real(A::add(a.0, b.0)).opaque_if_pinned();
    Sub sub(a, b) = Real(A::sub(a.0, b.0)).opaque_if_pinned();
    Mul mul(a, b) = Real(A::mul(a.0, b.0)).opaque_if_pinned();
    Div div(a, b) = Real(if A::mode() == Mode::Pinned { A::pinned_div(a.flushed_if_pinned().0, b.flushed_if_pinned().0) } else { A::div(a.0, b.0) });
}

operators! { Word u64:
    Add add(a, b) = Word(A::word_add(a.0, b.0));
    Sub sub(a, b) = Word(A::word_sub(a.0, b.0));
    Mul mul(a, b) = Word(A::word_mul(a.0, b.0));
    Div div(a, b) = Word(A::word_div(a.0, b.0));
    BitAnd bitand(a, b) = Word(A::word_and(a.0, b.0));
    BitOr bitor(a, b) = Word(A::word_or(a.0, b.0));
    BitXor bitxor(a, b) = Word(A::word_xor(a.0, b.0));
}

/// Declares methods that are always inlined. A loop over lanes becomes vector code only if it holds no call.
macro_rules! inlined {
    ($($function:item)+) => { $(#[inline(always)] $function)+ };
}

impl<A: Arithmetic> Neg for Real<A> {
    type Output = Self;

    inlined! { fn neg(self) -> Self { Real(A::neg(self.0)) } }
}

impl<A: Arithmetic> Shl<u32> for Word<A> {
    type Output = Self;

    inlined! { fn shl(self, count: u32) -> Self { self.shl_by(u64::from(count).into()) } }
}

impl<A: Arithmetic> Shr<u32> for Word<A> {
    type Output = Self;

    inlined! { fn shr(self, count: u32) -> Self { self.shr_by(u64::from(count).into()) } }
}

impl<A: Arithmetic> Not for Flag<A> {
    type Output = Self;

    inlined! { fn not(self) -> Self { Flag(A::not(self.0)) } }
}

macro_rules! logic {
    ($($trait:ident $method:ident $primitive:ident),+) => {$(
        impl<A: Arithmetic> $trait for Flag<A> {
            type Output = Self;

            inlined! { fn $method(self, other: Self) -> Self { Flag(A::$primitive(self.0, other.0)) } }
        }
    )+};
}
logic!(BitAnd bitand and, BitOr bitor or, BitXor bitxor xor);

impl<A: Arithmetic> Flag<A> {
    inlined! {
        pub fn select(self, a: impl Into<Real<A>>, b: impl Into<Real<A>>) -> Real<A> {
            Real(A::select(self.0, a.into().0, b.into().0))
        }

        pub fn select_word(self, a: impl Into<Word<A>>, b: impl Into<Word<A>>) -> Word<A> {
            Word(A::word_select(self.0, a.into().0, b.into().0))
        }
    }
}

impl<A: Arithmetic> Word<A> {
    pub const SIGN: u64 = 1 << (A::BITS - 1);

    inlined! {
        pub fn lt(self, other: impl Into<Self>) -> Flag<A> { Flag(A::word_lt(self.0, other.into().0)) }
        pub fn eq(self, other: impl Into<Self>) -> Flag<A> { Flag(A::word_eq(self.0, other.into().0)) }
        pub fn shl_by(self, count: Self) -> Self { Word(A::word_shl(self.0, count.0)) }
        pub fn shr_by(self, count: Self) -> Self { Word(A::word_shr(self.0, count.0)) }
        pub fn mul_high(self, other: Self) -> Self { Word(A::word_mul_high(self.0, other.0)) }
        pub fn as_float(self) -> Real<A> { Real(A::bits_as_float(self.0)) }
        pub fn to_float(self) -> Real<A> { Real(A::word_to_float(self.0)) }
        pub fn signed_to_float(self) -> Real<A> { Real(A::signed_to_float(self.signed())) }
        pub fn signed_lt(self, other: impl Into<Self>) -> Flag<A> { Flag(A::signed_lt(self.signed(), other.into().signed())) }
        pub fn has_bit(self, number: u32) -> Flag<A> { !(self & (1 << number)).eq(0) }
        fn signed(self) -> A::Signed { A::bits_as_signed(self.0) }

        pub fn signed_shr(self, count: u32) -> Self {
            Word(A::signed_bits(A::signed_shr(self.signed(), Self::from(u64::from(count)).signed())))
        }

        pub fn named(self, name: &'static str) -> Self {
            A::name_word(self.0, name);
            self
        }
    }
}

impl<A: Arithmetic> Real<A> {
    /// Adding this rounds a number of under a third its size to a whole one, and leaves that in the low bits.
    pub const ROUNDER: f64 = 1.5 * two_to(A::FRACTION as i32);

    inlined! {
        pub fn abs(self) -> Self { Real(A::abs(self.0)) }
        pub fn floor(self) -> Self { Real(A::floor(self.0)) }
        pub fn round(self) -> Self { Real(A::round(self.0)) }
        pub fn bits(self) -> Word<A> { Word(A::float_bits(self.0)) }
        pub fn lt(self, other: impl Into<Self>) -> Flag<A> { Flag(A::lt(self.0, other.into().0)) }
        pub fn gt(self, other: impl Into<Self>) -> Flag<A> { other.into().lt(self) }
        pub fn eq(self, other: impl Into<Self>) -> Flag<A> { Flag(A::eq(self.0, other.into().0)) }
        pub fn is_nan(self) -> Flag<A> { Flag(A::is_nan(self.0)) }
        pub fn is_finite(self) -> Flag<A> { Flag(A::is_finite(self.0)) }
        pub fn has_sign_bit(self) -> Flag<A> { self.bits().signed_lt(0) }

        /// The bits of `|self|`, which order as magnitudes do, with NaN last.
        pub fn magnitude(self) -> Word<A> { self.bits() & (Word::<A>::SIGN - 1) }

        /// The lesser of the two. A NaN stays.
        pub fn at_most(self, limit: f64) -> Self { self.gt(limit).select(limit, self) }

        /// The greater of the two. A NaN stays.
        pub fn at_least(self, limit: f64) -> Self { self.lt(limit).select(limit, self) }

        /// The nearest number from `-limit` to `limit`. A NaN stays.
        pub fn within(self, limit: f64) -> Self {
            if A::CLAMPS_QUICKLY {
                return self.at_most(limit).at_least(-limit);
            }
            self.abs().gt(limit).select(Self::from(limit).times_sign(self.bits()), self)
        }

        /// This, negated if the top bit of `sign` is set.
        pub fn times_sign(self, sign: Word<A>) -> Self { (self.bits() ^ (sign & Word::<A>::SIGN)).as_float() }

        /// This, rounded here and now, so that no compiler cancels a later operation against an earlier one.
        pub fn opaque(self) -> Self { Real(A::opaque(self.0)) }

        fn opaque_if_pinned(self) -> Self {
            if A::mode() == Mode::Pinned { self.opaque() } else { self }
        }

        /// This, under the rule for zero where that applies.
        pub fn flushed_if_pinned(self) -> Self {
            if A::mode() == Mode::Pinned { self.magnitude().signed_lt((1 << A::FRACTION) + 1).select(0.0, self) } else { self }
        }

        pub fn named(self, name: &'static str) -> Self {
            A::name_float(self.0, name);
            self
        }

        pub fn sqrt(self) -> Self {
            Real(if A::mode() == Mode::Pinned { A::pinned_sqrt(self.flushed_if_pinned().0) } else { A::sqrt(self.0) })
        }

        /// The quotient, as [`Op::QuickDiv`](crate::ir::Op::QuickDiv) has it.
        pub fn quick_div(self, divisor: Self) -> Self {
            if A::mode() == Mode::Pinned { self / divisor } else { Real(A::quick_div(self.0, divisor.0)) }
        }

        /// `2^self`, by the device's own instruction if it has one. A subnormal result may be zero.
        pub fn quick_exp2(self) -> Self {
            if A::mode() == Mode::Pinned { super::exponential::exp2_flush(self) } else { Real(A::quick_exp2(self.0)) }
        }

        /// The natural logarithm, by the device's quickest way.
        pub fn quick_log(self) -> Self {
            if A::mode() == Mode::Pinned { super::logarithm::log(self) } else { Real(A::quick_log(self.0)) }
        }

        /// `self * factor + term`, rounded once or twice.
        pub fn mul_add(self, factor: impl Into<Self>, term: impl Into<Self>) -> Self {
            let (factor, term) = (factor.into(), term.into());
            if A::mode() == Mode::Pinned { self * factor + term } else { Real(A::fma(self.0, factor.0, term.0)) }
        }

        /// By Horner's rule. The high terms of a long one take turns in two chains, so that a processor need not wait on one.
        pub fn polynomial(self, polynomial: &Polynomial) -> Self {
            let mut at = by_width::<A, _>(polynomial.single.len(), polynomial.double.len()) - 1;
            let mut sum = Self::coefficient(polynomial, at);
            if at >= 10 {
                let (square, mut other) = (self * self, Self::coefficient(polynomial, at - 1));
                while at >= 5 {
                    at -= 2;
                    sum = sum.mul_add(square, Self::coefficient(polynomial, at));
                    other = other.mul_add(square, Self::coefficient(polynomial, at - 1));
                }
                at -= 1;
                sum = sum.mul_add(self, other);
            }
            while at > 0 {
                at -= 1;
                sum = sum.mul_add(self, Self::coefficient(polynomial, at));
            }
            sum
        }

        fn coefficient(polynomial: &Polynomial, at: usize) -> Self {
            Self::from(if A::BITS == 32 { polynomial.single[at].into() } else { polynomial.double[at] })
        }

        /// `self + self^3 * tail(self^2)`, the form of an odd function near zero.
        pub fn odd_series(self, tail: &Polynomial) -> Self {
            let square = (self * self).named("square");
            (self * square).mul_add(square.polynomial(tail), self)
        }
    }
}
