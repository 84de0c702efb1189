//! `norm`, of vectors and of matrices.

use super::args::Args;
use super::reductions::Over;
use super::rules::formula;
use super::value::{Term, Value};
use super::{Binder, views};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::ir::{Op, Ty, Val};
use crate::layout::tuple;
use crate::reducer::{Norm, Reducer};
use crate::tree::Function;

/// The call of a norm like `args`, but of `value` along `axes`.
fn along(args: &Args, value: &Value, axes: &[usize], keepdims: Value) -> Checked<Args> {
    let own = [(None, value.clone()), (Some("axis"), Value::sizes(axes.iter().map(|&axis| axis as u64)))];
    let given = own.into_iter().chain([(Some("keepdims"), keepdims)]).chain(args.passed_on(&["where", "by", "size"]));
    Args::new(args.name, Function::Norm.parameters(), given)
}

impl Binder<'_> {
    pub(super) fn norm(&mut self, args: &Args) -> Checked<Value> {
        let shape = self.extents(&args[0])?;
        match views::axes(args, shape.len())?.unwrap_or_else(|| (0..shape.len()).collect())[..] {
            [rows, columns] => self.norm_of_matrices(args, [rows, columns]),
            [_] => self.vector_norm(args),
            _ if args.get("ord").is_none() => self.vector_norm(args),
            _ => Err(mistake!(Shape, "`norm` with `ord` reduces one or two axes of shape {}", tuple(&shape))),
        }
    }

    pub(super) fn matrix_norm(&mut self, args: &Args) -> Checked<Value> {
        match self.extents(&args[0])? {
            shape if shape.len() < 2 => Err(mistake!(Shape, "shape {} is not that of a matrix", tuple(&shape))),
            shape => self.norm_of_matrices(args, [shape.len() - 2, shape.len() - 1]),
        }
    }

    /// The norm of the elements along any axes, as one vector.
    pub(super) fn vector_norm(&mut self, args: &Args) -> Checked<Value> {
        let unknown = || {
            let error = mistake!(Type, "the `ord` of a vector's norm must be a number that is written in the program");
            error.with_hint("for an order that is an input, write `sum(abs(x) ** p) ** (1 / p)`")
        };
        let order = args.get("ord").map_or(Ok(2.0), |order| self.known(order).ok_or_else(unknown))?;
        self.norm_along(args, order)
    }

    fn norm_of_matrices(&mut self, args: &Args, [rows, columns]: [usize; 2]) -> Checked<Value> {
        let is_named = |name: &str| matches!(args.get("ord"), Some(Value::String(text)) if &**text == name);
        let (summed, other, order) = match args.get("ord").map(|order| self.known(order)) {
            _ if args.get("ord").is_none() || is_named("fro") || is_named("f") => {
                let plane = if self.rank(&args[0])? > 2 { &[rows, columns][..] } else { &[] };
                return self.norm_along(
                    &if plane.is_empty() {
                        args.on(&args[0])
                    } else {
                        along(args, &args[0], plane, args.or_none("keepdims"))?
                    },
                    2.0,
                );
            }
            Some(Some(order @ (1.0 | -1.0))) => (rows, columns, order * f64::INFINITY),
            Some(Some(order)) if order.is_infinite() => (columns, rows, order),
            Some(order) if matches!(order, Some(2.0 | -2.0)) || is_named("nuc") => {
                let error = mistake!(Type, "this norm of a matrix needs its singular values, and is not supported");
                return Err(
                    error.with_hint("the Frobenius norm, which is another, has no `ord`; `axis` gives vectors'")
                );
            }
            _ => {
                return Err(mistake!(
                    Type,
                    "the `ord` of a matrix's norm must be written as 1, `inf`, 'fro' or minus one of those"
                ));
            }
        };
        if let Some(name) = ["where", "by"].into_iter().find(|name| args.get(name).is_some()) {
            return Err(mistake!(Type, "this norm of a matrix does not take `{name}`"));
        }
        let sums = self.norm_along(&along(args, &args[0], &[summed], Value::int(1))?, 1.0)?;
        let norms = self.norm_along(&along(args, &sums, &[other], Value::int(1))?, order)?;
        if self.flag(args, "keepdims")? == Some(true) {
            return Ok(norms);
        }
        Ok(formula!(self, Positive(Squeeze(norms, (Value::sizes([rows as u64, columns as u64]))))))
    }

    /// The norm of this order of the vectors that a call reduces.
    fn norm_along(&mut self, args: &Args, order: f64) -> Checked<Value> {
        if order == 2.0 && self.type_of(&args[0])?.dtype.is_complex() {
            let [re, im] = self.parts(&args[0])?.map(|part| self.norm_along(&args.on(&part), order));
            return self.call(Function::Hypot, &[&re?, &im?]);
        }
        if order == 2.0 {
            return self.reduce(args, false, |it, over| {
                let (val, dtype) = it.floats(over)?;
                Ok((it.euclidean(over, val), dtype))
            });
        }
        let sizes = formula!(self, Abs((self.as_floats(&args[0])?)));
        self.reduce(&args.on(&sizes), false, |it, over| {
            let val = match order {
                0.0 => {
                    it.count_nonzero(over).map(|(count, from)| it.convert(count, from, Ty::of(over.from).dtype()))?
                }
                1.0 => it.sum_of(over, over.val),
                f64::NEG_INFINITY => it.extremum(Op::Min, over)?.0,
                _ => it.power_norm(over, order)?,
            };
            Ok((val, over.from))
        })
    }

    /// It sums in units of the element whose power is greatest, so that the powers overflow only where the result does.
    fn power_norm(&mut self, over: &Over, order: f64) -> Checked<Val> {
        let (space, dtype) = (&over.space, over.from);
        let extreme = self.repeat(space, if order > 0.0 { Op::Max } else { Op::Min }, over.val);
        let extreme = self.graph.ir.with(Op::Max, extreme, 0);
        if order.is_infinite() {
            return Ok(extreme);
        }
        let extreme = self.computed(Term { val: extreme, dtype, shape: space.kept() });
        let unit = formula!(self, Where(LogicalAnd(IsFinite(extreme), extreme), extreme, 1));
        let each = self.term(&unit).map(|unit| self.at_elements(space, (unit.val, dtype)))?;
        let [sizes, each] = [over.val, each].map(|val| self.computed(Term { val, dtype, shape: space.shape.clone() }));
        let powers = formula!(self, Power(Divide(sizes, each), (self.constant(order))));
        let val = self.term(&powers).map(|powers| self.sum_of(over, powers.val))?;
        let total = self.computed(Term { val, dtype, shape: space.kept() });
        let norm = formula!(self, Multiply(Power(total, (self.constant(order.recip()))), unit));
        Ok(self.term(&norm)?.val)
    }

    fn euclidean(&mut self, over: &Over, val: Val) -> Val {
        let ty = self.graph.ir.ty(val);
        // Squares of float16 and of integers up to 32 bits are far inside the range of float32.
        if over.from == DType::F16 || (!over.from.is_float() && over.from.size() <= 4) {
            let sum = self.sum_of_squares(over, val);
            return self.sqrt(sum);
        }
        self.fold(&over.space, Reducer::new(Norm(ty)), &[val], ty)
    }
}
