//! The recurrence `y = a * y + b`. A run of its steps is one such step, whose `a` is the product of theirs.
//!
//! A plain loop never forms that product, which leaves the range of floats long before the run ends. So the merge takes
//! a gain of zero or infinity for a finite one that was too small or too large. A true zero is kept as NaN, which no
//! later product can undo.

use super::{Field, Monoid, Order, State};
use crate::ir::{Format, Ir, Op, Scalar, Ty, Val};

/// Takes `a` and `b`, and gives the last `y`. Before the first step, `y` is 0.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Recurrence(pub Ty);

impl Recurrence {
    /// `gain * y + offset`, for the gain and the offset of a run.
    fn step(&self, ir: &mut Ir, y: Val, [gain, offset]: [Val; 2]) -> Val {
        let format = Format::of(self.0);
        let bits = ir.bitcast(gain, format.bits);
        let sign = ir.with(Op::And, bits, format.sign_bit());
        let unit = ir.with(Op::Or, sign, Scalar::int(self.0, 1).bits);
        let (unit, restarts, zero) = (ir.bitcast(unit, self.0), ir.is_nan(gain), ir.int(self.0, 0));
        // Where the product is NaN, the size of the gain does not matter.
        let (unit, product) = (ir.select(restarts, zero, unit), ir.mul(gain, y));
        let (is_undefined, unscaled) = (ir.is_nan(product), ir.mul(unit, y));
        let carried = ir.select(is_undefined, unscaled, product);

        // Under a huge gain the offset overflows too, but a loop would have stayed at the infinity that it met first.
        let (sum, size) = (ir.add(carried, offset), ir.abs(gain));
        let huge = ir.float(self.0, 2f64.powi(format.bias as i32 / 2));
        let (is_huge, is_lost, was_lost) = (ir.lt(huge, size), ir.is_nan(sum), ir.is_nan(offset));
        let (clashes, was_whole) = (ir.and(is_huge, is_lost), ir.not(was_lost));
        let overflowed = ir.and(clashes, was_whole);
        ir.select(overflowed, carried, sum)
    }
}

impl Monoid for Recurrence {
    fn name(&self) -> &'static str {
        "linear_scan"
    }

    fn order(&self) -> Order {
        Order::Matters
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::new("gain", Scalar::int(self.0, 1)), Field::zero("offset", self.0)]
    }

    fn lift(&self, ir: &mut Ir, args: &[Val]) -> State {
        if !self.0.is_float() {
            return args.to_vec();
        }
        let (nan, is_zero, is_nan) = (ir.float(self.0, f64::NAN), ir.with(Op::Eq, args[0], 0), ir.is_nan(args[0]));
        vec![ir.select(is_zero, nan, args[0]), ir.select(is_nan, nan, args[1])]
    }

    fn merge(&self, ir: &mut Ir, a: &[Val], b: &[Val]) -> State {
        let (times, plus) = if self.0 == Ty::Bool { (Op::And, Op::Or) } else { (Op::Mul, Op::Add) };
        let offset = if self.0.is_float() {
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
