//! The means to add tasks over one space. Equal tasks are made once, so siblings share their work by themselves.

use crate::graph::{Collective, Coordinate, Leaf, Placement, Shape, Source, Strides};
use crate::ir::{Op, Scalar, Ty, Val};
use crate::plan::Density;
use crate::plan::task::{Job, Mask, Task, TaskId, Tasks, count};
use crate::reducer::{Reducer, SmallSum};

/// What the tasks of one step of an algorithm have in common.
#[derive(Clone)]
pub struct Space {
    pub shape: Shape,
    pub reduced: Mask,
    pub flag: Option<TaskId>,
    pub density: Density,
    pub note: &'static str,
}

impl Space {
    pub fn of(task: &Task, note: &'static str) -> Space {
        Space { shape: task.shape.clone(), reduced: task.reduced.clone(), flag: task.flag, density: task.density, note }
    }

    pub fn noting(&self, note: &'static str) -> Space {
        Space { note, ..self.clone() }
    }

    /// Another shape, in which `axes` are reduced.
    pub fn reshaped(&self, shape: &[u64], axes: &[usize]) -> Space {
        Space { shape: shape.into(), reduced: (0..shape.len()).map(|at| axes.contains(&at)).collect(), ..self.clone() }
    }

    pub fn with_extent(&self, axis: usize, extent: u64) -> Space {
        let mut space = self.clone();
        space.shape[axis] = extent;
        space
    }

    pub fn reduced_axes(&self) -> impl DoubleEndedIterator<Item = usize> + Clone + '_ {
        (0..self.shape.len()).filter(|&axis| self.reduced[axis])
    }

    /// The first reduced axis, which is often the only one.
    pub fn axis(&self) -> usize {
        self.reduced_axes().next().expect("an axis is reduced")
    }

    /// The space of its results.
    pub fn kept(&self) -> Space {
        self.reshaped(&self.reduced_axes().fold(self.clone(), |space, axis| space.with_extent(axis, 1)).shape, &[])
    }

    /// The space in which each row is `length` points along the first reduced axis.
    pub fn with_row(&self, length: u64) -> Space {
        self.reshaped(&self.kept().with_extent(self.axis(), length).shape, &[self.axis()])
    }

    pub fn row(&self) -> u64 {
        self.reduced_axes().fold(1, |row, axis| row.saturating_mul(self.shape[axis]))
    }

    pub fn rows(&self) -> u64 {
        count(&self.kept().shape)
    }

    /// The unsigned type that holds a row's length, with room to add another.
    pub fn counting(&self) -> Ty {
        if self.row() < 1 << 31 { Ty::U32 } else { Ty::U64 }
    }

    /// `task`, under this space's flag and with its note.
    pub fn own(&self, task: Task) -> Task {
        Task { flag: self.flag, density: self.density, ..task.noting(self.note) }
    }
}

impl Tasks {
    /// Adds a task, unless an equal one has been added in this way, and gives the formula that reads its result in place.
    pub fn share(&mut self, task: Task) -> Val {
        let key = (task.job.clone(), task.values.clone(), task.shape.clone(), task.reduced.clone(), task.flag);
        let id = *self.shared.entry(key).or_insert(self.list.len());
        // The task that is there may have been replaced since, by one with the same results in another shape.
        let read = self.graph.leaf(Leaf::Read(id, task.own()), Ty::of(task.dtype));
        self.list.extend((id == self.list.len()).then_some(task));
        read
    }

    /// The task that a formula of [`Tasks::share`] reads.
    pub fn source_of(&self, read: Val) -> TaskId {
        self.leaf_of(read).and_then(Leaf::read).expect("it reads a task").0
    }

    pub fn reduce(&mut self, space: &Space, reducer: Reducer, args: Vec<Val>) -> Val {
        self.share(space.own(Task::reduction(reducer, args, space.shape.clone(), space.reduced.clone())))
    }

    /// `op` repeated over each row.
    pub fn repeat(&mut self, space: &Space, op: Op, value: Val) -> Val {
        self.reduce(space, Reducer::repeating(op, self.graph.ir.ty(value), space.row()), vec![value])
    }

    /// For how many points of each row `condition` holds, as a `ty`.
    pub fn count(&mut self, space: &Space, condition: Val, ty: Ty) -> Val {
        let each = self.graph.ir.cast(condition, Ty::I32);
        let count = self.reduce(space, Reducer::new(SmallSum::of(space.row(), (0, 1))), vec![each]);
        self.graph.ir.cast(count, ty)
    }

    pub fn collect(&mut self, space: &Space, kind: Collective, args: Vec<Val>) -> Val {
        self.share(space.own(Task::collective(kind, args, space.shape.clone(), space.reduced.clone(), &self.graph.ir)))
    }

    /// A task whose result is `value` at each point.
    pub fn fill(&mut self, space: &Space, value: Val) -> Val {
        let dtype = self.graph.ir.ty(value).dtype();
        self.share(space.own(Task::new(Job::Fill, vec![value], space.shape.clone(), dtype)))
    }

    /// `values`, from memory unless they are leaves.
    pub fn stored(&mut self, space: &Space, values: &[Val]) -> Vec<Val> {
        let stored =
            |&value: &Val| if self.graph.ir.node(value).args().is_empty() { value } else { self.fill(space, value) };
        values.iter().map(stored).collect()
    }

    /// A flag that is raised if `fails` holds at any point of `space`, and the formula that says whether it is.
    pub fn flag(&mut self, space: &Space, fails: Val) -> (TaskId, Val) {
        let all: Vec<usize> = (0..space.shape.len()).collect();
        let word = self.graph.ir.cast(fails, Ty::U32);
        let whole = space.reshaped(&space.shape, &all);
        let mut flag =
            if whole.row() == 1 { self.fill(&whole.kept(), word) } else { self.repeat(&whole, Op::Max, word) };
        // While an outer flag is down, nothing sets this one.
        if let Some(outer) = space.flag.map(|outer| self.read(outer)) {
            let (ir, always) = (&mut self.graph.ir, Space { flag: None, ..whole.kept() });
            let is_set = ir.cast(outer, Ty::Bool);
            let own = ir.select(is_set, flag, outer);
            flag = self.fill(&always, own);
        }
        (self.source_of(flag), self.graph.ir.cast(flag, Ty::Bool))
    }

    /// `placement` of a point, as a `ty`.
    pub fn index(&mut self, placement: Placement, ty: Ty) -> Val {
        let source = self.graph.source(Source::Index);
        self.graph.leaf(Leaf::Read(source, placement), ty)
    }

    /// A point's position along `axis`.
    pub fn position(&mut self, space: &Space, axis: usize, ty: Ty) -> Val {
        self.index(Placement::along(axis, &space.shape), ty)
    }

    /// `op` of `value` and a number that follows from sizes.
    pub fn with_size(&mut self, op: Op, value: Val, size: impl Into<i128>) -> Val {
        let size = self.size(self.graph.ir.ty(value), size);
        self.graph.ir.apply(op, &[value, size])
    }

    /// What stands for the results of a task that has none.
    pub fn zero(&mut self, task: &Task) -> Val {
        self.graph.ir.int(Ty::of(task.dtype), 0)
    }

    /// The value of a formula of sizes and constants.
    pub fn known(&self, value: Val) -> Option<Scalar> {
        let size = |leaf: usize| if let Leaf::Size(size) = self.graph.leaves[leaf] { Some(size) } else { None };
        self.graph.ir.inputs(&[value]).into_iter().try_for_each(|leaf| size(leaf).map(drop))?;
        Some(self.graph.ir.extract(&[value]).evaluate(|leaf| size(leaf).expect("each is a size"))[0])
    }

    /// `values` of `from`, at the position `at` along its `axis`, for each point of a space `to` that has the same other
    /// axes. They have no operation along an axis.
    pub fn take(&mut self, values: &[Val], (from, axis): (&Space, usize), at: Val, to: &Space) -> Vec<Val> {
        let rank = from.shape.len();
        let mut coordinates: Vec<Coordinate> = (0..rank).map(|axis| Coordinate::along(axis, rank)).collect();
        coordinates[axis] = Coordinate::computed(at, from.shape[axis], rank);
        self.graph.reindex(values, &coordinates, &to.shape)
    }

    /// `values` with `axis` replaced by several, each with its extent and its step, from the position `start`. It also
    /// gives their shape.
    pub fn cut(
        &mut self,
        values: &[Val],
        (space, axis): (&Space, usize),
        start: u64,
        axes: &[(u64, i64)],
    ) -> (Vec<Val>, Shape) {
        let (before, after) = (&space.shape[..axis], &space.shape[axis + 1..]);
        let shape: Shape =
            before.iter().copied().chain(axes.iter().map(|it| it.0)).chain(after.iter().copied()).collect();
        let moved = |read: &Placement| {
            let own = read.strides(space.shape.len());
            let steps = axes.iter().map(|&(_, step)| step.wrapping_mul(own[axis]));
            let strides: Strides =
                own[..axis].iter().copied().chain(steps).chain(own[axis + 1..].iter().copied()).collect();
            Placement::new(read.offset.wrapping_add(own[axis].wrapping_mul(start as i64)), &shape, &strides)
        };
        (self.view(values, space, &shape, moved), shape)
    }
}
