//! The Rust front end: lazy expressions that flatten to the same tree as text does.

mod arrays;
mod flatten;
mod methods;
mod operators;
mod program;
mod reducer;
mod spec;
#[cfg(test)]
mod tests;
pub mod trace;

use std::any::Any;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::syntax;
use crate::tree::{Function, Kind, Literal, Number};

pub(crate) use flatten::flatten;
pub use methods::Axes;
pub(crate) use methods::methods;
pub(crate) use operators::operators;
pub use program::Program;
pub use reducer::Reducer;
pub use spec::Spec;

/// A value that an expression holds for one of its inputs.
#[derive(Clone)]
pub(crate) enum Operand {
    /// Only the `api` module, which makes these, knows what they are.
    Tensor(Arc<dyn Any + Send + Sync>),
    Number(Number),
}

/// A formula over tensors or named inputs, computed only when it is evaluated.
///
/// Building one never fails: a mistake is reported by the evaluation, with the line that made it. It reads its tensors
/// each time it is evaluated, and is cheap to clone. The methods have NumPy's names, and keyword arguments follow as
/// further methods.
///
/// ```
/// use fusefold::Expr;
///
/// let x = Expr::input("x");
/// let centred = &x - x.mean().axis(1).keepdims();
/// assert_eq!(centred.abs().max().to_string(), "max(abs(x - mean(x, axis=1, keepdims=True)))");
/// ```
#[derive(Clone)]
#[must_use = "an expression does nothing until it is evaluated"]
pub struct Expr(Arc<Link>);

struct Link {
    content: Content,
    args: SmallVec<[Expr; 3]>,
    caller: &'static Location<'static>,
}

enum Content {
    Node(Kind),
    Named(Arc<str>),
    Operand(Operand),
    /// An input, by position, of one of a reducer's formulas.
    Parameter(usize),
}

impl Drop for Link {
    /// Takes the operands apart in a loop, as a long chain would overflow the stack.
    fn drop(&mut self) {
        while let Some(arg) = self.args.pop() {
            if !arg.0.args.is_empty()
                && let Some(mut link) = Arc::into_inner(arg.0)
            {
                self.args.append(&mut link.args);
            }
        }
    }
}

impl Expr {
    /// The input with this name, whose data is given later to a [`Program`].
    #[track_caller]
    pub fn input(name: &str) -> Expr {
        if syntax::is_name(name) {
            Expr::new(Content::Named(name.into()), [])
        } else {
            Expr::node(Kind::Invalid("an input's name must be one that Python allows for a variable"), [])
        }
    }

    #[track_caller]
    pub(crate) fn holding(operand: Operand) -> Expr {
        Expr::new(Content::Operand(operand), [])
    }

    #[track_caller]
    fn new(content: Content, args: impl IntoIterator<Item = Expr>) -> Expr {
        Expr(Arc::new(Link { content, args: args.into_iter().collect(), caller: Location::caller() }))
    }

    #[track_caller]
    fn node(kind: Kind, args: impl IntoIterator<Item = Expr>) -> Expr {
        Expr::new(Content::Node(kind), args)
    }

    #[track_caller]
    pub(crate) fn call(function: Function, args: impl IntoIterator<Item = Expr>) -> Expr {
        Expr::node(Kind::Call(function), args)
    }

    #[track_caller]
    pub(crate) fn literal(literal: Literal) -> Expr {
        Expr::node(Kind::Literal(literal), [])
    }

    /// This expression, with a float as a literal: part of the structure, where it can shape the code.
    #[track_caller]
    fn fixed(self) -> Expr {
        match self.0.content {
            Content::Operand(Operand::Number(number)) => Expr::literal(Literal::Number(number)),
            _ => self,
        }
    }
}

impl From<&Expr> for Expr {
    fn from(expr: &Expr) -> Expr {
        expr.clone()
    }
}

/// A float is an argument of the compiled code, so a new value costs nothing. Other numbers are part of the code.
impl<T: Into<Number>> From<T> for Expr {
    #[track_caller]
    fn from(number: T) -> Expr {
        match number.into() {
            number @ Number::Float(_) => Expr::new(Content::Operand(Operand::Number(number)), []),
            number => Expr::literal(Literal::Number(number)),
        }
    }
}

/// `N` expressions: an array, or a tuple, of anything that converts to one.
pub trait IntoExprs<const N: usize> {
    /// Converts each.
    #[track_caller]
    fn into_exprs(self) -> [Expr; N];
}

impl<T: Into<Expr>, const N: usize> IntoExprs<N> for [T; N] {
    fn into_exprs(self) -> [Expr; N] {
        self.map(Into::into)
    }
}

macro_rules! tuples {
    ($($count:literal: $($item:ident)+;)+) => {$(
        impl<$($item: Into<Expr>),+> IntoExprs<$count> for ($($item,)+) {
            #[expect(non_snake_case)]
            fn into_exprs(self) -> [Expr; $count] {
                let ($($item,)+) = self;
                [$($item.into()),+]
            }
        }
    )+};
}

tuples! {
    1: A;
    2: A B;
    3: A B C;
    4: A B C D;
    5: A B C D E;
    6: A B C D E F;
    7: A B C D E F G;
    8: A B C D E F G H;
}

/// So that one array's shape can be given to another's `reshape`.
impl From<&usize> for Number {
    fn from(&extent: &usize) -> Number {
        extent.into()
    }
}

/// As the text of a [`Program`].
impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&Program::from(self.clone()), f)
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
