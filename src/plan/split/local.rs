//! The graph of one shard's part of a pass.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Split;
use super::across::Across;
use super::cut::Cut;
use crate::dtype::DType;
use crate::graph::{
    Collective, Coordinate, Graph, InputBuffer, Leaf, Output, OutputValue, Placement, Reduction, Shape, Source,
    SourceId, Strides,
};
use crate::ir::{Ir, Op, Ty, Val};
use crate::layout::Layout;
use crate::plan::task::{Job, Task, TaskId, coordinates, count};
use crate::reducer::{Partial, Reducer};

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
        for (task, across) in self.passes.get(pass).into_iter().flatten() {
            let state = match *across {
                Across::Total(cut) | Across::Before(cut) => slicer.state(task, cut),
                Across::Least(cut) => slicer.least(task, cut),
                Across::Owned => slicer.owned(task),
                Across::Apart => unreachable!("it has no state"),
            };
            state.into_iter().for_each(|field| slicer.graph.output(field, &task.result()));
        }
        slicer.finish()
    }

    /// The graph whose outputs are the `U32` flags that all of `pass` waits on.
    pub fn local_flags(&self, part: &Part, pass: usize) -> Local {
        let mut slicer = self.slicer(part, pass);
        for flag in self.passes[pass].iter().filter_map(|(task, _)| task.flag) {
            let value = slicer.graph.leaf(Leaf::Read(slicer.sources[&flag].0, Placement::default()), Ty::U32);
            slicer.graph.output(value, &[]);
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
}

impl InputBuffer {
    pub(super) fn holding(dtype: DType, length: u64) -> InputBuffer {
        InputBuffer { dtype, bytes: (length * dtype.size() as u64).max(1).next_multiple_of(16) }
    }
}

impl Graph {
    pub(super) fn input(&mut self, buffer: InputBuffer) -> SourceId {
        self.buffers.push(buffer);
        self.source(Source::Input(self.buffers.len() - 1))
    }

    pub(super) fn output(&mut self, value: Val, shape: &[u64]) {
        let dtype = self.ir.ty(value).dtype();
        self.outputs.push(Output { name: String::new(), dtype, shape: shape.into(), value: OutputValue::New(value) });
    }
}

/// A reduction or a collective like `task`, of other arguments.
fn source_of(task: &Task, args: Vec<Val>, shape: Shape) -> Source {
    let reduced = task.reduced.clone();
    match task.job.clone() {
        Job::Reduce(reducer) => Source::Reduction(Reduction { reducer, args, shape, reduced }),
        Job::Collective(kind) => Source::Collective { kind, args, shape, reduced },
        _ => unreachable!("it is elementwise"),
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
        cut.points(&self.part.rows, task.shape[cut.axis])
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
            Job::Reduce(_) | Job::Collective(_) => source_of(task, values, shape),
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

    /// The result of a reduction or a collective over the shard's points.
    fn result(&mut self, task: &Task, (args, shape): (Vec<Val>, Shape)) -> Val {
        let (own, source) =
            (Task { shape: shape.clone(), ..task.clone() }.own(), self.graph.source(source_of(task, args, shape)));
        self.graph.leaf(Leaf::Read(source, own), Ty::of(task.dtype))
    }

    /// The stored fields of a reduction's state.
    fn state(&mut self, task: &Task, cut: Cut) -> Vec<Val> {
        let (reducer, sliced) = (task.any_reducer().expect("it has a state"), self.slice(task, Some(cut)));
        let (partial, empty) = (Reducer::new(Partial(reducer.clone())), reducer.identity(&mut self.graph.ir));
        // By key, a repeated operation is far quicker as it is, and its result is its state's first field.
        let is_plain = task.reducer().is_none() && reducer.operator().is_some_and(|op| op != Op::Mul);
        let field = |(field, _): (usize, Ty)| match field {
            0 if is_plain => self.result(task, sliced.clone()),
            _ if is_plain => empty[field],
            _ => self.result(&task.with_reducer(partial.selecting(field)), sliced.clone()),
        };
        reducer.stored_fields().into_iter().map(field).collect()
    }

    /// The shard's least words and their positions. Where it has too few, all bits of both are set.
    fn least(&mut self, task: &Task, cut: Cut) -> Vec<Val> {
        let Job::Collective(Collective::Least { bits, count: wanted }) = task.job else {
            unreachable!("it chooses the least")
        };
        let ((words, shape), result, none) =
            (self.slice(task, Some(cut)), task.result(), self.graph.ir.int(Ty::U64, -1));
        let (count, rank) = (wanted.min(shape[cut.axis]), shape.len());
        if count == 0 || result.contains(&0) {
            return vec![none, self.graph.ir.cast(none, Ty::I64)];
        }
        let own = Task { job: Job::Collective(Collective::Least { bits, count }), ..task.clone() };
        let (positions, index) = (self.result(&own, (words.clone(), shape.clone())), self.graph.source(Source::Index));
        let (start, graph) = (self.points(task, cut).start, &mut self.graph);
        let (place, last) = (
            graph.leaf(Leaf::Read(index, Placement::along(cut.axis, &result)), Ty::I64),
            graph.size(Ty::I64, count - 1),
        );
        let take = |graph: &mut Graph, value: Val, at: Val, extent: u64| {
            let mut coordinates: Vec<Coordinate> = (0..rank).map(|axis| Coordinate::along(axis, rank)).collect();
            coordinates[cut.axis] = Coordinate::computed(at, extent, rank);
            graph.reindex(&[value], &coordinates, &result)[0]
        };
        let (is_there, place) = (graph.ir.le(place, last), graph.ir.min(place, last));
        let position = take(graph, positions, place, count);
        let (word, start) = (take(graph, words[0], position, shape[cut.axis]), graph.size(Ty::I64, start));
        let position = graph.ir.add(position, start);
        let or_none = |(value, ty): (Val, Ty)| {
            let [value, none] = [value, none].map(|it| graph.ir.cast(it, ty));
            graph.ir.select(is_there, value, none)
        };
        [(word, Ty::U64), (position, Ty::I64)].map(or_none).into()
    }

    /// The bits of the gathered elements that the shard owns, and zero for the others.
    fn owned(&mut self, task: &Task) -> Vec<Val> {
        let (tasks, zero) = (&self.split.tasks, self.graph.ir.int(Ty::of(task.dtype), 0));
        let leaves = tasks.graph.ir.inputs(&task.values);
        let split =
            tasks.reads(&leaves).find_map(|(source, _)| Some((&tasks.list[source], *self.split.cuts.get(&source)?)));
        let (array, cut) = split.expect("it gathers from a split array");
        let (rows, pitch) = (self.points(array, Cut { margin: 0, ..cut }), count(&array.result()[cut.axis + 1..]));
        if rows.is_empty() {
            return vec![zero];
        }
        let (values, [start, end]) =
            (self.slice(task, None).0, [rows.start, rows.end].map(|row| self.graph.size(Ty::I64, row * pitch)));
        let ir = &mut self.graph.ir;
        let (is_past_start, is_before_end) = (ir.le(start, values[1]), ir.lt(values[1], end));
        let is_own = ir.and(is_past_start, is_before_end);
        vec![ir.select(is_own, values[0], zero)]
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
            let Op::Input(leaf) = node.op else { continue };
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

    fn packed(&mut self, source: SourceId, Layout { shape, strides, offset }: &Layout, dtype: DType) -> SourceId {
        let value = self.graph.leaf(Leaf::Read(source, Placement::new(*offset, shape, strides)), Ty::of(dtype));
        self.graph.source(Source::Copy { value, shape: shape.clone(), dtype })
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
        if let Some(cut) = self.split.cuts.get(&from).filter(|_| read.spread.is_some()) {
            // The displacements are those of a row-major array.
            let (source, offset) = if layout.is_contiguous() {
                (source, layout.offset)
            } else {
                (self.packed(source, &layout, array.dtype), 0)
            };
            let rows = start.map_or(0, |(_, start)| start) - first as i64;
            let offset = offset + read.offset + rows * count(&array.result()[cut.axis + 1..]) as i64;
            let moved = Placement::new(offset, shape, &read.strides(shape.len())).with_spread(read.spread);
            return self.graph.leaf(Leaf::Read(source, moved), ty);
        }
        if let (Some(cut), Some((axis, start))) = (self.split.cuts.get(&from), start) {
            let (mut origin, steps) =
                coordinates(read, &user.shape, &array.result()).expect("the cut was found from them");
            origin[cut.axis] += start * steps[axis].map_or(0, |(_, by)| by) - first as i64;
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
