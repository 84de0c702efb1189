//! What the tables of a stage that folds by key ask of its tiling.

use std::ops::RangeBounds;

use super::Chooser;
use crate::plan::{Action, Sink};
use crate::schedule::hardware::{
    CACHED_SPANS, HALF_OCCUPANCY, HEAVY_POINT, KEYED_COLUMNS, LINE_BYTES, MOST_SECTIONS, TINY_AXIS,
};
use crate::schedule::{Tiling, table_bytes};

impl Chooser<'_> {
    /// Whether atomics fold its points into tables, and the operations for a point are within `costs`.
    pub(super) fn has_tables(&self, costs: impl RangeBounds<u64>) -> bool {
        self.traffic.shared_table_bytes > 0 && costs.contains(&self.traffic.cost)
    }

    /// Whether it has tables, and points that need no more registers than half occupancy leaves.
    pub(super) fn has_light_tables(&self) -> bool {
        self.has_tables(..=HEAVY_POINT * 3 / 2)
    }

    pub(super) fn has_large_tables(&self) -> bool {
        self.traffic.dense_table_bytes > table_bytes(self.stage, self.limits).into() && self.sections() == 1
    }

    /// Whether all that it does is to add to tables by atomics, and to check.
    pub(super) fn has_only_tables(&self) -> bool {
        self.stage.folds.is_empty()
            && self.traffic.private_table_bytes == 0
            && self.stage.sinks.iter().all(|sink| matches!(sink.action, Action::FoldByKey(..) | Action::Check(_)))
    }

    /// A table a few times too large for shared memory is cut up, as reading the points again from the cache costs less
    /// than atomics in global memory.
    pub(super) fn sections(&self) -> u32 {
        let (axes, room) = (&self.stage.axes, u64::from(table_bytes(self.stage, self.limits)));
        // A group that has rows of its own sees few of the entries anyway.
        let sees_all = axes.iter().skip_while(|axis| !axis.is_reduced()).count() == axes.len();
        let (bytes, is_long) = (self.traffic.dense_table_bytes, self.stage.points() >= self.limits.launch_points());
        let sections = (bytes * 5 / 4).div_ceil(room * 15 / 16);
        if self.has_only_tables()
            && sees_all
            && is_long
            && bytes > room
            && sections <= MOST_SECTIONS.min(self.limits.groups.into())
        {
            sections as u32
        } else {
            1
        }
    }

    /// Whether rows are added to a table in global memory. The lanes that hit one sector there share an atomic.
    pub(super) fn scatters_columns(&self) -> bool {
        self.has_large_tables() && self.stage.axes.last().is_some_and(|it| !it.is_reduced() && it.extent >= TINY_AXIS)
    }

    /// A thread takes several columns of a row that it scatters, so that the work on the row's key is done once for them.
    /// Its neighbours should still fill a cache line with their 64-bit totals, or half of one in a short row.
    pub(super) fn keyed_columns(&mut self) {
        let is_of_rows = |sink: &Sink| sink.values.last().is_some_and(|&entry| self.stage.has_keyed_rows(entry));
        if self.scatters_columns() && self.stage.sinks.iter().any(is_of_rows) {
            let (last, lanes) = (self.axes.len() - 1, LINE_BYTES / 8);
            let lines = self.need(last).div_ceil(if self.need(last) <= lanes { lanes / 2 } else { lanes });
            self.axes[last].items = lines.div_ceil(lines.div_ceil(KEYED_COLUMNS)) as u32;
        }
    }

    /// The groups for so many kept and reduced tiles, if there are tables.
    pub(super) fn groups_with_tables(&self, tiling: &Tiling, [kept, reduced]: [u64; 2]) -> Option<u64> {
        let (threads, traffic) = (u64::from(tiling.local_size()), &self.traffic);
        let wave = self.limits.threads_to_fill() / threads;
        // So many groups with atomics all run at once, as their registers are bounded.
        let at_once = u64::from(self.limits.compute_units) * HALF_OCCUPANCY / threads;
        if traffic.private_table_bytes > 0 {
            Some(wave.min(kept.saturating_mul(reduced) / 4))
        } else if self.scatters_columns() {
            // Rows with sorted keys do not come here, and frequent keys repay a cache that lives long.
            Some(kept.max(at_once))
        } else if self.has_large_tables() {
            // A slot of a group's cache stays with its first key, so a group should not outlive a stretch of sorted keys.
            // Gathers make each tile take longer, and shorter groups then share the work out better.
            let tiles = (CACHED_SPANS >> u8::from(traffic.gathers > 0)).div_ceil(threads);
            Some(kept.saturating_mul(reduced.div_ceil(tiles)).max(wave))
        } else {
            // Each group clears its totals and adds them to the tables, which its points should repay.
            let cleared = traffic.shared_table_bytes.min(self.limits.shared_bytes.into());
            let worthwhile = self.stage.points() / (cleared + 4096);
            (cleared > 0).then(|| (at_once / u64::from(tiling.sections)).min(worthwhile).max(kept))
        }
    }
}
