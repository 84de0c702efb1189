//! Row kernels for the extrema of bools and of 8- and 16-bit integers, which take the elements as they lie in memory.
//! Widening them first would cost several times as much.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use pulp::Arch;

use super::kernel::{Call, vectorized};
use super::rows::{RowKernel, Rows};
use crate::dtype::DType;
use crate::ir::{Op, Ty};
use crate::plan::{Fold, Operand, Stage};
use crate::reducer::Shortcut;

/// The lanes that are searched at a time, with no branch.
const SEARCHED: usize = 128;

/// A fold's work by rows. The kernels are as `repeating` and `position` in [`super::rows`], for an extremum in an `I32`.
#[derive(Clone, Copy)]
pub struct NarrowRows {
    /// The number of the operand that loads the elements.
    pub load: usize,
    pub extremum: RowKernel,
    pub position: RowKernel,
}

impl NarrowRows {
    pub fn of(stage: &Stage, fold: &Fold) -> Option<NarrowRows> {
        let node = stage.ir.node(fold.args[0]);
        let (op, is_truth) = match fold.reducer.shortcut()? {
            Shortcut::Repeat(op @ (Op::And | Op::Or)) if node.ty == Ty::Bool => (op, true),
            Shortcut::Repeat(op @ (Op::Min | Op::Max)) | Shortcut::Pick(op) if node.ty == Ty::I32 => (op, false),
            _ => return None,
        };
        // An integer is true where it is not zero, so the extremum without a sign decides.
        let is_test = node.op == Op::Cast
            || node.op == Op::Ne && stage.ir.as_constant(node.args()[1]).is_some_and(|it| it.bits == 0);
        let element = if is_truth && is_test { stage.ir.node(node.args()[0]) } else { node };
        let Op::Input(load) = element.op else { return None };
        let Operand::Load(access) = &stage.operands[load as usize] else { return None };
        let (is_max, load) = (matches!(op, Op::Max | Op::Or), load as usize);
        Some(match (access.dtype, is_truth) {
            (DType::Bool | DType::U8, _) | (DType::I8, true) => NarrowRows::new::<u8>(load, is_max),
            (DType::U16, _) | (DType::I16, true) => NarrowRows::new::<u16>(load, is_max),
            (DType::I8, false) => NarrowRows::new::<i8>(load, is_max),
            (DType::I16, false) => NarrowRows::new::<i16>(load, is_max),
            _ => return None,
        })
    }

    fn new<T: Pod + Ord + Into<i32>>(load: usize, is_max: bool) -> NarrowRows {
        let extremum = if is_max { extremum::<T, true> as RowKernel } else { extremum::<T, false> };
        NarrowRows { load, extremum, position: position::<T> }
    }
}

fn extremum<T: Pod + Ord + Into<i32>, const IS_MAX: bool>(arch: Arch, call: &mut Call<'_>, rows: Rows) {
    let (lanes, out): (&[T], &mut [i32]) = (cast_slice(call.registers[call.args[0]].bytes()), cast_slice_mut(call.out));
    vectorized(
        arch,
        #[inline(always)]
        || {
            for (at, out) in out[..rows.count].iter_mut().enumerate() {
                let row = &lanes[at * rows.pitch..][..rows.columns];
                let mut best = row[0];
                for &lane in row {
                    best = if IS_MAX { best.max(lane) } else { best.min(lane) };
                }
                *out = best.into();
            }
        },
    );
}

fn position<T: Pod + Eq>(arch: Arch, call: &mut Call<'_>, rows: Rows) {
    let [lanes, extrema] = [0, 1].map(|at| call.registers[call.args[at]].bytes());
    let (lanes, out): (&[T], &mut [u32]) = (cast_slice(lanes), cast_slice_mut(call.out));
    vectorized(
        arch,
        #[inline(always)]
        || {
            for (at, out) in out[..rows.count].iter_mut().enumerate() {
                let low_bytes = &cast_slice::<u8, i32>(extrema)[at].to_le_bytes()[..size_of::<T>()];
                let (row, wanted) =
                    (&lanes[at * rows.pitch..][..rows.columns], bytemuck::pod_read_unaligned::<T>(low_bytes));
                let mut column = 0;
                for run in row.as_chunks::<SEARCHED>().0 {
                    let mut is_there = false;
                    for &lane in run {
                        is_there |= lane == wanted;
                    }
                    if is_there {
                        break;
                    }
                    column += SEARCHED;
                }
                while row[column] != wanted {
                    column += 1;
                }
                *out = column as u32;
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use crate::Program;

    #[test]
    fn extrema_of_narrow_elements_are_those_of_the_same_widened() {
        let mut rng = fastrand::Rng::with_seed(8);
        let x: Vec<i16> = (0..7 * 9001).map(|at| if at < 9001 { 3 } else { rng.i16(..) >> rng.u32(0..16) }).collect();
        for dtype in ["bool", "int8", "uint8", "int16", "uint16"] {
            let stored = format!("{dtype}(x).reshape(7, -1)").parse::<Program>().unwrap().bind("x", &x).eval().unwrap();
            for function in ["max", "min", "argmax", "argmin", "any", "all"] {
                let of = |y: &str| {
                    let text = format!("int64({function}({y}, axis=1)), int64({function}({y}[:, 5:305]))");
                    let outputs = text.parse::<Program>().unwrap().bind("y", &stored[0]).eval().unwrap();
                    [0, 1].map(|at| outputs[at].to_vec::<i64>().unwrap())
                };
                assert_eq!(of("y"), of("float32(y)"), "{function} of {dtype}");
            }
        }
    }
}
