//! Expressions that start from no array, and the call of any function of the language by its name.

use super::Expr;
use crate::dtype::DType;
use crate::syntax;
use crate::tree::{Function, Kind, Literal, MODULES};

/// Arrays that take no memory. Each has NumPy's type until [`Expr::dtype`] says otherwise.
impl Expr {
    /// The numbers from 0 up to `stop`, as `int64`.
    #[track_caller]
    pub fn arange(stop: impl Into<Expr>) -> Expr {
        Expr::call(Function::Arange, [stop.into().fixed()])
    }

    /// `count` evenly spaced numbers, from `start` to `stop`.
    #[track_caller]
    pub fn linspace(start: impl Into<Expr>, stop: impl Into<Expr>, count: impl Into<Expr>) -> Expr {
        Expr::call(Function::Linspace, [start.into(), stop.into(), count.into()])
    }

    /// A short list as an array. Its items are numbers, or arrays of one shape, which make a new first axis.
    #[track_caller]
    pub fn array(items: impl IntoIterator<Item = impl Into<Expr>>) -> Expr {
        Expr::call(Function::Array, [Expr::node(Kind::List, items.into_iter().map(|item| item.into().fixed()))])
    }

    /// The complex number or array with these parts: `Expr::complex(0, 1)` is `1j`.
    #[track_caller]
    pub fn complex(real: impl Into<Expr>, imag: impl Into<Expr>) -> Expr {
        Expr::call(Function::Complex, [real.into(), imag.into()])
    }

    /// One value, repeated to fill `shape`.
    #[track_caller]
    pub fn full(shape: impl IntoIterator<Item = impl Into<Expr>>, value: impl Into<Expr>) -> Expr {
        Expr::call(Function::Full, [Expr::tuple(shape), value.into()])
    }

    /// The identity matrix with this many rows.
    #[track_caller]
    pub fn eye(rows: impl Into<Expr>) -> Expr {
        Expr::call(Function::Eye, [rows.into()])
    }

    /// The coordinates of each element of `shape`, along a new first axis: `mgrid[:a, :b]`.
    #[track_caller]
    pub fn indices(shape: impl IntoIterator<Item = impl Into<Expr>>) -> Expr {
        Expr::call(Function::Indices, [Expr::tuple(shape)])
    }

    /// Each vector, repeated along the others. It is a tuple: see [`Expr::nth`].
    #[track_caller]
    pub fn meshgrid(vectors: impl IntoIterator<Item = impl Into<Expr>>) -> Expr {
        Expr::call(Function::Meshgrid, vectors.into_iter().map(Into::into))
    }

    /// Arrays end to end, along the first axis or [`axis`](Expr::axis).
    #[track_caller]
    pub fn concatenate(parts: impl IntoIterator<Item = impl Into<Expr>>) -> Expr {
        Expr::call(Function::Concatenate, [Expr::tuple(parts)])
    }

    /// Arrays of one shape side by side, along a new axis that is the first or [`axis`](Expr::axis).
    #[track_caller]
    pub fn stack(parts: impl IntoIterator<Item = impl Into<Expr>>) -> Expr {
        Expr::call(Function::Stack, [Expr::tuple(parts)])
    }

    /// The sum of products that `subscripts` describes, as in `"ij,j->i"`.
    #[track_caller]
    pub fn einsum(subscripts: &str, operands: impl IntoIterator<Item = impl Into<Expr>>) -> Expr {
        Expr::call(Function::Einsum, [Expr::string(subscripts)].into_iter().chain(operands.into_iter().map(Into::into)))
    }
}

/// Whatever text can call, by name.
impl Expr {
    /// A call of the function with this name in `numpy`, or with this whole name in `scipy`, `math` or `builtins`.
    ///
    /// ```
    /// use fusefold::Expr;
    ///
    /// let gaps = Expr::function("subtract.outer", [Expr::arange(3), Expr::arange(2)]);
    /// let flat = Expr::function("ravel", [gaps]).keyword("order", Expr::string("F"));
    /// assert_eq!(flat.to_vec::<i64>()?, [0, 1, 2, -1, 0, 1]);
    /// # Ok::<(), fusefold::Error>(())
    /// ```
    #[track_caller]
    pub fn function(name: &str, args: impl IntoIterator<Item = impl Into<Expr>>) -> Expr {
        let mut path: Vec<&str> = name.split('.').collect();
        let (last, root) =
            (path.pop().unwrap_or_default(), MODULES.iter().find(|module| path.first() == Some(&module.0)));
        let mut callee = Expr::node(Kind::Module(root.map_or("numpy", |module| module.1).into()), []);
        for name in &path[root.iter().len()..] {
            callee = callee.attribute(name);
        }
        let callee = Expr::node(Kind::Method(last.into()), [callee]);
        Expr::node(Kind::Invoke, [callee].into_iter().chain(args.into_iter().map(Into::into)))
    }

    /// `self.name`, such as the `eps` of a call of `finfo`.
    #[track_caller]
    pub fn attribute(&self, name: &str) -> Expr {
        let misnamed = Kind::Invalid("an attribute's name must be one that Python allows");
        Expr::node(if syntax::is_name(name) { Kind::Attribute(name.into()) } else { misnamed }, [self.clone()])
    }

    /// `self[index]`: one item of a function's several results.
    #[track_caller]
    pub fn nth(&self, index: i64) -> Expr {
        Expr::call(Function::Subscript, [self.clone(), index.into()])
    }

    /// This expression, once `effect` has been evaluated: a call such as `copyto`, which has no value of its own.
    #[track_caller]
    pub fn after(&self, effect: Expr) -> Expr {
        Expr::node(Kind::Block, [effect, self.clone()])
    }

    /// A string, as an argument.
    #[track_caller]
    pub fn string(text: &str) -> Expr {
        Expr::node(Kind::String(text.into()), [])
    }

    /// A tuple, as an argument.
    #[track_caller]
    pub fn tuple(items: impl IntoIterator<Item = impl Into<Expr>>) -> Expr {
        Expr::node(Kind::Tuple, items.into_iter().map(Into::into))
    }

    /// `None`, as an argument.
    #[track_caller]
    pub fn none() -> Expr {
        Expr::literal(Literal::None)
    }
}

/// A type, as an argument.
impl From<DType> for Expr {
    #[track_caller]
    fn from(dtype: DType) -> Expr {
        Expr::literal(Literal::DType(dtype))
    }
}
