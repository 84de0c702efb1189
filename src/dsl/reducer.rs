//! Reducers that a user defines with expressions.

use std::sync::Arc;

use super::flatten::Flattener;
use super::{Content, Expr};
use crate::tree::{Definition, Kind, Tree};

/// A reduction of your own over `N` arrays. It runs on every device, along any axes, in one pass with its siblings.
///
/// Elements are merged in any grouping, so `merge` must be associative, and merging with the identity must change
/// nothing. It must also be commutative, unless the reducer is [`ordered`](Reducer::ordered).
///
/// ```
/// use fusefold::{Device, Reducer};
///
/// // The state is the greatest element and the next greatest.
/// let runner_up = Reducer::new(
///     [f64::NEG_INFINITY; 2],
///     |[x]| [x.clone(), f64::NEG_INFINITY.into()],
///     |[a1, a2], [b1, b2]| [a1.maximum(b1), a1.minimum(b1).maximum(a2.maximum(b2))],
///     |[_, second]| second.clone(),
/// );
/// let x = Device::cpu().tensor(&[3.0f32, 9.0, 7.0, 1.0])?;
/// assert_eq!(runner_up.reduce([&x]).item::<f32>()?, 7.0);
/// # Ok::<(), fusefold::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Reducer<const N: usize = 1>(Arc<Definition>);

impl<const N: usize> Reducer<N> {
    /// Defines a reducer whose state has `S` fields. Each closure is called once, now, to write an elementwise formula.
    ///
    /// `identity` is the state of no elements, `lift` gives the state of one, `merge` that of two states together, and
    /// `finish` the result. A field has the type that `lift` gives it; where that is a plain number, the type that
    /// `merge` makes of it.
    #[track_caller]
    pub fn new<const S: usize>(
        identity: [impl Into<Expr>; S],
        lift: impl FnOnce(&[Expr; N]) -> [Expr; S],
        merge: impl FnOnce(&[Expr; S], &[Expr; S]) -> [Expr; S],
        finish: impl FnOnce(&[Expr; S]) -> Expr,
    ) -> Reducer<N> {
        let (elements, a, b) = (parameters(0), parameters(0), parameters(S));
        Reducer(Arc::new(Definition {
            identity: formula(&[], &identity.map(Into::into)),
            lift: formula(&elements, &lift(&elements)),
            merge: formula(&[&a[..], &b[..]].concat(), &merge(&a, &b)),
            finish: formula(&a, &[finish(&a)]),
            commutes: true,
        }))
    }

    /// The same reducer, for a `merge` that does not commute: its first state is always that of the earlier elements.
    /// Over several axes, the order is row-major.
    ///
    /// ```
    /// use fusefold::{Device, Reducer};
    ///
    /// let latest = Reducer::new([f64::NAN], |[x]| [x.clone()], |[a], [b]| [b.isnan().where_(a, b)], |[x]| x.clone());
    /// let (latest, x) = (latest.ordered(), Device::cpu().tensor(&[3.0f32, f32::NAN, 7.0, f32::NAN])?);
    /// assert_eq!(latest.reduce([&x]).item::<f32>()?, 7.0);
    /// assert_eq!(latest.scan([&x]).to_vec::<f32>()?, [3.0, 3.0, 7.0, 7.0]);
    /// # Ok::<(), fusefold::Error>(())
    /// ```
    pub fn ordered(self) -> Reducer<N> {
        Reducer(self.0.ordered())
    }

    /// Reduces `arrays`, broadcast together. [`Expr::axis`] and [`Expr::keepdims`] may follow.
    #[track_caller]
    pub fn reduce(&self, arrays: [impl Into<Expr>; N]) -> Expr {
        Expr::node(Kind::Reduce(self.0.clone()), [Expr::node(Kind::Tuple, arrays.map(Into::into))])
    }

    /// At each element, the reduction of those up to it: along one [`Expr::axis`], or else of all as a vector.
    #[track_caller]
    pub fn scan(&self, arrays: [impl Into<Expr>; N]) -> Expr {
        Expr::node(Kind::Scan(self.0.clone()), [Expr::node(Kind::Tuple, arrays.map(Into::into))])
    }
}

impl Definition {
    pub(super) fn ordered(self: Arc<Self>) -> Arc<Definition> {
        Arc::new(Definition { commutes: false, ..Arc::unwrap_or_clone(self) })
    }
}

fn parameters<const N: usize>(first: usize) -> [Expr; N] {
    std::array::from_fn(|at| Expr::new(Content::Parameter(first + at), []))
}

fn formula(parameters: &[Expr], results: &[Expr]) -> Tree {
    Flattener::new(Some(parameters)).finish(results.iter().map(|result| (None, result))).0
}
