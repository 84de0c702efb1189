//! The scalar operations. Every backend gives each one exactly the meaning stated here.
//!
//! Operands of an operation have one type unless it says otherwise. Integers wrap. Floats follow IEEE 754 and NumPy,
//! NaN and infinities included. **Each operation rounds by itself**: a backend never contracts or reassociates, so a
//! value that is computed in two places has the same bits in both. Every operation is total.

use crate::dtype::DType;

/// What a node computes from its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A bit pattern of the node's type.
    Const(u64),
    /// A leaf. What the number means is up to the arena's owner.
    Input(u32),

    Neg,
    Abs,
    /// Logical for `Bool`, bitwise for integers. So are `And`, `Or` and `Xor`.
    Not,
    /// Converts to the node's type. To `Bool` is `!= 0`; float to integer truncates, saturates and takes NaN to 0.
    Cast,
    /// The same bits as the node's type, which has the operand's size.
    Bitcast,
    /// Rounds to a half float, or wraps to an 8- or 16-bit integer, and stays in the operand's type.
    Narrow(DType),
    /// Element number `.1`, from the low end, of a `U32` that packs elements of under 4 bytes. Kernels only.
    Unpack(DType, u8),
    /// Rounds two `F32` to this half type, and packs them into a `U32` with the first at the low end. Kernels only.
    PackHalves(DType),
    /// Its float operand, hidden from a compiler that would simplify `(a + b) - a`.
    Opaque,
    IsNan,
    IsFinite,
    Floor,
    Ceil,
    Trunc,
    /// To the nearest whole number, ties to even.
    Round,
    Sqrt,
    /// A library function of one float.
    Math(Math),

    Add,
    Sub,
    Mul,
    /// What the rounded float `a + b` dropped of `b`, which is `b - ((a + b) - a)` as in Kahan's sum. It is exact where
    /// `a` is the larger, and zero where the sum is not finite.
    AddError,
    /// For floats, exact where the quotient is representable. For integers, of unsigned ones by a nonzero divisor.
    Div,
    /// NumPy's `//`, for integers and floats. An integer divided by zero gives 0.
    FloorDiv,
    /// NumPy's `%`, with the sign of the divisor. An integer modulo zero gives 0.
    Mod,
    /// C's `pow` for floats. For integers, a negative exponent gives the truncated result.
    Pow,
    Atan2,
    Hypot,
    /// NaN if either operand is. Which of two zeros is unspecified. So too for `Max`. Not for `Bool`.
    Min,
    Max,
    And,
    Or,
    Xor,
    /// The count has the operand's type, and only its low 5 or 6 bits matter. So too for `Shr`.
    Shl,
    /// Arithmetic for signed types.
    Shr,
    Eq,
    Ne,
    /// Not for `Bool`; nor is `Le`.
    Lt,
    Le,

    /// `a * b + c` of floats, rounded once where the device can.
    Fma,
    /// `if a { b } else { c }`.
    Select,
    /// The low 32 bits of `(b << 32 | a) >> c`, all `U32`, with `c` under 32. Kernels only.
    Funnel,
}

/// The library functions of one float. Each is good to about 4 ulp; `Exp` and `Exp2` to 4 + 2|x|.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Math {
    Exp,
    Exp2,
    /// `Exp2`, where a subnormal result may be zero.
    Exp2Flush,
    Expm1,
    Log,
    Log2,
    Log10,
    Log1p,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Cbrt,
    /// `1 / sqrt(x)`.
    Rsqrt,
    Erf,
}

impl Op {
    /// How many operands the operation takes.
    pub fn arity(self) -> usize {
        use Op::*;
        match self {
            Const(_) | Input(_) => 0,
            Neg | Abs | Not | Cast | Bitcast | Narrow(_) | Unpack(..) | Opaque | IsNan | IsFinite => 1,
            Floor | Ceil | Trunc | Round | Sqrt | Math(_) => 1,
            Fma | Select | Funnel => 3,
            _ => 2,
        }
    }

    /// Whether swapping the two operands changes nothing.
    pub fn commutes(self) -> bool {
        use Op::*;
        matches!(self, Add | Mul | Min | Max | And | Or | Xor | Eq | Ne)
    }
}
