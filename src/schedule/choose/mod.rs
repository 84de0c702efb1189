//! The default schedule: a tiling from the stage's layout, for whatever is not pinned.
//!
//! In order: the spans, so that every large array is read in whole vectors; the lanes, so that a subgroup reads whole
//! lines and a thread has enough to do between merges; the items, so that enough loads are in flight; and the splits,
//! so that the device is full.

mod crossed;
mod lanes;
mod lined;
mod spans;
mod square;

use std::ops::RangeBounds;

use super::hardware::*;
use super::tiling::{AxisTile, Tiling, pieces};
use super::traffic::{Flow, Traffic};
use super::{Schedule, table_bytes};
use crate::error::Result;
use crate::limits::Limits;
use crate::plan::AxisRole::{self, Kept, Reduced};
use crate::plan::{Access, Action, Buffer, Stage};

struct Chooser<'a> {
    stage: &'a Stage,
    limits: &'a Limits,
    pins: &'a Schedule,
    traffic: Traffic,
    axes: Vec<AxisTile>,
}

/// The tiling of `stage`, whose accesses refer to `buffers`.
pub fn choose(stage: &Stage, buffers: &[Buffer], limits: &Limits, pins: &Schedule) -> Result<Tiling> {
    pins.check(limits)?;
    // Where the partial states of even one tile are too much for the device, a smaller tile has fewer.
    let narrow = Schedule::default().vector_width(1).items(1).lanes(1);
    tile(stage, buffers, limits, pins)
        .or_else(|_| tile(stage, buffers, limits, &narrow.or(*pins)))
        .or_else(|_| tile(stage, buffers, limits, &narrow.local_size(1)))
}

fn tile(stage: &Stage, buffers: &[Buffer], limits: &Limits, pins: &Schedule) -> Result<Tiling> {
    let traffic = Traffic::of(stage);
    let axes = pieces(stage, &traffic, buffers, limits).into_iter().map(|piece| AxisTile {
        span: 1,
        lanes: 1,
        items: 1,
        piece,
    });
    let mut chooser = Chooser { stage, limits, pins, traffic, axes: axes.collect() };
    let (cluster, line) = (chooser.shape(buffers), chooser.traffic.line);
    let long = chooser.traffic.bytes >= LONG_PASS_BYTES && chooser.traffic.merge_cost * chooser.points(Kept) > 1;
    let one_launch = limits.ordered_groups && pins.one_launch.unwrap_or(!long);
    let mut tiling = Tiling {
        axes: chooser.axes.clone(),
        cluster,
        splits: 1,
        bands: 0,
        one_launch,
        sections: chooser.sections(),
        launched: None,
        occupancy: 0,
    };
    if chooser.is_crossed() {
        let groups = pins.groups.map_or_else(|| chooser.crossed_groups(&tiling), u64::from);
        tiling.band(stage, limits, groups, &chooser.traffic)?;
    } else {
        let groups = pins.groups.map_or_else(|| chooser.groups(&tiling), u64::from);
        tiling.spread(stage, limits, groups, &chooser.traffic)?;
        tiling.launched = chooser.launched(&tiling);
    }
    // One large group alone on a multiprocessor would leave the memory idle while it computes.
    let is_light = line.is_some() && chooser.traffic.cost <= LIGHT_POINT || chooser.has_tables(..=HEAVY_POINT * 3 / 2);
    if is_light && !stage.resident && tiling.local_size() >= 512 {
        tiling.occupancy = (HALF_OCCUPANCY / u64::from(tiling.local_size())).max(1) as u32;
    }
    Ok(tiling)
}

fn power_below(number: u64) -> u64 {
    1 << number.max(1).ilog2()
}

/// Of `sizes`, the last that covers `need` with little waste, or else with the least.
fn fitting(need: u64, sizes: impl Iterator<Item = u64>) -> u64 {
    sizes.max_by_key(|&size| (need * 100 / need.next_multiple_of(size)).min(BUSY_PERCENT)).unwrap_or(1)
}

impl Chooser<'_> {
    /// Chooses the tile, and gives the size of a cluster.
    fn shape(&mut self, buffers: &[Buffer]) -> u32 {
        if self.traffic.square {
            self.square();
            return 1;
        }
        self.spans(buffers);
        let line = self.traffic.line;
        line.into_iter().for_each(|line| self.line_span(line));
        let cluster = match line.filter(|_| !self.stage.resident) {
            Some(line) => {
                self.line_lanes(line);
                self.line_items(line);
                1
            }
            None => self.lanes(),
        };
        self.items();
        cluster
    }

    fn innermost_first(&self, role: AxisRole) -> Vec<usize> {
        self.stage.axes(role).rev().collect()
    }

    /// How many more times the tile so far goes into an axis.
    fn need(&self, axis: usize) -> u64 {
        self.axes[axis].tiles()
    }

    fn needs(&self, role: AxisRole) -> u64 {
        self.innermost_first(role).iter().fold(1, |product, &axis| product.saturating_mul(self.need(axis)))
    }

    /// The points that a thread holds so far along the axes of one kind.
    fn points(&self, role: AxisRole) -> u64 {
        self.innermost_first(role).iter().map(|&axis| u64::from(self.axes[axis].span * self.axes[axis].items)).product()
    }

    /// By what factor a thread's points may still grow along an axis.
    fn room(&self, axis: usize) -> u64 {
        // A software device gains little from unrolling, and compiles slowly.
        let operations = if self.limits.software { TILE_OPERATIONS / 6 } else { TILE_OPERATIONS };
        // A wide stencil's points share most of their work.
        let operations = operations * (self.traffic.most_views as u64 / 8).clamp(1, 4);
        let part = |grows: bool| -> u64 {
            let costs = self.traffic.costs.iter().filter(|&(&bits, _)| (bits >> axis & 1 == 1) == grows);
            let held = |bits: u64| self.axes.iter().enumerate().filter(move |(at, _)| bits >> at & 1 == 1);
            costs
                .map(|(&bits, &cost)| held(bits).fold(cost, |all, (_, tile)| all * u64::from(tile.span * tile.items)))
                .sum()
        };
        let most = (operations.saturating_sub(part(false)) / part(true).max(1))
            .min(TILE_POINTS / (self.points(Kept) * self.points(Reduced)));
        let states = STATE_BYTES / (self.traffic.state_bytes * self.points(Kept)).max(1);
        if self.stage.axes[axis].is_reduced() { most } else { most.min(states) }.max(1)
    }

    /// Whether atomics fold its points into tables, and the operations for a point are within `costs`.
    fn has_tables(&self, costs: impl RangeBounds<u64>) -> bool {
        self.traffic.shared_table_bytes > 0 && costs.contains(&self.traffic.cost)
    }

    fn has_large_tables(&self) -> bool {
        self.traffic.dense_table_bytes > table_bytes(self.stage, self.limits).into() && self.sections() == 1
    }

    /// A table a few times too large for shared memory is cut up, as reading the points again from the cache costs less
    /// than atomics in global memory.
    fn sections(&self) -> u32 {
        let (Stage { axes, folds, sinks, .. }, room) = (self.stage, u64::from(table_bytes(self.stage, self.limits)));
        let only_tables = folds.is_empty()
            && self.traffic.private_table_bytes == 0
            && sinks.iter().all(|sink| matches!(sink.action, Action::FoldByKey(..) | Action::Check(_)));
        // A group that has rows of its own sees few of the entries anyway.
        let sees_all = axes.iter().skip_while(|axis| !axis.is_reduced()).count() == axes.len();
        let (bytes, is_long) = (self.traffic.dense_table_bytes, self.stage.points() >= self.limits.launch_points());
        let sections = (bytes * 5 / 4).div_ceil(room * 15 / 16);
        if only_tables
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
    fn scatters_columns(&self) -> bool {
        self.has_large_tables() && self.stage.axes.last().is_some_and(|it| !it.is_reduced() && it.extent >= TINY_AXIS)
    }

    fn is_map(&self) -> bool {
        self.stage.count(Reduced) == 1
    }

    /// Whether stores are a good share of the traffic.
    fn stores(&self) -> bool {
        self.traffic.major(Flow::Out).next().is_some()
    }

    /// How many blocks of spans a thread should have in flight.
    fn wanted_items(&self) -> u64 {
        let block = |access: &Access| {
            let spans = self.axes.iter().zip(&access.strides).filter(|(_, stride)| **stride != 0);
            spans.map(|(tile, _)| u64::from(tile.span)).product::<u64>() * access.dtype.size() as u64
        };
        let loaded: u64 = self.traffic.major(Flow::In).map(block).sum();
        let in_flight = match loaded {
            _ if self.is_map() && !self.traffic.clash => IN_FLIGHT_MAP,
            0..=VECTOR_BYTES => IN_FLIGHT_ONE,
            _ => IN_FLIGHT_SEVERAL,
        };
        let for_memory = in_flight / loaded.max(4);
        // A stencil's neighbours are in flight too.
        let for_memory = if self.traffic.stencil.is_empty() { for_memory } else { for_memory / 4 };
        // A heavy merge is paid once for each state and tile.
        let costly = self.traffic.largest_state_bytes >= 20 && loaded <= 16 || self.traffic.sizes().0 < 4;
        let elements = if costly && self.points(Kept) < 4 { 32 } else { 16 };
        let for_merges =
            if self.traffic.is_heavy() && !self.stage.resident { elements / self.points(Reduced) } else { 1 };
        let default = if self.limits.software { 2 } else { for_memory.max(for_merges) };
        // A fallback seldom runs, but is compiled at every first call.
        let default = if self.stage.flag.is_some() { default.min(2) } else { default };
        // Many atomics leave no registers for more than the spans.
        let default = if self.has_tables(LIGHT_POINT + 1..) { 1 } else { default };
        let default = if self.scatters_columns() { self.limits.subgroup.min(8).into() } else { default };
        self.pins.items.map_or(power_below(default), u64::from)
    }

    fn items(&mut self) {
        let mut left =
            (self.wanted_items() / self.traffic.line.map_or(1, |line| self.axes[line.axis].items.into())).max(1);
        if self.traffic.line.is_some_and(|line| !line.scans || self.has_tables(..)) {
            left = 1;
        }
        if self.is_crossed() {
            return self.crossed_items();
        }
        if self.traffic.pairs {
            // More results for each thread: each load of a pair then serves more points.
            let enough =
                self.needs(Kept).saturating_mul(self.needs(Reduced)) >= 16 * u64::from(self.limits.compute_units);
            if let (Some(axis), true) = (self.traffic.across, enough) {
                self.add_items(axis, 4 / self.points(Kept));
            }
            left = self.pins.items.map_or(4, u64::from);
        }
        for axis in self.innermost_first(Reduced) {
            let items = if self.stage.resident { self.need(axis) } else { self.add_items(axis, left) };
            if self.stage.resident {
                self.axes[axis].items = items as u32;
            }
            left = (left / items).max(1);
        }
        for axis in self.innermost_first(Kept) {
            // Groups come first, while there are too few to fill the device.
            let spare = self.needs(Kept) / u64::from(self.limits.compute_units);
            left = (left / self.add_items(axis, left.min(spare))).max(1);
        }
    }

    /// Gives an axis up to `most` times its items, and says by how many they grew.
    fn add_items(&mut self, axis: usize, most: u64) -> u64 {
        let (need, most) = (self.need(axis), most.clamp(1, self.room(axis)));
        let whole = (2 * most - 1).min(self.room(axis));
        // Few tiles along an axis waste much of the last, unless their size fits it.
        let sizes = (1..=most).filter(|size| size.is_power_of_two() || need < 8 * most);
        let items = if need <= whole && self.pins.items.is_none() { need } else { fitting(need, sizes) };
        self.axes[axis].items *= items as u32;
        items
    }

    /// A stage under a flag seldom runs, and even a group that returns at once takes time to start.
    fn launched(&self, tiling: &Tiling) -> Option<u32> {
        let most = self.limits.threads_to_fill() / u64::from(tiling.local_size().max(128));
        let has_many = tiling.groups(tiling.product(self.stage, Kept, AxisTile::tiles)) > 2 * most;
        let may_loop = tiling.cluster == 1 && !tiling.one_launch && !self.limits.software;
        (self.stage.flag.is_some() && has_many && may_loop).then_some(most as u32)
    }

    fn groups(&self, tiling: &Tiling) -> u64 {
        let [kept, reduced] = [Kept, Reduced].map(|role| tiling.product(self.stage, role, AxisTile::tiles));
        if self.limits.software {
            return kept.saturating_mul(reduced.div_ceil(16).min(4096));
        }
        if self.traffic.square {
            return kept
                .max(u64::from(self.limits.compute_units) * self.square_threads() / u64::from(tiling.local_size()));
        }
        if self.traffic.private_table_bytes > 0 {
            return (self.limits.threads_to_fill() / u64::from(tiling.local_size()))
                .min(kept.saturating_mul(reduced) / 4);
        }
        if self.has_large_tables() {
            // A slot of a group's cache stays with its first key, so a group should not outlive a stretch of sorted keys.
            let wave = self.limits.threads_to_fill() / u64::from(tiling.local_size());
            return kept.saturating_mul(reduced.div_ceil(CACHED_TILES)).max(wave);
        }
        if self.traffic.shared_table_bytes > 0 {
            // Each group clears its totals and adds them to the tables, which its points should repay.
            let worthwhile =
                self.stage.points() / (self.traffic.shared_table_bytes.min(self.limits.shared_bytes.into()) + 4096);
            let wave = self.limits.threads_to_fill() / u64::from(tiling.local_size() * tiling.sections);
            return wave.min(worthwhile).max(kept);
        }
        // A second step costs more than a second tile; and partial states should be a small part of the traffic.
        let splits = if reduced <= 2 { 1 } else { (self.stage.count(Reduced) / 256).max(1) };
        let waves = match (self.traffic.is_heavy(), kept) {
            _ if self.stores() => Waves::Many,
            (false, 1) if self.traffic.major.len() == 1 || self.traffic.has_float64 => Waves::Few,
            (true, 1) => Waves::Fewest,
            (false, _) if self.points(Kept) <= 4 => Waves::Several,
            _ => Waves::Few,
        } as u64;
        let wave = self.limits.threads_to_fill() / u64::from(tiling.local_size().max(128));
        // A group's merges should follow several tiles, and the last merge should take few steps for each lane.
        let (tiles, steps) = if self.traffic.is_heavy() { (16, 8) } else { (4, 32) };
        let worthwhile = (kept.saturating_mul(reduced) / tiles).max(wave / 4);
        let lanes = kept.saturating_mul(tiling.product(self.stage, Reduced, |tile| tile.lanes.into()));
        let mergeable = if self.traffic.pairs { u64::MAX } else { lanes.saturating_mul(steps).max(wave / 2) };
        (waves * wave).min(worthwhile).min(mergeable).min(kept.saturating_mul(splits))
    }
}
