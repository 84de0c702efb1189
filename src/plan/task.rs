//! The work of a graph as tasks: one for each source and each output, with what it reads and where it goes.

use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Along, Axis, AxisRole, Capacity, Density, Shelving};
use crate::dtype::DType;
use crate::graph::{Collective, Graph, Leaf, OutputValue, Placement, Shape, Source, SourceId, Strides, row_major};
use crate::ir::{ArrayOp, Ir, Op, Ty, Val};
use crate::reducer::Reducer;

/// A task's number. The graph's sources keep theirs.
pub type TaskId = SourceId;
pub type Mask = SmallVec<[bool; 8]>;

#[derive(Clone, Debug)]
pub struct Task {
    pub job: Job,
    pub values: Vec<Val>,
    pub shape: Shape,
    /// All false in an elementwise task.
    pub reduced: Mask,
    /// How the result is stored.
    pub dtype: DType,
    /// A task whose one `U32` says whether this one is needed. While that is zero, readers ignore what they read here.
    pub flag: Option<TaskId>,
    /// In a reduction by key, how many points have one.
    pub density: Density,
    /// Why the task exists, or why it had to wait: for `explain`.
    pub note: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Job {
    /// This input buffer.
    Given(usize),
    Index,
    Reduce(Reducer),
    /// None is left by the time that stages are made.
    Collective(Collective),
    /// A fold into a table of this many entries, as `Action::FoldByKey` does it.
    Tally {
        reducer: Reducer,
        entries: u64,
    },
    /// As `Action::Append`.
    Append(Shelving),
    /// A new row-major array.
    Fill,
    /// The same, but for now a reader may compute it in place of reading it.
    Formula,
    /// This output, with each of the values as one of the neighbouring parts of an element.
    Output(usize),
    Write {
        before: TaskId,
        region: Placement,
    },
}

impl Task {
    pub fn new(job: Job, values: Vec<Val>, shape: Shape, dtype: DType) -> Task {
        Task {
            job,
            values,
            reduced: SmallVec::from_elem(false, shape.len()),
            shape,
            dtype,
            flag: None,
            density: Density::Most,
            note: None,
        }
    }

    pub fn reduction(reducer: Reducer, values: Vec<Val>, shape: Shape, reduced: Mask) -> Task {
        let dtype = reducer.results()[0].dtype();
        Task { reduced, ..Task::new(Job::Reduce(reducer), values, shape, dtype) }
    }

    pub fn collective(kind: Collective, values: Vec<Val>, shape: Shape, reduced: Mask, ir: &Ir) -> Task {
        let ty = match &kind {
            Collective::ByKey { reducer, .. } | Collective::Scan(reducer) => reducer.results()[0],
            Collective::Rank { .. } => ir.ty(values[0]),
            Collective::Least { .. } => Ty::I64,
        };
        Task { reduced, ..Task::new(Job::Collective(kind), values, shape, ty.dtype()) }
    }

    /// Another reduction over the same space, under the same flag.
    pub fn sibling(&self, reducer: Reducer, values: Vec<Val>) -> Task {
        Task { flag: self.flag, ..Task::reduction(reducer, values, self.shape.clone(), self.reduced.clone()) }
    }

    /// A task with the same results as this one, which are the formula `value`.
    pub fn replaced_by(&self, value: Val) -> Task {
        Task { flag: self.flag, ..Task::new(Job::Fill, vec![value], self.result(), self.dtype) }
    }

    /// The same, as a formula that its readers may compute themselves.
    pub fn computed_by(&self, value: Val) -> Task {
        Task { job: Job::Formula, ..self.replaced_by(value) }
    }

    /// Whether each of its results is made at one point.
    pub fn is_elementwise(&self) -> bool {
        !matches!(self.job, Job::Reduce(_) | Job::Collective(_) | Job::Tally { .. } | Job::Append(_))
    }

    pub fn is_in_memory(&self) -> bool {
        self.job != Job::Index
    }

    pub fn noting(self, note: impl Into<String>) -> Task {
        Task { note: Some(note.into()), ..self }
    }

    pub fn reducer(&self) -> Option<&Reducer> {
        if let Job::Reduce(reducer) = &self.job { Some(reducer) } else { None }
    }

    /// Its reducer, by key or not.
    pub fn any_reducer(&self) -> Option<&Reducer> {
        if let Job::Collective(Collective::ByKey { reducer, .. }) = &self.job { Some(reducer) } else { self.reducer() }
    }

    /// The same reduction, by key or not, with another reducer.
    pub fn with_reducer(&self, reducer: Reducer) -> Task {
        let dtype = reducer.results()[0].dtype();
        let job = match self.job {
            Job::Collective(Collective::ByKey { size, .. }) => Job::Collective(Collective::ByKey { reducer, size }),
            _ => Job::Reduce(reducer),
        };
        Task { job, dtype, ..self.clone() }
    }

    /// The version of an array that it overwrites.
    pub fn overwritten(&self) -> Option<TaskId> {
        if let Job::Write { before, .. } = self.job { Some(before) } else { None }
    }

    pub fn role(&self, axis: usize) -> AxisRole {
        if self.reduced[axis] { AxisRole::Reduced } else { AxisRole::Kept }
    }

    /// The shape with 1 in place of each axis that has the other role.
    pub fn part(&self, role: AxisRole) -> Shape {
        (0..self.shape.len()).map(|axis| if self.role(axis) == role { self.shape[axis] } else { 1 }).collect()
    }

    /// The elements that go into one result.
    pub fn row(&self) -> u64 {
        count(&self.part(AxisRole::Reduced))
    }

    /// The shape of its result.
    pub fn result(&self) -> Shape {
        match &self.job {
            Job::Collective(kind) => kind.result(&self.shape, &self.reduced),
            &Job::Tally { entries, .. } => Shape::from_slice(&[entries]),
            &Job::Append(Shelving { rows, depth, shelves }) => Shape::from_slice(&[rows, depth + 1, shelves]),
            _ => self.part(AxisRole::Kept),
        }
    }

    pub fn results(&self) -> u64 {
        count(&self.result())
    }

    /// Where each point's own result lies.
    pub fn own(&self) -> Placement {
        Placement::contiguous(&self.result())
    }

    /// The axes that iterate: those whose extent is not 1.
    pub fn axes(&self) -> impl Iterator<Item = usize> + Clone + '_ {
        (0..self.shape.len()).filter(|&axis| self.shape[axis] != 1)
    }

    pub fn space(&self) -> impl Iterator<Item = Axis> + '_ {
        self.axes().map(|axis| Axis { extent: self.shape[axis], role: self.role(axis) })
    }
}

pub fn count(shape: &[u64]) -> u64 {
    shape.iter().fold(1, |count, &extent| count.saturating_mul(extent))
}

/// How many different elements a read touches.
pub fn distinct(placement: &Placement, shape: &[u64]) -> u64 {
    let used = shape.iter().zip(placement.strides(shape.len())).filter(|(_, stride)| *stride != 0);
    used.fold(1, |count, (&extent, _)| count.saturating_mul(extent))
}

/// For each axis of a view, the axis of the array that it moves along, and by how much.
pub type Moves = Vec<Option<(usize, i64)>>;

/// The first element and the moves of a view of a row-major `array`, unless it is a gather or one of its
/// axes wraps around.
pub fn coordinates(view: &Placement, shape: &[u64], array: &[u64]) -> Option<(Vec<i64>, Moves)> {
    let units = view.spread.is_none().then(|| row_major(array))?;
    let origin: Vec<i64> = units.iter().zip(array).map(|(unit, &extent)| view.offset / unit % extent as i64).collect();
    let mut reach: Vec<[i64; 2]> = origin.iter().map(|&at| [at, at]).collect();
    let mut moves = Moves::new();
    for (&extent, stride) in shape.iter().zip(view.strides(shape.len())) {
        if stride == 0 {
            moves.push(None);
            continue;
        }
        let axis = (0..array.len()).find(|&axis| array[axis] > 1 && stride % units[axis] == 0)?;
        reach[axis][usize::from(stride > 0)] += stride / units[axis] * (extent as i64 - 1);
        moves.push(Some((axis, stride / units[axis])));
    }
    reach.iter().zip(array).all(|(&[low, high], &extent)| low >= 0 && high < extent as i64).then_some((origin, moves))
}

/// `read`, as a view of `shape` sees it that starts at the point `origin` and has these `moves`.
pub fn seen_through(read: &Placement, origin: &[i64], moves: &Moves, shape: &[u64]) -> Placement {
    let strides = read.strides(origin.len());
    let offset = read.offset + origin.iter().zip(&strides).map(|(at, stride)| at * stride).sum::<i64>();
    let moved: Strides = moves.iter().map(|step| step.map_or(0, |(axis, by)| by * strides[axis])).collect();
    Placement::new(offset, shape, &moved)
}

/// Every task, over the graph's arena and leaves.
pub struct Tasks {
    pub graph: Graph,
    pub list: Vec<Task>,
    /// The tasks that the caller asked for.
    pub goals: Vec<TaskId>,
    pub capacity: Capacity,
    /// What the numbers of `ArrayOp::Along` stand for.
    pub along: IndexSet<Along>,
    /// The tasks of [`Tasks::share`], by what they compute.
    pub shared: FxHashMap<Computed, TaskId>,
}

/// A task's job, values, shape, reduced axes and flag.
type Computed = (Job, Vec<Val>, Shape, Mask, Option<TaskId>);

impl Tasks {
    pub fn new(graph: &Graph, capacity: Capacity) -> Tasks {
        let (mut graph, mut list) = (graph.clone(), Vec::<Task>::new());
        graph.source(Source::Index);
        for source in &graph.sources {
            list.push(match source.clone() {
                Source::Input(at) => Task::new(Job::Given(at), vec![], Shape::new(), graph.buffers[at].dtype),
                Source::Index => Task::new(Job::Index, vec![], Shape::new(), DType::I64),
                Source::Reduction(it) => Task::reduction(it.reducer, it.args, it.shape, it.reduced),
                Source::Collective { kind, args, shape, reduced } => {
                    Task::collective(kind, args, shape, reduced, &graph.ir)
                }
                Source::Copy { value, shape, dtype } => Task::new(Job::Fill, vec![value], shape, dtype)
                    .noting("an intermediate array is stored, as it is read through another view"),
                Source::Write { before, value, shape, region } => {
                    Task::new(Job::Write { before, region }, vec![value], shape, list[before].dtype)
                }
            });
        }
        let mut goals = graph.writes.clone();
        for (at, output) in graph.outputs.iter().enumerate() {
            let (values, dtype) = match output.value {
                OutputValue::New(value) => (vec![value], output.dtype),
                OutputValue::Interleaved(real, imaginary) => (vec![real, imaginary], graph.ir.ty(real).dtype()),
                OutputValue::Updated(_) => continue,
            };
            goals.push(list.len());
            list.push(Task::new(Job::Output(at), values, output.shape.clone(), dtype));
        }
        Tasks { graph, list, goals, capacity, along: IndexSet::new(), shared: FxHashMap::default() }
    }

    /// Adds a task, and gives the formula that reads its result in place.
    pub fn add(&mut self, task: Task) -> Val {
        self.list.push(task);
        self.read(self.list.len() - 1)
    }

    /// The formula that reads a task's result in place.
    pub fn read(&mut self, id: TaskId) -> Val {
        self.graph.leaf(Leaf::Read(id, self.list[id].own()), Ty::of(self.list[id].dtype))
    }

    /// A number that follows from sizes.
    pub fn size(&mut self, ty: Ty, size: impl Into<i128>) -> Val {
        self.graph.size(ty, size)
    }

    pub fn leaf_of(&self, value: Val) -> Option<&Leaf> {
        self.graph.leaf_at(&self.graph.ir.node(value))
    }

    pub fn reads(&self, leaves: &[usize]) -> impl Iterator<Item = (TaskId, &Placement)> + Clone {
        leaves.iter().filter_map(|&leaf| self.graph.leaves[leaf].read())
    }

    /// Whether `values` may report a fault.
    pub fn has_checks(&self, values: &[Val]) -> bool {
        let is_check = |value: Val| matches!(self.graph.ir.node(value).op, Op::Array(ArrayOp::Check(_)));
        !self.graph.faults.is_empty() && self.graph.ir.reachable(values).into_iter().any(is_check)
    }

    pub fn leaves(&self, task: TaskId) -> Vec<usize> {
        self.graph.ir.inputs(&self.list[task].values)
    }

    /// `values`, with what `replace` gives, if anything, in place of each read but a gather.
    pub fn substitute(
        &mut self,
        values: &[Val],
        mut replace: impl FnMut(&mut Tasks, TaskId, &Placement) -> Option<Val>,
    ) -> Vec<Val> {
        let mut replaced = rustc_hash::FxHashMap::default();
        for leaf in self.graph.ir.inputs(values) {
            let read = self.graph.leaves[leaf].read().filter(|read| read.1.spread.is_none());
            let Some((source, placement)) = read.map(|read| (read.0, read.1.clone())) else {
                continue;
            };
            replaced.extend(replace(self, source, &placement).map(|value| (leaf, value)));
        }
        if replaced.is_empty() {
            return values.to_vec();
        }
        let formula = self.graph.ir.extract(values);
        self.graph
            .ir
            .inline(&formula, |ir, leaf, ty| replaced.get(&leaf).copied().unwrap_or_else(|| ir.input(leaf, ty)))
    }

    /// The tasks that must be done before `task`, or with it.
    pub fn needs(&self, task: TaskId) -> Vec<TaskId> {
        let (leaves, task) = (self.leaves(task), &self.list[task]);
        self.reads(&leaves).map(|(source, _)| source).chain(task.overwritten()).chain(task.flag).collect()
    }

    /// The tasks that the goals need, each after those that it needs. Formulas that share nodes share the search.
    pub fn live(&self) -> Vec<TaskId> {
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        enum Visit {
            Task(TaskId),
            Value(Val),
            Finish(TaskId),
        }
        let (mut seen, mut order) = (FxHashSet::default(), Vec::new());
        let mut stack: Vec<Visit> = self.goals.iter().rev().map(|&goal| Visit::Task(goal)).collect();
        while let Some(visit) = stack.pop() {
            match visit {
                _ if !seen.insert(visit) => {}
                Visit::Finish(id) => order.push(id),
                Visit::Task(id) => {
                    let task = &self.list[id];
                    stack.push(Visit::Finish(id));
                    stack.extend(task.values.iter().rev().map(|&value| Visit::Value(value)));
                    stack.extend(task.overwritten().into_iter().chain(task.flag).map(Visit::Task));
                }
                Visit::Value(value) => {
                    stack.extend(self.leaf_of(value).and_then(Leaf::read).map(|(source, _)| Visit::Task(source)));
                    stack.extend(self.graph.ir.node(value).args().iter().rev().map(|&arg| Visit::Value(arg)));
                }
            }
        }
        order
    }

    /// The bytes that a task's result takes in a buffer that it shares, and the most that such a buffer may hold.
    pub fn packed_bytes(&self, task: TaskId) -> (u64, u64) {
        (self.bytes(task).next_multiple_of(16), self.capacity.reach(self.list[task].dtype) / 4)
    }

    /// The size of the memory that holds a task's result.
    pub fn bytes(&self, mut task: TaskId) -> u64 {
        while let Some(before) = self.list[task].overwritten() {
            task = before;
        }
        let origin = &self.list[task];
        match origin.job {
            Job::Given(at) => self.graph.buffers[at].bytes,
            Job::Output(_) => origin.results().saturating_mul((origin.dtype.size() * origin.values.len()) as u64),
            _ => origin.results().saturating_mul(origin.dtype.size() as u64),
        }
    }
}
