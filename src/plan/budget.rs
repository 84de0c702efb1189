//! Keeps a stage within a device's bindings and parameter space, and cuts up a formula that alone is beyond them.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Aperture;
use super::task::{Job, Task, TaskId, Tasks};
use crate::graph::{Shape, Strides};
use crate::ir::{Op, Val};

/// What some leaves take of a kernel's signature.
#[derive(Clone, Default)]
pub struct Budget {
    leaves: FxHashSet<usize>,
    bindings: FxHashSet<(TaskId, Option<Aperture>)>,
    strides: FxHashSet<(TaskId, Strides)>,
    /// The bindings and the parameter words of stores.
    stores: (usize, usize),
    /// Whether it binds the record of faults.
    pub reports: bool,
}

impl Budget {
    pub fn read(&mut self, tasks: &Tasks, leaves: impl IntoIterator<Item = usize>, rank: usize) {
        for leaf in leaves.into_iter().filter(|&leaf| self.leaves.insert(leaf)) {
            let Some((source, placement)) = tasks.graph.leaves[leaf].read() else { continue };
            let (strides, Task { job, dtype, .. }) = (placement.strides(rank), &tasks.list[source]);
            if *job != Job::Index {
                self.bindings.insert((
                    source,
                    tasks.capacity.aperture(
                        tasks.bytes(source),
                        *dtype,
                        (placement.offset, placement.spread),
                        &strides,
                    ),
                ));
            }
            self.strides.insert((source, strides));
        }
    }

    pub fn store(&mut self, bindings: usize, rank: usize) {
        self.stores = (self.stores.0 + bindings, self.stores.1 + rank + 2);
    }

    /// A stage with a `flag` also binds that, and the count of such stages that ran.
    pub fn fits(&self, tasks: &Tasks, flag: Option<TaskId>) -> bool {
        let strides: usize = self.strides.iter().map(|(_, strides)| strides.len() + 2).sum();
        self.bindings.len() + self.stores.0 + flag.map_or(0, |_| 2) + usize::from(self.reports)
            <= tasks.capacity.bindings
            && 2 * self.leaves.len() + strides + self.stores.1 <= tasks.capacity.parameters
    }
}

/// Whether a task like this one that reads `leaves` fits a stage of its own.
pub fn fits_alone(tasks: &Tasks, task: &Task, leaves: impl IntoIterator<Item = usize>) -> bool {
    let mut budget = Budget { reports: !tasks.graph.faults.is_empty(), ..Budget::default() };
    budget.read(tasks, leaves, task.shape.len());
    budget.store(1, task.shape.len());
    budget.fits(tasks, task.flag)
}

/// Stores parts of the task's formula in intermediate arrays until the rest fits a stage.
pub fn split(tasks: &mut Tasks, id: TaskId) {
    let task = tasks.list[id].clone();
    if fits_alone(tasks, &task, tasks.leaves(id)) {
        return;
    }
    let mut parts: FxHashMap<Val, Fitted> = FxHashMap::default();
    for value in tasks.graph.ir.reachable(&task.values) {
        let node = tasks.graph.ir.node(value);
        let part = match node.op {
            Op::Input(leaf) => Fitted { value, leaves: vec![leaf as usize] },
            _ => {
                // What cannot be stored itself has to be small.
                for &arg in node.args() {
                    if tasks.masks_padding(value) && !tasks.masks_padding(arg) && parts[&arg].leaves.len() > 1 {
                        store(tasks, &mut parts, arg, &task);
                    }
                }
                let (args, leaves) = fit_together(tasks, &mut parts, node.args(), &task);
                Fitted { value: tasks.graph.ir.remake(value, &args), leaves }
            }
        };
        parts.insert(value, part);
    }
    tasks.list[id].values = fit_together(tasks, &mut parts, &task.values, &task).0;
}

/// A node made again so that it fits, and its leaves.
struct Fitted {
    value: Val,
    leaves: Vec<usize>,
}

/// The new `values` and all their leaves, with the largest stored first until they fit one stage.
fn fit_together(
    tasks: &mut Tasks,
    parts: &mut FxHashMap<Val, Fitted>,
    values: &[Val],
    task: &Task,
) -> (Vec<Val>, Vec<usize>) {
    loop {
        let mut leaves: Vec<usize> = values.iter().flat_map(|value| &parts[value].leaves).copied().collect();
        leaves.sort_unstable();
        leaves.dedup();
        let largest = values
            .iter()
            .filter(|&&value| !tasks.graph.ir.is_list(value) && !tasks.masks_padding(value))
            .max_by_key(|value| parts[value].leaves.len());
        let Some(largest) = largest.filter(|value| parts[value].leaves.len() > 1) else {
            return (values.iter().map(|value| parts[value].value).collect(), leaves);
        };
        if fits_alone(tasks, task, leaves.iter().copied()) {
            return (values.iter().map(|value| parts[value].value).collect(), leaves);
        }
        store(tasks, parts, *largest, task);
    }
}

/// Makes a part of the task's formula a read of an intermediate array.
fn store(tasks: &mut Tasks, parts: &mut FxHashMap<Val, Fitted>, part: Val, task: &Task) {
    let (Fitted { value, leaves }, shape) = (&parts[&part], &task.shape);
    let varies = |axis: usize| tasks.reads(leaves).any(|(_, placement)| placement.strides(shape.len())[axis] != 0);
    let own: Shape = (0..shape.len()).map(|axis| if varies(axis) { shape[axis] } else { 1 }).collect();
    let value = tasks.add(Task {
        note: Some("part of a formula is stored, as it has more inputs than a kernel can take".into()),
        flag: task.flag,
        ..Task::new(Job::Fill, vec![*value], own, tasks.graph.ir.ty(*value).dtype())
    });
    parts.insert(part, Fitted { value, leaves: tasks.graph.ir.inputs(&[value]) });
}
