//! Views and subscripts. A view of a formula is the formula of the same view of its leaves.

use rustc_hash::FxHashSet;

use super::Binder;
use super::args::Args;
use super::indexing;
use super::value::{Array, Callable, Term, Value, placement};
use crate::diagnostic::{Checked, mistake};
use crate::graph::{Leaf, Placement, Source};
use crate::ir::{Op, Val};
use crate::layout::{Index, Layout, Shape, check_shape, resolve_axes, tuple};
use crate::tree::Function;

/// A view of a formula with more operations or more reads than these goes through memory. Otherwise each step of an
/// iterated stencil would multiply the size of the kernel.
const MAX_VIEWED_NODES: usize = 512;
const MAX_VIEWED_READS: usize = 48;
/// So does a shifted view of a formula that already computes more shifted copies of others than this.
const MAX_SHIFTED_COPIES: usize = 8;

/// A view that fixes a position below this makes it a constant, so that an item of a short list is that item alone.
/// A greater one may follow a size, which must not change a kernel's source.
const MAX_FIXED_POSITION: i64 = 128;

/// An argument that is a shape.
pub(super) fn shape(value: &Value) -> Checked<Shape> {
    let extents = value.integers("an extent")?;
    let shape: Option<Shape> = extents.iter().map(|&extent| extent.try_into().ok()).collect();
    let shape = shape.ok_or_else(|| mistake!(Shape, "shape {} has a negative extent", tuple(&extents)))?;
    check_shape(&shape)?;
    Ok(shape)
}

/// The `axis` argument, counted from the front.
pub(super) fn axes(args: &Args, rank: usize) -> Checked<Option<Vec<usize>>> {
    args.get("axis").map(|axes| resolve_axes(&axes.integers("an axis")?, rank)).transpose()
}

impl Binder<'_> {
    /// The position that a leaf reads, if it is the same for every element.
    pub(super) fn fixed_position(&self, leaf: usize) -> Option<i64> {
        let Leaf::Read(source, placement) = &self.graph.leaves[leaf] else { return None };
        let is_fixed = *placement == Placement::new(placement.offset, &[], &[]);
        (is_fixed && self.graph.sources[*source] == Source::Index).then_some(placement.offset)
    }

    fn with_positions_fixed(&mut self, val: Val) -> Val {
        let small = |leaf: usize| Some((leaf, self.fixed_position(leaf).filter(|&at| at < MAX_FIXED_POSITION)?));
        let fixed: Vec<(usize, i64)> = self.graph.ir.inputs(&[val]).into_iter().filter_map(small).collect();
        if fixed.is_empty() {
            return val;
        }
        let formula = self.graph.ir.extract(&[val]);
        self.graph.ir.inline(&formula, |ir, leaf, ty| match fixed.iter().find(|fixed| fixed.0 == leaf) {
            Some(&(_, position)) => ir.int(ty, position),
            None => ir.input(leaf, ty),
        })[0]
    }

    pub(super) fn is_small(&mut self, val: Val) -> bool {
        let (mut seen, mut waiting, mut reads) = (FxHashSet::default(), vec![val], 0);
        while let Some(next) = waiting.pop().filter(|_| seen.len() <= MAX_VIEWED_NODES) {
            let node = self.graph.ir.node(next);
            reads += usize::from(
                matches!(node.op, Op::Input(leaf) if matches!(self.graph.leaves[leaf as usize], Leaf::Read(..))),
            );
            waiting.extend(node.args().iter().filter(|&&arg| seen.insert(arg)));
        }
        self.viewed += seen.len();
        seen.len() <= MAX_VIEWED_NODES && reads <= MAX_VIEWED_READS
    }

    /// `term` seen through `change`, by way of a copy if its leaves cannot all be.
    fn viewed(&mut self, term: &Term, change: impl Fn(&Layout) -> Option<Layout>) -> Val {
        let (whole, mut possible) = (Layout::contiguous(&term.shape), self.is_small(term.val));
        // Such a view overlaps any other like it.
        let is_shifted = possible
            && !self.graph.ir.node(term.val).args().is_empty()
            && change(&whole).is_some_and(|view| (whole.size() / 2 + 1..whole.size()).contains(&view.size()));
        let copies = is_shifted.then(|| {
            let values = self.graph.ir.reachable(&[term.val]);
            values.iter().filter_map(|value| self.shifted_copies.get(value)).sum::<usize>()
        });
        if possible && copies.is_none_or(|copies| copies <= MAX_SHIFTED_COPIES) {
            let moved = self.graph.remap(&[term.val], |leaf| {
                let layout =
                    Layout { shape: term.shape.clone(), strides: leaf.strides(term.shape.len()), offset: leaf.offset };
                let moved = change(&layout);
                possible &= moved.is_some();
                moved.as_ref().map_or_else(Placement::default, placement)
            });
            if possible {
                let moved = self.with_positions_fixed(moved[0]);
                self.shifted_copies.extend(copies.map(|copies| (moved, copies + 1)));
                return moved;
            }
        }
        let source = self.copy_of(term.val, &term.shape, term.dtype);
        let layout = change(&whole).expect("row-major memory has every view");
        self.graph.leaf(Leaf::Read(source, placement(&layout)), self.graph.ir.ty(term.val))
    }

    /// The view that `change` makes, or a new array where it gives none.
    pub(super) fn view_or_copy(
        &mut self,
        value: &Value,
        change: impl Fn(&Layout) -> Checked<Option<Layout>>,
    ) -> Checked<Value> {
        self.each_part(value, |it, part| it.real_view(part, &change))
    }

    fn real_view(&mut self, value: &Value, change: impl Fn(&Layout) -> Checked<Option<Layout>>) -> Checked<Value> {
        if value.selection().is_some() {
            return self.selection_view(value, &change);
        }
        let array = self.array(value)?;
        let leaves = |layout: &Layout| change(layout).ok().flatten();
        let Some(layout) = change(&array.layout)? else {
            let term = self.read(&array);
            let shape = leaves(&Layout::contiguous(&term.shape)).unwrap_or_default().shape;
            let val = self.viewed(&term, leaves);
            return Ok(Value::Array(self.new_array(Term { val, shape, ..term })));
        };
        if layout == array.layout && !layout.may_repeat() {
            return Ok(Value::Array(array));
        }
        let formula = self.formula(&array).filter(|_| layout.size() > 0).map(|_| {
            let term = self.read(&array);
            (self.viewed(&term, leaves), self.objects[array.object].version)
        });
        Ok(Value::Array(Array { layout, formula, ..array }))
    }

    pub(super) fn view(&mut self, value: &Value, change: impl Fn(&Layout) -> Checked<Layout>) -> Checked<Value> {
        self.view_or_copy(value, |layout| change(layout).map(Some))
    }

    pub(super) fn sliced(&mut self, value: &Value, items: &[Index]) -> Checked<Value> {
        self.view(value, |layout| layout.slice(items))
    }

    /// The subscript with `item` for each of `axes`, and `:` for the others.
    pub(super) fn along(&mut self, value: &Value, axes: &[usize], item: Index) -> Checked<Value> {
        let named = 0..axes.iter().max().map_or(0, |last| last + 1);
        self.sliced(value, &named.map(|axis| if axes.contains(&axis) { item } else { Index::ALL }).collect::<Vec<_>>())
    }

    pub(super) fn subscript(&mut self, args: &Args) -> Checked<Value> {
        if let Some(columns) = args[0].columns() {
            let at = Value::size(args[1].count("an index into a `zip`")?);
            let row = columns.iter().map(|column| self.call(Function::Subscript, &[column, &at]));
            return row.collect::<Checked<Vec<_>>>().map(Value::tuple);
        }
        match (&args[0], args[0].listing()) {
            (list, Some(sequence)) => return self.item(list, sequence, &args[1]),
            (&Value::Callable(Callable::Table(function)), _) if function.is_subscripted() => {
                return self.call(function, &[&args[1]]);
            }
            _ => {}
        }
        let items = self.subscript_items(&args[1])?;
        let Some(items) = indexing::basic(&items, &args[0]) else { return self.advanced_subscript(&args[0], &items) };
        let view = self.sliced(&args[0], &items)?;
        // One element is a scalar, not a view, so it keeps its value when the array changes.
        if self.rank(&view)? == 0 && !items.contains(&Index::Ellipsis) {
            return self.each_part(&view, |it, part| it.term(part).map(|term| it.computed(term)));
        }
        Ok(view)
    }
}
