//! A sample of each row, from which a faster way can guess. Every guess is checked against all the data afterwards.

use super::Space;
use crate::graph::{Coordinate, Placement, Shift};
use crate::ir::{Ir, Op, Ty, Val};
use crate::plan::task::Tasks;

/// `word` scrambled, so that no period of the data can hide from the sample: two rounds of multiply and xor-shift.
fn scrambled(ir: &mut Ir, word: Val) -> Val {
    [0x9e37_79b1u32, 0x85eb_ca6b].into_iter().fold(word, |word, odd| {
        let product = ir.with(Op::Mul, word, odd);
        let high = ir.with(Op::Shr, product, 15);
        ir.apply(Op::Xor, &[product, high])
    })
}

impl Tasks {
    /// `values` at about `size` points of each row, one from each of as many equal strata, and the space of those.
    pub(super) fn sample(&mut self, space: &Space, values: &[Val], size: u64) -> (Vec<Val>, Space) {
        let (rank, mut sample, mut step) = (space.shape.len(), space.clone(), (space.row() / size).max(1));
        for axis in space.reduced_axes().rev() {
            sample.shape[axis] = ((space.shape[axis] + step / 2) / step).max(1);
            step = (step * sample.shape[axis] / space.shape[axis]).max(1);
        }
        let only_reduced: Vec<u64> =
            (0..rank).map(|axis| if space.reduced[axis] { sample.shape[axis] } else { 1 }).collect();
        let mut random = self.index(Placement::contiguous(&only_reduced), Ty::U32);

        let mut coordinates: Vec<Coordinate> = (0..rank).map(|axis| Coordinate::along(axis, rank)).collect();
        for axis in space.reduced_axes().filter(|&axis| sample.shape[axis] < space.shape[axis]) {
            let step = space.shape[axis] / sample.shape[axis];
            // Each stratum reaches as far into the next as the last one needs to cover the end.
            let width = (space.shape[axis] - step * (sample.shape[axis] - 1)).min(i32::MAX as u64);
            random = scrambled(&mut self.graph.ir, random);
            let value = self.with_size(Op::MulHigh, random, width);
            coordinates[axis].steps[axis] = step as i64;
            coordinates[axis].shift = Some(Shift { value, range: (0, width as i64 - 1) });
        }
        (self.graph.reindex(values, &coordinates, &sample.shape), sample)
    }
}
