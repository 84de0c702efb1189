//! What the printer asks of a dialect, and the spellings that all dialects share.

use smallvec::SmallVec;

use super::frame::{Frame, UsedBinding, UsedShared};
use super::prelude::Prelude;
use super::routines::Signature;
use crate::error::Result;
use crate::ir::library::Mode;
use crate::ir::{Ir, Op, Scalar, Ty, Val};
use crate::kernel::Atomic;

/// A dialect. Its patterns are those of [`fill`](super::text::fill), and may name any helper of its prelude.
pub trait Table {
    fn prelude(&self) -> &Prelude;

    /// The type of a vector of `width` words.
    fn type_name(&self, ty: Ty, width: usize) -> String;

    fn literal(&self, value: Scalar) -> String;

    fn operation(&self, site: &Site) -> Spelling;

    /// What the library's routines may assume.
    fn mode(&self) -> Mode;

    /// The head of a function's definition, without its brace.
    fn function(&self, signature: &Signature) -> String;

    /// A declaration, without its semicolon.
    fn declare(&self, mutability: Mutability, ty: &str, name: &str, value: &str) -> String;

    /// The pattern of vector number `$a`.
    fn load(&self, buffer: &UsedBinding, width: usize) -> String;

    /// Word number `at` of a loaded vector.
    fn word(&self, ty: Ty, vector: &str, at: usize) -> String;

    /// The pattern, of one or more lines, that stores the words `$b`, `$c` and so on as vector number `$a`.
    fn store(&self, buffer: &UsedBinding, width: usize) -> String;

    /// The pattern for `action`, if the dialect has one.
    fn action(&self, action: Action) -> Option<String>;

    /// Whether kernels declare their buffers and shared arrays at the top of the module.
    fn has_globals(&self) -> bool;

    fn kernel(&self, frame: &Frame) -> Result<String, askama::Error>;

    fn module(&self, helpers: &str, kernels: &str) -> Result<String, askama::Error>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mutability {
    Constant,
    Variable,
}

/// The statements, and the impure expressions, whose spelling differs between dialects.
#[derive(Clone, Copy, Debug)]
pub enum Action<'a> {
    /// Asks for word number `$a` to be cached.
    Prefetch(&'a UsedBinding),
    /// Stores `$b` as element number `$a`.
    StorePart(&'a UsedBinding),
    /// Applies the operation with `$b` to word number `$a`, and gives what that was.
    Atomic(Atomic, Words<'a>),
    /// Evaluates `$a` for its effect.
    Discard,
    /// Gives element number `$a`.
    SharedLoad(&'a UsedShared),
    /// Stores `$b` as element number `$a`.
    SharedStore(&'a UsedShared),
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

#[derive(Clone, Copy, Debug)]
pub enum Words<'a> {
    Bound(&'a UsedBinding),
    Shared(&'a UsedShared),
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
    /// The last operand, if anything is divided by it.
    pub divisor: Option<Divisor>,
    /// For each value, how many operations take it.
    pub users: &'a [u32],
}

/// A value that others are divided by.
#[derive(Clone, Copy)]
pub struct Divisor {
    pub first_dividend: Val,
    /// Whether it has other dividends too.
    pub is_shared: bool,
    /// Its [`Op::Reciprocal`], if divisions of integers are to multiply by that.
    pub reciprocal: Option<Val>,
}

impl Divisor {
    /// Every compiler has its own product for a constant `U32`, and an index reads better with its division.
    pub fn is_worth_a_reciprocal(&self, ir: &Ir, value: Val) -> bool {
        match (ir.ty(value), ir.as_constant(value)) {
            (Ty::F32 | Ty::F64, _) | (Ty::U32, Some(_)) => false,
            (_, constant) => constant.map_or(self.is_shared, |constant| constant.to_int() > 0),
        }
    }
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
        self.call(self.op.name())
    }

    /// The pattern that calls the prelude's function for this operation and type.
    pub fn helper(&self) -> String {
        let prefix = if matches!(self.op, Op::Pinned(_)) { "pinned_" } else { "" };
        self.call(&format!("{prefix}{}_$T", self.op.name()))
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

    /// A division or remainder of integers. `native` is the pattern of an unsigned one by a divisor that is not zero.
    pub fn integer_division(&self, native: &str) -> Spelling {
        let name = if self.op == Op::Mod { "mod" } else { "floor_div" };
        let nonzero = self.constant(1).map_or(self.op == Op::Div, |divisor| divisor.bits != 0);
        match self.divisor.and_then(|divisor| divisor.reciprocal) {
            Some(reciprocal) => {
                let path = if self.constant(1).is_some() { "_usual" } else { "" };
                self.spell_on(&format!("{name}_by{path}_$T($a, $b, $c)"), &[self.args[0], self.args[1], reciprocal])
            }
            None if nonzero && !self.from.is_signed_int() => self.spell(native),
            None => self.spell(&self.call(&format!("{name}_$T"))),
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
