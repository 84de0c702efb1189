//! What the planner produces: stages, each one pass over one iteration space, and the buffers between them.
//!
//! A stage loads its operands at each point, runs its folds phase by phase, and hands values to its sinks.

use rustc_hash::FxHashSet;

use super::{Action, Outflow, Per, Sink};
use crate::dtype::DType;
use crate::graph::{Spread, Strides};
use crate::ir::{ArrayOp, Ir, Node, Op, Scalar, Ty, Val};
use crate::reducer::Reducer;

/// A place in [`Plan::buffers`].
pub type BufferId = usize;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The graph's input buffers, in order, and then those that the call allocates.
    pub buffers: Vec<Buffer>,
    /// In the order they run. No stage has an empty space.
    pub stages: Vec<Stage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Buffer {
    pub role: Role,
    /// A nonzero multiple of 16, except for an input.
    pub bytes: u64,
}

impl Buffer {
    pub fn new(role: Role, bytes: u64) -> Buffer {
        Buffer { role, bytes: bytes.clamp(1, u64::MAX - 15).next_multiple_of(16) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// This one of `Graph::buffers`.
    Input(usize),
    /// The row-major elements of this one of `Graph::outputs`.
    Output(usize),
    /// Scratch for this call, with anything in it at first.
    Temporary,
    /// Zeros before the call, which leaves zeros again. Only kernels use it.
    Counters,
    /// The one word of a device in which kernels count the flags that were raised.
    Fallbacks,
    /// Four words that are zero before the call, and stay so unless a check fails: how many threads found a fault, and
    /// for the first, its number from 1 and the low and high bits of its value.
    Faults,
}

/// What a stage's folds do with an axis. The points that share their kept coordinates are a *row*.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AxisRole {
    Kept,
    Reduced,
}

impl AxisRole {
    pub fn other(self) -> AxisRole {
        match self {
            AxisRole::Kept => AxisRole::Reduced,
            AxisRole::Reduced => AxisRole::Kept,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub extent: u64,
    pub role: AxisRole,
}

impl Axis {
    pub fn is_reduced(&self) -> bool {
        self.role == AxisRole::Reduced
    }
}

/// An element for each point of a stage's space: number `offset + point . strides` of a buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub buffer: BufferId,
    pub dtype: DType,
    pub offset: i64,
    pub strides: Strides,
    /// Where the element is found from data: how much further on it lies.
    pub spread: Option<Spread>,
}

impl Access {
    pub fn new(buffer: BufferId, dtype: DType, offset: i64, strides: Strides) -> Access {
        Access { buffer, dtype, offset, strides, spread: None }
    }
}

/// What an `Op::Input` of [`Stage::ir`] stands for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    /// An element, as `Ty::of` its type; or with a spread, the base of an `ArrayOp::Gather`.
    Load(Access),
    /// `offset + point . strides`, wrapped to the leaf's integer type.
    Index { offset: i64, strides: Strides },
    /// A root of `Graph::numbers`.
    Number(usize),
    /// A number that follows from sizes, and so is a parameter of kernels and no constant in them.
    Size(Scalar),
    /// Result number `field` of one of [`Stage::folds`], for the point's row.
    Result { fold: usize, field: usize },
}

impl Operand {
    pub fn load(&self) -> Option<&Access> {
        if let Operand::Load(access) = self { Some(access) } else { None }
    }

    pub fn strides(&self) -> Option<&Strides> {
        match self {
            Operand::Load(Access { strides, .. }) | Operand::Index { strides, .. } => Some(strides),
            Operand::Number(_) | Operand::Size(_) | Operand::Result { .. } => None,
        }
    }
}

/// A reduction of each row, whose results are values of the stage.
#[derive(Clone, Debug)]
pub struct Fold {
    pub reducer: Reducer,
    pub args: Vec<Val>,
    /// From 0. The arguments use only results of earlier phases.
    pub phase: usize,
}

/// An operation along one axis, in blocks that start at each multiple of `block`, a power of two.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Along {
    pub op: LineOp,
    pub block: u64,
}

/// Past the end of the axis, a block goes on with whatever the formulas give there, or is cut short. So if that could
/// show, the operands must count for nothing there.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LineOp {
    /// Merges, in their order, the settled states at some points of the block. The operands and the results are the
    /// stored fields.
    Scan(Reducer, Reach),
    /// Gives the word that a sort of the block would put at a rank. The operands are as for `Collective::Rank`.
    Rank { bits: u32 },
    /// Gives, as a `U32`, the place that a stable sort of the block would put the point's word at. From `count` on,
    /// it may be any such number.
    Place { count: u64 },
}

/// Some points of a block, as one of them sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reach {
    Before,
    After,
    Whole,
}

/// What a stage's operations along an axis ask of a schedule.
#[derive(Clone, Copy)]
pub struct Line {
    pub axis: usize,
    /// The longest of their blocks, and the most bytes that one takes from a point.
    pub block: u64,
    pub bytes: u64,
    pub scans: bool,
}

/// One pass. A stage reads a buffer that it writes only at the very element that the same point writes, and every
/// read sees the old value: at a point, all loads come before all stores.
#[derive(Clone, Debug, Default)]
pub struct Stage {
    /// Sorted by the strides of the largest operand, outermost first, and merged where possible. No extent is under 2,
    /// but for the one reduced axis that a fold needs. Kept and reduced axes come in any order.
    pub axes: Vec<Axis>,
    pub ir: Ir,
    pub operands: Vec<Operand>,
    /// What the numbers of `ArrayOp::Along` stand for. All that the formulas use go along one axis.
    pub along: Vec<Along>,
    /// An axis is reduced only for these, or to say which points a fold by key or an append should take together.
    pub folds: Vec<Fold>,
    pub sinks: Vec<Sink>,
    /// Whether some value at each point uses a fold's result, so that a row is visited again. The planner does this
    /// only for rows within `Capacity`.
    pub resident: bool,
    /// A `U32` in memory. While that is zero, nothing needs the stage's results, and it does not run.
    pub flag: Option<Flag>,
    /// For `explain`: what was fused or rewritten here, and why the stage could not join an earlier one.
    pub notes: Vec<String>,
}

/// An element of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flag {
    pub buffer: BufferId,
    pub element: u64,
}

impl Stage {
    /// Every value that the stage folds or hands to a sink.
    pub fn roots(&self) -> impl Iterator<Item = &Val> {
        self.folds.iter().flat_map(|fold| &fold.args).chain(self.sinks.iter().flat_map(|sink| &sink.values))
    }

    pub(super) fn roots_mut(&mut self) -> impl Iterator<Item = &mut Val> {
        let folded = self.folds.iter_mut().flat_map(|fold| &mut fold.args);
        folded.chain(self.sinks.iter_mut().flat_map(|sink| &mut sink.values))
    }

    /// For each phase, the numbers of its folds.
    pub fn phases(&self) -> Vec<Vec<usize>> {
        let mut phases = vec![Vec::new(); self.folds.iter().map(|fold| fold.phase + 1).max().unwrap_or(0)];
        self.folds.iter().enumerate().for_each(|(number, fold)| phases[fold.phase].push(number));
        phases
    }

    /// The sinks that take values this often, each with its number.
    pub fn sinks(&self, per: Per) -> impl Iterator<Item = (usize, &Sink)> + Clone {
        self.sinks.iter().enumerate().filter(move |(_, sink)| sink.per == per)
    }

    /// The values that each visit to a row computes at every point: one visit for each phase, and in a resident stage
    /// one more for the sinks.
    pub fn visits(&self) -> Vec<Vec<Val>> {
        let args = |folds: Vec<usize>| folds.into_iter().flat_map(|fold| &self.folds[fold].args).copied().collect();
        let mut visits: Vec<Vec<Val>> = self.phases().into_iter().map(args).collect();
        let sunk = self.sinks(Per::Point).flat_map(|(_, sink)| &sink.values).copied();
        match visits.last_mut() {
            Some(only) if !self.resident => only.extend(sunk),
            _ => visits.push(sunk.collect()),
        }
        visits
    }

    /// The sinks that fold over the kept axes, each with its number.
    pub fn column_folds(&self) -> impl Iterator<Item = (usize, &Outflow)> + Clone {
        let sinks = self.sinks.iter().enumerate();
        sinks.filter_map(|(at, sink)| if let Action::Fold(outflow) = &sink.action { Some((at, outflow)) } else { None })
    }

    /// The sinks that fold by key, each with its number.
    pub fn keyed_folds(&self) -> impl Iterator<Item = (usize, &Outflow)> + Clone {
        let sinks = self.sinks.iter().enumerate();
        sinks.filter_map(
            |(at, sink)| if let Action::FoldByKey(outflow, _) = &sink.action { Some((at, outflow)) } else { None },
        )
    }

    /// The axis that `position`, the first operand of an `ArrayOp::Along`, counts along.
    pub fn axis_of(&self, position: Val) -> usize {
        let strides = self.operand_of(position).and_then(Operand::strides);
        strides.and_then(|strides| strides.iter().position(|&stride| stride == 1)).expect("it moves along one axis")
    }

    /// The reduced axis and the formula of each row's length along it, if nothing is done at the points past that.
    pub fn row_length(&self) -> Option<(usize, Val)> {
        let (mut axes, first) = (self.axes(AxisRole::Reduced), self.folds.first()?.args[0]);
        let is_ragged = self.folds.iter().all(|fold| fold.reducer.has_length() && fold.args[0] == first);
        let is_plain =
            !self.resident && self.sinks(Per::Point).all(|(_, sink)| matches!(sink.action, Action::Check(_)));
        Some((axes.next()?, first)).filter(|_| is_ragged && is_plain && axes.next().is_none())
    }

    pub fn line(&self) -> Option<Line> {
        let line = |node: &Node| {
            let Op::Array(ArrayOp::Along(number, _)) = node.op else { return None };
            let Along { op, block } = &self.along[number as usize];
            let (bytes, scans) = match op {
                LineOp::Scan(reducer, _) => (reducer.stored_bytes(), true),
                LineOp::Rank { .. } | LineOp::Place { .. } => (node.ty.bytes() as u64, false),
            };
            Some(Line { axis: self.axis_of(node.args()[0]), block: *block, bytes, scans })
        };
        let both = |a: Line, b: Line| Line {
            block: a.block.max(b.block),
            bytes: a.bytes.max(b.bytes),
            scans: a.scans || b.scans,
            ..a
        };
        self.ir.nodes().filter(|_| !self.along.is_empty()).filter_map(line).reduce(both)
    }

    pub fn operand_of(&self, value: Val) -> Option<&Operand> {
        if let Op::Input(at) = self.ir.node(value).op { Some(&self.operands[at as usize]) } else { None }
    }

    pub fn loads(&self) -> impl Iterator<Item = &Access> {
        self.operands.iter().filter_map(Operand::load)
    }

    /// Where the stage writes.
    pub fn targets(&self) -> impl Iterator<Item = &Access> {
        self.sinks.iter().flat_map(Sink::targets)
    }

    pub(super) fn accesses_mut(&mut self) -> impl Iterator<Item = &mut Access> {
        let loads =
            self.operands.iter_mut().filter_map(|it| if let Operand::Load(access) = it { Some(access) } else { None });
        loads.chain(self.sinks.iter_mut().flat_map(Sink::targets_mut))
    }

    /// The numbers of the axes with one role, outermost first.
    pub fn axes(&self, role: AxisRole) -> impl DoubleEndedIterator<Item = usize> + Clone + '_ {
        (0..self.axes.len()).filter(move |&axis| self.axes[axis].role == role)
    }

    /// The points along the axes with one role: the rows, or the elements of one.
    pub fn count(&self, role: AxisRole) -> u64 {
        self.axes(role).fold(1, |count, axis| count.saturating_mul(self.axes[axis].extent))
    }

    pub fn points(&self) -> u64 {
        self.count(AxisRole::Kept).saturating_mul(self.count(AxisRole::Reduced))
    }

    /// The strides of a row-major array over the axes with one role.
    pub fn dense(&self, role: AxisRole) -> Strides {
        let (mut strides, mut stride) = (Strides::from_elem(0, self.axes.len()), 1i64);
        for axis in self.axes(role).rev() {
            (strides[axis], stride) = (stride, stride.saturating_mul(self.axes[axis].extent as i64));
        }
        strides
    }

    /// The bytes of the different elements that `access` touches.
    pub fn footprint(&self, access: &Access) -> u64 {
        let used = self.axes.iter().zip(&access.strides).filter(|(_, stride)| **stride != 0);
        let strided = used.fold(1, |count: u64, (axis, _)| count.saturating_mul(axis.extent));
        let reached = |spread: Spread| {
            let lengths = self.axes.iter().zip(&access.strides).map(|(axis, by)| (axis.extent - 1) * by.unsigned_abs());
            lengths.fold(spread.length() + 1, u64::saturating_add).min(self.points())
        };
        access.spread.map_or(strided, reached).saturating_mul(access.dtype.size() as u64)
    }

    /// For each value, a bit for each axis that it changes along.
    pub fn movement(&self) -> Vec<u64> {
        let mut moves: Vec<u64> = Vec::with_capacity(self.ir.len());
        for node in self.ir.nodes() {
            let own = if let Op::Input(at) = node.op { self.operands[at as usize].strides() } else { None };
            let own = own.into_iter().flatten().rev().fold(0, |bits, &stride| bits << 1 | u64::from(stride != 0));
            moves.push(node.args().iter().fold(own, |bits, arg| bits | moves[arg.index()]));
        }
        moves
    }

    /// The parts of a fold's `entry` that is `if has_key { position + further } else { none }`, in that order, where the
    /// position counts along `axis`. If no other part moves there, a row has one key and its entries follow one another.
    pub fn entry_in_row(&self, entry: Val, axis: usize) -> Option<[Val; 4]> {
        let args = |value: Val, op: Op| Some(self.ir.node(value)).filter(|node| node.op == op);
        let &[has_key, sum, none] = args(entry, Op::Select)?.args() else { return None };
        let &[a, b] = args(sum, Op::Add)?.args() else { return None };
        let counts =
            |value| matches!(self.operand_of(value), Some(Operand::Index { strides, .. }) if strides[axis] == 1);
        let (position, further) = [(a, b), (b, a)].into_iter().find(|pair| counts(pair.0))?;
        let is_none = self.ir.as_constant(none) == Some(Scalar::int(Ty::U32, u32::MAX.into()));
        is_none.then_some([has_key, position, further, none])
    }

    /// Whether points that differ only along the last axis have one key, and entries that follow one another.
    pub fn has_keyed_rows(&self, entry: Val) -> bool {
        let is_still = |last: usize, [has_key, _, further, _]: [Val; 4]| {
            let moves = self.movement();
            (moves[has_key.index()] | moves[further.index()]) >> last & 1 == 0
        };
        // The results of folds and of lines move in ways that `movement` does not show.
        let last = self.axes(AxisRole::Kept).next_back().filter(|&last| last + 1 == self.axes.len());
        let last = last.filter(|_| self.folds.is_empty() && self.line().is_none());
        last.is_some_and(|last| self.entry_in_row(entry, last).is_some_and(|parts| is_still(last, parts)))
    }

    /// Replaces each check in the formulas by a sink, in the order in which they are computed.
    pub(super) fn separate_checks(&mut self) {
        let at_points: FxHashSet<Val> = self.ir.reachable(&self.visits().concat()).into_iter().collect();
        let (roots, mut checks): (Vec<Val>, Vec<Sink>) = (self.roots().copied().collect(), Vec::new());
        let roots = self.ir.rebuild(&roots, |ir, value, args| {
            let Op::Array(ArrayOp::Check(fault)) = ir.node(value).op else { return ir.remake(value, args) };
            let per = if at_points.contains(&value) { Per::Point } else { Per::Row };
            if !checks.iter().any(|check| check.values[0] == args[0]) {
                checks.push(Sink { action: Action::Check(fault), values: args.to_vec(), per });
            }
            args[1]
        });
        self.roots_mut().zip(roots).for_each(|(root, value)| *root = value);
        self.sinks.splice(0..0, checks);
    }
}
