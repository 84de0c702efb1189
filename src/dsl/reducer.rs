//! Reducers that a user defines with expressions.

use std::sync::Arc;

use super::flatten::Flattener;
use super::{Content, Expr};
use crate::tree::{Definition, Kind, Tree};

/// A reduction of your own over `N` arrays. It runs on every device, along any axes, in one pass with its siblings.
///
/// Elements are merged in any order and grouping, so `merge` must be associative and commutative, and merging with the
/// identity must change nothing.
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
        }))
    }

    /// Reduces `arrays`, broadcast together. [`Expr::axis`] and [`Expr::keepdims`] may follow.
    #[track_caller]
    pub fn reduce(&self, arrays: [impl Into<Expr>; N]) -> Expr {
        Expr::node(Kind::Reduce(self.0.clone()), [Expr::node(Kind::Tuple, arrays.map(Into::into))])
    }
}

fn parameters<const N: usize>(first: usize) -> [Expr; N] {
    std::array::from_fn(|at| Expr::new(Content::Parameter(first + at), []))
}

fn formula(parameters: &[Expr], results: &[Expr]) -> Tree {
    Flattener::new(Some(parameters)).finish(results.iter().map(|result| (None, result))).0
}
