//! The levels of a scan whose merge is one operation, each as one loop.
//!
//! They merge the same pairs as the interpreted scan does, so a result's bits do not depend on which of them ran.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use pulp::Arch;

use super::kernel::vectorized;
use super::lane::{Float, Integer};
use crate::ir::{Ir, Op, Ty};
use crate::plan::Reach;
use crate::reducer::Reducer;

/// One level, whose neighbours along the axis are this many lanes apart.
pub type Level = fn(Arch, usize, Step<'_>);

pub enum Step<'a> {
    /// Merges each pair of `parts`.
    Up { parts: &'a [u8], totals: &'a mut [u8] },
    /// Gives each of `parts` what lies before it, or after it, from the same for each pair.
    Down { reach: Reach, parts: &'a [u8], of_pairs: &'a [u8], of_parts: &'a mut [u8] },
}

/// The loop for a reducer, if it has one stored field and its merge of that has one operation.
pub fn level_for(reducer: &Reducer) -> Option<Level> {
    let (mut ir, [(field, ty)]) = (Ir::default(), <[_; 1]>::try_from(reducer.stored_fields()).ok()?);
    let [a, b] = [0, 1].map(|number| reducer.restored(&mut ir, |ir, _, ty| ir.input(number, ty)));
    let merged = reducer.merge(&mut ir, &a, &b)[field];
    let node = Some(ir.node(merged)).filter(|node| node.args() == [a[field], b[field]])?;
    macro_rules! levels {
        ($($pattern:pat => $lane:ident $op:ident,)+) => {
            match (node.op, ty) {
                $($pattern => Some(|arch, unit, mut step| {
                    vectorized(arch, #[inline(always)] || level::<$lane>(unit, &mut step, $lane::$op))
                }),)+
                _ => None,
            }
        };
    }
    use {Op::*, Ty::*};
    levels! {
        (Add, I32 | U32) => u32 Add,
        (Add, I64 | U64) => u64 Add,
        (Add, F32) => f32 Add,
        (Add, F64) => f64 Add,
        (Mul, F64) => f64 Mul,
        (Min, I32) => i32 Min,
        (Min, I64) => i64 Min,
        (Min, F32) => f32 Min,
        (Min, F64) => f64 Min,
        (Max, I32) => i32 Max,
        (Max, I64) => i64 Max,
        (Max, F32) => f32 Max,
        (Max, F64) => f64 Max,
    }
}

#[inline(always)]
fn level<T: Pod>(unit: usize, step: &mut Step<'_>, op: impl Fn(T, T) -> T) {
    match step {
        Step::Up { parts, totals } => {
            let (parts, totals): (&[T], &mut [T]) = (cast_slice(parts), cast_slice_mut(totals));
            if unit == 1 {
                return totals.iter_mut().zip(parts.as_chunks().0).for_each(|(total, &[a, b])| *total = op(a, b));
            }
            for (totals, pair) in totals.chunks_exact_mut(unit).zip(parts.chunks_exact(2 * unit)) {
                merge(pair.split_at(unit), totals, &op);
            }
        }
        Step::Down { reach, parts, of_pairs, of_parts } => {
            let (parts, of_pairs): (&[T], &[T]) = (cast_slice(parts), cast_slice(of_pairs));
            let of_parts: &mut [T] = cast_slice_mut(of_parts);
            if unit == 1 {
                let all = of_parts.as_chunks_mut().0.iter_mut().zip(parts.as_chunks::<2>().0).zip(of_pairs);
                return match reach {
                    Reach::Before => all.for_each(|((out, pair), &before)| *out = [before, op(before, pair[0])]),
                    _ => all.for_each(|((out, pair), &after)| *out = [op(pair[1], after), after]),
                };
            }
            let pairs = of_parts.chunks_exact_mut(2 * unit).zip(parts.chunks_exact(2 * unit));
            for ((out, pair), outside) in pairs.zip(of_pairs.chunks_exact(unit)) {
                let ((first, second), (a, b)) = (out.split_at_mut(unit), pair.split_at(unit));
                let (near, far, part) = if *reach == Reach::Before { (first, second, a) } else { (second, first, b) };
                near.copy_from_slice(outside);
                merge((outside, part), far, &op);
            }
        }
    }
}

#[inline(always)]
fn merge<T: Copy>((a, b): (&[T], &[T]), both: &mut [T], op: impl Fn(T, T) -> T) {
    both.iter_mut().zip(a.iter().zip(b)).for_each(|(both, (&a, &b))| *both = op(a, b));
}
