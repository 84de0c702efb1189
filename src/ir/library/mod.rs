//! The mathematics library: each function written once, generic over its [`Arithmetic`].
//!
//! On the host's arithmetic, a routine is what the CPU runs in each lane. Traced, it is the helper of a dialect that lacks
//! the function or gets it wrong. Pinned, it uses only what every device does alike, and serves reproducible mode.
//!
//! A routine has no branches, but may have a rare path for a few operands. Every device runs the usual one on a batch of
//! elements, and then tests them all at once. A pinned routine must also give the same bits whether or not its device flushes
//! subnormals on the way, which the tests check.

mod circular;
mod exact;
mod exponential;
mod host;
mod integer;
mod logarithm;
mod number;
mod polynomials;
mod power;
mod remainder;
mod special;
pub mod table;
#[cfg(test)]
mod tests;
mod trace;

use std::sync::LazyLock;

pub use host::{Double, PinnedDouble, PinnedSingle, Single, low_word};
pub use integer::Sign;
pub use number::{Arithmetic, Flag, Mode, Word};
pub use power::MODEST_EXPONENT;
pub use trace::{Field, Loop, Path, Trace};

use super::{Format, Op, Scalar, Ty, Val};

/// What a routine's words hold. Each routine comes in 32 and 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Float,
    Integer(Sign),
}

impl Kind {
    pub fn ty(self, format: Format) -> Ty {
        match self {
            Kind::Float => format.float,
            Kind::Integer(Sign::Signed) => format.signed,
            Kind::Integer(Sign::Unsigned) => format.bits,
        }
    }
}

/// What the table says of a routine.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub name: &'static str,
    pub summary: &'static str,
    /// The operation that it computes, unless it is only a part of one.
    pub op: Option<Op>,
    pub operands: &'static [&'static str],
    pub takes: Kind,
    pub gives: Kind,
}

/// A function of the bits of up to three numbers. It ignores those that it does not take.
pub trait Routine {
    const ROW: Row;
    const HAS_RARE_PATH: bool = false;

    /// The result, unless the operands are rare.
    fn usual<A: Arithmetic>(args: [Word<A>; 3]) -> Word<A>;

    #[inline(always)]
    fn is_rare<A: Arithmetic>(_: [Word<A>; 3]) -> Option<Flag<A>> {
        None
    }

    /// The result for rare operands.
    #[inline(always)]
    fn rare<A: Arithmetic>(args: [Word<A>; 3]) -> Word<A> {
        Self::usual(args)
    }
}

/// Is shown every routine by [`table::visit_all`].
pub trait Visitor {
    fn visit<R: Routine>(&mut self);
}

/// `R` of one lane on the host.
pub fn compute<R: Routine, A: Arithmetic<Flag = bool, Word: Into<u64>>>(args: [u64; 3]) -> u64 {
    let args = args.map(Word::<A>::from);
    if R::is_rare(args).is_some_and(|rare| rare.0) { R::rare(args) } else { R::usual(args) }.0.into()
}

/// A routine at one width.
pub struct Entry {
    pub row: Row,
    /// The type of its operands.
    pub ty: Ty,
    pub has_rare_path: bool,
    /// One of its paths as formulas, and the result.
    pub trace: fn(Mode, Path) -> (Trace, Val),
    pinned: fn([u64; 3]) -> u64,
}

pub fn entries() -> &'static [Entry] {
    struct Entries(Vec<Entry>);
    impl Visitor for Entries {
        fn visit<R: Routine>(&mut self) {
            fn entry<R: Routine, A: Arithmetic<Flag = bool, Word: Into<u64>>>() -> Entry {
                Entry {
                    row: R::ROW,
                    has_rare_path: R::HAS_RARE_PATH,
                    ty: R::ROW.takes.ty(A::FORMAT),
                    trace: trace::trace::<R, A>,
                    pinned: compute::<R, A>,
                }
            }
            self.0.extend([entry::<R, PinnedSingle>(), entry::<R, PinnedDouble>()]);
        }
    }
    static ENTRIES: LazyLock<Vec<Entry>> = LazyLock::new(|| {
        let mut entries = Entries(Vec::new());
        table::visit_all(&mut entries);
        entries.0
    });
    &ENTRIES
}

fn entry(op: Op, ty: Ty) -> Option<&'static Entry> {
    entries().iter().find(|entry| entry.row.op == Some(op) && entry.ty == ty)
}

impl Op {
    /// The [`Op::Pinned`] form of a float operation, if the library has a routine for it.
    pub fn pinned(self) -> Option<Op> {
        entry(self, Ty::F32)?.row.op.as_ref().map(Op::Pinned)
    }
}

/// The value of the pinned form of `op`.
pub(super) fn pinned(op: Op, args: [Scalar; 3]) -> Scalar {
    let ty = args[0].ty;
    let entry = entry(op, ty).expect("only what has a routine is pinned");
    Scalar { ty, bits: (entry.pinned)(args.map(|arg| arg.bits)) }
}
