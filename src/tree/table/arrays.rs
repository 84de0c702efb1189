//! The functions that make, convert, view and measure arrays.

macro_rules! arrays {
    ($($so_far:tt)*) => {
        $crate::tree::table::gather! {
            $($so_far)*
            methods {}
            others {
                Astype astype(a, dtype;; copy) => Other(Binder::astype);
                Asarray asarray(a; dtype) => Other(Binder::asarray);
                Copy copy(a) => Other(Binder::copy);
                Float float(x) => Other(|it, args| it.python_number(args, DType::F64));
                Int int(x) => Other(|it, args| it.python_number(args, DType::I64));
                Arange arange(start; stop, step, dtype) => Other(Binder::arange);
                Zeros zeros(shape; dtype) => Other(|it, args| it.filled(args, 0));
                Ones ones(shape; dtype) => Other(|it, args| it.filled(args, 1));
                ZerosLike zeros_like(a; dtype) "empty_like" => Other(|it, args| it.filled(args, 0));
                OnesLike ones_like(a; dtype) => Other(|it, args| it.filled(args, 1));

                Subscript _subscript(a, index) => Other(Binder::subscript);
                Unpack _unpack(a, count) => Other(Binder::unpack);
                Transpose transpose(a; axes) => Other(Binder::transpose);
                Swapaxes swapaxes(a, axis1, axis2) => Other(Binder::swapaxes);
                Reshape reshape(a, shape) => Other(Binder::reshape);
                Ravel ravel(a) => Other(Binder::reshape);
                Flatten flatten(a) => Other(Binder::flatten);
                BroadcastTo broadcast_to(a, shape) => Other(Binder::broadcast_to);
                ExpandDims expand_dims(a, axis) => Other(Binder::expand_dims);
                Squeeze squeeze(a; axis) => Other(Binder::squeeze);
                Flip flip(a; axis) => Other(Binder::flip);
                Diff diff(a;; axis) => Other(Binder::diff);
                Shape shape(a) => Other(Binder::shape);
                Size size(a) => Other(|it, args| it.measure(args, |shape| shape.iter().product()));
                Ndim ndim(a) => Other(|it, args| it.measure(args, |shape| shape.len() as u64));
                Len len(a) => Other(|it, args| Ok(Value::Weak(Weak::size(it.length(&args[0])?))));
                TypeOf result_type(a) => Other(|it, args| Ok(Value::dtype(it.type_of(&args[0])?.dtype)));
            }
        }
    };
}
pub(crate) use arrays;
