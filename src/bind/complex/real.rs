//! A value of a formula under construction, with Rust's operators, so that a long formula reads as one.

use std::cell::RefCell;
use std::ops;

use crate::bind::formulas;
use crate::ir::{Ir, Math, Op, Ty, Val};

#[derive(Clone, Copy)]
pub struct Real<'a> {
    ir: &'a RefCell<Ir>,
    pub val: Val,
}

/// Builds `formula` of some values in `ir`.
pub fn build<T>(ir: &mut Ir, vals: &[Val], formula: impl FnOnce(&[Real<'_>]) -> T) -> T {
    let shared = RefCell::new(std::mem::take(ir));
    let result = formula(&vals.iter().map(|&val| Real { ir: &shared, val }).collect::<Vec<_>>());
    *ir = shared.into_inner();
    result
}

/// A value, or a number that takes the type of the value it meets.
pub trait Operand<'a>: Copy {
    fn beside(self, other: Real<'a>) -> Real<'a>;
}

impl<'a> Operand<'a> for Real<'a> {
    fn beside(self, _: Real<'a>) -> Real<'a> {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Real<'a>) -> Real<'a> {
        other.then(|ir| ir.float(ir.ty(other.val), self))
    }
}

macro_rules! operations {
    ($($name:ident $op:ident),+) => {$(
        pub fn $name(self, other: impl Operand<'a>) -> Self {
            self.with(Op::$op, other)
        }
    )+};
}

impl<'a> Real<'a> {
    pub fn then(self, make: impl FnOnce(&mut Ir) -> Val) -> Self {
        Real { val: make(&mut self.ir.borrow_mut()), ..self }
    }

    pub fn ty(self) -> Ty {
        self.ir.borrow().ty(self.val)
    }

    /// Whether its last few operations show that it is a zero or NaN, as a product with zero is.
    pub fn is_zero_or_nan(self) -> bool {
        fn within(ir: &Ir, value: Val, depth: u32) -> bool {
            let node = ir.node(value);
            let mut args = node.args().iter().map(|&arg| depth > 0 && within(ir, arg, depth - 1));
            match node.op {
                Op::Mul => args.any(|is| is),
                Op::Add | Op::Sub | Op::Neg | Op::Cast if node.args().iter().all(|&arg| ir.ty(arg).is_float()) => {
                    args.all(|is| is)
                }
                _ => ir.as_constant(value).is_some_and(|constant| constant.to_float() == 0.0),
            }
        }
        within(&self.ir.borrow(), self.val, 8)
    }

    /// One of two numbers, for float32 and for float64.
    pub fn by_type(self, single: f64, double: f64) -> f64 {
        if self.ty() == Ty::F32 { single } else { double }
    }

    pub fn apply(self, op: Op) -> Self {
        self.then(|ir| ir.apply(op, &[self.val]))
    }

    pub fn with(self, op: Op, other: impl Operand<'a>) -> Self {
        let other = other.beside(self);
        self.then(|ir| ir.apply(op, &[self.val, other.val]))
    }

    pub fn math(self, function: Math) -> Self {
        self.apply(Op::Math(function))
    }

    pub fn abs(self) -> Self {
        self.apply(Op::Abs)
    }

    pub fn is_infinite(self) -> Self {
        self.abs().equals(f64::INFINITY)
    }

    pub fn copysign(self, sign: Self) -> Self {
        self.then(|ir| formulas::copysign(ir, &[self.val, sign.val]))
    }

    /// `replacement` where `condition` holds, and this elsewhere.
    pub fn unless(self, condition: Self, replacement: impl Operand<'a>) -> Self {
        let replacement = replacement.beside(self);
        self.then(|ir| ir.select(condition.val, replacement.val, self.val))
    }

    operations!(min Min, max Max, hypot Hypot, atan2 Atan2, equals Eq, is_below Lt, is_at_most Le);

    pub fn is_above(self, other: impl Operand<'a>) -> Self {
        other.beside(self).is_below(self)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),+) => {$(
        impl<'a, T: Operand<'a>> ops::$trait<T> for Real<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.with(Op::$op, other)
            }
        }
    )+};
}
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or);

impl ops::Neg for Real<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.apply(Op::Neg)
    }
}
