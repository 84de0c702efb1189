//! A stage with a short kept axis written out: each position along it gets folds and sinks of its own.
//!
//! A block has only two axes, and a short one makes a poor side. Once it is gone, the copies also share all that they have
//! in common: the columns of a table in its covariance, a key, or a scan under three colours.

use indexmap::IndexSet;

use crate::ir::{Formula, Ty, Val};
use crate::plan::AxisRole::Kept;
use crate::plan::{Action, Fold, Operand, Sink, Stage};

/// The longest axis that is written out, and the most copies and nodes that this may make.
const LONGEST: u64 = 32;
const MOST_COPIES: u64 = 1024;
const MOST_NODES: u64 = 16384;
/// With fewer points than this for each copy, the copies take longer to compile and to dispatch than they save.
const FEWEST_POINTS: u64 = 4096;

/// The stages that are worth pricing beside `stage`: each without one of its short axes, and one without them all.
pub fn variants(stage: &Stage) -> Vec<Stage> {
    let (extent, line) = (|axis: usize| stage.axes[axis].extent, stage.line().map(|line| line.axis));
    let short: Vec<usize> = stage.axes(Kept).filter(|&axis| extent(axis) <= LONGEST && Some(axis) != line).collect();
    let is_affordable = |axes: &&[usize]| {
        let copies = axes.iter().fold(1, |copies: u64, &axis| copies.saturating_mul(extent(axis)));
        copies <= MOST_COPIES
            && copies * stage.ir.len() as u64 <= MOST_NODES
            && copies * FEWEST_POINTS <= stage.points()
    };
    let without = |axes: &[usize]| {
        let mut stage = axes.iter().rev().fold(stage.clone(), |stage, &axis| unrolled(&stage, axis));
        stage.arrange_axes();
        stage
    };
    short.chunks(1).chain((short.len() > 1).then_some(&short[..])).filter(is_affordable).map(without).collect()
}

fn unrolled(stage: &Stage, axis: usize) -> Stage {
    let mut all = Stage { ir: Default::default(), folds: Vec::new(), sinks: Vec::new(), ..stage.clone() };
    let (extent, mut operands) = (all.axes.remove(axis).extent, IndexSet::new());
    let of_folds: Vec<Formula> = stage.folds.iter().map(|fold| stage.ir.extract(&fold.args)).collect();
    let of_sinks: Vec<Formula> = stage.sinks.iter().map(|sink| stage.ir.extract(&sink.values)).collect();
    for position in 0..extent as i64 {
        let fix = |offset: &mut i64, strides: &mut crate::graph::Strides| {
            *offset = offset.wrapping_add(strides.remove(axis).wrapping_mul(position));
        };
        // `folds` has the new number of each fold so far.
        let mut copy = |all: &mut Stage, formula: &Formula, folds: &[usize]| -> Vec<Val> {
            all.ir.inline(formula, |ir, number, ty: Ty| {
                let mut operand = stage.operands[number].clone();
                match &mut operand {
                    Operand::Load(access) => fix(&mut access.offset, &mut access.strides),
                    Operand::Index { offset, strides } => fix(offset, strides),
                    Operand::Result { fold, .. } => *fold = folds[*fold],
                    Operand::Number(_) | Operand::Size(_) => {}
                }
                ir.input(operands.insert_full(operand).0, ty)
            })
        };
        let mut folds = Vec::new();
        for (fold, formula) in stage.folds.iter().zip(&of_folds) {
            let args = copy(&mut all, formula, &folds);
            let same = all.folds.iter().position(|other| other.args == args && other.reducer == fold.reducer);
            folds.push(same.unwrap_or(all.folds.len()));
            all.folds.extend(same.is_none().then(|| Fold { args, ..fold.clone() }));
        }
        for (sink, formula) in stage.sinks.iter().zip(&of_sinks) {
            let mut sink = Sink { values: copy(&mut all, formula, &folds), ..sink.clone() };
            let is_same_check =
                |other: &Sink| matches!(other.action, Action::Check(_)) && other.values[0] == sink.values[0];
            match &mut sink.action {
                Action::Store(to) => fix(&mut to.offset, &mut to.strides),
                Action::Append(_, to) => _ = to.strides.remove(axis),
                Action::FoldByKey(table, _) => table.results.iter_mut().for_each(|(_, to)| _ = to.strides.remove(axis)),
                Action::Check(_) if all.sinks.iter().any(is_same_check) => continue,
                Action::Check(_) => {}
                Action::Fold(_) => unreachable!("column folds are a stage of their own here"),
            }
            all.sinks.push(sink);
        }
    }
    Stage { operands: operands.into_iter().collect(), ..all }
}
