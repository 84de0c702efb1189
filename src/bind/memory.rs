//! Arrays as NumPy has them: references to memory that updates change and that views share.
//!
//! A write is held back as a formula, so that reading the same elements again costs no trip through memory. It becomes
//! a `Source::Write` only when something overlaps it in another way, or at the end. A computed array is the same thing
//! with no memory yet: one held-back write of everything.

use smallvec::{SmallVec, smallvec};

use super::Binder;
use super::elementwise::not_data;
use super::indexing::{self, Outside};
use super::promotion::class;
use super::questions::Asking;
use super::sequence::Form;
use super::value::{Array, Nature, Term, Value, placement, same_elements};
use crate::diagnostic::{Checked, Diagnostic, mistake};
use crate::dtype::DType;
use crate::graph::{InputBuffer, Leaf, Placement, Source, SourceId};
use crate::ir::{Op, Ty, Val};
use crate::layout::{Layout, Shape, broadcast, tuple};
use crate::tree::{Function, Literal};

/// The most writes to one object that are held back at once, as each read looks through them.
const MAX_PENDING: usize = 16;

/// The memory behind one or more arrays.
pub struct Object {
    pub dtype: DType,
    source: Option<SourceId>,
    /// Writes that `source` does not have yet. No two overlap.
    pending: SmallVec<[(Layout, Val); 1]>,
    /// How many times it has been written.
    pub version: usize,
    /// Why it cannot be written, if it cannot.
    pub frozen: Option<&'static str>,
    /// Whether it is one part of a complex array.
    pub is_part: bool,
    /// If it stands in for a view, the object that that would show, and its version then.
    viewed: Option<(usize, usize)>,
}

impl Object {
    pub fn stored(dtype: DType, source: SourceId) -> Object {
        Object {
            dtype,
            source: Some(source),
            pending: SmallVec::new(),
            version: 0,
            frozen: None,
            is_part: false,
            viewed: None,
        }
    }

    pub fn is_updated(&self) -> bool {
        self.version > 0
    }

    fn overlaps(&self, layout: &Layout) -> bool {
        self.pending.iter().any(|(region, _)| region.may_meet(layout))
    }
}

impl Binder<'_> {
    /// A new array with these elements.
    pub(super) fn new_array(&mut self, Term { val, dtype, shape }: Term) -> Array {
        let layout = Layout::contiguous(&shape);
        let pending = smallvec![(layout.clone(), val)];
        self.objects.push(Object { source: None, pending, ..Object::stored(dtype, 0) });
        Array {
            object: self.objects.len() - 1,
            layout,
            formula: Some((val, 0)),
            nature: Nature::Array,
            base: None,
            is_window: false,
        }
    }

    /// The result of a function, which is a scalar if it has no axes.
    pub(super) fn computed(&mut self, term: Term) -> Value {
        let nature = if term.shape.is_empty() { Nature::Scalar(self.known_scalar(term.val)) } else { Nature::Array };
        Value::Array(Array { nature, ..self.new_array(term) })
    }

    /// An array as it is, and a number, a scalar or a list as a new one.
    pub(super) fn array(&mut self, value: &Value) -> Checked<Array> {
        match value {
            Value::Array(array @ Array { nature: Nature::Array, .. }) => Ok(array.clone()),
            other => self.term(other).map(|term| self.new_array(term)),
        }
    }

    /// An array or a number as it is, and a list as an array.
    pub(super) fn data(&mut self, value: &Value) -> Checked<Value> {
        if value.is_numeric() { Ok(value.clone()) } else { self.as_type(value, None) }
    }

    /// Refuses any later update of the memory of `value`, for this reason.
    pub(super) fn freeze(&mut self, value: &Value, why: &'static str) {
        for part in value.whole().reals() {
            if let Value::Array(array) = part {
                self.objects[array.object].frozen = Some(why);
            }
        }
    }

    /// Whether `value` is the whole of an array that has no memory yet.
    pub(super) fn is_formula(&self, value: &Value) -> bool {
        let Value::Array(array) = value.leading() else { return false };
        let object = &self.objects[array.object];
        object.source.is_none() && object.pending.iter().any(|(region, _)| same_elements(region, &array.layout))
    }

    /// Whether the formula of `value` reads the memory that `array` has, if it has any.
    pub(super) fn reads_memory_of(&mut self, value: &Value, array: &Value) -> Checked<bool> {
        let (Value::Array(array), part @ Value::Array(_)) = (array.leading(), value.leading()) else {
            return Ok(false);
        };
        let (val, memory) = (self.term(part)?.val, self.objects[array.object].source);
        let mut reads = self.graph.ir.inputs(&[val]).into_iter().filter_map(|leaf| self.graph.leaves[leaf].read());
        Ok(reads.any(|(source, _)| Some(source) == memory))
    }

    /// The array's elements, if they are known as a formula.
    pub(super) fn formula(&mut self, array: &Array) -> Option<Val> {
        let object = &self.objects[array.object];
        if let Some((val, _)) = array.formula.filter(|&(_, version)| version == object.version) {
            return Some(val);
        }
        let &(_, val) = object.pending.iter().find(|(region, _)| same_elements(region, &array.layout))?;
        // The caller's memory rounds a half float as it is stored.
        let rounds = array.object < self.signature.buffers.len() && object.dtype.is_float();
        Some(if rounds { self.narrow(val, object.dtype) } else { val })
    }

    pub(super) fn read(&mut self, array: &Array) -> Term {
        let Object { dtype, viewed, .. } = self.objects[array.object];
        self.read_stale |= viewed.is_some_and(|(object, version)| self.objects[object].version != version);
        let val = self.formula(array).unwrap_or_else(|| {
            if array.layout.size() == 0 {
                return self.graph.ir.int(Ty::of(dtype), 0);
            }
            let object = &self.objects[array.object];
            let source = object.source.filter(|_| !object.overlaps(&array.layout));
            let source = source.unwrap_or_else(|| self.flush(array.object));
            self.graph.leaf(Leaf::Read(source, placement(&array.layout)), Ty::of(dtype))
        });
        Term { val, dtype, shape: array.layout.shape.clone() }
    }

    /// Stores `val`, which has the array's type and broadcasts to its shape.
    pub(super) fn write(&mut self, array: &Array, val: Val) -> Checked<()> {
        if array.is_window {
            let error = mistake!(Type, "cannot write through a sliding window view, which is read-only");
            return Err(error.with_hint("update the array itself, or a `.copy()` of the view"));
        }
        if array.layout.may_repeat() {
            let error = mistake!(Shape, "cannot write through a broadcast view, whose elements share memory");
            return Err(error.with_hint("assign to a new name, or update a `.copy()`"));
        }
        if self.fence.is_some_and(|fence| array.object < fence.objects) {
            let error = mistake!(Type, "an array cannot be updated under a condition that depends on the data");
            return Err(error.with_hint("write `x[...] = where(condition, new, x)`"));
        }
        let object = &mut self.objects[array.object];
        if let Some(why) = object.frozen {
            let error = mistake!(Type, "this array cannot be updated in place: {why}");
            return Err(error.with_hint("assign to a new name, or update a `.copy()`"));
        }
        self.updated_inputs.extend(array.base);
        object.version += 1;
        if let Some(same) = object.pending.iter_mut().find(|(region, _)| same_elements(region, &array.layout)) {
            same.1 = val;
        } else if array.layout.size() > 0 {
            if object.overlaps(&array.layout) {
                self.flush(array.object);
            }
            self.objects[array.object].pending.push((array.layout.clone(), val));
            // It is done now, so that the next step of a loop starts from memory and not from these formulas.
            if self.objects[array.object].pending.len() == MAX_PENDING {
                self.flush(array.object);
            }
        }
        Ok(())
    }

    /// New row-major memory with these elements. Half floats are kept unrounded.
    pub(super) fn copy_of(&mut self, value: Val, shape: &[u64], dtype: DType) -> SourceId {
        let dtype = if dtype.is_float() { Ty::of(dtype).dtype() } else { dtype };
        self.graph.source(Source::Copy { value, shape: shape.into(), dtype })
    }

    /// The object's memory with every write done.
    pub(super) fn flush(&mut self, object: usize) -> SourceId {
        let Object { dtype, mut source, .. } = self.objects[object];
        let pending = std::mem::take(&mut self.objects[object].pending);
        for (region, value) in self.as_one_write(&pending).map_or(pending, |write| smallvec![write]) {
            source = Some(match source {
                None => self.copy_of(value, &region.shape, dtype),
                Some(before) => {
                    let (before, shape) = (self.claim(before), region.shape.clone());
                    self.graph.source(Source::Write { before, value, shape, region: placement(&region) })
                }
            });
        }
        self.objects[object].source = source;
        source.expect("an object has memory or a formula")
    }

    /// Several `writes` as one, if they are of single elements that are evenly spaced, as a loop's are.
    fn as_one_write(&mut self, writes: &[(Layout, Val)]) -> Option<(Layout, Val)> {
        let [(first, start), (second, _), _, ..] = writes else { return None };
        let step = second.offset - first.offset;
        let is_next = |(at, (region, _)): (i64, &(Layout, Val))| {
            region.shape.is_empty() && region.offset == first.offset + at * step
        };
        let shape = (0..).zip(writes).all(is_next).then(|| Shape::from_slice(&[writes.len() as u64]))?;
        let position = self.index(Placement::contiguous(&shape), shape[0]);
        let value = (0..).zip(writes).skip(1).fold(*start, |earlier, (at, &(_, own)): (u64, _)| {
            let is_earlier = self.graph.ir.with(Op::Lt, position, at);
            self.graph.ir.select(is_earlier, earlier, own)
        });
        Some((Layout { shape, strides: smallvec![step], offset: first.offset }, value))
    }

    /// `source` as memory that nothing else writes. Equal copies are one source, so a second writer copies again.
    fn claim(&mut self, wanted: SourceId) -> SourceId {
        if let (Asking::StopOnCopies, &Source::Input(buffer)) = (self.asking, &self.graph.sources[wanted]) {
            let InputBuffer { dtype, bytes } = self.graph.buffers[buffer];
            let shape = Shape::from_slice(&[bytes / dtype.size() as u64]);
            let value = self.graph.leaf(Leaf::Read(wanted, Placement::contiguous(&shape)), Ty::of(dtype));
            let copy = self.graph.source(Source::Copy { value, shape, dtype });
            return self.claim(copy);
        }
        let mut source = self.claimed.get(&wanted).copied().unwrap_or(wanted);
        while let Source::Copy { ref shape, dtype, .. } = self.graph.sources[source]
            && self.claimed.insert(source, source).is_some()
        {
            let shape = shape.clone();
            let value = self.graph.leaf(Leaf::Read(source, Placement::contiguous(&shape)), Ty::of(dtype));
            source = self.copy_of(value, &shape, dtype);
        }
        self.claimed.insert(wanted, source);
        source
    }

    /// `target op= value`.
    pub(super) fn update(&mut self, op: Function, target: &Value, value: &Value) -> Checked<Value> {
        let is_list = matches!(target.form(), Some(Form::List { .. }));
        if is_list && op == Function::Add {
            return self.extend(target, value).map(|_| target.clone());
        }
        if is_list {
            return Err(mistake!(Type, "`{}=` does not take a list", op.symbol()).with_hint("assign to the name"));
        }
        let result = self.python_operator(op, target, value)?.map_or_else(|| self.call(op, &[target, value]), Ok)?;
        if target.nature() != Some(Nature::Array) {
            return Ok(result);
        }
        self.overwrite(target, &result, &format!("`{}=`", op.symbol())).map(|()| target.clone())
    }

    /// Stores in `target` the `result` of `operation`, which may not be of a higher class of type.
    pub(super) fn overwrite(&mut self, target: &Value, result: &Value, operation: &str) -> Checked<()> {
        let shape = updatable(target.whole().leading())?.layout.shape.clone();
        let (from, to) = (self.type_of(result)?.dtype, self.type_of(target)?.dtype);
        if class(from) > class(to) {
            let error = mistake!(Type, "{operation} gives {from}, which cannot update an array of {to}");
            return Err(error.with_hint("assign to a new name, or cast the right side"));
        }
        let result = self.arranged(result, &self.axes_of(target)?)?;
        let own = self.shape_of(&result)?;
        if check_fits(&own, &shape)? > 0 {
            return Err(misfit(&own, &shape));
        }
        self.store(&target.whole(), &Value::Literal(Literal::Ellipsis), &result).map(drop)
    }

    /// `target[index] = value`.
    pub(super) fn store(&mut self, target: &Value, index: &Value, value: &Value) -> Checked<Value> {
        if target.listing().is_some() {
            return self.set_item(target, index, value).map(|()| target.clone());
        }
        if let Value::Complex(parts) = target {
            // The cast reads both parts before either is written.
            let value = self.cast(value, self.type_of(target)?.dtype)?;
            parts.iter().zip(value.reals()).try_for_each(|(part, value)| self.store(part, index, value).map(drop))?;
            return Ok(target.clone());
        }
        let items = self.subscript_items(index)?;
        let Some(items) = indexing::basic(&items, target) else {
            updatable(&target.whole())?;
            return self.scatter(target, (&items, Outside::Raise), value, None).map(|()| target.clone());
        };
        if target.selection().is_some() {
            let region = self.sliced(target, &items)?;
            let value = self.arranged(value, &self.axes_of(&region)?)?;
            return self.store(&region.whole(), &Value::Literal(Literal::Ellipsis), &value).map(|_| target.clone());
        }
        let array = updatable(target)?;
        let region = Array { layout: array.layout.slice(&items)?, formula: None, ..array.clone() };
        if !matches!(value, Value::Array(same) if same.is(&region)) {
            let term = self.term_as(value, self.objects[array.object].dtype)?;
            check_fits(&term.shape, &region.layout.shape)?;
            self.write(&region, term.val)?;
        }
        Ok(target.clone())
    }

    /// Marks `copy` as standing for what in NumPy is a view of `array`. So it can neither be updated, nor be read once
    /// the array has been.
    pub(super) fn stand_in_for_view(&mut self, copy: &Value, array: &Value) {
        self.freeze(copy, "it is a view whose index depends on the data");
        for (copy, array) in copy.reals().iter().zip(array.reals()) {
            if let (Value::Array(copy), Value::Array(array)) = (copy, array) {
                let own = &self.objects[array.object];
                self.objects[copy.object].viewed = own.viewed.or(Some((array.object, own.version)));
            }
        }
    }

    pub(super) fn stands_in(&self, value: &Value) -> bool {
        matches!(value.whole().leading(), Value::Array(array) if self.objects[array.object].viewed.is_some())
    }

    /// The shape of an array, a number or a list.
    pub(super) fn shape_of(&self, value: &Value) -> Checked<Shape> {
        match value {
            Value::Array(array) => Ok(array.layout.shape.clone()),
            Value::Weak(_) => Ok(Shape::new()),
            Value::Complex(parts) => self.shape_of(&parts[0]),
            _ if value.listing().is_some() => Ok(self.nest(value)?.shape),
            other => Err(not_data(other)),
        }
    }
}

fn updatable(target: &Value) -> Checked<&Array> {
    match target {
        Value::Array(Array { nature: Nature::Scalar(Some(_)), .. }) | Value::Weak(_) => {
            Err(mistake!(Type, "only an array can be updated in place, not a number"))
        }
        Value::Array(array) => Ok(array),
        _ => Err(mistake!(Type, "only an array can be updated in place, not {}", target.describe())),
    }
}

/// Refuses a value that cannot be assigned to `target`. It may have more axes, of extent 1, and their number is given.
pub fn check_fits(value: &[u64], target: &[u64]) -> Checked<usize> {
    let extra = value.iter().take(value.len().saturating_sub(target.len())).take_while(|&&extent| extent == 1).count();
    if broadcast(&value[extra..], target).ok().as_deref() == Some(target) {
        Ok(extra)
    } else {
        Err(misfit(value, target))
    }
}

fn misfit(value: &[u64], target: &[u64]) -> Diagnostic {
    mistake!(Shape, "a value of shape {} cannot update an array of shape {}", tuple(value), tuple(target))
}
