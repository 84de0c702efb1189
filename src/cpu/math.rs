//! Library functions as straight-line arithmetic, which vectorises: an argument reduction, then a power series.

/// The series coefficients `1 / k!`.
const INVERSE_FACTORIALS: [f64; 20] = {
    let (mut table, mut factorial, mut k) = ([1.0; 20], 1.0, 1);
    while k < table.len() {
        factorial *= k as f64;
        table[k] = 1.0 / factorial;
        k += 1;
    }
    table
};

/// The series coefficients of `2^r`.
const EXP2_SERIES: [f64; 20] = {
    let (mut table, mut k) = ([1.0; 20], 1);
    while k < table.len() {
        table[k] = table[k - 1] * std::f64::consts::LN_2 / k as f64;
        k += 1;
    }
    table
};

/// Fewer that do for a float32: fitted for the least relative error up to `|r| = 1/2`, which is 9.2e-8.
const EXP2_FITTED: [f64; 6] = [1.0, 0.693_146_98, 0.240_222_42, 0.055_507_336, 0.009_671_513, 0.001_326_472_7];

/// The polynomial in `$x` whose coefficients, from the constant term, are `$coefficient` for each `$k`.
macro_rules! series {
    ($x:expr, |$k:ident| $coefficient:expr, [$last:literal]) => {
        const {
            let $k: usize = $last;
            ($coefficient) as F
        }
    };
    ($x:expr, |$k:ident| $coefficient:expr, [$first:literal $($rest:literal)+]) => {
        series!($x, |$k| $coefficient, [$($rest)+]).mul_add($x, series!($x, |$k| $coefficient, [$first]))
    };
}

macro_rules! functions {
    ($module:ident, $float:ident, $bits:ty, ln_2_rest: $ln_2_rest:expr, half_pi_rest: $half_pi_rest:expr,
     exp: $exp:tt, exp2: $exp2_coefficients:ident $exp2:tt, log: $log:tt, sin: $sin:tt, cos: $cos:tt) => {
        pub mod $module {
            use std::$float::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, LN_2, LOG2_E};

            use super::{INVERSE_FACTORIALS, $exp2_coefficients};

            type F = $float;

            const FRACTION: u32 = F::MANTISSA_DIGITS - 1;
            const BIAS: $bits = F::MAX_EXP as $bits - 1;
            /// What `LN_2` lacks of the true logarithm.
            const LN_2_REST: F = $ln_2_rest;
            /// The same for `FRAC_PI_2`, in two parts.
            const HALF_PI_REST: [F; 2] = $half_pi_rest;
            /// The largest argument of [`sin`] and [`cos`].
            pub const WIDEST_ANGLE: F = (1u64 << (FRACTION * 2 / 3)) as F;
            /// Adding this rounds to a whole number, and leaves that in the low bits.
            const ROUNDER: F = (3u64 << (FRACTION - 1)) as F;
            /// Past this power of two, in either direction, every result is zero or infinite.
            const REACH: F = (BIAS + FRACTION as $bits + 4) as F;

            /// `x` within `limit` of zero. NaN stays.
            #[inline(always)]
            fn within(x: F, limit: F) -> F {
                let x = if limit < x { limit } else { x };
                if -limit > x { -limit } else { x }
            }

            /// `x` times two to the whole number in `rounded`. Two factors reach subnormals and infinity.
            #[inline(always)]
            fn scale(x: F, rounded: F) -> F {
                let both = rounded.to_bits().wrapping_sub(ROUNDER.to_bits() - 2 * BIAS);
                x * F::from_bits(both >> 1 << FRACTION) * F::from_bits((both - (both >> 1)) << FRACTION)
            }

            /// `(exp(r) - 1) / r` for `|r|` up to `ln(2) / 2`.
            #[inline(always)]
            fn exp_slope(r: F) -> F {
                series!(r, |k| INVERSE_FACTORIALS[k], $exp)
            }

            /// Two to a power of at most a half.
            #[inline(always)]
            fn near_exp2(r: F) -> F {
                series!(r, |k| $exp2_coefficients[k], $exp2)
            }

            /// `r` and the rounded `n` of `x = r + n ln(2)`.
            #[inline(always)]
            fn reduce(x: F) -> (F, F) {
                let x = within(x, REACH * LN_2);
                let rounded = x.mul_add(LOG2_E, ROUNDER);
                let n = rounded - ROUNDER;
                (n.mul_add(-LN_2_REST, n.mul_add(-LN_2, x)), rounded)
            }

            #[inline(always)]
            pub fn exp(x: F) -> F {
                let (r, rounded) = reduce(x);
                scale(exp_slope(r).mul_add(r, 1.0), rounded)
            }

            #[inline(always)]
            pub fn exp2(x: F) -> F {
                let x = within(x, REACH);
                let rounded = x + ROUNDER;
                scale(near_exp2(x - (rounded - ROUNDER)), rounded)
            }

            /// Takes one factor for the power of two, so a result under the least normal number is zero.
            #[inline(always)]
            pub fn exp2_flush(x: F) -> F {
                let x = if -(BIAS as F) > x { -(BIAS as F) } else { x };
                let rounded = (if (BIAS as F) < x { BIAS as F } else { x }) + (ROUNDER + BIAS as F);
                near_exp2(x - (rounded - (ROUNDER + BIAS as F))) * F::from_bits(rounded.to_bits() << FRACTION)
            }

            #[inline(always)]
            pub fn expm1(x: F) -> F {
                let (r, rounded) = reduce(x);
                let (small, power) = (exp_slope(r) * r, scale(1.0, rounded));
                let result = if x > 64.0 { scale(small + 1.0, rounded) } else { small.mul_add(power, power - 1.0) };
                result.copysign(x)
            }

            #[inline(always)]
            pub fn tanh(x: F) -> F {
                let grown = expm1(2.0 * within(x, 20.0).abs());
                (grown / (grown + 2.0)).copysign(x)
            }

            /// The sine of `x` and `quarters` right angles more.
            #[inline(always)]
            fn turned_sin(x: F, quarters: $bits) -> F {
                let rounded = x.mul_add(FRAC_2_PI, ROUNDER);
                let (n, quarters) = (ROUNDER - rounded, rounded.to_bits().wrapping_add(quarters));
                let r = n.mul_add(HALF_PI_REST[1], n.mul_add(HALF_PI_REST[0], n.mul_add(FRAC_PI_2, x)));
                let z = -(r * r);
                let sin = (r * z).mul_add(series!(z, |k| INVERSE_FACTORIALS[k], $sin), r);
                let near = if quarters & 1 == 0 { sin } else { series!(z, |k| INVERSE_FACTORIALS[k], $cos) };
                if quarters & 2 == 0 { near } else { -near }
            }

            #[inline(always)]
            pub fn sin(x: F) -> F {
                if x == 0.0 { x } else { turned_sin(x, 0) }
            }

            #[inline(always)]
            pub fn cos(x: F) -> F {
                turned_sin(x, 1)
            }

            /// `n` and `log(m)` of `x = m 2^n`, with `m` near 1. For zero, infinity and so on, `n` is the logarithm.
            #[inline(always)]
            fn split_log(x: F) -> (F, F) {
                let tiny = x < F::MIN_POSITIVE;
                let normal = if tiny { x * (1u64 << FRACTION) as F } else { x };
                let shifted = normal.to_bits().wrapping_add((BIAS << FRACTION) - FRAC_1_SQRT_2.to_bits());
                let n = (shifted >> FRACTION) as i32 - BIAS as i32 - if tiny { FRACTION as i32 } else { 0 };
                let f = F::from_bits((shifted & ((1 << FRACTION) - 1)) + FRAC_1_SQRT_2.to_bits()) - 1.0;
                // log(1 + f) = 2 atanh(s), and 2 s = f - s f.
                let s = f / (2.0 + f);
                let rest = s * s * series!(s * s, |k| 2.0 / k as f64, $log);
                let n = if x < F::INFINITY { n as F } else { x };
                let n = if x == 0.0 { F::NEG_INFINITY } else { n };
                (if x < 0.0 { F::NAN } else { n }, s.mul_add(rest - f, f))
            }

            #[inline(always)]
            pub fn log(x: F) -> F {
                let (n, rest) = split_log(x);
                n.mul_add(LN_2, rest)
            }

            #[inline(always)]
            pub fn log2(x: F) -> F {
                let (n, rest) = split_log(x);
                rest.mul_add(LOG2_E, n)
            }

            /// The logarithm of the rounded `1 + x`, corrected by what the rounding dropped.
            #[inline(always)]
            pub fn log1p(x: F) -> F {
                let sum = 1.0 + x;
                let correction = (x - (sum - 1.0)) / sum;
                (log(sum) + if correction.is_nan() { 0.0 } else { correction }).copysign(x)
            }
        }
    };
}

functions!(
    single, f32, u32, ln_2_rest: -1.904_654_2e-9, half_pi_rest: [-4.371_139e-8, -1.715_124_5e-15],
    exp: [1 2 3 4 5 6 7], exp2: EXP2_FITTED [0 1 2 3 4 5], log: [3 5 7 9], sin: [3 5 7 9], cos: [0 2 4 6 8 10]
);
functions!(
    double, f64, u64, ln_2_rest: 2.319_046_813_846_299_6e-17,
    half_pi_rest: [6.123_233_995_736_766e-17, -1.497_384_904_859_169_8e-33],
    exp: [1 2 3 4 5 6 7 8 9 10 11 12 13], exp2: EXP2_SERIES [0 1 2 3 4 5 6 7 8 9 10 11 12 13],
    log: [3 5 7 9 11 13 15 17 19 21],
    sin: [3 5 7 9 11 13 15 17], cos: [0 2 4 6 8 10 12 14 16]
);

/// Functions of `f32` that are computed in `f64`, whose spare digits make up for a plain formula.
pub mod widened {
    use std::f64::consts::{FRAC_2_SQRT_PI, LOG10_E};

    use super::double::{exp, exp2, expm1, log, log2};

    type F = f64;

    #[inline(always)]
    pub fn log10(x: f32) -> f32 {
        (log(x as F) * LOG10_E) as f32
    }

    #[inline(always)]
    pub fn sinh(x: f32) -> f32 {
        let grown = expm1((x as F).abs());
        ((0.5 * grown * (1.0 + 1.0 / (grown + 1.0))) as f32).copysign(x)
    }

    #[inline(always)]
    pub fn cosh(x: f32) -> f32 {
        let grown = exp(x as F);
        (0.5 * (grown + 1.0 / grown)) as f32
    }

    /// By the series whose terms are all positive. From 4 on, the result rounds to 1.
    #[inline(always)]
    pub fn erf(x: f32) -> f32 {
        const fn coefficient(k: usize) -> F {
            if k == 0 { FRAC_2_SQRT_PI } else { coefficient(k - 1) / (k as F + 0.5) }
        }
        let near = if 4.0 < x.abs() { 4.0 } else { x.abs() as F };
        let square = near * near;
        let sum = series!(square, |k| coefficient(k), [
            0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35 36 37 38
            39 40 41 42 43 44 45 46
        ]);
        ((near * sum * exp(-square)) as f32).copysign(x)
    }

    /// With the special cases of C's `pow`.
    #[inline(always)]
    pub fn pow(x: f32, y: f32) -> f32 {
        let one = (y == 0.0) | (x == 1.0) | (x == -1.0) & y.is_infinite();
        let magnitude = if one { 1.0 } else { exp2(y as F * log2(x.abs() as F)) as f32 };
        let whole = y.trunc() == y;
        let signed = if whole & ((0.5 * y).trunc() != 0.5 * y) { magnitude.copysign(x) } else { magnitude };
        if !whole & (x < 0.0) & x.is_finite() { f32::NAN } else { signed }
    }
}
