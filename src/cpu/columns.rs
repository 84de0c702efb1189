//! A stage with column folds, as two: one for its rows and one for its columns.
//!
//! The two take turns on a band of rows that fits the cache, so memory is still read once.

use rustc_hash::FxHashSet;

use crate::ir::Val;
use crate::plan::{Access, Action, Axis, AxisRole, Buffer, Fold, Operand, Per, Role, Sink, Stage};

/// The stage of the row folds; and that of the column folds and of all that is stored at each point. Row results pass
/// between them through new `buffers`.
pub fn rows_and_columns(stage: &Stage, buffers: &mut Vec<Buffer>) -> [Stage; 2] {
    let mut rows = Stage { sinks: stage.sinks(Per::Row).map(|(_, sink)| sink.clone()).collect(), ..stage.clone() };
    let axes = stage.axes.iter().map(|axis| Axis { role: axis.role.other(), ..*axis }).collect();
    let mut columns = Stage { axes, folds: Vec::new(), sinks: Vec::new(), resident: false, ..stage.clone() };
    let at_points: Vec<_> = stage.sinks(Per::Point).flat_map(|(_, sink)| &sink.values).copied().collect();
    // A whole formula of results goes through memory, so that it is computed once for a row. For each value, this
    // has whether it moves along a row, and whether it needs a result.
    let (nodes, mut of_row) = (stage.ir.reachable(&at_points), vec![(false, false); stage.ir.len()]);
    for &value in &nodes {
        let operand = stage.operand_of(value);
        let moves =
            operand.and_then(Operand::strides).is_some_and(|by| stage.axes(AxisRole::Reduced).any(|at| by[at] != 0));
        let own = (moves, matches!(operand, Some(Operand::Result { .. })));
        of_row[value.index()] = stage
            .ir
            .node(value)
            .args()
            .iter()
            .fold(own, |all, arg| (all.0 | of_row[arg.index()].0, all.1 | of_row[arg.index()].1));
    }
    let moving =
        nodes.iter().filter(|value| of_row[value.index()].0).flat_map(|&value| stage.ir.node(value).args().to_vec());
    let handed: FxHashSet<Val> =
        moving.chain(at_points.clone()).filter(|value| of_row[value.index()] == (false, true)).collect();
    let values = columns.ir.rebuild(&at_points, |ir, value, args| {
        if !handed.contains(&value) {
            return ir.remake(value, args);
        }
        let ty = stage.ir.ty(value);
        let access = Access::new(buffers.len(), ty.dtype(), 0, stage.dense(AxisRole::Kept));
        buffers.push(Buffer::new(Role::Temporary, stage.count(AxisRole::Kept) * ty.bytes() as u64));
        rows.sinks.push(Sink::store(value, access.clone(), Per::Row));
        columns.operands.push(Operand::Load(access));
        ir.input(columns.operands.len() - 1, ty)
    });
    let mut values = values.into_iter();
    for (_, sink) in stage.sinks(Per::Point) {
        let values: Vec<_> = values.by_ref().take(sink.values.len()).collect();
        let Action::Fold(outflow) = &sink.action else {
            columns.sinks.push(Sink { values, ..sink.clone() });
            continue;
        };
        for &(field, ref to) in &outflow.results {
            let result = columns.ir.input(columns.operands.len(), outflow.reducer.results()[field]);
            columns.operands.push(Operand::Result { fold: columns.folds.len(), field });
            columns.sinks.push(Sink::store(result, to.clone(), Per::Row));
        }
        columns.folds.push(Fold { reducer: outflow.reducer.clone(), args: values, phase: 0 });
    }
    [rows, columns]
}
