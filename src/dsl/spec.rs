//! An input described without its data.

use crate::dtype::DType;
use crate::layout::{Layout, Shape};
use crate::tree::Number;

/// The type and layout of an input, or a number: all that writing a program's kernels takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec(pub(super) Described);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Described {
    Array(DType, Layout),
    Number(Number),
}

fn extents(shape: &[usize]) -> Shape {
    shape.iter().map(|&extent| extent as u64).collect()
}

macro_rules! shorthands {
    ($($name:ident $dtype:ident),+) => {$(
        #[doc = concat!("A row-major array of [`DType::", stringify!($dtype), "`].")]
        pub fn $name(shape: impl AsRef<[usize]>) -> Spec {
            Spec::new(DType::$dtype, shape)
        }
    )+};
}

impl Spec {
    /// A row-major array.
    pub fn new(dtype: DType, shape: impl AsRef<[usize]>) -> Spec {
        Spec(Described::Array(dtype, Layout::contiguous(&extents(shape.as_ref()))))
    }

    /// An array with these strides and this offset in its buffer, both counted in elements.
    pub fn strided(dtype: DType, shape: impl AsRef<[usize]>, strides: impl AsRef<[isize]>, offset: usize) -> Spec {
        let strides = strides.as_ref().iter().map(|&stride| stride as i64).collect();
        Spec(Described::Array(dtype, Layout { shape: extents(shape.as_ref()), strides, offset: offset as i64 }))
    }

    /// A number.
    pub fn number(value: impl Into<Number>) -> Spec {
        Spec(Described::Number(value.into()))
    }

    /// The type of its elements. A number has the one that NumPy would give it alone.
    pub fn dtype(&self) -> DType {
        match self.0 {
            Described::Array(dtype, _) => dtype,
            Described::Number(Number::Bool(_)) => DType::Bool,
            Described::Number(Number::Int(_)) => DType::I64,
            Described::Number(Number::Float(_)) => DType::F64,
        }
    }

    /// The extent of each axis. A number has none.
    pub fn shape(&self) -> Vec<usize> {
        self.array().iter().flat_map(|(_, layout)| &layout.shape).map(|&extent| extent as usize).collect()
    }

    pub(crate) fn array(&self) -> Option<(DType, &Layout)> {
        if let Described::Array(dtype, layout) = &self.0 { Some((*dtype, layout)) } else { None }
    }

    shorthands!(f16 F16, f32 F32, f64 F64, i32 I32, i64 I64, u8 U8, u32 U32);
}
