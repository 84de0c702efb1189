//! The functions that reduce by key, other than the reductions' own `by`.

macro_rules! keyed {
    ($($so_far:tt)*) => {
        $crate::tree::table::gather! {
            $($so_far)*
            methods {
                /// How often each integer from 0 occurs, or the sum of its [`weights`](Expr::weights).
                Bincount bincount(x; weights, minlength) => Other(Binder::bincount);
                /// The counts in [`bins`](Expr::bins), and the edges of those: see [`Expr::nth`].
                Histogram histogram(a; bins, range, density, weights) => Generic(Binder::histogram);
                /// The counts of the points `(x, y)` in a grid of bins, and the edges along each axis.
                Histogram2d histogram2d(x, y; bins, range, density, weights) => Other(Binder::histogram2d);
                /// The distinct integers, in rising order. The data is asked for their range and their number.
                Unique unique(ar; return_index, return_inverse, return_counts) => Other(Binder::unique);
            }
            others {
                Histogramdd histogramdd(sample; bins, range, density, weights) => Other(Binder::histogramdd);
                HistogramBinEdges histogram_bin_edges(a; bins, range, weights) => Other(Binder::histogram_bin_edges);
                UfuncReduceat _reduceat(ufunc, array, indices; axis, dtype) "ufunc.reduceat"
                    => Generic(Binder::ufunc_reduceat);
            }
        }
    };
}
pub(crate) use keyed;
