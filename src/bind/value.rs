//! What a node can evaluate to.

use std::rc::Rc;
use std::sync::Arc;

use super::View;
use super::selection::Selection;
use super::sequence::{Form, Sequence};
use crate::diagnostic::{Checked, Lack, mistake};
use crate::dtype::DType;
use crate::graph::Placement;
use crate::ir::{Scalar, Ty, Val};
use crate::layout::{Layout, Shape};
use crate::tree::{Function, Literal};

/// How a number reaches kernels. A formula of several is a constant only if all are, so the greatest decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Passing {
    /// In their source, as it is the same in every call.
    Constant,
    Parameter,
}

/// A Python number that does not depend on any array's elements.
#[derive(Clone, Copy, Debug)]
pub enum Weak {
    Int {
        value: i128,
        passing: Passing,
    },
    /// A `Bool`, `I64` or `F64` of `Binder::host`.
    Host {
        val: Val,
        passing: Passing,
    },
}

impl Weak {
    pub fn size(count: u64) -> Weak {
        Weak::Int { value: count.into(), passing: Passing::Parameter }
    }

    pub fn passing(self) -> Passing {
        let (Weak::Int { passing, .. } | Weak::Host { passing, .. }) = self;
        passing
    }
}

/// The elements of an array as they are at one moment.
#[derive(Clone, Debug)]
pub struct Term {
    pub val: Val,
    pub dtype: DType,
    pub shape: Shape,
}

/// What an [`Array`] would be in Python.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Nature {
    Array,
    /// One of NumPy's scalars, which `+=` replaces instead of changing, and its value if no data decides that.
    Scalar(Option<Scalar>),
    /// A Python float or integer that data decides, such as `float(sum(x))` or `len(x[mask])`.
    Weak,
}

/// A reference to elements of an object, as a NumPy array is: it sees later updates.
#[derive(Clone, Debug)]
pub struct Array {
    pub object: usize,
    pub layout: Layout,
    /// Its elements as a formula, and the version of the object that this holds for.
    pub formula: Option<(Val, usize)>,
    pub nature: Nature,
    /// The input that it is a view of.
    pub base: Option<usize>,
    /// Whether it is a sliding window view, or a view of one. Those are read-only.
    pub is_window: bool,
}

impl Array {
    pub fn of(view: &View) -> Array {
        Array {
            object: view.buffer,
            layout: view.layout.clone(),
            formula: None,
            nature: Nature::Array,
            base: None,
            is_window: false,
        }
    }

    /// Whether both are the same elements in the same arrangement.
    pub fn is(&self, other: &Array) -> bool {
        self.object == other.object && same_elements(&self.layout, &other.layout)
    }
}

pub fn placement(layout: &Layout) -> Placement {
    Placement::new(layout.offset, &layout.shape, &layout.strides)
}

pub fn same_elements(a: &Layout, b: &Layout) -> bool {
    a.shape == b.shape && placement(a) == placement(b)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Callable {
    Table(Function),
    /// The same, as the module `math` has it: a function of Python floats.
    Math(Function),
    /// A place in `Frames::closures`.
    Defined(usize),
}

#[derive(Clone, Debug)]
pub enum Value {
    Weak(Weak),
    Array(Array),
    Selection(Rc<Selection>),
    /// The real and the imaginary part: two numbers, two arrays or two selections.
    Complex(Rc<[Value; 2]>),
    /// Never a number.
    Literal(Literal),
    String(Arc<str>),
    Sequence(Rc<Sequence>),
    Callable(Callable),
    /// A dotted name: a module, or something in one that has no other value here.
    Path(Arc<str>),
    /// What `finfo` or `iinfo` gives.
    Limits(DType),
}

impl Value {
    pub const NONE: Value = Value::Literal(Literal::None);

    pub fn int(value: i128) -> Value {
        Value::Weak(Weak::Int { value, passing: Passing::Constant })
    }

    /// An integer that may differ from call to call, as a size does.
    pub fn size(value: impl Into<i128>) -> Value {
        Value::Weak(Weak::Int { value: value.into(), passing: Passing::Parameter })
    }

    pub fn dtype(dtype: DType) -> Value {
        Value::Literal(Literal::DType(dtype))
    }

    pub fn is_none(&self) -> bool {
        matches!(self, Value::Literal(Literal::None))
    }

    /// Whether it is a number or an array.
    pub fn is_numeric(&self) -> bool {
        matches!(self, Value::Weak(_) | Value::Array(_) | Value::Selection(_) | Value::Complex(_))
    }

    /// What it would be in Python, if it is an array or a scalar of NumPy's.
    pub fn nature(&self) -> Option<Nature> {
        match self.leading() {
            Value::Array(array) => Some(array.nature),
            Value::Selection(_) => Some(Nature::Array),
            _ => None,
        }
    }

    /// What it is, for a message.
    pub fn describe(&self) -> String {
        String::from(match self {
            Value::Weak(Weak::Int { .. }) => "an integer",
            Value::Weak(_) | Value::Literal(Literal::Number(_)) => "a float or a bool",
            Value::Array(_) => "an array",
            Value::Selection(_) => "a selection",
            Value::Complex(_) => "a complex value",
            Value::Literal(Literal::DType(_)) => "a type",
            Value::Literal(Literal::None) => "`None`",
            Value::Literal(Literal::Ellipsis) => "`...`",
            Value::String(_) => "a string",
            Value::Sequence(sequence) => match sequence.form {
                Form::Tuple => "a tuple",
                Form::List { .. } => "a list",
                Form::Iterator => "a range or a generator",
                Form::Slice => "a slice",
                Form::Zip => "a `zip` or an `enumerate`",
            },
            Value::Callable(_) => "a function",
            Value::Path(path) => return format!("`{path}`, which is a module or is not supported"),
            Value::Limits(_) => "a type's limits",
        })
    }

    /// An integer that is known before the data is. One past 64 bits saturates, which keeps it out of every range.
    pub fn integer(&self, role: &str) -> Checked<i64> {
        let exact = match self {
            &Value::Weak(Weak::Int { value, .. }) => value,
            Value::Array(Array { nature: Nature::Scalar(Some(known)), .. })
                if !known.ty.is_float() && known.ty != Ty::Bool =>
            {
                known.to_int()
            }
            Value::Array(array)
                if array.layout.shape.is_empty() && !matches!(array.nature, Nature::Scalar(Some(_))) =>
            {
                let error = mistake!(Type, "only the data knows {role}").lacking(Lack::Integer(array.object));
                return Err(error.with_hint("give the integer as a number, not as an array"));
            }
            _ => return Err(mistake!(Type, "{role} must be an integer, not {}", self.describe())),
        };
        Ok(exact.clamp((-i64::MAX).into(), i64::MAX.into()) as i64)
    }

    pub fn integers(&self, role: &str) -> Checked<Vec<i64>> {
        self.items().iter().map(|item| item.integer(role)).collect()
    }

    /// An integer that cannot be negative.
    pub fn count(&self, role: &str) -> Checked<u64> {
        let count = self.integer(role)?;
        count.try_into().map_err(|_| mistake!(Shape, "{role} cannot be negative, but is {count}"))
    }
}
