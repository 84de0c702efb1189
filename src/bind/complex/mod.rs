//! Complex numbers, as pairs of real ones. Nothing after binding knows of them.
//!
//! A complex array is two real arrays of one shape and type. Those of an input are views of its buffer, read as floats,
//! with every stride doubled. A view of the pair is the pair of the views, so `z.real` is a view too.

mod functions;
mod product;
mod real;
mod recurrence;
mod rules;

use std::rc::Rc;

pub use self::product::ComplexProduct;
pub use self::recurrence::ComplexRecurrence;
use super::args::Args;
use super::promotion::promote;
use super::rules::formula;
use super::value::{Array, Value};
use super::{Binder, View};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::layout::Layout;

impl Value {
    /// The caller's array, which is the input `base` if it is one.
    pub fn of(view: &View, base: Option<usize>) -> Value {
        let array = |layout| Value::Array(Array { layout, base, ..Array::of(view) });
        match view.dtype.is_complex() {
            true => Value::Complex(Rc::new([0, 1].map(|part| array(view.layout.part(part))))),
            false => array(view.layout.clone()),
        }
    }

    /// Its real part, if it is complex. That has the shape and the nature of the whole.
    pub fn leading(&self) -> &Value {
        if let Value::Complex(parts) = self { &parts[0] } else { self }
    }

    /// The real values that it is made of: its parts, or else itself.
    pub fn reals(&self) -> &[Value] {
        if let Value::Complex(parts) = self { &parts[..] } else { std::slice::from_ref(self) }
    }
}

impl Binder<'_> {
    /// The complex value with these parts, which nothing else may hold.
    pub(super) fn pair(&mut self, parts: [Value; 2]) -> Value {
        for part in &parts {
            if let Value::Array(array) = part {
                self.objects[array.object].is_part = true;
            }
        }
        Value::Complex(Rc::new(parts))
    }

    /// The real and the imaginary part. That of a real value is the number 0.
    pub(super) fn parts(&mut self, value: &Value) -> Checked<[Value; 2]> {
        Ok(match value {
            Value::Complex(parts) => (**parts).clone(),
            _ if value.listing().is_some() && self.type_of(value)?.dtype.is_complex() => {
                let dtype = self.own_type(value)?.part();
                let [re, im] = self.parts_of_items(value)?.map(|items| self.cast(&items, dtype));
                [re?, im?]
            }
            _ => [value.clone(), Value::int(0)],
        })
    }

    /// Nested lists of the real parts and of the imaginary parts. Their depth has been checked.
    fn parts_of_items(&mut self, value: &Value) -> Checked<[Value; 2]> {
        if value.listing().is_none() {
            return Ok([self.part_of(value, 0)?, self.part_of(value, 1)?]);
        }
        let items = value.items().iter().map(|item| self.parts_of_items(item)).collect::<Checked<Vec<_>>>()?;
        Ok([0, 1].map(|part| Value::tuple(items.iter().map(|item| item[part].clone()))))
    }

    /// `real` and `imag`, as parts 0 and 1.
    pub(super) fn part_of(&mut self, value: &Value, part: usize) -> Checked<Value> {
        match self.data(value)? {
            Value::Complex(parts) => Ok(parts[part].clone()),
            real if part == 0 => Ok(real),
            Value::Weak(_) => Ok(Value::int(0)),
            real => {
                let zeros = formula!(self, ZerosLike(real));
                self.freeze(&zeros, "a real array has no imaginary part");
                Ok(zeros)
            }
        }
    }

    /// `change` of a real value, or of each part of a complex one.
    pub(super) fn each_part(
        &mut self,
        value: &Value,
        mut change: impl FnMut(&mut Self, &Value) -> Checked<Value>,
    ) -> Checked<Value> {
        if !self.type_of(value)?.dtype.is_complex() {
            return change(self, value);
        }
        let [re, im] = self.parts(value)?.map(|part| change(self, &part));
        Ok(self.pair([re?, im?]))
    }

    /// Whether each element is true.
    pub(super) fn nonzero(&mut self, value: &Value) -> Checked<Value> {
        let [re, im] = self.parts(value)?;
        Ok(formula!(self, LogicalOr(re, im)))
    }

    /// A cast from or to a complex type. To a real one it drops the imaginary part, as in NumPy.
    pub(super) fn complex_cast(&mut self, value: &Value, dtype: DType) -> Checked<Value> {
        if !dtype.is_complex() {
            let real = if dtype == DType::Bool { self.nonzero(value)? } else { self.part_of(value, 0)? };
            return self.cast(&real, dtype);
        }
        let [re, im] = self.parts(value)?.map(|part| self.cast(&part, dtype.part()));
        self.complex_formula(&[&Value::Complex(Rc::new([re?, im?]))], dtype.part(), |z| z[0])
    }

    /// Python's `complex`. Of arrays, it has the least type that holds both.
    pub(super) fn new_complex(&mut self, args: &Args) -> Checked<Value> {
        let (real, imag) = (&args[0], &args.get("imag").cloned().unwrap_or(Value::int(0)));
        if self.type_of(imag)?.dtype.is_complex()
            || (self.type_of(real)?.dtype.is_complex() && args.get("imag").is_some())
        {
            return Err(mistake!(Type, "the two parts given to `complex` must be real"));
        }
        let mut parts = if args.get("imag").is_some() { [real.clone(), imag.clone()] } else { self.parts(real)? };
        let dtype = if self.broadcast_shape(&parts)?.is_empty() {
            let [re, im] = parts.map(|part| self.python_number(&part, DType::F64));
            parts = [re?, im?];
            self.float_type_of(&parts.each_ref())?
        } else {
            promote(self.float_type_of(&parts.each_ref())?, DType::F32)
        };
        let are_numbers = parts.iter().all(|part| matches!(part, Value::Weak(_)));
        self.complex_formula(&[&Value::Complex(Rc::new(parts))], if are_numbers { DType::F64 } else { dtype }, |z| z[0])
    }

    pub(super) fn angle(&mut self, args: &Args) -> Checked<Value> {
        let [re, im] = self.parts(&args[0])?;
        let radians = formula!(self, Arctan2(im, re));
        Ok(if self.flag(args, "deg")? == Some(true) { formula!(self, Degrees(radians)) } else { radians })
    }

    /// The layout that NumPy's array would have, where the parts of a complex one alternate in memory.
    pub(super) fn layout_of(&mut self, value: &Value) -> Checked<Layout> {
        let value = self.data(value)?;
        if value.selection().is_some() {
            return self.extents(&value).map(|extents| Layout::contiguous(&extents));
        }
        let Array { object, layout, .. } = self.array(value.leading())?;
        let is_input = object < self.signature.buffers.len();
        Ok(match value {
            Value::Complex(_) if is_input => layout.whole(),
            Value::Array(_) if self.objects[object].is_part && !is_input => layout.part(0),
            _ => layout,
        })
    }
}
