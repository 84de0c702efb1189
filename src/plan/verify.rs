//! Checks what [`Stage`] and [`Plan`] promise to backends. It runs in debug builds, and panics with the stage in full.

use super::{Access, Action, AxisRole, Operand, Per, Plan, Role, Stage};
use crate::ir::{Ty, Val};

pub fn verify(plan: &Plan) {
    let mut is_written: Vec<bool> = plan.buffers.iter().map(|buffer| matches!(buffer.role, Role::Input(_))).collect();
    for stage in &plan.stages {
        let check = |holds: bool, rule: &str| assert!(holds, "{rule}, in:\n{stage}");
        check(stage.axes.iter().all(|axis| axis.extent >= 2 || axis.is_reduced()), "a kept axis is under 2 long");
        check(stage.folds.is_empty() || stage.axes(AxisRole::Reduced).next().is_some(), "a fold has no reduced axis");
        for access in stage.loads().chain(stage.targets()) {
            check(access.strides.len() == stage.axes.len(), "an access has the wrong rank");
            check(
                access.spread.is_some() || stage.stays_inside(access, plan.buffers[access.buffer].bytes),
                "an access leaves its buffer",
            );
        }
        let mut read = stage.loads().map(|load| load.buffer).chain(stage.flag.map(|flag| flag.buffer));
        check(read.all(|buffer| is_written[buffer]), "a buffer is read before it is written");
        let races =
            |load: &Access| stage.targets().any(|to| to.buffer == load.buffer) && !stage.targets().any(|to| to == load);
        check(!stage.loads().any(races), "a buffer is read elsewhere than it is written");
        for fold in &stage.folds {
            check(stage.phase_of(&fold.args) <= fold.phase, "a fold uses a result of its own phase");
        }
        let late = stage.visits().iter().any(|values| stage.phase_of(values) > 0);
        check(stage.resident || !late, "a row is visited again in a stage that is not resident");
        for sink in &stage.sinks {
            let leaves = stage.ir.inputs(&sink.values);
            let reads = leaves.iter().filter_map(|&operand| stage.operands[operand].strides());
            let mut all = reads.chain(sink.targets().into_iter().map(|to| &to.strides));
            let stays = |role, strides: &[i64]| stage.axes(role).all(|axis| strides[axis] == 0);
            check(sink.per == Per::Point || all.all(|by| stays(AxisRole::Reduced, by)), "a row's sink moves along it");
            match &sink.action {
                Action::Store(to) => check(stage.ir.ty(sink.values[0]) == Ty::of(to.dtype), "a store has another type"),
                Action::Check(_) => check(stage.ir.ty(sink.values[0]) == Ty::Bool, "a check has no condition"),
                Action::FoldByKey(..) | Action::Append(..) => {
                    check(
                        stage.ir.ty(sink.values[sink.values.len() - 1]) == Ty::U32,
                        "an entry's number has another type",
                    );
                    check(!stage.resident && sink.per == Per::Point, "a table is filled from a row's result");
                }
                Action::Fold(outflow) => {
                    check(
                        outflow.results.iter().all(|(_, to)| stays(AxisRole::Kept, &to.strides)),
                        "a column's result moves",
                    );
                }
            }
        }
        stage.targets().for_each(|to| is_written[to.buffer] = true);
    }
}

impl Stage {
    fn phase_of(&self, values: &[Val]) -> usize {
        let after = |operand: usize| match self.operands[operand] {
            Operand::Result { fold, .. } => self.folds[fold].phase + 1,
            _ => 0,
        };
        self.ir.inputs(values).into_iter().map(after).max().unwrap_or(0)
    }

    fn stays_inside(&self, access: &Access, bytes: u64) -> bool {
        let lengths =
            || self.axes.iter().zip(&access.strides).map(|(axis, &by)| i128::from(axis.extent - 1) * i128::from(by));
        let [low, high] =
            [i128::min, i128::max].map(|end| i128::from(access.offset) + lengths().map(|it| end(it, 0)).sum::<i128>());
        low >= 0 && ((high + 1) * access.dtype.size() as i128 <= bytes.into() || bytes >= u64::MAX - 15)
    }
}
