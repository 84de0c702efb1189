//! Functions that are short formulas of others: weighted means, differences, integrals and tests of closeness.

macro_rules! numerics {
    ($($so_far:tt)*) => {
        $crate::tree::table::gather! {
            $($so_far)*
            methods {
                /// The mean, with [`weights`](Expr::weights) if they are given.
                Average average(a; axis, weights, returned; keepdims, where, by, size) => Generic(Binder::average);
                /// The differences of neighbours along the last axis or [`axis`](Expr::axis).
                Diff diff(a; n, axis, prepend, append) => Generic(Binder::diff);
                /// Central differences, one-sided at the ends. Over several axes it is a tuple: see [`Expr::nth`].
                Gradient gradient(f; rest; axis, edge_order) => Generic(Binder::gradient);
                /// The integral by the trapezoidal rule, along the last axis or [`axis`](Expr::axis).
                Trapezoid trapezoid(y; x, dx, axis) "trapz" "scipy.integrate.trapezoid" => Generic(Binder::trapezoid);
                /// The same up to each element after the first, or with `initial=0` up to each.
                CumulativeTrapezoid cumulative_trapezoid(y; x, dx, axis, initial) "scipy.integrate.cumulative_trapezoid"
                    => Generic(Binder::cumulative_trapezoid);
                /// Whether each element is within `atol + rtol * abs(b)` of `b`.
                Isclose isclose(a, b; rtol, atol, equal_nan) => Generic(Binder::isclose);
                /// Whether every element is close to `b`.
                Allclose allclose(a, b; rtol, atol, equal_nan) => Generic(Binder::allclose);
                /// Whether both have one shape and the same elements.
                ArrayEqual array_equal(a1, a2; equal_nan) => Generic(Binder::array_equal);
                /// The polynomial with these coefficients, highest power first, at `x`.
                Polyval polyval(p, x) => Generic(Binder::polyval);
            }
            others {
                Unwrap unwrap(p; discont, axis; period) => Other(Binder::unwrap);
                Cdist cdist(XA, XB; metric) "scipy.spatial.distance.cdist" => Other(Binder::cdist);
                Reciprocal reciprocal(x) => Generic(Binder::reciprocal);
                FloatPower float_power(x, y) => Generic(Binder::float_power);
                Heaviside heaviside(x, at_zero) => Other(Binder::heaviside);
                Isposinf isposinf(x) => Other(|it, args| it.equals_number(args, f64::INFINITY));
                Isneginf isneginf(x) => Other(|it, args| it.equals_number(args, f64::NEG_INFINITY));
                Isreal isreal(x) => Generic(|it, args| Ok(formula!(it, Equal(Imag((args[0])), 0))));
                Iscomplex iscomplex(x) => Generic(|it, args| Ok(formula!(it, NotEqual(Imag((args[0])), 0))));
                Divmod divmod(x, y) => Generic(Binder::divmod);
                VectorNorm vector_norm(x;; axis, keepdims, ord, where, by, size) => Generic(Binder::vector_norm);
                MatrixNorm matrix_norm(x;; keepdims, ord) => Generic(Binder::matrix_norm);
                UfuncReduce _reduce(ufunc, array; axis, dtype; keepdims, initial, where, by, size) "ufunc.reduce"
                    => Generic(Binder::ufunc_reduce);
                UfuncOuter _outer(ufunc, a, b) "ufunc.outer" => Generic(Binder::ufunc_outer);
            }
        }
    };
}
pub(crate) use numerics;
