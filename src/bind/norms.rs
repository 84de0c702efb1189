//! `norm`, of vectors and of matrices.

use super::Binder;
use super::reductions::{Over, Reduced, Space};
use super::value::Value;
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::ir::{Op, Val};
use crate::layout::tuple;
use crate::reducer::{Norm, Reducer};
use crate::tree::Literal;

impl Binder<'_> {
    pub(super) fn norm(&mut self, over: &Over) -> Checked<Reduced> {
        let ((val, dtype), space) = (self.floats(over)?, &over.space);
        let magnitude = self.graph.ir.abs(val);
        let ord = over.args.get("ord");
        let norm = match (ord, ord.and_then(|ord| self.known(ord)), &space.axes[..]) {
            (None, ..) | (_, Some(2.0), [_]) | (Some(Value::Literal(Literal::Frobenius)), _, [_, _]) => {
                self.euclidean(over, val)
            }
            (_, Some(1.0), [_]) => self.sum_of(over, magnitude),
            (_, Some(f64::INFINITY), [_]) => self.largest(space, magnitude),
            (_, Some(1.0), &[summed, other]) | (_, Some(f64::INFINITY), &[other, summed]) => {
                let lines = Space { shape: space.shape.clone(), axes: vec![summed] };
                let sums = self.repeat(&lines, Op::Add, magnitude);
                self.largest(&Space { shape: lines.kept(), axes: vec![other] }, sums)
            }
            (_, Some(2.0), [_, _]) => {
                let error = mistake!(Type, "the 2-norm of a matrix, its largest singular value, is not supported");
                return Err(error.with_hint("leave out `ord` for the Frobenius norm, or give one `axis`"));
            }
            (_, _, [_] | [_, _]) => {
                return Err(mistake!(
                    Type,
                    "`ord` must be written as 1, 2 or `inf`, or for a matrix as 1, `inf` or 'fro'"
                ));
            }
            _ => {
                return Err(mistake!(
                    Shape,
                    "`norm` with `ord` reduces one or two axes of shape {}",
                    tuple(&space.shape)
                ));
            }
        };
        Ok((norm, dtype))
    }

    /// The greatest of some magnitudes, or zero of none.
    fn largest(&mut self, space: &Space, magnitude: Val) -> Val {
        if space.count() == 0 {
            self.graph.ir.int(self.graph.ir.ty(magnitude), 0)
        } else {
            self.repeat(space, Op::Max, magnitude)
        }
    }

    fn euclidean(&mut self, over: &Over, val: Val) -> Val {
        let ty = self.graph.ir.ty(val);
        // Squares of float16 and of integers up to 32 bits are far inside the range of float32.
        if over.from == DType::F16 || (!over.from.is_float() && over.from.size() <= 4) {
            let sum = self.sum_of_squares(over, val);
            return self.sqrt(sum);
        }
        if !self.graph.reproducible {
            return self.fold(&over.space, Reducer::new(Norm(ty)), &[val], ty);
        }
        // `Norm` rescales as it goes, in an order that the schedule decides. This finds the scale first.
        let magnitude = self.graph.ir.abs(val);
        let largest = self.largest(&over.space, magnitude);
        let ir = &mut self.graph.ir;
        let (finite, nonzero, one) = (ir.is_finite(largest), ir.with(Op::Ne, largest, 0), ir.int(ty, 1));
        let usable = ir.and(finite, nonzero);
        let unit = ir.select(usable, largest, one);
        let scaled = ir.div(val, unit);
        let sum = self.sum_of_squares(over, scaled);
        let root = self.sqrt(sum);
        self.graph.ir.mul(root, unit)
    }
}
