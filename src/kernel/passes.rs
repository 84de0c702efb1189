//! The algorithm of `prod` and `reduce`, for every layout.
//!
//! A group takes one tile of the kept axes, and its share of the tiles of the reduced axes. For each of those, a thread
//! loads its points, stores what is elementwise, and folds the rest into a state for each of its kept points. The lanes
//! then merge their states. If one group has seen the whole row, it finishes there; if not, it writes a partial state,
//! and `reduce` (or the last group of `prod` to get there) merges those and finishes. A map has no reduced axis. A
//! resident row is one tile, which stays in registers from phase to phase.

use indexmap::IndexMap;

use super::ahead::Ahead;
use super::flag::{as_each_group, count_flag, report, under_flag};
use super::formula::{Grid, Results};
use super::memory::{Place, Point};
use super::merge::Held;
use super::setup::Setup;
use super::writer::{Carried, Parameter, Unrolling, Writer, Written};
use super::{Kernel, Stmt};
use crate::ir::{Op, Ty, Val};
use crate::plan::AxisRole::{Kept, Reduced};
use crate::plan::{Action, Fold, Per};
use crate::reducer::{Element, State, pairwise};

/// From this many points, tiles inside the space get code of their own, without masks.
const UNMASKED_POINTS: u64 = 1 << 21;

/// More work for a thread's points, given the results so far.
pub type AtPoints<'f, 'a> = &'f mut dyn FnMut(&mut Writer<'a>, &Grid, &Place, &Results);

/// A thread's part in a kernel.
pub struct Pass<'a> {
    pub setup: &'a Setup<'a>,
    pub grid: Grid,
    /// The group's kept tile, and the thread's place in it, at the start of the reduced axes.
    pub tile: Val,
    pub place: Place,
    /// The group's number among those that share the tile.
    pub split: Val,
}

pub fn prod<'a>(setup: &'a Setup<'a>, entry: &str) -> Written {
    let mut writer = Writer::new(setup, entry);
    writer.kernel.summary = summary(setup);
    under_flag(&mut writer, |w| {
        count_flag(w);
        as_each_group(w, |w, group| {
            let (tile, split) = w.tile_and_split(group);
            if setup.tiling.bands > 0 {
                return super::columns::fold_band(w, tile, split);
            }
            w.with_totals(|w| Pass::new(w, tile, split).fold_rows(w, &mut |_, _, _, _| {}));
        });
    });
    writer.finish()
}

pub fn reduce<'a>(setup: &'a Setup<'a>, entry: &str) -> Written {
    let mut writer = Writer::new(setup, entry);
    writer.kernel.summary = vec!["Merges the partial states, and computes the outputs from the results.".into()];
    under_flag(&mut writer, |w| {
        let tile = w.ir().input(Kernel::GROUP, Ty::U32);
        let split = w.uint(0);
        Pass::new(w, tile, split).merge_partials(w);
    });
    writer.finish()
}

fn summary(setup: &Setup) -> Vec<String> {
    let axis = |(at, (tile, axis)): (usize, (&crate::schedule::AxisTile, &crate::plan::Axis))| {
        format!(
            "Axis {at} is {}: a tile is {} items x {} lanes x {} neighbours.",
            axis.role, tile.items, tile.lanes, tile.span
        )
    };
    let axes = setup.tiling.axes.iter().zip(&setup.stage.axes).enumerate().map(axis);
    std::iter::once(format!("Computes, in one pass: {}.", setup.stage.work())).chain(axes).collect()
}

impl<'a> Pass<'a> {
    pub fn new(w: &mut Writer<'a>, tile: Val, split: Val) -> Pass<'a> {
        let (setup, mut place) = (w.setup, w.origin());
        w.enter(&mut place, Kept, tile);
        Pass { setup, grid: Grid { kept: setup.points(Kept), reduced: setup.points(Reduced) }, tile, place, split }
    }

    /// Does the work of the group's kept tile. `at_points` is called wherever the sinks of each point are.
    pub fn fold_rows(&self, w: &mut Writer<'a>, at_points: AtPoints<'_, 'a>) {
        let Setup { stage, tiling, .. } = self.setup;
        if stage.resident || stage.count(Reduced) == 1 && stage.folds.is_empty() {
            return self.whole_rows(w, at_points);
        }
        let states = self.fold_tiles(w, at_points);
        if states.is_empty() {
            return;
        }
        w.comment("Merge the states of the group's lanes.");
        let states = self.merge_lanes(w, states, self.setup.lane_bits(Reduced));
        if tiling.slots(stage) == 1 { self.finish(w, &states) } else { self.hand_over(w, &states) }
    }

    /// Feeds the sinks of every point, or those of each row.
    fn sink(&self, w: &mut Writer<'a>, per: Per, place: &Place, results: &Results) {
        let first = vec![Point::from_elem(0, place.start.len())];
        let grid = Grid {
            kept: self.grid.kept.clone(),
            reduced: if per == Per::Point { self.grid.reduced.clone() } else { first },
        };
        let sinks = self.setup.stage.sinks(per).filter(|(_, sink)| !matches!(sink.action, Action::Fold(_)));
        let roots: Vec<Val> = sinks.clone().flat_map(|(_, sink)| &sink.values).copied().collect();
        let (values, points, mut own) = (w.evaluate(&roots, place, &grid, results), grid.points(), 0..0);
        let (row, mut keyed) = (grid.reduced.len(), vec![Vec::new(); self.setup.stage.sinks.len()]);
        let mut sinks = sinks.peekable();
        while let Some((number, sink)) = sinks.next() {
            let region = |sink: usize| self.setup.routes[self.setup.sinks[sink].start].region;
            let follower =
                sinks.next_if(|&(at, next)| sink.is_stored_just_before(next) && region(number) == region(at));
            own = own.end..own.end + sink.values.len() + usize::from(follower.is_some());
            let element = |(point, values): (&Point, &Vec<Val>)| Element {
                args: values[own.clone()].to_vec(),
                valid: w.inside(place, point),
            };
            let elements: Vec<Element> = points.iter().zip(&values).map(element).collect();
            match &sink.action {
                Action::Store(_) if per == Per::Point => {
                    w.store_points(
                        self.setup.sinks[number].start,
                        place,
                        points.iter().cloned().zip(elements).collect(),
                    );
                }
                Action::Store(_) => {
                    let beyond = w.uint(0);
                    w.store(self.setup.sinks[number].start, place, beyond, points.iter().cloned().zip(elements));
                }
                &Action::Check(fault) => {
                    let check = |Element { args, valid }: Element| {
                        let fails = w.ir().not(args[0]);
                        (w.ir().and(fails, valid), args[1])
                    };
                    let checks = elements.into_iter().map(check).collect();
                    report(w, fault, checks);
                }
                Action::FoldByKey(table, _) => match self.setup.private_tables.get(&number) {
                    Some(fields) => {
                        elements.iter().for_each(|it| w.meet(&table.reducer, (fields, table.entries()), self.split, it))
                    }
                    None => keyed[number] = elements,
                },
                Action::Append(shelving, to) => {
                    elements.chunks(row).for_each(|row| w.append((shelving, to), place, row))
                }
                Action::Fold(_) => {}
            }
        }
        if per == Per::Point {
            w.fold_by_key(&keyed, row);
        }
    }

    /// Folds the thread's points into a state for each kept point and each of `folds`, in that order.
    fn fold(
        &self,
        w: &mut Writer<'a>,
        folds: &[usize],
        place: &Place,
        results: &Results,
        states: Option<&[State]>,
    ) -> Vec<State> {
        let (all, row) = (&self.setup.stage.folds, self.grid.reduced.len());
        let roots: Vec<Val> = folds.iter().flat_map(|&fold| &all[fold].args).copied().collect();
        let mut folded = Vec::new();
        for (kept, values) in w.evaluate(&roots, place, &self.grid, results).chunks(row).enumerate() {
            let mut args = 0..0;
            for fold in folds.iter().map(|&fold| &all[fold]) {
                args = args.end..args.end + fold.args.len();
                let points = (0..row).map(|at| (self.grid.at(kept, at), &values[at][args.clone()])).collect();
                let tile = w.tile(place, Reduced, points);
                folded.push(fold.reducer.fold(w.ir(), states.map(|states| &states[folded.len()][..]), &tile));
            }
        }
        folded
    }

    /// A stage that one tile covers along its reduced axes, if it has any.
    fn whole_rows(&self, w: &mut Writer<'a>, at_points: AtPoints<'_, 'a>) {
        let (folds, mut place, zero) = (&self.setup.stage.folds, self.place.clone(), w.uint(0));
        w.enter(&mut place, Reduced, zero);
        self.prefetch(w, &place);
        let mut results: Results = vec![vec![Vec::new(); folds.len()]; self.grid.kept.len()];
        for now in self.setup.stage.phases() {
            w.comment("Fold the row, and give every lane the result.");
            let states = self.fold(w, &now, &place, &results, None);
            let states =
                now.iter().cycle().zip(states).map(|(&fold, state)| w.held(&folds[fold].reducer, state)).collect();
            let states = w.merge_lanes(states, self.setup.lane_bits(Reduced));
            for (at, (reducer, state)) in w.merge_cluster(states).into_iter().enumerate() {
                results[at / now.len()][now[at % now.len()]] = reducer.finish(w.ir(), &state);
            }
        }
        if self.setup.tiling.cluster > 1 {
            // Before the stores, which a barrier would wait for.
            w.comment("The other groups of the cluster may still be reading this one's shared memory.");
            w.push(Stmt::ClusterBarrier);
        }
        at_points(w, &self.grid, &place, &results);
        self.sink(w, Per::Point, &place, &results);
        self.store_results(w, &results);
    }

    /// Has the cache fetch what the thread at `place` in a later group will load.
    fn prefetch(&self, w: &mut Writer<'a>, place: &Place) {
        if self.setup.tiling.prefetch == 0 {
            return;
        }
        w.comment("Have the cache fetch the row of a later group.");
        let (tile, tiles) = (w.ir().with(Op::Add, self.tile, self.setup.tiling.prefetch), w.tiles(Kept));
        let (exists, mut later) = (w.ir().lt(tile, tiles), place.clone());
        w.when(exists, |w| {
            w.enter(&mut later, Kept, tile);
            w.prefetch(&later, &self.grid.points());
        });
    }

    /// Running states, one for each kept point and fold, that start empty.
    pub fn carry_states(&self, w: &mut Writer<'a>) -> Carried {
        w.carry_running(self.grid.kept.iter().flat_map(|_| &self.setup.stage.folds).map(|fold| &fold.reducer))
    }

    pub fn settled(&self, w: &mut Writer<'a>, carried: &Carried) -> Vec<Held<'a>> {
        let states = self.setup.stage.folds.iter().cycle().zip(w.current(carried));
        states.map(|(fold, state)| (&fold.reducer, fold.reducer.settle(w.ir(), &state))).collect()
    }

    /// The loop over the group's reduced tiles.
    fn fold_tiles(&self, w: &mut Writer<'a>, at_points: AtPoints<'_, 'a>) -> Vec<Held<'a>> {
        let (stage, tiling, split) = (self.setup.stage, self.setup.tiling, self.split);
        let operands = stage.ir.inputs(&stage.visits().concat());
        w.fetch_unmoving(&self.place, Reduced, &self.grid.kept);
        let (folds, tiles): (Vec<usize>, _) = ((0..stage.folds.len()).collect(), w.tiles(Reduced));
        let mut visit = |w: &mut Writer<'a>, place: &Place, states: Option<&[State]>| {
            w.fetch(place, &operands, &self.grid.points());
            let states = self.fold(w, &folds, place, &Results::new(), states);
            at_points(w, &self.grid, place, &Results::new());
            self.sink(w, Per::Point, place, &Results::new());
            states
        };
        let mut place = self.place.clone();
        if w.kernel.ir.as_constant(tiles).is_some() || tiling.bands > 0 {
            w.enter(&mut place, Reduced, split);
            let states = stage.folds.iter().cycle().zip(visit(w, &place, None));
            return states.map(|(fold, state)| w.held(&fold.reducer, state)).collect();
        }
        let (carried, tiles) = (self.carry_states(w), self.needed_tiles(w, tiles));
        let step = if tiling.splits == 1 { w.uint(1) } else { w.parameter(Parameter::Splits, Ty::U32) };
        let ahead = tiling.loads_ahead.then(|| Ahead::new(w, &self.place, &operands, self.grid.points(), split));
        let mut fold_tile = |w: &mut Writer<'a>, tile: Val| {
            let inside = w.enter(&mut place, Reduced, tile);
            let mut update = |w: &mut Writer<'a>, place: &Place| {
                let states = w.current(&carried);
                let states = visit(w, place, Some(&states));
                w.assign(&carried, &states);
                if w.shared_in_use > 0 {
                    w.release_shared();
                }
            };
            let mostly_inside = stage.axes(Reduced).all(|axis| !place.masked[axis] || tiling.axes[axis].tiles() > 2);
            if mostly_inside
                && w.kernel.ir.as_constant(inside).is_none()
                && stage.count(Reduced).saturating_mul(tiling.product(stage, Kept, |it| it.piece)) >= UNMASKED_POINTS
            {
                let unmasked = Place { masked: self.place.masked.clone(), ..place.clone() };
                let [then, otherwise] = [&unmasked, &place].map(|place| w.block(|w| update(w, place)));
                w.push(Stmt::If { condition: inside, then, otherwise });
            } else {
                update(w, &place);
            }
        };
        w.comment("Fold the group's share of the tiles.");
        w.repeat("tile", (split, tiles, step), Unrolling::Never, |w, tile| {
            let Some(ahead) = &ahead else { return fold_tile(w, tile) };
            // The last turn loads its own tile again, which is in the cache.
            let next = w.ir().add(tile, step);
            let exists = w.ir().lt(next, tiles);
            let next = w.ir().select(exists, next, tile);
            ahead.step(w, next, |w| fold_tile(w, tile));
        });
        self.settled(w, &carried)
    }

    /// Merges the states across these bits of the lanes. Of those that took the same arguments only the first is used,
    /// and compilers drop the others.
    pub fn merge_lanes(&self, w: &mut Writer<'a>, states: Vec<Held<'a>>, lanes: u32) -> Vec<Held<'a>> {
        let (stage, moves, mut firsts) = (self.setup.stage, self.setup.stage.movement(), IndexMap::new());
        let all = self.grid.kept.iter().flat_map(|point| stage.folds.iter().enumerate().map(move |it| (point, it)));
        let first = |(state, (point, (number, fold))): (Held<'a>, (&Point, (usize, &Fold)))| {
            let bits = fold.args.iter().fold(0, |bits, arg| bits | moves[arg.index()]);
            let moving: Point = point.iter().zip(0..).map(|(at, axis)| at * (bits >> axis & 1) as i64).collect();
            let entry = firsts.entry((number, moving));
            (entry.index(), entry.or_insert(state)).0
        };
        let places: Vec<usize> = states.into_iter().zip(all).map(first).collect();
        let merged = w.merge_lanes(firsts.into_values().collect(), lanes);
        places.into_iter().map(|at| merged[at].clone()).collect()
    }

    /// How many of a row's `tiles` have elements that count, for any of the thread's rows.
    fn needed_tiles(&self, w: &mut Writer<'a>, tiles: Val) -> Val {
        let Some((axis, length)) = self.setup.stage.row_length() else { return tiles };
        let first = vec![Point::from_elem(0, self.place.start.len())];
        let lengths =
            w.evaluate(&[length], &self.place, &Grid { kept: self.grid.kept.clone(), reduced: first }, &Results::new());
        let (size, ir) = (self.setup.tiling.axes[axis].size(), w.ir());
        let longest = pairwise(lengths.concat(), |a, b| ir.max(a, b));
        let rounded = ir.with(Op::Add, longest, size - 1);
        let needed = ir.with(Op::Div, rounded, size);
        ir.min(tiles, needed)
    }

    pub fn finish(&self, w: &mut Writer<'a>, states: &[Held]) {
        let results = |states: &[Held]| states.iter().map(|(reducer, state)| reducer.finish(w.ir(), state)).collect();
        let results = states.chunks(self.setup.stage.folds.len()).map(results).collect();
        self.store_results(w, &results);
    }

    fn store_results(&self, w: &mut Writer<'a>, results: &Results) {
        if self.setup.stage.sinks(Per::Row).next().is_none() {
            return;
        }
        w.comment("Compute the outputs from the results.");
        let (leads, group) = (w.leads(self.setup.lane_bits(Reduced)), w.ir().input(Kernel::GROUP, Ty::U32));
        let rank = w.ir().with(Op::And, group, self.setup.tiling.cluster - 1);
        let first = w.ir().with(Op::Eq, rank, 0);
        let leads = w.ir().and(leads, first);
        w.when(leads, |w| self.sink(w, Per::Row, &self.place, results));
    }
}
