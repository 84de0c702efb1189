//! The functions that rearrange an array's axes, each as a change of layout.

use super::Binder;
use super::args::Args;
use super::rules::formula;
use super::sequence::check_length;
use super::value::Value;
use super::views::axes;
use crate::diagnostic::{Checked, mistake};
use crate::layout::{Index, Layout, MAX_RANK, Shape, broadcast, resolve_axes, tuple};
use crate::tree::Function;

/// The two axes of a plane, in order.
pub type Plane = [i64; 2];

impl Binder<'_> {
    pub(super) fn rank(&self, value: &Value) -> Checked<usize> {
        self.extents(value).map(|shape| shape.len())
    }

    /// The one `axis` of a call, counted from the front.
    pub(super) fn axis(&self, args: &Args, value: &Value, default: i64) -> Checked<usize> {
        Ok(resolve_axes(&[args.integer_or("axis", default)?], self.rank(value)?)?[0])
    }

    pub(super) fn size(&mut self, args: &Args) -> Checked<Value> {
        let shape = self.shape_tuple(&args[0])?.items();
        let axes = axes(args, shape.len())?.unwrap_or_else(|| (0..shape.len()).collect());
        let extents: Vec<Value> = axes.iter().map(|&axis| shape[axis].clone()).collect();
        self.reduced_in_turn(Function::Multiply, Value::int(1), &extents)
    }

    pub(super) fn len(&mut self, args: &Args) -> Checked<Value> {
        match args[0].selection() {
            Some(_) => Ok(self.shape_tuple(&args[0])?.items().remove(0)),
            None => self.length(&args[0]).map(Value::size),
        }
    }

    /// A method that also takes its tuple `parameter` spread out, as in `x.reshape(2, 3)`.
    pub(super) fn with_tuple_spread(&mut self, function: Function, args: &Args, parameter: &str) -> Checked<Value> {
        let mut given = vec![(None, args[0].clone())];
        match &args.rest()[..] {
            [] => {}
            [whole] => given.push((None, whole.clone())),
            spread => given.push((None, Value::tuple(spread.to_vec()))),
        }
        given.extend([parameter, "order"].into_iter().filter_map(|name| Some((Some(name), args.get(name)?.clone()))));
        self.call_with(function, given)
    }

    pub(super) fn transpose(&mut self, args: &Args) -> Checked<Value> {
        match args.get("axes").map(|axes| axes.integers("an axis")).transpose()? {
            Some(axes) => self.view(&args[0], |layout| layout.transpose(&axes)),
            None => self.view(&args[0], |layout| Ok(layout.reversed())),
        }
    }

    pub(super) fn swapped(&mut self, value: &Value, a: i64, b: i64) -> Checked<Value> {
        self.view(value, |layout| layout.swapaxes(a, b))
    }

    pub(super) fn swapaxes(&mut self, args: &Args) -> Checked<Value> {
        self.swapped(&args[0], args[1].integer("an axis")?, args[2].integer("an axis")?)
    }

    pub(super) fn moveaxis(&mut self, args: &Args) -> Checked<Value> {
        let (from, to) = (args[1].integers("an axis")?, args[2].integers("an axis")?);
        self.moved(&args[0], &from, &to)
    }

    /// Moves an axis to just before the one that is at `start`.
    pub(super) fn rollaxis(&mut self, args: &Args) -> Checked<Value> {
        let (axis, rank) = (self.axis(args, &args[0], 0)? as i64, self.rank(&args[0])? as i64);
        let start = args.integer_or("start", 0)?;
        if start.abs() > rank {
            return Err(mistake!(Shape, "`start` is {start}, which is out of bounds for an array of rank {rank}"));
        }
        let start = if start < 0 { start + rank } else { start };
        self.moved(&args[0], &[axis], &[start - i64::from(axis < start)])
    }

    pub(super) fn moved(&mut self, value: &Value, from: &[i64], to: &[i64]) -> Checked<Value> {
        self.view(value, |layout| layout.moveaxis(from, to))
    }

    /// The elements in a new shape, read in the order that the call names.
    fn reshaped(&mut self, args: &Args, wanted: &[i64], views: fn(&Layout) -> bool) -> Checked<Value> {
        let by_columns = args.option("order", &["C", "F"])? == "F";
        if args[0].selection().is_some() && wanted == [-1] && !by_columns {
            return self.merged(&args[0]);
        }
        let turned = |layout: Layout| if by_columns { layout.reversed() } else { layout };
        let wanted: Vec<i64> = if by_columns { wanted.iter().rev().copied().collect() } else { wanted.to_vec() };
        let ordered = self.view(&args[0], |layout| Ok(turned(layout.clone())))?;
        let own = if views(&self.layout_of(&ordered)?) { ordered } else { self.copy(&ordered)? };
        let reshaped = self.view_or_copy(&own, |layout| layout.reshape(&wanted))?;
        self.view(&reshaped, |layout| Ok(turned(layout.clone())))
    }

    pub(super) fn reshape(&mut self, args: &Args) -> Checked<Value> {
        self.reshaped(args, &args[1].integers("an extent")?, |_| true)
    }

    /// Unlike `reshape(-1)`, it copies whatever is not contiguous, even where strides could express it.
    pub(super) fn ravel(&mut self, args: &Args) -> Checked<Value> {
        self.reshaped(args, &[-1], Layout::is_contiguous)
    }

    pub(super) fn flat(&mut self, args: &Args) -> Checked<Value> {
        let flat = formula!(self, Reshape((args[0]), (Value::int(-1))));
        if self.layout_of(&args[0])?.reshape(&[-1])?.is_none() {
            self.freeze(&flat, "the `.flat` of an array that is not evenly strided is a copy here");
        }
        Ok(flat)
    }

    pub(super) fn broadcast_to(&mut self, value: &Value, shape: &[u64]) -> Checked<Value> {
        self.view(value, |layout| layout.broadcast_to(shape))
    }

    pub(super) fn broadcast_shape(&self, values: &[Value]) -> Checked<Shape> {
        values.iter().try_fold(Shape::new(), |shape, value| broadcast(&shape, &self.shape_of(value)?))
    }

    pub(super) fn broadcast_arrays(&mut self, args: &Args) -> Checked<Value> {
        let shape = self.broadcast_shape(&args.rest())?;
        args.rest().iter().map(|value| self.broadcast_to(value, &shape)).collect::<Checked<Vec<_>>>().map(Value::tuple)
    }

    /// A view with leading axes of extent 1, up to this rank.
    pub(super) fn padded(&mut self, value: &Value, rank: usize) -> Checked<Value> {
        let missing = rank.min(MAX_RANK + 1).saturating_sub(self.rank(value)?);
        self.sliced(value, &vec![Index::NewAxis; missing])
    }

    /// `atleast_1d` and its kin. A third axis goes last.
    pub(super) fn at_least(&mut self, args: &Args, rank: usize) -> Checked<Value> {
        let mut views = Vec::new();
        for value in args.rest() {
            let view = self.padded(&value, rank.min(2))?;
            let is_short = self.rank(&view)? < rank;
            views.push(if is_short { self.sliced(&view, &[Index::Ellipsis, Index::NewAxis])? } else { view });
        }
        Ok(if views.len() == 1 { views.remove(0) } else { Value::tuple(views) })
    }

    pub(super) fn expand_dims(&mut self, args: &Args) -> Checked<Value> {
        let new = args[1].integers("an axis")?;
        let rank = self.rank(&args[0])? + new.len().min(MAX_RANK + 1);
        self.along(&args[0], &resolve_axes(&new, rank)?, Index::NewAxis)
    }

    pub(super) fn squeeze(&mut self, args: &Args) -> Checked<Value> {
        let shape = self.extents(&args[0])?;
        let axes =
            axes(args, shape.len())?.unwrap_or_else(|| (0..shape.len()).filter(|&axis| shape[axis] == 1).collect());
        if let Some(axis) = axes.iter().find(|&&axis| shape[axis] != 1) {
            return Err(mistake!(Shape, "axis {axis} of shape {} cannot be squeezed out", tuple(&shape)));
        }
        self.along(&args[0], &axes, Index::At(0))
    }

    pub(super) fn flip(&mut self, args: &Args) -> Checked<Value> {
        let rank = self.rank(&args[0])?;
        self.along(&args[0], &axes(args, rank)?.unwrap_or_else(|| (0..rank).collect()), Index::ALL.step(-1))
    }

    pub(super) fn rot90(&mut self, args: &Args) -> Checked<Value> {
        let plane = args.get("axes").map_or(Ok(vec![0, 1]), |axes| axes.integers("an axis"))?;
        let &[a, b] = &resolve_axes(&plane, self.rank(&args[0])?)?[..] else {
            return Err(mistake!(Shape, "`rot90` takes two axes, not {}", tuple(&plane)));
        };
        (0..args.integer_or("k", 1)?.rem_euclid(4)).try_fold(self.data(&args[0])?, |turned, _| {
            let flipped = self.along(&turned, &[b], Index::ALL.step(-1))?;
            self.swapped(&flipped, a as i64, b as i64)
        })
    }

    pub(super) fn diagonal(&mut self, args: &Args, [first, second]: Plane) -> Checked<Value> {
        let plane = [args.integer_or("axis1", first)?, args.integer_or("axis2", second)?];
        let offset = args.integer_or("offset", 0)?;
        self.view(&args[0], |layout| layout.diagonal(offset, plane))
    }

    pub(super) fn unstack(&mut self, args: &Args) -> Checked<Value> {
        let first = self.moved(&args[0], &[args.integer_or("axis", 0)?], &[0])?;
        self.iterate(&first).map(Value::tuple)
    }

    pub(super) fn split(&mut self, args: &Args) -> Checked<Value> {
        let extent = self.shape_of(&args[0])?[self.axis(args, &args[0], 0)?];
        if args[1].listing().is_none() && !extent.is_multiple_of(args[1].count("the count of sections")?) {
            let error = mistake!(Shape, "an axis of extent {extent} does not split into equal sections");
            return Err(error.with_hint("`array_split` lets them differ"));
        }
        self.array_split(args)
    }

    pub(super) fn array_split(&mut self, args: &Args) -> Checked<Value> {
        let (whole, axis) = (self.data(&args[0])?, self.axis(args, &args[0], 0)?);
        let extent = self.shape_of(&whole)?[axis];
        let cuts =
            match args[1].listing().map_or_else(|| args[1].count("the count of sections").map(Some), |_| Ok(None))? {
                None => args[1].integers("an index")?,
                Some(0) => return Err(mistake!(Shape, "an array cannot be split into no sections")),
                Some(count) => {
                    check_length(count)?;
                    (1..count).map(|at| (extent / count * at + at.min(extent % count)) as i64).collect()
                }
            };
        let ends: Vec<i64> = [0].into_iter().chain(cuts).chain([extent as i64]).collect();
        let sections = ends.windows(2).map(|ends| self.along(&whole, &[axis], Index::from(ends[0]..ends[1])));
        sections.collect::<Checked<Vec<_>>>().map(|sections| self.list(sections))
    }
}
