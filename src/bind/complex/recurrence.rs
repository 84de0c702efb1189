//! The recurrence `y = a * y + b` of complex numbers.

use super::functions::Complex;
use super::real::build;
use crate::ir::{Ir, Op, Scalar, Ty, Val};
use crate::reducer::{Field, Monoid, Order, State};

/// Takes the two parts of `a` and the two of `b`, and gives those of the last `y`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct ComplexRecurrence(pub Ty);

impl Monoid for ComplexRecurrence {
    fn name(&self) -> &'static str {
        "linear_scan"
    }

    fn order(&self) -> Order {
        Order::Matters
    }

    fn fields(&self) -> Vec<Field> {
        let zeros = ["imaginary_gain", "offset", "imaginary_offset"].map(|name| Field::zero(name, self.0));
        [&[Field::new("gain", Scalar::int(self.0, 1))][..], &zeros].concat()
    }

    /// A gain that is NaN shows in the offset too, as the merge would let a zero hide it.
    fn lift(&self, ir: &mut Ir, args: &[Val]) -> State {
        build(ir, args, |x| {
            let is_nan = x[0].apply(Op::IsNan) | x[1].apply(Op::IsNan);
            [x[0], x[1], x[2].unless(is_nan, f64::NAN), x[3].unless(is_nan, f64::NAN)].map(|field| field.val).into()
        })
    }

    /// Zero times a gain is zero, even if that gain has overflowed.
    fn merge(&self, ir: &mut Ir, a: &[Val], b: &[Val]) -> State {
        build(ir, &[a, b].concat(), |x| {
            let [early_gain, y, gain, offset] = [0, 2, 4, 6].map(|at| Complex { re: x[at], im: x[at + 1] });
            let both = (early_gain * gain).unless(early_gain.is_zero(), early_gain).unless(gain.is_zero(), gain);
            let last = (gain * y).unless(y.is_zero(), y) + offset;
            [both.re, both.im, last.re, last.im].map(|field| field.val).into()
        })
    }

    fn finish(&self, _: &mut Ir, state: &[Val]) -> Vec<Val> {
        state[2..].to_vec()
    }
}
