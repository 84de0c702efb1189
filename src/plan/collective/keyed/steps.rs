//! Makes reductions by the keys of one task, each of which may use the results of those before it.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::graph::{Collective, Leaf};
use crate::ir::{Ir, Op, Ty, Val};
use crate::plan::collective::Space;
use crate::plan::task::{Job, Task, TaskId, Tasks};
use crate::plan::{Density, Tables};
use crate::reducer::{Reducer, SmallSum, Steps};

/// What it gives are formulas over the results' shape. Where one is used in an argument, it is gathered at the key.
pub struct Keys<'a> {
    pub tasks: &'a mut Tasks,
    pub space: Space,
    pub key: Val,
    pub size: u64,
    made: FxHashSet<TaskId>,
}

impl<'a> Keys<'a> {
    pub fn of(tasks: &'a mut Tasks, task: &Task) -> Keys<'a> {
        let (&Job::Collective(Collective::ByKey { size, .. }), Some(&key)) = (&task.job, task.values.last()) else {
            unreachable!("it is a reduction by key")
        };
        Keys::new(tasks, Space::of(task, "elements are folded into a table by their keys"), key, size)
    }

    pub fn new(tasks: &'a mut Tasks, space: Space, key: Val, size: u64) -> Keys<'a> {
        Keys { tasks, space, key, size, made: FxHashSet::default() }
    }

    /// The same keys for the few points where `condition` holds, and none for the others.
    pub fn seldom(&mut self, condition: Val) -> Keys<'_> {
        let (condition, ty) = (self.at_keys(condition), self.tasks.graph.ir.ty(self.key));
        let none = self.ir().int(ty, -1);
        let (key, space) = (
            self.tasks.graph.ir.select(condition, self.key, none),
            Space { density: Density::Few, ..self.space.clone() },
        );
        Keys { tasks: self.tasks, space, key, size: self.size, made: self.made.clone() }
    }

    /// The space with a point for each result.
    pub fn results(&self) -> Space {
        self.space.with_row(self.size)
    }

    pub fn fold(&mut self, reducer: Reducer, value: Val) -> Val {
        let args = vec![self.at_keys(value), self.key];
        let result = self.tasks.collect(&self.space, Collective::ByKey { reducer, size: self.size }, args);
        self.made.insert(self.tasks.source_of(result));
        result
    }

    /// Repeats `Add`, `Max`, `Or` or `Xor` over a `U32` or a `U64`. Only a sum is sure to have 64-bit atomics, so the
    /// others go by halves.
    pub fn fold_words(&mut self, op: Op, word: Val) -> Val {
        let ty = self.ir().ty(word);
        if ty == Ty::U32 || op == Op::Add || self.tasks.capacity.tables == Tables::Private {
            return self.fold(Reducer::repeating(op, ty, 0), word);
        }
        let (high, zero) = (self.ir().with(Op::Shr, word, 32), self.ir().int(Ty::U32, 0));
        let [high, mut low] = [high, word].map(|half| self.ir().cast(half, Ty::U32));
        let of_high = self.fold_words(op, high);
        if op == Op::Max {
            let leads = self.ir().eq(high, of_high);
            low = self.ir().select(leads, low, zero);
        }
        let (of_low, ir) = (self.fold_words(op, low), self.ir());
        let [high, low] = [of_high, of_low].map(|half| ir.cast(half, Ty::U64));
        let high = ir.with(Op::Shl, high, 32);
        ir.or(high, low)
    }

    /// `value`, where each largest part that is made of results alone is stored, and gathered at each point's key.
    fn at_keys(&mut self, value: Val) -> Val {
        // For each value, whether it needs a result and whether it needs an element, and what stands for it.
        let mut known: FxHashMap<Val, ([bool; 2], Val)> = FxHashMap::default();
        for value in self.tasks.graph.ir.reachable(&[value]) {
            let (node, read) = (self.tasks.graph.ir.node(value), self.tasks.leaf_of(value).and_then(Leaf::read));
            let own =
                read.map_or([false; 2], |(source, _)| [self.made.contains(&source), !self.made.contains(&source)]);
            let needs = node.args().iter().fold(own, |all, arg| [0, 1].map(|at| all[at] | known[arg].0[at]));
            let mut same = value;
            if needs == [true; 2] {
                let args: Vec<Val> = node.args().iter().map(|arg| self.gathered(known[arg])).collect();
                same = self.ir().remake(value, &args);
            }
            known.insert(value, (needs, same));
        }
        self.gathered(known[&value])
    }

    fn gathered(&mut self, (needs, value): ([bool; 2], Val)) -> Val {
        if needs != [true, false] {
            return value;
        }
        let results = self.results();
        let table = self.tasks.stored(&results, &[value]);
        self.tasks.take(&table, (&results, results.axis()), self.key, &self.space)[0]
    }
}

impl Steps for Keys<'_> {
    fn ir(&mut self) -> &mut Ir {
        &mut self.tasks.graph.ir
    }

    fn repeat(&mut self, op: Op, value: Val) -> Val {
        self.fold(self.tasks.graph.repeating(op, value, self.space.row()), value)
    }

    fn count(&mut self, condition: Val, ty: Ty) -> Val {
        let each = self.ir().cast(condition, Ty::I32);
        let count = self.fold(Reducer::new(SmallSum::of(self.space.row(), (0, 1))), each);
        self.ir().cast(count, ty)
    }
}
