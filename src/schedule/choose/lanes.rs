//! The lanes: how a group's threads lie along the axes.

use super::{Chooser, fitting, power_below};
use crate::plan::AxisRole::{self, Kept, Reduced};
use crate::schedule::hardware::{HALF_OCCUPANCY, LINE_BYTES, LONG_PASS_BYTES, ROW_BYTES_PER_THREAD, STATE_BYTES, WARP};

impl Chooser<'_> {
    /// Gives an axis up to `most` times its lanes, and says by how many they grew.
    fn add_lanes(&mut self, axis: usize, least: u64, most: u64) -> u64 {
        let need = self.need(axis);
        let most = most.min(need.next_power_of_two());
        // What lanes leave of a resident row goes into registers.
        let least = if self.stage.resident && self.stage.axes[axis].is_reduced() { least.max(most / 2) } else { least };
        let lanes = fitting(need, (least.min(most).ilog2()..=most.ilog2()).map(|bits| 1 << bits));
        self.axes[axis].lanes *= lanes as u32;
        lanes
    }

    /// The fewest lanes along `inner` that read whole lines, and still have enough to do between merges.
    fn line(&self, inner: usize) -> u64 {
        let (narrowest, block) = (self.traffic.sizes().0, self.block());
        let per_lane = match narrowest {
            1 if block < 16 => 16,
            2 if self.traffic.merge_cost > 1 => 8,
            _ if self.traffic.merge_cost > 2 || narrowest == 1 => 6,
            _ => 3,
        };
        let line = match (self.stage.axes[inner].is_reduced(), self.stage.resident) {
            _ if self.traffic.clash => (LINE_BYTES / (u64::from(self.axes[inner].span) * narrowest)).clamp(8, WARP),
            (true, _) if self.traffic.walks => power_below((LINE_BYTES / block).min(self.need(inner) / 4)),
            (true, _) => power_below((LINE_BYTES / block).min(self.need(inner) / per_lane)),
            (false, true) => power_below(64 / block).min(WARP),
            (false, false) => WARP,
        };
        self.pins.lanes.map_or(line, u64::from).min(self.need(inner).next_power_of_two())
    }

    /// The bytes of a thread's spans.
    fn block(&self) -> u64 {
        self.points(Kept) * self.points(Reduced) * self.traffic.sizes().0
    }

    fn default_local_size(&self) -> u64 {
        // Atomics in global memory need few threads to keep it busy, unless those wait for gathers too.
        let waits = !self.has_large_tables() || self.traffic.gathers > 0;
        match self.is_map() {
            _ if self.limits.software => 64,
            // Each point meets all the others of its group; but where tables are large, there are few groups.
            _ if self.traffic.private_table_bytes > 0 => {
                if self.traffic.private_table_bytes > 1 << 18 {
                    256
                } else {
                    64
                }
            }
            // Without a hint, only the size of a group bounds its registers.
            _ if self.has_light_tables() && !self.limits.occupancy_hints && waits => HALF_OCCUPANCY,
            // A scatter needs that bound too, and is a little faster for it even with a hint.
            _ if self.scatters_columns() => HALF_OCCUPANCY,
            // The more threads share their totals, the fewer are cleared and added to the tables.
            _ if self.traffic.shared_table_bytes > 0 => 512,
            // Narrow stores take 32 lanes, and the other axis needs its share.
            true if self.traffic.clash && self.axes.last().is_some_and(|tile| tile.span == 1) => 512,
            true if self.block() >= 16 && !self.traffic.clash => 128,
            false if self.stage.resident || self.is_crossed() => 128,
            // Rows enough to fill the device: smaller groups merge less, and more of them fit its registers.
            false if (self.traffic.is_heavy() || self.traffic.sizes().0 < 4) && self.is_many_rows() => 128,
            // The wide states of a total then have half as many groups to merge.
            false if self.is_float64_total() => 512,
            _ => 256,
        }
    }

    fn is_float64_total(&self) -> bool {
        let is_long = self.stage.count(Kept) == 1 && self.traffic.bytes >= LONG_PASS_BYTES;
        is_long
            && self.traffic.sizes().0 == 8
            && self.traffic.has_float64
            && self.traffic.state_bytes <= STATE_BYTES / 2
            && self.traffic.line.is_none()
    }

    fn is_many_rows(&self) -> bool {
        let rows = self.stage.axes.last().is_some_and(|axis| axis.is_reduced()) && !self.traffic.pairs;
        rows && self.needs(Kept) >= self.limits.threads_to_fill() / 128
    }

    /// The size of a group and of a cluster, and how many of their threads should share a row.
    fn team(&self, contiguous: AxisRole, line: u64) -> (u64, u64, u64) {
        let (row, rows, pinned) = (self.needs(Reduced), self.needs(Kept), self.pins.local_size.map(u64::from));
        let local = pinned.unwrap_or_else(|| self.default_local_size());
        let along_row = contiguous == Reduced;
        if self.is_crossed() {
            let on_row = self.crossed_lanes();
            return (pinned.unwrap_or(local.max(on_row)), 1, on_row);
        }
        let slides = self.traffic.sliding.is_some() && !self.stage.resident && rows >= self.limits.threads_to_fill();
        if slides || self.stage.row_length().is_some() {
            return (local, 1, 1);
        }
        if !self.stage.resident {
            // With results enough to fill the device, a thread takes more of its row and the merges cost less.
            let (items, tiles) = (self.wanted_items(), if self.traffic.is_heavy() { 4 } else { 2 });
            let steps = (row.saturating_mul(rows) / self.limits.threads_to_fill()).clamp(items, tiles * items);
            let few = if self.traffic.pairs { rows.min(local) } else { 1 };
            return (local, 1, power_below(row / steps).min(local / power_below(few)));
        }
        let held = self.points(Reduced) * self.points(Kept) * self.traffic.sizes().1.max(4);
        let items = self.pins.items.map_or((ROW_BYTES_PER_THREAD / held).clamp(1, 32), u64::from);
        let on_row = row.div_ceil(items).next_power_of_two();
        let groups =
            if along_row && local >= WARP && self.traffic.line.is_none() { on_row / pinned.unwrap_or(512) } else { 1 };
        let cluster = groups.clamp(1, self.limits.cluster.into());
        // In a full cluster, half the threads with twice the items let a multiprocessor overlap more groups.
        let crowded =
            cluster > 1 && groups == u64::from(self.limits.cluster) && rows >= u64::from(self.limits.compute_units);
        let on_row = if crowded && pinned.is_none() && self.pins.items.is_none() && self.traffic.cost <= 16 {
            on_row / 2
        } else {
            on_row
        };
        let across = if along_row { 1 } else { line };
        (pinned.unwrap_or(local.max(on_row * across / cluster)), cluster, on_row)
    }

    /// Spreads the threads of a group, or of a cluster, over the axes, and gives the cluster's size.
    pub(super) fn lanes(&mut self) -> u32 {
        let Some(last) = self.axes.len().checked_sub(1) else { return 1 };
        let last = self.traffic.across.filter(|_| self.traffic.pairs).unwrap_or(last);
        // The axis that is contiguous, once tiny ones are held whole.
        let inner = (0..=last).rev().find(|&axis| self.need(axis) > 1).unwrap_or(last);
        let (contiguous, clash, line) = (self.stage.axes[inner].role, self.traffic.clash, self.line(inner));
        let along_row = contiguous == Reduced;
        let (local, cluster, on_row) = self.team(contiguous, line);
        let met = self.stage.keyed_folds().map(|(_, table)| 8 + 2 * table.reducer.stored_bytes());
        let shared = u64::from(self.limits.shared_bytes) / met.fold(self.traffic.largest_state_bytes.max(1), u64::max);
        let threads = power_below(local.min(self.limits.local_size.into()).min(shared)) * cluster;

        let pinned = self.pins.lanes.is_some() && cluster == 1;
        let mut left = threads;
        let share = |role| if role == Reduced { on_row.min(threads) } else { (threads / on_row).max(1) };
        let most = if pinned || clash { line } else { share(contiguous).max(line) };
        // A squarer tile reads fewer of a stencil's rows twice, but narrow loads and stores need many lanes to fill lines.
        let stencil = !self.traffic.stencil.is_empty();
        let most = if stencil { most.min(line.max(64).max(256 / u64::from(self.axes[inner].span))) } else { most };
        let least = if along_row || pinned || clash { line } else { power_below(LINE_BYTES / self.block()).min(line) };
        left /= self.add_lanes(inner, least, most.min(left));
        // Short rows lie end to end, so the rest of a subgroup goes to the next rows, not to those far away.
        let short = self.stage.axes[inner].extent * self.traffic.sizes().0 < 512 && !clash && !self.stage.resident;
        if let Some(next) =
            inner.checked_sub(1).filter(|&next| along_row && short && !self.stage.axes[next].is_reduced())
        {
            left /= self.add_lanes(next, 4, (WARP * left / threads).max(4).min(left));
        }
        for (role, limited) in [(Reduced, true), (Kept, false), (Reduced, false)] {
            for axis in self.innermost_first(role) {
                let taken: u64 =
                    self.innermost_first(Reduced).iter().map(|&axis| u64::from(self.axes[axis].lanes)).product();
                let most = if limited { (share(Reduced) / taken).clamp(1, left) } else { left };
                if !(axis == inner && (pinned || clash || stencil)) && (role == Reduced || cluster == 1) {
                    left /= self.add_lanes(axis, 1, most);
                }
            }
        }
        // Lanes that fit nowhere without waste still fill a subgroup, a cluster, or a size that was asked for.
        let spare = (0..self.axes.len()).filter(|&axis| cluster == 1 || self.stage.axes[axis].is_reduced());
        let spare = spare.max_by_key(|&axis| self.need(axis)).unwrap_or(inner);
        let exact = self.pins.local_size.is_some() || cluster > 1;
        let least = (u64::from(self.limits.subgroup) * left / threads).max(self.need(spare).next_power_of_two());
        self.axes[spare].lanes *= if exact { left } else { left.min(least) } as u32;
        cluster as u32
    }
}
