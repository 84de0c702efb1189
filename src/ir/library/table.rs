//! Every routine of the library. A row here gives the CPU its kernels, each dialect its helper, and reproducible mode its
//! pinned form.
//!
//! A row reads `Type name(operands) => value`, and may go on `unless test => value` for operands that need a longer way.
//! Its comment heads the helper in generated source.

use super::circular::{self, Angle};
use super::integer::{self, Sign};
use super::number::{Arithmetic, Flag, Real, Word};
use super::remainder::{self, Division};
use super::{Kind, Routine, Row, Visitor, exact, exponential, logarithm, power, special};
use crate::ir::Op;

macro_rules! routine {
    (
        $routine:ident $name:ident($($arg:ident),+) [$($doc:literal)*] $op:expr, $takes:expr, $gives:expr, $from:path, $to:path,
        $usual:expr $(, $is_rare:expr, $rare:expr)?
    ) => {
        pub struct $routine;

        // A build without optimisation gains nothing from a copy for each instruction set.
        impl Routine for $routine {
            const ROW: Row = Row {
                name: stringify!($name),
                summary: concat!($($doc),*),
                op: $op,
                operands: &[$(stringify!($arg)),+],
                takes: $takes,
                gives: $gives,
            };

            #[cfg_attr(not(debug_assertions), inline(always))]
            fn usual<A: Arithmetic>([$($arg,)+ ..]: [Word<A>; 3]) -> Word<A> {
                $(let $arg = $from($arg);)+
                $to($usual)
            }

            routine!(@rare [$($arg)+] $from, $to $(, $is_rare, $rare)?);
        }
    };
    (@rare [$($arg:ident)+] $from:path, $to:path) => {};
    (@rare [$($arg:ident)+] $from:path, $to:path, $is_rare:expr, $rare:expr) => {
        const HAS_RARE_PATH: bool = true;

        #[cfg_attr(not(debug_assertions), inline(always))]
        #[allow(unused_variables)]
        fn is_rare<A: Arithmetic>([$($arg,)+ ..]: [Word<A>; 3]) -> Option<Flag<A>> {
            $(let $arg = $from($arg);)+
            Some($is_rare)
        }

        #[cfg_attr(not(debug_assertions), inline(always))]
        #[allow(unused_variables)]
        fn rare<A: Arithmetic>([$($arg,)+ ..]: [Word<A>; 3]) -> Word<A> {
            $(let $arg = $from($arg);)+
            $to($rare)
        }
    };
}

#[inline(always)]
fn float_result<A: Arithmetic>(result: Real<A>) -> Word<A> {
    result.flushed_if_pinned().bits()
}

macro_rules! table {
    (
        functions { $(
            $(#[doc = $doc:literal])+ $math:ident $name:ident($x:ident $(, $y:ident)?) is $definition:expr
            => $usual:expr $(, unless $is_rare:expr => $rare:expr)?;
        )+ }
        operations { $(
            $(#[doc = $op_doc:literal])+ $op:ident $op_name:ident $op_args:tt
            => $op_usual:expr $(, unless $op_is_rare:expr => $op_rare:expr)?;
        )+ }
        parts { $($(#[doc = $part_doc:literal])+ $part:ident $part_name:ident $part_args:tt -> $gives:ident => $part_usual:expr;)+ }
        integers $integers:tt
    ) => {
        /// The functions of floats that are no more than a routine. `docs/functions.md` gives their accuracy.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Math {
            $($(#[doc = $doc])+ $math,)+
        }

        impl Math {
            #[cfg(test)]
            pub const ALL: &[Math] = &[$(Math::$math),+];

            pub fn row(self) -> Row {
                match self {
                    $(Math::$math => $math::ROW,)+
                }
            }

            /// The function's value in `float64`, apart from its routine. It ignores an operand that it does not take.
            pub fn definition(self, first: f64, second: f64) -> f64 {
                match self {
                    $(Math::$math => {
                        let [$x, $($y,)? ..] = [first, second];
                        $definition
                    })+
                }
            }
        }

        $(routine! {
            $math $name($x $(, $y)?) [$($doc)+] Some(Op::Math(Math::$math)), Kind::Float, Kind::Float, Word::as_float, float_result,
            $usual $(, $is_rare, $rare)?
        })+
        $(routine! {
            $op $op_name $op_args [$($op_doc)+] Some(Op::$op), Kind::Float, Kind::Float, Word::as_float, float_result,
            $op_usual $(, $op_is_rare, $op_rare)?
        })+
        $(routine! {
            $part $part_name $part_args [$($part_doc)+] None, Kind::Float, table!(@kind $gives), Word::as_float, Word::from,
            $part_usual
        })+
        table!(@integers signed Signed $integers);
        table!(@integers unsigned Unsigned $integers);

        pub fn visit_all(visitor: &mut impl Visitor) {
            $(visitor.visit::<$math>();)+
            $(visitor.visit::<$op>();)+
            $(visitor.visit::<$part>();)+
            signed::visit_all(visitor);
            unsigned::visit_all(visitor);
        }
    };
    (@integers $module:ident $sign:ident { $(
        $(#[doc = $doc:literal])+ $routine:ident $name:ident $args:tt $(is $op:path)?
        => $usual:expr $(, unless $is_rare:expr => $rare:expr)?;
    )+ }) => {
        pub mod $module {
            use super::*;

            const SIGN: Sign = Sign::$sign;

            $(routine! {
                $routine $name $args [$($doc)+] table!(@optional $($op)?), Kind::Integer(SIGN), Kind::Integer(SIGN), Word::from, Word::from,
                $usual $(, $is_rare, $rare)?
            })+

            pub fn visit_all(visitor: &mut impl Visitor) {
                $(visitor.visit::<$routine>();)+
            }
        }
    };
    (@kind Float) => { Kind::Float };
    (@kind Bits) => { Kind::Integer(Sign::Unsigned) };
    (@optional) => { None };
    (@optional $op:path) => { Some($op) };
}

fn logaddexp(x: f64, y: f64) -> f64 {
    let (high, low) = if x < y { (y, x) } else { (x, y) };
    match high - low {
        _ if x == y => high + std::f64::consts::LN_2,
        // The gap's rounding would show.
        gap if gap > 2.0 && high.abs() < 1.0 => high + libm::log1p(libm::exp(low) * libm::exp(-high)),
        gap => high + libm::log1p(libm::exp(-gap)),
    }
}

/// As SciPy defines it.
fn rel_entr(x: f64, y: f64) -> f64 {
    match x / y {
        _ if x.is_nan() || y.is_nan() => f64::NAN,
        _ if x == 0.0 && y >= 0.0 => 0.0,
        _ if x <= 0.0 || y <= 0.0 => f64::INFINITY,
        0.5..2.0 => x * libm::log1p((x - y) / y),
        ratio if ratio.is_normal() => x * libm::log(ratio),
        _ => x * (libm::log(x) - libm::log(y)),
    }
}

table! {
    functions {
        /// `e^x`, as a power of two times a polynomial.
        Exp exp(x) is libm::exp(x) => exponential::exp(x);
        /// `2^x`, as a power of two times a polynomial.
        Exp2 exp2(x) is libm::exp2(x) => exponential::exp2(x);
        /// `2^x`, where a subnormal result may be zero, and one just short of overflow has only four digits.
        Exp2Flush exp2_flush(x) is libm::exp2(x) => exponential::exp2_flush(x);
        /// `e^x - 1`, which keeps its digits near zero.
        Expm1 expm1(x) is libm::expm1(x) => exponential::expm1(x);
        /// The hyperbolic sine: a polynomial under 1, and else from `e^|x|`.
        Sinh sinh(x) is libm::sinh(x) => exponential::sinh(x);
        /// The hyperbolic cosine, from `e^|x|`.
        Cosh cosh(x) is libm::cosh(x) => exponential::cosh(x);
        /// The hyperbolic tangent: a polynomial near zero, and else `1 - 2 / (e^2|x| + 1)`.
        Tanh tanh(x) is libm::tanh(x) => exponential::tanh(x);
        /// `1 / (1 + e^-x)`, from `e^-|x|`, which cannot overflow.
        Expit expit(x) is libm::exp(x.min(0.0)) / (1.0 + libm::exp(-x.abs())) => exponential::expit(x);
        /// `log(e^x + e^y)`, as the larger plus `log1p` of their ratio.
        Logaddexp logaddexp(x, y) is logaddexp(x, y) => exponential::logaddexp(x, y);

        /// The natural logarithm. For `x = (1 + f) 2^n`, it is `n log(2) + 2 atanh(f / (2 + f))`.
        Log log(x) is libm::log(x) => logarithm::log(x);
        /// The logarithm to base 2. For `x = (1 + f) 2^n`, it is `n + log2(1 + f)`.
        Log2 log2(x) is libm::log2(x) => logarithm::log2(x);
        /// The logarithm to base 10, which is exact at its powers.
        Log10 log10(x) is libm::log10(x) => logarithm::log10(x);
        /// `log(1 + x)`, without rounding that sum.
        Log1p log1p(x) is libm::log1p(x) => logarithm::log1p(x);
        /// The inverse hyperbolic sine, as `log1p(x + x^2 / (1 + sqrt(1 + x^2)))`.
        Asinh asinh(x) is libm::asinh(x) => logarithm::asinh(x);
        /// The inverse hyperbolic cosine, as `log1p(t + sqrt(t^2 + 2t))` for `t = x - 1`.
        // libm gives a number for some negative arguments.
        Acosh acosh(x) is if x < 1.0 { f64::NAN } else { libm::acosh(x) } => logarithm::acosh(x);
        /// The inverse hyperbolic tangent, as `log1p(2x / (1 - x)) / 2`.
        Atanh atanh(x) is libm::atanh(x) => logarithm::atanh(x);
        /// `log(p / (1 - p))`, which keeps its digits near a half.
        Logit logit(p)
            is if p < 0.25 { libm::log(p / (1.0 - p)) } else { libm::log1p((2.0 * p - 1.0) / (1.0 - p)) }
            => logarithm::logit(p);
        /// `x log(x / y)`, which keeps its digits where the two are close. It is infinite where either is negative.
        RelEntr rel_entr(x, y) is rel_entr(x, y) => logarithm::rel_entr(x, y);

        /// The sine. Whole quarter turns come off the angle, and a polynomial takes the rest.
        Sin sin(x) is libm::sin(x) => Angle::of(x).sin(), unless circular::is_wide(x) => Angle::of_wide(x).sin();
        /// The cosine. Whole quarter turns come off the angle, and a polynomial takes the rest.
        Cos cos(x) is libm::cos(x) => Angle::of(x).cos(), unless circular::is_wide(x) => Angle::of_wide(x).cos();
        /// The tangent. Whole quarter turns come off the angle, and the rest is a sine over a cosine.
        Tan tan(x) is libm::tan(x) => Angle::of(x).tan(), unless circular::is_wide(x) => Angle::of_wide(x).tan();
        /// The inverse sine: a polynomial up to a half, and else by the half angle.
        Asin asin(x) is libm::asin(x) => circular::asin(x);
        /// The inverse cosine: a polynomial up to a half, and else by the half angle.
        Acos acos(x) is libm::acos(x) => circular::acos(x);
        /// The inverse tangent: a polynomial in `x`, or in `1 / x` if that is smaller.
        Atan atan(x) is libm::atan(x) => circular::atan(x);

        /// The cube root: a polynomial, and then Newton's method.
        Cbrt cbrt(x) is libm::cbrt(x) => power::cbrt(x);
        /// `1 / sqrt(x)`.
        Rsqrt rsqrt(x) is 1.0 / x.sqrt() => 1.0 / x.sqrt();
        /// `x^y`, for a `y` that is not zero and at most 2.5 in size, as `2^(y log2(x))`.
        ModestPow modest_pow(x, y) is libm::pow(x, y)
            => power::modest_pow(x, y), unless power::is_extreme(x) => power::pow(x, y);

        /// The error function: a polynomial under 1, and else 1 less two to a polynomial.
        Erf erf(x) is libm::erf(x) => special::erf(x);
        /// `1 - erf(x)`, as `e^-x^2` times a slowly changing factor.
        Erfc erfc(x) is libm::erfc(x) => special::erfc(x);
        /// `log(|gamma(x)|)`: a ratio of polynomials up to 8, and then Stirling's series.
        Gammaln gammaln(x) is if x.is_finite() { libm::lgamma(x) } else { x }
            => special::gammaln(x), unless x.lt(0.0) => special::reflected_gammaln(x);
    }
    operations {
        /// `x^y` with the special cases of C's `pow`, as `e^(y log(x))`. The logarithm has a high and a low part.
        Pow pow(x, y) => power::pow(x, y);
        /// The angle of the point `(x, y)`: a polynomial in the smaller over the larger, moved to its octant.
        Atan2 atan2(y, x) => circular::atan2(y, x);
        /// `sqrt(x^2 + y^2)`, scaled so that the squares stay in range.
        Hypot hypot(x, y) => power::hypot(x, y);
        /// `x / y` rounded down, from the exact remainder.
        FloorDiv floor_div(x, y) => Division::short(x, y).floor, unless remainder::is_long(x, y) => Division::long(x, y).floor;
        /// The remainder with the sign of the divisor.
        Mod mod(x, y) => Division::short(x, y).modulo, unless remainder::is_long(x, y) => Division::long(x, y).modulo;
        /// What the rounded `a + b` dropped of `b`, as in Kahan's sum.
        AddError add_error(a, b) => exact::add_error(a, b);
        /// `a / b`, correctly rounded.
        Div div(a, b) => a / b;
        /// The square root, correctly rounded.
        Sqrt sqrt(x) => x.sqrt();
    }
    parts {
        /// The natural logarithm, given a device's own `log2(x)`, which is too rough between a half and 2.
        LogFromLog2 log_from_log2(x, rough_log2) -> Float => logarithm::log_from_log2(x, rough_log2).bits();
        /// The bits of the nearest float16, ties to even.
        Float16Bits float16_bits(x) -> Bits => integer::float16_bits(x);
        /// The bits of the nearest bfloat16, ties to even.
        Bfloat16Bits bfloat16_bits(x) -> Bits => integer::bfloat16_bits(x);
    }
    integers {
        /// `x / y` rounded down, or 0 if `y` is.
        FloorDiv floor_div(x, y) is Op::FloorDiv => integer::divide(SIGN, x, y).0;
        /// The remainder with the sign of the divisor, or 0 if that is.
        Mod mod(x, y) is Op::Mod => integer::divide(SIGN, x, y).1;
        /// The largest word over `|y|`, with which a product divides by `y`.
        Reciprocal reciprocal(y) is Op::Reciprocal => integer::reciprocal(SIGN, y);
        /// `x / y` rounded down, or 0 if `y` is. The product with the reciprocal is at most 1 short (Barrett).
        FloorDivBy floor_div_by(x, y, reciprocal) => integer::divide_by(SIGN, x, y, reciprocal).0,
            unless integer::is_not_positive(SIGN, y) => integer::divide(SIGN, x, y).0;
        /// The remainder with the sign of the divisor, or 0 if that is, by a product with its reciprocal (Barrett).
        ModBy mod_by(x, y, reciprocal) => integer::divide_by(SIGN, x, y, reciprocal).1,
            unless integer::is_not_positive(SIGN, y) => integer::divide(SIGN, x, y).1;
        /// `x^y` by squaring. A negative exponent gives the truncated result.
        Pow pow(x, y) is Op::Pow => integer::short_pow(x, y), unless integer::is_long_exponent(y) => integer::long_pow(SIGN, x, y);
        /// The high word of the product of two unsigned words.
        MulHigh mul_high(a, b) is Op::MulHigh => integer::mul_high(a, b);
    }
}
