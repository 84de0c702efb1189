//! The product of many complex numbers, which neither overflows nor underflows on the way.
//!
//! As in the product of floats, the state is a fraction near the unit circle, its rounding error, and a power of two.

use std::f64::consts::SQRT_2;

use super::functions::Complex;
use super::real::{Real, build};
use crate::ir::{Format, Ir, Op, Scalar, Ty, Val};
use crate::reducer::{Field, Monoid, Order, State};

/// Takes the two parts of each element, and gives the two of their product.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct ComplexProduct(pub Ty);

/// `(fraction + error) * 2 ** exponent`.
#[derive(Clone, Copy)]
struct Split<'a> {
    fraction: Complex<'a>,
    error: Complex<'a>,
    exponent: Real<'a>,
}

/// An exponent, limited to where both its power of two and the inverse are normal.
fn within_reach(exponent: Real<'_>, format: Format) -> Real<'_> {
    let reach = (format.bias - 1) as f64;
    exponent.min(reach).max(-reach)
}

/// `2 ** exponent`, for one within reach.
fn power(exponent: Real<'_>, format: Format) -> Real<'_> {
    let biased = exponent + format.bias as f64;
    biased.then(|ir| {
        let biased = ir.cast(biased.val, Ty::I32);
        let bits = format.power(ir, biased);
        ir.bitcast(bits, format.float)
    })
}

/// `z`, kept from a compiler that would regroup its formula.
fn hidden(z: Complex<'_>) -> Complex<'_> {
    z.each(|part| part.apply(Op::Opaque))
}

impl<'a> Split<'a> {
    fn of(state: &[Real<'a>]) -> Self {
        let [fraction, error] = [0, 2].map(|at| Complex { re: state[at], im: state[at + 1] });
        Split { fraction, error, exponent: state[4] }
    }

    /// The same number, with its fraction's larger part within a factor of `sqrt(2)` of 1.
    fn normalised(self) -> State {
        let (raised, format) = (self.fraction.larger() * SQRT_2, Format::of(self.fraction.re.ty()));
        let biased = raised.then(|ir| {
            let bits = format.magnitude(ir, raised.val);
            let biased = ir.with(Op::Shr, bits, format.fraction);
            ir.cast(biased, Ty::I32)
        });
        let own = within_reach(biased - format.bias as f64, format);
        let [fraction, error] = [self.fraction, self.error].map(|z| z.scaled(power(-own, format)));
        let exponent = self.exponent + own.then(|ir| ir.cast(own.val, Ty::I64));
        [fraction.re, fraction.im, error.re, error.im, exponent].map(|field| field.val).into()
    }
}

impl Monoid for ComplexProduct {
    fn name(&self) -> &'static str {
        "prod"
    }

    fn order(&self) -> Order {
        Order::Rounds
    }

    fn fields(&self) -> Vec<Field> {
        let zeros = ["imaginary", "real_error", "imaginary_error"].map(|name| Field::zero(name, self.0));
        [&[Field::new("real", Scalar::int(self.0, 1))][..], &zeros, &[Field::zero("exponent", Ty::I64)]].concat()
    }

    fn lift(&self, ir: &mut Ir, args: &[Val]) -> State {
        let (zero, exponent) = (ir.int(self.0, 0), ir.int(Ty::I64, 0));
        build(ir, &[args[0], args[1], zero, zero, exponent], |state| Split::of(state).normalised())
    }

    fn merge(&self, ir: &mut Ir, a: &[Val], b: &[Val]) -> State {
        build(ir, &[a, b].concat(), |states| {
            let (a, b) = (Split::of(states), Split::of(&states[a.len()..]));
            let fraction = hidden(a.fraction * b.fraction);
            // Near 1, where the roundings of a tree would all fall one way, both differences are exact.
            let excess = hidden(Complex { re: b.fraction.re - 1.0, ..b.fraction });
            let dropped = a.fraction * excess + hidden(a.fraction - fraction);
            let error = dropped + a.error * b.fraction + b.error * a.fraction;
            Split { fraction, error, exponent: a.exponent + b.exponent }.normalised()
        })
    }

    fn finish(&self, ir: &mut Ir, state: &[Val]) -> Vec<Val> {
        build(ir, state, |state| {
            let (Split { fraction, error, exponent }, format) = (Split::of(state), Format::of(self.0));
            let whole = fraction.unless(error.larger().apply(Op::IsFinite), fraction + error);
            // Two powers reach past both ends of the range.
            let first = within_reach(exponent, format);
            let powers = [first, within_reach(exponent - first, format)].map(|exponent| power(exponent, format));
            let product = powers.into_iter().fold(whole, |z, power| hidden(z.scaled(power)));
            vec![product.re.val, product.im.val]
        })
    }
}
