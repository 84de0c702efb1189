//! The best few of each row, and sorts.
//!
//! A sort is bound whole, as an array in memory with its ranks outermost. Nothing can compute that for a long axis, so
//! once the program has run, [`narrowing`](super::narrowing) replaces it by the parts that are read.

use super::Rows;
use crate::bind::Binder;
use crate::bind::args::Args;
use crate::bind::reductions::Space;
use crate::bind::value::{Term, Value};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::graph::{Collective, Coordinate, Leaf, Placement, Ranked, SourceId};
use crate::ir::{Op, Ty, Val};
use crate::layout::{Shape, position, row_major};
use crate::tree::{Literal, NodeId};

/// What a sort gives.
#[derive(Clone, Copy, PartialEq)]
pub enum Sorted {
    Values,
    Positions,
}

#[derive(Clone)]
pub struct Sort {
    pub(super) term: Term,
    pub(super) axis: usize,
    pub(super) gives: Sorted,
    /// The function, and where it was called.
    pub(super) name: &'static str,
    pub(super) node: NodeId,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum End {
    Least,
    Greatest,
}

/// Some neighbouring ranks of a sort.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Part {
    /// So many at an end, found together.
    AtEnd(End, u64),
    /// Each found by itself.
    Ranks { first: u64, count: u64 },
}

impl Sort {
    pub(super) fn length(&self) -> u64 {
        self.term.shape[self.axis]
    }

    /// The shape of one rank.
    pub(super) fn kept(&self) -> Shape {
        with_extent(&self.term.shape, self.axis, 1)
    }

    fn dtype(&self) -> DType {
        if self.gives == Sorted::Values { self.term.dtype } else { DType::I64 }
    }
}

fn with_extent(shape: &[u64], axis: usize, extent: u64) -> Shape {
    shape.iter().enumerate().map(|(at, &own)| if at == axis { extent } else { own }).collect()
}

impl Binder<'_> {
    /// `val` for each point of `shape`, at the same place but for `coordinate` along `axis`.
    fn moved_along(&mut self, val: Val, shape: &[u64], axis: usize, coordinate: Coordinate) -> Val {
        let mut coordinates: Vec<_> = (0..shape.len()).map(|axis| Coordinate::along(axis, shape.len())).collect();
        coordinates[axis] = coordinate;
        self.graph.reindex(&[val], &coordinates, shape)[0]
    }

    fn mirrored(&mut self, val: Val, shape: &[u64], axis: usize) -> Val {
        let mut backwards = Coordinate::along(axis, shape.len());
        (backwards.start, backwards.steps[axis]) = (shape[axis] as i64 - 1, -1);
        self.moved_along(val, shape, axis, backwards)
    }

    /// The positions of the `count` elements at one end of each row, from that end, with ties by the lowest.
    fn best(&mut self, term: &Term, axis: usize, end: End, count: u64) -> Val {
        let (coding, ir) = (self.coding(term.val, term.dtype), &mut self.graph.ir);
        let (word, top) = (coding.tying_word(ir, term.val), coding.top(ir));
        let word = if end == End::Greatest { ir.apply(Op::Xor, &[word, top]) } else { word };
        let least = Collective::Least { bits: coding.bits(), count };
        self.collect(&Space::along(&term.shape, axis), least, &[word], Ty::I64)
    }

    /// The elements of `term` at `count` positions in each row.
    fn chosen_at(&mut self, term: &Term, axis: usize, positions: Val, count: u64) -> Term {
        let at = Coordinate::computed(positions, term.shape[axis], term.shape.len());
        let shape = with_extent(&term.shape, axis, count);
        Term { val: self.moved_along(term.val, &shape, axis, at), dtype: term.dtype, shape }
    }

    pub(in crate::bind) fn topk(&mut self, args: &Args) -> Checked<Value> {
        let (term, axis, count) = (self.term(&args[0])?, self.axis(args, &args[0], -1)?, args[1].count("`k`")?);
        let (extent, most) = (term.shape[axis], Collective::MOST_KEPT);
        if count > extent {
            return Err(mistake!(Shape, "`topk` cannot take {count} elements from axis {axis} of extent {extent}"));
        }
        if count > most {
            let error = mistake!(Limit, "`topk` keeps at most {most} elements, and `k` is {count}");
            return Err(error.with_hint("for more, compare with a threshold, as in `x[x >= quantile(x, 0.9)]`"));
        }
        let end = if self.flag(args, "largest")? == Some(false) { End::Least } else { End::Greatest };
        let positions = self.best(&term, axis, end, count);
        let values = self.chosen_at(&term, axis, positions, count);
        let positions = Term { val: positions, dtype: DType::I64, shape: values.shape.clone() };
        Ok(Value::tuple([values, positions].map(|term| self.computed(term))))
    }

    /// `sort` and `argsort`; and `partition` and `argpartition`, as a sort is a partition at every rank.
    pub(in crate::bind) fn sort(&mut self, args: &Args, gives: Sorted) -> Checked<Value> {
        let (value, axis) = match args.given("axis") {
            Some(Value::Literal(Literal::None)) => (self.along_or_flat(&args[0], args)?.0, 0),
            _ => {
                let value = self.padded(&args[0], usize::from(gives == Sorted::Positions))?;
                (value.clone(), self.axis(args, &value, -1)?)
            }
        };
        let sort = Sort { term: self.term(&value)?, axis, gives, name: args.name, node: self.blamed };
        let (shape, length, dtype) = (sort.term.shape.clone(), sort.length(), sort.dtype());
        match args.given("kth") {
            None => args.option("kind", &["quicksort", "mergesort", "heapsort", "stable"])?,
            Some(_) => args.option("kind", &["introselect"])?,
        };
        if shape.contains(&0) {
            let val = self.graph.ir.int(Ty::of(dtype), 0);
            return Ok(self.computed(Term { val, dtype, shape }));
        }
        let kth = args.given("kth").map_or(Ok(Vec::new()), |kth| kth.integers("`kth`"))?;
        if let Some(kth) = kth.into_iter().find(|&kth| position(kth, length).is_none()) {
            return Err(mistake!(Shape, "`kth` is {kth}, which is out of bounds for axis {axis} of extent {length}"));
        }
        let (whole, mut strides) = (self.sorted_part(&sort, Part::AtEnd(End::Least, length)), row_major(&sort.kept()));
        strides[axis] = sort.kept().iter().product::<u64>() as i64;
        self.sorts.entry(whole).or_insert(sort);
        let val = self.graph.leaf(Leaf::Read(whole, Placement::new(0, &shape, &strides)), Ty::of(dtype));
        Ok(self.computed(Term { val, dtype, shape }))
    }

    /// The methods `sort` and `partition`.
    pub(in crate::bind) fn sort_in_place(&mut self, args: &Args) -> Checked<Value> {
        args.given("axis").map(|axis| axis.integer("`axis`")).transpose()?;
        let sorted = self.sort(args, Sorted::Values)?;
        self.store(&args[0], &Value::Literal(Literal::Ellipsis), &sorted).map(|_| Value::NONE)
    }

    /// Memory that holds a part of a sort, one rank after another.
    pub(super) fn sorted_part(&mut self, sort: &Sort, part: Part) -> SourceId {
        let (Part::AtEnd(_, count) | Part::Ranks { count, .. }) = part;
        let shape: Shape = [count].into_iter().chain(sort.kept()).collect();
        let val = match part {
            Part::Ranks { first, .. } => self.at_ranks(sort, first, count),
            Part::AtEnd(end, _) => {
                let val = self.at_end(sort, end, count);
                let place = |axis| Coordinate::along(if axis == sort.axis { 0 } else { axis + 1 }, shape.len());
                self.graph.reindex(&[val], &(0..shape.len() - 1).map(place).collect::<Vec<_>>(), &shape)[0]
            }
        };
        self.copy_of(val, &shape, sort.dtype())
    }

    /// The `count` ranks at one end, along the sort's own axis.
    fn at_end(&mut self, sort: &Sort, end: End, count: u64) -> Val {
        let (term, axis) = (&sort.term, sort.axis);
        let positions = if end == End::Least {
            self.best(term, axis, end, count)
        } else {
            // Among ties, a stable sort ends with the highest position.
            let backwards = Term { val: self.mirrored(term.val, &term.shape, axis), ..term.clone() };
            let (best, last) = (self.best(&backwards, axis, end, count), self.graph.size(Ty::I64, sort.length() - 1));
            let rising = self.mirrored(best, &with_extent(&term.shape, axis, count), axis);
            self.graph.ir.sub(last, rising)
        };
        if sort.gives == Sorted::Values { self.chosen_at(term, axis, positions, count).val } else { positions }
    }

    /// `count` ranks from `first`, along a new first axis.
    fn at_ranks(&mut self, sort: &Sort, first: u64, count: u64) -> Val {
        let (term, length) = (&sort.term, sort.length());
        let (space, coding) =
            (Space::along(&term.shape, sort.axis).repeated(&[count]), self.coding(term.val, term.dtype));
        let position = self.index(Placement::along(sort.axis + 1, &space.shape), length);
        let strides = Placement::along(0, &space.shape).strides(space.shape.len());
        let rank = match count {
            1 => self.graph.size(self.graph.ir.ty(position), first),
            _ => self.index(Placement::new(first as i64, &space.shape, &strides), length),
        };
        if sort.gives == Sorted::Values {
            let rows = Rows { space, word: coding.word(&mut self.graph.ir, term.val), bits: coding.bits() };
            let word = self.word_at(&rows, rank, Ranked::AtRank);
            return coding.value(&mut self.graph.ir, word);
        }
        // The elements that tie with the one at a rank follow those below it, in the order of their positions.
        let rows = Rows { space, word: coding.tying_word(&mut self.graph.ir, term.val), bits: coding.bits() };
        let (wanted, ir) = (self.word_at(&rows, rank, Ranked::AtRank), &mut self.graph.ir);
        let (is_below, is_tie, ty) = (ir.lt(rows.word, wanted), ir.eq(rows.word, wanted), ir.ty(position));
        let (bits, below) = (length.ilog2() + 1, self.small_sum(&rows.space, is_below, DType::Bool, ty.dtype()));
        let ir = &mut self.graph.ir;
        let (top, among_ties) = (ir.int(ty, (1u64 << bits) - 1), ir.sub(rank, below));
        let ties = Rows { word: ir.select(is_tie, position, top), bits, ..rows };
        let position = self.word_at(&ties, among_ties, Ranked::AtRank);
        self.graph.ir.cast(position, Ty::I64)
    }
}
