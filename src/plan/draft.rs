//! A stage while it is being filled, and the choice of its final axes.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Access, Axis, AxisRole, Fold, Operand, Stage};
use crate::graph::Strides;
use crate::ir::{Op, Ty, Val};
use crate::reducer::Reducer;

#[derive(Default)]
pub struct Draft {
    /// All but its operands.
    pub stage: Stage,
    operands: IndexSet<Operand, FxBuildHasher>,
    /// For each value so far, the first phase that can use it: 0 unless it needs a result of this stage.
    phases: Vec<usize>,
}

impl Draft {
    pub fn new(axes: Vec<Axis>) -> Draft {
        Draft { stage: Stage { axes, ..Stage::default() }, ..Draft::default() }
    }

    pub fn operand(&mut self, operand: Operand, ty: Ty) -> Val {
        self.stage.ir.input(self.operands.insert_full(operand).0, ty)
    }

    /// The first phase that can use all of `values`.
    pub fn phase(&mut self, values: &[Val]) -> usize {
        for node in self.stage.ir.nodes().skip(self.phases.len()) {
            let operand = if let Op::Input(at) = node.op { Some(&self.operands[at as usize]) } else { None };
            self.phases.push(match operand {
                Some(&Operand::Result { fold, .. }) => self.stage.folds[fold].phase + 1,
                _ => node.args().iter().map(|arg| self.phases[arg.index()]).max().unwrap_or(0),
            });
        }
        values.iter().map(|value| self.phases[value.index()]).max().unwrap_or(0)
    }

    /// The fold that gives the result of `reducer` on `args`, if the stage has it.
    pub fn find(&self, reducer: &Reducer, args: &[Val]) -> Option<usize> {
        self.stage.folds.iter().position(|fold| fold.reducer == *reducer.source().0 && fold.args == args)
    }

    /// Adds a reduction, unless the stage has it, and gives its result.
    pub fn fold(&mut self, reducer: &Reducer, args: Vec<Val>) -> Val {
        let (phase, (source, field)) = (self.phase(&args), reducer.source());
        let fold = self.find(reducer, &args).unwrap_or_else(|| {
            self.stage.folds.push(Fold { reducer: source.clone(), args, phase });
            self.stage.folds.len() - 1
        });
        self.operand(Operand::Result { fold, field }, reducer.results()[0])
    }

    pub fn finish(mut self) -> Stage {
        self.stage.operands = self.operands.into_iter().collect();
        self.stage.separate_checks();
        self.stage.compacted()
    }
}

impl Stage {
    pub(super) fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// The stage with only the operands that it uses, and with its axes in memory order and merged where they can be.
    pub(super) fn compacted(mut self) -> Stage {
        let roots: Vec<Val> = self.roots().copied().collect();
        let (formula, all) = (std::mem::take(&mut self.ir).extract(&roots), std::mem::take(&mut self.operands));
        let mut renumbered = FxHashMap::default();
        let roots = self.ir.inline(&formula, |ir, old, ty| {
            let new = *renumbered.entry(old).or_insert_with(|| {
                self.operands.push(all[old].clone());
                self.operands.len() - 1
            });
            ir.input(new, ty)
        });
        self.roots_mut().zip(roots).for_each(|(root, value)| *root = value);
        for axis in (0..self.axes.len()).rev() {
            let is_needed = !self.folds.is_empty() && self.axes(AxisRole::Reduced).eq([axis]);
            if self.axes[axis].extent == 1 && !is_needed {
                self.remove_axis(axis);
            }
        }
        self.arrange_axes();
        self
    }

    /// Changes the offset and the strides of every access and index.
    pub(super) fn move_operands(&mut self, change: impl Fn(&mut i64, &mut Strides)) {
        self.accesses_mut().for_each(|access| change(&mut access.offset, &mut access.strides));
        for operand in &mut self.operands {
            if let Operand::Index { offset, strides } = operand {
                change(offset, strides);
            }
        }
    }

    fn remove_axis(&mut self, axis: usize) {
        self.axes.remove(axis);
        self.move_operands(|_, strides| _ = strides.remove(axis));
    }

    /// Sorts the axes by the strides of the access that moves the most bytes, and merges neighbours that all agree on.
    pub fn arrange_axes(&mut self) {
        let mut accesses: Vec<&Access> = self.loads().chain(self.targets()).collect();
        accesses.retain(|access| access.strides.iter().any(|&stride| stride != 0));
        // Between equals a store leads, as scattered stores cost more than scattered loads.
        accesses.reverse();
        accesses.sort_by_key(|access| std::cmp::Reverse(self.footprint(access)));
        let mut order: Vec<usize> = (0..self.axes.len()).collect();
        // An axis that the leading access does not move along has no place in its order, and stays where it is.
        for leading in accesses.iter().take(4).rev() {
            let places: Vec<usize> = (0..order.len()).filter(|&at| leading.strides[order[at]] != 0).collect();
            let mut moving: Vec<usize> = places.iter().map(|&at| order[at]).collect();
            moving.sort_by_key(|&axis| std::cmp::Reverse(leading.strides[axis].abs()));
            places.into_iter().zip(moving).for_each(|(at, axis)| order[at] = axis);
        }
        self.axes = order.iter().map(|&axis| self.axes[axis]).collect();
        self.move_operands(|_, strides| *strides = order.iter().map(|&axis| strides[axis]).collect());
        for inner in (1..self.axes.len()).rev() {
            let Axis { extent, role } = self.axes[inner];
            let mut all = self.operands.iter().filter_map(Operand::strides).chain(self.targets().map(|to| &to.strides));
            let follows = all.all(|strides| strides[inner].checked_mul(extent as i64) == Some(strides[inner - 1]));
            drop(all);
            if follows && self.axes[inner - 1].role == role {
                self.axes[inner].extent *= self.axes[inner - 1].extent;
                self.remove_axis(inner - 1);
            }
        }
    }
}
