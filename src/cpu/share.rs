//! Sharing a pass among threads, by halving its space until the pieces are small.
//!
//! A cut is made only where the halves store to separate stretches of each buffer, so each gets a slice of its own.
//! Kept axes are cut first. After a cut across a reduced axis, the parts' states are merged as a tree, in order.

use std::ops::Range;

use smallvec::SmallVec;

use super::Memory;
use super::code::{Pass, Sweep};
use super::machine::{Machine, Window};
use super::region::Region;
use super::sweep::States;
use crate::ir::Scalar;
use crate::reducer::pairwise;
use crate::threads;

/// About the most pieces that a pass is cut into.
const PIECES: f64 = 256.0;

/// A row shorter than this is not cut, as the states of its parts would take as much memory as their data.
const SHORTEST_CUT: f64 = 512.0;

type Windows<'a> = SmallVec<[Window<'a>; 8]>;

/// A region, and the memory that it may use.
type Piece<'a, 'b> = (Region<'a>, Windows<'b>);

pub fn run(pass: &Pass, buffers: &mut [Memory<'_>], numbers: &[Scalar]) {
    let mut windows = Windows::new();
    for (buffer, memory) in buffers.iter_mut().enumerate() {
        let stored = pass.stores.iter().any(|(access, _)| access.buffer == buffer);
        windows
            .push(Window { memory: if stored { memory.borrow() } else { Memory::Read(memory.bytes()) }, skipped: 0 });
    }
    let region = Region::whole(&pass.axes, pass.block);
    let piece = pass.piece.max(region.points() / PIECES);
    let sharing = Sharing { pass, numbers, piece };
    if region.points() <= piece {
        return sharing.machine(&region, &mut windows, |machine| machine.complete(&region));
    }
    let mut rows = Vec::new();
    sharing.divide((region, windows), false, &mut rows);
    let (mut cut, whole): (Vec<_>, Vec<_>) = rows.into_iter().partition(|rows| sharing.cut(&rows.0, true).is_some());
    threads::map(whole, |(region, mut windows)| sharing.machine(&region, &mut windows, |it| it.complete(&region)));
    sharing.complete_in_parts(&mut cut);
}

struct Sharing<'a> {
    pass: &'a Pass,
    numbers: &'a [Scalar],
    /// The most points that are left uncut.
    piece: f64,
}

impl Sharing<'_> {
    fn machine<T>(&self, region: &Region, windows: &mut [Window], work: impl FnOnce(&mut Machine) -> T) -> T {
        Machine::with(self.pass, windows, self.numbers, &region.start, work)
    }

    /// Does the work of regions whose rows are to be cut.
    fn complete_in_parts(&self, all: &mut [Piece]) {
        let (mut parts, mut counts) = (Vec::new(), Vec::new());
        for (region, windows) in all.iter_mut() {
            let before = parts.len();
            self.divide((region.clone(), windows.iter_mut().map(Window::borrow).collect()), true, &mut parts);
            counts.push(parts.len() - before);
        }
        let fold = |(region, mut windows): Piece| self.machine(&region, &mut windows, |it| it.fold_parts(&region));
        let mut states = threads::map(parts, fold).into_iter();
        let states = counts.into_iter().map(|count| states.by_ref().take(count).collect());
        threads::map(all.iter_mut().zip(states), |((region, windows), states)| {
            self.machine(region, windows, |machine| {
                let merge =
                    |a: Vec<States>, b: Vec<States>| a.iter().zip(&b).map(|(a, b)| machine.merge_parts(a, b)).collect();
                let states = pairwise(states, merge);
                machine.finish_parts(region, &states);
            });
        });
    }

    /// The halves across the outermost reduced or kept axis that may be cut, unless the region is small.
    fn cut<'a>(&self, region: &Region<'a>, reduced: bool) -> Option<[Region<'a>; 2]> {
        let Pass { axes, phases, revisit, stores, slots, .. } = self.pass;
        let divisible = revisit.is_none() && matches!(&phases[..], [phase] if !matches!(phase.sweep, Sweep::Whole(_)));
        if region.points() <= self.piece || reduced && !(divisible && region.row() >= SHORTEST_CUT) {
            return None;
        }
        let apart = |halves: &[Region; 2]| {
            stores.iter().all(|(access, _)| {
                match halves.each_ref().map(|half| self.span(half, access.buffer, reduced)) {
                    [Some(first), Some(second)] => first.end <= second.start || second.end <= first.start,
                    _ => true,
                }
            })
        };
        let tile = if reduced { *slots as u64 } else { 1 };
        (0..axes.len())
            .filter(|&axis| axes[axis].reduced == reduced)
            .filter_map(|axis| region.halves(axis, tile))
            .find(apart)
    }

    /// The bytes of `buffer` that `region` stores to, while it folds or in all.
    fn span(&self, region: &Region, buffer: usize, folding: bool) -> Option<Range<usize>> {
        let stores =
            self.pass.stores.iter().filter(|(access, everywhere)| access.buffer == buffer && (*everywhere || !folding));
        stores.map(|(access, _)| region.span(access)).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
    }

    /// Cuts `piece` across its reduced axes, or its kept ones, for as long as it can, and adds the pieces in order.
    fn divide<'a, 'b>(&self, (region, windows): Piece<'a, 'b>, reduced: bool, pieces: &mut Vec<Piece<'a, 'b>>) {
        let Some(halves) = self.cut(&region, reduced) else { return pieces.push((region, windows)) };
        let (mut first, mut second) = (Windows::new(), Windows::new());
        for (buffer, Window { memory, skipped }) in windows.into_iter().enumerate() {
            let pair = match (memory, halves.each_ref().map(|half| self.span(half, buffer, reduced))) {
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
        halves.into_iter().zip([first, second]).for_each(|half| self.divide(half, reduced, pieces));
    }
}
