//! The tiling of a stage that folds columns as well as rows.
//!
//! A thread keeps a state for each of its columns while its group goes down many rows. So it takes few columns, and
//! has its loads in flight from several rows.

use super::Chooser;
use crate::plan::AxisRole::{Kept, Reduced};
use crate::schedule::Tiling;
use crate::schedule::hardware::IN_FLIGHT_SEVERAL;
use crate::schedule::traffic::Flow;

/// A thread takes this many columns, unless a resident row needs more.
const COLUMNS: u64 = 8;
/// The most lanes along a row that is not resident. Each tile of it leaves a partial state.
const MOST_LANES: u64 = 256;
/// A group takes at least so many rows, so that its partial states are a small part of the traffic.
const ROWS_PER_GROUP: u64 = 64;

impl Chooser<'_> {
    pub(super) fn is_crossed(&self) -> bool {
        self.traffic.column_bytes > 0
    }

    fn column_items(&self) -> u64 {
        self.pins.items.map_or((COLUMNS / self.points(Reduced)).max(1), u64::from)
    }

    /// How many lanes should share a row.
    pub(super) fn crossed_lanes(&self) -> u64 {
        let lanes = self.needs(Reduced).div_ceil(self.column_items()).next_power_of_two();
        if self.stage.resident { lanes } else { lanes.min(MOST_LANES) }
    }

    pub(super) fn crossed_items(&mut self) {
        let mut left = self.column_items();
        for axis in self.innermost_first(Reduced) {
            let items = if self.stage.resident { self.need(axis) } else { self.need(axis).min(left) };
            self.axes[axis].items = items as u32;
            left = (left / items).max(1);
        }
        let per_point: u64 = self.traffic.major(Flow::In).map(|load| load.dtype.size().max(4) as u64).sum();
        let wanted = IN_FLIGHT_SEVERAL / (per_point * self.points(Reduced) * self.points(Kept)).max(1);
        // A large group has few registers for each thread.
        let crowding = (self.axes.iter().map(|tile| u64::from(tile.lanes)).product::<u64>() / 256).max(1);
        if let Some(&axis) = self.innermost_first(Kept).first() {
            self.add_items(axis, if self.limits.software { 1 } else { wanted / crowding });
        }
    }

    pub(super) fn crossed_groups(&self, tiling: &Tiling) -> u64 {
        let across = tiling.product(self.stage, Reduced, |tile| tile.tiles());
        let groups = (self.stage.count(Kept) / ROWS_PER_GROUP).max(1).saturating_mul(across);
        groups.min(2 * self.limits.threads_to_fill() / u64::from(tiling.local_size()))
    }
}
