//! The functions that make, convert, view and measure arrays.

macro_rules! arrays {
    ($($so_far:tt)*) => {
        $crate::tree::table::gather! {
            $($so_far)*
            methods {
                /// The real part, as a view.
                Real real(val) ".real" => Other(|it, args| it.data(&args[0]));
                /// The imaginary part: a view, or zeros if this is real.
                Imag imag(val) ".imag" => Other(|it, args| it.call(F::ZerosLike, &[&args[0]]));
                /// The complex conjugate.
                Conj conj(x) "conjugate" => Formula(Widened, |_, x| x[0]);
                /// Zeros, of this shape and type.
                ZerosLike zeros_like(a; dtype, order, subok, shape) "empty_like"
                    => Other(|it, args| it.filled(args, 0));
                /// Ones, of this shape and type.
                OnesLike ones_like(a; dtype, order, subok, shape) => Other(|it, args| it.filled(args, 1));
                /// One value, in this shape and type.
                FullLike full_like(a, fill_value; dtype, order, subok, shape)
                    => Other(|it, args| it.full(args, &args[1]));
                /// The elements on and above diagonal `k` of the last two axes, and zeros below.
                Triu triu(m; k) => Other(|it, args| it.triangle(args, F::LessEqual));
                /// The elements on and below diagonal `k` of the last two axes, and zeros above.
                Tril tril(m; k) => Other(|it, args| it.triangle(args, F::GreaterEqual));
                /// The diagonal of a matrix, or the matrix with this vector as its diagonal.
                Diag diag(v; k) => Other(Binder::diag);
                /// A view of the diagonal of two axes, which becomes the last.
                Diagonal diagonal(a; offset, axis1, axis2) => Other(|it, args| it.diagonal(args, [0, 1]));
                /// A view with one axis in another place.
                Moveaxis moveaxis(a, source, destination) => Other(Binder::moveaxis);
                /// A view with the last two axes exchanged.
                MatrixTranspose matrix_transpose(x) ".mT" => Other(|it, args| it.swapped(&args[0], -1, -2));
                /// The elements in row-major order, as a vector. It is a view only if they are contiguous.
                Ravel ravel(a; order) => Other(Binder::ravel);
                /// A view with a new axis of extent 1.
                ExpandDims expand_dims(a, axis) => Other(Binder::expand_dims);
                /// A view without the axes of extent 1.
                Squeeze squeeze(a; axis) => Other(Binder::squeeze);
                /// A view in the opposite order, along every axis or along [`axis`](Expr::axis).
                Flip flip(a; axis) => Other(Binder::flip);
            }
            others {
                Astype astype(a, dtype;; order, copy) => Other(Binder::astype);
                Array array(object; dtype; copy, order, ndmin) => Other(Binder::new_from);
                Asarray asarray(a; dtype, order; copy) "asanyarray" => Other(Binder::asarray);
                Ascontiguousarray ascontiguousarray(a; dtype) => Other(Binder::ascontiguousarray);
                Copy copy(a; order) => Other(|it, args| it.copy(&args[0]));

                Zeros zeros(shape; dtype, order) "empty" => Other(|it, args| it.filled(args, 0));
                Ones ones(shape; dtype, order) => Other(|it, args| it.filled(args, 1));
                Full full(shape, fill_value; dtype, order) => Other(|it, args| it.full(args, &args[1]));
                Eye eye(N; M, k, dtype) => Other(|it, args| it.band(args, F::Equal));
                Identity identity(n; dtype) => Other(|it, args| it.band(args, F::Equal));
                Tri tri(N; M, k, dtype) => Other(|it, args| it.band(args, F::GreaterEqual));
                Arange arange(start; stop, step, dtype) => Other(Binder::arange);
                Linspace linspace(start, stop; num, endpoint, retstep, dtype, axis) => Other(Binder::linspace);
                Logspace logspace(start, stop; num, endpoint, base, dtype, axis) => Other(Binder::logspace);
                Meshgrid meshgrid(; rest; copy, sparse, indexing) => Other(Binder::meshgrid);
                Mgrid mgrid(slices) => Other(|it, args| it.grid(args, Grid::Dense));
                Ogrid ogrid(slices) => Other(|it, args| it.grid(args, Grid::Sparse));
                Indices indices(dimensions; dtype, sparse) => Other(Binder::indices);

                Fill _fill(a, value) "ndarray.fill" => Other(Binder::fill);
                Copyto copyto(dst, src) => Other(Binder::fill);
                FillDiagonal fill_diagonal(a, val) => Other(Binder::fill_diagonal);

                Transpose transpose(a; axes) ".T" "permute_dims" => Other(Binder::transpose);
                TransposeMethod _transpose(a; rest; axes) "ndarray.transpose"
                    => Other(|it, args| it.with_tuple_spread(F::Transpose, args, "axes"));
                Swapaxes swapaxes(a, axis1, axis2) => Other(Binder::swapaxes);
                Reshape reshape(a, shape; order) => Other(Binder::reshape);
                ReshapeMethod _reshape(a; rest; shape, order) "ndarray.reshape"
                    => Other(|it, args| it.with_tuple_spread(F::Reshape, args, "shape"));
                Flatten flatten(a; order) => Other(|it, args| it.ravel(args).and_then(|flat| it.copy(&flat)));
                Flat _flat(a) ".flat" => Other(Binder::flat);
                BroadcastTo broadcast_to(a, shape) => Other(|it, args| it.broadcast_to(&args[0], &shape(&args[1])?));
                BroadcastArrays broadcast_arrays(; rest) => Other(Binder::broadcast_arrays);
                Atleast1d atleast_1d(; rest) => Other(|it, args| it.at_least(args, 1));
                Atleast2d atleast_2d(; rest) => Other(|it, args| it.at_least(args, 2));
                Atleast3d atleast_3d(; rest) => Other(|it, args| it.at_least(args, 3));
                Flipud flipud(m) => Other(|it, args| it.call(F::Flip, &[&args[0], &Value::int(0)]));
                Fliplr fliplr(m) => Other(|it, args| it.call(F::Flip, &[&args[0], &Value::int(1)]));
                Rot90 rot90(m; k, axes) => Other(Binder::rot90);
                MatrixDiagonal _diagonal(x;; offset) "numpy.linalg.diagonal"
                    => Other(|it, args| it.diagonal(args, [-2, -1]));
                Split split(ary, indices_or_sections; axis) => Other(Binder::split);
                ArraySplit array_split(ary, indices_or_sections; axis) => Other(Binder::array_split);
                Unstack unstack(x;; axis) => Other(Binder::unstack);

                Shape shape(a) ".shape" => Other(|it, args| it.shape_of(&args[0]).map(Value::sizes));
                Size size(a; axis) ".size" => Other(Binder::size);
                Ndim ndim(a) ".ndim" => Other(|it, args| Ok(Value::size(it.shape_of(&args[0])?.len() as u64)));
            }
        }
    };
}
pub(crate) use arrays;
