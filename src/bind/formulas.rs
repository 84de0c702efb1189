//! The elementwise functions that are not one scalar operation, with NumPy's answers for special values.
//!
//! Operands already have one type. The same formulas serve kernels and the host's numbers.

use std::f64::consts::PI;

use super::Binder;
use super::args::Args;
use super::rules::formula;
use super::value::Value;
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::ir::library::MODEST_EXPONENT;
use crate::ir::{Ir, Math, Op, Ty, Val};

/// `x` in the register type of `dtype`, such that narrowing it to `dtype` rounds as if straight from `x`.
///
/// Rounding to the nearest `F32` could make a tie for a half float where there was none. Rounding to odd cannot, as
/// long as it leaves two bits more than the half has (Boldo and Melquiond, 2008).
pub fn cast_for(ir: &mut Ir, x: Val, dtype: DType) -> Val {
    let (from, nearest) = (ir.ty(x), ir.cast(x, Ty::of(dtype)));
    let odd = match (from, dtype) {
        (Ty::F64, DType::F16 | DType::BF16) => {
            // 14 bits fit an `F32` even among the subnormals of `bfloat16`.
            let bits = ir.bitcast(x, Ty::U64);
            let bits = round_to_odd(ir, bits, 53 - 14);
            ir.bitcast(bits, Ty::F64)
        }
        // An integer that an `F32` cannot hold is infinite as a `float16`.
        (Ty::I32 | Ty::U32 | Ty::I64 | Ty::U64, DType::BF16) => {
            let size = ir.abs(nearest);
            (24..8 * from.bytes() as i32).step_by(14).fold(x, |smaller, power| {
                let (least, odd) = (ir.float(Ty::F32, 2f64.powi(power)), round_to_odd(ir, x, power - 10));
                let large = ir.le(least, size);
                ir.select(large, odd, smaller)
            })
        }
        _ => return nearest,
    };
    // Any other value keeps all its digits, for a number that takes part in arithmetic before it is narrowed.
    let bits = ir.bitcast(nearest, Ty::U32);
    let low_bits = ir.with(Op::And, bits, 0xfff);
    let (may_tie, odd) = (ir.with(Op::Eq, low_bits, 0), ir.cast(odd, Ty::F32));
    ir.select(may_tie, odd, nearest)
}

/// The integer `x` without its lowest `count` bits, and with the next one set if any of those was.
fn round_to_odd(ir: &mut Ir, x: Val, count: i32) -> Val {
    let mask = (1i128 << count) - 1;
    let low = ir.with(Op::And, x, mask);
    let carried = ir.with(Op::Add, low, mask);
    let marked = ir.or(x, carried);
    ir.with(Op::And, marked, !mask)
}

/// `op`, or for `Bool`s its logical counterpart.
fn or_logical(ir: &mut Ir, op: Op, logical: Op, x: &[Val]) -> Val {
    ir.apply(if ir.ty(x[0]) == Ty::Bool { logical } else { op }, x)
}

pub fn add(ir: &mut Ir, x: &[Val]) -> Val {
    or_logical(ir, Op::Add, Op::Or, x)
}

pub fn multiply(ir: &mut Ir, x: &[Val]) -> Val {
    or_logical(ir, Op::Mul, Op::And, x)
}

pub fn minimum(ir: &mut Ir, x: &[Val]) -> Val {
    or_logical(ir, Op::Min, Op::And, x)
}

pub fn maximum(ir: &mut Ir, x: &[Val]) -> Val {
    or_logical(ir, Op::Max, Op::Or, x)
}

pub fn skipping_nan(ir: &mut Ir, x: &[Val], choose: fn(&mut Ir, &[Val]) -> Val) -> Val {
    let filled = [(x[0], x[1]), (x[1], x[0])].map(|(own, other)| {
        let nan = is_nan(ir, own);
        ir.select(nan, other, own)
    });
    choose(ir, &filled)
}

pub fn abs(ir: &mut Ir, x: &[Val]) -> Val {
    if ir.ty(x[0]).is_float() || ir.ty(x[0]).is_signed_int() { ir.abs(x[0]) } else { x[0] }
}

pub fn sign(ir: &mut Ir, x: &[Val]) -> Val {
    let [minus_one, zero, one] = [-1, 0, 1].map(|value| ir.int(ir.ty(x[0]), value));
    if !ir.ty(x[0]).is_float() {
        let raised = if ir.ty(x[0]).is_signed_int() { ir.max(x[0], minus_one) } else { x[0] };
        return ir.min(raised, one);
    }
    let (negative, positive, nan) = (ir.lt(x[0], zero), ir.lt(zero, x[0]), ir.is_nan(x[0]));
    let neither = ir.select(nan, x[0], zero);
    let not_positive = ir.select(negative, minus_one, neither);
    ir.select(positive, one, not_positive)
}

pub fn signbit(ir: &mut Ir, x: &[Val]) -> Val {
    let bits = ir.bitcast(x[0], if ir.ty(x[0]) == Ty::F32 { Ty::I32 } else { Ty::I64 });
    ir.with(Op::Lt, bits, 0)
}

pub fn copysign(ir: &mut Ir, x: &[Val]) -> Val {
    let (magnitude, negative) = (ir.abs(x[0]), signbit(ir, &x[1..]));
    let negated = ir.neg(magnitude);
    ir.select(negative, negated, magnitude)
}

/// The remainder of the magnitudes, which is exact, with the sign of the dividend.
pub fn fmod(ir: &mut Ir, x: &[Val]) -> Val {
    let ty = ir.ty(x[0]);
    let magnitudes = [x[0], x[1]].map(|value| {
        let magnitude = abs(ir, &[value]);
        ir.cast(magnitude, unsigned(ty))
    });
    let remainder = ir.apply(Op::Mod, &magnitudes);
    let remainder = ir.cast(remainder, ty);
    let negative = if ty.is_float() { signbit(ir, x) } else { ir.with(Op::Lt, x[0], 0) };
    let negated = ir.neg(remainder);
    ir.select(negative, negated, remainder)
}

fn unsigned(ty: Ty) -> Ty {
    match ty {
        Ty::I32 => Ty::U32,
        Ty::I64 => Ty::U64,
        other => other,
    }
}

/// `op` of a float; anything else is whole already.
pub fn whole(ir: &mut Ir, op: Op, x: Val) -> Val {
    if ir.ty(x).is_float() { ir.apply(op, &[x]) } else { x }
}

pub fn scale(ir: &mut Ir, x: Val, factor: f64) -> Val {
    let factor = ir.float(ir.ty(x), factor);
    ir.mul(x, factor)
}

pub fn math(ir: &mut Ir, function: Math, x: Val) -> Val {
    ir.apply(Op::Math(function), &[x])
}

/// `x * logarithm(y)`, or 0 where `x` is, unless `y` is NaN.
pub fn times_logarithm(ir: &mut Ir, x: &[Val], logarithm: Math) -> Val {
    let (factor, zero, nan) = (math(ir, logarithm, x[1]), ir.int(ir.ty(x[0]), 0), ir.is_nan(x[1]));
    let (product, absent, unless_nan) = (ir.mul(x[0], factor), ir.eq(x[0], zero), ir.select(nan, x[1], zero));
    ir.select(absent, unless_nan, product)
}

pub fn softplus(ir: &mut Ir, x: &[Val]) -> Val {
    let zero = ir.int(ir.ty(x[0]), 0);
    ir.apply(Op::Math(Math::Logaddexp), &[zero, x[0]])
}

pub fn log_expit(ir: &mut Ir, x: &[Val]) -> Val {
    let negated = ir.neg(x[0]);
    let log = softplus(ir, &[negated]);
    ir.neg(log)
}

pub fn ndtr(ir: &mut Ir, x: &[Val]) -> Val {
    let (ty, exact) = (ir.ty(x[0]), -std::f64::consts::FRAC_1_SQRT_2);
    let rest = if ty == Ty::F32 { exact - f64::from(exact as f32) } else { 4.833646656726457e-17 };
    let [scale, rest, half, far] = [exact, rest, 0.5, -40.0].map(|number| ir.float(ty, number));
    let scaled = ir.mul(x[0], scale);
    let whole = ir.apply(Op::Math(Math::Erfc), &[scaled]);
    // In the tail, an error `e` in the argument `z` changes the result by the factor `1 - 2 z e`.
    let tail = ir.with(Op::Min, x[0], 0);
    let tail = ir.max(tail, far);
    let z = ir.mul(tail, scale);
    let negated = ir.neg(z);
    let error = ir.fma(tail, scale, negated);
    let error = ir.fma(tail, rest, error);
    let factor = ir.fma(negated, error, half);
    ir.mul(whole, factor)
}

pub fn entr(ir: &mut Ir, x: &[Val]) -> Val {
    let (negated, lowest) = (ir.neg(x[0]), ir.float(ir.ty(x[0]), f64::NEG_INFINITY));
    let (entropy, negative) = (times_logarithm(ir, &[negated, x[0]], Math::Log), ir.with(Op::Lt, x[0], 0));
    ir.select(negative, lowest, entropy)
}

/// NumPy's own formula, so its zeros are as inexact as NumPy's.
pub fn sinc(ir: &mut Ir, x: &[Val]) -> Val {
    let angle = scale(ir, x[0], PI);
    let (sine, one, at_zero) = (math(ir, Math::Sin, angle), ir.int(ir.ty(angle), 1), ir.with(Op::Eq, angle, 0));
    let ratio = ir.div(sine, angle);
    ir.select(at_zero, one, ratio)
}

pub fn nan_to_num(binder: &mut Binder, args: &Args) -> Checked<Value> {
    if binder.flag(args, "copy")? == Some(false) {
        let hint = "assign the result: `x[...] = nan_to_num(x)`";
        return Err(mistake!(Type, "`nan_to_num` does not work in place").with_hint(hint));
    }
    // The cast rounds a half float, which may make it infinite.
    let dtype = binder.own_type(&args[0])?;
    let x = binder.cast(&args[0], dtype)?;
    let largest = match dtype {
        DType::F16 => half::f16::MAX.into(),
        DType::BF16 => half::bf16::MAX.into(),
        DType::F32 => f32::MAX.into(),
        DType::F64 => f64::MAX,
        _ => return Ok(x),
    };
    let mut replacement = |name, default: f64| {
        let default = binder.constant(default);
        binder.cast(args.get(name).unwrap_or(&default), dtype)
    };
    let (nan, high, low) =
        (replacement("nan", 0.0)?, replacement("posinf", largest)?, replacement("neginf", -largest)?);
    Ok(formula!(binder, Where(IsFinite(x), x, Where(IsNan(x), nan, Where(Less(x, 0), low, high)))))
}

fn reciprocal(ir: &mut Ir, x: Val) -> Val {
    let one = ir.int(ir.ty(x), 1);
    ir.div(one, x)
}

pub fn is_nan(ir: &mut Ir, x: Val) -> Val {
    if ir.ty(x).is_float() { ir.is_nan(x) } else { ir.bool(false) }
}

pub fn is_finite(ir: &mut Ir, x: Val) -> Val {
    if ir.ty(x).is_float() { ir.is_finite(x) } else { ir.bool(true) }
}

pub fn is_inf(ir: &mut Ir, x: &[Val]) -> Val {
    let (finite, nan) = (is_finite(ir, x[0]), is_nan(ir, x[0]));
    let either = ir.or(finite, nan);
    ir.not(either)
}

/// The highest count that a shift of this type takes, and whether `count` is from 0 to that.
fn shift_limit(ir: &mut Ir, count: Val) -> (Val, Val) {
    let (ty, highest) = (ir.ty(count), 8 * ir.ty(count).bytes() as i128 - 1);
    let count = ir.cast(count, unsigned(ty));
    (ir.int(ty, highest), ir.with(Op::Le, count, highest))
}

fn shift_or_zero(ir: &mut Ir, op: Op, x: &[Val]) -> Val {
    let (shifted, zero, (_, within)) = (ir.apply(op, x), ir.int(ir.ty(x[0]), 0), shift_limit(ir, x[1]));
    ir.select(within, shifted, zero)
}

pub fn left_shift(ir: &mut Ir, x: &[Val]) -> Val {
    shift_or_zero(ir, Op::Shl, x)
}

pub fn right_shift(ir: &mut Ir, x: &[Val]) -> Val {
    if !ir.ty(x[0]).is_signed_int() {
        return shift_or_zero(ir, Op::Shr, x);
    }
    let (highest, within) = shift_limit(ir, x[1]);
    let count = ir.select(within, x[1], highest);
    ir.apply(Op::Shr, &[x[0], count])
}

/// `x ** exponent`, by squaring.
pub fn whole_power(ir: &mut Ir, x: Val, exponent: u64) -> Val {
    let one = ir.int(ir.ty(x), 1);
    (0..u64::BITS - exponent.leading_zeros()).rev().fold(one, |power, bit| {
        let square = ir.mul(power, power);
        if exponent >> bit & 1 == 1 { ir.mul(square, x) } else { square }
    })
}

/// `x ** exponent` of a float, without `pow` where something quicker is about as accurate.
pub fn constant_power(ir: &mut Ir, x: Val, exponent: f64) -> Option<Val> {
    let (ty, magnitude) = (ir.ty(x), exponent.abs());
    if (1e-6..=MODEST_EXPONENT).contains(&magnitude) && ![0.5, 1.0, 1.5, 2.0].contains(&magnitude) {
        let exponent = ir.float(ty, exponent);
        return Some(ir.apply(Op::Math(Math::ModestPow), &[x, exponent]));
    }
    if exponent >= -1.0 {
        let power = power_by_products(ir, x, exponent)?;
        return Some(if exponent < 0.0 { reciprocal(ir, power) } else { power });
    }
    // The power could leave the type's range where its reciprocal does not, so the base is first moved toward 1.
    let shift = 2.0 * (4.0 * ty.bytes() as f64 / magnitude).ceil();
    let (size, one) = (ir.abs(x), ir.int(ty, 1));
    let large = ir.lt(one, size);
    let [scale, scaled_one] = [shift, shift * magnitude].map(|power| {
        let [down, up] = [-power, power].map(|power| ir.float(ty, power.exp2()));
        ir.select(large, down, up)
    });
    let base = ir.mul(x, scale);
    let power = power_by_products(ir, base, exponent)?;
    Some(ir.div(scaled_one, power))
}

/// `x ** abs(exponent)`, if products and a square root make it.
fn power_by_products(ir: &mut Ir, x: Val, exponent: f64) -> Option<Val> {
    let magnitude = exponent.abs();
    Some(if magnitude.fract() == 0.0 && magnitude <= 8.0 {
        whole_power(ir, x, magnitude as u64)
    } else if exponent == 0.5 {
        // NumPy takes the root here too, with its answers for -0 and -inf.
        ir.apply(Op::Sqrt, &[x])
    } else if magnitude == 0.5 || magnitude == 1.5 {
        // These follow `pow`, which ignores the signs of -0 and -inf.
        let [lowest, highest] = [f64::NEG_INFINITY, f64::INFINITY].map(|value| ir.float(ir.ty(x), value));
        let is_lowest = ir.eq(x, lowest);
        let base = ir.select(is_lowest, highest, x);
        let root = ir.apply(Op::Sqrt, &[base]);
        if magnitude == 1.5 { ir.mul(base, root) } else { ir.abs(root) }
    } else {
        return None;
    })
}
