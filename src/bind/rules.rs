//! The meaning of each function: the right-hand column of the table in `tree`.

use std::f64::consts::PI;

use super::args::Args;
use super::grids::Grid;
use super::promotion::Typing::{self, *};
use super::promotion::is_integer;
use super::ranks::{Nans, Sorted};
use super::reductions::{Over, Reduced};
use super::sequence::Form;
use super::value::Value;
use super::views::shape;
use super::windows::Sliding;
use super::{Binder, formulas, types};
use crate::diagnostic::Checked;
use crate::dtype::DType;
use crate::ir::{Ir, Math, Op, Val};
use crate::tree::{Function, Function as F, functions};

/// Nested calls of the table's functions, as in `formula!(self, Add(Multiply(a, b), 1))`. An operand is a call, a
/// number, or a value: a name, or any expression in brackets. A mistake is returned from the function around it.
macro_rules! formula {
    ($binder:ident, $function:ident($($operand:tt $(($($inner:tt)*))?),+)) => {{
        let operands = [$(formula!($binder, $operand $(($($inner)*))?)),+];
        $binder.call($crate::tree::Function::$function, &operands.each_ref())?
    }};
    ($binder:ident, $number:literal) => {
        $binder.constant($number)
    };
    ($binder:ident, $value:tt) => {
        Value::clone(&$value)
    };
}
pub(super) use formula;

type Reduction<'a> = fn(&mut Binder<'a>, &Over) -> Checked<Reduced>;

enum Rule<'a> {
    /// One scalar operation on each element.
    Op(Typing, Op),
    /// A formula of each element. A `Bool` result is a `bool`, and any other has the type computed in.
    Formula(Typing, fn(&mut Ir, &[Val]) -> Val),
    Compare(Op),
    /// The comparison, with the operands exchanged.
    Swapped(Op),
    Reduce(Reduction<'a>),
    SkippingNan(Reduction<'a>),
    /// Reduces, but gives a result with the operand's shape.
    Normalise(Reduction<'a>),
    /// A rule that is written in other functions and views, and so takes complex numbers too.
    Generic(fn(&mut Binder<'a>, &Args) -> Checked<Value>),
    /// Any other rule of real numbers.
    Other(fn(&mut Binder<'a>, &Args) -> Checked<Value>),
}

macro_rules! rules {
    ($($section:ident { $(
        $(#[$doc:meta])* $variant:ident $name:ident $parameters:tt $($alias:literal)* => $rule:expr;
    )+ })+) => {
        fn rule<'a>(function: Function) -> Rule<'a> {
            use Rule::{Compare, Formula, Generic, Normalise, Other, Reduce, SkippingNan, Swapped};
            match function {
                $($(Function::$variant => $rule,)+)+
            }
        }
    };
}
functions!(rules);

fn op<'a>(typing: Typing, op: Op) -> Rule<'a> {
    Rule::Op(typing, op)
}

fn math<'a>(function: Math) -> Rule<'a> {
    Rule::Op(Float, Op::Math(function))
}

impl Binder<'_> {
    pub(super) fn apply(&mut self, function: Function, args: &Args) -> Checked<Value> {
        // These take no longer for a long list, whose length the others are charged for.
        let is_quick = matches!(function, F::Subscript | F::Len | F::Append | F::Extend);
        let mut is_complex = args.get("dtype").and_then(types::denoted).is_some_and(DType::is_complex);
        for arg in args.all().filter(|_| !is_quick) {
            let items = arg.walk(&mut |inner| is_complex |= matches!(inner, Value::Complex(_)))?;
            self.spend(items)?;
        }
        self.spend(1)?;
        if let Some(exact) = self.integer_arithmetic(function, args)? {
            return Ok(exact);
        }
        if let Some(known) = self.known_reduction(function, args)? {
            return Ok(known);
        }
        let operands: Vec<&Value> = args.all().collect();
        match rule(function) {
            Rule::Generic(rule) => rule(self, args),
            _ if is_complex => self.of_complex(function, args),
            Rule::Op(typing, op) => self.map(args.name, typing, &operands, |ir, x| ir.apply(op, x)),
            Rule::Formula(typing, formula) => self.map(args.name, typing, &operands, formula),
            Rule::Compare(op) => self.compare(op, &args[0], &args[1]),
            Rule::Swapped(op) => self.compare(op, &args[1], &args[0]),
            Rule::Reduce(reduction) => self.reduce(args, false, reduction),
            Rule::SkippingNan(reduction) => self.reduce(args, true, reduction),
            Rule::Normalise(reduction) => self.normalise(args, reduction),
            Rule::Other(rule) => rule(self, args),
        }
    }

    /// Whether it is arithmetic on each element.
    pub(super) fn is_ufunc(&self, function: Function) -> bool {
        function == F::Power || matches!(rule(function), Rule::Op(..) | Rule::Formula(..))
    }

    /// A call with positional arguments, for functions that are written in terms of others.
    pub(super) fn call(&mut self, function: Function, args: &[&Value]) -> Checked<Value> {
        let args = Args::new(function.symbol(), function.parameters(), args.iter().map(|&arg| (None, arg.clone())))?;
        self.apply(function, &args)
    }
}
