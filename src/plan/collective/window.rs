//! Reductions over moving windows, at a cost that does not grow with the window.
//!
//! The outputs are cut into blocks shorter than a window (van Herk; Gil and Werman). A window is then a suffix of its
//! block, a middle that all windows of the block share, and a prefix of what follows that. Nothing is subtracted, so a
//! result depends on its own window alone. A short window is written out, and a box is done one axis after another.

use super::Space;
use super::ordered::{Spans, spans, states};
use super::scan::{block_number, in_blocks, of_block};
use crate::graph::{Leaf, Placement, Strides};
use crate::ir::{Ir, Op, Scalar, Ty, Val};
use crate::plan::task::{Task, Tasks};
use crate::plan::unroll::MAX_INLINED_NODES;
use crate::plan::{Reach, instructions};
use crate::reducer::{Element, Meaning, Merging, Order, Reducer, Shortcut, State, Tile, Variance, choose};

/// The longest window that is written out.
const SHORT: u64 = 16;
/// Each element of a long window is computed about three times, unless that takes over so many instructions.
const MOST_REPEATED: u64 = 128;
/// A middle of up to so many blocks is reduced where it is used, and a longer one in a pass of its own.
const NEARBY_BLOCKS: u64 = 2;
/// Windows that overlap no more than this are left as a plain reduction, which finds most of its elements in the cache.
const MOST_OVERLAP: u64 = 8;

/// A reduced axis that moves through memory as a kept one does, `step` times more slowly.
#[derive(Clone, Copy)]
pub struct Window {
    within: usize,
    along: usize,
    step: u64,
}

/// The arguments that are elements, and the placement of the index that `argmin` and `argmax` take beside them.
fn elements<'a>(tasks: &'a Tasks, task: &'a Task) -> (&'a [Val], Option<&'a Placement>) {
    let picks = task.reducer().is_some_and(|reducer| matches!(reducer.shortcut(), Some(Shortcut::Pick(_))));
    match picks.then(|| tasks.leaf_of(task.values[1]).and_then(Leaf::read)).flatten() {
        Some((_, index)) => (&task.values[..1], Some(index)),
        None => (&task.values, None),
    }
}

/// The windows of a reduction, innermost first; or last, where its neighbours can then share the work of the others.
pub fn windows(tasks: &Tasks, task: &Task) -> Vec<Window> {
    let leaves = tasks.graph.ir.inputs(elements(tasks, task).0);
    let reads: Vec<Strides> = tasks.reads(&leaves).map(|(_, read)| read.strides(task.shape.len())).collect();
    let mut windows: Vec<Window> = Vec::new();
    for within in task.axes().filter(|&axis| task.reduced[axis] && task.row() > 0) {
        let (length, Some(moving)) = (task.shape[within], reads.iter().find(|by| by[within] != 0)) else { continue };
        let window = |along: usize| {
            let step = u64::try_from(moving[along] / moving[within]).ok().filter(|step| (1..length).contains(step))?;
            let is_worth_it = length <= SHORT || length / step > MOST_OVERLAP;
            (is_worth_it && reads.iter().all(|by| by[along] == by[within] * step as i64)).then_some(Window {
                within,
                along,
                step,
            })
        };
        let is_free = |&axis: &usize| !task.reduced[axis] && windows.iter().all(|window| window.along != axis);
        windows.extend(task.axes().filter(is_free).find_map(window));
    }
    // Another axis would be reduced first, whatever its place.
    let keeps_order = windows.len() == task.axes().filter(|&axis| task.reduced[axis]).count();
    windows.retain(|_| keeps_order || task.reducer().is_some_and(|reducer| reducer.order() != Order::Matters));
    let is_box =
        windows.iter().all(|it| task.shape[it.within] <= SHORT) && task.reducer().and_then(Reducer::operator).is_some();
    if !(is_box && tasks.capacity.shares_shifts) {
        windows.reverse();
    }
    windows
}

/// A reduction as a formula, if it goes over windows.
pub fn formula(tasks: &mut Tasks, task: &Task, reducer: &Reducer) -> Option<Task> {
    let windows = Some(windows(tasks, task)).filter(|windows| !windows.is_empty())?;
    let (mut space, (reducer, result)) =
        (Space::of(task, "the part that a block of windows has in common"), reducer.source());
    let (rank, index) = (space.shape.len(), elements(tasks, task).1.cloned());
    for &Window { within, along, step } in &windows {
        (space.shape[along], space.shape[within]) = ((task.shape[along] - 1) * step + task.shape[within], 1);
    }
    // An index inside the window becomes one along the whole axis, and loses the window's start at the end.
    let args = tasks.graph.remap(&task.values, |read| {
        let mut strides = read.strides(rank);
        windows.iter().for_each(|window| strides[window.along] = strides[window.within]);
        Placement::new(read.offset, &space.shape, &strides)
    });

    let merging = Reducer::new(Merging(reducer.clone()));
    let (mut state, mut next) =
        if space.row() > 1 { (states(tasks, &space, reducer, &args), &merging) } else { (args, reducer) };
    space = space.kept();
    for &Window { within, along, step } in &windows {
        let line = space.reshaped(&space.shape, &[along]);
        state = slide(
            tasks,
            &line,
            next,
            &state,
            Spans { start: 0, count: task.shape[along], step, length: task.shape[within] },
        );
        (space.shape[along], next) = (task.shape[along], &merging);
    }
    let mut value = reducer.finish(&mut tasks.graph.ir, &state)[result];
    if let Some(index) = index {
        let (own, mut strides) = (index.strides(rank), Strides::from_elem(0, rank));
        windows.iter().for_each(|it| strides[it.along] = own[it.within] * it.step as i64 - own[it.along]);
        let start = tasks.index(Placement::new(0, &space.shape, &strides), tasks.graph.ir.ty(value));
        value = tasks.graph.ir.sub(value, start);
    }
    Some(task.computed_by(value).noting("neighbouring windows share their work"))
}

/// The state of each of `windows`, which start at 0, along the one reduced axis.
fn slide(tasks: &mut Tasks, line: &Space, reducer: &Reducer, args: &[Val], windows: Spans) -> State {
    let (Spans { count, step, length, .. }, axis) = (windows, line.axis());
    let shifted =
        |tasks: &mut Tasks, values: &[Val], by: u64| tasks.cut(values, (line, axis), by, &[(count, step as i64)]).0;
    if length <= SHORT {
        let is_costly = tasks.line_axis(args, line.shape.len()).is_some()
            || tasks.graph.ir.reachable(args).len() as u64 * length > MAX_INLINED_NODES;
        let (args, valid) =
            (if is_costly { tasks.stored(line, args) } else { args.to_vec() }, tasks.graph.ir.bool(true));
        let elements = (0..length).map(|by| Element { args: shifted(tasks, &args, by), valid }).collect();
        return reducer.fold(&mut tasks.graph.ir, None, &Tile { elements, ascending: true });
    }
    if step > 1 {
        let every = line.with_row((count - 1) * step + 1);
        let states = slide(tasks, line, reducer, args, Spans { count: every.row(), step: 1, ..windows });
        let states = tasks.stored(&every, &states);
        return shifted(tasks, &states, 0);
    }

    let cost: u64 = tasks.graph.ir.reachable(args).into_iter().map(|it| instructions(tasks.graph.ir.node(it))).sum();
    let is_stored = tasks.line_axis(args, line.shape.len()).is_some() || cost > MOST_REPEATED;
    let args = if is_stored { tasks.stored(line, args) } else { args.to_vec() };
    let is_centred = reducer.meaning() == Meaning::SquaredDeviations && args[0] == tasks.graph.ir.bool(true);
    let longest = if is_centred { 2 * length / 3 } else { length - 1 };
    let usual = tasks.blocks(line, &args, 2 * reducer.stored_bytes()).usual;
    let block = usual.min(1 << longest.ilog2()).min(count.next_power_of_two());
    let sliding = Sliding { line, outputs: line.with_row(count), length, block };
    if is_centred { sliding.deviations(tasks, reducer, &args) } else { sliding.states(tasks, reducer, &args) }
}

/// Windows of `length` that start at each point of `outputs`, in blocks.
struct Sliding<'a> {
    line: &'a Space,
    outputs: Space,
    length: u64,
    block: u64,
}

impl Sliding<'_> {
    /// `values`, so much further along than each window's start.
    fn shifted(&self, tasks: &mut Tasks, values: &[Val], by: u64) -> Vec<Val> {
        tasks.cut(values, (self.line, self.line.axis()), by, &[(self.outputs.row(), 1)]).0
    }

    /// How much further along each end of a window is, and which part of a block there belongs to it.
    fn ends(&self) -> [(u64, Reach); 2] {
        [(0, Reach::After), (self.length - 1, Reach::Before)]
    }

    fn scan(&self, tasks: &mut Tasks, reducer: &Reducer, args: &[Val], reach: Reach) -> State {
        in_blocks(tasks, &self.outputs, reducer, args, (self.block, reach))
    }

    fn middle_length(&self) -> u64 {
        self.length - 1 - self.block
    }

    fn states(&self, tasks: &mut Tasks, reducer: &Reducer, args: &[Val]) -> State {
        let [suffix, prefix] = self.ends().map(|(by, reach)| {
            let args = self.shifted(tasks, args, by);
            self.scan(tasks, reducer, &args, reach)
        });
        let middle = self.middle(tasks, reducer, args, |tasks| self.of_middle(tasks, reducer, args, |_, args| args));
        let most = reducer.merge(&mut tasks.graph.ir, &suffix, &middle);
        reducer.merge(&mut tasks.graph.ir, &most, &prefix)
    }

    /// The state of the middle of each point's block. One that is short comes from `nearby`, in the same pass.
    fn middle(
        &self,
        tasks: &mut Tasks,
        reducer: &Reducer,
        args: &[Val],
        nearby: impl FnOnce(&mut Tasks) -> State,
    ) -> State {
        let (&Sliding { line, length, block, .. }, count) = (self, self.outputs.row());
        let (whole, number) = (count / block, block_number(tasks, &self.outputs, block));
        // A short block at the end has a middle that is longer by as much.
        let rest = if count % block == 0 { count..count } else { count..whole * block + length - 1 };
        let tail = spans(tasks, line, reducer, args, Spans::one(rest));
        if whole > 0 && self.middle_length() <= NEARBY_BLOCKS * block {
            let (own, is_whole) = (nearby(tasks), tasks.with_size(Op::Lt, number, whole));
            return if count % block == 0 { own } else { choose(&mut tasks.graph.ir, is_whole, &own, &tail) };
        }
        let each = Spans { start: block, count: whole, step: block, length: self.middle_length() };
        let shared = middles(tasks, line, reducer, args, each);
        of_block(tasks, &self.outputs, (shared, line.with_row(whole)), number, &tail)
    }

    /// At each point of a whole block, the state of its middle, whose elements are `formula` of `values`.
    fn of_middle(
        &self,
        tasks: &mut Tasks,
        reducer: &Reducer,
        values: &[Val],
        formula: impl Fn(&mut Ir, Vec<Val>) -> Vec<Val>,
    ) -> State {
        let position = tasks.position(&self.outputs, self.outputs.axis(), Ty::U32);
        let (within, mut parts) = (tasks.graph.ir.with(Op::And, position, self.block - 1), Vec::new());
        let padded = self.outputs.with_row(self.outputs.row().next_multiple_of(self.block));
        for start in (0..self.middle_length()).step_by(self.block as usize) {
            let values = self.shifted(tasks, values, self.block + start);
            let belongs = tasks.with_size(Op::Lt, within, self.middle_length() - start);
            let args = formula(&mut tasks.graph.ir, values);
            let (masked, args) = reducer.masking(&mut tasks.graph.ir, belongs, &args);
            parts.push(in_blocks(tasks, &padded, &masked, &args, (self.block, Reach::Whole)));
        }
        let ir = &mut tasks.graph.ir;
        parts.into_iter().reduce(|a, b| reducer.merge(ir, &a, &b)).unwrap_or_else(|| reducer.identity(ir))
    }

    /// As [`Sliding::states`] for a variance, from plain sums of the distances from the middle's mean. The middle is about a
    /// third of a window or more, so the squares about its mean are at most about three times those about the window's.
    fn deviations(&self, tasks: &mut Tasks, reducer: &Reducer, args: &[Val]) -> State {
        let (values, ty) = (&args[1..], tasks.graph.ir.ty(args[1]));
        let (variance, sum) = (Variance::new(ty), Reducer::repeating(Op::Add, ty, self.block));
        let power = |ir: &mut Ir, value: Val, centre: Val, power: usize| {
            let distance = ir.sub(value, centre);
            vec![if power == 1 { distance } else { ir.mul(distance, distance) }]
        };
        let middle = self.middle(tasks, reducer, args, |tasks| {
            let about = |tasks: &mut Tasks, centre, order| {
                self.of_middle(tasks, &sum, values, |ir, own| power(ir, own[0], centre, order))[0]
            };
            // Measured from an element, the mean of constant data is exact however large that is.
            let top = self.of_middle(tasks, &Reducer::repeating(Op::Max, ty, 0), values, |_, own| own)[0];
            let (drop, count) = (about(tasks, top, 1), tasks.size(ty, self.middle_length()));
            let share = tasks.graph.leaf(Leaf::Size(Scalar::float(ty, (self.middle_length() as f64).recip())), ty);
            let centre = tasks.graph.ir.fma(drop, share, top);
            let sums = [count, about(tasks, centre, 1), about(tasks, centre, 2)];
            variance.state(&mut tasks.graph.ir, centre, sums)
        });
        let (centre, mut sums) = variance.parts(&mut tasks.graph.ir, &middle);
        sums[0] = tasks.size(ty, self.length);
        for (by, reach) in self.ends() {
            let own = self.shifted(tasks, values, by)[0];
            for order in [1, 2] {
                let term = power(&mut tasks.graph.ir, own, centre, order);
                let more = self.scan(tasks, &sum, &term, reach)[0];
                sums[order] = tasks.graph.ir.add(sums[order], more);
            }
        }
        variance.state(&mut tasks.graph.ir, centre, sums)
    }
}

/// As [`spans`]. Where they overlap much, they are windows over the totals of whole steps, with what is left over.
fn middles(tasks: &mut Tasks, line: &Space, reducer: &Reducer, args: &[Val], middles: Spans) -> State {
    let (Spans { start, count, step, length }, steps) = (middles, middles.length / middles.step);
    if steps < 2 || count < 2 {
        return spans(tasks, line, reducer, args, middles);
    }
    let of_totals = line.with_row(count + steps - 1);
    let totals = spans(tasks, line, reducer, args, Spans { count: of_totals.row(), length: step, ..middles });
    let merging = Reducer::new(Merging(reducer.clone()));
    let most = slide(tasks, &of_totals, &merging, &totals, Spans { start: 0, count, step: 1, length: steps });
    let rest =
        spans(tasks, line, reducer, args, Spans { start: start + steps * step, length: length % step, ..middles });
    reducer.merge(&mut tasks.graph.ir, &most, &rest)
}
