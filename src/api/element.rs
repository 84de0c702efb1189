//! The Rust types of array elements.

use bytemuck::{NoUninit, Pod, pod_read_unaligned as read};
use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

use crate::dtype::DType;
use crate::tree::Number;

/// A Rust type that a [`DType`] stands for. The half floats are those of the [`half`] crate, and the complex
/// numbers those of [`num_complex`].
pub trait Element: Stored + NoUninit + Send + Sync {
    /// The type of an array of these.
    const DTYPE: DType;
}

/// Seals [`Element`].
pub trait Stored: Sized {
    /// A type of the same size for which any bytes are valid.
    type Bits: Pod + Send;

    fn from_bits(bits: Self::Bits) -> Self;
}

macro_rules! numbers {
    ($($ty:ident $dtype:ident),+) => {$(
        impl Element for $ty {
            const DTYPE: DType = DType::$dtype;
        }

        impl Stored for $ty {
            type Bits = $ty;

            fn from_bits(bits: $ty) -> $ty {
                bits
            }
        }
    )+};
}
numbers!(i8 I8, u8 U8, i16 I16, u16 U16, i32 I32, u32 U32, i64 I64, u64 U64, f16 F16, bf16 BF16, f32 F32, f64 F64);
numbers!(Complex32 C64, Complex64 C128);

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

impl Stored for bool {
    type Bits = u8;

    fn from_bits(bits: u8) -> bool {
        bits != 0
    }
}

impl Number {
    /// The exact value of the element of type `dtype` that `bytes` starts with, in this machine's byte order.
    /// Of a complex one it is the real part, which the imaginary part follows.
    ///
    /// # Panics
    ///
    /// If `bytes` is shorter than one element.
    pub fn from_bytes(dtype: DType, bytes: &[u8]) -> Number {
        let bytes = &bytes[..dtype.part().size()];
        match dtype {
            DType::Bool => (bytes[0] != 0).into(),
            DType::I8 => read::<i8>(bytes).into(),
            DType::U8 => read::<u8>(bytes).into(),
            DType::I16 => read::<i16>(bytes).into(),
            DType::U16 => read::<u16>(bytes).into(),
            DType::I32 => read::<i32>(bytes).into(),
            DType::U32 => read::<u32>(bytes).into(),
            DType::I64 => read::<i64>(bytes).into(),
            DType::U64 => read::<u64>(bytes).into(),
            DType::F16 => read::<f16>(bytes).to_f64().into(),
            DType::BF16 => read::<bf16>(bytes).to_f64().into(),
            DType::F32 | DType::C64 => read::<f32>(bytes).into(),
            DType::F64 | DType::C128 => read::<f64>(bytes).into(),
        }
    }
}
