//! Writes through an advanced subscript: `x[i] = v`, `x[mask] = v` and `add.at(x, i, v)`.
//!
//! No kernel stores to a computed place. Instead each element of the target finds what is written to it. Along an axis
//! whose index is linear it knows that at once, so a mask or `x[arange(n), y] = v` is a formula. Along the others the
//! indices are keys: `add.at` is a reduction by them, and an assignment gathers from the greatest position of each.

use super::{Item, Outside, Picked};
use crate::bind::Binder;
use crate::bind::memory::check_fits;
use crate::bind::promotion::{Class, class};
use crate::bind::rules::formula;
use crate::bind::value::{Callable, Term, Value};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::graph::{Coordinate, Leaf, Placement, Source};
use crate::ir::Ty;
use crate::layout::{Layout, Shape, Strides, row_major};
use crate::tree::{Function, Literal};

/// Up to so many writes that could meet at one element are each compared with its position, in turn.
const MOST_COMPARED: u64 = 8;

/// The writes of a subscript, as each element of its target sees them.
struct Writes {
    /// The shape that the subscript picks, and where its points are written at all.
    shape: Shape,
    taken: Value,
    /// The part of the array that may be written, and its shape.
    target: Value,
    extents: Shape,
    /// For each axis of `shape`, the axis of the target that runs in step with it, if one does.
    partners: Vec<Option<usize>>,
    /// The other axes of the target, each with the position along it of each point.
    keys: Vec<(usize, Value)>,
    /// The axes of `shape` along which points may meet at one element.
    meeting: Vec<usize>,
}

impl Writes {
    /// For each element of the target, the point that has these coordinates along the meeting axes.
    fn point(&self, meeting: impl IntoIterator<Item = Coordinate>) -> Vec<Coordinate> {
        let along = |partner: &Option<usize>| Coordinate::along(partner.unwrap_or(usize::MAX), self.extents.len());
        let mut point: Vec<Coordinate> = self.partners.iter().map(along).collect();
        self.meeting.iter().zip(meeting).for_each(|(&axis, coordinate)| point[axis] = coordinate);
        point
    }

    fn meeting_shape(&self) -> Shape {
        self.meeting.iter().map(|&axis| self.shape[axis]).collect()
    }
}

impl Binder<'_> {
    /// `array[items] = value`; or with a `ufunc`, that of each element and each value that is written to it.
    pub(in crate::bind) fn scatter(
        &mut self,
        array: &Value,
        (items, outside): (&[Item], Outside),
        value: &Value,
        ufunc: Option<Function>,
    ) -> Checked<()> {
        let (dtype, picked) = (self.type_of(array)?.dtype, self.picked(array, items, outside)?);
        let mut value = self.arranged(value, &picked.axes)?;
        match ufunc {
            None if dtype.is_complex() => value = self.cast(&value, dtype)?,
            None => value = self.term_as(&value, dtype).map(|term| self.computed(term))?,
            Some(ufunc) => {
                let zero = self.cast(&Value::int(0), dtype)?;
                let result = self.call(ufunc, &[&zero, &value])?;
                let result = self.type_of(&result)?.dtype;
                if class(result) > class(dtype).max(Class::Signed) {
                    let error =
                        mistake!(Type, "`{}.at` gives {result}, which cannot update an array of {dtype}", ufunc.name());
                    return Err(error.with_hint("cast the values first"));
                }
            }
        }
        let extra = check_fits(&self.shape_of(&value)?, &picked.shape)?;
        if extra > 0 {
            value = self.along(&value, &(0..extra).collect::<Vec<_>>(), crate::layout::Index::At(0))?;
        }
        if picked.shape.contains(&0) || self.shape_of(&picked.base)?.contains(&0) {
            return Ok(());
        }
        // A kernel that read the memory that it writes, at other places, would have to store the whole target first.
        let is_few = picked.shape.iter().product::<u64>() < self.shape_of(&picked.base)?.iter().product();
        if is_few && self.reads_memory_of(&value, &picked.base)? {
            value = self.each_part(&value, |it, part| {
                let stored = it.term(part).map(|term| it.stored(&term, &term.shape))?;
                Ok(it.computed(stored))
            })?;
        }
        let writes = self.writes(picked)?;
        let new = match ufunc {
            _ if writes.meeting_shape().iter().product::<u64>() <= MOST_COMPARED => {
                self.in_turn(&writes, &value, ufunc)?
            }
            Some(ufunc) => self.reduced_into(&writes, &value, ufunc)?,
            None => self.last_written(&writes, &value)?,
        };
        self.store(&writes.target, &Value::Literal(Literal::Ellipsis), &new).map(drop)
    }

    fn writes(&mut self, Picked { base, coordinates, shape, taken, .. }: Picked) -> Checked<Writes> {
        let (mut extents, mut partners, mut keys) = (self.shape_of(&base)?, vec![None; shape.len()], Vec::new());
        // The start and the step of the target along each axis.
        let mut lines = vec![(0, 1); coordinates.len()];
        for (axis, coordinate) in coordinates.iter().enumerate() {
            let moving: Vec<usize> =
                (0..shape.len()).filter(|&at| shape[at] > 1 && coordinate.steps[at] != 0).collect();
            match (&moving[..], coordinate.shift) {
                ([], None) => (lines[axis], extents[axis]) = ((coordinate.start, 1), 1),
                (&[at], None) if partners[at].is_none() => {
                    (lines[axis], extents[axis]) = ((coordinate.start, coordinate.steps[at]), shape[at]);
                    partners[at] = Some(axis);
                }
                (_, shift) => {
                    let (source, ty) =
                        (self.graph.source(Source::Index), Ty::of(crate::bind::grids::index_type(extents[axis])));
                    let linear = Leaf::Read(source, Placement::new(coordinate.start, &shape, &coordinate.steps));
                    let val = match shift {
                        Some(shift) => self.graph.ir.cast(shift.value, ty),
                        None => self.graph.leaf(linear, ty),
                    };
                    keys.push((axis, self.computed(Term { val, dtype: ty.dtype(), shape: shape.clone() })));
                }
            }
        }
        let target = self.view(&base, |layout| {
            let axes = || lines.iter().zip(&layout.strides);
            let offset =
                axes().fold(layout.offset, |offset, (line, &stride)| offset.wrapping_add(line.0.wrapping_mul(stride)));
            let strides = axes().map(|(line, &stride)| line.1.wrapping_mul(stride)).collect();
            Ok(Layout { shape: extents.clone(), strides, offset })
        })?;
        let meeting = (0..shape.len()).filter(|&at| shape[at] > 1 && partners[at].is_none()).collect();
        Ok(Writes { taken: self.truths(taken, &shape), shape, target, extents, partners, keys, meeting })
    }

    /// For each element of the target, `value` at its `point`.
    fn at_point(&mut self, writes: &Writes, value: &Value, point: &[Coordinate]) -> Checked<Value> {
        if matches!(value.leading(), Value::Weak(_)) {
            return Ok(value.clone());
        }
        let value = self.broadcast_to(value, &writes.shape)?;
        self.gathered(&value, point, &writes.extents)
    }

    fn in_turn(&mut self, writes: &Writes, value: &Value, ufunc: Option<Function>) -> Checked<Value> {
        let (mut new, meeting, dtype) =
            (writes.target.clone(), writes.meeting_shape(), self.type_of(&writes.target)?.dtype);
        for turn in 0..meeting.iter().product::<u64>() as i64 {
            let fixed = |(unit, &extent): (i64, &u64)| Coordinate {
                start: turn / unit % extent as i64,
                ..Coordinate::along(usize::MAX, writes.extents.len())
            };
            let point = writes.point(row_major(&meeting).into_iter().zip(&meeting).map(fixed));
            let mut hits = if writes.taken.is_none() {
                self.constant(true)
            } else {
                self.at_point(writes, &writes.taken, &point)?
            };
            for (axis, key) in &writes.keys {
                let own = self.positions(writes.extents[*axis], self.own_type(key)?, writes.extents.len() - axis)?;
                hits = formula!(self, LogicalAnd(hits, Equal((self.at_point(writes, key, &point)?), own)));
            }
            let mut written = self.at_point(writes, value, &point)?;
            if let Some(ufunc) = ufunc {
                let result = self.call(ufunc, &[&new, &written])?;
                written = self.as_type(&result, Some(dtype))?;
            }
            new = formula!(self, Where(hits, written, new));
        }
        Ok(new)
    }

    /// For each element of the target, `ufunc.reduce` of the `values` that are written to it.
    fn by_target(&mut self, writes: &Writes, ufunc: Function, values: &Value, dtype: Option<DType>) -> Checked<Value> {
        let sizes: Shape = writes.keys.iter().map(|&(axis, _)| writes.extents[axis]).collect();
        let (size, units) = (sizes.iter().product::<u64>(), row_major(&sizes));
        let mut key = self.cast(&Value::int(0), crate::bind::grids::index_type(size))?;
        for ((_, own), &extent) in writes.keys.iter().zip(&sizes) {
            key = formula!(self, Add(Multiply(key, (Value::size(extent))), own));
        }
        // Along an axis where nothing changes, such as across the rows that are written, one reduction serves all.
        let mut vals = Vec::new();
        for part in [&key, &writes.taken].into_iter().filter(|it| !it.is_none()).chain(values.reals()) {
            vals.push(self.term(part)?.val);
        }
        let mut own = self.own_shape(&vals, &writes.shape);
        writes.meeting.iter().for_each(|&axis| own[axis] = writes.shape[axis]);
        let corner: Vec<_> = own.iter().map(|&extent| crate::layout::Index::from(..extent as i64)).collect();
        let mut given = vec![(None, Value::Callable(Callable::Table(ufunc)))];
        for (keyword, value) in [(None, values), (Some("by"), &key), (Some("where"), &writes.taken)] {
            if !value.is_none() {
                let whole = self.broadcast_to(value, &writes.shape)?;
                given.push((keyword, self.sliced(&whole, &corner)?));
            }
        }
        let axis = Value::sizes(writes.meeting.iter().map(|&axis| axis as u64));
        let dtype = dtype.map_or(Value::NONE, Value::dtype);
        given.extend(
            [("axis", axis), ("size", Value::size(size)), ("keepdims", Value::int(1)), ("dtype", dtype)]
                .map(|(name, value)| (Some(name), value)),
        );
        let totals = self.call_with(Function::UfuncReduce, given)?;

        let mut steps = Strides::from_elem(0, writes.extents.len());
        writes.keys.iter().zip(units).for_each(|(&(axis, _), unit)| steps[axis] = unit);
        self.gathered(&totals, &writes.point([Coordinate { start: 0, steps, shift: None }]), &writes.extents)
    }

    fn last_written(&mut self, writes: &Writes, value: &Value) -> Checked<Value> {
        let (meeting, rank) = (writes.meeting_shape(), writes.extents.len());
        let (count, mut strides) = (meeting.iter().product::<u64>(), Strides::from_elem(0, writes.shape.len()));
        writes.meeting.iter().zip(row_major(&meeting)).for_each(|(&axis, unit)| strides[axis] = unit);
        // From 1, as an element that nothing is written to gets 0.
        let val = self.index(Placement::new(1, &writes.shape, &strides), count);
        let numbers = self.computed(Term { val, dtype: self.graph.ir.ty(val).dtype(), shape: writes.shape.clone() });
        let last = self.by_target(writes, Function::Maximum, &numbers, None)?;
        let place = formula!(self, Subtract(Maximum(last, 1), 1));
        let mut coordinates = Vec::new();
        for (position, &extent) in self.unravelled(&place, &meeting)?.iter().zip(&meeting) {
            coordinates.push(Coordinate::computed(self.term(position)?.val, extent, rank));
        }
        let written = self.at_point(writes, value, &writes.point(coordinates))?;
        Ok(formula!(self, Where(last, written, (writes.target))))
    }

    fn reduced_into(&mut self, writes: &Writes, value: &Value, ufunc: Function) -> Checked<Value> {
        use Function::*;
        let old = &writes.target;
        let dtype = crate::bind::types::required(&formula!(self, TypeOf(old, value)))?;
        let (values, one) = (self.as_type(value, Some(dtype))?, self.constant(true));
        let counts = self.by_target(writes, Add, &one, None)?;
        let total = match ufunc {
            Add | Subtract if self.rank(value)? == 0 => {
                let times = formula!(
                    self,
                    Multiply(
                        (self.cast(&counts, if dtype.is_float() { Ty::of(dtype).dtype() } else { dtype })?),
                        values
                    )
                );
                formula!(self, Where(counts, times, false))
            }
            Add | Subtract => self.by_target(writes, Add, &values, Some(dtype))?,
            Multiply | Divide => self.by_target(writes, Multiply, &values, Some(dtype))?,
            _ => self.by_target(writes, ufunc, &values, None)?,
        };
        let new = self.call(ufunc, &[old, &total])?;
        // With their identities, the others would still change an element, as `hypot` does its sign.
        Ok(if matches!(ufunc, Add | Subtract | Multiply | Divide | Minimum | Maximum) {
            new
        } else {
            formula!(self, Where(counts, new, old))
        })
    }
}
