//! Tries norms and running products with no scaling, on a device where that costs more than reading the data.
//!
//! If the plain formula overflows, or gets so small that underflow could show in it, a flag lets the scaled one run.

use super::collective::Space;
use super::task::{Job, Task, Tasks};
use crate::graph::Collective;
use crate::ir::{Format, Ir, Op, Ty, Val};
use crate::reducer::{Meaning, Operator, Reducer, UnscaledProduct};

/// A sum this many powers of two above the least normal number outweighs all that its terms can lose to underflow.
const MARGIN: i32 = 64;
/// The product of a run is the quotient of two running products. If those are within so many powers of two of 1, it is
/// a normal `float64`, even with one more factor. So the first that strays is computed well, and is 0 only if a factor is.
const REACH: i32 = 400;
/// A smaller factor than this, which is the least `float32`, could make a product 0 in one step.
const LEAST_FACTOR: i32 = -149;
/// A guess is stored, and so is the product that replaces it. That takes too much memory for more points than this.
const MOST_GUESSED: u64 = 1 << 22;

/// Takes a long norm from the plain sum of its squares.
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

/// Takes running products from ones in `float64` with no scaling. For `float32` values, that has the digits to spare.
pub fn guess_products(tasks: &mut Tasks) {
    let scaled = [Ty::F32, Ty::F64].map(|ty| Job::Collective(Collective::Scan(Reducer::repeating(Op::Mul, ty, 0))));
    if !tasks.list.iter().any(|task| scaled.contains(&task.job)) {
        return;
    }
    for id in tasks.live() {
        let task = tasks.list[id].clone();
        if !scaled.contains(&task.job) || task.flag.is_some() || !(1..=MOST_GUESSED).contains(&task.results()) {
            continue;
        }
        let space = Space::of(&task, "a running product is computed in `float64`, with no scaling");
        let (ty, value, ir) = (Ty::of(task.dtype), task.values[0], &mut tasks.graph.ir);
        let nan = ir.float(ty, f64::NAN);
        let (factor, reducer) = if ty == Ty::F32 {
            (ir.cast(value, Ty::F64), Reducer::new(Operator(Op::Mul, Ty::F64)))
        } else {
            let fits = is_zero_or_over(ir, value, LEAST_FACTOR);
            (ir.select(fits, value, nan), Reducer::new(UnscaledProduct(ty)))
        };
        let (product, ir) = (tasks.collect(&space, Collective::Scan(reducer), vec![factor]), &mut tasks.graph.ir);
        let (most, size) = (ir.float(Ty::F64, 2f64.powi(REACH)), ir.abs(product));
        let (is_large, is_small) = (is_zero_or_over(ir, product, -REACH), ir.lt(size, most));
        let (holds, narrow) = (ir.and(is_large, is_small), ir.cast(product, ty));
        let (marked, points) = (ir.select(holds, narrow, nan), space.reshaped(&space.shape, &[]));
        let guess = tasks.fill(&points, marked);
        let fails = tasks.graph.ir.is_nan(guess);
        let (flag, is_raised) = tasks.flag(&points, fails);
        let note = "a running product is scaled, where it grows or shrinks too far";
        let sure = tasks.add(Task { flag: Some(flag), ..task.clone() }.noting(note));
        let sure = tasks.fill(&Space { flag: Some(flag), note, ..points }, sure);
        tasks.list[id] = task.replaced_by(tasks.graph.ir.select(is_raised, sure, guess));
    }
}

/// Whether a `float64` is 0, or its magnitude is over `2^power`.
fn is_zero_or_over(ir: &mut Ir, value: Val, power: i32) -> Val {
    let ([zero, least], size) = ([0.0, 2f64.powi(power)].map(|number| ir.float(Ty::F64, number)), ir.abs(value));
    let (is_over, is_zero) = (ir.lt(least, size), ir.eq(size, zero));
    ir.or(is_over, is_zero)
}
