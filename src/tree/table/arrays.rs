//! The functions that make, convert, view and measure arrays.

macro_rules! arrays {
    ($($so_far:tt)*) => {
        $crate::tree::table::gather! {
            $($so_far)*
            methods {
                /// The real part, as a view.
                Real real(val) ".real" => Generic(|it, args| it.part_of(&args[0], 0));
                /// The imaginary part: a view, or zeros if this is real.
                Imag imag(val) ".imag" => Generic(|it, args| it.part_of(&args[0], 1));
                /// The complex conjugate.
                Conj conj(x) "conjugate" => Formula(Widened, |_, x| x[0]);
                /// The angle of a complex number from the positive real axis.
                Angle angle(z; deg) => Generic(Binder::angle);
                /// Zeros, of this shape and type.
                ZerosLike zeros_like(a; dtype, order, subok, shape) "empty_like"
                    => Generic(|it, args| it.filled(args, 0));
                /// Ones, of this shape and type.
                OnesLike ones_like(a; dtype, order, subok, shape) => Generic(|it, args| it.filled(args, 1));
                /// One value, in this shape and type.
                FullLike full_like(a, fill_value; dtype, order, subok, shape)
                    => Generic(|it, args| it.full(args, &args[1]));
                /// The elements on and above diagonal `k` of the last two axes, and zeros below.
                Triu triu(m; k) => Generic(|it, args| it.triangle(args, F::LessEqual));
                /// The elements on and below diagonal `k` of the last two axes, and zeros above.
                Tril tril(m; k) => Generic(|it, args| it.triangle(args, F::GreaterEqual));
                /// The diagonal of a matrix, or the matrix with this vector as its diagonal.
                Diag diag(v; k) => Generic(Binder::diag);
                /// A view of the diagonal of two axes, which becomes the last.
                Diagonal diagonal(a; offset, axis1, axis2) => Generic(|it, args| it.diagonal(args, [0, 1]));
                /// A view with one axis in another place.
                Moveaxis moveaxis(a, source, destination) => Generic(Binder::moveaxis);
                /// A view with the last two axes exchanged.
                MatrixTranspose matrix_transpose(x) ".mT" => Generic(|it, args| it.swapped(&args[0], -1, -2));
                /// The elements in row-major order, as a vector. It is a view only if they are contiguous.
                Ravel ravel(a; order) => Generic(Binder::ravel);
                /// A view with a new axis of extent 1.
                ExpandDims expand_dims(a, axis) => Generic(Binder::expand_dims);
                /// A view without the axes of extent 1.
                Squeeze squeeze(a; axis) => Generic(Binder::squeeze);
                /// A view in the opposite order, along every axis or along [`axis`](Expr::axis).
                Flip flip(a; axis) => Generic(Binder::flip);
            }
            others {
                Astype astype(a, dtype;; order, copy) => Generic(Binder::astype);
                Array array(object; dtype; copy, order, ndmin) => Generic(Binder::new_from);
                Asarray asarray(a; dtype, order; copy) "asanyarray" => Generic(Binder::asarray);
                Ascontiguousarray ascontiguousarray(a; dtype) => Generic(Binder::ascontiguousarray);
                Copy copy(a; order) => Generic(|it, args| it.copy(&args[0]));
                ConjMethod _conj(a) "ndarray.conj" "ndarray.conjugate" => Generic(|it, args| it.conjugated(&args[0]));

                Zeros zeros(shape; dtype, order) "empty" => Generic(|it, args| it.filled(args, 0));
                Ones ones(shape; dtype, order) => Generic(|it, args| it.filled(args, 1));
                Full full(shape, fill_value; dtype, order) => Generic(|it, args| it.full(args, &args[1]));
                Eye eye(N; M, k, dtype) => Generic(|it, args| it.band(args, F::Equal));
                Identity identity(n; dtype) => Generic(|it, args| it.band(args, F::Equal));
                Tri tri(N; M, k, dtype) => Generic(|it, args| it.band(args, F::GreaterEqual));
                Arange arange(start; stop, step, dtype) => Generic(Binder::arange);
                Linspace linspace(start, stop; num, endpoint, retstep, dtype, axis) => Generic(Binder::linspace);
                Logspace logspace(start, stop; num, endpoint, base, dtype, axis) => Generic(Binder::logspace);
                Meshgrid meshgrid(; rest; copy, sparse, indexing) => Generic(Binder::meshgrid);
                Mgrid mgrid(slices) => Generic(|it, args| it.grid(args, Grid::Dense));
                Ogrid ogrid(slices) => Generic(|it, args| it.grid(args, Grid::Sparse));
                Indices indices(dimensions; dtype, sparse) => Generic(Binder::indices);

                Fill _fill(a, value) "ndarray.fill" => Generic(Binder::fill);
                Copyto copyto(dst, src;; where) => Generic(Binder::fill);
                FillDiagonal fill_diagonal(a, val) => Generic(Binder::fill_diagonal);

                Transpose transpose(a; axes) ".T" "permute_dims" => Generic(Binder::transpose);
                TransposeMethod _transpose(a; rest; axes) "ndarray.transpose"
                    => Generic(|it, args| it.with_tuple_spread(F::Transpose, args, "axes"));
                Swapaxes swapaxes(a, axis1, axis2) => Generic(Binder::swapaxes);
                Rollaxis rollaxis(a, axis; start) => Generic(Binder::rollaxis);
                Reshape reshape(a, shape; order) => Generic(Binder::reshape);
                ReshapeMethod _reshape(a; rest; shape, order) "ndarray.reshape"
                    => Generic(|it, args| it.with_tuple_spread(F::Reshape, args, "shape"));
                Flatten flatten(a; order) => Generic(|it, args| it.ravel(args).and_then(|flat| it.copy(&flat)));
                Flat _flat(a) ".flat" => Generic(Binder::flat);
                BroadcastTo broadcast_to(a, shape) => Generic(|it, args| it.broadcast_to(&args[0], &shape(&args[1])?));
                BroadcastArrays broadcast_arrays(; rest) => Generic(Binder::broadcast_arrays);
                Atleast1d atleast_1d(; rest) => Generic(|it, args| it.at_least(args, 1));
                Atleast2d atleast_2d(; rest) => Generic(|it, args| it.at_least(args, 2));
                Atleast3d atleast_3d(; rest) => Generic(|it, args| it.at_least(args, 3));
                Flipud flipud(m) => Generic(|it, args| it.call(F::Flip, &[&args[0], &Value::int(0)]));
                Fliplr fliplr(m) => Generic(|it, args| it.call(F::Flip, &[&args[0], &Value::int(1)]));
                Rot90 rot90(m; k, axes) => Generic(Binder::rot90);
                MatrixDiagonal _diagonal(x;; offset) "numpy.linalg.diagonal"
                    => Generic(|it, args| it.diagonal(args, [-2, -1]));
                Split split(ary, indices_or_sections; axis) => Generic(Binder::split);
                ArraySplit array_split(ary, indices_or_sections; axis) => Generic(Binder::array_split);
                Unstack unstack(x;; axis) => Generic(Binder::unstack);

                Shape shape(a) ".shape" => Generic(|it, args| it.shape_tuple(&args[0]));
                Size size(a; axis) ".size" => Generic(Binder::size);
                Ndim ndim(a) ".ndim" => Generic(|it, args| Ok(Value::size(it.rank(&args[0])? as u64)));
            }
        }
    };
}
pub(crate) use arrays;
