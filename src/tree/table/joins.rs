//! The functions that join arrays, or repeat, roll or pad one. None of them copies.

macro_rules! joins {
    ($($so_far:tt)*) => {
        $crate::tree::table::gather! {
            $($so_far)*
            methods {
                /// The elements moved `shift` places on, round the end: as a vector, or along [`axis`](Expr::axis).
                Roll roll(a, shift; axis) => Generic(Binder::roll);
                /// With `pad_width` more elements at each end of each axis: zeros, or what [`mode`](Expr::mode) says.
                Pad pad(array, pad_width; mode; constant_values, end_values, stat_length, reflect_type)
                    => Generic(Binder::pad);
                /// Each element so many times in a row: as a vector, or along [`axis`](Expr::axis).
                Repeat repeat(a, repeats; axis) => Generic(Binder::repeat_each);
                /// The whole array so many times, along the last axis or each of a tuple's.
                Tile tile(a, reps) => Generic(Binder::tile);
            }
            others {
                Concatenate concatenate(arrays; axis; dtype) "concat" => Generic(Binder::concatenate);
                Stack stack(arrays; axis; dtype) => Generic(Binder::stack);
                Hstack hstack(tup;; dtype) => Generic(|it, args| it.stack_as(args, F::Atleast1d));
                Vstack vstack(tup;; dtype) "row_stack" => Generic(|it, args| it.stack_as(args, F::Atleast2d));
                Dstack dstack(tup) => Generic(|it, args| it.stack_as(args, F::Atleast3d));
                ColumnStack column_stack(tup) => Generic(Binder::column_stack);
                Block block(arrays) => Generic(Binder::block);
                JoinRows _r(items) "r_" => Generic(Binder::join_items);
                JoinColumns _c(items) "c_" => Generic(Binder::join_items);
                AppendValues append(arr, values; axis) => Generic(Binder::append);
                Insert insert(arr, obj, values; axis) => Generic(Binder::insert);
                Delete delete(arr, obj; axis) => Generic(Binder::delete);
                Ediff1d ediff1d(ary; to_end, to_begin) => Generic(Binder::ediff1d);
                Resize _resize(a, new_shape) "numpy.resize" "builtins.resize" => Generic(Binder::resize);
                Fftshift _fftshift(x; axes) "numpy.fft.fftshift" "scipy.fft.fftshift"
                    => Generic(|it, args| it.half_turn(args, 1));
                Ifftshift _ifftshift(x; axes) "numpy.fft.ifftshift" "scipy.fft.ifftshift"
                    => Generic(|it, args| it.half_turn(args, -1));
            }
        }
    };
}
pub(crate) use joins;
