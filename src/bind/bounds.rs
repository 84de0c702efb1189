//! What is known of an integer formula before the data is: an interval, and whether it is linear in the position.
//!
//! An index that is linear is a view, and one whose interval lies inside its axis needs no check.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use super::Binder;
use super::promotion::range;
use super::value::Term;
use crate::dtype::DType;
use crate::graph::{Leaf, Source, SourceId};
use crate::ir::{ArrayOp, Op, Ty, Val};

/// Below this depth, a formula counts as anything that its type holds.
const MAX_DEPTH: usize = 24;

#[derive(Clone)]
pub struct Bounds {
    pub low: i128,
    pub high: i128,
    /// Its value at the origin, and then its step along each axis.
    pub line: Option<Vec<i128>>,
}

impl Bounds {
    fn between(low: i128, high: i128) -> Bounds {
        Bounds { low, high, line: None }
    }

    fn of(dtype: DType) -> Bounds {
        Bounds::between(*range(dtype).start(), *range(dtype).end())
    }

    fn linear(line: Vec<i128>, shape: &[u64]) -> Bounds {
        let reaches =
            shape.iter().zip(&line[1..]).map(|(&extent, step)| step.saturating_mul(extent.max(1) as i128 - 1));
        let (low, high) = reaches.fold((line[0], line[0]), |(low, high), reach| {
            (low.saturating_add(reach.min(0)), high.saturating_add(reach.max(0)))
        });
        Bounds { low, high, line: Some(line) }
    }

    fn constant(value: i128, shape: &[u64]) -> Bounds {
        Bounds::linear([value].into_iter().chain(shape.iter().map(|_| 0)).collect(), shape)
    }

    pub fn within(&self, range: RangeInclusive<i128>) -> bool {
        range.contains(&self.low) && range.contains(&self.high)
    }

    /// These, unless the value may have wrapped to fit `dtype`.
    fn held_in(self, dtype: DType) -> Bounds {
        if self.within(range(dtype)) { self } else { Bounds::of(dtype) }
    }

    fn plus(&self, other: &Bounds, shape: &[u64]) -> Bounds {
        match (&self.line, &other.line) {
            (Some(a), Some(b)) => Bounds::linear(a.iter().zip(b).map(|(a, b)| a.saturating_add(*b)).collect(), shape),
            _ => Bounds::between(self.low.saturating_add(other.low), self.high.saturating_add(other.high)),
        }
    }

    fn times(&self, other: &Bounds, shape: &[u64]) -> Bounds {
        for (line, factor) in [(&self.line, other), (&other.line, self)] {
            if let Some(line) = line.as_ref().filter(|_| factor.low == factor.high) {
                return Bounds::linear(line.iter().map(|term| term.saturating_mul(factor.low)).collect(), shape);
            }
        }
        let mut corners = [self.low, self.high].map(|a| [other.low, other.high].map(|b| a.saturating_mul(b))).concat();
        corners.sort_unstable();
        Bounds::between(corners[0], corners[3])
    }
}

impl Binder<'_> {
    /// Those of an array of integers or bools.
    pub(super) fn bounds(&self, term: &Term) -> Bounds {
        self.bounds_at(term.val, &term.shape, MAX_DEPTH, &mut FxHashMap::default()).held_in(term.dtype)
    }

    fn bounds_at(&self, val: Val, shape: &[u64], depth: usize, known: &mut FxHashMap<Val, Bounds>) -> Bounds {
        let node = self.graph.ir.node(val);
        if let Some(bounds) = known.get(&val) {
            return bounds.clone();
        }
        if node.ty.is_float() {
            return Bounds::between(i128::MIN, i128::MAX);
        }
        if depth == 0 || node.ty == Ty::Bool {
            return Bounds::of(node.ty.dtype());
        }
        let args: Vec<Bounds> = node.args().iter().map(|&arg| self.bounds_at(arg, shape, depth - 1, known)).collect();
        let negated = |bounds: &Bounds| bounds.times(&Bounds::constant(-1, shape), shape);
        let bounds = match (node.op, &args[..]) {
            (Op::Const(_), _) => self.graph.ir.as_constant(val).map(|it| Bounds::constant(it.to_int(), shape)),
            (Op::Input(leaf), _) => self.leaf_bounds(&self.graph.leaves[leaf as usize], shape),
            (Op::Array(ArrayOp::Gather), _) => (self.graph.leaf_at(&self.graph.ir.node(node.args()[0])))
                .and_then(Leaf::read)
                .and_then(|(source, _)| self.source_bounds(source)),
            (Op::Cast, [a]) | (Op::Array(ArrayOp::Check(_)), [_, a]) => Some(a.clone()),
            (Op::Narrow(dtype), [a]) => Some(a.clone().held_in(dtype)),
            (Op::Neg, [a]) => Some(negated(a)),
            (Op::Abs, [a]) => Some(Bounds::between(0, a.high.max(-a.low))),
            (Op::Add, [a, b]) => Some(a.plus(b, shape)),
            (Op::Sub, [a, b]) => Some(a.plus(&negated(b), shape)),
            (Op::Mul, [a, b]) => Some(a.times(b, shape)),
            (Op::Min, [a, b]) => Some(Bounds::between(a.low.min(b.low), a.high.min(b.high))),
            (Op::Max, [a, b]) => Some(Bounds::between(a.low.max(b.low), a.high.max(b.high))),
            (Op::Select, [_, a, b]) => Some(Bounds::between(a.low.min(b.low), a.high.max(b.high))),
            (Op::Mod, [_, b]) if b.low > 0 => Some(Bounds::between(0, b.high - 1)),
            (Op::And, [a, b]) => [a, b].iter().filter(|it| it.low >= 0).map(|it| it.high).min().map(up_to),
            (Op::FloorDiv | Op::Div, [a, b]) if a.low >= 0 && b.low > 0 => Some(up_to(a.high / b.low)),
            (Op::Shr, [a, b]) if a.low >= 0 && b.within(0..=31) => Some(up_to(a.high >> b.low)),
            _ => None,
        };
        let bounds = bounds.map_or(Bounds::of(node.ty.dtype()), |bounds| bounds.held_in(node.ty.dtype()));
        known.entry(val).or_insert(bounds).clone()
    }

    fn leaf_bounds(&self, leaf: &Leaf, shape: &[u64]) -> Option<Bounds> {
        match *leaf {
            Leaf::Size(size) => Some(Bounds::constant(size.to_int(), shape)),
            Leaf::Number(at) => Some(Bounds::constant(self.host.as_constant(self.parameters[at])?.to_int(), shape)),
            Leaf::Read(source, ref placement) if self.graph.sources[source] == Source::Index => {
                let line = [placement.offset].into_iter().chain(placement.strides(shape.len())).map(i128::from);
                Some(Bounds::linear(line.collect(), shape))
            }
            Leaf::Read(_, ref placement) if placement.spread.is_some() => None,
            Leaf::Read(source, _) => self.source_bounds(source),
        }
    }

    fn source_bounds(&self, source: SourceId) -> Option<Bounds> {
        let dtype = match self.graph.sources[source] {
            Source::Input(buffer) => self.graph.buffers[buffer].dtype,
            Source::Copy { dtype, .. } => dtype,
            _ => return self.positions_among.get(&source).map(|&count| up_to(count as i128 - 1)),
        };
        Some(Bounds::of(dtype))
    }
}

fn up_to(high: i128) -> Bounds {
    Bounds::between(0, high)
}
