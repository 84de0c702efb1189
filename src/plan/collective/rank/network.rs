//! A rank of a short row, by a sorting network that is written out: Batcher's merge exchange. Where the rank is known,
//! the comparisons that do not lead to it drop out.

use super::Query;
use crate::graph::{Collective, Placement, row_major};
use crate::ir::{Op, Val};
use crate::plan::collective::Space;
use crate::plan::task::Tasks;

pub const LONGEST: u64 = Collective::LONGEST_SORTED;
pub const NOTE: &str = "a short row is sorted in registers";

/// The pairs of places that are compared, in order.
fn comparisons(length: usize) -> impl Iterator<Item = (usize, usize)> {
    let powers = move || (0..length.next_power_of_two().ilog2()).rev().map(|bit| 1usize << bit);
    powers().flat_map(move |p| {
        let merges = powers().filter(move |&q| q > p).map(move |q| (q - p, p));
        let round = move |(distance, parity)| {
            (0..length - distance).filter(move |at| at & p == parity).map(move |at| (at, at + distance))
        };
        std::iter::once((p, 0)).chain(merges).flat_map(round)
    })
}

pub fn network(tasks: &mut Tasks, space: &Space, query: Query) -> Val {
    let row: Vec<u64> =
        (0..space.shape.len()).map(|axis| if space.reduced[axis] { space.shape[axis] } else { 1 }).collect();
    let (units, kept) = (row_major(&row), space.kept().shape);
    let element = |place: i64| {
        tasks.graph.remap(&[query.word], |read| {
            let strides = read.strides(row.len());
            let further: i64 = (0..row.len()).map(|axis| place / units[axis] % row[axis] as i64 * strides[axis]).sum();
            Placement::new(read.offset + further, &kept, &strides)
        })[0]
    };
    let mut words: Vec<Val> = (0..space.row() as i64).map(element).collect();
    let rank = query.wanted(tasks);
    let (known, ir) = (tasks.known(rank), &mut tasks.graph.ir);
    for (a, b) in comparisons(words.len()) {
        (words[a], words[b]) = (ir.min(words[a], words[b]), ir.max(words[a], words[b]));
    }
    let rank = known.map_or(rank, |known| ir.constant(known));
    words[1..].iter().zip(1..).fold(words[0], |lower, (&word, at)| {
        let is_lower = ir.with(Op::Lt, rank, at);
        ir.select(is_lower, lower, word)
    })
}

#[cfg(test)]
mod tests {
    /// A network that sorts every sequence of zeros and ones sorts every sequence.
    #[test]
    fn it_sorts() {
        let mut rng = fastrand::Rng::with_seed(3);
        for length in 1..=super::LONGEST as usize {
            for bits in (0..4096).map(|at| if length <= 12 { at } else { rng.u32(..) }) {
                let mut row: Vec<u32> = (0..length).map(|at| bits >> at & 1).collect();
                super::comparisons(length)
                    .for_each(|(a, b)| (row[a], row[b]) = (row[a].min(row[b]), row[a].max(row[b])));
                assert!(row.is_sorted(), "{bits:b} of {length}");
            }
        }
    }
}
