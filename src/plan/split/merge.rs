//! The merge of several shards' states.

use super::across::Across;
use super::{Local, Split};
use crate::graph::{Graph, InputBuffer, Leaf, Placement, Reduction, Shape, Source};
use crate::ir::Ty;
use crate::plan::task::{Task, count};
use crate::reducer::{Merging, Partial, Reducer};

/// What a merge gives.
#[derive(Clone, Copy, PartialEq)]
pub enum Merged {
    State,
    /// The results, for the shard that comes after this many of the states.
    Results {
        earlier: u64,
    },
}

impl Split {
    /// The graph that merges the states of `shards` shards. Each buffer is one array of the state, shard after shard. It
    /// leaves the last arrays to [`Split::merge_least`].
    pub fn merging(&self, pass: usize, shards: u64, wanted: Merged) -> Local {
        let mut graph = Graph::default();
        let holding = |(dtype, length)| graph.input(InputBuffer::holding(dtype, shards * length));
        let mut buffers = self.state(pass).into_iter().map(holding).collect::<Vec<_>>().into_iter();
        for (task, across, whole) in
            self.passes[pass].iter().filter_map(|(task, across)| Some((task, across, task.any_reducer()?)))
        {
            let is_backwards = matches!(across, Across::Total(cut) | Across::Before(cut) if cut.step < 0);
            let taken = match (across, wanted) {
                (Across::Before(_), Merged::Results { earlier }) if is_backwards => shards.saturating_sub(earlier + 1),
                (Across::Before(_), Merged::Results { earlier }) => earlier,
                _ => shards,
            };
            let (shape, pitch) = (Shape::from_slice(&[taken, task.results()]), task.results() as i64);
            let (first, step) = if is_backwards { ((shards as i64 - 1).max(0) * pitch, -pitch) } else { (0, pitch) };
            let mut args = whole.identity(&mut graph.ir);
            for ((field, ty), source) in whole.stored_fields().into_iter().zip(&mut buffers) {
                args[field] = graph.leaf(Leaf::Read(source, Placement::new(first, &shape, &[step, 1])), ty);
            }
            let merging = Reducer::new(Merging(whole.clone()));
            let (reducer, fields): (_, Vec<(usize, Ty)>) = match wanted {
                Merged::Results { .. } => (merging, whole.results().into_iter().enumerate().collect()),
                Merged::State => (Reducer::new(Partial(merging)), whole.stored_fields()),
            };
            for (field, ty) in fields {
                let (reducer, args, reduced) = (reducer.selecting(field), args.clone(), [true, false][..].into());
                let source =
                    graph.source(Source::Reduction(Reduction { reducer, args, shape: shape.clone(), reduced }));
                let value = graph.leaf(Leaf::Read(source, Placement::contiguous(&shape[1..])), ty);
                graph.output(value, &shape[1..]);
            }
        }
        Local { graph, numbers: Vec::new() }
    }

    /// What follows the outputs of [`Split::merging`], given its `arrays`: for each choice of the least, the merged words
    /// and their positions, or for a result the positions alone.
    pub fn merge_least(&self, pass: usize, arrays: &[&[u64]], shards: usize, wanted: Merged) -> Vec<Vec<u64>> {
        let cut = |(task, across): &(Task, Across)| {
            if let Across::Least(cut) = across { Some((task.result(), cut.axis)) } else { None }
        };
        let choices: Vec<(Shape, usize)> = self.passes[pass].iter().filter_map(cut).collect();
        let mut merged = Vec::new();
        for ((shape, axis), given) in choices.iter().zip(arrays[arrays.len() - 2 * choices.len()..].chunks(2)) {
            let (size, kept, inner) =
                (count(shape) as usize, shape[*axis] as usize, count(&shape[axis + 1..]) as usize);
            let (mut words, mut positions) = (vec![0; size], vec![0; size]);
            for first in (0..size).filter(|at| at / inner % kept == 0) {
                let places = || (0..kept).map(|at| first + at * inner);
                let of_shard =
                    |shard: usize| places().map(move |at| (given[0][shard * size + at], given[1][shard * size + at]));
                let mut all: Vec<(u64, u64)> = (0..shards).flat_map(of_shard).collect();
                all.sort_unstable();
                places().zip(all).for_each(|(at, least)| (words[at], positions[at]) = least);
            }
            merged.extend((wanted == Merged::State).then_some(words).into_iter().chain([positions]));
        }
        merged
    }
}
