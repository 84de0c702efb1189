//! What a stage asks of the hardware, in the few figures that its schedule depends on.

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::hardware::{HEAVY_MERGE, WARP};
use super::stream::{NEAR, Stream, streams};
use crate::ir::{ArrayOp, Op, Ty, Val};
use crate::plan::AxisRole::{Kept, Reduced};
use crate::plan::{Access, Action, Density, Line, Operand, Outflow, Per, Sink, Stage, instructions};
use crate::reducer::{Order, Reducer};

/// What a point costs in a fold by key that atomics do, with its carries and its rare branches.
const ATOMIC_OPERATIONS: u64 = 28;
/// What a point costs in a fold by key that atomics cannot do, where it is compared with all those of its group.
const MEETING_OPERATIONS: u64 = 600;

/// The most results of a square stage, and the fewest elements in its rows.
const MOST_SQUARE: u64 = 1 << 14;
/// The most operations for one of its points, so that a square of them is not too long to compile.
const SQUARE_OPERATIONS: u64 = 64;

/// Which way an access moves data.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flow {
    In,
    Out,
}

pub(super) struct Traffic {
    /// The loads and stores that move a good share of the bytes.
    pub major: Vec<(Access, Flow)>,
    /// The axes along which views of one array are whole rows apart, innermost first.
    pub stencil: Vec<usize>,
    /// The most views that one array is read through, a few elements apart, where they overlap.
    pub most_views: usize,
    /// How many views of each element of the major loads lie side by side, as the columns of a narrow table do.
    pub interleaving: u64,
    /// A kept axis along which much of the arithmetic repeats, so that a thread with several points there does it once.
    pub repeating: Option<usize>,
    /// Whether two large arrays that span the same axes are contiguous along different ones.
    pub clash: bool,
    /// Whether the space is far larger than any array, so that arithmetic bounds the stage.
    pub pairs: bool,
    /// Whether it has few results and long rows that lie side by side, as in the products of a table's columns.
    pub square: bool,
    /// The kept axis for the lanes of a stage of pairs: if there is one, an axis along which they all read the same row.
    pub across: Option<usize>,
    /// A reduced axis along which a load moves by one element, as it does along a kept one: that of a long convolution.
    pub sliding: Option<usize>,
    /// Whether a gather's address follows from the position along a reduced axis, so that neighbours there are near.
    pub walks: bool,
    /// The elements that a point gathers.
    pub gathers: u64,
    /// About how many points there are for each that is visited, where rows have lengths.
    pub sparseness: u64,
    /// The operations for one point.
    pub cost: u64,
    /// The same, by the axes that they change along, as bits. Points that differ along no such axis share them.
    pub costs: IndexMap<u64, u64>,
    /// The operations to merge the states of one result.
    pub merge_cost: u64,
    pub has_float64: bool,
    /// The most values of each point that a resident stage keeps from one visit to later ones.
    pub held: usize,
    /// The bytes of the states of one row, of the largest single state, and of the states of one column.
    pub state_bytes: u64,
    pub largest_state_bytes: u64,
    pub column_bytes: u64,
    pub bytes: u64,
    pub line: Option<Line>,
    /// The bytes of the tables that atomics fill, and of one group's own tables for the other folds by key.
    pub shared_table_bytes: u64,
    /// The part of that which most points add to.
    pub dense_table_bytes: u64,
    pub private_table_bytes: u64,
}

impl Traffic {
    pub fn of(stage: &Stage) -> Traffic {
        let streams = streams(stage, u64::MAX);
        let roots = stage.visits().concat();
        // How far a gather reaches says nothing of how little of that a row's sink takes.
        let at_points = stage.ir.inputs(&roots);
        let counts =
            |it: &&Stream| it.base.spread.is_none() || it.members.iter().any(|it| at_points.contains(&it.operand));
        let loads = streams.iter().filter(counts).map(|stream| (stream.base.clone(), Flow::In));
        let stores = stage.sinks.iter().filter(|sink| matches!(sink.action, Action::Store(_))).flat_map(Sink::targets);
        let all: Vec<(Access, Flow)> = loads.chain(stores.map(|to| (to.clone(), Flow::Out))).collect();
        let elements = |access: &Access| stage.footprint(access) / access.dtype.size() as u64;
        let largest = all.iter().map(|(access, _)| elements(access)).max().unwrap_or(1);
        let shifted = |&axis: &usize| streams.iter().flat_map(|stream| &stream.members).any(|it| it.steps[axis] != 0);
        let reducers = || stage.folds.iter().map(|fold| &fold.reducer);
        let columns = || stage.column_folds().map(|(_, outflow)| &outflow.reducer);
        let sizes = || reducers().map(Reducer::stored_bytes);
        let nodes = stage.ir.reachable(&roots).into_iter().map(|value| stage.ir.node(value));
        let formulas: u64 = nodes.clone().map(instructions).sum();
        let major: Vec<_> = all.iter().filter(|(access, _)| elements(access) > largest / 16).cloned().collect();
        let contiguous = |access: &Access| memory_order(access).into_iter().find(|&axis| stage.axes[axis].extent > 8);
        let crosses = |a: &Access, b: &Access| contiguous(a).is_some_and(|axis| b.strides[axis].abs() > NEAR);
        let clash = major
            .iter()
            .any(|(a, _)| major.iter().any(|(b, _)| contiguous(a) != contiguous(b) && crosses(a, b) && crosses(b, a)));
        let line = stage.line();
        let tables = |by_atomics: bool| {
            let folds = stage.keyed_folds().filter(|&(sink, _)| !stage.sinks[sink].is_scatter()).map(|it| it.1);
            folds.filter(move |it| it.reducer.word_operation().is_some() == by_atomics)
        };
        let table_bytes = |table: &Outflow| table.entries() * table.reducer.stored_bytes();
        let sinks = ATOMIC_OPERATIONS * tables(true).count() as u64 + MEETING_OPERATIONS * tables(false).count() as u64;
        let (moves, mut costs) = (stage.movement(), IndexMap::<u64, u64>::new());
        for value in stage.ir.reachable(&roots) {
            *costs.entry(moves[value.index()]).or_default() += instructions(stage.ir.node(value));
        }
        *costs.entry(u64::MAX).or_default() +=
            sinks + reducers().chain(columns()).map(Reducer::stored_bytes).sum::<u64>() / 4;
        let repeated = |axis: usize| {
            costs.iter().filter(|&(&bits, _)| bits != 0 && bits >> axis & 1 == 0).map(|it| it.1).sum::<u64>()
        };
        let kept = || stage.axes(Kept).rev();
        let in_rows = || stage.loads().filter(|it| stage.axes(Reduced).any(|axis| it.strides[axis] != 0));
        let is_shared = |&axis: &usize| stage.axes[axis].extent >= WARP && in_rows().all(|it| it.strides[axis] == 0);
        let walks = nodes.clone().filter(|node| node.op == Op::Array(ArrayOp::Gather)).any(|gather| {
            let operands = stage.ir.inputs(&gather.args()[1..]).into_iter().map(|at| &stage.operands[at]);
            let mut positions =
                operands.filter_map(|it| if let Operand::Index { strides, .. } = it { Some(strides) } else { None });
            positions.any(|strides| stage.axes(Reduced).next_back().is_some_and(|axis| strides[axis] == 1))
        });
        let pairs = !stage.folds.is_empty()
            && line.is_none()
            && !walks
            && stage.row_length().is_none()
            && !stage.resident
            && stage.axes.len() > 1;
        let has_factors = kept().count() == 2
            && kept().all(|axis| in_rows().any(|it| it.strides[axis] == 0))
            && in_rows().all(|it| memory_order(it).first().is_some_and(|&axis| !stage.axes[axis].is_reduced()));
        let is_repeated = |bits: u64| stage.axes(Reduced).any(|axis| bits >> axis & 1 == 1);
        let repeated_cost: u64 = costs.iter().filter(|(bits, _)| is_repeated(**bits)).map(|it| it.1).sum();
        let is_plain = stage.sinks(Per::Point).next().is_none() && repeated_cost <= SQUARE_OPERATIONS;
        let square =
            pairs && has_factors && is_plain && stage.count(Kept) <= MOST_SQUARE && stage.count(Reduced) >= MOST_SQUARE;
        let step = |it: &Stream| memory_order(&it.base).first().map_or(1, |&axis| it.base.strides[axis].unsigned_abs());
        let side_by_side =
            |it: &Stream| (elements(&it.base) == largest).then_some(step(it).min(it.members.len() as u64));
        let overlapping = streams.iter().filter(|it| it.members.len() as u64 > step(it));
        Traffic {
            interleaving: streams.iter().filter_map(side_by_side).min().unwrap_or(1),
            square,
            held: held(stage, &moves),
            pairs: pairs && !square && stage.points() / 16 > largest,
            line,
            walks,
            gathers: nodes.clone().filter(|node| node.op == Op::Array(ArrayOp::Gather)).count() as u64,
            sliding: stage.axes(Reduced).find(|&within| {
                in_rows().any(|it| it.strides[within].abs() == 1 && kept().any(|along| it.strides[along].abs() == 1))
            }),
            sparseness: stage.row_length().map_or(1, |_| (stage.points() / largest / 2).max(1)),
            across: kept().find(is_shared).or(kept().next()),
            shared_table_bytes: tables(true).map(table_bytes).sum(),
            dense_table_bytes: stage.sinks.iter().filter_map(dense).map(table_bytes).sum(),
            private_table_bytes: tables(false).map(table_bytes).sum(),
            stencil: (0..stage.axes.len()).rev().filter(shifted).collect(),
            repeating: (0..stage.axes.len())
                .rev()
                .find(|&axis| !stage.axes[axis].is_reduced() && repeated(axis) >= 16.max(formulas / 3)),
            cost: costs.values().sum(),
            has_float64: nodes.into_iter().any(|node| node.ty == Ty::F64),
            merge_cost: reducers().map(merge_cost).sum(),
            state_bytes: sizes().sum(),
            largest_state_bytes: reducers().chain(columns()).map(Reducer::stored_bytes).max().unwrap_or(0),
            column_bytes: columns().map(Reducer::stored_bytes).sum(),
            bytes: all.iter().fold(0, |bytes, (access, _)| bytes.saturating_add(stage.footprint(access))),
            clash,
            most_views: overlapping.map(|stream| stream.members.len()).max().unwrap_or(0),
            costs,
            major,
        }
    }

    /// The major accesses that go one way.
    pub fn major(&self, flow: Flow) -> impl Iterator<Item = &Access> {
        self.major.iter().filter(move |(_, own)| *own == flow).map(|(access, _)| access)
    }

    /// The sizes of the narrowest and the widest element among the major accesses.
    pub fn sizes(&self) -> (u64, u64) {
        let sizes = || self.major.iter().map(|(access, _)| access.dtype.size() as u64);
        (sizes().min().unwrap_or(4), sizes().max().unwrap_or(4))
    }

    /// Whether merging states costs far more than adding two numbers.
    pub fn is_heavy(&self) -> bool {
        self.merge_cost > HEAVY_MERGE
    }
}

fn dense(sink: &Sink) -> Option<&Outflow> {
    if let Action::FoldByKey(table, Density::Most) = &sink.action { Some(table) } else { None }
}

/// The axes that an access moves along, the most contiguous first.
pub(super) fn memory_order(access: &Access) -> Vec<usize> {
    let mut moving: Vec<usize> = (0..access.strides.len()).filter(|&axis| access.strides[axis] != 0).collect();
    moving.sort_by_key(|&axis| access.strides[axis].abs());
    moving
}

/// A sum of floats counts as one addition: it compensates its merges only where rows are so long that they are rare.
fn merge_cost(reducer: &Reducer) -> u64 {
    if reducer.operator().is_some() && reducer.order() == Order::Rounds {
        1
    } else {
        reducer.merge_cost().settled as u64
    }
}

/// As [`Traffic::held`]. `moves` is [`Stage::movement`].
fn held(stage: &Stage, moves: &[u64]) -> usize {
    let (ir, visits) = (&stage.ir, stage.visits());
    let is_of_a_point = |value: &Val| stage.axes(Reduced).any(|axis| moves[value.index()] >> axis & 1 == 1);
    let across = |cut: usize| {
        let earlier: FxHashSet<Val> = ir.reachable(&visits[..cut].concat()).into_iter().filter(is_of_a_point).collect();
        let roots = visits[cut..].concat();
        let mut later = ir.reachable(&roots);
        later.retain(|value| !earlier.contains(value));
        let taken: FxHashSet<Val> =
            later.iter().flat_map(|&value| ir.node(value).args().to_vec()).chain(roots).collect();
        earlier.iter().filter(|value| taken.contains(value)).count()
    };
    (1..visits.len()).map(across).max().unwrap_or(0)
}
