//! The methods of expressions and tensors: the table's functions, keyword arguments, views and updates.

use std::borrow::Cow;
use std::ops::RangeFull;

use super::{Content, Expr};
use crate::dtype::DType;
use crate::layout::Index;
use crate::tree::{Function, Kind, Literal, functions};

macro_rules! methods {
    ($array:ident { $(
        $(#[$doc:meta])*
        $variant:ident $name:ident($first:ident $(, $arg:ident)* $(; $($optional:ident),*)*)
        $($alias:literal)* => $rule:expr;
    )+ }) => {
        /// NumPy's functions. A reduction is over every axis until [`Expr::axis`] says otherwise.
        impl $array {
            $(
                $(#[$doc])*
                #[track_caller]
                pub fn $name(&self $(, $arg: impl Into<Expr>)*) -> Expr {
                    Expr::tabled(Function::$variant, [self.into() $(, $arg.into())*])
                }
            )+

            /// Limits each element to lie from `min` to `max`.
            #[track_caller]
            pub fn clip(&self, min: impl Into<Expr>, max: impl Into<Expr>) -> Expr {
                Expr::call(Function::Clip, [self.into(), min.into(), max.into()])
            }

            /// Converts to another type.
            #[track_caller]
            pub fn astype(&self, dtype: DType) -> Expr {
                Expr::call(Function::Astype, [self.into(), dtype.into()])
            }

            /// A subscript with arrays of integers or masks: `x.at((&i, ..))` is `x[i, :]`, and `x.at([x.less(0)])` is
            /// `x[x < 0]`. It can be [assigned](Self::assign) to.
            #[track_caller]
            pub fn at<const N: usize>(&self, items: impl $crate::dsl::IntoExprs<N>) -> Expr {
                Expr::call(Function::Subscript, [self.into(), Expr::tuple(items.into_exprs())])
            }

            /// When evaluated, sets the main diagonal in place, and has the array's new value.
            #[track_caller]
            pub fn fill_diagonal(&self, value: impl Into<Expr>) -> Expr {
                let array = Expr::from(self);
                array.after(Expr::call(Function::FillDiagonal, [array.clone(), value.into()]))
            }

            /// `self[...] = value`: when evaluated, updates this array in place, and has its new value.
            ///
            /// On `u.slice(..)` it updates that part of `u`, and has the value of all of `u`. Whatever is evaluated
            /// later in the same call, from left to right, sees the update.
            #[track_caller]
            pub fn assign(&self, value: impl Into<Expr>) -> Expr {
                Expr::from(self).store(value.into())
            }
        }
    };
}
pub(crate) use methods;

macro_rules! of_expr {
    (methods $table:tt others $others:tt) => {
        methods!(Expr $table);
    };
}
functions!(of_expr);

/// One axis, or an array or slice of them. A negative axis counts from the end.
#[derive(Clone, Debug)]
pub struct Axes(Expr);

impl From<i64> for Axes {
    #[track_caller]
    fn from(axis: i64) -> Axes {
        Axes(axis.into())
    }
}

impl From<&[i64]> for Axes {
    #[track_caller]
    fn from(axes: &[i64]) -> Axes {
        Axes(Expr::tuple(axes.iter().copied()))
    }
}

impl<const N: usize> From<[i64; N]> for Axes {
    #[track_caller]
    fn from(axes: [i64; N]) -> Axes {
        Axes(Expr::tuple(axes))
    }
}

/// Keyword arguments. Each applies to the call that it follows.
impl Expr {
    /// The axes to reduce: `x.sum().axis(1)`, `x.max().axis([0, -1])`.
    #[track_caller]
    pub fn axis(self, axes: impl Into<Axes>) -> Expr {
        self.keyword("axis", axes.into().0)
    }

    /// Keeps the reduced axes, with extent 1.
    #[track_caller]
    pub fn keepdims(self) -> Expr {
        self.keyword("keepdims", true)
    }

    /// The type of the result. A reduction converts its elements to it.
    #[track_caller]
    pub fn dtype(self, dtype: DType) -> Expr {
        self.keyword("dtype", dtype)
    }

    /// What a variance takes from the count before dividing by it.
    #[track_caller]
    pub fn ddof(self, ddof: impl Into<Expr>) -> Expr {
        self.keyword("ddof", ddof)
    }

    /// The order of a norm, such as 1 or `f64::INFINITY`.
    #[track_caller]
    pub fn ord(self, ord: impl Into<Expr>) -> Expr {
        self.keyword("ord", ord.into().fixed())
    }

    /// The decimal places that `round` keeps.
    #[track_caller]
    pub fn decimals(self, decimals: i64) -> Expr {
        self.keyword("decimals", decimals)
    }

    /// The weights of an `average`, a `bincount` or a histogram.
    #[track_caller]
    pub fn weights(self, weights: impl Into<Expr>) -> Expr {
        self.keyword("weights", weights)
    }

    /// Reduces the elements of each key under `size` by themselves. With [`Expr::none`], the data is asked for the size.
    #[track_caller]
    pub fn by(self, keys: impl Into<Expr>, size: impl Into<Expr>) -> Expr {
        self.keyword("by", keys).keyword("size", size)
    }

    /// NumPy's `where`: only the elements where `mask` is true count.
    #[track_caller]
    pub fn only(self, mask: impl Into<Expr>) -> Expr {
        self.keyword("where", mask)
    }

    /// The value that a sum, a product or an extremum starts from.
    #[track_caller]
    pub fn initial(self, value: impl Into<Expr>) -> Expr {
        self.keyword("initial", value)
    }

    /// The bins of a histogram: their number, or their edges.
    #[track_caller]
    pub fn bins(self, bins: impl Into<Expr>) -> Expr {
        self.keyword("bins", bins)
    }

    /// What the equal bins of a histogram span. Like an exponent, a number here is part of the plan.
    #[track_caller]
    pub fn range(self, first: impl Into<Expr>, last: impl Into<Expr>) -> Expr {
        self.keyword("range", Expr::tuple([first.into().fixed(), last.into().fixed()]))
    }

    /// The mode of `take` or `pad`, such as `"wrap"`.
    #[track_caller]
    pub fn mode(self, mode: &str) -> Expr {
        self.keyword("mode", Expr::string(mode))
    }

    /// How a `quantile` or a `percentile` is taken between two elements, such as `"lower"`.
    #[track_caller]
    pub fn method(self, method: &str) -> Expr {
        self.keyword("method", Expr::string(method))
    }

    /// Any other, by NumPy's name: `x.triu().keyword("k", 1)`.
    #[track_caller]
    pub fn keyword(self, name: impl Into<Cow<'static, str>>, value: impl Into<Expr>) -> Expr {
        let Content::Node(kind @ (Kind::Call(_) | Kind::Reduce(_) | Kind::Scan(_) | Kind::Invoke)) = &self.0.content
        else {
            return Expr::node(
                Kind::Invalid("a keyword such as `axis` must follow a call, as in `x.sum().axis(0)`"),
                [],
            );
        };
        let keyword = Expr::node(Kind::Keyword(name.into()), [value.into()]);
        Expr::node(kind.clone(), self.0.args.iter().cloned().chain([keyword]))
    }
}

/// An item of [`Expr::at`].
impl From<Index> for Expr {
    #[track_caller]
    fn from(item: Index) -> Expr {
        let none = Expr::none();
        let bound = |bound: Option<i64>| bound.map_or_else(|| none.clone(), Expr::from);
        match item {
            Index::At(position) => position.into(),
            Index::Range { start, stop, step } => {
                Expr::node(Kind::Slice, [start, stop, (step != 1).then_some(step)].map(bound))
            }
            Index::NewAxis => none,
            Index::Ellipsis => Expr::literal(Literal::Ellipsis),
        }
    }
}

/// `:`, as an item of [`Expr::at`].
impl From<RangeFull> for Expr {
    #[track_caller]
    fn from(all: RangeFull) -> Expr {
        Index::from(all).into()
    }
}

/// Views and sizes.
impl Expr {
    /// A subscript: `x.slice(s![1..-1, ..;2])` is `x[1:-1, ::2]`.
    #[track_caller]
    pub fn slice(&self, items: impl AsRef<[Index]>) -> Expr {
        Expr::call(Function::Subscript, [self.clone(), Expr::tuple(items.as_ref().iter().copied())])
    }

    /// `.T`: the axes in the opposite order.
    #[track_caller]
    pub fn t(&self) -> Expr {
        Expr::call(Function::Transpose, [self.clone()])
    }

    /// The axes in this order.
    #[track_caller]
    pub fn transpose(&self, axes: impl Into<Axes>) -> Expr {
        Expr::call(Function::Transpose, [self.clone(), axes.into().0])
    }

    /// Two axes exchanged.
    #[track_caller]
    pub fn swapaxes(&self, axis1: i64, axis2: i64) -> Expr {
        Expr::call(Function::Swapaxes, [self.clone(), axis1.into(), axis2.into()])
    }

    /// The same elements, in row-major order, with another shape. One extent may be -1.
    #[track_caller]
    pub fn reshape(&self, shape: impl IntoIterator<Item = impl Into<Expr>>) -> Expr {
        Expr::call(Function::Reshape, [self.clone(), Expr::tuple(shape)])
    }

    /// A read-only view that repeats the elements to fill `shape`.
    #[track_caller]
    pub fn broadcast_to(&self, shape: impl IntoIterator<Item = impl Into<Expr>>) -> Expr {
        Expr::call(Function::BroadcastTo, [self.clone(), Expr::tuple(shape)])
    }

    /// `.shape[axis]`, as a number.
    #[track_caller]
    pub fn shape(&self, axis: i64) -> Expr {
        Expr::call(Function::Shape, [self.clone()]).nth(axis)
    }

    /// The count of elements, as a number.
    #[track_caller]
    pub fn size(&self) -> Expr {
        Expr::call(Function::Size, [self.clone()])
    }

    /// A call from the table. An exponent is structure, as `x ** 2.0` is far cheaper than a general power.
    #[track_caller]
    pub(crate) fn tabled<const N: usize>(function: Function, args: [Expr; N]) -> Expr {
        let fix = |(at, arg): (usize, Expr)| if function == Function::Power && at == 1 { arg.fixed() } else { arg };
        Expr::call(function, args.into_iter().enumerate().map(fix))
    }

    #[track_caller]
    pub(crate) fn store(self, value: Expr) -> Expr {
        match (&self.0.content, &self.0.args[..]) {
            (Content::Node(Kind::Call(Function::Subscript)), [array, index]) => {
                Expr::node(Kind::Store, [array.clone(), index.clone(), value])
            }
            _ => Expr::node(Kind::Store, [self, Expr::literal(Literal::Ellipsis), value]),
        }
    }
}
