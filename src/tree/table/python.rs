//! Python's own syntax and functions, its module `math`, and what a program can ask about types.

macro_rules! python {
    ($($so_far:tt)*) => {
        $crate::tree::table::gather! {
            $($so_far)*
            methods {}
            others {
                Subscript _subscript(a, index) => Generic(Binder::subscript);
                Unpack _unpack(a, count; starred) => Generic(Binder::unpack);
                Not _not(a) => Generic(Binder::not);
                Is _is(a, b) => Generic(|it, args| it.is_same(&args[0], &args[1]).map(|same| it.constant(same)));
                In _in(item, items) => Generic(Binder::is_among);

                Float float(x) => Other(|it, args| it.python_number(&args[0], DType::F64));
                Int int(x) => Other(|it, args| it.python_number(&args[0], DType::I64));
                Complex complex(real; imag) => Generic(Binder::new_complex);
                Item item(a) => Generic(Binder::python_scalar);
                Len len(a) => Generic(Binder::len);
                BareMin _min(a; rest) "builtins.min" => Generic(|it, args| it.bare_extremum(args, F::Min, F::Less));
                BareMax _max(a; rest) "builtins.max" => Generic(|it, args| it.bare_extremum(args, F::Max, F::Greater));
                BareSum _sum(a; rest) "builtins.sum" => Generic(Binder::bare_sum);
                Isinstance _isinstance(value, types) "builtins.isinstance" => Generic(Binder::isinstance);

                Tuple _tuple(; items) "builtins.tuple" => Generic(|it, args| it.items_given(args).map(Value::tuple));
                List _list(; items) "builtins.list" "list.copy" => Generic(Binder::new_list);
                Append _append(list, item) "list.append"
                    => Generic(|it, args| it.extend(&args[0], &Value::tuple([args[1].clone()])));
                Extend _extend(list, items) "list.extend" => Generic(|it, args| it.extend(&args[0], &args[1]));
                Iter _generator(items)
                    => Generic(|it, args| it.items_given(args).map(|items| Value::sequence(Form::Iterator, items)));
                Reversed _reversed(items) "builtins.reversed" => Generic(Binder::reversed);
                Range _range(start; stop, step) "builtins.range" "numba.prange" => Generic(Binder::new_range);
                Enumerate _enumerate(items; start) "builtins.enumerate" => Generic(Binder::enumerate);
                Zip _zip(; rest; strict) "builtins.zip" => Generic(Binder::zip);
                Slice _slice(start; stop, step) "builtins.slice" => Generic(Binder::new_slice);
                IndexTuple _index_tuple(index) "s_" => Generic(|_, args| Ok(args[0].clone()));

                MathFloor _floor(x) "math.floor" => Other(|it, args| it.math_whole(args, F::Floor));
                MathCeil _ceil(x) "math.ceil" => Other(|it, args| it.math_whole(args, F::Ceil));
                MathTrunc _trunc(x) "math.trunc" => Other(|it, args| it.math_whole(args, F::Trunc));
                MathLog _log(x; base) "math.log" => Other(Binder::math_log);
                MathLgamma _lgamma(x) "math.lgamma"
                    => Other(|it, args| Ok(formula!(it, Gammaln((it.math_operand(&args[0])?)))));
                MathRemainder _remainder(x, y) "math.remainder" => Other(Binder::math_remainder);
                MathHypot _hypot(; rest) "math.hypot" => Other(Binder::math_hypot);
                MathProd _prod(items) "math.prod" => Other(Binder::math_prod);
                MathIsclose _isclose(a, b;; rel_tol, abs_tol) "math.isclose" => Other(Binder::math_isclose);

                Errstate errstate(; all, divide, over, under, invalid) "seterr" => Generic(Binder::errstate);
                ArrayNamespace array_namespace(; rest) "array_api_compat.array_namespace" "ndarray.__array_namespace__"
                    => Generic(|_, _| Ok(Value::Path("numpy".into())));
                TypeOf result_type(a; rest) ".dtype" "numpy.dtype" "promote_types" => Generic(Binder::result_type);
                Issubdtype issubdtype(dtype, group) => Generic(Binder::issubdtype);
                Isscalar isscalar(value) => Generic(Binder::isscalar);
                Iscomplexobj iscomplexobj(x)
                    => Generic(|it, args| Ok(it.constant(it.own_type(&args[0])?.is_complex())));
                Isrealobj isrealobj(x) => Generic(|it, args| Ok(it.constant(!it.own_type(&args[0])?.is_complex())));
                Finfo finfo(dtype) => Generic(|it, args| it.limits(args, |dtype| dtype.part().is_float()));
                Iinfo iinfo(dtype) => Generic(|it, args| it.limits(args, is_integer));
            }
        }
    };
}
pub(crate) use python;
