//! What schedules assume of a GPU besides its [`Limits`], and why. The figures were tuned on an H200; the tuner makes
//! up for another device.

use crate::limits::Limits;

/// A thread's widest load or store.
pub const VECTOR_BYTES: u64 = 16;
/// A cache line, which the lanes of a subgroup should fill together; and a sector, the least that memory moves.
pub const LINE_BYTES: u64 = 128;
pub const SECTOR_BYTES: u64 = 32;
/// The lanes that run in step on NVIDIA and Apple GPUs. Elsewhere it is as good a width as any.
pub const WARP: u64 = 32;

/// The threads on a multiprocessor of NVIDIA's large GPUs or AMD's. Others have half or three quarters of that.
const THREADS_PER_UNIT: u64 = 2048;
/// The threads on a multiprocessor that leave each 64 registers.
pub const HALF_OCCUPANCY: u64 = 1024;

/// An axis this short is held whole by one thread.
pub const TINY_AXIS: u64 = 8;
/// How much of a resident row a thread holds: 32 registers, half of what it has at half occupancy.
pub const ROW_BYTES_PER_THREAD: u64 = 128;
/// The same where it also holds a compensated state for each of its columns.
pub const CROSSED_ROW_BYTES_PER_THREAD: u64 = 64;
/// How much of a block's states a thread holds for a scan or a selection, which need as many registers again.
pub const LINE_BYTES_PER_THREAD: u64 = 64;
/// A block of a long scan: a subgroup's lanes, with two vectors each. So it needs no barrier.
pub const SCAN_BLOCK: u64 = 256;

/// The most that the groups' own tables should take, in a fold by key that atomics cannot do; and how many there may be
/// in any case.
pub const PRIVATE_TABLE_BYTES: u64 = 48 << 20;
pub const FEWEST_PRIVATE_TABLES: u64 = 6;

/// In a stage that folds by key or scans: the most operations for a point that leave registers for a usual tile, and
/// for one of eight points.
pub const LIGHT_POINT: u64 = 96;
pub const HEAVY_POINT: u64 = 280;
/// The most sections that a table is cut into. An atomic in global memory costs about as much as so many reads.
pub const MOST_SECTIONS: u64 = 8;
/// How many times a group's threads, all told, fold their points of a tile into a cache of a large table.
pub const CACHED_SPANS: u64 = 4096;
/// The most columns that a thread takes of a row that it adds to a large table.
pub const KEYED_COLUMNS: u64 = 4;

/// The most bytes that a thread loads for its spans, where it reads many arrays: 64 registers.
pub const MOST_LOADED: u64 = 256;
/// The bytes of loads that a thread has in flight to hide the memory's latency: when it folds several arrays, when it
/// folds one, and when it also stores, as stores need no waiting for.
pub const IN_FLIGHT_SEVERAL: u64 = 128;
pub const IN_FLIGHT_ONE: u64 = 64;
pub const IN_FLIGHT_MAP: u64 = 32;
/// The fewest tiles of a group that repay loading one ahead.
pub const FEWEST_TURNS: u64 = 4;
/// How far ahead of its own row a group prefetches. At four times this, the cache drops rows before they are used.
pub const PREFETCH_BYTES: u64 = 2 << 20;
/// The most bytes of states with which a thread may get by on 32 registers, so that the device can be full.
pub const SMALL_STATE_BYTES: u64 = 32;
/// The most bytes of states in a thread's registers, beside its loads.
pub const STATE_BYTES: u64 = 160;
/// The most results that one thread keeps for the same elements.
pub const SHARED_RESULTS: u64 = 32;
/// The most sums that a thread keeps where it has little else: 108 registers in `float64`.
pub const SEPARATE_RESULTS: u64 = 54;
/// The most gathered elements that a thread holds. Each takes registers for its address too.
pub const MOST_GATHERED: u64 = 16;
/// The most operations in a tile's unrolled code, and the most points in it. More compiles slowly and spills.
pub const TILE_OPERATIONS: u64 = 2400;
pub const TILE_POINTS: u64 = 128;
/// A tile may be rounded up as long as this many of 100 lanes are busy. Idle lanes issue no loads, so they cost little.
pub const BUSY_PERCENT: u64 = 88;
/// A merge of more operations than this costs far more than loading an element, so tiles should be long.
pub const HEAVY_MERGE: u64 = 24;

/// Beside a pass over so many bytes a second launch is next to nothing, and two kernels compile side by side.
pub const LONG_PASS_BYTES: u64 = 256 << 20;
/// The points that take about as long as a few launches.
const LAUNCH_POINTS: u64 = 1 << 22;
/// The most that the partial states of a stage should take, so that they stay in the second-level cache.
pub const WORKSPACE_BYTES: u64 = 8 << 20;
/// The most operations in a launch where a watchdog may kill it: a third of a second on a small integrated GPU, where
/// Windows allows two. Consumer GPUs do `float64` far slower.
pub const WATCHED_OPERATIONS: u64 = 1 << 35;
pub const FLOAT64_SLOWDOWN: u64 = 16;

/// How many times over a launch fills half of the device. Each group pays for its merges, so fewer groups do less work; but
/// many balance better where groups take unequal times.
#[derive(Clone, Copy)]
pub enum Waves {
    /// One total with large states and few loads. The registers hold all of these groups at once, but not twice as many.
    Half = 1,
    /// Any other total with a heavy merge or large states, and a stage that loads ahead.
    Fewest = 2,
    Few = 4,
    /// Light merges, and few of them for each thread.
    Several = 8,
    /// Stores finish at uneven times.
    Many = 16,
}

impl Limits {
    pub(super) fn launch_points(&self) -> u64 {
        if self.software { LAUNCH_POINTS / 64 } else { LAUNCH_POINTS }
    }

    /// The threads that the device runs at once, at most. Counting too many only makes the groups' shares smaller.
    pub(super) fn threads_to_fill(&self) -> u64 {
        u64::from(self.compute_units) * THREADS_PER_UNIT
    }
}
