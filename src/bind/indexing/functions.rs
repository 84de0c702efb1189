//! The functions that are subscripts by another name, and those that make indices.

use super::{Item, Outside};
use crate::bind::Binder;
use crate::bind::args::Args;
use crate::bind::promotion::is_integer;
use crate::bind::rules::formula;
use crate::bind::selection::Axes;
use crate::bind::ufuncs::ufunc;
use crate::bind::value::Value;
use crate::bind::views;
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::graph::Fault;
use crate::layout::{Index, row_major, tuple};
use crate::tree::Function;

fn mode(args: &Args) -> Checked<Outside> {
    Ok(match args.option("mode", &["raise", "wrap", "clip"])? {
        "raise" => Outside::Raise,
        "wrap" => Outside::Wrap,
        _ => Outside::Clip,
    })
}

/// The subscript that has `item` for this axis.
pub fn at_axis(axis: usize, item: Item) -> Vec<Item> {
    std::iter::repeat_n(Item::Basic(Index::ALL), axis).chain([item]).collect()
}

/// How many elements of a matrix lie on and below this diagonal.
fn lower_triangle([rows, columns]: [u64; 2], diagonal: i128) -> i128 {
    // Of rows that have 1, 2 and so on up to `last` elements, each cut to the width.
    let total = |last: i128| {
        let (last, full) = (last.max(0), last.clamp(0, columns.into()));
        full * (full + 1) / 2 + (last - full) * i128::from(columns)
    };
    total(diagonal + i128::from(rows)) - total(diagonal)
}

impl Binder<'_> {
    /// An argument that holds integers, or bools that count as such.
    pub(in crate::bind) fn integers_given(&mut self, value: &Value, role: &str) -> Checked<Value> {
        match self.own_type(value)? {
            dtype if is_integer(dtype) => self.data(value),
            DType::Bool => self.cast(value, DType::U8),
            _ if value.listing().is_some() && self.shape_of(value)?.contains(&0) => self.cast(value, DType::I64),
            dtype => {
                Err(mistake!(Type, "{role} must be integers, not {dtype}")
                    .with_hint("cast them, as in `i.astype(int32)`"))
            }
        }
    }

    /// `array` and the call's `axis`; or with none, the array as a vector.
    pub(in crate::bind) fn along_or_flat(&mut self, array: &Value, args: &Args) -> Checked<(Value, usize)> {
        match args.get("axis") {
            Some(_) => Ok((self.data(array)?, self.axis(args, array, 0)?)),
            None => Ok((formula!(self, Reshape(array, (Value::int(-1)))), 0)),
        }
    }

    pub(in crate::bind) fn take(&mut self, args: &Args) -> Checked<Value> {
        let (array, axis) = self.along_or_flat(&args[0], args)?;
        let index = Item::Integers(self.integers_given(&args[1], "the indices of `take`")?);
        self.advanced(&array, &at_axis(axis, index), mode(args)?)
    }

    /// The whole of the array of `take_along_axis` or `put_along_axis`, its subscript, and the axes of what that picks.
    fn along_axis(&mut self, args: &Args) -> Checked<(Value, Vec<Item>, Axes)> {
        let (array, axis) = match args.given("axis") {
            Some(_) => self.along_or_flat(&args[0], args)?,
            None => (self.data(&args[0])?, self.axis(args, &args[0], -1)?),
        };
        let indices = self.integers_given(&args[1], &format!("the indices of `{}`", args.name))?;
        if self.rank(&indices)? != self.rank(&array)? {
            let (a, b) = (tuple(&self.extents(&array)?), tuple(&self.extents(&indices)?));
            return Err(mistake!(
                Shape,
                "`{}` needs as many axes in its indices as in its array, not {b} and {a}",
                args.name
            ));
        }
        let mut axes = self.axes_of(&array)?;
        if axes.0[axis].is_some() {
            return Err(crate::bind::selection::needs_length());
        }
        let (whole, own, mut index) = (array.whole(), axes.spans()[axis].start, indices.clone());
        if axes.has_masks() {
            let (indices, taken) = (self.arranged(&indices, &axes)?, self.taken(&axes, |_| true));
            let mut shape = self.shape_of(&whole)?;
            shape[own] = 1;
            index = formula!(self, Where((self.truths(taken, &shape)), indices, false));
        } else {
            axes = Axes::default();
        }
        let (shape, mut items) = (self.shape_of(&whole)?, Vec::new());
        for (at, &extent) in shape.iter().enumerate() {
            items.push(Item::Integers(if at == own {
                index.clone()
            } else {
                self.positions(extent, DType::I64, shape.len() - at)?
            }));
        }
        Ok((whole, items, axes))
    }

    pub(in crate::bind) fn take_along_axis(&mut self, args: &Args) -> Checked<Value> {
        let (whole, items, axes) = self.along_axis(args)?;
        self.advanced(&whole, &items, Outside::Raise).map(|taken| axes.closed(taken))
    }

    pub(in crate::bind) fn put_along_axis(&mut self, args: &Args) -> Checked<Value> {
        let put = |it: &mut Self, array: &Value| {
            let (whole, items, axes) = it.along_axis(&args.on(array))?;
            let values = it.arranged(&args[2], &axes)?;
            it.scatter(&whole, (&items, Outside::Raise), &values, None)
        };
        if args.get("axis").is_some() { put(self, &args[0]) } else { self.update_flat(&args[0], put) }?;
        Ok(Value::NONE)
    }

    /// Updates `array` as a vector. If that is no view of it, a copy is updated and written back.
    fn update_flat(&mut self, array: &Value, update: impl FnOnce(&mut Self, &Value) -> Checked<()>) -> Checked<()> {
        if self.layout_of(array)?.reshape(&[-1])?.is_some() {
            let flat = formula!(self, Flat(array));
            return update(self, &flat);
        }
        let copy = formula!(self, Flatten(array));
        update(self, &copy)?;
        formula!(self, Copyto(array, Reshape(copy, Shape(array))));
        Ok(())
    }

    /// `values` as a vector, repeated or cut to the shape of `model`.
    fn cycled(&mut self, values: &Value, model: &Value) -> Checked<Value> {
        if values.selection().is_some() || self.shape_of(values)?.iter().product::<u64>() == 1 {
            return if self.rank(values)? == 0 { Ok(values.clone()) } else { Ok(formula!(self, Ravel(values))) };
        }
        Ok(formula!(self, Resize(values, (Value::sizes(self.shape_of(model)?)))))
    }

    pub(in crate::bind) fn put(&mut self, args: &Args) -> Checked<Value> {
        let indices = formula!(self, Ravel((self.integers_given(&args[1], "the indices of `put`")?)));
        let (values, outside) = (self.cycled(&args[2], &indices)?, mode(args)?);
        self.update_flat(&args[0], |it, flat| it.scatter(flat, (&[Item::Integers(indices)], outside), &values, None))?;
        Ok(Value::NONE)
    }

    pub(in crate::bind) fn putmask(&mut self, args: &Args) -> Checked<Value> {
        let (array, shape) = (&args[0], Value::sizes(self.shape_of(&args[0])?));
        let values = self.cycled(&args[2], array)?;
        let new = formula!(self, Where(Reshape((args[1]), shape), (self.cast(&values, self.own_type(array)?)?), array));
        Ok(formula!(self, Copyto(array, new)))
    }

    /// The selected elements take the values in turn, and start again from the first when those run out.
    pub(in crate::bind) fn place(&mut self, args: &Args) -> Checked<Value> {
        let (array, mut values) = (&args[0], formula!(self, Ravel((args[2]))));
        let truths =
            formula!(self, Reshape((self.cast(&args[1], DType::Bool)?), (Value::sizes(self.shape_of(array)?))));
        if values.selection().is_none() && self.shape_of(&values)?[0] != 1 {
            let ranks = formula!(self, Subscript((self.mask(&truths).and_then(|mask| self.ranks_in(&mask))?), truths));
            values = self.advanced(&values, &[Item::Integers(ranks)], Outside::Wrap)?;
        }
        self.store(array, &truths, &values).map(|_| Value::NONE)
    }

    pub(in crate::bind) fn ufunc_at(&mut self, args: &Args) -> Checked<Value> {
        let items = self.subscript_items(&args[2])?;
        self.scatter(&args[1], (&items, Outside::Raise), &args[3], Some(ufunc(args)?)).map(|()| Value::NONE)
    }

    /// `compress`, of an array and a condition that may be shorter than its axis.
    pub(in crate::bind) fn compress(&mut self, array: &Value, condition: &Value, args: &Args) -> Checked<Value> {
        let ((array, axis), (truths, length)) =
            (self.along_or_flat(array, args)?, self.vector(condition, "the condition")?);
        let known: Option<Vec<f64>> = condition.items().iter().map(|item| self.known(item)).collect();
        let truths = match known {
            Some(known) => Value::tuple(known.into_iter().map(|number| self.constant(number != 0.0))),
            None => self.cast(&truths, DType::Bool)?,
        };
        let array = self.along(&array, &[axis], Index::from(..length as i64))?;
        self.advanced(&array, &at_axis(axis, Item::Mask(truths)), Outside::Raise)
    }

    pub(in crate::bind) fn extract(&mut self, args: &Args) -> Checked<Value> {
        let truths =
            formula!(self, Reshape((self.cast(&args[0], DType::Bool)?), (Value::sizes(self.shape_of(&args[1])?))));
        Ok(formula!(self, Subscript(Asarray((args[1])), truths)))
    }

    pub(in crate::bind) fn flatnonzero(&mut self, args: &Args) -> Checked<Value> {
        if args[0].selection().is_some() {
            return Ok(formula!(self, Subscript(Nonzero(Ravel((args[0]))), 0)));
        }
        let shape = self.shape_of(&args[0])?;
        let places =
            formula!(self, Reshape(Arange((Value::size(shape.iter().product::<u64>()))), (Value::sizes(shape))));
        Ok(formula!(self, Subscript(places, (self.cast(&args[0], DType::Bool)?))))
    }

    /// `ix_`: each vector along an axis of its own.
    pub(in crate::bind) fn open_mesh(&mut self, args: &Args) -> Checked<Value> {
        let (vectors, mut lines) = (args.rest(), Vec::new());
        for (at, vector) in vectors.iter().enumerate() {
            if self.rank(vector)? != 1 {
                return Err(mistake!(Shape, "`ix_` takes vectors, not shape {}", tuple(&self.extents(vector)?)));
            }
            let indices = match self.own_type(vector)? {
                DType::Bool => formula!(self, Subscript(Arange(Len(vector)), vector)),
                _ => self.integers_given(vector, "the arguments of `ix_`")?,
            };
            lines.push(self.view(&indices, |layout| layout.regrouped(&[at], vectors.len()))?);
        }
        Ok(Value::tuple(lines))
    }

    /// `triu_indices` and `tril_indices`, as selections.
    pub(in crate::bind) fn triangle_indices(&mut self, args: &Args, relation: Function) -> Checked<Value> {
        let extents = match (args.name.ends_with("from"), self.extents(&args[0])?) {
            (true, shape) => shape[..].try_into().map_err(|_| mistake!(Shape, "`{}` takes a matrix", args.name))?,
            _ => [args[0].count("an extent")?, args.get("m").unwrap_or(&args[0]).count("an extent")?],
        };
        let offset = args.integer_or("k", 0)?;
        let indices = formula!(self, Nonzero((self.diagonal_mask(extents, offset, relation)?)));
        let count = match relation {
            Function::GreaterEqual => lower_triangle(extents, offset.into()),
            _ => lower_triangle([extents[1], extents[0]], -i128::from(offset)),
        };
        let length = formula!(self, Len(Subscript(indices, 0)));
        self.term(&length).map(|length| self.learn(length.val, count as i64))?;
        Ok(indices)
    }

    pub(in crate::bind) fn diag_indices(&mut self, length: u64, rank: u64) -> Checked<Value> {
        crate::bind::sequence::check_length(rank)?;
        Ok(Value::tuple(vec![self.positions(length, DType::I64, 1)?; rank as usize]))
    }

    /// The coordinates of row-major `places`, which lie inside `shape`.
    pub(in crate::bind) fn unravelled(&mut self, places: &Value, shape: &[u64]) -> Checked<Vec<Value>> {
        let mut coordinates = Vec::new();
        for (axis, (unit, &extent)) in row_major(shape).into_iter().zip(shape).enumerate() {
            let above =
                if unit > 1 { formula!(self, FloorDivide(places, (Value::size(unit)))) } else { places.clone() };
            coordinates.push(if axis > 0 {
                formula!(self, Remainder(above, (Value::size(extent.max(1)))))
            } else {
                above
            });
        }
        Ok(coordinates)
    }

    /// `indices`, each of which must be under `extent` and not negative, as `int64`.
    pub(in crate::bind) fn inside(&mut self, indices: &Value, extent: u64, of: &str) -> Checked<Value> {
        let indices = self.integers_given(indices, &format!("the indices of `{of}`"))?;
        let whole = self.term(&indices.whole())?;
        if self.bounds(&whole).within(0..=i128::from(extent) - 1) {
            return self.cast(&indices, DType::I64);
        }
        let is_inside = formula!(self, LogicalAnd(GreaterEqual(indices, 0), Less(indices, (Value::size(extent)))));
        let shown = self.known(&indices).map_or(Fault::VALUE.into(), |index| index.to_string());
        let outside = || mistake!(Index, "index {shown} of `{of}` is out of bounds for an extent of {extent}");
        let checked = self.require(&is_inside, &indices, &outside)?;
        Ok(formula!(self, Clip((self.cast(&checked, DType::I64)?), 0, (Value::size(extent.max(1) - 1)))))
    }

    pub(in crate::bind) fn unravel_index(&mut self, args: &Args) -> Checked<Value> {
        let (mut shape, by_columns) = (views::shape(&args[1])?, args.option("order", &["C", "F"])? == "F");
        let places = self.inside(&args[0], shape.iter().product(), args.name)?;
        if by_columns {
            shape.reverse();
        }
        let mut coordinates = self.unravelled(&places, &shape)?;
        if by_columns {
            coordinates.reverse();
        }
        Ok(Value::tuple(coordinates))
    }

    /// Each of `indices` as `outside` brings it under `extent`. None counts from the end.
    fn brought_inside(&mut self, indices: &Value, extent: u64, outside: Outside, of: &str) -> Checked<Value> {
        let given = self.integers_given(indices, &format!("the indices of `{of}`"))?;
        let given = self.cast(&given, DType::I64)?;
        Ok(match outside {
            Outside::Wrap if extent > 0 => formula!(self, Remainder(given, (Value::size(extent)))),
            Outside::Clip if extent > 0 => formula!(self, Clip(given, 0, (Value::size(extent - 1)))),
            _ => self.inside(indices, extent, of)?,
        })
    }

    pub(in crate::bind) fn ravel_multi_index(&mut self, args: &Args) -> Checked<Value> {
        let (indices, shape) = (self.iterate(&args[0])?, views::shape(&args[1])?);
        if indices.len() != shape.len() {
            return Err(mistake!(Shape, "{} indices do not fit shape {}", indices.len(), tuple(&shape)));
        }
        let (mut axes, mut place): (Vec<usize>, _) = ((0..shape.len()).collect(), Value::int(0));
        if args.option("order", &["C", "F"])? == "F" {
            axes.reverse();
        }
        for axis in axes {
            let index = self.brought_inside(&indices[axis], shape[axis], mode(args)?, args.name)?;
            place = formula!(self, Add(Multiply(place, (Value::size(shape[axis]))), index));
        }
        Ok(place)
    }

    pub(in crate::bind) fn choose(&mut self, args: &Args) -> Checked<Value> {
        let choices = self.iterate(&args[1])?;
        let Some((first, others)) = choices.split_first() else {
            return Err(mistake!(Shape, "`choose` needs a choice"));
        };
        let index = self.brought_inside(&args[0], choices.len() as u64, mode(args)?, args.name)?;
        let first = self.cast(first, self.choice_type(&choices)?)?;
        // The first is chosen by a comparison too, so that the index is checked and broadcast even if there is no other.
        let mut chosen = formula!(self, Where(Equal(index, 0), first, false));
        for (at, choice) in (1..).zip(others) {
            chosen = formula!(self, Where(Equal(index, (Value::int(at))), choice, chosen));
        }
        Ok(chosen)
    }

    /// The type of a choice among arrays and numbers.
    pub(in crate::bind) fn choice_type(&self, choices: &[Value]) -> Checked<DType> {
        let types = self.types_of(&choices.iter().collect::<Vec<_>>())?;
        let strong = types.iter().filter(|ty| !ty.weak).map(|ty| ty.dtype);
        Ok(self.settled(crate::bind::promotion::common(&types), strong))
    }

    /// `select`: the choice of the first condition that holds.
    pub(in crate::bind) fn first_that_holds(&mut self, args: &Args) -> Checked<Value> {
        let (conditions, choices) = (self.iterate(&args[0])?, self.iterate(&args[1])?);
        if conditions.len() != choices.len() || choices.is_empty() {
            return Err(mistake!(Shape, "`select` needs a choice for each condition, and at least one"));
        }
        let default = args.get("default").cloned().unwrap_or(Value::int(0));
        let mut chosen =
            self.cast(&default, self.choice_type(&[&choices[..], std::slice::from_ref(&default)].concat())?)?;
        for (condition, choice) in conditions.iter().zip(&choices).rev() {
            if self.own_type(condition)? != DType::Bool {
                return Err(mistake!(
                    Type,
                    "the conditions of `select` must be bools, not {}",
                    self.own_type(condition)?
                ));
            }
            chosen = formula!(self, Where(condition, choice, chosen));
        }
        Ok(chosen)
    }
}
