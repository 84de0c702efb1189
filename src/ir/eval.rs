//! Each operation on constants: the definition that folding uses and that backends are tested against.

use half::{bf16, f16};

use super::{Math, Op, Scalar, Ty};
use crate::dtype::DType;

/// The value of `op` on `args`, as a `ty`. A leaf has none, and gives zero.
pub fn eval(op: Op, ty: Ty, args: &[Scalar]) -> Scalar {
    let arg = |at: usize| args.get(at).copied().unwrap_or(Scalar { ty, bits: 0 });
    let (a, b, c) = (arg(0), arg(1), arg(2));
    match op {
        Op::Const(bits) => Scalar { ty, bits },
        Op::Input(_) | Op::Opaque => a,
        Op::Cast => a.cast(ty),
        Op::Bitcast => Scalar { ty, bits: a.bits },
        Op::Select if a.bits != 0 => b,
        Op::Select => c,
        Op::Not if ty == Ty::Bool => Scalar::bool(a.bits == 0),
        Op::Narrow(dtype) if dtype.is_float() => from_bits(dtype, half_bits(dtype, a)),
        Op::Narrow(dtype) => from_bits(dtype, a.bits),
        Op::Unpack(dtype, at) => from_bits(dtype, a.bits >> (8 * dtype.size() * usize::from(at))),
        Op::PackHalves(dtype) => Scalar { ty, bits: half_bits(dtype, a) | half_bits(dtype, b) << 16 },
        Op::Funnel => Scalar::int(ty, ((b.bits << 32 | a.bits) >> (c.bits & 31)).into()),
        Op::Fma if ty == Ty::F32 => {
            let [a, b, c] = [a, b, c].map(|value| value.to_float() as f32);
            Scalar::float(ty, a.mul_add(b, c).into())
        }
        Op::AddError => {
            let kept = eval(Op::Sub, ty, &[eval(Op::Add, ty, args), a]);
            if kept.to_float().is_finite() { eval(Op::Sub, ty, &[b, kept]) } else { Scalar::int(ty, 0) }
        }
        _ if a.ty.is_float() => Scalar::float(ty, of_floats(op, a.to_float(), b.to_float(), c.to_float())),
        _ => Scalar::int(ty, of_ints(op, a.to_int(), b.to_int(), 8 * a.ty.bytes() as i128)),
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

fn of_ints(op: Op, a: i128, b: i128, width: i128) -> i128 {
    match op {
        Op::Neg => -a,
        Op::Abs => a.abs(),
        Op::Not => !a,
        Op::Add => a + b,
        Op::Sub => a - b,
        Op::Mul => a.wrapping_mul(b),
        Op::Div | Op::FloorDiv | Op::Mod if b == 0 => 0,
        Op::Div | Op::FloorDiv => (a * b.signum()).div_euclid(b.abs()),
        Op::Mod => (a % b + b) % b,
        Op::Pow if b < 0 && a.abs() != 1 => 0,
        Op::Pow => (0..64).rev().fold(1, |power: i128, bit| {
            power.wrapping_mul(power).wrapping_mul(if b.abs() >> bit & 1 == 1 { a } else { 1 })
        }),
        Op::Min => a.min(b),
        Op::Max => a.max(b),
        Op::And => a & b,
        Op::Or => a | b,
        Op::Xor => a ^ b,
        Op::Shl => a << (b & (width - 1)),
        Op::Shr => a >> (b & (width - 1)),
        Op::Eq => (a == b).into(),
        Op::Ne => (a != b).into(),
        Op::Lt => (a < b).into(),
        Op::Le => (a <= b).into(),
        _ => unreachable!("{op:?} takes no integers"),
    }
}

fn of_floats(op: Op, a: f64, b: f64, c: f64) -> f64 {
    match op {
        Op::Neg => -a,
        Op::Abs => a.abs(),
        Op::IsNan => a.is_nan().into(),
        Op::IsFinite => a.is_finite().into(),
        Op::Floor => a.floor(),
        Op::Ceil => a.ceil(),
        Op::Trunc => a.trunc(),
        Op::Round => a.round_ties_even(),
        Op::Sqrt => a.sqrt(),
        Op::Math(function) => function.definition()(a),
        Op::Add => a + b,
        Op::Sub => a - b,
        Op::Mul => a * b,
        Op::Div => a / b,
        Op::FloorDiv => floor_divide(a, b).0,
        Op::Mod => floor_divide(a, b).1,
        Op::Pow => libm::pow(a, b),
        Op::Atan2 => libm::atan2(a, b),
        Op::Hypot => libm::hypot(a, b),
        Op::Min | Op::Max if a.is_nan() || b.is_nan() => f64::NAN,
        Op::Min => a.min(b),
        Op::Max => a.max(b),
        Op::Eq => (a == b).into(),
        Op::Ne => (a != b).into(),
        Op::Lt => (a < b).into(),
        Op::Le => (a <= b).into(),
        Op::Fma => a.mul_add(b, c),
        _ => unreachable!("{op:?} takes no floats"),
    }
}

/// NumPy's `divmod`. The quotient comes from the exact remainder, so that the two agree.
pub fn floor_divide(a: f64, b: f64) -> (f64, f64) {
    let truncated = a % b;
    if b == 0.0 {
        return (a / b, truncated);
    }
    let wrong_side = truncated != 0.0 && (truncated < 0.0) != (b < 0.0);
    let quotient = ((a - truncated) / b).round() - f64::from(wrong_side);
    let remainder = if wrong_side { truncated + b } else { truncated.copysign(b) };
    (if quotient == 0.0 { quotient.copysign(a / b) } else { quotient }, remainder)
}

impl Math {
    /// The function in `float64`.
    pub fn definition(self) -> fn(f64) -> f64 {
        match self {
            Math::Exp => libm::exp,
            Math::Exp2 | Math::Exp2Flush => libm::exp2,
            Math::Expm1 => libm::expm1,
            Math::Log => libm::log,
            Math::Log2 => libm::log2,
            Math::Log10 => libm::log10,
            Math::Log1p => libm::log1p,
            Math::Sin => libm::sin,
            Math::Cos => libm::cos,
            Math::Tan => libm::tan,
            Math::Asin => libm::asin,
            Math::Acos => libm::acos,
            Math::Atan => libm::atan,
            Math::Sinh => libm::sinh,
            Math::Cosh => libm::cosh,
            Math::Tanh => libm::tanh,
            Math::Asinh => libm::asinh,
            // libm gives a number for some negative arguments.
            Math::Acosh => |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) },
            Math::Atanh => libm::atanh,
            Math::Rsqrt => |x| 1.0 / x.sqrt(),
            Math::Cbrt => libm::cbrt,
            Math::Erf => libm::erf,
        }
    }
}
