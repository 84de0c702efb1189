//! Python's tuples, lists and slices, and what can be iterated over.

use std::cell::RefCell;
use std::rc::Rc;

use super::Binder;
use super::args::Args;
use super::selection::needs_length;
use super::value::Value;
use crate::diagnostic::{Checked, mistake};
use crate::layout::{Index, MAX_RANK, clamp_range, position};
use crate::tree::Function;

/// The most items of a sequence, those within it included, and the most turns of one loop.
pub const MAX_ITEMS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Tuple,
    /// With the count of steps when it was made.
    List {
        born: usize,
    },
    /// A range or a generator, with all its items made at once.
    Iterator,
    /// Start, stop and step.
    Slice,
    /// The arguments of `zip`. An item is read from them when it is needed, as a loop may change their later ones.
    Zip,
}

#[derive(Debug)]
pub struct Sequence {
    pub form: Form,
    /// Only a list's change.
    items: RefCell<Vec<Value>>,
}

impl Drop for Sequence {
    /// Takes nested ones apart in a loop, as a program's own loop can nest them to any depth.
    fn drop(&mut self) {
        let items = self.items.get_mut();
        while let Some(item) = items.pop() {
            if let Value::Sequence(inner) = item
                && let Some(mut inner) = Rc::into_inner(inner)
            {
                items.append(inner.items.get_mut());
            }
        }
    }
}

pub fn check_length(length: u64) -> Checked<()> {
    if length <= MAX_ITEMS as u64 {
        return Ok(());
    }
    let error = mistake!(Limit, "a loop or a list has at most {MAX_ITEMS} items, and this one has {length}");
    Err(error.with_hint("every turn of a loop is written out, so work on whole arrays instead"))
}

impl Value {
    pub fn sequence(form: Form, items: impl IntoIterator<Item = Value>) -> Value {
        Value::Sequence(Rc::new(Sequence { form, items: RefCell::new(items.into_iter().collect()) }))
    }

    pub fn tuple(items: impl IntoIterator<Item = Value>) -> Value {
        Value::sequence(Form::Tuple, items)
    }

    /// A tuple of sizes.
    pub fn sizes(sizes: impl IntoIterator<Item = impl Into<i128>>) -> Value {
        Value::tuple(sizes.into_iter().map(Value::size))
    }

    pub fn form(&self) -> Option<Form> {
        if let Value::Sequence(sequence) = self { Some(sequence.form) } else { None }
    }

    /// The sequence that this is, if it holds its own items.
    pub fn listing(&self) -> Option<&Sequence> {
        let Value::Sequence(sequence) = self else { return None };
        (!matches!(sequence.form, Form::Slice | Form::Zip)).then_some(sequence)
    }

    /// The arguments of a `zip`.
    pub fn columns(&self) -> Option<Vec<Value>> {
        let Value::Sequence(sequence) = self else { return None };
        (sequence.form == Form::Zip).then(|| sequence.items.borrow().clone())
    }

    /// The items of a tuple or list, or else this value alone.
    pub fn items(&self) -> Vec<Value> {
        self.listing().map_or_else(|| vec![self.clone()], |sequence| sequence.items.borrow().clone())
    }

    /// The start, stop and step of a slice.
    pub fn bounds(&self) -> Option<[Value; 3]> {
        let Value::Sequence(sequence) = self else { return None };
        (sequence.form == Form::Slice).then(|| std::array::from_fn(|at| sequence.items.borrow()[at].clone()))
    }

    /// A slice of integers.
    pub fn range(&self) -> Checked<Option<Index>> {
        let Some(bounds) = self.bounds() else { return Ok(None) };
        let bound = |at: usize| (!bounds[at].is_none()).then(|| bounds[at].integer("a slice's bound")).transpose();
        Ok(Some(Index::Range { start: bound(0)?, stop: bound(1)?, step: bound(2)?.unwrap_or(1) }))
    }

    /// Visits this value and all within it, and counts them. What has passed this can be recursed over.
    pub fn walk(&self, visit: &mut impl FnMut(&Value)) -> Checked<usize> {
        self.walk_at(0, visit)
    }

    fn walk_at(&self, depth: usize, visit: &mut impl FnMut(&Value)) -> Checked<usize> {
        visit(self);
        let Value::Sequence(sequence) = self else { return Ok(0) };
        if depth > MAX_RANK {
            return Err(mistake!(Limit, "lists and tuples nest more than {MAX_RANK} deep"));
        }
        sequence.items.borrow().iter().try_fold(0, |count, item| {
            let count = count + 1 + item.walk_at(depth + 1, visit)?;
            check_length(count as u64).map(|()| count)
        })
    }
}

fn place(index: &Value, of: &Value, length: usize) -> Checked<usize> {
    let index = index.integer("an index")?;
    let outside = || mistake!(Index, "index {index} is out of bounds for {} of length {length}", of.describe());
    position(index, length as u64).map(|at| at as usize).ok_or_else(outside)
}

impl Binder<'_> {
    pub(super) fn list(&self, items: impl IntoIterator<Item = Value>) -> Value {
        Value::sequence(Form::List { born: self.steps }, items)
    }

    /// A new sequence of the same kind as `model`.
    pub(super) fn sequence_like(&mut self, model: &Sequence, items: Vec<Value>) -> Checked<Value> {
        check_length(items.len() as u64)?;
        self.spend(items.len())?;
        Ok(if let Form::List { .. } = model.form { self.list(items) } else { Value::sequence(model.form, items) })
    }

    /// The nesting of a `zip` has been checked, so this may recurse.
    pub(super) fn length(&self, value: &Value) -> Checked<u64> {
        if let Some(columns) = value.columns() {
            let lengths = columns.iter().map(|column| self.length(column)).collect::<Checked<Vec<_>>>()?;
            return Ok(lengths.into_iter().min().unwrap_or(0));
        }
        match value.listing() {
            Some(sequence) => Ok(sequence.items.borrow().len() as u64),
            None if value.selection().is_some_and(|it| it.axes.0[0].is_some()) => Err(needs_length()),
            None => self.extents(value)?.first().copied().ok_or_else(|| mistake!(Shape, "a scalar has no length")),
        }
    }

    /// What a `for` takes from a sequence or an array.
    pub(super) fn iterate(&mut self, value: &Value) -> Checked<Vec<Value>> {
        let length = self.length(value)?;
        check_length(length)?;
        (0..length).map(|at| self.call(Function::Subscript, &[value, &Value::size(at)])).collect()
    }

    /// `sequence[index]`.
    pub(super) fn item(&mut self, value: &Value, sequence: &Sequence, index: &Value) -> Checked<Value> {
        let items = sequence.items.borrow();
        let Some(Index::Range { start, stop, step }) = index.range()? else {
            return Ok(items[place(index, value, items.len())?].clone());
        };
        let (first, count) = clamp_range(start, stop, step, items.len() as u64)?;
        self.sequence_like(sequence, (0..count as i64).map(|at| items[(first + at * step) as usize].clone()).collect())
    }

    /// The items of `list`, to which `new` may then be added.
    fn changing<'v>(&mut self, list: &'v Value, new: &Value) -> Checked<&'v RefCell<Vec<Value>>> {
        let (Value::Sequence(sequence), Some(Form::List { born })) = (list, list.form()) else {
            return Err(mistake!(Type, "{} cannot be changed", list.describe()));
        };
        if self.fence.is_some_and(|fence| born < fence.steps) {
            return Err(mistake!(Type, "a list cannot be changed under a condition that depends on the data"));
        }
        let mut holds_it = false;
        let count = new.walk(&mut |inner| holds_it |= matches!(inner, Value::Sequence(it) if Rc::ptr_eq(it, sequence)));
        self.spend(count?)?;
        if holds_it { Err(mistake!(Type, "a list cannot hold itself")) } else { Ok(&sequence.items) }
    }

    /// `list[index] = value`.
    pub(super) fn set_item(&mut self, list: &Value, index: &Value, value: &Value) -> Checked<()> {
        let items = self.changing(list, value)?;
        let at = place(index, list, items.borrow().len())?;
        items.borrow_mut()[at] = value.clone();
        Ok(())
    }

    /// Adds the items of `more` to `list`. It is the rule of a call for its effect.
    pub(super) fn extend(&mut self, list: &Value, more: &Value) -> Checked<Value> {
        let more = Value::tuple(self.iterate(more)?);
        let items = self.changing(list, &more)?;
        items.borrow_mut().extend(more.items());
        check_length(items.borrow().len() as u64).map(|()| Value::NONE)
    }

    /// The right side of `a, b = ...`, as a tuple with an item for each target. A starred target takes a list.
    pub(super) fn unpack(&mut self, args: &Args) -> Checked<Value> {
        let (wanted, found) = (args[1].count("a count")?, self.length(&args[0])?);
        let starred = args.get("starred").map(|at| at.count("a place")).transpose()?;
        if if starred.is_some() { found + 1 < wanted } else { found != wanted } {
            return Err(mistake!(Shape, "{found} values cannot be assigned to {wanted} names"));
        }
        let mut items = self.iterate(&args[0])?;
        if let Some(at) = starred {
            let rest = self.list(items.drain(at as usize..(at + found + 1 - wanted) as usize));
            items.insert(at as usize, rest);
        }
        Ok(Value::tuple(items))
    }

    /// The items of an optional argument.
    pub(super) fn items_given(&mut self, args: &Args) -> Checked<Vec<Value>> {
        args.get("items").map_or(Ok(Vec::new()), |items| self.iterate(items))
    }

    pub(super) fn new_list(&mut self, args: &Args) -> Checked<Value> {
        self.items_given(args).map(|items| self.list(items))
    }

    pub(super) fn new_range(&mut self, args: &Args) -> Checked<Value> {
        let first = args[0].integer("an argument of `range`")?;
        let (start, stop) = if args.get("stop").is_some() { (first, args.integer_or("stop", 0)?) } else { (0, first) };
        let [start, stop, step] = [start, stop, args.integer_or("step", 1)?].map(i128::from);
        if step == 0 {
            return Err(mistake!(Shape, "the step of `range` cannot be zero"));
        }
        let count = (((stop - start) * step.signum()).max(0) as u128).div_ceil(step.unsigned_abs()) as u64;
        check_length(count)?;
        self.spend(count as usize)?;
        // As parameters, so that the turns of a loop can share their kernels.
        Ok(Value::sequence(Form::Iterator, (0..count).map(|at| Value::size(start + i128::from(at) * step))))
    }

    pub(super) fn new_slice(&mut self, args: &Args) -> Checked<Value> {
        let [start, stop] =
            args.given("stop").map_or([&Value::NONE, &args[0]], |stop| [&args[0], stop]).map(Value::clone);
        Ok(Value::sequence(Form::Slice, [start, stop, args.or_none("step")]))
    }

    pub(super) fn enumerate(&mut self, args: &Args) -> Checked<Value> {
        let (start, length) = (i128::from(args.integer_or("start", 0)?), self.length(&args[0])?);
        let counts = self.call(Function::Range, &[&Value::size(start), &Value::size(start + i128::from(length))])?;
        Ok(Value::sequence(Form::Zip, [counts, args[0].clone()]))
    }

    pub(super) fn zip(&mut self, args: &Args) -> Checked<Value> {
        let lengths = args.rest().iter().map(|column| self.length(column)).collect::<Checked<Vec<_>>>()?;
        if self.flag(args, "strict")? == Some(true) && lengths.iter().any(|&length| length != lengths[0]) {
            return Err(mistake!(Shape, "the arguments of `zip` differ in length"));
        }
        Ok(Value::sequence(Form::Zip, args.rest()))
    }

    pub(super) fn reversed(&mut self, args: &Args) -> Checked<Value> {
        let backward = Value::sequence(Form::Slice, [Value::NONE, Value::NONE, Value::int(-1)]);
        self.call(Function::Subscript, &[&args[0], &backward])
    }
}
