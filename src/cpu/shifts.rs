//! Formulas that are one another's copies, but for a short distance along an axis: the column sums in a box filter, or
//! `exp(x)` in `diff(exp(x))`. The first is computed for a block and its halo, and the others are read from that.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::kernel::HALO;
use crate::graph::Strides;
use crate::ir::{Op, Ty, Val};
use crate::plan::{Operand, Stage, instructions};

/// A formula of fewer instructions costs no more than the copy that would stand for it.
const CHEAPEST: u64 = 4;

/// What a value has in common with its copies.
#[derive(PartialEq, Eq, Hash)]
enum Form<'a> {
    /// It does not change along the axis.
    Still(Val),
    Load(usize, Ty, &'a Strides),
    /// With the form of each operand, and how far that lies from the first.
    Node(Op, Ty, SmallVec<[(usize, i64); 3]>),
}

#[derive(Clone, Copy)]
struct Known {
    form: usize,
    /// Where its first load starts, unless it is still.
    offset: Option<i64>,
    cost: u64,
}

/// For each value that is worth reading from a halo along `axis`: the first of its copies, and how far past that it is.
pub fn shifts(stage: &Stage, axis: usize) -> FxHashMap<Val, (Val, usize)> {
    let (order, movement) = (stage.ir.reachable(&stage.roots().copied().collect::<Vec<_>>()), stage.movement());
    let (mut forms, mut known) = (IndexSet::new(), FxHashMap::<Val, Known>::default());
    let mut alike = IndexMap::<usize, Vec<(i64, Val)>>::new();
    for &value in &order {
        let node = stage.ir.node(value);
        let args: Option<SmallVec<[Known; 3]>> = node.args().iter().map(|arg| known.get(arg).copied()).collect();
        let Some(mut args) = args.filter(|_| !matches!(node.op, Op::Array(_))) else { continue };
        if node.op.commutes() {
            args.sort_by_key(|arg| (arg.form, arg.offset));
        }
        let (form, offset) = match stage.operand_of(value) {
            Some(Operand::Result { .. }) => continue,
            _ if movement[value.index()] >> axis & 1 == 0 => (Form::Still(value), None),
            Some(Operand::Load(load)) if load.strides[axis] == 1 && load.spread.is_none() => {
                (Form::Load(load.buffer, node.ty, &load.strides), Some(load.offset))
            }
            Some(_) => continue,
            None => {
                let offset = args.iter().find_map(|arg| arg.offset);
                let place = |arg: &Known| (arg.form, arg.offset.zip(offset).map_or(0, |(own, first)| own - first));
                (Form::Node(node.op, node.ty, args.iter().map(place).collect()), offset)
            }
        };
        let own = if node.args().is_empty() { 0 } else { instructions(node) };
        let cost = offset.map_or(0, |_| args.iter().fold(own, |cost, arg| cost.saturating_add(arg.cost)));
        let form = forms.insert_full(form).0;
        known.insert(value, Known { form, offset, cost });
        alike.entry(form).or_default().extend(offset.map(|offset| (offset, value)));
    }

    // For each value: how many copies are within a halo of the first, that one, and the distance from it.
    let mut copies = FxHashMap::default();
    for all in alike.values_mut() {
        all.sort_unstable();
        let mut rest = &all[..];
        while let Some(&(start, first)) = rest.first() {
            let near;
            (near, rest) = rest.split_at(rest.partition_point(|it| it.0 - start <= HALO as i64));
            copies.extend(near.iter().map(|&(offset, value)| (value, (near.len(), first, (offset - start) as usize))));
        }
    }
    // A value with fewer copies than its operands have is where those meet. Sharing it would compute them again.
    for value in &order {
        let count = |value: &Val| copies.get(value).map(|it| it.0);
        let is_even = |arg: &Val| count(arg) == count(value) || known.get(arg).is_some_and(|it| it.offset.is_none());
        if !stage.ir.node(*value).args().iter().all(is_even) {
            copies.remove(value);
        }
    }
    // Narrow integers are quicker in narrow lanes, which have no halo.
    copies.retain(|&value, it| it.0 > 1 && known[&value].cost >= CHEAPEST && stage.ir.ty(value).is_float());
    copies.into_iter().map(|(value, (_, first, distance))| (value, (first, distance))).collect()
}
