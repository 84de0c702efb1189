//! The functions of each element.

macro_rules! elementwise {
    ($($so_far:tt)*) => {
        $crate::tree::table::gather! {
            $($so_far)*
            methods {
                /// The magnitude.
                Abs abs(x) "absolute" => Formula(Any, formulas::abs);
                /// -1, 0 or 1, and NaN for NaN.
                Sign sign(x) => Formula(Numeric, formulas::sign);
                /// Whether the sign bit is set.
                Signbit signbit(x) => Formula(Float, formulas::signbit);
                /// This magnitude with the sign of `y`.
                Copysign copysign(x, y) => Formula(Float, formulas::copysign);
                /// `x * x`.
                Square square(x) => Formula(Widened, |ir, x| ir.mul(x[0], x[0]));
                /// `x ** y`.
                Power pow(x, y) "power" => Other(Binder::power);
                /// `x // y`: the quotient, rounded down.
                FloorDivide floor_divide(x, y) => op(Widened, Op::FloorDiv);
                /// The remainder with the sign of `x`, as C has it.
                Fmod fmod(x, y) => Formula(Widened, formulas::fmod);
                /// The lesser of two, or NaN if either is.
                Minimum minimum(x, y) => Formula(Any, formulas::minimum);
                /// The greater of two, or NaN if either is.
                Maximum maximum(x, y) => Formula(Any, formulas::maximum);
                /// The lesser of two, skipping a NaN.
                Fmin fmin(x, y) => Formula(Any, |ir, x| formulas::skipping_nan(ir, x, formulas::minimum));
                /// The greater of two, skipping a NaN.
                Fmax fmax(x, y) => Formula(Any, |ir, x| formulas::skipping_nan(ir, x, formulas::maximum));
                /// NumPy's `where`: `x` where this is true, and `y` elsewhere.
                Where where_(condition, x, y) => Other(Binder::select);

                /// Rounds down.
                Floor floor(x) => Formula(Any, |ir, x| formulas::whole(ir, Op::Floor, x[0]));
                /// Rounds up.
                Ceil ceil(x) => Formula(Any, |ir, x| formulas::whole(ir, Op::Ceil, x[0]));
                /// Rounds toward zero.
                Trunc trunc(x) "fix" => Formula(Any, |ir, x| formulas::whole(ir, Op::Trunc, x[0]));
                /// Rounds to the nearest whole number, ties to even, as a float.
                Rint rint(x) => op(Float, Op::Round);
                /// Rounds to the nearest whole number, ties to even, or to [`decimals`](Expr::decimals) places.
                Round round(a; decimals) "around" => Other(Binder::round);

                /// The square root.
                Sqrt sqrt(x) => op(Float, Op::Sqrt);
                /// The cube root.
                Cbrt cbrt(x) => math(Math::Cbrt);
                /// `sqrt(x * x + y * y)`, with no needless overflow.
                Hypot hypot(x, y) => op(Float, Op::Hypot);
                /// `e ** x`.
                Exp exp(x) => math(Math::Exp);
                /// `2 ** x`.
                Exp2 exp2(x) => math(Math::Exp2);
                /// `exp(x) - 1`, accurate near zero.
                Expm1 expm1(x) => math(Math::Expm1);
                /// The natural logarithm.
                Log log(x) => math(Math::Log);
                /// The logarithm to base 2.
                Log2 log2(x) => math(Math::Log2);
                /// The logarithm to base 10.
                Log10 log10(x) => math(Math::Log10);
                /// `log(1 + x)`, accurate near zero.
                Log1p log1p(x) => math(Math::Log1p);
                /// `log(exp(x) + exp(y))`, with no needless overflow.
                Logaddexp logaddexp(x, y) => math(Math::Logaddexp);
                /// The sine.
                Sin sin(x) => math(Math::Sin);
                /// The cosine.
                Cos cos(x) => math(Math::Cos);
                /// The tangent.
                Tan tan(x) => math(Math::Tan);
                /// The inverse sine.
                Arcsin arcsin(x) "asin" => math(Math::Asin);
                /// The inverse cosine.
                Arccos arccos(x) "acos" => math(Math::Acos);
                /// The inverse tangent.
                Arctan arctan(x) "atan" => math(Math::Atan);
                /// The angle of the point with this ordinate and the abscissa `x`.
                Arctan2 arctan2(y, x) "atan2" => op(Float, Op::Atan2);
                /// The hyperbolic sine.
                Sinh sinh(x) => math(Math::Sinh);
                /// The hyperbolic cosine.
                Cosh cosh(x) => math(Math::Cosh);
                /// The hyperbolic tangent.
                Tanh tanh(x) => math(Math::Tanh);
                /// The inverse hyperbolic sine.
                Arcsinh arcsinh(x) "asinh" => math(Math::Asinh);
                /// The inverse hyperbolic cosine.
                Arccosh arccosh(x) "acosh" => math(Math::Acosh);
                /// The inverse hyperbolic tangent.
                Arctanh arctanh(x) "atanh" => math(Math::Atanh);
                /// Radians as degrees.
                Degrees degrees(x) "rad2deg" => Formula(Float, |ir, x| formulas::scale(ir, x[0], 180.0 / PI));
                /// Degrees as radians.
                Radians radians(x) "deg2rad" => Formula(Float, |ir, x| formulas::scale(ir, x[0], PI / 180.0));
                /// `sin(pi * x) / (pi * x)`, and 1 at 0.
                Sinc sinc(x) => Formula(Quotient, formulas::sinc);

                /// The error function.
                Erf erf(x) => op(Special, Op::Math(Math::Erf));
                /// `1 - erf(x)`, accurate where that is tiny.
                Erfc erfc(x) => op(Special, Op::Math(Math::Erfc));
                /// The logarithm of the magnitude of the gamma function.
                Gammaln gammaln(x) => op(Special, Op::Math(Math::Gammaln));
                /// The logistic function, `1 / (1 + exp(-x))`.
                Expit expit(x) => op(Special, Op::Math(Math::Expit));
                /// `log(expit(x))`, accurate where that is tiny.
                LogExpit log_expit(x) => Formula(Special, formulas::log_expit);
                /// `log(1 + exp(x))`, with no needless overflow.
                Softplus softplus(x) => Formula(Float, formulas::softplus);
                /// The distribution function of the standard normal.
                Ndtr ndtr(x) => Formula(Special, formulas::ndtr);
                /// `log(x / (1 - x))`, the inverse of `expit`.
                Logit logit(x) => op(Special, Op::Math(Math::Logit));
                /// `x * log(y)`, and 0 where `x` is.
                Xlogy xlogy(x, y) => Formula(Special, |ir, x| formulas::times_logarithm(ir, x, Math::Log));
                /// `x * log1p(y)`, and 0 where `x` is.
                Xlog1py xlog1py(x, y) => Formula(Special, |ir, x| formulas::times_logarithm(ir, x, Math::Log1p));
                /// `-x * log(x)`: 0 at 0, and `-inf` below it.
                Entr entr(x) => Formula(Entropy, formulas::entr);
                /// `x * log(x / y)`: 0 where `x` is, and `inf` where either is negative.
                RelEntr rel_entr(x, y) => op(Entropy, Op::Math(Math::RelEntr));

                /// 0 in place of NaN, and the type's largest finite number in place of infinity.
                NanToNum nan_to_num(x; copy, nan, posinf, neginf) => Other(|it, args| formulas::nan_to_num(it, args));
                /// Whether it is NaN.
                IsNan isnan(x) => Formula(Any, |ir, x| formulas::is_nan(ir, x[0]));
                /// Whether it is infinite.
                IsInf isinf(x) => Formula(Any, formulas::is_inf);
                /// Whether it is neither NaN nor infinite.
                IsFinite isfinite(x) => Formula(Any, |ir, x| formulas::is_finite(ir, x[0]));
                /// `x == y`.
                Equal equal(x, y) => Compare(Op::Eq);
                /// `x != y`.
                NotEqual not_equal(x, y) => Compare(Op::Ne);
                /// `x < y`.
                Less less(x, y) => Compare(Op::Lt);
                /// `x <= y`.
                LessEqual less_equal(x, y) => Compare(Op::Le);
                /// `x > y`.
                Greater greater(x, y) => Swapped(Op::Lt);
                /// `x >= y`.
                GreaterEqual greater_equal(x, y) => Swapped(Op::Le);
                /// Whether both are nonzero.
                LogicalAnd logical_and(x, y) => op(Truth, Op::And);
                /// Whether either is nonzero.
                LogicalOr logical_or(x, y) => op(Truth, Op::Or);
                /// Whether exactly one is nonzero.
                LogicalXor logical_xor(x, y) => op(Truth, Op::Xor);
                /// Whether it is zero.
                LogicalNot logical_not(x) => op(Truth, Op::Not);
            }
            others {
                Add add(x, y) => Formula(Any, formulas::add);
                Subtract subtract(x, y) => op(Numeric, Op::Sub);
                Multiply multiply(x, y) => Formula(Any, formulas::multiply);
                Divide divide(x, y) "true_divide" => op(Quotient, Op::Div);
                Remainder remainder(x, y) "mod" => op(Widened, Op::Mod);
                Negative negative(x) => op(Numeric, Op::Neg);
                Positive positive(x) => Formula(Numeric, |_, x| x[0]);
                BitwiseAnd bitwise_and(x, y) => op(Bits, Op::And);
                BitwiseOr bitwise_or(x, y) => op(Bits, Op::Or);
                BitwiseXor bitwise_xor(x, y) => op(Bits, Op::Xor);
                Invert invert(x) "bitwise_not" => op(Bits, Op::Not);
                LeftShift left_shift(x, y) => Formula(Shift, formulas::left_shift);
                RightShift right_shift(x, y) => Formula(Shift, formulas::right_shift);
                Fabs fabs(x) => op(Float, Op::Abs);
                Clip clip(a; min, max) => Other(Binder::clip);
            }
        }
    };
}
pub(crate) use elementwise;
