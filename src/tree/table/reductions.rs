//! The reductions.

macro_rules! reductions {
    ($($so_far:tt)*) => {
        $crate::tree::table::gather! {
            $($so_far)*
            methods {
                /// The sum.
                Sum sum(a; axis, dtype; keepdims, initial, where, by, size)
                    => Reduce(|it, over| it.total(Op::Add, over));
                /// The product.
                Prod prod(a; axis, dtype; keepdims, initial, where, by, size)
                    => Reduce(|it, over| it.total(Op::Mul, over));
                /// The least element, or NaN if there is one.
                Min min(a; axis; keepdims, initial, where, by, size) "amin"
                    => Reduce(|it, over| it.extremum(Op::Min, over));
                /// The greatest element, or NaN if there is one.
                Max max(a; axis; keepdims, initial, where, by, size) "amax"
                    => Reduce(|it, over| it.extremum(Op::Max, over));
                /// The index of the first least element.
                Argmin argmin(a; axis; keepdims, where, by, size) => Reduce(|it, over| it.arg_extremum(Op::Min, over));
                /// The index of the first greatest element.
                Argmax argmax(a; axis; keepdims, where, by, size) => Reduce(|it, over| it.arg_extremum(Op::Max, over));
                /// `max - min`.
                Ptp ptp(a; axis; keepdims, where, by, size) => Reduce(Binder::ptp);
                /// Whether any element is nonzero.
                Any any(a; axis; keepdims, where, by, size) => Reduce(|it, over| it.truth(Op::Or, over));
                /// Whether every element is nonzero.
                All all(a; axis; keepdims, where, by, size) => Reduce(|it, over| it.truth(Op::And, over));
                /// How many elements are nonzero.
                CountNonzero count_nonzero(a; axis; keepdims, where, by, size) => Reduce(Binder::count_nonzero);
                /// The mean.
                Mean mean(a; axis, dtype; keepdims, where, by, size) => Reduce(Binder::mean);
                /// The variance.
                Var var(a; axis, dtype; ddof, keepdims, where, by, size) => Reduce(Binder::var);
                /// The standard deviation.
                Std std(a; axis, dtype; ddof, keepdims, where, by, size) => Reduce(Binder::std);
                /// The sum, skipping NaN.
                NanSum nansum(a; axis, dtype; keepdims, initial, where, by, size)
                    => SkippingNan(|it, over| it.total(Op::Add, over));
                /// The product, skipping NaN.
                NanProd nanprod(a; axis, dtype; keepdims, initial, where, by, size)
                    => SkippingNan(|it, over| it.total(Op::Mul, over));
                /// The least element, skipping NaN.
                NanMin nanmin(a; axis; keepdims, initial, where, by, size)
                    => SkippingNan(|it, over| it.extremum(Op::Min, over));
                /// The greatest element, skipping NaN.
                NanMax nanmax(a; axis; keepdims, initial, where, by, size)
                    => SkippingNan(|it, over| it.extremum(Op::Max, over));
                /// The index of the first least element, skipping NaN.
                NanArgmin nanargmin(a; axis; keepdims, where, by, size)
                    => SkippingNan(|it, over| it.arg_extremum(Op::Min, over));
                /// The index of the first greatest element, skipping NaN.
                NanArgmax nanargmax(a; axis; keepdims, where, by, size)
                    => SkippingNan(|it, over| it.arg_extremum(Op::Max, over));
                /// The mean, skipping NaN.
                NanMean nanmean(a; axis, dtype; keepdims, where, by, size) => SkippingNan(Binder::mean);
                /// The variance, skipping NaN.
                NanVar nanvar(a; axis, dtype; ddof, keepdims, where, by, size) => SkippingNan(Binder::var);
                /// The standard deviation, skipping NaN.
                NanStd nanstd(a; axis, dtype; ddof, keepdims, where, by, size) => SkippingNan(Binder::std);
                /// The Euclidean or Frobenius norm, or that of another [`ord`](Expr::ord).
                Norm norm(a; ord, axis, keepdims; where, by, size) "scipy.linalg.norm" => Generic(Binder::norm);
                /// The sum of squares.
                Sqnorm sqnorm(a; axis, dtype; keepdims, where, by, size) => Reduce(Binder::sqnorm);
                /// The root of the mean square.
                Rms rms(a; axis, dtype; keepdims, where, by, size) => Reduce(Binder::rms);
                /// `log(sum(exp(a)))`, with no needless overflow. The keyword `b` scales each exponential.
                Logsumexp logsumexp(a; axis, b, keepdims; where, by, size) => Other(Binder::logsumexp);
                /// `exp(a) / sum(exp(a))`, with no needless overflow.
                Softmax softmax(a; axis; by, size) => Normalise(Binder::softmax);
                /// The logarithm of `softmax`, accurate where that is tiny.
                LogSoftmax log_softmax(a; axis; by, size) => Normalise(Binder::log_softmax);
            }
            others {}
        }
    };
}
pub(crate) use reductions;
