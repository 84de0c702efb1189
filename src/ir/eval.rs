//! Each operation on constants: the definition that folding uses and that backends are tested against.

use std::cmp::Ordering;

use half::{bf16, f16};

use super::library::{self, Double, compute, table};
use super::{Op, Scalar, Ty};
use crate::dtype::DType;

/// The value of `op` on `args`, as a `ty`. A leaf has none, and gives zero. Nor has an array's operation.
pub fn eval(op: Op, ty: Ty, args: &[Scalar]) -> Scalar {
    let arg = |at: usize| args.get(at).copied().unwrap_or(Scalar { ty, bits: 0 });
    let (a, b, c) = (arg(0), arg(1), arg(2));
    let (x, y, i, j, width) = (a.to_float(), b.to_float(), a.to_int(), b.to_int(), 8 * a.ty.bytes() as i128);
    let (float, int) = (|value| Scalar::float(ty, value), |value| Scalar::int(ty, value));
    let either = |of_floats, of_ints| if a.ty.is_float() { float(of_floats) } else { int(of_ints) };
    let order = if a.ty.is_float() { x.partial_cmp(&y) } else { Some(i.cmp(&j)) };
    match op {
        Op::Const(bits) => Scalar { ty, bits },
        Op::Input(_) | Op::Opaque => a,
        Op::Array(_) => b,
        Op::InLanesOf(..) => unreachable!("it is never folded"),
        Op::Cast => a.cast(ty),
        Op::Bitcast => Scalar { ty, bits: a.bits },
        Op::Select if a.bits != 0 => b,
        Op::Select => c,
        Op::Narrow(dtype) if dtype.is_float() => from_bits(dtype, half_bits(dtype, a)),
        Op::Narrow(dtype) => from_bits(dtype, a.bits),
        Op::Unpack(dtype, at) => from_bits(dtype, a.bits >> (8 * dtype.size() * usize::from(at))),
        Op::PackHalves(dtype) => Scalar { ty, bits: half_bits(dtype, a) | half_bits(dtype, b) << 16 },

        Op::Eq => Scalar::bool(order == Some(Ordering::Equal)),
        Op::Ne => Scalar::bool(order != Some(Ordering::Equal)),
        Op::Lt => Scalar::bool(order.is_some_and(Ordering::is_lt)),
        Op::Le => Scalar::bool(order.is_some_and(Ordering::is_le)),
        Op::Min | Op::Max if order.is_none() => float(f64::NAN),
        Op::Min => either(x.min(y), i.min(j)),
        Op::Max => either(x.max(y), i.max(j)),
        Op::Neg => either(-x, i.wrapping_neg()),
        Op::Abs => either(x.abs(), i.wrapping_abs()),
        Op::Add => either(x + y, i.wrapping_add(j)),
        Op::Sub => either(x - y, i.wrapping_sub(j)),
        Op::Mul => either(x * y, i.wrapping_mul(j)),
        Op::QuickDiv => float(x / y),
        Op::Div if ty.is_float() => float(x / y),
        Op::FloorDiv if ty.is_float() => float(floor_divide(x, y).0),
        Op::Mod if ty.is_float() => float(floor_divide(x, y).1),
        // libm loses up to nine bits for such an exponent.
        Op::Pow if ty == Ty::F64 && y.abs() > 2e9 => {
            Scalar { ty, bits: compute::<table::Pow, Double>([a.bits, b.bits, 0]) }
        }
        Op::Pow if ty.is_float() => float(libm::pow(x, y)),

        Op::Div | Op::FloorDiv | Op::Mod if j == 0 => int(0),
        Op::Div | Op::FloorDiv => int((i * j.signum()).div_euclid(j.abs())),
        Op::Mod => int((i % j + j) % j),
        Op::Reciprocal => int(((1 << width) - 1) / i.abs().max(1)),
        Op::MulHigh => int(i.wrapping_mul(j) >> width),
        Op::Pow if j < 0 && i.abs() != 1 => int(0),
        Op::Pow => int((0..64).rev().fold(1, |power: i128, bit| {
            power.wrapping_mul(power).wrapping_mul(if j.abs() >> bit & 1 == 1 { i } else { 1 })
        })),
        Op::Not if ty == Ty::Bool => Scalar::bool(i == 0),
        Op::Not => int(!i),
        Op::And => int(i & j),
        Op::Or => int(i | j),
        Op::Xor => int(i ^ j),
        Op::Shl => int(i << (j & (width - 1))),
        Op::Shr => int(i >> (j & (width - 1))),
        Op::Funnel => int(((b.bits << 32 | a.bits) >> (c.bits & 31)).into()),

        Op::IsNan => Scalar::bool(x.is_nan()),
        Op::IsFinite => Scalar::bool(x.is_finite()),
        Op::Floor => float(x.floor()),
        Op::Ceil => float(x.ceil()),
        Op::Trunc => float(x.trunc()),
        Op::Round => float(x.round_ties_even()),
        Op::Sqrt => float(x.sqrt()),
        Op::Atan2 => float(libm::atan2(x, y)),
        Op::Hypot => float(libm::hypot(x, y)),
        Op::Math(function) => float(function.definition(x, y)),
        Op::Pinned(&op) => library::pinned(op, [a, b, c]),
        Op::Fma if ty == Ty::F32 => float((x as f32).mul_add(y as f32, c.to_float() as f32).into()),
        Op::Fma => float(x.mul_add(y, c.to_float())),
        Op::AddError => {
            let kept = float(float(x + y).to_float() - x).to_float();
            float(if kept.is_finite() { y - kept } else { 0.0 })
        }
    }
}

fn half_bits(dtype: DType, value: Scalar) -> u64 {
    let value = value.to_float() as f32;
    if dtype == DType::F16 { f16::from_f32(value).to_bits() } else { bf16::from_f32(value).to_bits() }.into()
}

/// The element of `dtype` in the low end of `bits`.
pub fn from_bits(dtype: DType, bits: u64) -> Scalar {
    let ty = Ty::of(dtype);
    match dtype {
        DType::Bool | DType::U8 => Scalar::int(ty, (bits as u8).into()),
        DType::I8 => Scalar::int(ty, (bits as i8).into()),
        DType::I16 => Scalar::int(ty, (bits as i16).into()),
        DType::U16 => Scalar::int(ty, (bits as u16).into()),
        DType::F16 => Scalar::float(ty, f16::from_bits(bits as u16).to_f64()),
        DType::BF16 => Scalar::float(ty, bf16::from_bits(bits as u16).to_f64()),
        DType::I32 | DType::U32 | DType::F32 | DType::C64 => Scalar { ty, bits: bits & 0xffff_ffff },
        DType::I64 | DType::U64 | DType::F64 | DType::C128 => Scalar { ty, bits },
    }
}

/// NumPy's `divmod`. The quotient comes from the exact remainder, so that the two agree.
fn floor_divide(a: f64, b: f64) -> (f64, f64) {
    let truncated = a % b;
    if b == 0.0 {
        return (a / b, truncated);
    }
    let wrong_side = truncated != 0.0 && (truncated < 0.0) != (b < 0.0);
    let quotient = ((a - truncated) / b).round() - f64::from(wrong_side);
    let remainder = if wrong_side { truncated + b } else { truncated.copysign(b) };
    (if quotient == 0.0 { quotient.copysign(a / b) } else { quotient }, remainder)
}
