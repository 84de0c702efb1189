//! The functions that pick elements by indices or masks, or write through them, and those that make indices.

macro_rules! indexing {
    ($($so_far:tt)*) => {
        $crate::tree::table::gather! {
            $($so_far)*
            methods {
                /// The elements at `indices`: of the array as a vector, or along [`axis`](Expr::axis).
                Take take(a, indices; axis, out, mode) => Generic(Binder::take);
                /// For each line along the last axis or [`axis`](Expr::axis), its elements at that line of `indices`.
                TakeAlongAxis take_along_axis(arr, indices; axis) => Generic(Binder::take_along_axis);
                /// For each of `v`, how many elements of this sorted vector are less.
                Searchsorted searchsorted(a, v; side, sorter) => Other(Binder::searchsorted);
                /// For each element, the number of the interval of `bins` that holds it.
                Digitize digitize(x, bins; right) => Other(Binder::digitize);
                /// At each element, the broken line through the points `(xp, fp)`.
                Interp interp(x, xp, fp; left, right) => Generic(Binder::interp);
                /// Whether each element is among `test_elements`.
                Isin isin(element, test_elements; assume_unique, invert) => Generic(Binder::isin);
                /// For each axis, the selection of the positions of the elements that are true: see [`Expr::nth`].
                Nonzero nonzero(a) => Generic(Binder::nonzero_positions);
                /// The selection of the row-major positions of the elements that are true.
                Flatnonzero flatnonzero(a) => Generic(Binder::flatnonzero);
            }
            others {
                Argwhere argwhere(a) => Generic(|it, args| Ok(formula!(it, Stack(Nonzero((args[0])), 1))));
                Compress compress(condition, a; axis) => Generic(|it, args| it.compress(&args[1], &args[0], args));
                CompressMethod _compress(a, condition; axis) "ndarray.compress"
                    => Generic(|it, args| it.compress(&args[0], &args[1], args));
                Extract extract(condition, arr) => Generic(Binder::extract);
                Choose choose(a, choices;; mode) => Generic(Binder::choose);
                Select select(condlist, choicelist; default) => Generic(Binder::first_that_holds);

                Put put(a, ind, v; mode) => Generic(Binder::put);
                PutAlongAxis put_along_axis(arr, indices, values, axis) => Generic(Binder::put_along_axis);
                Putmask putmask(a, mask, values) => Generic(Binder::putmask);
                Place place(arr, mask, vals) => Generic(Binder::place);
                UfuncAt _at(ufunc, a, indices, b) "ufunc.at" => Generic(Binder::ufunc_at);

                OpenMesh _ix(; rest) "ix_" => Generic(Binder::open_mesh);
                UnravelIndex unravel_index(indices, shape; order) => Generic(Binder::unravel_index);
                RavelMultiIndex ravel_multi_index(multi_index, dims; mode, order) => Generic(Binder::ravel_multi_index);
                TriuIndices triu_indices(n; k, m) => Generic(|it, args| it.triangle_indices(args, F::LessEqual));
                TrilIndices tril_indices(n; k, m) => Generic(|it, args| it.triangle_indices(args, F::GreaterEqual));
                TriuIndicesFrom triu_indices_from(arr; k) => Generic(|it, args| it.triangle_indices(args, F::LessEqual));
                TrilIndicesFrom tril_indices_from(arr; k)
                    => Generic(|it, args| it.triangle_indices(args, F::GreaterEqual));
                DiagIndices diag_indices(n; ndim) => Generic(|it, args| {
                    it.diag_indices(args[0].count("an extent")?, args.get("ndim").map_or(Ok(2), |it| it.count("`ndim`"))?)
                });
                DiagIndicesFrom diag_indices_from(arr)
                    => Generic(|it, args| it.diag_indices(it.length(&args[0])?, it.rank(&args[0])? as u64));
            }
        }
    };
}
pub(crate) use indexing;
