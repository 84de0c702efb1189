//! A product of floats that neither overflows nor underflows on the way, and keeps its digits near 1.
//!
//! Each factor is split into a power of two and a fraction near 1. The exponents add as integers, and the fractions
//! multiply with their rounding errors kept (Graillat's compensated product). Signs, zeros, infinities and NaN
//! multiply apart, where no order changes the outcome.

use super::sum::opaque;
use super::{Field, Monoid, Order, State, Tile, extended};
use crate::ir::{Format, Ir, Op, Scalar, Ty, Val};

/// So many fractions multiply to no more than 2^32 either way.
const CHAIN: usize = 64;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Product(pub Ty);

/// `sign * (fraction + error) * 2^exponent`, where `sign` may also be a zero, an infinity or NaN.
#[derive(Clone, Copy)]
struct Split {
    sign: Val,
    fraction: Val,
    error: Val,
    exponent: Val,
}

impl Split {
    fn of(state: &[Val]) -> Split {
        Split { sign: state[0], fraction: state[1], error: state[2], exponent: state[3] }
    }

    fn flat(self, ir: &mut Ir) -> State {
        vec![self.sign, self.fraction, self.error, ir.cast(self.exponent, Ty::I64)]
    }

    /// The product with `other`, whose fraction is near 1.
    fn times(self, ir: &mut Ir, other: Split) -> Split {
        let fraction = opaque(ir, Op::Mul, self.fraction, other.fraction);
        // Both differences are exact. So the error is right near 1 even where a multiply-add rounds twice.
        let one = ir.int(ir.ty(fraction), 1);
        let (excess, fall) = (opaque(ir, Op::Sub, other.fraction, one), opaque(ir, Op::Sub, self.fraction, fraction));
        let dropped = ir.fma(self.fraction, excess, fall);
        let error = with_errors(ir, dropped, [(self.error, other.fraction), (other.error, self.fraction)]);
        Split { sign: ir.mul(self.sign, other.sign), fraction, error, exponent: ir.add(self.exponent, other.exponent) }
    }
}

impl Product {
    /// A positive normal number as a fraction within a factor of `sqrt(2)` of 1, and an `I32` exponent.
    fn normalise(&self, ir: &mut Ir, magnitude: Val) -> (Val, Val) {
        let (fraction, signed) = (Format::of(self.0).fraction, if self.0 == Ty::F32 { Ty::I32 } else { Ty::I64 });
        let bits = ir.bitcast(magnitude, signed);
        let above = ir.with(Op::Sub, bits, Scalar::float(self.0, std::f64::consts::FRAC_1_SQRT_2).bits);
        let (power, exponent) = (ir.with(Op::And, above, -1i128 << fraction), ir.with(Op::Shr, above, fraction));
        let bits = ir.sub(bits, power);
        (ir.bitcast(bits, self.0), ir.cast(exponent, Ty::I32))
    }

    /// `2^exponent`, for an `I32` that gives a normal number.
    fn power(&self, ir: &mut Ir, exponent: Val) -> Val {
        let format = Format::of(self.0);
        let biased = ir.with(Op::Add, exponent, format.bias);
        let bits = format.power(ir, biased);
        ir.bitcast(bits, self.0)
    }

    fn split(&self, ir: &mut Ir, value: Val) -> Split {
        let format = Format::of(self.0);
        let [zero, one, minus_one, lift] = [0.0, 1.0, -1.0, 2f64.powi(64)].map(|number| ir.float(self.0, number));
        let (magnitude, least) = (ir.abs(value), ir.constant(Scalar { ty: self.0, bits: 1 << format.fraction }));
        let (subnormal, lifted) = (ir.lt(magnitude, least), ir.mul(magnitude, lift));
        let magnitude = ir.select(subnormal, lifted, magnitude);
        let (fraction, exponent) = self.normalise(ir, magnitude);
        let lowered = ir.with(Op::Sub, exponent, 64);
        let (finite, nonzero, negative) = (ir.is_finite(value), ir.lt(zero, magnitude), ir.lt(value, zero));
        let (ordinary, sign) = (ir.and(finite, nonzero), ir.select(negative, minus_one, one));
        Split {
            sign: ir.select(ordinary, sign, value),
            fraction,
            error: zero,
            exponent: ir.select(subnormal, lowered, exponent),
        }
    }

    /// The same number with its fraction near 1 again.
    fn renormalised(&self, ir: &mut Ir, split: Split) -> Split {
        let (fraction, more) = self.normalise(ir, split.fraction);
        let (less, more) = (ir.neg(more), ir.cast(more, ir.ty(split.exponent)));
        let scale = self.power(ir, less);
        Split { fraction, error: ir.mul(split.error, scale), exponent: ir.add(split.exponent, more), ..split }
    }
}

impl Monoid for Product {
    fn name(&self) -> &'static str {
        "prod"
    }

    fn order(&self) -> Order {
        Order::Rounds
    }

    fn fields(&self) -> Vec<Field> {
        let [sign, fraction] = ["sign", "fraction"].map(|name| Field::new(name, Scalar::int(self.0, 1)));
        vec![sign, fraction, Field::zero("compensation", self.0), Field::zero("exponent", Ty::I64)]
    }

    fn merge(&self, ir: &mut Ir, a: &[Val], b: &[Val]) -> State {
        let product = Split::of(a).times(ir, Split::of(b));
        self.renormalised(ir, product).flat(ir)
    }

    fn fold(&self, ir: &mut Ir, state: Option<&[Val]>, tile: &Tile) -> State {
        let values = tile.values_or(ir, 1.0);
        let chain = |so_far: Option<State>, values: &[Val]| {
            let splits: Vec<Split> = values.iter().map(|&value| self.split(ir, value)).collect();
            let product = splits.into_iter().reduce(|a, b| a.times(ir, b))?;
            let own = if values.len() > 1 { self.renormalised(ir, product) } else { product }.flat(ir);
            Some(extended(self, ir, so_far.as_deref(), own))
        };
        values.chunks(CHAIN).fold(state.map(<[Val]>::to_vec), chain).expect("a tile has an element")
    }

    fn finish(&self, ir: &mut Ir, state: &[Val]) -> Vec<Val> {
        let (split, reach) = (Split::of(state), 2 * (Format::of(self.0).bias - 1));
        // Two powers reach past both ends of the range, and only the second product can round.
        let exponent = ir.with(Op::Min, split.exponent, reach);
        let exponent = ir.with(Op::Max, exponent, -reach);
        let exponent = ir.cast(exponent, Ty::I32);
        let half = ir.with(Op::Shr, exponent, 1);
        let (rest, fraction) = (ir.sub(exponent, half), ir.add(split.fraction, split.error));
        let signed = opaque(ir, Op::Mul, split.sign, fraction);
        vec![[half, rest].into_iter().fold(signed, |value, exponent| {
            let power = self.power(ir, exponent);
            opaque(ir, Op::Mul, value, power)
        })]
    }
}

/// The same with its rounding errors kept, but no exponent of its own. It needs a multiply-add that rounds once, and a
/// check that no product left the range of floats.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct UnscaledProduct(pub Ty);

impl Monoid for UnscaledProduct {
    fn name(&self) -> &'static str {
        "prod"
    }

    fn order(&self) -> Order {
        Order::Rounds
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::new("product", Scalar::int(self.0, 1)), Field::zero("compensation", self.0)]
    }

    fn lift(&self, ir: &mut Ir, args: &[Val]) -> State {
        vec![args[0], ir.int(self.0, 0)]
    }

    fn merge(&self, ir: &mut Ir, a: &[Val], b: &[Val]) -> State {
        let product = opaque(ir, Op::Mul, a[0], b[0]);
        let negated = ir.neg(product);
        let dropped = ir.fma(a[0], b[0], negated);
        vec![product, with_errors(ir, dropped, [(a[1], b[0]), (b[1], a[0])])]
    }

    fn finish(&self, ir: &mut Ir, state: &[Val]) -> Vec<Val> {
        // Adding to a zero would lose its sign.
        let zero = ir.int(self.0, 0);
        let (is_zero, sum) = (ir.eq(state[0], zero), ir.add(state[0], state[1]));
        vec![ir.select(is_zero, state[0], sum)]
    }
}

/// The error of a product: what its rounding `dropped`, and each factor's own error times the other factor.
fn with_errors(ir: &mut Ir, dropped: Val, errors: [(Val, Val); 2]) -> Val {
    errors.into_iter().fold(dropped, |sum, (error, factor)| match ir.as_constant(error) {
        Some(known) if known.bits == 0 => sum,
        _ => ir.fma(error, factor, sum),
    })
}
