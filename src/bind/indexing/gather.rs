//! From an index to a coordinate, and the elements of an array at coordinates.

use crate::bind::Binder;
use crate::bind::value::{Term, Value};
use crate::diagnostic::{Checked, mistake};
use crate::graph::{Coordinate, Fault, Leaf, Placement};
use crate::ir::{Op, Ty, Val};
use crate::layout::Shape;

/// A formula is stored before it is gathered from, if each element is wanted this often and it is no cheap one.
const MANY_USES: u64 = 4;
const CHEAP_NODES: usize = 8;

/// What becomes of an index outside its axis: the `mode` of `take`.
#[derive(Clone, Copy, PartialEq)]
pub enum Outside {
    /// A negative one counts from the end, and any other is a fault.
    Raise,
    Wrap,
    Clip,
}

impl Binder<'_> {
    /// An array of integers, in the narrowest register that holds both them and `extent`, and their opposites.
    pub(in crate::bind) fn index_register(&mut self, term: &Term, extent: u64) -> Val {
        let (bounds, ir) = (self.bounds(term), &mut self.graph.ir);
        let is_short = extent <= i32::MAX as u64 && bounds.within(i32::MIN.into()..=i32::MAX.into());
        let (mut val, node) = (term.val, ir.node(term.val));
        if node.op == Op::Cast && matches!((ir.ty(node.args()[0]), node.ty), (Ty::I32 | Ty::U32, Ty::I64)) {
            val = node.args()[0];
        }
        ir.cast(
            val,
            if is_short {
                Ty::I32
            } else if bounds.high > i64::MAX.into() {
                Ty::U64
            } else {
                Ty::I64
            },
        )
    }

    /// Where `index` puts each point of `shape` along an axis, given by its number and extent. Only those that are `taken`
    /// must lie inside it, but the coordinate always does, so that no check in what is gathered fails falsely.
    pub(super) fn coordinate(
        &mut self,
        index: &Value,
        (axis, extent): (usize, u64),
        outside: Outside,
        (shape, taken): (&[u64], Option<Val>),
    ) -> Checked<Coordinate> {
        let (term, rank, last) =
            (Term { shape: shape.into(), ..self.term(index)? }, shape.len(), i128::from(extent) - 1);
        let bounds = self.bounds(&term);
        let out_of_bounds =
            |index: &str| mistake!(Index, "index {index} is out of bounds for axis {axis} of extent {extent}");
        if extent == 0 && !shape.contains(&0) && taken.is_none() && self.branch.is_none() {
            return Err(mistake!(Index, "an index is out of bounds for axis {axis}, which is empty"));
        }
        let is_from_end = outside != Outside::Clip && bounds.within(-last - 1..=-1);
        if let Some(line) = bounds.line.as_ref().filter(|_| is_from_end || bounds.within(0..=last)) {
            let step = |(&step, &extent): (&i128, &u64)| if extent > 1 { step as i64 } else { 0 };
            let (start, steps) = (line[0] as i64, line[1..].iter().zip(shape).map(step).collect());
            return Ok(Coordinate { start: start + if is_from_end { extent as i64 } else { 0 }, steps, shift: None });
        }
        let mut val = self.index_register(&term, extent);
        if bounds.within(0..=last) {
            return Ok(Coordinate::computed(val, extent, rank));
        }
        let ty = self.graph.ir.ty(val);
        let (size, last) = (self.graph.size(ty, extent), self.graph.size(ty.unsigned(), last.max(0)));
        let from_front = |it: &mut Self, val: Val| {
            let ir = &mut it.graph.ir;
            let (is_negative, wrapped) =
                (if bounds.low < 0 { ir.with(Op::Lt, val, 0) } else { ir.bool(false) }, ir.add(val, size));
            let val = ir.select(is_negative, wrapped, val);
            ir.cast(val, ty.unsigned())
        };
        if outside == Outside::Raise || extent == 0 {
            let (position, size) = (from_front(self, val), self.graph.size(ty.unsigned(), extent));
            let is_inside = self.graph.ir.lt(position, size);
            val = self.check(is_inside, taken, val, || out_of_bounds(Fault::VALUE));
        }
        let position = match outside {
            Outside::Raise => from_front(self, val),
            Outside::Wrap => self.graph.ir.apply(Op::Mod, &[val, size]),
            Outside::Clip => self.graph.ir.with(Op::Max, val, 0),
        };
        let position = self.graph.ir.cast(position, ty.unsigned());
        Ok(Coordinate::computed(self.graph.ir.min(position, last), extent, rank))
    }

    /// A new array of this shape, with the elements of the plain array `value` at `coordinates`.
    pub(in crate::bind) fn gathered(
        &mut self,
        value: &Value,
        coordinates: &[Coordinate],
        shape: &[u64],
    ) -> Checked<Value> {
        self.each_part(value, |it, part| {
            let term = it.term(part)?;
            let val = it.elements_at(&term, coordinates, shape);
            Ok(it.computed(Term { val, shape: shape.into(), ..term }))
        })
    }

    pub(in crate::bind) fn elements_at(&mut self, term: &Term, coordinates: &[Coordinate], shape: &[u64]) -> Val {
        let is_same = |(axis, it): (usize, &Coordinate)| {
            let steps = (0..shape.len()).all(|at| shape[at] == 1 || it.steps[at] == i64::from(at == axis));
            it.start == 0 && it.shift.is_none() && steps
        };
        if term.shape[..] == *shape && coordinates.iter().enumerate().all(is_same) {
            return term.val;
        }
        if shape.contains(&0) {
            return self.graph.ir.int(Ty::of(term.dtype), 0);
        }
        let shifts: Vec<Val> = coordinates.iter().filter_map(|it| Some(it.shift?.value)).collect();
        let uses = if shifts.is_empty() { 1 } else { shape.iter().product() };
        let table =
            if term.shape.contains(&0) { self.graph.ir.int(Ty::of(term.dtype), 0) } else { self.table(term, uses).val };
        // An array that is the same all along an axis does not need the index along it, but that may still be a fault.
        let own = self.own_shape(&[table], &term.shape);
        let mut val = self.graph.reindex(&[table], coordinates, shape)[0];
        for (coordinate, _) in coordinates.iter().zip(own).filter(|&(_, extent)| extent == 1) {
            val = coordinate.shift.map_or(val, |shift| self.after_checks(shift.value, val));
        }
        val
    }

    /// `term`, from memory if that is cheaper where its elements are read so many times in all.
    pub(in crate::bind) fn table(&mut self, term: &Term, uses: u64) -> Term {
        let is_small = self.is_small(term.val);
        let own = if is_small { self.own_shape(&[term.val], &term.shape) } else { term.shape.clone() };
        if is_small && (uses / MANY_USES < own.iter().product() || self.is_cheap(term.val)) {
            return term.clone();
        }
        self.stored(term, &own)
    }

    /// `term`, from new memory of this shape, which broadcasts to its own.
    pub(super) fn stored(&mut self, term: &Term, shape: &[u64]) -> Term {
        let read = Leaf::Read(self.copy_of(term.val, shape, term.dtype), Placement::contiguous(shape));
        Term { val: self.graph.leaf(read, Ty::of(term.dtype)), ..term.clone() }
    }

    /// Whether a formula is one read and a few quick operations.
    fn is_cheap(&self, val: Val) -> bool {
        let nodes: Vec<_> = self.graph.ir.reachable(&[val]).into_iter().map(|val| self.graph.ir.node(val)).collect();
        let is_slow = |op| {
            matches!(
                op,
                Op::Math(_)
                    | Op::Array(_)
                    | Op::Div
                    | Op::FloorDiv
                    | Op::Mod
                    | Op::Pow
                    | Op::Sqrt
                    | Op::Hypot
                    | Op::Atan2
            )
        };
        nodes.len() <= CHEAP_NODES
            && !nodes.iter().any(|node| is_slow(node.op))
            && nodes.iter().filter_map(|node| self.graph.leaf_at(node)?.read()).count() <= 1
    }

    /// `shape`, with 1 for each axis along which none of `vals` changes.
    pub(in crate::bind) fn own_shape(&self, vals: &[Val], shape: &[u64]) -> Shape {
        let reads = self.graph.ir.inputs(vals).into_iter().filter_map(|leaf| self.graph.leaves[leaf].read());
        let moving = reads.fold(0, |bits, (_, read)| bits | read.moving_axes());
        let extent =
            |(axis, &extent): (usize, &u64)| if moving >> (shape.len() - 1 - axis) & 1 == 1 { extent } else { 1 };
        shape.iter().enumerate().map(extent).collect()
    }
}
