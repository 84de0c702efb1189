//! Folding by row kernels, which leave one element for each row of a block.

use super::{Compiler, Folding, Which};
use crate::cpu::assemble::{Goals, RowFold};
use crate::cpu::block::{Block, Side};
use crate::cpu::code::Sweep;
use crate::cpu::kernel::Reg;
use crate::cpu::narrow_rows::on_truths;
use crate::cpu::rows::{self, Reduction};
use crate::dtype::DType;
use crate::ir::{Op, Ty, Val};
use crate::plan::AxisRole::Reduced;
use crate::plan::{Fold, Sink};
use crate::reducer::Tile;

impl Compiler<'_> {
    pub(super) fn rows(&mut self, foldings: &[Folding], sinks: &[&Sink]) -> Sweep {
        let (mut goals, mut keep, mut deciding) = (Goals::default(), Vec::new(), Vec::new());
        for folding in foldings {
            let args = self.shortcut(folding.fold, &mut goals.folds, &mut deciding);
            let (tile, running) =
                (Tile::single(&mut self.assembler.ir, &args), (!self.whole).then(|| folding.running()));
            let state = folding.fold.reducer.fold(&mut self.assembler.ir, running.as_deref(), &tile);
            keep.extend(folding.targets(state, if self.whole { Which::Settled } else { Which::Running }));
        }
        if deciding.len() < foldings.len() || !sinks.is_empty() || self.block.rows.axis.is_some() {
            deciding.clear();
        }
        self.sink(sinks, Some(0), &mut goals);
        let long = if self.whole { &[] } else { foldings };
        Sweep::Rows {
            start: self.update(long, Which::Running, |ir, it| it.fold.reducer.identity(ir)),
            reduce: self.assembler.assemble(&goals),
            fold: self.assembler.assemble(&Goals { keep, ..Goals::default() }),
            settle: self.update(long, Which::Settled, |ir, it| it.fold.reducer.settle(ir, &it.running())),
            deciding,
        }
    }

    /// The arguments of the one element that stands for each row of a block, once `folds` have run. It adds to
    /// `deciding` the element that would end the row, if there is one.
    fn shortcut(&mut self, fold: &Fold, folds: &mut Vec<RowFold>, deciding: &mut Vec<(Reg, u32)>) -> Vec<Val> {
        let Reduction { op, kernel, operands, shared, index } =
            Reduction::of(self.stage, fold).expect("rows were chosen");
        let (wanted, operands) = (self.stage.ir.ty(fold.args[0]), self.values(&operands, Some(0)));
        let narrow = self.assembler.narrow_rows(op, operands[0]);
        let (mut operands, ty, [kernel, position]) = match &narrow {
            Some(it) => (vec![it.value], Ty::I32, [it.repeating, it.position]),
            None => (operands, wanted, [kernel, rows::position(wanted)]),
        };
        let one_row = Block { rows: Side::NONE, ..self.block };
        operands.extend(shared.map(|number| self.operand(number, ty, Some(0), one_row)));
        let (result, out) = self.state(ty);
        folds.push(RowFold { kernel, operands: operands.clone(), out });
        // Over several axes, a later block may have a lower index.
        if index.is_none() || self.stage.axes(Reduced).count() == 1 {
            deciding.extend(self.unbeatable(op, fold.args[0], narrow.map(|it| it.dtype)).map(|bits| (out, bits)));
        }
        let Some((number, strides)) = index else { return vec![self.assembler.ir.cast(result, wanted)] };
        let (column, out) = self.state(Ty::U32);
        operands.push(result);
        folds.push(RowFold { kernel: position, operands, out });
        let ty = self.stage.ir.ty(fold.args[1]);
        let (first, ir) = (self.operand(number, ty, None, self.block.kept()), &mut self.assembler.ir);
        let column = ir.cast(column, ty);
        let further = ir.with(Op::Mul, column, self.block.columns.stride(strides));
        vec![result, ir.add(first, further)]
    }

    /// The bits of the end of the range of `value` that `op` seeks, if it is a truth or fits a `narrow` type.
    fn unbeatable(&self, op: Op, value: Val, narrow: Option<DType>) -> Option<u32> {
        let (ir, node) = (&self.stage.ir, self.stage.ir.node(value));
        let is_truth =
            node.ty == Ty::Bool || (node.op, node.ty) == (Op::Cast, Ty::I32) && ir.ty(node.args()[0]) == Ty::Bool;
        let (least, count): (i32, i32) = match if is_truth { DType::Bool } else { narrow? } {
            DType::Bool => (0, 2),
            dtype @ (DType::U8 | DType::U16) => (0, 1 << (8 * dtype.size())),
            dtype => (-1 << (8 * dtype.size() - 1), 1 << (8 * dtype.size())),
        };
        match if is_truth { on_truths(op) } else { op } {
            Op::Min => Some(least as u32),
            Op::Max => Some((least + count - 1) as u32),
            _ => None,
        }
    }
}
