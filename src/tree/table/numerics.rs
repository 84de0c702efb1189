//! Functions that are short formulas of others: weighted means, differences, integrals and tests of closeness.

macro_rules! numerics {
    ($($so_far:tt)*) => {
        $crate::tree::table::gather! {
            $($so_far)*
            methods {
                /// The mean, with [`weights`](Expr::weights) if they are given.
                Average average(a; axis, weights, returned; keepdims) => Other(Binder::average);
                /// The differences of neighbours along the last axis or [`axis`](Expr::axis).
                Diff diff(a; n, axis, prepend, append) => Other(Binder::diff);
                /// Central differences, one-sided at the ends. Over several axes it is a tuple: see [`Expr::nth`].
                Gradient gradient(f; rest; axis, edge_order) => Other(Binder::gradient);
                /// The integral by the trapezoidal rule, along the last axis or [`axis`](Expr::axis).
                Trapezoid trapezoid(y; x, dx, axis) "trapz" "scipy.integrate.trapezoid" => Other(Binder::trapezoid);
                /// Whether each element is within `atol + rtol * abs(b)` of `b`.
                Isclose isclose(a, b; rtol, atol, equal_nan) => Other(Binder::isclose);
                /// Whether every element is close to `b`.
                Allclose allclose(a, b; rtol, atol, equal_nan) => Other(Binder::allclose);
                /// Whether both have one shape and the same elements.
                ArrayEqual array_equal(a1, a2; equal_nan) => Other(Binder::array_equal);
                /// The polynomial with these coefficients, highest power first, at `x`.
                Polyval polyval(p, x) => Other(Binder::polyval);
            }
            others {
                Divmod divmod(x, y) => Other(Binder::divmod);
                VectorNorm vector_norm(x;; axis, keepdims, ord) => Other(Binder::vector_norm);
                MatrixNorm matrix_norm(x;; keepdims, ord) => Other(Binder::matrix_norm);
                UfuncReduce _reduce(ufunc, array; axis, dtype; keepdims) "ufunc.reduce" => Other(Binder::ufunc_reduce);
                UfuncOuter _outer(ufunc, a, b) "ufunc.outer" => Other(Binder::ufunc_outer);
            }
        }
    };
}
pub(crate) use numerics;
