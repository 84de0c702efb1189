//! How a task's axes lie along a stage's.

use smallvec::SmallVec;

use super::task::Task;
use super::{Axis, AxisRole, Per};
use crate::graph::{Placement, Strides};

#[derive(Clone)]
pub struct Fit {
    pub kind: FitKind,
    /// For each of the stage's axes, the task's, if it has one there.
    axes: SmallVec<[Option<usize>; 8]>,
    rank: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FitKind {
    /// A reduction of each row.
    Rows,
    /// A reduction over the kept axes.
    Columns,
    /// A fold by key, or an append.
    Table,
    /// An array with an element for each point, or for each row.
    Array(Per),
}

impl Fit {
    /// The task as `kind`, if its extents allow that. Axes keep their order among those of one role.
    pub fn new(stage: &[Axis], task: &Task, kind: FitKind) -> Option<Fit> {
        let mut left: SmallVec<[usize; 8]> = task.axes().collect();
        let place = |axis: &Axis| {
            let role = match kind {
                FitKind::Array(Per::Row) if axis.is_reduced() => return Some(None),
                FitKind::Array(_) => AxisRole::Kept,
                FitKind::Rows | FitKind::Table => axis.role,
                FitKind::Columns => axis.role.other(),
            };
            let own = left.remove(left.iter().position(|&own| task.role(own) == role)?);
            (task.shape[own] == axis.extent).then_some(Some(own))
        };
        let axes = stage.iter().map(place).collect::<Option<_>>()?;
        left.is_empty().then_some(Fit { kind, axes, rank: task.shape.len() })
    }

    /// The strides of one of the task's reads or writes, along the stage's axes.
    pub fn strides(&self, placement: &Placement) -> Strides {
        let own = placement.strides(self.rank);
        self.axes.iter().map(|axis| axis.map_or(0, |axis| own[axis])).collect()
    }

    /// The stage's axis that the task's `own` lies along.
    pub fn axis(&self, own: usize) -> Option<usize> {
        self.axes.iter().position(|&axis| axis == Some(own))
    }

    /// How often the task's formulas are computed.
    pub fn per(&self) -> Per {
        if let FitKind::Array(per) = self.kind { per } else { Per::Point }
    }
}
