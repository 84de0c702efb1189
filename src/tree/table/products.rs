//! Products of vectors and matrices.

macro_rules! products {
    ($($so_far:tt)*) => {
        $crate::tree::table::gather! {
            $($so_far)*
            methods {
                /// The sum of products over this last axis and the last but one of `b`.
                Dot dot(a, b) => Generic(Binder::dot);
                /// `a @ b`: the product of matrices, of stacks of them, or of one and a vector.
                Matmul matmul(a, b) => Generic(Binder::matmul);
                /// The sum of products over the last axis of each, for every pair of rows.
                Inner inner(a, b) => Generic(Binder::inner);
                /// The product of each element with each of `b`, as a matrix.
                Outer outer(a, b) => Generic(Binder::outer);
                /// The inner product of all elements, with these conjugated.
                Vdot vdot(a, b) => Generic(Binder::vdot);
                /// The inner product of each pair of vectors along the last axis or [`axis`](Expr::axis).
                Vecdot vecdot(x1, x2;; axis) => Generic(Binder::vecdot);
                /// The sum of products over the last two axes of this and the first two of `b`, or over `axes`.
                Tensordot tensordot(a, b; axes) => Generic(Binder::tensordot);
                /// The Kronecker product.
                Kron kron(a, b) => Generic(Binder::kron);
                /// The sum of a diagonal.
                Trace trace(a; offset, axis1, axis2, dtype) => Generic(|it, args| it.trace(args, [0, 1]));
                /// The cross product of each pair of vectors along the last axis or [`axis`](Expr::axis).
                Cross cross(a, b; axisa, axisb, axisc, axis) => Generic(Binder::cross);
                /// The covariances of the rows.
                Cov cov(m; y, rowvar, bias, ddof, fweights, aweights; dtype) => Generic(Binder::cov);
                /// Pearson's correlations of the rows.
                Corrcoef corrcoef(x; y, rowvar; dtype) => Generic(Binder::corrcoef);
            }
            others {
                Einsum einsum(subscripts; rest; dtype, optimize) => Generic(Binder::einsum);
                Matvec matvec(x1, x2) => Generic(Binder::matvec);
                Vecmat vecmat(x1, x2) => Generic(Binder::vecmat);
                MatrixTrace _trace(x;; offset, dtype) "numpy.linalg.trace"
                    => Generic(|it, args| it.trace(args, [-2, -1]));
            }
        }
    };
}
pub(crate) use products;
