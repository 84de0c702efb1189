//! Whether the rows that some tasks read can stay on chip, to be visited again there.

use indexmap::IndexSet;

use super::task::{Job, TaskId, Tasks};
use super::{Axis, AxisRole};
use crate::graph::Strides;

/// The reads of some tasks over one space, each with its offset and its strides along that space.
#[derive(Clone, Default)]
pub struct RowReads(pub IndexSet<(TaskId, i64, Strides)>);

/// What else claims the registers of a stage that holds rows.
#[derive(Clone, Copy)]
pub enum Beside {
    Nothing,
    /// Folds over the kept axes.
    Columns,
    /// A scan or a selection along an axis with this role.
    Line(AxisRole),
}

impl RowReads {
    /// The bytes of a row that have to be held, and whether a kept axis is the contiguous one in any of them.
    fn held(&self, tasks: &Tasks, axes: &[Axis]) -> (u64, AxisRole) {
        let (mut bytes, mut contiguous) = (0, AxisRole::Reduced);
        for (source, _, strides) in self.0.iter().filter(|read| tasks.list[read.0].job != Job::Index) {
            let least = |role| {
                let moving = axes.iter().zip(strides).filter(move |(axis, by)| axis.role == role && **by != 0);
                moving.map(|(_, by)| by.abs()).min()
            };
            // What all rows share comes from the cache when it is needed.
            let shared = least(AxisRole::Kept).is_none() && axes.iter().any(|axis| !axis.is_reduced());
            if least(AxisRole::Reduced).is_some() && !shared {
                // Narrow rows that start inside a word take so long to shift and mask that a second read is quicker
                // than a cluster.
                let size = tasks.list[*source].dtype.size() as u64;
                let is_odd =
                    least(AxisRole::Kept).is_some_and(|pitch| pitch > 1 && !(pitch as u64 * size).is_multiple_of(4));
                let is_long =
                    axes.iter().any(|axis| axis.is_reduced() && axis.extent * 4 > 2 * tasks.capacity.line_bytes);
                bytes += if is_odd && is_long { 32 } else { size.max(4) };
                if least(AxisRole::Kept).is_some_and(|kept| Some(kept) < least(AxisRole::Reduced)) {
                    contiguous = AxisRole::Kept;
                }
            }
        }
        let row = axes.iter().filter(|axis| axis.is_reduced()).fold(1u64, |row, axis| row.saturating_mul(axis.extent));
        (row.saturating_mul(bytes.max(4)), contiguous)
    }

    /// The role of the axis along which they lie in memory.
    pub fn contiguous(&self, tasks: &Tasks, axes: &[Axis]) -> AxisRole {
        self.held(tasks, axes).1
    }

    /// Whether a row stays on chip, in a stage that also does what is `beside`.
    pub fn fit(&self, tasks: &Tasks, axes: &[Axis], beside: Beside) -> bool {
        let row_bytes = match beside {
            Beside::Nothing => tasks.capacity.row_bytes,
            Beside::Columns => tasks.capacity.crossed_row_bytes,
            Beside::Line(AxisRole::Reduced) => tasks.capacity.row_bytes.min(2 * tasks.capacity.line_bytes),
            Beside::Line(AxisRole::Kept) => return false,
        };
        let (bytes, contiguous) = self.held(tasks, axes);
        let in_one_binding = |(source, _, strides): &(TaskId, i64, Strides)| {
            let along = axes.iter().zip(strides).filter(|(axis, _)| axis.is_reduced());
            let length: u64 = along.map(|(axis, stride)| (axis.extent - 1) * stride.unsigned_abs()).sum();
            let dtype = tasks.list[*source].dtype;
            tasks.list[*source].job == Job::Index || length * (dtype.size() as u64) < tasks.capacity.reach(dtype) / 4
        };
        let room = if contiguous == AxisRole::Kept { tasks.capacity.column_bytes } else { row_bytes };
        bytes <= room && self.0.iter().all(in_one_binding)
    }
}
