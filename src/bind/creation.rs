//! New arrays: constants, and conversions and copies of what is given.

use super::args::Args;
use super::rules::formula;
use super::value::Value;
use super::{Binder, views};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::graph::{Leaf, Placement, Source};
use crate::ir::{Ty, Val};
use crate::layout::Index;
use crate::tree::Literal;

impl Binder<'_> {
    /// The numbers at `placement` among `count` in a row, in 32 bits where those hold them and one more.
    pub(super) fn index(&mut self, placement: Placement, count: u64) -> Val {
        let source = self.graph.source(Source::Index);
        self.graph.leaf(Leaf::Read(source, placement), if count < u32::MAX.into() { Ty::U32 } else { Ty::U64 })
    }

    /// `zeros`, `ones` and their `_like` forms.
    pub(super) fn filled(&mut self, args: &Args, value: u8) -> Checked<Value> {
        let value = self.constant(f64::from(value));
        self.full(args, &value)
    }

    /// `value` in the shape and type that the call names, or else that its array `a` has.
    pub(super) fn full(&mut self, args: &Args, value: &Value) -> Checked<Value> {
        let model = args.get("a").unwrap_or(value);
        if let Some(selection) = args.get("a").and_then(Value::selection).filter(|_| args.get("shape").is_none()) {
            let value = self.arranged(value, &selection.axes)?;
            return self.within(model, |it, whole| it.full(&args.on(whole), &value));
        }
        let shape = args.get("shape").map_or_else(|| self.shape_of(&args[0]), views::shape)?;
        let cast = self.cast(value, args.dtype()?.map_or_else(|| self.own_type(model), Ok)?)?;
        let repeated = self.broadcast_to(&cast, &shape)?;
        self.copy(&repeated)
    }

    /// `a.fill(value)` and `copyto(a, value)`.
    pub(super) fn fill(&mut self, args: &Args) -> Checked<Value> {
        let (array, mut value) = (&args[0], args[1].clone());
        if let Some(mask) = args.get("where") {
            value = formula!(self, Where(mask, (self.cast(&value, self.own_type(array)?)?), array));
        }
        self.store(array, &Value::Literal(Literal::Ellipsis), &value).map(|_| Value::NONE)
    }

    /// An explicit cast, which is where a half float is rounded.
    pub(super) fn cast(&mut self, value: &Value, dtype: DType) -> Checked<Value> {
        if value.selection().is_some() {
            return self.within(value, |it, whole| it.cast(whole, dtype));
        }
        if dtype.is_complex() || self.type_of(value)?.dtype.is_complex() {
            return self.complex_cast(value, dtype);
        }
        let mut term = self.term_as(value, dtype)?;
        if dtype.is_float() {
            term.val = self.narrow(term.val, dtype);
        }
        Ok(self.computed(term))
    }

    pub(super) fn copy(&mut self, value: &Value) -> Checked<Value> {
        self.within(value, |it, whole| {
            it.each_part(whole, |it, part| it.term(part).map(|term| Value::Array(it.new_array(term))))
        })
    }

    /// An array of this type: `value` itself, if it is one.
    pub(super) fn as_type(&mut self, value: &Value, dtype: Option<DType>) -> Checked<Value> {
        if value.listing().is_some() && value.items().iter().any(|item| item.selection().is_some()) {
            let rows =
                value.items().iter().map(|item| self.sliced(item, &[Index::NewAxis])).collect::<Checked<Vec<_>>>()?;
            return self.joined(&rows, 0).and_then(|stacked| self.as_type(&stacked, dtype));
        }
        let own = self.type_of(value)?;
        let value = match dtype {
            Some(dtype) if own.weak || dtype != own.dtype => &self.cast(value, dtype)?,
            _ => value,
        };
        self.within(value, |it, whole| it.each_part(whole, |it, part| it.array(part).map(Value::Array)))
    }

    pub(super) fn astype(&mut self, args: &Args) -> Checked<Value> {
        match args.dtype()? {
            _ if self.flag(args, "copy")? == Some(false) => self.asarray(args),
            Some(dtype) => self.cast(&args[0], dtype),
            None => Err(mistake!(Type, "`astype` needs a type such as `float32`")),
        }
    }

    pub(super) fn asarray(&mut self, args: &Args) -> Checked<Value> {
        let array = self.as_type(&args[0], args.dtype()?)?;
        if self.flag(args, "copy")? == Some(true) { self.copy(&array) } else { Ok(array) }
    }

    /// `np.array`, which copies unless it is told not to.
    pub(super) fn new_from(&mut self, args: &Args) -> Checked<Value> {
        let array = self.asarray(args)?;
        let array = if args.given("copy").is_none() { self.copy(&array)? } else { array };
        self.padded(&array, args.get("ndmin").map_or(Ok(0), |rank| rank.count("`ndmin`"))? as usize)
    }

    pub(super) fn ascontiguousarray(&mut self, args: &Args) -> Checked<Value> {
        let array = self.asarray(args)?;
        let array = self.padded(&array, 1)?;
        if self.layout_of(&array)?.is_contiguous() { Ok(array) } else { self.copy(&array) }
    }
}
