//! Rust's operators on expressions, tensors and numbers. They mean what Python's do, so `%` takes the divisor's sign.

use super::Expr;
use crate::tree::Function;

/// Gives each of these types, which convert to an [`Expr`], every operator.
macro_rules! operators {
    ($($array:ty),+) => {$(
        // One float and one integer type on the left. With two, Rust could not infer the type of `(2.0 * &x).sum()`.
        operators! {
            @binary $array;
            Add add Add: f64, i64;
            Sub sub Subtract: f64, i64;
            Mul mul Multiply: f64, i64;
            Div div Divide: f64, i64;
            Rem rem Remainder: f64, i64;
            BitAnd bitand BitwiseAnd: bool, i64;
            BitOr bitor BitwiseOr: bool, i64;
            BitXor bitxor BitwiseXor: bool, i64;
            Shl shl LeftShift: i64;
            Shr shr RightShift: i64;
        }
        operators!(@unary $array; Neg neg Negative; Not not Invert;);
    )+};
    (@binary $array:ty; $($trait:ident $method:ident $function:ident: $($number:ty),+;)+) => {$(
        impl<T: Into<Expr>> std::ops::$trait<T> for $array {
            type Output = Expr;

            #[track_caller]
            fn $method(self, other: T) -> Expr {
                Expr::call(Function::$function, [self.into(), other.into()])
            }
        }

        $(impl std::ops::$trait<$array> for $number {
            type Output = Expr;

            #[track_caller]
            fn $method(self, other: $array) -> Expr {
                Expr::call(Function::$function, [self.into(), other.into()])
            }
        })+
    )+};
    (@unary $array:ty; $($trait:ident $method:ident $function:ident;)+) => {$(
        impl std::ops::$trait for $array {
            type Output = Expr;

            #[track_caller]
            fn $method(self) -> Expr {
                Expr::call(Function::$function, [self.into()])
            }
        }
    )+};
}
pub(crate) use operators;

operators!(Expr, &Expr);
