//! The small stages that a backend puts around one of the plan's: those that clear a table, and those that merge
//! partial states.

use super::{Access, Axis, AxisRole, Fold, Operand, Outflow, Per, Sink, Stage};
use crate::ir::{Scalar, Ty};
use crate::reducer::{Merging, Reducer};

impl Stage {
    /// A stage over `extents` that sets each element of `targets` to its value, under this one's flag.
    pub fn filling(&self, extents: &[u64], targets: impl IntoIterator<Item = (Access, Scalar)>) -> Stage {
        let axes = extents.iter().map(|&extent| Axis { extent, role: AxisRole::Kept }).collect();
        let mut stage = Stage { axes, flag: self.flag, ..Stage::default() };
        for (to, value) in targets {
            let value = stage.ir.constant(value.cast(Ty::of(to.dtype)));
            stage.sinks.push(Sink::store(value, to, Per::Point));
        }
        stage.compacted()
    }

    /// The stage that finishes a fold from `slots` partial states of each result. Its results lie over `extents`, as does
    /// the first slot of each stored field in `fields`. The slots of a field follow one another.
    pub fn follower(&self, outflow: &Outflow, extents: &[u64], fields: &[Access], slots: u64) -> Stage {
        let moved = |access: &Access, pitch: u64| Access {
            strides: std::iter::once(pitch as i64).chain(access.strides.iter().copied()).collect(),
            ..access.clone()
        };
        let kept = extents.iter().map(|&extent| Axis { extent, role: AxisRole::Kept });
        let mut stage = Stage { flag: self.flag, ..Stage::default() };
        stage.axes = std::iter::once(Axis { extent: slots, role: AxisRole::Reduced }).chain(kept).collect();
        let (Stage { ir, operands, .. }, mut fields) = (&mut stage, fields.iter());
        let args = outflow.reducer.restored(ir, |ir, _, ty| {
            let field = fields.next().expect("each stored field has its memory");
            operands.push(Operand::Load(moved(field, extents.iter().product())));
            let stored = ir.input(operands.len() - 1, Ty::of(field.dtype));
            ir.cast(stored, ty)
        });
        stage.folds.push(Fold { reducer: Reducer::new(Merging(outflow.reducer.clone())), args, phase: 0 });
        for &(field, ref to) in &outflow.results {
            let value = stage.ir.input(stage.operands.len(), outflow.reducer.results()[field]);
            stage.operands.push(Operand::Result { fold: 0, field });
            stage.sinks.push(Sink::store(value, moved(to, 0), Per::Row));
        }
        stage
    }

    /// The same for a column fold, whose `fields` are over this stage's axes.
    pub fn column_follower(&self, outflow: &Outflow, fields: &[Access], slots: u64) -> Stage {
        let columns = || self.axes(AxisRole::Reduced);
        let narrowed = |access: &Access| Access {
            strides: columns().map(|axis| access.strides[axis]).collect(),
            ..access.clone()
        };
        let results = outflow.results.iter().map(|(result, to)| (*result, narrowed(to))).collect();
        let extents: Vec<u64> = columns().map(|axis| self.axes[axis].extent).collect();
        self.follower(
            &Outflow { results, ..outflow.clone() },
            &extents,
            &fields.iter().map(narrowed).collect::<Vec<_>>(),
            slots,
        )
    }

    /// For a fold by key into `slots` private tables that lie in one `buffer`: the first slot of each stored field, the
    /// bytes of all, and the stage that finishes the fold from them.
    pub fn private_tables(&self, outflow: &Outflow, buffer: usize, slots: u64) -> (Vec<Access>, u64, Stage) {
        let (entries, mut bytes) = (outflow.entries(), 0);
        let field = |(_, ty): (usize, Ty)| {
            let start = bytes;
            bytes += (slots * entries * ty.bytes() as u64).next_multiple_of(16);
            let dtype = if ty == Ty::Bool { Ty::U32 } else { ty }.dtype();
            Access::new(buffer, dtype, (start / ty.bytes() as u64) as i64, [1][..].into())
        };
        let fields: Vec<Access> = outflow.reducer.stored_fields().into_iter().map(field).collect();
        let dense =
            |(result, to): &(usize, Access)| (*result, Access::new(to.buffer, to.dtype, to.offset, [1][..].into()));
        let follower = self.follower(
            &Outflow { results: outflow.results.iter().map(dense).collect(), ..outflow.clone() },
            &[entries],
            &fields,
            slots,
        );
        (fields, bytes, follower)
    }
}
