//! The graphs of a split program: one shard's part of a pass, and the merge of several shards' states.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Cut, Split, reducer, stored_fields};
use crate::dtype::DType;
use crate::graph::{
    Graph, InputBuffer, Leaf, Output, OutputValue, Placement, Reduction, Shape, Source, SourceId, Strides,
};
use crate::ir::{Ir, Ty, Val};
use crate::layout::Layout;
use crate::plan::task::{Job, Task, TaskId, coordinates, count};
use crate::reducer::{Merging, Partial, Reducer};

/// What one shard has.
pub struct Part {
    /// The rows that it owns.
    pub rows: Range<u64>,
    /// The first row in its arrays.
    pub first_held: u64,
    /// Its memory, and for each buffer of the whole program, which of that holds it and how.
    pub buffers: Vec<InputBuffer>,
    pub views: Vec<(usize, Layout)>,
    /// The call's numbers.
    pub numbers: Vec<f64>,
}

/// A graph to run, and the numbers to run it with. Shards that differ only in their rows' indices get equal graphs.
#[derive(Default)]
pub struct Local {
    pub graph: Graph,
    pub numbers: Vec<f64>,
}

impl Split {
    /// The graph whose outputs are a shard's [`state`](Split::state) for `pass`, or after the last pass, its part of
    /// the program's outputs. Its buffers are the part's, and then the results of earlier passes.
    pub fn local(&self, part: &Part, pass: usize) -> Local {
        let mut slicer = self.slicer(part, pass);
        for (task, cut) in self.passes.get(pass).into_iter().flatten() {
            let (args, shape) = slicer.slice(task, Some(*cut));
            let reduction = Reduction {
                reducer: Reducer::new(Partial(reducer(task).clone())),
                args,
                shape,
                reduced: task.reduced.clone(),
            };
            stored_fields(reducer(task)).for_each(|field| slicer.graph.select(&reduction, field));
        }
        slicer.finish()
    }

    /// The graph whose outputs are the `U32` flags that all of `pass` waits on.
    pub fn local_flags(&self, part: &Part, pass: usize) -> Local {
        let mut slicer = self.slicer(part, pass);
        for flag in self.passes[pass].iter().filter_map(|(task, _)| task.flag) {
            let value = slicer.graph.leaf(Leaf::Read(slicer.sources[&flag].0, Placement::default()), Ty::U32);
            let value = OutputValue::New(value);
            slicer.graph.outputs.push(Output { name: String::new(), dtype: DType::U32, shape: Shape::new(), value });
        }
        slicer.finish()
    }

    /// A shard's graph, with all that is known before `pass`.
    fn slicer<'a>(&'a self, part: &'a Part, pass: usize) -> Slicer<'a> {
        let (whole, mut host) = (&self.tasks.graph, Ir::default());
        let roots = host.inline(&whole.numbers, |host, number, ty| host.input(number, ty));
        let graph = Graph { reproducible: whole.reproducible, faults: whole.faults.clone(), ..Graph::default() };
        let (sources, numbers) = (FxHashMap::default(), part.numbers.clone());
        let mut slicer = Slicer { split: self, part, graph, sources, host, roots, numbers };
        part.buffers.iter().for_each(|&buffer| _ = slicer.graph.input(buffer));
        let is_due = |&&(id, ready): &&(TaskId, usize)| match self.tasks.list[id].job {
            Job::Output(_) => pass == self.passes(),
            _ => ready <= pass,
        };
        let mut tasks: Vec<TaskId> = self.order.iter().filter(is_due).map(|(id, _)| *id).collect();
        // Buffers in their order, and outputs in theirs.
        tasks.sort_by_key(|&id| match self.tasks.list[id].job {
            Job::Given(buffer) => (0, buffer),
            Job::Output(output) => (2, output),
            _ => (1, 0),
        });
        tasks.into_iter().for_each(|id| slicer.add(id));
        slicer
    }

    /// The graph that merges the states of `shards` shards. Each buffer is one array of the state, shard after shard.
    /// Its outputs are the merged state, or with `finish`, the results.
    pub fn merging(&self, pass: usize, shards: u64, finish: bool) -> Local {
        let mut graph = Graph::default();
        let mut buffers = self
            .state(pass)
            .into_iter()
            .map(|(dtype, length)| graph.input(InputBuffer::holding(dtype, shards * length)))
            .collect::<Vec<_>>()
            .into_iter();
        for (task, _) in &self.passes[pass] {
            let (whole, shape) = (reducer(task), Shape::from_slice(&[shards, task.results()]));
            let mut args = whole.identity(&mut graph.ir);
            for ((field, dtype), source) in stored_fields(whole).zip(&mut buffers) {
                args[field] = graph.leaf(Leaf::Read(source, Placement::contiguous(&shape)), Ty::of(dtype));
            }
            let merging = Reducer::new(Merging(whole.clone()));
            let (reducer, fields): (_, Vec<_>) = match finish {
                true => (merging, whole.results().into_iter().map(Ty::dtype).enumerate().collect()),
                false => (Reducer::new(Partial(merging)), stored_fields(whole).collect()),
            };
            let reduction = Reduction { reducer, args, shape, reduced: [true, false][..].into() };
            fields.into_iter().for_each(|field| graph.select(&reduction, field));
        }
        Local { graph, numbers: Vec::new() }
    }
}

impl InputBuffer {
    fn holding(dtype: DType, length: u64) -> InputBuffer {
        InputBuffer { dtype, bytes: (length * dtype.size() as u64).max(1).next_multiple_of(16) }
    }
}

impl Graph {
    fn input(&mut self, buffer: InputBuffer) -> SourceId {
        self.buffers.push(buffer);
        self.source(Source::Input(self.buffers.len() - 1))
    }

    /// Makes an output of one result of a reduction.
    fn select(&mut self, reduction: &Reduction, (result, dtype): (usize, DType)) {
        let reducer = reduction.reducer.selecting(result);
        let source = self.source(Source::Reduction(Reduction { reducer, ..reduction.clone() }));
        let kept = reduction.shape.iter().zip(&reduction.reduced).filter(|(_, reduced)| !**reduced);
        let shape: Shape = kept.map(|(extent, _)| *extent).collect();
        let value = OutputValue::New(self.leaf(Leaf::Read(source, Placement::contiguous(&shape)), Ty::of(dtype)));
        self.outputs.push(Output { name: String::new(), dtype, shape, value });
    }
}

/// Builds one shard's graph.
struct Slicer<'a> {
    split: &'a Split,
    part: &'a Part,
    graph: Graph,
    /// Each task's source; and if it is cut, its layout here and the first of the whole array's points that it has.
    sources: FxHashMap<TaskId, (SourceId, Layout, u64)>,
    /// The graph's numbers, so far.
    host: Ir,
    roots: Vec<Val>,
    numbers: Vec<f64>,
}

impl Slicer<'_> {
    fn finish(self) -> Local {
        Local { graph: Graph { numbers: self.host.extract(&self.roots), ..self.graph }, numbers: self.numbers }
    }

    /// The shard's points along the cut axis.
    fn points(&self, task: &Task, cut: Cut) -> Range<u64> {
        let point = |row: u64| (row as i64 - cut.first_row).clamp(0, task.shape[cut.axis] as i64) as u64;
        point(self.part.rows.start)..point(self.part.rows.end)
    }

    fn add(&mut self, id: TaskId) {
        let (task, cut) = (&self.split.tasks.list[id], self.split.cuts.get(&id).copied());
        if let Job::Given(buffer) = task.job {
            let (source, layout) = self.part.views.get(buffer).cloned().unwrap_or_else(|| {
                (self.graph.input(InputBuffer::holding(task.dtype, task.results())), Layout::contiguous(&[]))
            });
            self.sources.insert(id, (source, layout, self.part.first_held));
            return;
        }
        let (values, shape) = self.slice(task, cut);
        let layout = Layout::contiguous(&Task { shape: shape.clone(), ..task.clone() }.result());
        let source = match &task.job {
            Job::Reduce(reducer) => Source::Reduction(Reduction {
                reducer: reducer.clone(),
                args: values,
                shape,
                reduced: task.reduced.clone(),
            }),
            Job::Collective(kind) => {
                Source::Collective { kind: kind.clone(), args: values, shape, reduced: task.reduced.clone() }
            }
            Job::Fill => Source::Copy { value: values[0], shape, dtype: task.dtype },
            &Job::Output(at) => {
                let value = match values[..] {
                    [real, imaginary] => OutputValue::Interleaved(real, imaginary),
                    _ => OutputValue::New(values[0]),
                };
                return self.graph.outputs.push(Output { shape, value, ..self.split.tasks.graph.outputs[at].clone() });
            }
            _ => Source::Index,
        };
        let first = cut.map_or(0, |cut| self.points(task, cut).start);
        self.sources.insert(id, (self.graph.source(source), layout, first));
    }

    /// A task's formulas and shape, for the shard's points.
    fn slice(&mut self, task: &Task, cut: Option<Cut>) -> (Vec<Val>, Shape) {
        let (whole, mut shape) = (&self.split.tasks.graph, task.shape.clone());
        let start = cut.map(|cut| {
            let points = self.points(task, cut);
            shape[cut.axis] = points.end - points.start;
            (cut.axis, points.start as i64)
        });
        let (formula, mut leaves) = (whole.ir.extract(&task.values), FxHashMap::default());
        for node in &formula.nodes {
            let crate::ir::Op::Input(leaf) = node.op else { continue };
            let value = match &whole.leaves[leaf as usize] {
                Leaf::Read(source, placement) if count(&shape) > 0 => {
                    self.read(*source, placement, task, &shape, start, node.ty)
                }
                Leaf::Read(..) => self.graph.ir.int(node.ty, 0),
                number => self.graph.leaf(number.clone(), node.ty),
            };
            leaves.insert((leaf as usize, node.ty), value);
        }
        (self.graph.ir.inline(&formula, |_, leaf, ty| leaves[&(leaf, ty)]), shape)
    }

    /// A read by `user`, whose points here have `shape` and begin at `start`: an axis and a place along it.
    fn read(
        &mut self,
        from: TaskId,
        read: &Placement,
        user: &Task,
        shape: &[u64],
        start: Option<(usize, i64)>,
        ty: Ty,
    ) -> Val {
        let ((source, layout, first), array) = (self.sources[&from].clone(), &self.split.tasks.list[from]);
        if let (Some(cut), Some((_, start))) = (self.split.cuts.get(&from), start) {
            let (mut origin, steps) =
                coordinates(read, &user.shape, &array.result()).expect("the cut was found from them");
            origin[cut.axis] += start - first as i64;
            let offset =
                layout.offset + origin.iter().zip(&layout.strides).map(|(at, stride)| at * stride).sum::<i64>();
            let strides: Strides =
                steps.iter().map(|step| step.map_or(0, |(axis, by)| by * layout.strides[axis])).collect();
            return self.graph.leaf(Leaf::Read(source, Placement::new(offset, shape, &strides)), ty);
        }
        let strides = read.strides(shape.len());
        let shift = start.map_or(0, |(axis, start)| start * strides[axis]);
        if array.job != Job::Index || shift == 0 {
            let moved = Placement::new(read.offset + shift, shape, &strides).with_spread(read.spread);
            return self.graph.leaf(Leaf::Read(source, moved), ty);
        }
        let given = self.host.input(self.numbers.len(), Ty::F64);
        let wide = self.host.cast(given, Ty::I64);
        self.roots.push(self.host.cast(wide, ty));
        self.numbers.push(shift as f64);
        let index = self.graph.leaf(Leaf::Read(source, Placement::new(read.offset, shape, &strides)), ty);
        let shift = self.graph.leaf(Leaf::Number(self.roots.len() - 1), ty);
        self.graph.ir.add(index, shift)
    }
}
