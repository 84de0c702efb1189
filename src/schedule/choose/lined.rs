//! The tiling of a stage that scans or selects along an axis. A tile holds whole blocks of that axis.

use super::{Chooser, power_below};
use crate::plan::Line;
use crate::schedule::hardware::{LINE_BYTES_PER_THREAD, SCAN_BLOCK, WARP};

/// A thread's neighbours along a scan. The lanes' share of the work is paid once for them all.
const SCANNED_SPAN: u64 = 8;

/// With no more operations for a point than this, whole vectors in each store matter more.
const CHEAP_POINT: u64 = 48;
/// Two groups of this size fit a multiprocessor.
const LARGEST_GROUP: u64 = 512;

impl Chooser<'_> {
    /// How many times the tile so far must still grow along the line.
    fn short_of(&self, Line { axis, block, .. }: Line) -> u64 {
        block.min(self.axes[axis].piece).div_ceil(self.axes[axis].size())
    }

    pub(super) fn line_span(&mut self, line @ Line { axis, block, .. }: Line) {
        let (span, extent) = (u64::from(self.axes[axis].span), self.stage.axes[axis].extent);
        // A subgroup takes a block with one span for each lane, so that a group can hold several.
        let is_one_of_many = block < extent && block <= WARP * SCANNED_SPAN;
        let is_cheap = span >= 4 && self.stores() && self.traffic.cost <= CHEAP_POINT && !is_one_of_many;
        // Where the lanes' merges are most of the work, twice the span halves it.
        let is_mostly_merges = axis + 1 == self.axes.len()
            && block.min(extent) >= SCAN_BLOCK
            && self.traffic.sizes().1 <= 4
            && self.traffic.gathers == 0
            && (line.bytes > 4 || !self.stores() && block == SCAN_BLOCK && self.traffic.cost <= CHEAP_POINT);
        let usual = match (is_mostly_merges, is_cheap) {
            (true, _) => 2 * SCANNED_SPAN,
            (false, true) => span.min(SCANNED_SPAN),
            (false, false) => SCANNED_SPAN,
        };
        let scanned = (block.min(extent) / LARGEST_GROUP).clamp(usual, 2 * SCANNED_SPAN);
        // Neighbouring stores of more than a vector leave gaps, which the cache fills at a small cost.
        let wanted = self.pins.vector_width.map_or(if line.scans { scanned } else { span }, u64::from);
        if span < extent {
            let most = (span * self.room(axis)).min(extent);
            self.axes[axis].span = power_below(wanted.min(most).max(span)) as u32;
        }
    }

    /// Spreads the threads of a group over the axes.
    pub(super) fn line_lanes(&mut self, line @ Line { axis, .. }: Line) {
        let shared = u64::from(self.limits.shared_bytes) / 2 / line.bytes.max(self.traffic.largest_state_bytes).max(8);
        let most = power_below(self.pins.local_size.unwrap_or(self.limits.local_size).into()).min(power_below(shared));
        let held = u64::from(self.axes[axis].span) * line.bytes;
        let items = self.pins.items.map_or(power_below(LINE_BYTES_PER_THREAD / held), u64::from);
        let need = self.short_of(line).next_power_of_two();
        let inner =
            (axis + 1..self.axes.len()).fold(1, |all, axis| (all * self.need(axis).next_power_of_two()).min(WARP));
        // Up to a subgroup, more lanes need no barrier. But each pays for every round of a selection.
        let free = if line.scans { WARP / inner } else { 1 };
        // A row just over a power of two is better with one more item than with twice the lanes.
        let fewest = self.short_of(line).div_ceil(items + u64::from(items > 1)).next_power_of_two();
        let along = fewest.max(need.min(free)).max(need.min(8)).min(most);
        self.axes[axis].lanes = along as u32;

        let usual = if self.limits.software { 64 } else { 128 };
        let mut left =
            self.pins.local_size.map_or((along * inner).clamp(usual, LARGEST_GROUP), u64::from).clamp(along, most)
                / along;
        for axis in (0..self.axes.len()).rev().filter(|&other| other != axis || along >= need) {
            let lanes = left.min(self.need(axis).next_power_of_two());
            self.axes[axis].lanes *= lanes as u32;
            left /= lanes;
        }
        // Lanes that fit nowhere still fill a subgroup, or a size that was asked for.
        let threads: u32 = self.axes.iter().map(|tile| tile.lanes).product();
        let spare = if self.pins.local_size.is_some() {
            left
        } else {
            left.min((self.limits.subgroup / threads).max(1).into())
        };
        self.axes[axis].lanes *= spare as u32;
    }

    pub(super) fn line_items(&mut self, line: Line) {
        self.axes[line.axis].items = self.short_of(line) as u32;
    }
}
