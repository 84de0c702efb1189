//! Checks of the data. One fails wherever its formula is computed, so each excuses what NumPy would never have
//! evaluated: the branch that a condition does not take, and the elements that a selection leaves out.

use super::Binder;
use super::value::{Term, Value};
use crate::diagnostic::{Checked, Diagnostic, mistake};
use crate::dtype::DType;
use crate::ir::{ArrayOp, Op, Ty, Val};

impl Binder<'_> {
    /// `value`, but the call fails wherever `holds` is false and `matters` is true.
    pub(super) fn check(
        &mut self,
        holds: Val,
        matters: Option<Val>,
        value: Val,
        fault: impl FnOnce() -> Diagnostic,
    ) -> Val {
        let ir = &mut self.graph.ir;
        let holds = [matters, self.branch].into_iter().flatten().fold(holds, |holds, matters| {
            let is_excused = ir.not(matters);
            ir.or(holds, is_excused)
        });
        let (tree, node) = (self.tree, self.blamed);
        self.graph.check(holds, value, || tree.locate(node, fault()))
    }

    /// The same for an array, which broadcasts against `holds`. If that is known to be false, it is an error at once.
    pub(super) fn require(&mut self, holds: &Value, value: &Value, fault: &dyn Fn() -> Diagnostic) -> Checked<Value> {
        match self.known(holds) {
            Some(0.0) if self.branch.is_none() => return Err(fault()),
            Some(1.0) => return Ok(value.clone()),
            _ => {}
        }
        self.each_part(value, |it, part| {
            let ([holds, part], axes) = it.aligned_array([holds, part])?;
            let (shape, matters) = (it.broadcast_shape(&[holds.clone(), part.clone()])?, it.taken(&axes, |_| true));
            let (holds, part) = (it.term_as(&holds, DType::Bool)?, it.term(&part)?);
            let val = it.check(holds.val, matters, part.val, fault);
            let checked = it.computed(Term { val, shape, ..part });
            Ok(axes.closed(checked))
        })
    }

    /// `value`, in a formula that also runs the checks in the integer `checked`, though it has no use for that.
    pub(super) fn after_checks(&mut self, checked: Val, value: Val) -> Val {
        let ir = &mut self.graph.ir;
        if !ir.reachable(&[checked]).into_iter().any(|val| matches!(ir.node(val).op, Op::Array(ArrayOp::Check(_)))) {
            return value;
        }
        let word = ir.cast(checked, Ty::U32);
        let always = ir.with(Op::Le, word, u32::MAX);
        self.graph.check(always, value, || mistake!(Value, "a check that cannot fail has failed"))
    }

    /// Makes what follows the branch for where `condition` has this truth, within the branch `outer`.
    pub(super) fn enter_branch(&mut self, outer: Option<Val>, condition: &Value, truth: bool) -> Checked<()> {
        let one = self.only_element(condition)?;
        let one = if let Value::Complex(_) = one { self.nonzero(&one)? } else { one };
        let holds = self.term_as(&one, DType::Bool)?.val;
        let taken = if truth { holds } else { self.graph.ir.not(holds) };
        self.branch = Some(outer.map_or(taken, |outer| self.graph.ir.and(outer, taken)));
        Ok(())
    }
}
