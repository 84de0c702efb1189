//! Replaces a reducer by the plain reductions that it offers in its place.

use rustc_hash::FxHashMap;

use super::task::{Job, Task, TaskId, Tasks};
use crate::error::{Error, Result};
use crate::graph::Collective;
use crate::ir::{Ir, Op, Ty, Val};
use crate::reducer::{Order, Reducer, SmallSum, Steps};

/// Makes reductions over the space of one task, each only once.
pub struct Siblings<'a> {
    pub tasks: &'a mut Tasks,
    pub space: Task,
    made: FxHashMap<(Reducer, Vec<Val>), Val>,
}

impl<'a> Siblings<'a> {
    pub fn new(tasks: &'a mut Tasks, like: TaskId) -> Siblings<'a> {
        Siblings { space: tasks.list[like].clone(), tasks, made: FxHashMap::default() }
    }

    /// Takes note of a reduction over the space that is there already, and gives its result.
    pub fn know(&mut self, id: TaskId) -> Val {
        let (result, task) = (self.tasks.read(id), &self.tasks.list[id]);
        self.made.extend(task.reducer().map(|reducer| ((reducer.clone(), task.values.clone()), result)));
        result
    }

    pub fn fold(&mut self, reducer: Reducer, args: Vec<Val>) -> Val {
        let entry = self.made.entry((reducer, args));
        *entry.or_insert_with_key(|(reducer, args)| self.tasks.add(self.space.sibling(reducer.clone(), args.clone())))
    }

    /// Replaces a reduction over the space by its steps, if it has any.
    pub fn expand(&mut self, id: TaskId) {
        let task = self.tasks.list[id].clone();
        if let Some(results) = task.reducer().and_then(|reducer| reducer.in_steps(self, &task.values)) {
            self.tasks.list[id] = task.replaced_by(results[0]);
        }
    }
}

impl Steps for Siblings<'_> {
    fn ir(&mut self) -> &mut Ir {
        &mut self.tasks.graph.ir
    }

    fn repeat(&mut self, op: Op, value: Val) -> Val {
        self.fold(self.tasks.graph.repeating(op, value, self.space.row()), vec![value])
    }

    fn count(&mut self, condition: Val, ty: Ty) -> Val {
        if condition == self.ir().bool(true) {
            return self.tasks.size(ty, self.space.row());
        }
        let each = self.ir().cast(condition, Ty::I32);
        let count = self.fold(Reducer::new(SmallSum::of(self.space.row(), (0, 1))), vec![each]);
        self.ir().cast(count, ty)
    }
}

/// The refusal of `reducer`, which is used in the way that `how` says.
pub fn depends_on_order(reducer: &Reducer, how: &str) -> Error {
    let name = reducer.name();
    Error::Unsupported(format!(
        "reproducible mode refuses {how}`{name}`, whose bits would depend on the device or the schedule"
    ))
}

/// Leaves only reducers whose bits do not depend on the order of their merges, or refuses one by name.
pub fn free_of_order(tasks: &mut Tasks) -> Result<()> {
    for id in tasks.live() {
        if tasks.list[id].reducer().is_some_and(|reducer| reducer.order() != Order::Free) {
            Siblings::new(tasks, id).expand(id);
        }
        match &tasks.list[id].job {
            Job::Reduce(reducer) if reducer.order() != Order::Free => return Err(depends_on_order(reducer, "")),
            Job::Collective(Collective::Scan(reducer)) if reducer.order() != Order::Free => {
                return Err(depends_on_order(reducer, "a running "));
            }
            _ => {}
        }
    }
    Ok(())
}
