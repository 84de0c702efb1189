//! The default schedule: a tiling from the stage's layout, for whatever is not pinned.
//!
//! In order: the spans, so that every large array is read in whole vectors; the lanes, so that a subgroup reads whole
//! lines and a thread has enough to do between merges; the items, so that enough loads are in flight; and the splits,
//! so that the device is full.

mod ahead;
mod crossed;
mod lanes;
mod lined;
mod skewed;
mod spans;
mod square;
mod tables;

use super::Schedule;
use super::hardware::*;
use super::tiling::{AxisTile, Skew, Tiling, pieces};
use super::traffic::{Flow, Traffic};
use crate::error::Result;
use crate::limits::Limits;
use crate::plan::AxisRole::{self, Kept, Reduced};
use crate::plan::{Access, Buffer, Stage};

struct Chooser<'a> {
    stage: &'a Stage,
    limits: &'a Limits,
    pins: &'a Schedule,
    traffic: Traffic,
    axes: Vec<AxisTile>,
    skew: Option<Skew>,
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
        slack: 0,
    });
    let mut chooser = Chooser { stage, limits, pins, traffic, axes: axes.collect(), skew: None };
    let cluster = chooser.shape(buffers);
    let long = chooser.traffic.bytes >= LONG_PASS_BYTES && chooser.traffic.merge_cost * chooser.points(Kept) > 1;
    let one_launch = limits.ordered_groups && pins.one_launch.unwrap_or(!long);
    let mut tiling = Tiling {
        axes: chooser.axes.clone(),
        skew: chooser.skew.clone().filter(|_| chooser.axes.iter().any(|tile| tile.slack > 0)),
        cluster,
        splits: 1,
        bands: 0,
        one_launch,
        // A kernel that starts early cannot promise that its inputs never change, and so no load moves above a barrier.
        early_launch: limits.early_launch && !(stage.resident && stage.points() >= limits.launch_points()),
        sections: chooser.sections(),
        launched: None,
        occupancy: 0,
        prefetch: 0,
        loads_ahead: false,
    };
    if chooser.is_crossed() {
        let groups = pins.groups.map_or_else(|| chooser.crossed_groups(&tiling), u64::from);
        tiling.band(stage, limits, groups, &chooser.traffic)?;
    } else {
        let groups = pins.groups.map_or_else(|| chooser.groups(&tiling), u64::from);
        tiling.spread(stage, limits, groups, &chooser.traffic)?;
        tiling.launched = chooser.launched(&tiling);
    }
    (tiling.occupancy, tiling.prefetch) = (chooser.occupancy(&tiling), chooser.prefetch(&tiling));
    let turns = tiling.product(stage, Reduced, AxisTile::tiles) / u64::from(tiling.splits);
    tiling.loads_ahead = turns >= FEWEST_TURNS && (chooser.may_load_ahead() || chooser.waits_twice());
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
        self.keyed_columns();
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

    fn is_map(&self) -> bool {
        self.stage.count(Reduced) == 1
    }

    /// Whether stores are a good share of the traffic.
    fn stores(&self) -> bool {
        self.traffic.major(Flow::Out).next().is_some()
    }

    /// The bytes that a thread loads of the major arrays, if it takes `points` along each axis.
    fn bytes_of(&self, points: impl Fn(&AxisTile) -> u32) -> u64 {
        let block = |access: &Access| {
            let moving = self.axes.iter().zip(&access.strides).filter(|(_, stride)| **stride != 0);
            moving.map(|(tile, _)| u64::from(points(tile))).product::<u64>() * access.dtype.size() as u64
        };
        self.traffic.major(Flow::In).map(block).sum::<u64>() * self.traffic.interleaving
    }

    fn thread_bytes(&self) -> u64 {
        self.bytes_of(|tile| tile.span * tile.items)
    }

    /// How many blocks of spans a thread should have in flight.
    fn wanted_items(&self) -> u64 {
        let loaded = self.bytes_of(|tile| tile.span);
        let in_flight = match loaded {
            _ if self.is_map() && !self.traffic.clash => IN_FLIGHT_MAP,
            0..=VECTOR_BYTES => IN_FLIGHT_ONE,
            _ => IN_FLIGHT_SEVERAL,
        };
        // A stencil's neighbours are in flight too.
        let for_memory = in_flight / loaded.max(4) / if self.traffic.stencil.is_empty() { 1 } else { 4 };
        // A heavy merge is paid once for each state and tile.
        let costly = self.traffic.largest_state_bytes >= 20 && loaded <= 16 || self.traffic.sizes().0 < 4;
        let elements = if costly && self.points(Kept) < 4 { 32 } else { 16 };
        let for_merges =
            if self.traffic.is_heavy() && !self.stage.resident { elements / self.points(Reduced) } else { 1 };
        let bounds = [
            MOST_GATHERED.checked_div(self.traffic.gathers * self.points(Kept) * self.points(Reduced)),
            // A fallback seldom runs, but is compiled at every first call.
            self.stage.flag.map(|_| 2),
            // Many atomics leave no registers for more than the spans.
            self.has_tables(LIGHT_POINT + 1..).then_some(1),
        ];
        let wanted = match self.traffic.state_bytes > STATE_BYTES {
            _ if self.limits.software => 2,
            // So many states leave registers for few groups, and for no more loads than the memory needs. A total has
            // one group on a multiprocessor, whose loads must make up for a second's.
            true => for_memory << u8::from(self.stage.count(Kept) == 1),
            false => for_memory.max(for_merges) << u8::from(self.shares_narrow_row()),
        };
        let default = match self.scatters_columns() {
            true => self.limits.subgroup.min(if self.points(Kept) > 1 { 2 } else { 8 }).into(),
            false => bounds.into_iter().flatten().fold(wanted, u64::min),
        };
        self.pins.items.map_or(power_below(default), u64::from)
    }

    /// Whether a thread should hold two resident rows, so that it unpacks once what all rows share. Where a later row
    /// can be prefetched, that gains more; and a group of over 256 threads lacks the registers.
    fn shares_narrow_row(&self) -> bool {
        let is_shared = |load: &Access| {
            load.dtype.size() < 4
                && self.stage.axes.iter().zip(&load.strides).all(|(axis, &by)| axis.is_reduced() == (by != 0))
        };
        let has_room = self.stage.resident && self.stage.count(Reduced) * 4 <= 256 * ROW_BYTES_PER_THREAD;
        has_room && !self.limits.prefetches && self.stage.loads().any(is_shared)
    }

    fn items(&mut self) {
        let mut left =
            (self.wanted_items() / self.traffic.line.map_or(1, |line| self.axes[line.axis].items.into())).max(1);
        if self.traffic.line.is_some_and(|line| !line.scans || self.stage.keyed_folds().next().is_some()) {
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
            left = self.pins.items.map_or(8, u64::from);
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
        if self.upsets_skew(axis) {
            return 1;
        }
        let (need, most) = (self.need(axis), most.clamp(1, self.room(axis)));
        let whole = (2 * most - 1).min(self.room(axis));
        // Few tiles along an axis waste much of the last, unless their size fits it.
        let sizes = (1..=most).filter(|size| size.is_power_of_two() || need < 8 * most);
        let items = if need <= whole && self.pins.items.is_none() { need } else { fitting(need, sizes) };
        self.axes[axis].items *= items as u32;
        items
    }

    /// One group alone on a multiprocessor would leave the memory idle while it computes.
    fn occupancy(&self, tiling: &Tiling) -> u32 {
        let (line, threads) = (self.traffic.line, u64::from(tiling.local_size()));
        let is_light = line.is_some() && self.traffic.cost <= LIGHT_POINT || self.has_light_tables();
        match threads {
            // A value for each point takes 64 registers at most, and 80 are enough.
            256 if tiling.cluster > 1 && self.traffic.held == 1 => 3,
            _ if self.stage.resident => 0,
            512.. if is_light => (HALF_OCCUPANCY / threads).max(1) as u32,
            256 if line.is_some_and(|line| line.scans) => 2,
            _ => 0,
        }
    }

    /// Whether one tile has all the results, whose states take all of a multiprocessor's registers and are long to merge.
    fn has_huge_total(&self) -> bool {
        self.traffic.state_bytes > STATE_BYTES && self.needs(Kept) == 1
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
        if let Some(groups) = self.groups_with_tables(tiling, [kept, reduced]) {
            return groups;
        }
        if self.has_huge_total() {
            return self.limits.compute_units.into();
        }
        // A second step costs more than a second tile; and partial states should be a small part of the traffic, or
        // for pairs, of the arithmetic.
        let share = if self.traffic.pairs { (4096 / self.traffic.cost.max(1)).clamp(16, 256) } else { 256 };
        let splits = if reduced <= 2 { 1 } else { (self.stage.count(Reduced) / share).max(1) };
        let has_large_states = self.traffic.state_bytes * self.points(Kept) > SMALL_STATE_BYTES;
        let waves = match (self.traffic.is_heavy(), kept) {
            _ if self.stores() => Waves::Many,
            // Neighbouring groups share their halos through the cache, if they run at about the same time.
            _ if self.traffic.stencil.len() > 1 => Waves::Several,
            (true, 1) if has_large_states && self.thread_bytes() < IN_FLIGHT_SEVERAL => Waves::Half,
            (is_heavy, 1) if is_heavy || has_large_states => Waves::Fewest,
            _ if self.may_load_ahead() => Waves::Fewest,
            (false, 1) if self.traffic.major.len() == 1 || self.traffic.has_float64 => Waves::Few,
            (false, _) if self.points(Kept) <= 4 => Waves::Several,
            _ => Waves::Few,
        } as u64;
        let wave = self.limits.threads_to_fill() / u64::from(tiling.local_size().max(128));
        // A group's merges should follow several tiles, and the last merge should take few steps for each lane.
        let (tiles, steps) = if self.traffic.is_heavy() { (16, 8) } else { (4, 32) };
        let worthwhile = (kept.saturating_mul(reduced) / tiles).max(wave / 4);
        let lanes = kept.saturating_mul(tiling.product(self.stage, Reduced, |tile| tile.lanes.into()));
        let mergeable = if self.traffic.pairs { u64::MAX } else { lanes.saturating_mul(steps).max(wave / 2) };
        (waves * wave / 2).min(worthwhile).min(mergeable).min(kept.saturating_mul(splits))
    }
}
