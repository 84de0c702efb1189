//! What a stage asks of the hardware, in the few figures that its schedule depends on.

use super::stream::{NEAR, streams};
use crate::ir::{Ir, Math, Node, Op, Ty, Val};
use crate::plan::{Access, Stage};
use crate::reducer::{Reducer, constants};

pub(super) struct Traffic {
    /// The loads and stores that move a good share of the bytes, each with whether it is a store.
    pub major: Vec<(Access, bool)>,
    /// The axes along which views of one array are whole rows apart, innermost first.
    pub stencil: Vec<usize>,
    /// A kept axis along which much of the arithmetic repeats, so that a thread with several points there does it once.
    pub repeating: Option<usize>,
    /// Whether two large arrays that span the same axes are contiguous along different ones.
    pub clash: bool,
    /// Whether the space is far larger than any array, so that arithmetic bounds the stage.
    pub pairs: bool,
    /// The operations for one point.
    pub cost: u64,
    /// The operations to merge the states of one result.
    pub merge_cost: u64,
    /// The bytes of the states of one result, and of the largest of them.
    pub state_bytes: (u64, u64),
    pub bytes: u64,
}

impl Traffic {
    pub fn of(stage: &Stage) -> Traffic {
        let streams = streams(stage, u64::MAX);
        let loads = streams.iter().map(|stream| (stream.base.clone(), false));
        let all: Vec<(Access, bool)> = loads.chain(stage.stores.iter().map(|store| (store.to.clone(), true))).collect();
        let elements = |access: &Access| stage.footprint(access) / access.dtype.size() as u64;
        let largest = all.iter().map(|(access, _)| elements(access)).max().unwrap_or(1);
        let points = stage.axes.iter().fold(1u64, |count, axis| count.saturating_mul(axis.extent));
        let shifted = |&axis: &usize| streams.iter().flat_map(|stream| &stream.members).any(|it| it.steps[axis] != 0);
        let reducers = stage.folds.iter().map(|fold| &fold.reducer);
        let sizes: Vec<(u64, u64)> =
            reducers.chain(stage.cross_folds.iter().map(|fold| &fold.reducer)).map(measure).collect();
        let once: Vec<_> = stage.stores.iter().filter(|store| !store.everywhere).map(|store| store.value).collect();
        let roots: Vec<_> = stage.roots().copied().filter(|root| !once.contains(root)).collect();
        let formulas: u64 = stage.ir.reachable(&roots).into_iter().map(|value| cost(stage.ir.node(value))).sum();
        let major: Vec<_> = all.iter().filter(|(access, _)| elements(access) > largest / 16).cloned().collect();
        let contiguous = |access: &Access| memory_order(access).into_iter().find(|&axis| stage.axes[axis].extent > 8);
        let crosses = |a: &Access, b: &Access| contiguous(a).is_some_and(|axis| b.strides[axis].abs() > NEAR);
        let clash = major
            .iter()
            .any(|(a, _)| major.iter().any(|(b, _)| contiguous(a) != contiguous(b) && crosses(a, b) && crosses(b, a)));
        Traffic {
            stencil: (0..stage.axes.len()).rev().filter(shifted).collect(),
            repeating: repeating(stage, &roots, formulas),
            pairs: !stage.folds.is_empty() && !stage.resident && stage.axes.len() > 1 && points / 16 > largest,
            cost: formulas + sizes.iter().map(|size| size.0 / 4).sum::<u64>(),
            merge_cost: sizes.iter().map(|size| size.1).sum(),
            state_bytes: (sizes.iter().map(|size| size.0).sum(), sizes.iter().map(|size| size.0).max().unwrap_or(0)),
            bytes: all.iter().fold(0, |bytes, (access, _)| bytes.saturating_add(stage.footprint(access))),
            clash,
            major,
        }
    }

    /// The sizes of the narrowest and the widest element among the major accesses.
    pub fn sizes(&self) -> (u64, u64) {
        let sizes = || self.major.iter().map(|(access, _)| access.dtype.size() as u64);
        (sizes().min().unwrap_or(4), sizes().max().unwrap_or(4))
    }

    /// Whether merging states costs far more than adding two numbers.
    pub fn is_heavy(&self) -> bool {
        self.merge_cost > 24
    }
}

/// The axes that an access moves along, the most contiguous first.
pub(super) fn memory_order(access: &Access) -> Vec<usize> {
    let mut moving: Vec<usize> = (0..access.strides.len()).filter(|&axis| access.strides[axis] != 0).collect();
    moving.sort_by_key(|&axis| access.strides[axis].abs());
    moving
}

fn repeating(stage: &Stage, roots: &[Val], total: u64) -> Option<usize> {
    // For each node, a bit for each axis that it changes along.
    let mut moves = vec![0u64; stage.ir.len()];
    let mut repeated = vec![0; stage.axes.len()];
    for value in stage.ir.reachable(roots) {
        let node = stage.ir.node(value);
        let own = if let Op::Input(operand) = node.op { stage.operands[operand as usize].strides() } else { None };
        let own = own.into_iter().flatten().rev().fold(0, |bits, &stride| bits << 1 | u64::from(stride != 0));
        let bits = node.args().iter().fold(own, |bits, arg| bits | moves[arg.index()]);
        moves[value.index()] = bits;
        for (axis, repeated) in repeated.iter_mut().enumerate().take(64) {
            *repeated += if bits != 0 && bits >> axis & 1 == 0 { cost(node) } else { 0 };
        }
    }
    (0..stage.axes.len()).rev().find(|&axis| !stage.axes[axis].reduced && repeated[axis] >= 16.max(total / 3))
}

/// About how many instructions a node becomes.
fn cost(node: Node) -> u64 {
    match node.op {
        Op::Const(_) => 0,
        Op::Math(Math::Exp | Math::Exp2 | Math::Exp2Flush | Math::Rsqrt) | Op::Div | Op::Sqrt if node.ty == Ty::F32 => {
            4
        }
        Op::Math(Math::Exp | Math::Exp2 | Math::Exp2Flush) | Op::Div | Op::Sqrt => 24,
        Op::Math(_) | Op::FloorDiv | Op::Mod | Op::Hypot => 48,
        Op::Pow | Op::Atan2 => 96,
        _ => 1,
    }
}

/// The bytes of a settled state, and the operations in a merge of two.
fn measure(reducer: &Reducer) -> (u64, u64) {
    let mut ir = Ir::default();
    let identity = constants(&mut ir, &reducer.identity());
    let [a, b] = [0, identity.len()].map(|first| {
        let state: Vec<_> =
            identity.iter().enumerate().map(|(at, &field)| ir.input(first + at, ir.ty(field))).collect();
        reducer.settle(&mut ir, &state)
    });
    let before = ir.len();
    reducer.merge(&mut ir, &a, &b);
    (reducer.stored_bytes(), (ir.len() - before) as u64)
}
