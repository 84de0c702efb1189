//! Python's own syntax and functions, its module `math`, and what a program can ask about types.

macro_rules! python {
    ($($so_far:tt)*) => {
        $crate::tree::table::gather! {
            $($so_far)*
            methods {}
            others {
                Subscript _subscript(a, index) => Other(Binder::subscript);
                Unpack _unpack(a, count; starred) => Other(Binder::unpack);
                Not _not(a) => Other(Binder::not);
                Is _is(a, b) => Other(|it, args| it.is_same(&args[0], &args[1]).map(|same| it.constant(same)));
                In _in(item, items) => Other(Binder::is_among);

                Float float(x) => Other(|it, args| it.python_number(&args[0], DType::F64));
                Int int(x) => Other(|it, args| it.python_number(&args[0], DType::I64));
                Complex complex(real; imag) => Other(|_, _| Err(mistake!(Type, "complex numbers are not supported")));
                Item item(a) => Other(Binder::python_scalar);
                Len len(a) => Other(|it, args| it.length(&args[0]).map(Value::size));
                BareMin _min(a; rest) "builtins.min" => Other(|it, args| it.bare_extremum(args, F::Min, F::Less));
                BareMax _max(a; rest) "builtins.max" => Other(|it, args| it.bare_extremum(args, F::Max, F::Greater));
                BareSum _sum(a; rest) "builtins.sum" => Other(Binder::bare_sum);
                Isinstance _isinstance(value, types) "builtins.isinstance" => Other(Binder::isinstance);

                Tuple _tuple(; items) "builtins.tuple" => Other(|it, args| it.items_given(args).map(Value::tuple));
                List _list(; items) "builtins.list" "list.copy" => Other(Binder::new_list);
                Append _append(list, item) "list.append"
                    => Other(|it, args| it.extend(&args[0], &Value::tuple([args[1].clone()])));
                Extend _extend(list, items) "list.extend" => Other(|it, args| it.extend(&args[0], &args[1]));
                Iter _iter(items) "builtins.iter"
                    => Other(|it, args| it.items_given(args).map(|items| Value::sequence(Form::Iterator, items)));
                Reversed _reversed(items) "builtins.reversed" => Other(|it, args| {
                    it.items_given(args).map(|items| Value::sequence(Form::Iterator, items.into_iter().rev()))
                });
                Range _range(start; stop, step) "builtins.range" "numba.prange" => Other(Binder::new_range);
                Enumerate _enumerate(items; start) "builtins.enumerate" => Other(Binder::enumerate);
                Zip _zip(; rest; strict) "builtins.zip" => Other(Binder::zip);
                Slice _slice(start; stop, step) "builtins.slice" => Other(Binder::new_slice);
                IndexTuple _index_tuple(index) "s_" => Other(|_, args| Ok(args[0].clone()));

                MathFloor _floor(x) "math.floor" => Other(|it, args| it.math_whole(args, F::Floor));
                MathCeil _ceil(x) "math.ceil" => Other(|it, args| it.math_whole(args, F::Ceil));
                MathTrunc _trunc(x) "math.trunc" => Other(|it, args| it.math_whole(args, F::Trunc));
                MathLog _log(x; base) "math.log" => Other(Binder::math_log);
                MathRemainder _remainder(x, y) "math.remainder" => Other(Binder::math_remainder);
                MathHypot _hypot(; rest) "math.hypot" => Other(Binder::math_hypot);
                MathProd _prod(items) "math.prod" => Other(Binder::math_prod);
                MathIsclose _isclose(a, b;; rel_tol, abs_tol) "math.isclose" => Other(Binder::math_isclose);

                Errstate errstate(; all, divide, over, under, invalid) "seterr" => Other(Binder::errstate);
                ArrayNamespace array_namespace(; rest) "array_api_compat.array_namespace" "ndarray.__array_namespace__"
                    => Other(|_, _| Ok(Value::Path("numpy".into())));
                TypeOf result_type(a; rest) ".dtype" "numpy.dtype" "promote_types" => Other(Binder::result_type);
                Issubdtype issubdtype(dtype, group) => Other(Binder::issubdtype);
                Isscalar isscalar(value) => Other(Binder::isscalar);
                Finfo finfo(dtype) => Other(|it, args| it.limits(args, DType::is_float));
                Iinfo iinfo(dtype) => Other(|it, args| it.limits(args, is_integer));
            }
        }
    };
}
pub(crate) use python;
