//! Products of vectors and matrices.

macro_rules! products {
    ($($so_far:tt)*) => {
        $crate::tree::table::gather! {
            $($so_far)*
            methods {
                /// The inner product of two vectors.
                Dot dot(a, b) "matmul" "inner" "vdot" => Other(Binder::dot);
            }
            others {}
        }
    };
}
pub(crate) use products;
