//! Kernels that turn elements, as memory holds them, into the lanes of registers, and back.

use super::halves;
use super::kernel::{Kernel, kernel, sized};
use super::lane::*;
use crate::dtype::DType;

/// The kernel that makes lanes of elements, where they differ.
pub fn widening(dtype: DType) -> Option<Kernel> {
    Some(match dtype {
        DType::Bool => kernel!(|a: u8| -> u32 { (a != 0) as u32 }),
        DType::I8 => kernel!(|a: i8| -> i32 { a as i32 }),
        DType::U8 => kernel!(|a: u8| -> i32 { a as i32 }),
        DType::I16 => kernel!(|a: i16| -> i32 { a as i32 }),
        DType::U16 => kernel!(|a: u16| -> i32 { a as i32 }),
        DType::F16 => halves::widen,
        DType::BF16 => kernel!(|a: u16| -> f32 { from_bf16(a) }),
        _ => return None,
    })
}

/// The kernel that makes elements of lanes, where they differ.
pub fn narrowing(dtype: DType) -> Option<Kernel> {
    Some(match dtype {
        DType::Bool | DType::I8 | DType::U8 => kernel!(|a: u32| -> u8 { a as u8 }),
        DType::I16 | DType::U16 => kernel!(|a: u32| -> u16 { a as u16 }),
        DType::F16 => halves::narrow,
        DType::BF16 => kernel!(|a: f32| -> u16 { to_bf16(a) }),
        _ => return None,
    })
}

/// The kernel that copies lanes of `size` bytes.
pub fn copying(size: usize) -> Kernel {
    sized!(size, Word => kernel!(|a: Word| -> Word { a }))
}
