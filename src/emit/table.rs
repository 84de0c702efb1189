//! What the printer asks of a dialect, and the spellings that all dialects share.

use smallvec::SmallVec;

use super::frame::{Buffer, Frame};
use super::prelude::Prelude;
use crate::error::Result;
use crate::ir::{Ir, Math, Op, Scalar, Ty, Val};

/// A dialect. Its patterns are those of [`fill`](super::text::fill), and may name any helper of its prelude.
pub trait Table {
    fn prelude(&self) -> &Prelude;

    /// The type of a vector of `width` words.
    fn type_name(&self, ty: Ty, width: usize) -> String;

    fn literal(&self, value: Scalar) -> String;

    fn operation(&self, site: &Site) -> Spelling;

    /// A declaration, without its semicolon.
    fn declare(&self, mutable: bool, ty: &str, name: &str, value: &str) -> String;

    /// The pattern of vector number `$a`.
    fn load(&self, buffer: &Buffer, width: usize) -> String;

    /// Word number `at` of a loaded vector.
    fn word(&self, ty: Ty, vector: &str, at: usize) -> String;

    /// The pattern, of one or more lines, that stores the words `$b`, `$c` and so on as vector number `$a`.
    fn store(&self, buffer: &Buffer, width: usize) -> String;

    /// The pattern for `action`, if the dialect has one.
    fn action(&self, action: Action) -> Option<String>;

    /// Whether kernels declare their buffers and shared arrays at the top of the module.
    fn has_globals(&self) -> bool;

    fn kernel(&self, frame: &Frame) -> Result<String, askama::Error>;

    fn module(&self, helpers: &str, kernels: &str) -> Result<String, askama::Error>;
}

/// The statements, and the impure expressions, whose spelling differs between dialects.
#[derive(Clone, Copy, Debug)]
pub enum Action<'a> {
    /// Stores `$b` as element number `$a`.
    StorePart(&'a Buffer),
    /// Gives word number `$a`, and adds 1 to it.
    Ticket(&'a Buffer),
    /// Gives `$a` of the lane whose number differs by the mask `$b`.
    Shuffle(Ty),
    /// Gives the shared element `$a` of the group with rank `$b`.
    PeerLoad,
    Barrier {
        /// Whether it orders buffers as well as shared memory.
        buffers: bool,
    },
    ClusterBarrier,
    Fence,
    /// The line, if any, that keeps the next loop rolled.
    KeepRolled,
}

/// How to write one value.
pub struct Spelling {
    pub pattern: String,
    /// Not always the node's operands: a pattern may cover several nodes.
    pub operands: SmallVec<[Val; 4]>,
}

/// An operation to be spelled.
pub struct Site<'a> {
    pub ir: &'a Ir,
    pub op: Op,
    pub args: &'a [Val],
    /// The type of the last operand.
    pub from: Ty,
    /// The type of the result.
    pub to: Ty,
    /// For a division, whether others have the same divisor.
    pub shares_divisor: bool,
}

impl Site<'_> {
    pub fn constant(&self, at: usize) -> Option<Scalar> {
        self.ir.as_constant(self.args[at])
    }

    /// `pattern` on the node's own operands. `$T` stands for the name of their type, and `$R` for the result's.
    pub fn spell(&self, pattern: &str) -> Spelling {
        self.spell_on(pattern, self.args)
    }

    pub fn spell_on(&self, pattern: &str, operands: &[Val]) -> Spelling {
        let pattern = pattern.replace("$T", name(self.from)).replace("$R", name(self.to));
        Spelling { pattern, operands: operands.into() }
    }

    /// The pattern that calls the language's own function for this operation.
    pub fn builtin(&self) -> String {
        self.call(function(self.op))
    }

    /// The pattern that calls the prelude's function for this operation and type.
    pub fn helper(&self) -> String {
        self.call(&format!("{}_$T", function(self.op)))
    }

    pub fn call(&self, function: &str) -> String {
        format!("{function}({})", ["$a", "$b", "$c"][..self.args.len()].join(", "))
    }

    /// The pattern with C's operator, which must mean the same for the type at hand.
    pub fn operator(&self) -> &'static str {
        match self.op {
            Op::Neg => "-$a",
            Op::Not if self.to == Ty::Bool => "!$a",
            Op::Not => "~$a",
            Op::Add => "$a + $b",
            Op::Sub => "$a - $b",
            Op::Mul => "$a * $b",
            Op::Div | Op::FloorDiv => "$a / $b",
            Op::Mod => "$a % $b",
            Op::And => "$a & $b",
            Op::Or => "$a | $b",
            Op::Xor if self.to == Ty::Bool => "$a != $b",
            Op::Xor => "$a ^ $b",
            Op::Eq => "$a == $b",
            Op::Ne => "$a != $b",
            Op::Lt => "$a < $b",
            Op::Le => "$a <= $b",
            op => unreachable!("{op:?} has no operator"),
        }
    }

    /// The pattern for a shift's count, kept under the type's width, given the pattern of `$b` as a `u32`.
    pub fn count(&self, as_u32: &str) -> String {
        let mask = 8 * self.from.bytes() as u64 - 1;
        self.constant(1).map_or(format!("({as_u32} & {mask}u)"), |count| format!("{}u", count.bits & mask))
    }

    /// The pattern for a division or remainder of integers.
    pub fn integer_division(&self) -> String {
        let nonzero = self.constant(1).map_or(self.op == Op::Div, |divisor| divisor.bits != 0);
        match self.op {
            _ if nonzero && !self.from.is_signed_int() => self.operator().into(),
            Op::Mod => self.helper(),
            _ => self.call("floor_div_$T"),
        }
    }
}

/// The name of a type in every dialect, and in the names of helpers.
pub fn name(ty: Ty) -> &'static str {
    match ty {
        Ty::Bool => "bool",
        Ty::I32 => "i32",
        Ty::U32 => "u32",
        Ty::I64 => "i64",
        Ty::U64 => "u64",
        Ty::F32 => "f32",
        Ty::F64 => "f64",
    }
}

/// `value` as a literal with this suffix, or as the call of a helper where there is no literal for it.
pub fn number(value: Scalar, suffix: &str) -> String {
    let (ty, float) = (name(value.ty), value.to_float());
    if float.is_nan() {
        format!("nan_{ty}()")
    } else if float.is_infinite() {
        format!("{}inf_{ty}()", if float < 0.0 { "-" } else { "" })
    } else if value.ty.is_signed_int() && value.bits == 1 << (8 * value.ty.bytes() - 1) {
        // The least integer's magnitude does not fit its type.
        format!("({}{suffix} - 1)", value.to_int() + 1)
    } else {
        digits(value) + suffix
    }
}

/// The fewest digits that give exactly `value`. Masks read better in hexadecimal.
fn digits(value: Scalar) -> String {
    match value.ty {
        Ty::Bool => (value.bits != 0).to_string(),
        Ty::U32 | Ty::U64 if value.bits >> 20 != 0 => format!("{:#x}", value.bits),
        Ty::F32 => {
            // Some compilers read a literal as a double first, and refuse one above the largest float.
            let (short, exact) = (format!("{:?}", value.to_float() as f32), value.to_float());
            let survives = |read: f64| f64::from(read as f32) == exact && read.abs() <= f32::MAX.into();
            if short.parse().is_ok_and(survives) { short } else { format!("{exact:?}") }
        }
        Ty::F64 => format!("{:?}", value.to_float()),
        _ => value.to_int().to_string(),
    }
}

/// The patterns `$b`, `$c` and so on for words `range` of a store, as a list.
pub fn stored_words(range: std::ops::Range<usize>) -> String {
    ["$b", "$c", "$d", "$e"][range].join(", ")
}

pub const COMPONENTS: [&str; 4] = ["x", "y", "z", "w"];

fn function(op: Op) -> &'static str {
    match op {
        Op::Neg => "neg",
        Op::Abs => "abs",
        Op::Opaque => "opaque",
        Op::IsNan => "is_nan",
        Op::IsFinite => "is_finite",
        Op::Floor => "floor",
        Op::Ceil => "ceil",
        Op::Trunc => "trunc",
        Op::Round => "round",
        Op::Sqrt => "sqrt",
        Op::Add => "add",
        Op::AddError => "add_error",
        Op::Sub => "sub",
        Op::Mul => "mul",
        Op::Div => "div",
        Op::FloorDiv => "floor_div",
        Op::Mod => "mod",
        Op::Pow => "pow",
        Op::Atan2 => "atan2",
        Op::Hypot => "hypot",
        Op::Min => "min",
        Op::Max => "max",
        Op::Shl => "shl",
        Op::Shr => "shr",
        Op::Eq => "eq",
        Op::Ne => "ne",
        Op::Lt => "lt",
        Op::Le => "le",
        Op::Fma => "fma",
        Op::Funnel => "funnel",
        Op::Math(function) => library_function(function),
        _ => unreachable!("{op:?} is no function"),
    }
}

fn library_function(function: Math) -> &'static str {
    match function {
        Math::Exp => "exp",
        Math::Exp2 | Math::Exp2Flush => "exp2",
        Math::Expm1 => "expm1",
        Math::Log => "log",
        Math::Log2 => "log2",
        Math::Log10 => "log10",
        Math::Log1p => "log1p",
        Math::Sin => "sin",
        Math::Cos => "cos",
        Math::Tan => "tan",
        Math::Asin => "asin",
        Math::Acos => "acos",
        Math::Atan => "atan",
        Math::Sinh => "sinh",
        Math::Cosh => "cosh",
        Math::Tanh => "tanh",
        Math::Asinh => "asinh",
        Math::Acosh => "acosh",
        Math::Atanh => "atanh",
        Math::Cbrt => "cbrt",
        Math::Rsqrt => "rsqrt",
        Math::Erf => "erf",
    }
}
