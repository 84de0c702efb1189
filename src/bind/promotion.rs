//! NumPy 2's rules for the type of a result.

use std::ops::RangeInclusive;

use crate::dtype::DType;

/// The kinds of type, in the order in which `+=` may convert them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Bool,
    Unsigned,
    Signed,
    Float,
    Complex,
}

pub fn class(dtype: DType) -> Class {
    use DType::*;
    match dtype {
        Bool => Class::Bool,
        U8 | U16 | U32 | U64 => Class::Unsigned,
        I8 | I16 | I32 | I64 => Class::Signed,
        F16 | BF16 | F32 | F64 => Class::Float,
        C64 | C128 => Class::Complex,
    }
}

pub fn is_integer(dtype: DType) -> bool {
    matches!(class(dtype), Class::Unsigned | Class::Signed)
}

/// Whether it is a half float or an 8- or 16-bit integer, which registers hold in a wider type.
pub fn is_narrow(dtype: DType) -> bool {
    dtype != DType::Bool && dtype.size() < 4
}

/// The values of an integer type or of `bool`.
pub fn range(dtype: DType) -> RangeInclusive<i128> {
    let count = 1i128 << (8 * dtype.size());
    match class(dtype) {
        Class::Bool => 0..=1,
        Class::Signed => -count / 2..=count / 2 - 1,
        _ => 0..=count - 1,
    }
}

/// The smallest float that holds every value of `dtype`, or else float64.
pub fn smallest_float(dtype: DType) -> DType {
    match dtype.size() {
        _ if dtype.is_float() => dtype,
        1 => DType::F16,
        2 => DType::F32,
        _ => DType::F64,
    }
}

/// `np.promote_types`.
pub fn promote(a: DType, b: DType) -> DType {
    let (low, high) = if (class(a), a.size()) <= (class(b), b.size()) { (a, b) } else { (b, a) };
    match (class(low), class(high)) {
        (_, Class::Complex) if promote(low.part(), high.part()) == DType::F64 => DType::C128,
        (Class::Float, _) if low != high && low.size() == high.size() => DType::F32,
        (Class::Unsigned | Class::Signed, Class::Float) if low.size() >= high.size() => smallest_float(low),
        (Class::Unsigned, Class::Signed) if low.size() >= high.size() => match low {
            DType::U8 => DType::I16,
            DType::U16 => DType::I32,
            DType::U32 => DType::I64,
            _ => DType::F64,
        },
        _ => high,
    }
}

/// An operand's type. A weak one is `Bool`, `I64`, `F64` or `C128`, and only its class counts.
#[derive(Clone, Copy, Debug)]
pub struct Type {
    pub dtype: DType,
    pub weak: bool,
}

/// [`promote`] is not associative: `int8` and `uint8` each fit `float16`, and their `int16` does not. So as in NumPy,
/// this starts from the highest class.
pub fn promote_all(dtypes: impl Iterator<Item = DType> + Clone) -> DType {
    dtypes.clone().fold(dtypes.max_by_key(|&dtype| class(dtype)).unwrap_or(DType::Bool), promote)
}

/// `np.result_type`.
pub fn common(types: &[Type]) -> DType {
    let join = |weak| promote_all(types.iter().filter(|ty| ty.weak == weak).map(|ty| ty.dtype));
    match (join(false), join(true)) {
        (DType::Bool, weak) => weak,
        (strong, DType::C128) if strong.is_float() => promote(strong, DType::C64),
        (strong, weak @ (DType::F64 | DType::C128)) if class(strong) < Class::Float => weak,
        (strong, _) => strong,
    }
}

/// How an elementwise function picks the type that it computes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Typing {
    /// The operands' common type.
    Any,
    /// The same, but not `bool`.
    Numeric,
    /// The same, with `bool` as `int8`.
    Widened,
    /// The same, but not a float.
    Bits,
    /// Not a float, and with `bool` as `int8`.
    Shift,
    /// The smallest float that holds each operand.
    Float,
    /// A float as it is, and anything else as float64.
    Quotient,
    /// As most of SciPy's functions: float32 if every operand is an array of that, and else float64. SciPy has no
    /// `bfloat16`, which stays as it is.
    Special,
    /// As SciPy's entropies: the smallest float that holds each operand, but not float16.
    Entropy,
    /// `bool`.
    Truth,
}

impl Typing {
    /// The type to compute in, or none if the function does not take these.
    pub fn resolve(self, types: &[Type]) -> Option<DType> {
        let (common, all_weak) = (common(types), types.iter().all(|ty| ty.weak));
        match self {
            Typing::Truth => Some(DType::Bool),
            _ if common.is_complex() => Some(common),
            Typing::Bits | Typing::Shift if common.is_float() => None,
            Typing::Bits => Some(common),
            Typing::Special if common == DType::BF16 => Some(common),
            Typing::Special if types.iter().all(|ty| matches!(ty.dtype, DType::F32 | DType::BF16)) => Some(DType::F32),
            Typing::Special => Some(DType::F64),
            Typing::Entropy => {
                Typing::Float.resolve(types).map(|dtype| if dtype == DType::F16 { DType::F32 } else { dtype })
            }
            Typing::Float | Typing::Quotient if all_weak => Some(DType::F64),
            Typing::Float if !common.is_float() => {
                let own = |ty: &Type| if ty.weak { common } else { ty.dtype };
                types.iter().map(|ty| smallest_float(own(ty))).reduce(promote)
            }
            Typing::Quotient if !common.is_float() => Some(DType::F64),
            _ if common != DType::Bool => Some(common),
            // Python's own bools are integers.
            _ if all_weak => Some(DType::I64),
            Typing::Numeric => None,
            Typing::Widened | Typing::Shift => Some(DType::I8),
            _ => Some(common),
        }
    }
}
