//! `norm`, of vectors and of matrices.

use super::args::Args;
use super::reductions::Over;
use super::rules::formula;
use super::value::Value;
use super::{Binder, views};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::ir::Val;
use crate::layout::tuple;
use crate::reducer::{Norm, Reducer};
use crate::tree::Function;

impl Binder<'_> {
    pub(super) fn norm(&mut self, args: &Args) -> Checked<Value> {
        let shape = self.shape_of(&args[0])?;
        match views::axes(args, shape.len())?.unwrap_or_else(|| (0..shape.len()).collect())[..] {
            [rows, columns] => self.norm_of_matrices(args, [rows, columns]),
            [_] => self.vector_norm(args),
            _ if args.get("ord").is_none() => self.vector_norm(args),
            _ => Err(mistake!(Shape, "`norm` with `ord` reduces one or two axes of shape {}", tuple(&shape))),
        }
    }

    pub(super) fn matrix_norm(&mut self, args: &Args) -> Checked<Value> {
        match self.shape_of(&args[0])? {
            shape if shape.len() < 2 => Err(mistake!(Shape, "shape {} is not that of a matrix", tuple(&shape))),
            shape => self.norm_of_matrices(args, [shape.len() - 2, shape.len() - 1]),
        }
    }

    /// The norm of the elements along any axes, as one vector.
    pub(super) fn vector_norm(&mut self, args: &Args) -> Checked<Value> {
        let rank = self.rank(&args[0])?;
        let axes = views::axes(args, rank)?.unwrap_or_else(|| (0..rank).collect());
        let unknown = || {
            let error = mistake!(Type, "the `ord` of a vector's norm must be a number that is written in the program");
            error.with_hint("for an order that is an input, write `sum(abs(x) ** p) ** (1 / p)`")
        };
        let order = args.get("ord").map_or(Ok(2.0), |order| self.known(order).ok_or_else(unknown))?;
        let norms = self.norm_along(&args[0], &axes, order)?;
        self.without_axes(args, &norms, &axes)
    }

    fn norm_of_matrices(&mut self, args: &Args, [rows, columns]: [usize; 2]) -> Checked<Value> {
        let is_named = |name: &str| matches!(args.get("ord"), Some(Value::String(text)) if &**text == name);
        let (summed, other, order) = match args.get("ord").map(|order| self.known(order)) {
            _ if args.get("ord").is_none() || is_named("fro") || is_named("f") => {
                let norms = self.norm_along(&args[0], &[rows, columns], 2.0)?;
                return self.without_axes(args, &norms, &[rows, columns]);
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
        let sums = self.norm_along(&args[0], &[summed], 1.0)?;
        let norms = self.norm_along(&sums, &[other], order)?;
        self.without_axes(args, &norms, &[rows, columns])
    }

    /// `norms` less its reduced `axes`, unless the call keeps them.
    fn without_axes(&mut self, args: &Args, norms: &Value, axes: &[usize]) -> Checked<Value> {
        if self.flag(args, "keepdims")? == Some(true) {
            return Ok(norms.clone());
        }
        Ok(formula!(self, Positive(Squeeze(norms, (Value::sizes(axes.iter().map(|&axis| axis as u64)))))))
    }

    /// The norm of this order along `axes`, which are kept.
    fn norm_along(&mut self, value: &Value, axes: &[usize], order: f64) -> Checked<Value> {
        let axis = Value::sizes(axes.iter().map(|&axis| axis as u64));
        let along = |value: &Value| {
            vec![(None, value.clone()), (Some("axis"), axis.clone()), (Some("keepdims"), Value::int(1))]
        };
        if order == 2.0 && self.type_of(value)?.dtype.is_complex() {
            let [re, im] = self.parts(value)?.map(|part| self.norm_along(&part, axes, order));
            return self.call(Function::Hypot, &[&re?, &im?]);
        }
        if order == 2.0 {
            return self.reduce(&Args::new("norm", Function::Norm.parameters(), along(value))?, false, |it, over| {
                let (val, dtype) = it.floats(over)?;
                Ok((it.euclidean(over, val), dtype))
            });
        }
        let sizes = formula!(self, Abs((self.as_floats(value)?)));
        let dtype = self.own_type(&sizes)?;
        if order == 0.0 || order == 1.0 {
            let total =
                self.call_with(if order == 0.0 { Function::CountNonzero } else { Function::Sum }, along(&sizes))?;
            return self.as_type(&total, Some(dtype));
        }
        let shape = self.shape_of(&sizes)?;
        let is_empty = axes.iter().any(|&axis| shape[axis] == 0) && order != f64::NEG_INFINITY;
        let extreme = if order > 0.0 { Function::Max } else { Function::Min };
        let greatest_term = self.call_with(if is_empty { Function::Sum } else { extreme }, along(&sizes))?;
        if order.is_infinite() {
            return Ok(greatest_term);
        }
        // In units of the element whose power is greatest, so that the powers overflow only where the result does.
        let unit = formula!(self, Where(LogicalAnd(IsFinite(greatest_term), greatest_term), greatest_term, 1));
        let (power, root) = (self.constant(order), self.constant(order.recip()));
        let powers = formula!(self, Power(Divide(sizes, unit), power));
        Ok(formula!(self, Multiply(Power((self.call_with(Function::Sum, along(&powers))?), root), unit)))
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
