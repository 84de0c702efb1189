//! Keeping the memory busy while a thread computes, by asking early for what comes next.

use super::Chooser;
use crate::plan::AxisRole::Kept;
use crate::plan::{Access, Per};
use crate::schedule::hardware::{IN_FLIGHT_SEVERAL, PREFETCH_BYTES, VECTOR_BYTES};
use crate::schedule::stream::NEAR;
use crate::schedule::tiling::{AxisTile, Tiling};
use crate::schedule::traffic::Flow;

impl Chooser<'_> {
    /// A group that holds a row loads nothing while it merges and computes. So it has the cache fetch the row of a
    /// group that starts soon.
    pub(super) fn prefetch(&self, tiling: &Tiling) -> u32 {
        let ahead = PREFETCH_BYTES / (self.thread_bytes() * u64::from(tiling.local_size())).max(1);
        let is_alone = tiling.cluster == 1 && tiling.product(self.stage, Kept, AxisTile::size) == 1;
        let waits = self.stage.resident && is_alone && self.stage.flag.is_none();
        // It takes an address and an instruction for each load, which only whole vectors of one array repay.
        let pays = self.traffic.major(Flow::In).count() == 1
            && self.bytes_of(|tile| tile.span) == VECTOR_BYTES
            && self.stage.count(Kept) >= 8 * ahead;
        if self.limits.prefetches && waits && pays { ahead as u32 } else { 0 }
    }

    /// Whether it gathers the rows that it scatters. A thread would wait for their indices and then for them, and it has
    /// few of either.
    pub(super) fn waits_twice(&self) -> bool {
        let is_plain = self.has_only_tables() && self.stage.flag.is_none() && self.traffic.line.is_none();
        is_plain && self.scatters_columns() && self.traffic.gathers > 0
    }

    /// Loading a tile ahead takes registers. That pays where a byte costs many instructions: in heavy folds along one array
    /// of narrow elements, whose vectors need no shifts. Most gathers, scans and tables have no registers to spare.
    pub(super) fn may_load_ahead(&self) -> bool {
        let Chooser { stage, traffic, .. } = self;
        let is_plain = stage.sinks(Per::Point).next().is_none()
            && (traffic.line.is_none() && traffic.gathers == 0 && traffic.stencil.is_empty() && stage.flag.is_none())
            && !(stage.resident || traffic.pairs || traffic.square || self.limits.software);
        let is_aligned = |load: &Access| {
            let mut far = load.strides.iter().filter(|stride| stride.abs() > NEAR).chain([&load.offset]);
            far.all(|elements| (elements * load.dtype.size() as i64) % VECTOR_BYTES as i64 == 0)
        };
        is_plain
            && traffic.is_heavy()
            && matches!(&traffic.major[..], [(load, _)] if load.dtype.size() < 4 && is_aligned(load))
            && self.thread_bytes() <= IN_FLIGHT_SEVERAL
            && self.innermost_first(Kept).iter().all(|&axis| self.axes[axis].lanes == 1)
    }
}
