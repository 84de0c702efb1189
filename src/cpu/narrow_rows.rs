//! Row kernels for the extrema and the sums of bools and of 8- and 16-bit integers, which take lanes as narrow as the
//! elements. Widening them first would cost several times as much.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use pulp::Arch;

use super::kernel::{Call, vectorized};
use super::rows::{RowKernel, Rows};
use super::rules::narrow::{Source, exactly};
use crate::dtype::DType;
use crate::ir::{Ir, Op, Ty, Val};

/// The lanes that are searched at a time, with no branch.
const SEARCHED: usize = 128;

/// A fold's work by rows. The kernels are as `repeating` and `position` in [`super::rows`], for a result in an `I32`.
pub struct NarrowRows {
    /// The fold's argument in narrow lanes, and their type.
    pub value: Val,
    pub dtype: DType,
    pub repeating: RowKernel,
    pub position: RowKernel,
}

impl NarrowRows {
    /// The work of repeating `op` over `value`, if narrow lanes hold that.
    pub fn of(ir: &mut Ir, op: Op, value: Val, source: impl Fn(usize) -> Source) -> Option<NarrowRows> {
        let op = if ir.ty(value) == Ty::Bool { on_truths(op) } else { op };
        let (value, dtype) = exactly(ir, value, source)?;
        let [repeating, position] = match dtype {
            DType::U8 => kernels::<u8>(op),
            DType::I8 => kernels::<i8>(op),
            DType::U16 => kernels::<u16>(op),
            _ => kernels::<i16>(op),
        }?;
        Some(NarrowRows { value, dtype, repeating, position })
    }
}

/// The extremum that does the work of a logical operation on zeros and ones.
pub fn on_truths(op: Op) -> Op {
    match op {
        Op::And => Op::Min,
        Op::Or => Op::Max,
        other => other,
    }
}

fn kernels<T: Pod + Ord + Into<i32>>(op: Op) -> Option<[RowKernel; 2]> {
    let repeating: RowKernel = match op {
        Op::Max => extremum::<T, true>,
        Op::Min => extremum::<T, false>,
        Op::Add => sum::<T>,
        _ => return None,
    };
    Some([repeating, position::<T>])
}

/// No row is long enough to overflow.
fn sum<T: Pod + Into<i32>>(arch: Arch, call: &mut Call<'_>, rows: Rows) {
    let (lanes, out): (&[T], &mut [i32]) = (cast_slice(call.registers[call.args[0]].bytes()), cast_slice_mut(call.out));
    vectorized(
        arch,
        #[inline(always)]
        || {
            for (at, out) in out[..rows.count].iter_mut().enumerate() {
                let mut total = 0;
                for &lane in &lanes[at * rows.pitch..][..rows.columns] {
                    total += lane.into();
                }
                *out = total;
            }
        },
    );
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
    fn reductions_of_narrow_elements_are_those_of_the_same_widened() {
        let mut rng = fastrand::Rng::with_seed(8);
        let x: Vec<i16> = (0..7 * 9001).map(|at| if at < 9001 { 3 } else { rng.i16(..) >> rng.u32(0..16) }).collect();
        for dtype in ["bool", "int8", "uint8", "int16", "uint16"] {
            let stored = format!("{dtype}(x).reshape(7, -1)").parse::<Program>().unwrap().bind("x", &x).eval().unwrap();
            for function in ["max", "min", "argmax", "argmin", "any", "all", "count_nonzero"] {
                let of = |y: &str| {
                    let text = format!("int64({function}({y}, axis=1)), int64({function}({y}[:, 5:305]))");
                    let outputs = text.parse::<Program>().unwrap().bind("y", &stored[0]).eval().unwrap();
                    [0, 1].map(|at| outputs[at].to_vec::<i64>().unwrap())
                };
                assert_eq!(of("y"), of("float32(y)"), "{function} of {dtype}");
                assert_eq!(of("(y > y[::-1])"), of("float32(y > y[::-1])"), "{function} of a test of {dtype}");
            }
        }
    }
}
