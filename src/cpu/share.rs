//! Sharing a pass among threads, by halving its space until the pieces are small.
//!
//! A cut is made only where the halves store to separate stretches of each buffer, so each gets a slice of its own.
//! Kept axes are cut first. After a cut across a reduced axis, the parts' states are merged as a tree, in order.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::Memory;
use super::code::{Pass, Sweep};
use super::effect::Outcome;
use super::machine::{Machine, Window};
use super::region::{Corner, Region};
use super::sweep::States;
use crate::ir::Scalar;
use crate::plan::AxisRole::{self, Kept, Reduced};
use crate::plan::{Access, Axis, Per};
use crate::reducer::pairwise;
use crate::threads::{self, lock};

/// About the most pieces that a pass is cut into.
const PIECES: f64 = 256.0;

/// A row shorter than this is not cut, as the states of its parts would take as much memory as their data.
const SHORTEST_CUT: f64 = 512.0;

/// The points in a band of rows that two passes take turns on, and the fewest rows that are cut into bands.
const BAND_POINTS: f64 = 131072.0;
const SHORTEST_BAND: f64 = 128.0;

type Windows<'a> = SmallVec<[Window<'a>; 8]>;

/// A region, and the memory that it may use.
type Piece<'a, 'b> = (Region<'a>, Windows<'b>);

/// Runs `pass`, and gives the outcomes of its pieces in order. `rows` is the pass that has to go over each point first,
/// if there is one.
pub fn run(pass: &Pass, rows: Option<&Pass>, buffers: &mut [Memory<'_>], numbers: &[Scalar]) -> Vec<Outcome> {
    let region = Region::whole(&pass.axes, pass.block);
    let stored_first = rows.into_iter().flat_map(|rows| &rows.stores).map(|(access, _)| (access, Per::Point));
    let stores = pass.stores.iter().map(|(access, per)| (access, *per)).chain(stored_first).collect();
    let mut sharing = Sharing {
        pass,
        rows,
        numbers,
        stores,
        piece: pass.piece.max(region.points() / PIECES),
        outcomes: Mutex::default(),
    };
    let region = rows.map_or(region.clone(), |rows| region.in_steps_of(rows.block));
    if let Some(rows) = rows {
        sharing.piece = BAND_POINTS;
        if sharing.cut(&region, Reduced).is_none() {
            return [rows, pass].into_iter().flat_map(|pass| run(pass, None, buffers, numbers)).collect();
        }
    }
    let mut windows = Windows::new();
    for (buffer, memory) in buffers.iter_mut().enumerate() {
        let stored = sharing.table_bytes(buffer).is_some() || sharing.stores.iter().any(|it| it.0.buffer == buffer);
        windows
            .push(Window { memory: if stored { memory.borrow() } else { Memory::Read(memory.bytes()) }, skipped: 0 });
    }
    sharing.complete((region, windows));
    let mut outcomes = std::mem::take(&mut *lock(&sharing.outcomes));
    outcomes.sort_by(|a, b| a.0.cmp(&b.0));
    outcomes.into_iter().map(|(_, outcome)| outcome).collect()
}

struct Sharing<'a> {
    pass: &'a Pass,
    rows: Option<&'a Pass>,
    numbers: &'a [Scalar],
    /// What is stored, and whether that is while a row is folded or after.
    stores: SmallVec<[(&'a Access, Per); 8]>,
    /// The most points that are left uncut.
    piece: f64,
    /// Each with the start of its piece.
    outcomes: Mutex<Vec<(Corner, Outcome)>>,
}

impl Sharing<'_> {
    fn machine<T>(&self, region: &Region, windows: &mut [Window], work: impl FnOnce(&mut Machine) -> T) -> T {
        self.machine_of(self.pass, region, windows, work)
    }

    fn machine_of<T>(
        &self,
        pass: &Pass,
        region: &Region,
        windows: &mut [Window],
        work: impl FnOnce(&mut Machine) -> T,
    ) -> T {
        Machine::with(pass, windows, self.numbers, &region.start, |machine| {
            let result = work(machine);
            if !machine.outcome.is_empty() {
                lock(&self.outcomes).push((region.start.clone(), std::mem::take(&mut machine.outcome)));
            }
            result
        })
    }

    /// Does all the work of the whole space.
    fn complete(&self, (region, mut windows): Piece) {
        if self.rows.is_some() {
            return self.complete_in_parts(&mut [(region, windows)]);
        }
        if region.points() <= self.piece {
            return self.machine(&region, &mut windows, |machine| machine.complete(&region));
        }
        // Waking the threads would take far longer than a search that ends at once.
        if self.is_search() && self.machine(&region, &mut windows, |it| it.complete_early(&region.first_block())) {
            return;
        }
        let mut pieces = Vec::new();
        self.divide((region, windows), Kept, &mut pieces);
        let (mut cut, whole): (Vec<_>, Vec<_>) =
            pieces.into_iter().partition(|piece| self.cut(&piece.0, Reduced).is_some());
        threads::map(whole, |(region, mut windows)| self.machine(&region, &mut windows, |it| it.complete(&region)));
        self.complete_in_parts(&mut cut);
    }

    /// Whether the pass has one row, which an early block may decide.
    fn is_search(&self) -> bool {
        let Pass { axes, phases, revisit, .. } = self.pass;
        let may_stop = matches!(&phases[..], [phase] if !phase.sweep.deciding().is_empty());
        may_stop && revisit.is_none() && self.rows.is_none() && axes.iter().all(Axis::is_reduced)
    }

    /// The states of the parts of rows in a piece, which has this `number`; or none, if an earlier one has decided a
    /// search. `deciding` is the number of the first that is known to.
    fn fold(&self, (number, (region, mut windows)): (usize, Piece), deciding: &AtomicUsize) -> Option<Vec<States>> {
        if let Some(rows) = self.rows {
            let region = region.of(rows);
            self.machine_of(rows, &region, &mut windows, |machine| machine.complete(&region));
        }
        (number < deciding.load(Ordering::Relaxed)).then(|| {
            self.machine(&region, &mut windows, |machine| {
                let states = machine.fold_parts(&region.of(self.pass));
                if self.is_search() && machine.is_decided(&self.pass.phases[0]) {
                    deciding.fetch_min(number, Ordering::Relaxed);
                }
                states
            })
        })
    }

    /// Does the work of regions whose rows are to be cut.
    fn complete_in_parts(&self, all: &mut [Piece]) {
        let (mut parts, mut counts) = (Vec::new(), Vec::new());
        for (region, windows) in all.iter_mut() {
            let before = parts.len();
            self.divide((region.clone(), windows.iter_mut().map(Window::borrow).collect()), Reduced, &mut parts);
            counts.push(parts.len() - before);
        }
        let deciding = AtomicUsize::new(usize::MAX);
        let mut states = threads::map(parts.into_iter().enumerate(), |part| self.fold(part, &deciding)).into_iter();
        let states = counts.into_iter().map(|count| states.by_ref().take(count).flatten().collect());
        threads::map(all.iter_mut().zip(states), |((region, windows), states)| {
            self.machine(region, windows, |machine| {
                let merge =
                    |a: Vec<States>, b: Vec<States>| a.iter().zip(&b).map(|(a, b)| machine.merge_parts(a, b)).collect();
                let states = pairwise(states, merge);
                machine.finish_parts(&region.of(self.pass), &states);
            });
        });
    }

    /// The halves across the outermost reduced or kept axis that may be cut, unless the region is small.
    fn cut<'a>(&self, region: &Region<'a>, role: AxisRole) -> Option<[Region<'a>; 2]> {
        let Pass { axes, phases, revisit, slots, .. } = self.pass;
        let divisible = revisit.is_none() && matches!(&phases[..], [phase] if !matches!(phase.sweep, Sweep::Whole(_)));
        let shortest = if self.rows.is_some() { SHORTEST_BAND } else { SHORTEST_CUT };
        if region.points() <= self.piece
            || region.cuts == self.pass.most_cuts
            || role == Reduced && !(divisible && region.row() >= shortest)
        {
            return None;
        }
        let buffers: FxHashSet<usize> = self.stores.iter().map(|(access, _)| access.buffer).collect();
        let apart = |halves: &[Region; 2]| {
            buffers.iter().all(|&buffer| match halves.each_ref().map(|half| self.span(half, buffer, role)) {
                [Some(first), Some(second)] => first.end <= second.start || second.end <= first.start,
                _ => true,
            })
        };
        let tile = if role == Reduced { *slots as u64 } else { 1 };
        (0..axes.len()).filter(|&axis| axes[axis].role == role).filter_map(|axis| region.halves(axis, tile)).find(apart)
    }

    /// The bytes of `buffer` that `region` stores to, in all, or while it folds if its rows are what is `cut`.
    fn span(&self, region: &Region, buffer: usize, cut: AxisRole) -> Option<Range<usize>> {
        let stores =
            self.stores.iter().filter(|(access, per)| access.buffer == buffer && (*per == Per::Point || cut == Kept));
        stores.map(|(access, _)| region.span(access)).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
    }

    /// The bytes that the smallest piece has of `buffer`, if that holds tables.
    fn table_bytes(&self, buffer: usize) -> Option<usize> {
        let mut fields = self.pass.tables.iter().flat_map(|table| table.fields.iter().map(move |field| (table, field)));
        fields.find(|(_, field)| field.buffer == buffer).map(|(table, field)| table.length() * field.dtype.size())
    }

    /// Cuts `piece` across its reduced axes, or its kept ones, for as long as it can, and adds the pieces in order.
    fn divide<'a, 'b>(&self, (region, windows): Piece<'a, 'b>, role: AxisRole, pieces: &mut Vec<Piece<'a, 'b>>) {
        let Some(halves) = self.cut(&region, role) else { return pieces.push((region, windows)) };
        let (mut first, mut second) = (Windows::new(), Windows::new());
        for (buffer, Window { memory, skipped }) in windows.into_iter().enumerate() {
            let pair = match (memory, halves.each_ref().map(|half| self.span(half, buffer, role))) {
                (Memory::Write(bytes), _) if let Some(each) = self.table_bytes(buffer) => {
                    let (low, high) = bytes.split_at_mut(each << (self.pass.most_cuts - halves[0].cuts));
                    [low, high].map(|tables| Window { memory: Memory::Write(tables), skipped }).into()
                }
                (Memory::Write(bytes), [Some(a), Some(b)]) => {
                    let boundary = a.start.max(b.start);
                    let (low, high) = bytes.split_at_mut(boundary - skipped);
                    let low = Window { memory: Memory::Write(low), skipped };
                    let high = Window { memory: Memory::Write(high), skipped: boundary };
                    if a.start < b.start { (low, high) } else { (high, low) }
                }
                (memory, _) => {
                    let bytes = memory.into_bytes();
                    [(); 2].map(|()| Window { memory: Memory::Read(bytes), skipped }).into()
                }
            };
            first.push(pair.0);
            second.push(pair.1);
        }
        halves.into_iter().zip([first, second]).for_each(|half| self.divide(half, role, pieces));
    }
}
