//! The scalar operations. Every backend gives each one exactly the meaning stated here.
//!
//! Operands of an operation have one type unless it says otherwise. Integers wrap. Floats follow IEEE 754 and NumPy,
//! NaN and infinities included. **Each operation rounds by itself**: a backend never contracts or reassociates, so a
//! value that is computed in two places has the same bits in both. Every operation is total.

use super::{ArrayOp, Math, Ty};
use crate::dtype::DType;

const ANY: &[Ty] = &Ty::ALL;
const NUMBERS: &[Ty] = &[Ty::I32, Ty::U32, Ty::I64, Ty::U64, Ty::F32, Ty::F64];
const FLOATS: &[Ty] = &[Ty::F32, Ty::F64];
const INTEGERS: &[Ty] = &[Ty::I32, Ty::U32, Ty::I64, Ty::U64];
const UNSIGNED: &[Ty] = &[Ty::U32, Ty::U64];
const UNSIGNED_OR_FLOATS: &[Ty] = &[Ty::U32, Ty::U64, Ty::F32, Ty::F64];
const INTEGERS_OR_BOOL: &[Ty] = &[Ty::Bool, Ty::I32, Ty::U32, Ty::I64, Ty::U64];

/// Declares [`Op`], given those operations that carry no data as `Variant name(operands): types`.
macro_rules! operations {
    ($($(#[$doc:meta])* $op:ident $name:ident($($arg:ident),+): $takes:expr;)+) => {
        /// What a node computes from its operands.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Op {
            /// A bit pattern of the node's type.
            Const(u64),
            /// A leaf. What the number means is up to the arena's owner.
            Input(u32),
            /// Rounds to a half float, or wraps to an 8- or 16-bit integer, and stays in the operand's type.
            Narrow(DType),
            /// Element number `.1`, from the low end, of a `U32` that packs elements of under 4 bytes.
            Unpack(DType, u8),
            /// Rounds two `F32` to this half type, and packs them into a `U32` with the first at the low end.
            PackHalves(DType),
            /// A function of the library, or the device's own where that is as good.
            Math(Math),
            /// The library's form of a float operation that has the same bits on every device, but for those of a NaN.
            /// Its operands and its result are under reproducible mode's rule for zero.
            Pinned(&'static Op),
            Array(ArrayOp),
            /// An operation on the low bits of `U32`s, read as this narrow type. Only the CPU's assembler makes it.
            InLanesOf(DType, &'static Op),
            $($(#[$doc])* $op,)+
        }

        impl Op {
            #[cfg(test)]
            const WITHOUT_DATA: &[Op] = &[$(Op::$op),+];

            /// Its name in generated source.
            pub fn name(self) -> &'static str {
                match self {
                    Op::Const(_) => "constant",
                    Op::Input(_) => "input",
                    Op::Narrow(_) => "narrow",
                    Op::Unpack(..) => "unpack",
                    Op::PackHalves(_) => "pack",
                    Op::Math(function) => function.row().name,
                    Op::Pinned(op) | Op::InLanesOf(_, op) => op.name(),
                    Op::Array(_) => "array",
                    $(Op::$op => stringify!($name),)+
                }
            }

            /// How many operands it takes.
            pub fn arity(self) -> usize {
                match self {
                    Op::Const(_) | Op::Input(_) => 0,
                    Op::Narrow(_) | Op::Unpack(..) => 1,
                    Op::PackHalves(_) | Op::Array(_) => 2,
                    Op::Math(function) => function.row().operands.len(),
                    Op::Pinned(op) | Op::InLanesOf(_, op) => op.arity(),
                    $(Op::$op => const { [$(stringify!($arg)),+].len() },)+
                }
            }

            /// Whether its last operand may have this type.
            pub fn takes(self, ty: Ty) -> bool {
                match self {
                    Op::Const(_) | Op::Input(_) => false,
                    Op::Narrow(dtype) => ty == Ty::of(dtype),
                    Op::Unpack(..) => ty == Ty::U32,
                    Op::PackHalves(_) => ty == Ty::F32,
                    Op::Math(_) | Op::Pinned(_) => ty.is_float(),
                    Op::Array(_) | Op::InLanesOf(..) => true,
                    $(Op::$op => $takes.contains(&ty),)+
                }
            }
        }
    };
}

operations! {
    Neg neg(a): NUMBERS;
    Abs abs(a): NUMBERS;
    /// Logical for `Bool`, bitwise for integers. So are `And`, `Or` and `Xor`.
    Not not(a): INTEGERS_OR_BOOL;
    /// Converts to the node's type. To `Bool` is `!= 0`; float to integer truncates, saturates and takes NaN to 0.
    Cast cast(a): ANY;
    /// The same bits as the node's type, which has the operand's size.
    Bitcast bitcast(a): ANY;
    /// Its operand, hidden from a compiler that would simplify `(a + b) - a`.
    Opaque opaque(a): FLOATS;
    IsNan is_nan(a): FLOATS;
    IsFinite is_finite(a): FLOATS;
    Floor floor(a): FLOATS;
    Ceil ceil(a): FLOATS;
    Trunc trunc(a): FLOATS;
    /// To the nearest whole number, ties to even.
    Round round(a): FLOATS;
    Sqrt sqrt(a): FLOATS;
    /// The largest unsigned number over `max(|a|, 1)`, rounded down. A product with it divides by `a`.
    Reciprocal reciprocal(a): INTEGERS;

    Add add(a, b): NUMBERS;
    Sub sub(a, b): NUMBERS;
    Mul mul(a, b): NUMBERS;
    /// The high half of the whole product.
    MulHigh mul_high(a, b): UNSIGNED;
    /// What the rounded `a + b` dropped of `b`, which is `b - ((a + b) - a)` as in Kahan's sum. It is exact where `a` is
    /// the larger, and zero where the sum is not finite.
    AddError add_error(a, b): FLOATS;
    /// For floats, exact where the quotient is representable. For integers, by a divisor that is not zero.
    Div div(a, b): UNSIGNED_OR_FLOATS;
    /// A quotient within 2.5 ulp, by a normal divisor with a normal reciprocal. A larger `F32` may count as infinite.
    QuickDiv quick_div(a, b): FLOATS;
    /// NumPy's `//`. An integer divided by zero gives 0.
    FloorDiv floor_div(a, b): NUMBERS;
    /// NumPy's `%`, with the sign of the divisor. An integer modulo zero gives 0.
    Mod mod(a, b): NUMBERS;
    /// C's `pow` for floats. For integers, a negative exponent gives the truncated result.
    Pow pow(a, b): NUMBERS;
    Atan2 atan2(a, b): FLOATS;
    Hypot hypot(a, b): FLOATS;
    /// NaN if either operand is. Which of two zeros is unspecified. So too for `Max`.
    Min min(a, b): NUMBERS;
    Max max(a, b): NUMBERS;
    And and(a, b): INTEGERS_OR_BOOL;
    Or or(a, b): INTEGERS_OR_BOOL;
    Xor xor(a, b): INTEGERS_OR_BOOL;
    /// The count has the operand's type, and only its low 5 or 6 bits matter. So too for `Shr`.
    Shl shl(a, b): INTEGERS;
    /// Arithmetic for signed types.
    Shr shr(a, b): INTEGERS;
    Eq eq(a, b): ANY;
    Ne ne(a, b): ANY;
    Lt lt(a, b): NUMBERS;
    Le le(a, b): NUMBERS;

    /// `a * b + c`, rounded once where the device can.
    Fma fma(a, b, c): FLOATS;
    /// `if a { b } else { c }`.
    Select select(a, b, c): ANY;
    /// The low 32 bits of `(b << 32 | a) >> c`, with `c` under 32.
    Funnel funnel(a, b, c): [Ty::U32];
}

impl Op {
    /// Whether swapping the two operands changes nothing.
    pub fn commutes(self) -> bool {
        use Op::*;
        matches!(self, Add | Mul | MulHigh | Min | Max | And | Or | Xor | Eq | Ne)
    }

    /// Every operation that takes `ty`, for the tests that no backend may miss one.
    #[cfg(test)]
    pub fn all(ty: Ty) -> Vec<Op> {
        let mut all = Op::WITHOUT_DATA.to_vec();
        all.extend(Math::ALL.iter().copied().map(Op::Math));
        all.extend(all.clone().into_iter().filter_map(Op::pinned));
        for dtype in DType::REAL.into_iter().filter(|dtype| dtype.size() < 4) {
            all.extend((dtype != DType::Bool).then_some(Op::Narrow(dtype)));
            all.extend((0..4 / dtype.size() as u8).map(|at| Op::Unpack(dtype, at)));
            all.extend(dtype.is_float().then_some(Op::PackHalves(dtype)));
        }
        all.retain(|op| op.takes(ty));
        all
    }
}
