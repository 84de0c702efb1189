//! How far from its definition each operation may be, for the tests of every backend. `docs/functions.md` states the same.

use super::library::MODEST_EXPONENT;
use super::{Format, Math, Op, Scalar, Ty, eval};

/// What a device does with subnormal numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subnormals {
    Kept,
    MayFlush,
}

pub fn least_normal(ty: Ty) -> f64 {
    if ty == Ty::F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE }
}

pub fn is_subnormal(value: Scalar) -> bool {
    value.ty.is_float() && value.to_float() != 0.0 && value.to_float().abs() < least_normal(value.ty)
}

/// Whether `op` promises anything for these operands.
pub fn is_defined(op: Op, [a, b, _]: [Scalar; 3]) -> bool {
    let least = least_normal(a.ty);
    match op {
        Op::Div if !b.ty.is_float() => b.bits != 0,
        Op::QuickDiv => (least..1.0 / least).contains(&b.to_float().abs()),
        Op::Math(Math::Exp2Flush) => !(1.5..2.0).contains(&(a.to_float() + least.log2())),
        Op::Math(Math::ModestPow) => (1e-6..=MODEST_EXPONENT).contains(&b.to_float().abs()),
        Op::Pinned(&op) => {
            let is_flushed = |x: Scalar| x.bits == 0 || x.to_float().abs() > least || x.to_float().is_nan();
            [a, b][..op.arity()].iter().all(|&x| is_flushed(x)) && is_defined(op, [a, b, b])
        }
        _ => true,
    }
}

/// The most that a float result may be out, in units of the last place.
pub fn tolerance(op: Op, [a, b, _]: [Scalar; 3], expected: f64) -> f64 {
    let (ty, a, b) = (a.ty, a.to_float(), b.to_float());
    match op {
        Op::Math(Math::Exp | Math::Exp2 | Math::Exp2Flush) if ty == Ty::F32 => 4.0 + 2.0 * a.abs().min(200.0),
        Op::Math(Math::Erfc | Math::Gammaln | Math::Logit | Math::Logaddexp) => 8.0,
        Op::Math(_) | Op::Pow | Op::Atan2 | Op::Hypot => 4.0,
        Op::Div if expected.mul_add(b, -a) == 0.0 && a.abs().min(expected.abs()) > 1e-28 => 0.0,
        Op::Sqrt if expected.mul_add(expected, -a) == 0.0 && a.abs() > 1e-28 => 0.0,
        Op::Div | Op::Sqrt => 2.0,
        Op::QuickDiv => 3.0,
        Op::FloorDiv if expected.abs() > 1e6 => 2.0,
        _ => 0.0,
    }
}

/// How far `found` is from `expected`, in units of the last place: of the result, or of its larger term where `op` is a
/// sum that may cancel. A NaN, an infinity or a zero's sign that is wrong is infinitely far.
pub fn error(op: Op, [a, b, _]: [Scalar; 3], found: Scalar, expected: f64) -> f64 {
    let (format, x) = (Format::of(found.ty), found.to_float());
    let rounded = Scalar::float(found.ty, expected);
    if x.is_nan() || expected.is_nan() || expected.is_infinite() || x == 0.0 && rounded.to_float() == 0.0 {
        let unsigned = matches!(op, Op::Min | Op::Max) && x == expected;
        return if found == rounded || x.is_nan() && expected.is_nan() || unsigned { 0.0 } else { f64::INFINITY };
    }
    let term = match op {
        Op::Math(Math::Logaddexp) => a.to_float().max(b.to_float()).abs(),
        Op::Math(Math::Gammaln) if a.to_float() < 0.0 => libm::lgamma(1.0 - a.to_float()).abs() + 2.0,
        _ => 0.0,
    };
    let exponent = libm::ilogb(expected.abs().max(term).max(least_normal(found.ty)));
    let unit = libm::ldexp(1.0, exponent - format.fraction as i32);
    match (x.is_infinite(), found == rounded) {
        (true, true) => 0.0,
        (true, false) => found.bits.abs_diff(rounded.bits) as f64,
        (false, _) => (x - expected).abs() / unit,
    }
}

/// Whether a backend may give `found` where the definition gives `expected`.
pub fn agrees(op: Op, operands: [Scalar; 3], found: Scalar, expected: Scalar, subnormals: Subnormals) -> bool {
    let (x, y, flushes) = (found.to_float(), expected.to_float(), subnormals == Subnormals::MayFlush);
    match op {
        _ if found == expected || x.is_nan() && y.is_nan() || !is_defined(op, operands) => true,
        Op::Pinned(_) => false,
        // A subnormal ratio counts for nothing there.
        Op::Math(Math::Logaddexp) if flushes && (x - y).abs() < least_normal(found.ty) => true,
        _ if x == 0.0 && is_subnormal(expected) && (flushes || op == Op::Math(Math::Exp2Flush)) => true,
        Op::PackHalves(dtype) => (0..2).all(|at| {
            let [found, expected] = [found, expected].map(|word| eval(Op::Unpack(dtype, at), Ty::F32, &[word]));
            agrees(Op::Narrow(dtype), operands, found, expected, subnormals)
        }),
        _ if !expected.ty.is_float() => false,
        // A result that rounds to infinity may be found just short of it.
        _ if y.is_infinite() && x.is_finite() => {
            found.bits.abs_diff(expected.bits) as f64 <= tolerance(op, operands, y)
        }
        _ => error(op, operands, found, y) <= tolerance(op, operands, y),
    }
}

pub fn show(value: Scalar) -> String {
    if value.ty.is_float() { format!("{:?}", value.to_float()) } else { value.to_int().to_string() }
}
