//! The types that arithmetic is done in, and their constants as bit patterns.

use crate::dtype::DType;

/// A type held in registers. Narrower [`DType`]s exist in memory only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Ty {
    Bool,
    I32,
    U32,
    I64,
    U64,
    F32,
    F64,
}

impl Ty {
    pub const ALL: [Ty; 7] = [Ty::Bool, Ty::I32, Ty::U32, Ty::I64, Ty::U64, Ty::F32, Ty::F64];

    /// The type that elements of `dtype` are loaded as. All 8- and 16-bit integers fit `I32`.
    pub fn of(dtype: DType) -> Ty {
        match dtype {
            DType::Bool => Ty::Bool,
            DType::I8 | DType::U8 | DType::I16 | DType::U16 | DType::I32 => Ty::I32,
            DType::U32 => Ty::U32,
            DType::I64 => Ty::I64,
            DType::U64 => Ty::U64,
            DType::F16 | DType::BF16 | DType::F32 | DType::C64 => Ty::F32,
            DType::F64 | DType::C128 => Ty::F64,
        }
    }

    /// The element type that stores this one without loss.
    pub fn dtype(self) -> DType {
        match self {
            Ty::Bool => DType::Bool,
            Ty::I32 => DType::I32,
            Ty::U32 => DType::U32,
            Ty::I64 => DType::I64,
            Ty::U64 => DType::U64,
            Ty::F32 => DType::F32,
            Ty::F64 => DType::F64,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Ty::F32 | Ty::F64)
    }

    pub fn is_signed_int(self) -> bool {
        matches!(self, Ty::I32 | Ty::I64)
    }

    /// The bytes it takes as a parameter or in a workspace, where a `Bool` is a 32-bit 0 or 1.
    pub fn bytes(self) -> usize {
        self.dtype().size().max(4)
    }
}

/// A typed constant. Bits above the type's size are zero, so equal values compare equal, and `0.0` differs from `-0.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scalar {
    pub ty: Ty,
    pub bits: u64,
}

impl Scalar {
    pub fn bool(value: bool) -> Scalar {
        Scalar { ty: Ty::Bool, bits: value.into() }
    }

    /// `value` as [`Op::Cast`](super::Op::Cast) converts an integer.
    pub fn int(ty: Ty, value: i128) -> Scalar {
        let bits = match ty {
            Ty::Bool => (value != 0).into(),
            Ty::I32 | Ty::U32 => (value as u32).into(),
            Ty::I64 | Ty::U64 => value as u64,
            Ty::F32 => (value as f32).to_bits().into(),
            Ty::F64 => (value as f64).to_bits(),
        };
        Scalar { ty, bits }
    }

    /// `value` as [`Op::Cast`](super::Op::Cast) converts a float. So an infinity gives an integer type's extreme.
    pub fn float(ty: Ty, value: f64) -> Scalar {
        match ty {
            Ty::Bool => Scalar::bool(value != 0.0),
            Ty::I32 => Scalar::int(ty, (value as i32).into()),
            Ty::U32 => Scalar::int(ty, (value as u32).into()),
            Ty::I64 => Scalar::int(ty, (value as i64).into()),
            Ty::U64 => Scalar::int(ty, (value as u64).into()),
            Ty::F32 => Scalar { ty, bits: (value as f32).to_bits().into() },
            Ty::F64 => Scalar { ty, bits: value.to_bits() },
        }
    }

    /// The value of an integer or a `Bool`; a float is truncated.
    pub fn to_int(self) -> i128 {
        match self.ty {
            Ty::Bool | Ty::U32 | Ty::U64 => self.bits.into(),
            Ty::I32 => (self.bits as i32).into(),
            Ty::I64 => (self.bits as i64).into(),
            Ty::F32 | Ty::F64 => self.to_float() as i128,
        }
    }

    pub fn to_float(self) -> f64 {
        match self.ty {
            Ty::F32 => f32::from_bits(self.bits as u32).into(),
            Ty::F64 => f64::from_bits(self.bits),
            _ => self.to_int() as f64,
        }
    }

    /// Whether it is zero, or a subnormal that a device may take for zero.
    pub fn may_flush(self) -> bool {
        self.to_float().abs() < if self.ty == Ty::F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE }
    }

    pub fn cast(self, ty: Ty) -> Scalar {
        if self.ty.is_float() { Scalar::float(ty, self.to_float()) } else { Scalar::int(ty, self.to_int()) }
    }
}
