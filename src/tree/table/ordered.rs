//! The functions for which order matters: scans, moving windows and ranks.

macro_rules! ordered {
    ($($so_far:tt)*) => {
        $crate::tree::table::gather! {
            $($so_far)*
            methods {
                /// The running sum along [`axis`](Expr::axis), or else of all elements in row-major order.
                Cumsum cumsum(a; axis, dtype) => Generic(|it, args| it.cumulative(args, Op::Add, Nans::Spread));
                /// The running product.
                Cumprod cumprod(a; axis, dtype) => Generic(|it, args| it.cumulative(args, Op::Mul, Nans::Spread));
                /// The running sum, skipping NaN.
                NanCumsum nancumsum(a; axis, dtype) => Generic(|it, args| it.cumulative(args, Op::Add, Nans::Skip));
                /// The running product, skipping NaN.
                NanCumprod nancumprod(a; axis, dtype) => Generic(|it, args| it.cumulative(args, Op::Mul, Nans::Skip));
                /// With this as `a`: `y[0] = b[0]`, and `y[t] = a[t] * y[t - 1] + b[t]`, along the last axis or
                /// [`axis`](Expr::axis).
                LinearScan linear_scan(a, b; axis) => Generic(Binder::linear_scan);

                /// A read-only view of every window of this shape, whose axes go last.
                SlidingWindowView sliding_window_view(x, window_shape; axis; subok, writeable)
                    "numpy.lib.stride_tricks.sliding_window_view" => Generic(Binder::sliding_window_view);
                /// The convolution of two vectors. Its [`mode`](Expr::mode) is `"full"`, `"same"` or `"valid"`.
                Convolve convolve(a, v; mode) => Generic(|it, args| it.convolve_vectors(args, Sliding::Convolution));
                /// The sum of products with the conjugate of `v`, at each shift. Its [`mode`](Expr::mode) starts as `"valid"`.
                Correlate correlate(a, v; mode) => Generic(|it, args| it.convolve_vectors(args, Sliding::Correlation));

                /// The median, or NaN if there is one.
                Median median(a; axis; overwrite_input, keepdims) => Other(|it, args| it.median(args, Nans::Spread));
                /// The median, skipping NaN.
                NanMedian nanmedian(a; axis; overwrite_input, keepdims)
                    => Other(|it, args| it.median(args, Nans::Skip));
                /// The quantiles `q`, from 0 to 1, whose axes go first. See [`method`](Expr::method).
                Quantile quantile(a, q; axis; overwrite_input, method, keepdims, weights)
                    => Other(|it, args| it.quantile(args, 1.0, Nans::Spread));
                /// The same, skipping NaN.
                NanQuantile nanquantile(a, q; axis; overwrite_input, method, keepdims, weights)
                    => Other(|it, args| it.quantile(args, 1.0, Nans::Skip));
                /// The percentiles `q`, from 0 to 100, whose axes go first.
                Percentile percentile(a, q; axis; overwrite_input, method, keepdims, weights)
                    => Other(|it, args| it.quantile(args, 100.0, Nans::Spread));
                /// The same, skipping NaN.
                NanPercentile nanpercentile(a, q; axis; overwrite_input, method, keepdims, weights)
                    => Other(|it, args| it.quantile(args, 100.0, Nans::Skip));
                /// The `k` greatest elements along the last axis or [`axis`](Expr::axis), best first, and their indices.
                /// It is a tuple: see [`Expr::nth`].
                Topk topk(x, k; axis, largest, sorted) => Other(Binder::topk);
                /// The elements in rising order along the last axis or [`axis`](Expr::axis), with NaN last. Of a long
                /// axis, a program can use a few ranks, or up to 2,048 at either end.
                Sort sort(a; axis, kind; stable) => Other(|it, args| it.sort(args, Sorted::Values));
                /// The indices of a stable [`sort`](Expr::sort), with the same limit.
                Argsort argsort(a; axis, kind; stable) => Other(|it, args| it.sort(args, Sorted::Positions));
                /// An order in which the element at `kth` is that of a [`sort`](Expr::sort), with the same limit.
                Partition partition(a, kth; axis, kind) => Other(|it, args| it.sort(args, Sorted::Values));
                /// The indices of a [`partition`](Expr::partition).
                Argpartition argpartition(a, kth; axis, kind) => Other(|it, args| it.sort(args, Sorted::Positions));
            }
            others {
                CumulativeSum cumulative_sum(x;; axis, dtype, include_initial)
                    => Generic(|it, args| it.cumulative_with_initial(args, Op::Add));
                CumulativeProd cumulative_prod(x;; axis, dtype, include_initial)
                    => Generic(|it, args| it.cumulative_with_initial(args, Op::Mul));
                Accumulate _accumulate(ufunc, array; axis, dtype) "ufunc.accumulate" => Generic(Binder::ufunc_accumulate);
                Lfilter lfilter(b, a, x; axis, zi) "scipy.signal.lfilter" => Generic(Binder::lfilter);
                SignalConvolve _convolve(in1, in2; mode, method) "scipy.signal.convolve"
                    => Generic(|it, args| it.convolve_arrays(args, Sliding::Convolution));
                SignalCorrelate _correlate(in1, in2; mode, method) "scipy.signal.correlate"
                    => Generic(|it, args| it.convolve_arrays(args, Sliding::Correlation));
                Convolve2d convolve2d(in1, in2; mode, boundary, fillvalue) "scipy.signal.convolve2d"
                    => Generic(|it, args| it.convolve_images(args, Sliding::Convolution));
                Correlate2d correlate2d(in1, in2; mode, boundary, fillvalue) "scipy.signal.correlate2d"
                    => Generic(|it, args| it.convolve_images(args, Sliding::Correlation));
                SortInPlace _sort(a; axis, kind; stable) "ndarray.sort" => Other(Binder::sort_in_place);
                PartitionInPlace _partition(a, kth; axis, kind) "ndarray.partition" => Other(Binder::sort_in_place);
            }
        }
    };
}
pub(crate) use ordered;
