//! Kernels that reduce each row of a block to one value, in the processor's own registers.
//!
//! They read memory in order, which is the fastest, and leave no lanes to merge. Only a reducer with a
//! [`Shortcut`] can use them. The compiler does not find these loops' vectors by itself.

mod dots;
mod reading;
#[cfg(test)]
mod tests;

use std::ops::Range;

use bytemuck::{NoUninit, bytes_of, cast_slice, cast_slice_mut, pod_read_unaligned};
use pulp::{Arch, Simd, WithSimd};

use self::dots::dots;
use self::reading::{HALVED_BYTES, LEVELS, Reading, Row, TREE, fold, padded, row_kernel, vectors};
use super::kernel::Call;
use super::prefetch::{AHEAD_BYTES, CACHE_LINE};
use crate::ir::{Op, Ty, Val};
use crate::plan::AxisRole::Kept;
use crate::plan::{Fold, Operand, Stage};
use crate::reducer::Shortcut;

/// The first `columns` lanes of `count` rows, which start `pitch` lanes apart.
#[derive(Clone, Copy)]
pub struct Rows {
    pub count: usize,
    pub columns: usize,
    pub pitch: usize,
}

impl Rows {
    /// The lanes, in the longest runs.
    pub fn runs(self) -> impl Iterator<Item = Range<usize>> {
        let (count, length) =
            if self.columns == self.pitch { (1, self.count * self.pitch) } else { (self.count, self.columns) };
        (0..count).map(move |row| row * self.pitch..row * self.pitch + length)
    }
}

/// Sets one lane of `Call::out` for each row.
pub type RowKernel = fn(Arch, &mut Call<'_>, Rows);

/// How row kernels do the work of a fold.
pub struct Reduction<'a> {
    pub op: Op,
    pub kernel: RowKernel,
    /// Values of the stage: the fold's first argument, or its factors.
    pub operands: Vec<Val>,
    /// In a product with a vector, the number of the operand that loads that. The kernel takes one row of it, last.
    pub shared: Option<usize>,
    /// Where the fold also needs the result's [`position`]: the operand that is its index, and that one's strides.
    pub index: Option<(usize, &'a [i64])>,
}

impl<'a> Reduction<'a> {
    pub fn of(stage: &'a Stage, fold: &Fold) -> Option<Self> {
        let (op, index) = match fold.reducer.shortcut()? {
            Shortcut::Repeat(op) => (op, None),
            Shortcut::Pick(op) => {
                let Op::Input(number) = stage.ir.node(fold.args[1]).op else { return None };
                match &stage.operands[number as usize] {
                    // The first in a block must be the first by its index.
                    Operand::Index { strides, .. } if strides.iter().all(|&by| by >= 0) => {
                        (op, Some((number as usize, &**strides)))
                    }
                    _ => return None,
                }
            }
        };
        let node = stage.ir.node(fold.args[0]);
        let Some([kernel, by_vector]) = dots(node.ty).filter(|_| is_dot(stage, fold)) else {
            return Some(Reduction {
                op,
                kernel: repeating(op, node.ty)?,
                operands: vec![fold.args[0]],
                shared: None,
                index,
            });
        };
        let vector = |at: usize| {
            let Op::Input(number) = stage.ir.node(node.args()[at]).op else { return None };
            let load = stage.operands[number as usize].load().filter(|_| stage.count(Kept) > 1)?;
            stage.axes(Kept).all(|axis| load.strides[axis] == 0).then_some((number as usize, node.args()[1 - at]))
        };
        Some(match vector(0).or(vector(1)) {
            Some((number, matrix)) => {
                Reduction { op, kernel: by_vector, operands: vec![matrix], shared: Some(number), index }
            }
            None => Reduction { op, kernel, operands: node.args().into(), shared: None, index },
        })
    }
}

/// Whether a fold adds up products from a positive zero, as the kernels of [`dots()`] do. A scan's starts from a negative one.
pub fn is_dot(stage: &Stage, fold: &Fold) -> bool {
    matches!(fold.reducer.shortcut(), Some(Shortcut::Repeat(Op::Add)))
        && stage.ir.node(fold.args[0]).op == Op::Mul
        && fold.reducer.fields()[0].identity.bits == 0
}

/// The kernel that repeats `op` over each row of its operand.
fn repeating(op: Op, ty: Ty) -> Option<RowKernel> {
    macro_rules! integer {
        ($lane:ident: $splat:ident, $idle:expr, $both:ident, $scalar:ident) => {
            row_kernel!(|simd, row: $lane, at| -> $lane {
                let total = fold!(simd, row, 1, simd.$splat($idle), |[a]| a, |a, b| simd.$both(a, b));
                cast_slice::<u8, $lane>(bytes_of(&total)).iter().fold($idle, |a: $lane, &b| a.$scalar(b))
            })
        };
    }
    macro_rules! sum {
        ($lane:ident: $splat:ident, $add:ident, $sum:ident) => {
            row_kernel!(|simd, row: $lane, at| -> $lane {
                simd.$sum(fold!(simd, row, 1, simd.$splat(-0.0), |[a]| a, |a, b| simd.$add(a, b)))
            })
        };
    }
    // Processors differ in what their extrema do with a NaN. The sum of magnitudes shows one.
    macro_rules! extremum {
        ($lane:ident: $splat:ident, $abs:ident, $add:ident, $sum:ident, $idle:ident, $both:ident, $finish:ident) => {
            row_kernel!(|simd, row: $lane, at| -> $lane {
                let (best, magnitudes) =
                    fold!(simd, row, 1, simd.$splat($lane::$idle), |[a]| (a, simd.$abs(a)), |a, b| (
                        simd.$both(a.0, b.0),
                        simd.$add(a.1, b.1)
                    ));
                if simd.$sum(magnitudes).is_nan() { $lane::NAN } else { simd.$finish(best) }
            })
        };
    }
    use {Op::*, Ty::*};
    Some(match (op, ty) {
        (Add, I32 | U32) => integer!(u32: splat_u32s, 0, add_u32s, wrapping_add),
        (Add, I64 | U64) => integer!(u64: splat_u64s, 0, add_u64s, wrapping_add),
        (Min, I32) => integer!(i32: splat_i32s, i32::MAX, min_i32s, min),
        (Max, I32) => integer!(i32: splat_i32s, i32::MIN, max_i32s, max),
        (Min, U32) | (And, Bool) => integer!(u32: splat_u32s, u32::MAX, min_u32s, min),
        (Max, U32) | (Or, Bool) => integer!(u32: splat_u32s, 0, max_u32s, max),
        (Min, I64) => integer!(i64: splat_i64s, i64::MAX, min_i64s, min),
        (Max, I64) => integer!(i64: splat_i64s, i64::MIN, max_i64s, max),
        (Min, U64) => integer!(u64: splat_u64s, u64::MAX, min_u64s, min),
        (Max, U64) => integer!(u64: splat_u64s, 0, max_u64s, max),
        (Add, F32) => sum!(f32: splat_f32s, add_f32s, reduce_sum_f32s),
        (Add, F64) => sum!(f64: splat_f64s, add_f64s, reduce_sum_f64s),
        (Min, F32) => {
            extremum!(f32: splat_f32s, abs_f32s, add_f32s, reduce_sum_f32s, INFINITY, min_f32s, reduce_min_f32s)
        }
        (Min, F64) => {
            extremum!(f64: splat_f64s, abs_f64s, add_f64s, reduce_sum_f64s, INFINITY, min_f64s, reduce_min_f64s)
        }
        (Max, F32) => {
            extremum!(f32: splat_f32s, abs_f32s, add_f32s, reduce_sum_f32s, NEG_INFINITY, max_f32s, reduce_max_f32s)
        }
        (Max, F64) => {
            extremum!(f64: splat_f64s, abs_f64s, add_f64s, reduce_sum_f64s, NEG_INFINITY, max_f64s, reduce_max_f64s)
        }
        _ => return None,
    })
}

/// The kernel that gives, as a `U32`, the first column of each row that holds the row's lane of a second operand. There
/// must be one, and here a NaN equals a NaN.
pub fn position(ty: Ty) -> RowKernel {
    macro_rules! position {
        ($lane:ident: $splat:ident, $equal:ident, $not:ident) => {
            row_kernel!(|simd, row: $lane, at| -> u32 {
                let wanted = cast_slice::<u8, $lane>(row.operands[1])[at];
                let (all, is_nan) = (simd.$splat(wanted), wanted.partial_cmp(&wanted).is_none());
                let (width, mut column) = (size_of_val(&all), 0);
                let (lanes, mut whole) = (width / size_of::<$lane>(), row.operands[0][row.start..].chunks_exact(width));
                loop {
                    let vector = whole.next().map_or_else(|| padded(whole.remainder(), all), pod_read_unaligned);
                    let found = if is_nan { simd.$not(simd.$equal(vector, vector)) } else { simd.$equal(vector, all) };
                    if let Some(lane) = first_true(&found, lanes) {
                        break (column + lane) as u32;
                    }
                    column += lanes;
                }
            })
        };
    }
    match ty {
        Ty::F32 => position!(f32: splat_f32s, equal_f32s, not_m32s),
        Ty::F64 => position!(f64: splat_f64s, equal_f64s, not_m64s),
        Ty::I64 | Ty::U64 => position!(u64: splat_u64s, equal_u64s, not_m64s),
        Ty::Bool | Ty::I32 | Ty::U32 => position!(u32: splat_u32s, equal_u32s, not_m32s),
    }
}

/// The first lane that is set in a mask of this many, be they bits or words. On AVX-512, pulp's own counts from the top.
#[inline(always)]
fn first_true<M: NoUninit>(mask: &M, lanes: usize) -> Option<usize> {
    let mut words = [[0; 8]; 4];
    words.as_flattened_mut()[..size_of::<M>()].copy_from_slice(bytes_of(mask));
    let words = words.map(u64::from_le_bytes);
    if words.iter().fold(0, |any, word| any | word) == 0 {
        return None;
    }
    let at = words.iter().position(|&word| word != 0)?;
    Some((64 * at + words[at].trailing_zeros() as usize) / (8 * size_of::<M>() / lanes))
}
