//! The tiling of the products of a tall table's columns. A thread holds a square of results, so that each load serves
//! several products, and a group holds all the results that it can, so that the table is read once.

use super::{Chooser, power_below};
use crate::plan::AxisRole::{Kept, Reduced};
use crate::schedule::hardware::TILE_POINTS;

/// The side of a thread's square, and the longest that it holds whole.
const SIDE: u64 = 4;
const LONGEST_SIDE: u64 = 5;

impl Chooser<'_> {
    /// The threads that fill a multiprocessor's registers. They are one group, so that there are few to merge.
    pub(super) fn square_threads(&self) -> u64 {
        if self.traffic.has_float64 { 256 } else { 512 }
    }

    /// How many of the folds differ for each result.
    fn products(&self) -> u64 {
        let (moves, stage) = (self.stage.movement(), self.stage);
        let bits = stage.folds.iter().map(|fold| fold.args.iter().fold(0, |bits, arg| bits | moves[arg.index()]));
        bits.filter(|bits| stage.axes(Kept).all(|axis| bits >> axis & 1 == 1)).count() as u64
    }

    pub(super) fn square(&mut self) {
        let shared = u64::from(self.limits.shared_bytes) / self.traffic.largest_state_bytes.max(1);
        let usual = if self.limits.software { 64 } else { self.square_threads().min(self.limits.local_size.into()) };
        let threads = power_below(self.pins.local_size.map_or(usual, u64::from).min(shared));
        let (kept, mut left) = (self.innermost_first(Kept), threads);
        // Several products of each pair of columns, as of complex ones, share the registers of one square.
        let halvings = self.products().next_power_of_two().ilog2();
        for (&axis, halved) in kept.iter().zip([halvings / 2, halvings.div_ceil(2)]) {
            let side = (SIDE >> halved.min(SIDE.ilog2())).min(self.pins.vector_width.map_or(SIDE, u64::from));
            let piece = self.axes[axis].piece;
            let is_whole =
                piece <= LONGEST_SIDE && piece == self.stage.axes[axis].extent && side == SIDE && halvings == 0;
            self.axes[axis].span = if is_whole { piece } else { power_below(side.min(piece)) } as u32;
            let lanes = self.need(axis).next_power_of_two().min(power_below(threads.isqrt()));
            (self.axes[axis].lanes, left) = (lanes as u32, left / lanes);
        }
        let axis = self.innermost_first(Reduced)[0];
        // A sum's compensation is paid once for each result and tile.
        let most = if self.limits.software { 2 } else { TILE_POINTS * 2 / (self.points(Kept) << halvings) };
        let most = most / if self.traffic.has_float64 { 2 } else { 1 };
        self.axes[axis].lanes = left as u32;
        self.axes[axis].items = self.pins.items.unwrap_or(power_below(most.min(16).min(self.need(axis))) as u32);
    }
}
