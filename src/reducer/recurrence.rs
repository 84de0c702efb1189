//! The recurrence `y = a * y + b`. A run of its steps is one such step, whose `a` is the product of theirs.
//!
//! A plain loop never forms that product, which leaves the range of floats long before the run ends. So the merge takes
//! a gain of zero or infinity for a finite one that was too small or too large. A true zero is kept as NaN, which no
//! later product can undo.

use super::{Field, Monoid, Order, State};
use crate::ir::{Format, Ir, Op, Scalar, Ty, Val};

/// Takes `a` and `b`, and gives the last `y`. Before the first step, `y` is 0. An `a` that is NaN counts as zero.
///
/// Each flag says what `a` may do. Where one is false, the merge leaves out the tests for it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Recurrence {
    ty: Ty,
    /// Be zero or NaN.
    restarts: bool,
    /// Be negative.
    flips: bool,
    /// Be larger than 1 in size.
    grows: bool,
}

impl Recurrence {
    /// The recurrence whose `a` is the formula `gain`.
    pub fn of(ir: &Ir, gain: Val) -> Recurrence {
        let ty = ir.ty(gain);
        if !ty.is_float() {
            return Recurrence { ty, restarts: false, flips: true, grows: true };
        }
        let [least, most] = ir.range(gain);
        Recurrence { ty, restarts: !is_tame(ir, gain), flips: least < 0.0, grows: least < -1.0 || most > 1.0 }
    }

    /// The gain of size 1 that has the sign of `gain`, or 0 if that stands for a true zero.
    fn unit(&self, ir: &mut Ir, gain: Val) -> Val {
        let (format, [zero, mut unit]) = (Format::of(self.ty), [0, 1].map(|number| ir.int(self.ty, number)));
        if self.flips {
            let bits = ir.bitcast(gain, format.bits);
            let sign = ir.with(Op::And, bits, format.sign_bit());
            let signed = ir.with(Op::Or, sign, Scalar::int(self.ty, 1).bits);
            unit = ir.bitcast(signed, self.ty);
        }
        let restarts = if self.restarts { ir.is_nan(gain) } else { ir.bool(false) };
        ir.select(restarts, zero, unit)
    }

    /// `gain * y + offset`, for the gain and the offset of a run.
    fn step(&self, ir: &mut Ir, y: Val, [gain, offset]: [Val; 2]) -> Val {
        let mut carried = ir.mul(gain, y);
        if !is_tame(ir, gain) {
            // Where the product is NaN, the size of the gain does not matter.
            let (is_undefined, unit) = (ir.is_nan(carried), self.unit(ir, gain));
            let unscaled = ir.mul(unit, y);
            carried = ir.select(is_undefined, unscaled, carried);
        }
        if !self.grows {
            return ir.add(carried, offset);
        }
        // Under a huge gain the offset overflows too, but a loop would have stayed at the infinity that it met first.
        let (sum, size) = (ir.add(carried, offset), ir.abs(gain));
        let huge = ir.float(self.ty, 2f64.powi(Format::of(self.ty).bias as i32 / 2));
        let (is_huge, is_lost, was_lost) = (ir.lt(huge, size), ir.is_nan(sum), ir.is_nan(offset));
        let (clashes, was_whole) = (ir.and(is_huge, is_lost), ir.not(was_lost));
        let overflowed = ir.and(clashes, was_whole);
        ir.select(overflowed, carried, sum)
    }
}

/// Whether `gain` is a constant that no device takes for zero or infinity.
fn is_tame(ir: &Ir, gain: Val) -> bool {
    ir.as_constant(gain).is_some_and(|gain| gain.to_float().is_finite() && !gain.may_flush())
}

impl Monoid for Recurrence {
    fn name(&self) -> &'static str {
        "linear_scan"
    }

    fn order(&self) -> Order {
        Order::Matters
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::new("gain", Scalar::int(self.ty, 1)), Field::zero("offset", self.ty)]
    }

    fn lift(&self, ir: &mut Ir, args: &[Val]) -> State {
        if !self.restarts {
            return args.to_vec();
        }
        let (nan, is_zero) = (ir.float(self.ty, f64::NAN), ir.with(Op::Eq, args[0], 0));
        vec![ir.select(is_zero, nan, args[0]), args[1]]
    }

    fn merge(&self, ir: &mut Ir, a: &[Val], b: &[Val]) -> State {
        let (times, plus) = if self.ty == Ty::Bool { (Op::And, Op::Or) } else { (Op::Mul, Op::Add) };
        let offset = if self.ty.is_float() {
            self.step(ir, a[1], [b[0], b[1]])
        } else {
            let carried = ir.apply(times, &[b[0], a[1]]);
            ir.apply(plus, &[carried, b[1]])
        };
        vec![ir.apply(times, &[a[0], b[0]]), offset]
    }

    fn finish(&self, _: &mut Ir, state: &[Val]) -> Vec<Val> {
        vec![state[1]]
    }
}
