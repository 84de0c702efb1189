//! What is copied of an array whose old values are needed after an update: the views that are read, or else all of it.

use indexmap::IndexSet;

use super::draft::Draft;
use super::{Access, Axis, AxisRole, BufferId, Operand, Per, Sink, Stage};
use crate::dtype::DType;
use crate::graph::Placement;
use crate::ir::Ty;
use crate::layout::Layout;

/// A stage takes as long to start as to copy so many bytes.
const STAGE_BYTES: u64 = 1 << 18;
/// Each element of a view may cost a line of the cache.
const LINE_BYTES: u64 = 64;

/// The parts to copy of an array of `bytes`, for these reads, each with the shape that it goes over.
pub fn parts<'a>(reads: impl Iterator<Item = (&'a Placement, &'a [u64])>, dtype: DType, bytes: u64) -> Vec<Layout> {
    let view = |(read, shape): (&Placement, &[u64])| {
        let moving = shape.iter().copied().zip(read.strides(shape.len())).filter(|&(_, stride)| stride != 0);
        let (shape, strides) = moving.unzip();
        Some(Layout { shape, strides, offset: read.offset }).filter(|it| read.spread.is_none() && !it.may_repeat())
    };
    let cost = |view: &Layout| {
        let step = view.strides.iter().map(|stride| stride.unsigned_abs()).min().unwrap_or(1);
        view.size().saturating_mul(step.saturating_mul(dtype.size() as u64).min(LINE_BYTES)).saturating_add(STAGE_BYTES)
    };
    let views: Option<IndexSet<Layout>> = reads.map(view).collect();
    match views.filter(|views| views.iter().map(cost).fold(0, u64::saturating_add) <= bytes / 2) {
        Some(views) => views.into_iter().filter(|view| view.size() > 0).collect(),
        None => vec![Layout::contiguous(&[bytes / dtype.size() as u64])],
    }
}

/// The stage that copies `part` from one buffer to the same place in another.
pub fn copy(part: &Layout, dtype: DType, [from, to]: [BufferId; 2]) -> Stage {
    let axes = || part.shape.iter().zip(&part.strides).filter(|(extent, _)| **extent > 1);
    let mut draft = Draft::new(axes().map(|(&extent, _)| Axis { extent, role: AxisRole::Kept }).collect());
    let access = |buffer| Access::new(buffer, dtype, part.offset, axes().map(|(_, &stride)| stride).collect());
    let value = draft.operand(Operand::Load(access(from)), Ty::of(dtype));
    draft.stage.sinks.push(Sink::store(value, access(to), Per::Point));
    draft.stage.note("what is read of an array after its update is copied before that");
    draft.finish()
}
