//! How a stage is spread over a device. A schedule changes speed, never meaning.

mod choose;
mod hardware;
mod search;
pub mod stream;
mod tiling;
mod traffic;

use serde::{Deserialize, Serialize};

pub use choose::choose;
pub use search::{candidates, kind};
pub use tiling::{AxisTile, Skew, Tiling};

use self::hardware::{
    CROSSED_ROW_BYTES_PER_THREAD, LINE_BYTES_PER_THREAD, ROW_BYTES_PER_THREAD, SCAN_BLOCK, SEPARATE_RESULTS,
    SHARED_RESULTS,
};
pub use self::hardware::{SECTOR_BYTES, VECTOR_BYTES};
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::plan::{Capacity, Stage, Tables};

/// Settings to pin. What is left open is chosen from the layout and the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Schedule {
    /// The neighbouring elements that a thread loads at once: a power of two up to 16.
    pub vector_width: Option<u32>,
    /// The threads in a group: a power of two.
    pub local_size: Option<u32>,
    /// The groups that share a reduction. There are more where the results alone need more.
    pub groups: Option<u32>,
    /// The vectors that a thread has in flight: a power of two up to 32.
    pub items: Option<u32>,
    /// The shape of a group's tile: how many of its threads lie along the contiguous axis, a power of two.
    pub lanes: Option<u32>,
    /// Whether the last group of `prod` to finish does the work of `reduce`, on a device that allows it.
    pub one_launch: Option<bool>,
}

macro_rules! setters {
    ($($name:ident: $ty:ty),+) => {
        $(#[doc = concat!("Pins [`", stringify!($name), "`](field@Self::", stringify!($name), ").")]
        #[must_use]
        pub fn $name(self, value: $ty) -> Schedule {
            Schedule { $name: Some(value), ..self }
        })+

        /// These settings, and those of `fallback` where these are open.
        #[must_use]
        pub fn or(self, fallback: Schedule) -> Schedule {
            Schedule { $($name: self.$name.or(fallback.$name)),+ }
        }
    };
}

impl Schedule {
    setters!(vector_width: u32, local_size: u32, groups: u32, items: u32, lanes: u32, one_launch: bool);

    /// Refuses settings that no stage could use on this device.
    pub(crate) fn check(&self, limits: &Limits) -> Result<()> {
        let powers = [
            ("vector width", self.vector_width, 16),
            ("local size", self.local_size, limits.local_size),
            ("item count", self.items, 32),
            ("lane count", self.lanes, self.local_size.unwrap_or(limits.local_size)),
        ];
        for (name, value, most) in powers {
            if let Some(value) = value.filter(|value| !value.is_power_of_two() || *value > most) {
                return Err(Error::Schedule(format!("the {name} must be a power of two up to {most}, not {value}")));
            }
        }
        match self.groups {
            Some(groups) if !(1..=limits.groups).contains(&groups) => {
                Err(Error::Schedule(format!("the group count must be from 1 to {}, not {groups}", limits.groups)))
            }
            _ => Ok(()),
        }
    }
}

/// The shared memory that a stage's folds by key may take. The merges of its other folds and scans may need the rest.
pub fn table_bytes(stage: &Stage, limits: &Limits) -> u32 {
    limits.shared_bytes / if stage.folds.is_empty() && stage.line().is_none() { 1 } else { 4 }
}

/// What a stage may hold on a device with these limits, under these pins.
pub fn capacity(limits: &Limits, pins: &Schedule) -> Capacity {
    let most = if limits.software { limits.local_size.min(256) } else { limits.local_size };
    let threads = u64::from(pins.local_size.unwrap_or(most));
    let cluster = if threads >= 32 { limits.cluster } else { 1 };
    Capacity {
        row_bytes: threads * u64::from(cluster) * ROW_BYTES_PER_THREAD,
        column_bytes: threads * ROW_BYTES_PER_THREAD / 16,
        crossed_row_bytes: threads * CROSSED_ROW_BYTES_PER_THREAD,
        // A few hundred partial states of each column take one binding.
        crossed_length: limits.binding_bytes.min(1 << 32) / 2048,
        line_bytes: threads * LINE_BYTES_PER_THREAD,
        select_bytes: threads * LINE_BYTES_PER_THREAD,
        sort_bytes: u64::from(limits.shared_bytes) / 2,
        sorts: false,
        shares_shifts: false,
        scan_block: SCAN_BLOCK,
        tables: Tables::Shared,
        shared_results: SHARED_RESULTS,
        separate_results: SEPARATE_RESULTS,
        wide_atomics: limits.wide_atomics,
        computes_freely: true,
        launch_points: limits.launch_points(),
        // The rest are for the workspace, its counters and the tiling.
        bindings: limits.bindings.saturating_sub(1 + u32::from(limits.ordered_groups)) as usize,
        binding_bytes: limits.binding_bytes,
        parameters: (limits.parameter_bytes as usize / 4).saturating_sub(32),
        packs_results: true,
        packs_any_tables: limits.untyped_buffers || !limits.wide_atomics,
    }
}
