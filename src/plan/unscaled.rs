//! Takes a long norm from the plain sum of its squares, on a device where scaling them costs more than reading them.
//!
//! If that sum overflows, or is so small that underflow could show in it, a flag lets the scaled norm run.

use super::collective::Space;
use super::task::{Task, Tasks};
use crate::ir::{Format, Op, Ty};
use crate::reducer::Meaning;

/// A sum this many powers of two above the least normal number outweighs all that its terms can lose to underflow.
const MARGIN: i32 = 64;

pub fn guess_norms(tasks: &mut Tasks) {
    for id in tasks.live() {
        let task = &tasks.list[id];
        // A shorter row may stay on chip for the norm's users, which a flag would prevent.
        let is_long = task.row().saturating_mul(task.dtype.size() as u64) > tasks.capacity.row_bytes;
        if !is_long || task.flag.is_some() || task.reducer().is_none_or(|it| it.meaning() != Meaning::EuclideanNorm) {
            continue;
        }
        let (task, ir) = (task.clone(), &mut tasks.graph.ir);
        let (space, ty) = (Space::of(&task, "a norm's squares are summed as they are"), Ty::of(task.dtype));
        let square = ir.mul(task.values[0], task.values[0]);
        let (sum, ir) = (tasks.repeat(&space, Op::Add, square), &mut tasks.graph.ir);
        let least = ir.float(ty, 2f64.powi(1 - Format::of(ty).bias as i32 + MARGIN));
        let (is_finite, is_large, guess) = (ir.is_finite(sum), ir.le(least, sum), ir.apply(Op::Sqrt, &[sum]));
        let holds = ir.and(is_finite, is_large);
        let fails = ir.not(holds);
        let (flag, is_raised) = tasks.flag(&space.kept(), fails);
        let scaled = Task { flag: Some(flag), ..task.clone() }.noting("a norm is scaled, where its squares do not fit");
        let scaled = tasks.add(scaled);
        tasks.list[id] = task.replaced_by(tasks.graph.ir.select(is_raised, scaled, guess));
    }
}
