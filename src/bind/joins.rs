//! Arrays laid end to end, or side by side. The result is a formula that chooses among them by position.

use super::Binder;
use super::args::Args;
use super::indexing::{Item, Outside};
use super::rules::formula;
use super::selection::{Mask, different_masks};
use super::sequence::Form;
use super::value::{Term, Value};
use super::wrapped::Line;
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::layout::{Index, Shape, check_shape, position, tuple};
use crate::tree::Function;

/// Each element of a formula pays for all its parts, so more than these are copied into new memory.
const MOST_PARTS: usize = 8;

impl Binder<'_> {
    /// Arrays of one shape, along a new first axis.
    pub(super) fn stacked(&mut self, parts: impl IntoIterator<Item = Value>) -> Checked<Value> {
        self.call(Function::Array, &[&Value::tuple(parts)])
    }

    /// `parts`, at least one, end to end along `axis`.
    pub(super) fn joined(&mut self, parts: &[Value], axis: usize) -> Checked<Value> {
        if parts.iter().any(|part| part.selection().is_some()) {
            return self.joined_selections(parts, axis);
        }
        let shapes = parts.iter().map(|part| self.shape_of(part)).collect::<Checked<Vec<_>>>()?;
        let mut whole = shapes[0].clone();
        for shape in &shapes[1..] {
            if shape.len() != whole.len() || (0..whole.len()).any(|at| at != axis && shape[at] != whole[at]) {
                let (a, b) = (tuple(&shapes[0]), tuple(shape));
                return Err(mistake!(Shape, "shapes {a} and {b} cannot be joined along axis {axis}"));
            }
            whole[axis] = whole[axis].saturating_add(shape[axis]);
        }
        check_shape(&whole)?;
        let (dtype, mut end) = (self.common_type(parts)?, 0);
        let mut joined = formula!(self, Zeros((Value::sizes(whole.clone())), (Value::dtype(dtype))));
        for (part, shape) in parts.iter().zip(shapes).filter(|(_, shape)| !shape.contains(&0)) {
            let (start, part) = (end, self.as_type(part, Some(dtype))?);
            end += shape[axis];
            if parts.len() > MOST_PARTS {
                formula!(self, Copyto((self.along(&joined, &[axis], Index::from(start as i64..end as i64))?), part));
                continue;
            }
            let line = Line::new(self, &whole, axis);
            let moved = line.clamped(self, &part, start)?;
            let is_earlier = (start > 0).then(|| line.is_before(self, start));
            joined = match is_earlier {
                Some(val) => formula!(self, Where((self.truths(Some(val), &whole)), joined, moved)),
                None => moved,
            };
        }
        Ok(joined)
    }

    /// Along an axis of selected elements the masks are joined too, and along any other they must be the same.
    fn joined_selections(&mut self, parts: &[Value], axis: usize) -> Checked<Value> {
        let all = parts.iter().map(|part| self.axes_of(part)).collect::<Checked<Vec<_>>>()?;
        let differs = |own: &super::selection::Axes| {
            own.0.len() != all[0].0.len() || (0..own.0.len()).any(|at| at != axis && own.0[at] != all[0].0[at])
        };
        if all.iter().any(differs) {
            return Err(different_masks());
        }
        if all.iter().all(|axes| axes.0[axis].is_none()) {
            let wholes: Vec<Value> = parts.iter().map(Value::whole).collect();
            return self.joined(&wholes, all[0].spans()[axis].start).map(|whole| all[0].closed(whole));
        }
        let (mut wholes, mut masks, mut axes) = (Vec::new(), Vec::new(), all[0].clone());
        for part in parts {
            let (flat, always) = (self.flattened(part)?, self.graph.ir.bool(true));
            axes = self.axes_of(&flat)?;
            let val = axes.0[axis].as_ref().map_or(always, |mask| mask.val);
            masks.push(self.truths(Some(val), &[self.extents(&flat)?[axis]]));
            wholes.push(flat.whole());
        }
        let truths = self.joined(&masks, 0)?;
        axes.0[axis] = Some(self.mask(&truths)?);
        self.joined(&wholes, axis).map(|whole| axes.closed(whole))
    }

    /// The arrays that a call joins, in its `dtype`.
    fn parts_given(&mut self, args: &Args) -> Checked<Vec<Value>> {
        let (parts, dtype) = (self.iterate(&args[0])?, args.dtype()?);
        if parts.is_empty() {
            return Err(mistake!(Shape, "`{}` needs at least one array", args.name));
        }
        parts.iter().map(|part| self.as_type(part, dtype)).collect()
    }

    /// `parts` along the call's `axis`, which is this by default; or if that is `None`, as vectors.
    fn joined_as_asked(&mut self, parts: &[Value], args: &Args, default: Value) -> Checked<Value> {
        if args.given("axis").unwrap_or(&default).is_none() {
            let flat = parts.iter().map(|part| Ok(formula!(self, Ravel(part)))).collect::<Checked<Vec<_>>>()?;
            return self.joined(&flat, 0);
        }
        if self.rank(&parts[0])? == 0 {
            return Err(
                mistake!(Shape, "`{}` cannot join arrays of rank 0", args.name).with_hint("`stack` and `hstack` can")
            );
        }
        self.joined(parts, self.axis(args, &parts[0], 0)?)
    }

    pub(super) fn concatenate(&mut self, args: &Args) -> Checked<Value> {
        self.parts_given(args).and_then(|parts| self.joined_as_asked(&parts, args, Value::int(0)))
    }

    pub(super) fn append(&mut self, args: &Args) -> Checked<Value> {
        self.joined_as_asked(&[args[0].clone(), args[1].clone()], args, Value::NONE)
    }

    pub(super) fn stack(&mut self, args: &Args) -> Checked<Value> {
        let parts = self.parts_given(args)?;
        for part in &parts[1..] {
            let (a, b) = (self.extents(&parts[0])?, self.extents(part)?);
            if a != b {
                return Err(mistake!(Shape, "shapes {} and {} cannot be stacked", tuple(&a), tuple(&b)));
            }
        }
        let stacked = self.stacked(parts)?;
        let moved = self.moved(&stacked, &[0], &[args.integer_or("axis", 0)?])?;
        self.copy(&moved)
    }

    /// `hstack`, `vstack` and `dstack`, each of which first gives its parts `at_least` some axes.
    pub(super) fn stack_as(&mut self, args: &Args, at_least: Function) -> Checked<Value> {
        let parts =
            self.parts_given(args)?.iter().map(|part| self.call(at_least, &[part])).collect::<Checked<Vec<_>>>()?;
        let axis = match at_least {
            Function::Atleast1d => usize::from(self.rank(&parts[0])? > 1),
            Function::Atleast2d => 0,
            _ => 2,
        };
        self.joined(&parts, axis)
    }

    /// A scalar or a vector as a column, and any other array as it is.
    fn column(&mut self, part: &Value) -> Checked<Value> {
        Ok(if self.rank(part)? < 2 { formula!(self, Transpose(Atleast2d(part))) } else { part.clone() })
    }

    pub(super) fn column_stack(&mut self, args: &Args) -> Checked<Value> {
        let columns = self.parts_given(args)?.iter().map(|part| self.column(part)).collect::<Checked<Vec<_>>>()?;
        self.joined(&columns, 1)
    }

    pub(super) fn block(&mut self, args: &Args) -> Checked<Value> {
        let (mut depth, mut rank, mut level) = (0, 0, vec![args[0].clone()]);
        let is_list = |item: &Value| matches!(item.form(), Some(Form::List { .. }));
        while level.iter().any(is_list) {
            if level.iter().any(|item| !is_list(item) || item.items().is_empty()) {
                return Err(mistake!(Shape, "the lists of `block` must be equally deep, and none empty"));
            }
            (depth, level) = (depth + 1, level.iter().flat_map(Value::items).collect());
        }
        for item in &level {
            rank = rank.max(self.rank(item)?);
        }
        let whole = self.blocks(&args[0], depth, rank.max(depth))?;
        self.copy(&whole)
    }

    /// The lists have been walked, so this may recurse.
    fn blocks(&mut self, lists: &Value, depth: usize, rank: usize) -> Checked<Value> {
        if depth == 0 {
            return self.padded(lists, rank);
        }
        let parts = lists.items().iter().map(|item| self.blocks(item, depth - 1, rank)).collect::<Checked<Vec<_>>>()?;
        self.joined(&parts, rank - depth)
    }

    /// `r_[...]` and `c_[...]`. Unlike in `concatenate`, a number takes the type of the arrays.
    pub(super) fn join_items(&mut self, args: &Args) -> Checked<Value> {
        let mut items = if args[0].form() == Some(Form::Tuple) { args[0].items() } else { vec![args[0].clone()] };
        for item in &mut items {
            if item.bounds().is_some() {
                *item = formula!(self, Mgrid(item));
            }
        }
        let (dtype, mut parts) = (self.choice_type(&items)?, Vec::new());
        for item in &items {
            let part = self.as_type(item, Some(dtype))?;
            parts.push(if args.name == "c" { self.column(&part)? } else { self.padded(&part, 1)? });
        }
        let Some(first) = parts.first() else { return Err(mistake!(Shape, "there is nothing to join")) };
        self.joined(&parts, if args.name == "c" { self.rank(first)? - 1 } else { 0 })
    }

    pub(super) fn ediff1d(&mut self, args: &Args) -> Checked<Value> {
        let (steps, mut parts) = (formula!(self, Diff(Ravel((args[0])))), Vec::new());
        for part in [args.get("to_begin"), Some(&steps), args.get("to_end")].into_iter().flatten() {
            parts.push(formula!(self, Ravel((self.as_type(part, Some(self.own_type(&steps)?))?))));
        }
        self.joined(&parts, 0)
    }

    /// The known places that `obj` names along an axis: integers or a slice, each under `limit`.
    fn known_places(&mut self, obj: &Value, extent: u64, limit: u64) -> Checked<Vec<u64>> {
        let all = match obj.bounds() {
            Some(_) => formula!(self, Subscript(Range((Value::size(extent))), obj)),
            None => obj.clone(),
        };
        let place = |index: i64| {
            let place = if index < 0 { position(index, extent) } else { position(index, limit) };
            place
                .map(|at| at as u64)
                .ok_or_else(|| mistake!(Index, "index {index} is out of bounds for an axis of extent {extent}"))
        };
        all.integers("an index")?.into_iter().map(place).collect()
    }

    pub(super) fn insert(&mut self, args: &Args) -> Checked<Value> {
        let (array, axis) = self.along_or_flat(&args[0], args)?;
        let (mut shape, dtype) = (self.shape_of(&array)?, self.own_type(&array)?);
        let (extent, values) = (shape[axis], self.cast(&args[2], dtype)?);
        let (places, mut values) =
            (self.known_places(&args[1], extent, extent + 1)?, self.padded(&values, shape.len())?);
        if args[1].is_numeric() {
            values = self.moved(&values, &[0], &[axis as i64])?;
        }
        // At one place, any number of values go in. At several, one goes in at each.
        let each = if places.len() == 1 { self.shape_of(&values)?[axis] } else { 1 };
        shape[axis] = each * places.len() as u64;
        let (values, mut order) = (self.broadcast_to(&values, &shape)?, (0..places.len()).collect::<Vec<_>>());
        order.sort_by_key(|&at| places[at]);
        let (mut parts, mut done) = (Vec::new(), 0);
        for at in order {
            parts.push(self.along(&array, &[axis], Index::from(done..places[at] as i64))?);
            parts.push(self.along(&values, &[axis], Index::from(at * each as usize..(at + 1) * each as usize))?);
            done = places[at] as i64;
        }
        parts.push(self.along(&array, &[axis], Index::from(done..))?);
        self.joined(&parts, axis)
    }

    /// Known places leave an array, and any others a selection.
    pub(super) fn delete(&mut self, args: &Args) -> Checked<Value> {
        let ((array, axis), obj) = (self.along_or_flat(&args[0], args)?, &args[1]);
        let extent = self.shape_of(&array)?[axis];
        let is_known =
            |item: &Value| self.known(item).is_some() && self.own_type(item).is_ok_and(|it| it != DType::Bool);
        if obj.bounds().is_none() && !obj.items().iter().all(is_known) {
            let always = self.graph.ir.bool(true);
            let kept = self.computed(Term { val: always, dtype: DType::Bool, shape: Shape::from_slice(&[extent]) });
            let never = self.constant(false);
            self.store(&kept, &Value::tuple([obj.clone()]), &never)?;
            let Mask { val, shape } = self.mask(&kept)?;
            let item = Item::Mask(self.truths(Some(val), &shape));
            return self.advanced(&array, &super::indexing::at_axis(axis, item), Outside::Raise);
        }
        let (mut places, mut parts, mut next) = (self.known_places(obj, extent, extent)?, Vec::new(), 0);
        places.sort_unstable();
        for place in places.into_iter().chain([extent]) {
            if place > next || place == extent {
                parts.push(self.along(&array, &[axis], Index::from(next as i64..place as i64))?);
            }
            next = place + 1;
        }
        self.joined(&parts, axis)
    }
}
